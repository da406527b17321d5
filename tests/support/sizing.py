"""Small workloads for the sizing tests, and the exhaustive search that checks the real one."""

from collections import Counter
from itertools import combinations, pairwise, product

import numpy as np

from hocket.planning.sailor.estimate import estimate
from hocket.planning.sailor.hardware import Curve, Hardware, Replica
from hocket.planning.sailor.model import LayerSizes, LayerTimes, Plan, Stage, Workload
from hocket.training.gpus import GpuType


def plan_of(cuts, stages, microbatch=1, global_batch=8):
    spans = [range(*pair) for pair in pairwise(cuts)]
    stages = tuple(Stage(span, tuple(nodes)) for span, nodes in zip(spans, stages, strict=True))
    return Plan(stages, microbatch, global_batch)


def even_workload(global_batch=8, memory=1e12):
    """Four layers of 1 GB, at 1 s on `fast` and 2 s on `slow`. Links carry 1 GB/s."""
    gpus = {
        "fast": GpuType(memory, 1, 1, 1, network_bps=8e9, dollars_per_hour=3600),
        "slow": GpuType(memory, 1, 1, 1, network_bps=8e9, dollars_per_hour=900),
    }
    curves = {(Replica("fast", "a", 1), Replica("fast", "b", 1)): Curve.flat(4e9)}
    hardware = Hardware(gpus, curves, {("a", "b"): 0.5}, ("a", "b"))
    ones = np.ones(4)
    sizes = {1: LayerSizes(1e9 * ones, 2e9 * ones, 1e8 * ones)}
    times = {
        ("fast", 1, 1): LayerTimes(ones, ones / 100),
        ("slow", 1, 1): LayerTimes(2 * ones, ones / 100),
    }
    return Workload("even", 4, global_batch, hardware, None, sizes, times)


def random_workload(seed, layers=4):
    """Uneven layers, on GPUs whose memory and links both matter."""
    draw = np.random.default_rng(seed).uniform
    gpus = {
        name: GpuType(draw(9e9, 22e9), 1, 1, 1, draw(5e9, 50e9), dollars_per_hour=draw(1, 5))
        for name in ("fast", "slow")
    }
    hardware = Hardware(gpus, {}, {("a", "b"): draw(0, 1e-3)}, ("a", "b"))
    parameters, activations, outputs = draw(
        [[1e8], [1e8], [1e6]], [[8e8], [9e8], [2e7]], (3, layers)
    )
    sizes = {n: LayerSizes(parameters / n, activations / n, outputs) for n in (1, 2)}
    work = draw(0.02, 0.2, layers)
    times = {
        (gpu, degree, size): LayerTimes(
            work * pace * size**0.8 / degree**0.7 * draw(0.8, 1.2, layers), draw(0, 0.02, layers)
        )
        for (gpu, pace), degree, size in product((("fast", 1), ("slow", 2)), (1, 2), (1, 2))
    }
    return Workload("random", layers, int(draw(2, 20)) * 2, hardware, None, sizes, times)


def every_estimate(workload, stock):
    """Of each plan that fits, with any node for any replica of any stage."""
    for microbatch in {key[2] for key in workload.times}:
        nodes = [
            Replica(gpu, zone, degree)
            for gpu, zone in stock
            for kind, degree, size in workload.times
            if (kind, size) == (gpu, microbatch)
        ]
        for workers in _sequences(nodes, Counter(stock)):
            for depth in range(1, min(len(workers), workload.layers) + 1):
                replicas, extra = divmod(len(workers), depth)
                if extra or replicas * microbatch > workload.global_batch:
                    continue
                stages = [workers[start:][:replicas] for start in range(0, len(workers), replicas)]
                for cuts in combinations(range(1, workload.layers), depth - 1):
                    ends = (0, *cuts, workload.layers)
                    plan = plan_of(ends, stages, microbatch, workload.global_batch)
                    if (result := estimate(workload, plan)).fits:
                        yield result


def _sequences(nodes, left):
    for node in nodes:
        needs = Counter({node[:2]: node.degree})
        if needs <= left:
            yield (node,)
            for rest in _sequences(nodes, left - needs):
                yield (node, *rest)

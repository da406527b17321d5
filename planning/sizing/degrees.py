"""The ways to divide a model's training among some GPUs."""

import heapq
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from hocket.training.constants import FITTED
from hocket.training.gpus import GpuType
from hocket.training.job import (
    Parallel,
    Recompute,
    ServerShape,
    Training,
    TrainingJob,
)
from hocket.training.kernels import kernels_for
from hocket.training.memory import memory_of
from hocket.training.stages import layers_by_stage, stages_of
from hocket.training.transformer import Transformer

MAX_MICROBATCH = 128
MAX_CONTEXT_DEGREE = 128
MAX_EXPERT_SERVERS = 8
LEAST_EXPERT_CONTEXT = 4096
# Past this many ways to share the stages among GPU types, each type gives all it can or none.
MAX_MIXES = 64


class Experts(NamedTuple):
    """The degrees of the experts. A dense model has the defaults."""

    ep: int = 1
    etp: int | None = None


class Grid(NamedTuple):
    """Each pipeline stage has `tp` by `cp` by `dp` GPUs, and `mix` counts each type's stages."""

    tp: int
    cp: int
    dp: int
    mix: tuple[tuple[GpuType, int], ...]

    @property
    def width(self) -> int:
        return self.tp * self.cp * self.dp

    @property
    def pp(self) -> int:
        return sum(stages for _, stages in self.mix)

    def job(
        self, model: Transformer, training: Training, experts: Experts, server: ServerShape
    ) -> TrainingJob:
        types = tuple(gpu for gpu, n in self.mix for _ in range(n if len(self.mix) > 1 else 1))
        parallel = Parallel(self.tp, self.pp, self.dp, self.cp, experts.ep, etp=experts.etp)
        return TrainingJob(model, types, parallel, training, server)


@lru_cache(maxsize=1024)
def divisors(number: int) -> tuple[int, ...]:
    small = [each for each in range(1, math.isqrt(number) + 1) if number % each == 0]
    return tuple(sorted({*small, *(number // each for each in small)}))


def most_context_degree(model: Transformer, training: Training) -> int:
    """Experts need many tokens on each GPU, so published runs split only long sequences."""
    if model.experts == 1:
        return MAX_CONTEXT_DEGREE
    return min(MAX_CONTEXT_DEGREE, max(1, training.sequence // LEAST_EXPERT_CONTEXT))


def grids(model: Transformer, training: Training, stock: Mapping[GpuType, int]) -> Iterator[Grid]:
    """Every grid that the GPUs can fill, whether or not it uses all of them."""
    types = sorted(stock, key=lambda gpu: -gpu.memory_bytes)
    tensor = divisors(model.kinds[0].attention.kv_heads)
    # A causal mask is balanced by giving each GPU two pieces of the sequence.
    halves = divisors(training.sequence // 2) if training.sequence % 2 == 0 else (1,)
    context = [cp for cp in halves if cp <= most_context_degree(model, training)]
    for tp, cp, dp in product(tensor, context, divisors(training.global_batch)):
        most = [min(stock[gpu] // (tp * cp * dp), model.layers) for gpu in types]
        for mix in _mixes(tuple(most), model.layers):
            stages = tuple((gpu, n) for gpu, n in zip(types, mix, strict=True) if n)
            yield Grid(tp, cp, dp, stages)
            # The roomiest GPUs suit the first stages, which hold the most microbatches, but also
            # the last, which has the head.
            if len(stages) > 1:
                yield Grid(tp, cp, dp, stages[::-1])


@lru_cache(maxsize=1024)
def _mixes(most: tuple[int, ...], layers: int) -> list[tuple[int, ...]]:
    """Counts of stages for each type, up to `most`."""
    places = range(len(most))
    if math.prod(count + 1 for count in most) <= MAX_MIXES:
        mixes = list(product(*(range(count + 1) for count in most)))
    else:
        mixes = [tuple(n * (i == j) for j in places) for i in places for n in range(most[i] + 1)]
        # Runs of types that are neighbours by memory keep the count of mixes quadratic.
        mixes += [tuple(most[j] * (i <= j <= k) for j in places) for i in places for k in places]
    return [mix for mix in dict.fromkeys(mixes) if 0 < sum(mix) <= layers]


def expert_degrees(model: Transformer, grid: Grid) -> list[Experts]:
    """The last divides the experts most. Their tensor degree is some divisor of `tp`.

    Every token of every layer crosses the experts' group, so published runs keep it within an
    NVLink domain where that spans servers, and otherwise within 8 servers.
    """
    if model.experts == 1:
        return [Experts()]
    widest = min(gpu.nvlink_gpus or MAX_EXPERT_SERVERS * gpu.per_node for gpu, _ in grid.mix)
    pairs = (
        Experts(ep, etp)
        for etp in divisors(grid.tp)
        for ep in divisors(math.gcd(model.experts, grid.width // etp))
        if ep * etp <= widest
    )
    return sorted(pairs, key=lambda each: (each.ep * (each.etp or 1), each.ep))


@lru_cache(maxsize=256)
def settings(training: Training, dp: int) -> list[list[Training]]:
    """For each way to recompute, the microbatches in rising order."""
    recomputes: tuple[Recompute, ...] = ("none", "selective", "full")
    sizes = [size for size in divisors(training.global_batch // dp) if size <= MAX_MICROBATCH]
    return [
        [replace(training, microbatch=size, recompute=way) for size in sizes] for way in recomputes
    ]


def zero_stages(job: TrainingJob) -> tuple[int, ...]:
    """ZeRO has nothing to divide where no weight has a replica."""
    return (0, 1, 2, 3) if job.parallel.replicas > 1 else (0,)


def interleavings(job: TrainingJob) -> list[int]:
    """For each size of a stage's largest chunk, the fewest chunks that give it."""
    pp = job.parallel.pp
    if pp == 1 or job.microbatches % pp or len(job.gpu_types) > 1:
        return [1]
    layers = max(layers_by_stage(job))
    counts = {math.ceil(layers / size) for size in range(1, layers + 1)}
    return sorted(count for count in counts if pp * count <= job.model.layers + 2)


def with_zero(job: TrainingJob, zero: int, interleave: int = 1) -> TrainingJob:
    old = job.parallel
    parallel = Parallel(old.tp, old.pp, old.dp, old.cp, old.ep, interleave, zero, etp=old.etp)
    return TrainingJob(job.model, job.gpu_types, parallel, job.training, job.server)


def balanced(job: TrainingJob) -> TrainingJob:
    """On mixed GPUs, the job with its layers divided to suit them."""
    if len(job.gpu_types) == 1:
        return job
    return replace(job, parallel=replace(job.parallel, layers=_layers_by_stage(job)))


def _layers_by_stage(job: TrainingJob) -> tuple[int, ...]:
    """Each layer goes to the stage that would finish it soonest, of those that have room."""
    layer_s, head_s, room = [], [], []
    parallel, stages = job.parallel, stages_of(job, FITTED)
    last_head = kernels_for(job, job.gpu_types[-1], FITTED).head
    for index, gpu in enumerate(job.gpu_types):
        alike = [each for each in stages if each.gpu is gpu and each.position <= index]
        stage = alike[-1]._replace(position=index)
        memory = memory_of(job, stage)
        fixed = memory.working + stage.scratch_bytes
        head_s.append(sum(last_head.seconds) * (index == parallel.pp - 1))
        layer_s.append((sum(stage.seconds) - head_s[-1]) / stage.layers)
        room.append((gpu.memory_bytes - fixed) / (sum(memory) - fixed) * stage.layers)
    return _deal(job.model.layers, layer_s, head_s, room)


def _deal(
    layers: int, layer_s: Sequence[float], head_s: Sequence[float], room: Sequence[float]
) -> tuple[int, ...]:
    counts = [1] * len(room)

    def offer(stage: int) -> tuple[float, float, int]:
        count = counts[stage] + 1
        seconds = count * layer_s[stage] + head_s[stage]
        return max(1.0, count / max(room[stage], 1e-9)), seconds, stage

    offers = sorted(map(offer, range(len(counts))))
    for _ in range(layers - len(counts)):
        stage = offers[0][-1]
        counts[stage] += 1
        heapq.heapreplace(offers, offer(stage))
    return tuple(counts)

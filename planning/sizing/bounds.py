"""Cheap lower bounds on the time and the memory of whole families of jobs."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from hocket.planning.sizing import degrees
from hocket.planning.sizing.degrees import Grid
from hocket.training.collectives import Network
from hocket.training.constants import FITTED
from hocket.training.gpus import GpuType
from hocket.training.job import Parallel, ServerShape, Training, TrainingJob
from hocket.training.kernels import kernels_of, streaming_s
from hocket.training.memory import RUNTIME_BYTES, state_bytes
from hocket.training.schedule import Steps, straggling
from hocket.training.stages import Stage, first_stage
from hocket.training.transformer import Transformer

# However it falls on the two passes, traffic behind compute costs at least this share of its time.
LEAST_OVERLAP_COST = 0.15


class _Work(NamedTuple):
    """One microbatch through the whole model on one GPU, with no traffic between replicas."""

    whole: Stage
    compute_s: float
    traffic_s: float
    head_s: float
    layer_bytes: float


class Bounds:
    """Bounds for one model. They hold for any interleaving and any division of the layers."""

    def __init__(self, model: Transformer, training: Training, server: ServerShape) -> None:
        self._model, self._training, self.server = model, training, server
        self._kinds = Counter(model.order)
        self._largest = replace(training, microbatch=degrees.MAX_MICROBATCH, recompute="none")
        self._work = cache(self._measure)

    def of_grid(self, grid: Grid, ep: int = 1) -> float:
        """Each sequence costs least in the largest microbatch, and the bubble in the smallest."""
        works = [self._work(gpu, self._largest, grid.tp, grid.cp, ep) for gpu, _ in grid.mix]
        sequences = self._training.global_batch // grid.dp
        return self._pipeline_s(grid, works, sequences, 0.0) / degrees.MAX_MICROBATCH

    def of_settings(self, grid: Grid, ep: int) -> Iterator[tuple[float, Training, int]]:
        """A bound for each microbatch, recomputation and ZeRO stage that might fit in memory."""
        tp, cp, dp, mix = grid
        pp, plain = grid.pp, grid.job(self._model, self._training, ep, self.server)
        whole = self._work(mix[0][0], self._largest, tp, cp, ep).whole
        # On one GPU type the first stage must fit. On several, the model must fit in all stages.
        first = first_stage(plain, FITTED) if len(mix) == 1 else whole
        capacity = mix[0][0].memory_bytes - RUNTIME_BYTES
        if len(mix) > 1:
            capacity = sum(stages * gpu.memory_bytes for gpu, stages in mix)
        spare = {
            zero: capacity - sum(state_bytes(degrees.with_zero(plain, zero), first))
            for zero in degrees.zero_stages(plain)
        }
        network, value_bytes = Network(plain), self._training.value_bytes
        held = (
            (network.data, whole.dense_parameters),
            (network.expert_data, whole.routed_parameters),
        )
        gather_s = sum(
            traffic.seconds
            for groups, parameters in held
            for traffic in network.traffic("all_gather", groups, value_bytes * parameters / pp, 0)
        )
        for same_recompute in degrees.settings(self._training, dp):
            for training in same_recompute:
                works = [self._work(gpu, training, tp, cp, ep) for gpu, _ in mix]
                microbatches = training.global_batch // (dp * training.microbatch)
                in_flight = (
                    min(pp, microbatches) * first.layers if len(mix) == 1 else self._model.layers
                )
                zeros = [z for z, room in spare.items() if in_flight * works[0].layer_bytes <= room]
                if not zeros:
                    break
                for zero in zeros:
                    data_s = (0, 0, 1, 3)[zero] * gather_s
                    yield self._pipeline_s(grid, works, microbatches, data_s), training, zero

    def _pipeline_s(
        self, grid: Grid, works: list[_Work], microbatches: int, data_s: float
    ) -> float:
        """`data_s` is the mean stage's traffic with its replicas, for each microbatch."""
        pp, layers = grid.pp, self._model.layers
        slowdown = straggling(grid.width * pp, self.server)
        through_s = [slowdown * work.compute_s + work.traffic_s for work in works]
        stage_s = 1 / sum(stages / s for (_, stages), s in zip(grid.mix, through_s, strict=True))
        head_s, most = min(work.head_s for work in works), math.ceil(layers / pp)
        bubble_s = (pp - 1) * min(through_s) / layers * (layers // pp) / most
        if len(works) == len(self._kinds) == 1:
            layer_s = through_s[0] / layers
            stage_s = max(most * layer_s, layers // pp * layer_s + slowdown * head_s)
        elif len(works) == 1:
            stage_s += head_s / pp
        compute_s = min(work.compute_s for work in works) / pp
        stage_s = max(data_s, stage_s + LEAST_OVERLAP_COST * min(data_s, compute_s))
        return microbatches * stage_s + bubble_s

    def _measure(self, gpu: GpuType, training: Training, tp: int, cp: int, ep: int) -> _Work:
        model = self._model
        job = TrainingJob(model, (gpu,), Parallel(tp, 1, ep, cp, ep), training, self.server)
        whole = first_stage(job, FITTED)
        # Of all ZeRO stages, the third recomputes least and has the smallest gradients to add up.
        kernels = kernels_of(model, gpu, training, (tp, cp, ep), True, FITTED)
        compute_s = sum(n * sum(kernels.layers[kind].seconds) for kind, n in self._kinds.items())
        in_layers = max(
            0.0, whole.parameters - 2 * model.table_parameters / tp - model.positions * model.hidden
        )
        compute_s += streaming_s(gpu, 2 * training.value_bytes * in_layers)
        traffic_s = Steps(job, [whole], FITTED).least_traffic_s(whole)
        layer_bytes = min(cost.kept_bytes for cost in kernels.layers)
        return _Work(whole, compute_s, traffic_s, sum(kernels.head.seconds), layer_bytes)


def least_seconds(
    job: TrainingJob, stages: list[Stage], interleavings: list[int]
) -> Iterator[tuple[int, float]]:
    """A bound for each interleaving of a job, from the passes of its stages without any."""
    if len(interleavings) == 1:
        yield 1, 0.0
        return
    steps = Steps(job, stages, FITTED)
    passes = [(steps.of(stage, False), steps.of(stage, True)) for stage in stages]
    seconds = [forward.seconds + backward.seconds for forward, backward in passes]
    crossing_s = sum(stage.copies * each for stage, each in zip(stages, seconds, strict=True))
    slowest_s = max(seconds)
    # Interleaving deals unlike layers out afresh, which can make the stages more even.
    stage_s = slowest_s if len(job.model.kinds) == 1 else crossing_s / job.parallel.pp
    sends = (each for each in passes[0][0].exposed if each.groups.purpose == "pipeline")
    send_s = 2 * sum(each.seconds for each in sends if each.on_network)
    layers = max(stage.layers for stage in stages)
    for chunks in interleavings:
        bubble_s = (crossing_s - slowest_s) * math.ceil(layers / chunks) / layers
        yield chunks, job.microbatches * (stage_s + (chunks - 1) * send_s) + bubble_s

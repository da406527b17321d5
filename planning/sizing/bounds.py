"""Cheap lower bounds on the time and the memory of whole families of jobs."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from hocket.planning.sizing import degrees
from hocket.planning.sizing.degrees import Experts, Grid
from hocket.training.collectives import Network
from hocket.training.constants import FITTED
from hocket.training.gpus import GpuType
from hocket.training.job import Parallel, ServerShape, Training, TrainingJob
from hocket.training.kernels import kernels_for
from hocket.training.memory import RUNTIME_BYTES, state_bytes
from hocket.training.savings import narrowest
from hocket.training.segments import Segments, straggling
from hocket.training.stages import Stage, first_stage
from hocket.training.transformer import Transformer

# However it falls on the two passes, traffic behind compute costs at least this share of its time.
LEAST_OVERLAP_COST = 0.6 * FITTED.overlap_cost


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

    def of_grid(self, grid: Grid, experts: Experts | None = None) -> float:
        """Each sequence costs least in the largest microbatch, and the bubble in the smallest."""
        works = [self._work(gpu, self._largest, grid.tp, grid.cp, experts) for gpu, _ in grid.mix]
        sequences = self._training.global_batch // grid.dp
        return self._pipeline_s(grid, works, sequences, 0.0) / degrees.MAX_MICROBATCH

    def of_settings(self, grid: Grid, experts: Experts) -> Iterator[tuple[float, Training, int]]:
        """A bound for each microbatch, recomputation and ZeRO stage that might fit in memory."""
        tp, cp, dp, mix = grid
        pp, plain = grid.pp, grid.job(self._model, self._training, experts, self.server)
        whole = self._work(mix[0][0], self._largest, tp, cp, experts).whole
        # On one GPU type the first stage must fit. On several, the model must fit in all stages.
        first = first_stage(plain, FITTED) if len(mix) == 1 else whole
        capacity = mix[0][0].memory_bytes - RUNTIME_BYTES
        if len(mix) > 1:
            capacity = sum(stages * gpu.memory_bytes for gpu, stages in mix)
        spare = {
            zero: capacity - sum(state_bytes(narrowest(degrees.with_zero(plain, zero)), first))
            for zero in degrees.zero_stages(plain)
        }
        network, value_bytes = Network(plain), self._training.gathered_bytes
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
                works = [self._work(gpu, training, tp, cp, experts) for gpu, _ in mix]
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
        slowdown = straggling(grid.width * pp, self.server) * self._training.compute_scale
        through_s = [slowdown * work.compute_s + work.traffic_s for work in works]
        stage_s = 1 / sum(stages / s for (_, stages), s in zip(grid.mix, through_s, strict=True))
        head_s, most = min(work.head_s for work in works), math.ceil(layers / pp)
        bubble_s = (pp - 1) * min(through_s) / layers * (layers // pp) / most
        if len(works) == len(self._kinds) == 1:
            layer_s = through_s[0] / layers
            stage_s = max(most * layer_s, layers // pp * layer_s + slowdown * head_s)
        elif len(works) == 1:
            stage_s += slowdown * head_s / pp
        compute_s = slowdown * min(work.compute_s for work in works) / pp
        stage_s = max(data_s, stage_s + LEAST_OVERLAP_COST * min(data_s, compute_s))
        return microbatches * stage_s + bubble_s

    def _measure(
        self, gpu: GpuType, training: Training, tp: int, cp: int, experts: Experts | None
    ) -> _Work:
        """Without `experts`, each GPU has one expert, and its tokens reach it for nothing."""
        model = self._model
        ep, etp = experts or Experts(model.experts, 1)
        # Two replicas and two microbatches allow all overlap. ZeRO 3 recomputes least in full.
        dp, zero = 2 * ep, 3 * (training.recompute == "full")
        training = replace(training, global_batch=2 * dp * training.microbatch)
        parallel = Parallel(tp, 1, dp, cp, ep, zero=zero, etp=etp)
        job = TrainingJob(model, (gpu,), parallel, training, self.server)
        whole, kernels = first_stage(job, FITTED), kernels_for(job, gpu, FITTED)
        compute_s = sum(n * sum(kernels.layers[kind].seconds) for kind, n in self._kinds.items())
        if experts is None:
            job = replace(job, parallel=replace(parallel, ep=1))
        traffic_s = Segments(job, FITTED).least_traffic_s(whole)
        layer_bytes = min(cost.kept_bytes for cost in kernels.layers)
        return _Work(whole, compute_s, traffic_s, sum(kernels.head.seconds), layer_bytes)


def least_seconds(
    job: TrainingJob, stages: list[Stage], interleavings: list[int]
) -> Iterator[tuple[int, float]]:
    """A bound for each interleaving of a job, from the passes of its stages in two chunks."""
    yield 1, 0.0
    if len(interleavings) == 1:
        return
    segments = Segments(degrees.with_zero(job, job.parallel.zero, interleave=2), FITTED)
    seconds = [segments.of(s, False).seconds + segments.of(s, True).seconds for s in stages]
    crossing_s = sum(stage.copies * each for stage, each in zip(stages, seconds, strict=True))
    slowest_s = max(seconds)
    # Interleaving deals unlike layers out afresh, which can make the stages more even.
    stage_s = slowest_s if len(job.model.kinds) == 1 else crossing_s / job.parallel.pp
    layers = max(stage.layers for stage in stages)
    for chunks in interleavings[1:]:
        bubble_s = (crossing_s - slowest_s) * math.ceil(layers / chunks) / layers
        yield chunks, job.microbatches * stage_s + bubble_s

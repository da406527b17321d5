"""One iteration as steps of compute and traffic. The estimate and the phases both come from it.

All ranks are taken to move in step, at the pace of the slowest pipeline stage.
"""

import math
from typing import NamedTuple

from hocket.traffic.profile import CollectiveKind
from hocket.training.collectives import Network, Traffic
from hocket.training.constants import Constants
from hocket.training.job import ServerShape, TrainingJob
from hocket.training.kernels import streaming_s
from hocket.training.memory import sharded_parameters
from hocket.training.stages import Stage, layers_by_stage

# Adam reads and writes the master weight and both moments. The gradient is read for its norm, read
# for the update and cleared, and the weight's 16-bit copy is written.
UPDATE_BYTES = 38
# ZeRO 0 to 2 send a bucket at a time, and ZeRO 3 a layer at a time.
BUCKET_BYTES = 200e6
# NCCL's kernels hold up to 32 SMs, which the compute beside them does without.
OVERLAP_COST = 0.25
# The standard deviation of a server's time, relative to that time, as fitted on Sailor's runs.
STRAGGLER_SPREAD = 0.015


class Step(NamedTuple):
    """Compute, with `hidden` traffic behind it, and then `exposed` traffic that the job waits for.

    Exposed traffic that stays inside servers leaves the NICs free, so it hides traffic too.
    """

    name: str
    compute_s: float
    hidden: tuple[Traffic, ...] = ()
    exposed: tuple[Traffic, ...] = ()

    @property
    def busy_s(self) -> float:
        """The time that hidden traffic has to run in."""
        return self.compute_s + sum(each.seconds for each in self.exposed if not each.on_network)

    @property
    def hidden_s(self) -> float:
        """Hidden collectives share the same links, so their times add up."""
        return sum(each.seconds for each in self.hidden)

    @property
    def seconds(self) -> float:
        waiting_s = sum(each.seconds for each in self.exposed if each.on_network)
        return max(self.busy_s, self.hidden_s) + waiting_s


class Stretch(NamedTuple):
    """Steps that run `repeat` times in turn. Each has up to `bursts` real bursts of traffic."""

    steps: tuple[Step, ...]
    repeat: float = 1.0
    bursts: int = 1

    @property
    def seconds(self) -> float:
        return self.repeat * sum(step.seconds for step in self.steps)


class _Overlap(NamedTuple):
    """Traffic, of which `exposed_share` has no compute to run behind."""

    traffic: list[Traffic]
    exposed_share: float


def straggling(gpus: int, server: ServerShape) -> float:
    """The expected time of the slowest of a job's servers, over the mean."""
    servers = math.ceil(gpus / server.gpus)
    return 1 + STRAGGLER_SPREAD * math.sqrt(2 * math.log(servers))


def effective_chunks(job: TrainingJob) -> float:
    """The factor by which interleaving shortens the bubble, which the largest chunk sets.

    The schedule takes microbatches in rounds of one for each stage, and gains nothing otherwise.
    """
    parallel = job.parallel
    if parallel.interleave == 1 or job.microbatches % parallel.pp:
        return 1.0
    layers = max(layers_by_stage(job))
    return layers / math.ceil(layers / parallel.interleave)


def schedule_of(job: TrainingJob, stages: list[Stage], constants: Constants) -> list[Stretch]:
    pp, microbatches, chunks = job.parallel.pp, job.microbatches, effective_chunks(job)
    steps = Steps(job, stages, constants)
    passes = [(steps.of(stage, False), steps.of(stage, True)) for stage in stages]
    seconds = [forward.seconds + backward.seconds for forward, backward in passes]
    slowest_s = max(seconds)
    slowest = seconds.index(slowest_s)
    forward, backward = passes[slowest]

    # The pipeline fills and drains a chunk at a time.
    crossing_s = sum(stage.copies * each for stage, each in zip(stages, seconds, strict=True))
    bubble_s = (crossing_s - slowest_s) / chunks
    fill_s = bubble_s * forward.seconds / slowest_s

    # Weights arrive during the first forward passes, and gradients leave during the last backward.
    edge = min(microbatches, 1 + (chunks - 1) * (pp - 1) / chunks)
    first = steps.of(stages[slowest], False, 1 / edge)
    last = steps.of(stages[slowest], True, 1 / edge)
    layers = max(1, stages[slowest].layers)
    stretches = [
        Stretch((first,), edge, layers),
        Stretch((Step("bubble", fill_s),)),
        Stretch((backward, forward), microbatches - edge, layers),
        Stretch((Step("bubble", bubble_s - fill_s),)),
        Stretch((last,), edge, layers),
        Stretch((steps.update(),)),
    ]
    return [stretch for stretch in stretches if stretch.repeat and stretch.steps[0].compute_s > 0]


class Steps:
    """Builds the steps of one job."""

    def __init__(self, job: TrainingJob, stages: list[Stage], constants: Constants) -> None:
        self._job, self._stages, self._constants = job, stages, constants
        self._network = Network(job)
        self._straggling = straggling(job.gpus, job.server)
        self._state_bytes = job.tokens * job.model.hidden * job.training.value_bytes

    def of(self, stage: Stage, backward: bool, once_share: float = 0.0) -> Step:
        """One pass of a microbatch, with `once_share` of the traffic made once an iteration."""
        parts = [
            *self._within_layers(stage, backward),
            self._pipeline(backward),
            *self._data(stage, backward, once_share),
        ]
        hidden = [t.scaled(1 - share) for traffic, share in parts if share < 1 for t in traffic]
        exposed = [t.scaled(share) for traffic, share in parts if share > 0 for t in traffic]
        compute_s = (stage.seconds[backward] + self._copy_s(stage, backward)) * self._straggling
        overlapped_s = min(compute_s, sum(each.seconds for each in hidden))
        compute_s += OVERLAP_COST * overlapped_s
        return Step("compute", compute_s, tuple(hidden), tuple(exposed))

    def least_traffic_s(self, stage: Stage) -> float:
        """What tensor, context and expert traffic add to a microbatch's two passes, at least."""
        total_s = 0.0
        for backward in (False, True):
            parts = self._within_layers(stage, backward)
            timed = [(each.seconds, share) for traffic, share in parts for each in traffic]
            exposed_s = sum(seconds * share for seconds, share in timed)
            hidden_s = sum(seconds for seconds, _ in timed) - exposed_s
            total_s += exposed_s + OVERLAP_COST * min(hidden_s, stage.seconds[backward] / 2)
        return total_s

    def _within_layers(self, stage: Stage, backward: bool) -> list[_Overlap]:
        # A backward pass that recomputes repeats the forward pass's traffic as well.
        forwards = int(not backward or self._job.training.recompute == "full")
        return [
            *self._tensor(stage, forwards, backward),
            self._context(stage, forwards, backward),
            self._experts(stage, forwards + backward),
        ]

    def _copy_s(self, stage: Stage, backward: bool) -> float:
        """Gradients are added to their buffer, and ZeRO 3 casts and copies what it sends."""
        job = self._job
        moved = 2.0 * job.gradient_bytes * backward
        if job.fsdp:
            moved += self._constants.fsdp_passes * job.training.value_bytes
        return streaming_s(stage.gpu, moved * stage.parameters)

    def update(self) -> Step:
        job = self._job

        def seconds(stage: Stage) -> float:
            updated = sharded_parameters(job, stage) if job.parallel.zero else stage.parameters
            return streaming_s(stage.gpu, UPDATE_BYTES * updated)

        return Step("optimizer", max(map(seconds, self._stages)))

    def _tensor(self, stage: Stage, forwards: int, backward: bool) -> list[_Overlap]:
        """Attention and the MLP each end in an all-reduce, or in its two halves."""
        job, network = self._job, self._network
        if job.parallel.tp == 1:
            return []
        states = sum(
            count * (1 + bool(kind.dense) + (kind.routed.active if kind.routed else 0))
            for count, kind in zip(stage.counts, job.model.kinds, strict=True)
        )
        # In the backward pass, the reduction runs behind the weights' gradients. With sequence
        # parallelism, half of it is a gather that cannot, and the input is gathered once more.
        exposed, hidden = float(forwards), float(backward)
        if job.training.sequence_parallel:
            exposed += backward / 2
        total = exposed + hidden
        size, calls = total * states * self._state_bytes, total * 2 * stage.layers
        return [
            _Overlap(network.traffic("all_reduce", network.tensor, size, calls), exposed / total)
        ]

    def _context(self, stage: Stage, forwards: int, backward: bool) -> _Overlap:
        """Keys and values go round a ring behind attention, and so do their gradients."""
        job, network = self._job, self._network
        tp, cp = job.parallel.tp, job.parallel.cp
        if cp == 1 or not stage.layers:
            return _Overlap([], 0.0)
        rounds = stage.layers * (forwards + 2 * backward)
        values = cp * job.tokens * job.model.kinds[0].attention.kv_values(tp)
        size = rounds * values * job.training.value_bytes
        traffic = network.traffic("all_gather", network.context, size, rounds * (cp - 1))
        behind_s = stage.attention[backward] * (cp - 1) / cp
        return _Overlap(traffic, max(0.0, 1 - behind_s / traffic[0].seconds))

    def _experts(self, stage: Stage, passes: int) -> _Overlap:
        """Tokens go to their experts and come back, evenly spread."""
        job, network = self._job, self._network
        calls = copies = 0
        for count, kind in zip(stage.counts, job.model.kinds, strict=True):
            if kind.routed:
                calls += 2 * passes * count
                copies += 2 * passes * count * kind.routed.active
        size = copies * self._state_bytes / job.parallel.tp
        return _Overlap(network.traffic("all_to_all", network.expert, size, calls), 1.0)

    def _pipeline(self, backward: bool) -> _Overlap:
        """Each tensor-parallel rank sends its own slice of a chunk's output."""
        network, chunks = self._network, self._job.parallel.interleave
        size = chunks * self._state_bytes / self._job.parallel.tp
        sends = network.traffic("send", network.pipeline, size, chunks)
        return _Overlap([send._replace(backward=backward) for send in sends], 1.0)

    def _data(self, stage: Stage, backward: bool, once_share: float) -> list[_Overlap]:
        """Weights and gradients. The first and last layers' have no compute to run behind."""
        job, zero = self._job, self._job.parallel.zero
        sent: list[Traffic] = []
        if zero == 3:
            sent += self._replicas("all_gather", stage, job.training.value_bytes, 1.0)
        elif zero and not backward:
            sent += self._replicas("all_gather", stage, job.training.value_bytes, once_share)
        if backward:
            kind: CollectiveKind = "reduce_scatter" if zero else "all_reduce"
            sent += self._replicas(kind, stage, job.gradient_bytes, once_share if zero < 2 else 1.0)
        return [_Overlap(sent, 1 / (stage.layers + 1))]

    def _replicas(
        self, kind: CollectiveKind, stage: Stage, value_bytes: int, share: float
    ) -> list[Traffic]:
        if not share:
            return []
        network = self._network
        held = {network.data: stage.dense_parameters}
        held[network.expert_data] = held.get(network.expert_data, 0.0) + stage.routed_parameters
        sent = []
        for groups, parameters in held.items():
            size, calls = parameters * value_bytes, stage.layers + 1.0
            if self._job.parallel.zero < 3:
                calls = min(calls, max(1.0, size / BUCKET_BYTES))
            sent += network.traffic(kind, groups, share * size, share * calls)
        return sent

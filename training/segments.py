"""One pass of a microbatch through a stage, as compute with the traffic behind it and after it."""

import math
from typing import NamedTuple

from hocket.traffic.profile import CollectiveKind
from hocket.training.collectives import Network, Traffic
from hocket.training.constants import Constants
from hocket.training.job import ServerShape, TrainingJob
from hocket.training.memory import sharded_parameters
from hocket.training.rates import streaming_s
from hocket.training.stages import Stage

# Adam reads and writes the master weight and both moments. The gradient is read for its norm, read
# for the update and cleared, and the weight's 16-bit copy is written.
UPDATE_BYTES = 38
# ZeRO 0 to 2 send a bucket at a time, and ZeRO 3 a layer at a time.
BUCKET_BYTES = 200e6
# The standard deviation of a server's time, relative to that time, as fitted on Sailor's runs.
STRAGGLER_SPREAD = 0.015


class Segment(NamedTuple):
    """Compute, with `hidden` traffic behind it, and then `exposed` traffic that the job waits for.

    Exposed traffic that stays on NVLink leaves the NICs free, so it hides traffic too.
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


class _Overlap(NamedTuple):
    """Traffic, of which `exposed_share` has no compute to run behind."""

    traffic: list[Traffic]
    exposed_share: float


def straggling(gpus: int, server: ServerShape) -> float:
    """The expected time of the slowest of a job's servers, over the mean."""
    servers = math.ceil(gpus / server.gpus)
    return 1 + STRAGGLER_SPREAD * math.sqrt(2 * math.log(servers))


def overlaps_tensor_traffic(job: TrainingJob) -> bool:
    """Transformer Engine sends a product's input in pieces while it multiplies, on NVLink alone."""
    is_split = job.training.sequence_parallel and 1 < job.parallel.tp <= job.nvlink_gpus
    return is_split and job.training.precision != "fp32" and _is_megatron(job)


def overlaps_expert_traffic(job: TrainingJob) -> bool:
    """Megatron can run one microbatch's forward pass beside another's backward pass."""
    parallel = job.parallel
    can_pair = job.microbatches > 1 and (parallel.pp == 1 or parallel.interleave > 1)
    is_allowed = job.training.recompute != "full" and job.training.precision != "fp32"
    return can_pair and is_allowed and parallel.ep > 1 and _is_megatron(job)


def _is_megatron(job: TrainingJob) -> bool:
    return job.fused and job.training.framework != "torchtitan"


class Segments:
    """Builds the segments of one job."""

    def __init__(self, job: TrainingJob, constants: Constants) -> None:
        self._job, self._constants, self._network = job, constants, Network(job)
        self._slowdown = straggling(job.gpus, job.server) * job.training.compute_scale
        self._state_bytes = job.tokens * job.model.hidden * job.training.value_bytes
        self._gradient_bytes = job.gradient_bytes

    def of(self, stage: Stage, backward: bool, once_share: float = 0.0) -> Segment:
        """One pass of a microbatch, with `once_share` of the traffic made once an iteration."""
        parts = [
            *self._within_layers(stage, backward),
            self._pipeline(backward),
            self._data(stage, backward, once_share),
        ]
        hidden = [t.scaled(1 - share) for traffic, share in parts if share < 1 for t in traffic]
        exposed = [t.scaled(share) for traffic, share in parts if share > 0 for t in traffic]
        compute_s = (stage.seconds[backward] + self._copy_s(stage, backward)) * self._slowdown
        overlapped_s = min(compute_s, sum(each.seconds for each in hidden))
        compute_s += self._constants.overlap_cost * overlapped_s
        return Segment("compute", compute_s, tuple(hidden), tuple(exposed))

    def update(self, stage: Stage) -> Segment:
        job = self._job
        updated = sharded_parameters(job, stage) if job.parallel.zero else stage.parameters
        seconds = streaming_s(stage.gpu, UPDATE_BYTES * updated)
        return Segment("optimizer", seconds * job.training.compute_scale)

    def least_traffic_s(self, stage: Stage) -> float:
        """What tensor, context and expert traffic add to a microbatch's two passes, at least."""
        total_s = 0.0
        for backward in (False, True):
            parts = self._within_layers(stage, backward)
            timed = [(each.seconds, share) for traffic, share in parts for each in traffic]
            exposed_s = sum(seconds * share for seconds, share in timed)
            hidden_s = sum(seconds for seconds, _ in timed) - exposed_s
            overlapped_s = min(hidden_s, stage.seconds[backward] * self._slowdown / 2)
            total_s += exposed_s + self._constants.overlap_cost * overlapped_s
        return total_s

    def _within_layers(self, stage: Stage, backward: bool) -> list[_Overlap]:
        # A backward pass that recomputes repeats the forward pass's traffic as well.
        forwards = int(not backward or self._job.training.recompute == "full")
        return [
            self._tensor(stage, forwards, backward),
            self._context(stage, forwards, backward),
            *self._experts(stage, forwards + backward),
        ]

    def _copy_s(self, stage: Stage, backward: bool) -> float:
        """Unfused gradients are added to their buffer. FSDP casts and copies what it shards."""
        job = self._job
        moved = 0.0 if job.fused else 2.0 * self._gradient_bytes * backward
        if job.fsdp or (backward and job.parallel.zero == 2 and job.parallel.replicas > 1):
            moved += self._constants.fsdp_passes * job.training.value_bytes
        return streaming_s(stage.gpu, moved * stage.parameters)

    def _tensor(self, stage: Stage, forwards: int, backward: bool) -> _Overlap:
        """Attention and the dense MLP each end in an all-reduce, or in its two halves."""
        job, network = self._job, self._network
        if job.parallel.tp == 1:
            return _Overlap([], 0.0)
        kinds = zip(stage.counts, job.model.kinds, strict=True)
        blocks = sum(count * (1 + bool(kind.dense)) for count, kind in kinds)
        # In the backward pass, the reduction runs behind the weights' gradients. With sequence
        # parallelism, half of it is a gather that cannot, and the input is gathered once more.
        exposed, hidden = float(forwards), float(backward)
        size = calls = exposed + hidden
        if job.training.sequence_parallel:
            exposed += backward / 2
            calls, scatters = exposed + hidden, (forwards + backward) / 2
            narrowing = job.training.gathered_bytes / job.training.value_bytes
            size = scatters + (calls - scatters) * narrowing
        size *= blocks * self._state_bytes
        traffic = network.traffic("all_reduce", network.tensor, size, calls * blocks)
        share = self._constants.tensor_exposed if overlaps_tensor_traffic(job) else 1.0
        return _Overlap(traffic, share * exposed / calls)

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

    def _experts(self, stage: Stage, passes: int) -> list[_Overlap]:
        """Tokens go to their experts and come back, evenly spread."""
        job, network = self._job, self._network
        routed = [
            (count, kind.routed.active)
            for count, kind in zip(stage.counts, job.model.kinds, strict=True)
            if kind.routed and count
        ]
        if not routed:
            return []
        rounds, copies = passes * sum(count for count, _ in routed), routed[0][1]
        size = rounds * self._state_bytes / job.parallel.tp
        if job.dispatcher == "deepep":
            sent = network.dispatch(2 * size, copies, 2 * rounds)
        else:
            sent = network.traffic("all_to_all", network.expert, 2 * size * copies, 2 * rounds)
        # The tensor ranks of an expert gather each other's tokens, and scatter the sums.
        gathered = size * copies * job.parallel.expert_tp
        return [
            _Overlap(sent, self._constants.expert_exposed if overlaps_expert_traffic(job) else 1.0),
            _Overlap(network.traffic("all_reduce", network.expert_tensor, gathered, rounds), 1.0),
        ]

    def _pipeline(self, backward: bool) -> _Overlap:
        """Each tensor rank sends its slice of a chunk's output, while any next chunk computes."""
        network, chunks = self._network, self._job.parallel.interleave
        size = chunks * self._state_bytes / self._job.parallel.tp
        sends = network.traffic("send", network.pipeline, size, chunks)
        is_hidden = chunks > 1 and self._job.fused
        return _Overlap([send._replace(backward=backward) for send in sends], float(not is_hidden))

    def _data(self, stage: Stage, backward: bool, once_share: float) -> _Overlap:
        """Weights and gradients. The first and last layers' have no compute to run behind."""
        zero, weight_bytes = self._job.parallel.zero, self._job.training.gathered_bytes
        sent: list[Traffic] = []
        # torchtitan frees the weights after each backward pass, even where it keeps them before.
        is_freed = zero == 2 and self._job.training.framework == "torchtitan"
        if zero == 3 or (is_freed and not backward):
            sent += self._replicas("all_gather", stage, weight_bytes, 1.0)
        elif zero and not backward:
            sent += self._replicas("all_gather", stage, weight_bytes, once_share)
        if backward:
            kind: CollectiveKind = "reduce_scatter" if zero else "all_reduce"
            share = once_share if zero < 2 else 1.0
            sent += self._replicas(kind, stage, self._gradient_bytes, share)
        return _Overlap(sent, 1 / (stage.layers + 1))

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

"""A job's groups of ranks, and what a collective in them takes when only NICs limit it."""

from collections import Counter
from functools import lru_cache
from typing import Literal, NamedTuple

from hocket.traffic.profile import CollectiveKind
from hocket.training.job import TrainingJob

Purpose = Literal["tensor", "context", "expert", "pipeline", "data"]

# The shares of the line rate that NCCL's collectives reach.
NETWORK_EFFICIENCY = 0.9
INTERCONNECT_EFFICIENCY = 0.8
CALL_LATENCY_S = 15e-6
INTERCONNECT_HOP_S = 1e-6
NETWORK_HOP_S = 5e-6


class Groups(NamedTuple):
    """Groups of `size` ranks, `stride` apart, that between them hold all of a job's ranks."""

    purpose: Purpose
    stride: int
    size: int

    def members(self, ranks: int) -> tuple[tuple[int, ...], ...]:
        span = self.stride * self.size
        return tuple(
            tuple(range(first, block + span, self.stride))
            for block in range(0, ranks, span)
            for first in range(block, block + self.stride)
        )


class Traffic(NamedTuple):
    """Calls of one collective, merged, of which each has `call_bytes`.

    Traffic that `leaves_server` is `on_network` unless it stays in an NVLink domain. A `send` that
    is `backward` runs against the order of the ranks.
    """

    kind: CollectiveKind
    groups: Groups
    size_bytes: float
    seconds: float
    call_bytes: float
    leaves_server: bool
    on_network: bool
    backward: bool = False

    def scaled(self, factor: float) -> "Traffic":
        kind, groups, size_bytes, seconds, *rest = self
        return Traffic._make((kind, groups, size_bytes * factor, seconds * factor, *rest))


@lru_cache(maxsize=4096)
def _fewest_together(stride: int, size: int, ranks: int, block_gpus: int) -> int:
    """The fewest ranks that a group has in any one server or domain, of `block_gpus` each."""
    if stride >= block_gpus:
        return 1
    span = stride * size
    if span % block_gpus == 0:
        return block_gpus // stride
    if block_gpus % span == 0 or ranks <= block_gpus:
        return size
    # The groups' alignment with the blocks repeats after this many ranks.
    groups = Groups("data", stride, size).members(min(ranks, span * block_gpus))
    return min(min(Counter(rank // block_gpus for rank in group).values()) for group in groups)


@lru_cache(maxsize=4096)
def _gpus_used(domain_gpus: int, server_gpus: int, ranks: int, spans: tuple[int, ...]) -> int:
    """How much of each NVLink domain a job fills, so that no domain ends inside a group.

    Powers of two take 64 of 72. A job leaves under a quarter unused, and one that is a whole
    number of domains is taken to have no others, unless it divides evenly among more.
    """
    most = domain_gpus // server_gpus * server_gpus
    aligned = [
        used
        for used in range(most, 3 * most // 4, -server_gpus)
        if all(used % span == 0 or span % used == 0 for span in spans if span < ranks)
    ]
    if ranks <= most or not aligned:
        return most
    uneven = aligned[0] if ranks % most else most
    return next((used for used in aligned if ranks % used == 0), uneven)


def _distinct(places: float, draws: int) -> float:
    """How many of some places are expected to be drawn at least once."""
    return places * (1 - (1 - 1 / places) ** draws)


class Network:
    """The links of a job's servers and NVLink domains, which ranks fill in order."""

    def __init__(self, job: TrainingJob) -> None:
        server, parallel = job.server, job.parallel
        self._ranks, self._server_gpus = job.gpus, server.gpus
        self._nic_bytes_per_s = NETWORK_EFFICIENCY * server.network_bps / server.gpus / 8
        if server.interconnect_bps:
            self._peer_bytes_per_s = INTERCONNECT_EFFICIENCY * server.interconnect_bps / 8
        else:
            self._peer_bytes_per_s = min(gpu.peer_bps for gpu in job.gpu_types) / 8

        tp, ep, etp, replicas = parallel.tp, parallel.ep, parallel.expert_tp, parallel.replicas
        self.tensor = Groups("tensor", 1, tp)
        self.context = Groups("context", tp, parallel.cp)
        self.data = Groups("data", tp, replicas)
        self.expert_tensor = Groups("tensor", 1, etp)
        self.expert = Groups("expert", etp, ep)
        self.expert_data = Groups("data", etp * ep, parallel.expert_replicas)
        self.pipeline = Groups("pipeline", tp * replicas, parallel.pp)
        spans = tp, tp * parallel.cp, etp * ep, tp * replicas
        self.domain_gpus = _gpus_used(job.nvlink_gpus, server.gpus, job.gpus, spans)

    def traffic(
        self, kind: CollectiveKind, groups: Groups, size_bytes: float, calls: float
    ) -> list[Traffic]:
        """`calls` collectives of `size_bytes` in all. The list is empty where nothing is sent."""
        _, stride, ranks = groups
        if ranks == 1 or not size_bytes:
            return []
        local = _fewest_together(stride, ranks, self._ranks, self.domain_gpus)
        # These are the shares of the size that a GPU sends to its peers and through its NIC.
        if kind == "send":
            inside, outside = float(stride < self.domain_gpus), 1.0
            latency_s = NETWORK_HOP_S
        elif kind == "all_to_all":
            inside, outside = (local - 1) / local, (ranks - local) / ranks
            latency_s = ranks * INTERCONNECT_HOP_S
        else:
            rounds = 2 if kind == "all_reduce" else 1
            share = rounds * (ranks - 1) / ranks
            inside, outside = share * (local > 1), share / local
            hops_s = (ranks - 1) * INTERCONNECT_HOP_S + (ranks / local - 1) * NETWORK_HOP_S
            latency_s = rounds * hops_s
        on_network = local < ranks
        byte_s = max(inside / self._peer_bytes_per_s, on_network * outside / self._nic_bytes_per_s)
        seconds = size_bytes * byte_s + calls * (CALL_LATENCY_S + latency_s)
        leaves_server = _fewest_together(stride, ranks, self._ranks, self._server_gpus) < ranks
        call_bytes = size_bytes / (calls or 1)
        return [Traffic(kind, groups, size_bytes, seconds, call_bytes, leaves_server, on_network)]

    def dispatch(self, state_bytes: float, copies: int, calls: float) -> list[Traffic]:
        """Tokens go to `copies` experts each, as DeepEP sends them.

        A token crosses the network once for each NVLink domain that wants it, and is then passed
        once to each GPU. The size is that of the all-to-all with the same bytes on the network.
        """
        _, stride, ranks = self.expert
        if ranks == 1:
            return []
        domains = ranks / _fewest_together(stride, ranks, self._ranks, self.domain_gpus)
        passed_bytes = state_bytes * _distinct(ranks, copies)
        size_bytes = state_bytes * _distinct(domains, copies) if domains > 1 else passed_bytes
        (sent,) = self.traffic("all_to_all", self.expert, size_bytes, calls)
        passing_s = passed_bytes * (1 - domains / ranks) / self._peer_bytes_per_s
        return [sent._replace(seconds=max(sent.seconds, passing_s))]

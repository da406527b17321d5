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
    """Calls of one collective, merged. A `send` that is `backward` runs against the rank order."""

    kind: CollectiveKind
    groups: Groups
    size_bytes: float
    seconds: float
    on_network: bool
    backward: bool = False

    def scaled(self, factor: float) -> "Traffic":
        kind, groups, size_bytes, seconds, on_network, backward = self
        return Traffic(kind, groups, size_bytes * factor, seconds * factor, on_network, backward)


@lru_cache(maxsize=4096)
def _fewest_on_a_server(stride: int, size: int, ranks: int, server_gpus: int) -> int:
    """The fewest ranks that a group has on any of its servers, which is how many NICs it uses."""
    if stride >= server_gpus:
        return 1
    span = stride * size
    if span % server_gpus == 0:
        return server_gpus // stride
    # The groups' alignment with the servers repeats after this many ranks.
    groups = Groups("data", stride, size).members(min(ranks, span * server_gpus))
    return min(min(Counter(rank // server_gpus for rank in group).values()) for group in groups)


class Network:
    """The links of a job's servers, which ranks fill in order."""

    def __init__(self, job: TrainingJob) -> None:
        server, parallel = job.server, job.parallel
        self._ranks, self._server_gpus = job.gpus, server.gpus
        self._nic_bytes_per_s = NETWORK_EFFICIENCY * server.network_bps / server.gpus / 8
        if server.interconnect_bps:
            self._peer_bytes_per_s = INTERCONNECT_EFFICIENCY * server.interconnect_bps / 8
        else:
            self._peer_bytes_per_s = min(gpu.peer_bps for gpu in job.gpu_types) / 8

        tp, ep, replicas = parallel.tp, parallel.ep, parallel.replicas
        self.tensor = Groups("tensor", 1, tp)
        self.context = Groups("context", tp, parallel.cp)
        self.data = Groups("data", tp, replicas)
        self.expert = Groups("expert", tp, ep)
        self.expert_data = Groups("data", tp * ep, replicas // ep)
        self.pipeline = Groups("pipeline", tp * replicas, parallel.pp)

    def traffic(
        self, kind: CollectiveKind, groups: Groups, size_bytes: float, calls: float
    ) -> list[Traffic]:
        """`calls` collectives of `size_bytes` in all. The list is empty where nothing is sent."""
        _, stride, ranks = groups
        if ranks == 1 or not size_bytes:
            return []
        local = _fewest_on_a_server(stride, ranks, self._ranks, self._server_gpus)
        on_network = local < ranks
        # These are the shares of the size that a GPU sends to its peers and through its NIC.
        if kind == "send":
            inside, outside = float(stride < self._server_gpus), 1.0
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
        byte_s = max(inside / self._peer_bytes_per_s, on_network * outside / self._nic_bytes_per_s)
        seconds = size_bytes * byte_s + calls * (CALL_LATENCY_S + latency_s)
        return [Traffic(kind, groups, size_bytes, seconds, on_network)]

"""Which algorithm NCCL picks for a call: the one that its own cost model takes to be fastest.

The figures are those of `src/graph/tuning.cc` in NCCL 2.30, for Intel hosts without CollNet. They
only rank the algorithms, and are never used as times. Latencies are in microseconds, and speeds
in GB/s.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from hocket.traffic.nccl.channels import (
    BLACKWELL,
    Communicator,
    nvls_channels,
    ring_channels,
    tree_channels,
)
from hocket.traffic.nccl.settings import PROTOCOLS, NcclSettings
from hocket.traffic.profile import Algorithm, CollectiveKind


class _Latencies(NamedTuple):
    start: float
    nvlink_hop: float
    network_hop: float


class _Cost(NamedTuple):
    algorithm: Algorithm
    protocol: str
    latency: float
    speed: float


_TREE = {
    "ll": _Latencies(6.8, 0.6, 5),
    "ll128": _Latencies(14, 1.25, 8.5),
    "simple": _Latencies(8.4, 4, 14),
}
_RING = {
    "ll": _Latencies(6.6, 1, 2.7),
    "ll128": _Latencies(14, 1.9, 4),
    "simple": _Latencies(8.4, 3.4, 14),
}
_NVLS_TREE = _Latencies(0, 25, 20.9)
_PAT = _Latencies(8, 0, 4)
_PAT_LATENCY_PER_RANK = 2.8
_LL_LIMIT = (39, 20.4)
# The tenths of its speed that a tree keeps at each power of two from 64 bytes up.
_TREE_TENTHS = {
    "ll": (10, 10, 10, 10, 9, 8, 7, 7, 7, 7, 6, 5, 4, 4, 5, 6, 7, 8, 9),
    "ll128": (10, 10, 10, 10, 10, 9, 8, 8, 8, 7, 6, 6, 6, 6, 6, 6, 8, 9, 9, 9, 9),
    "simple": (9, 9, 9, 9, 9, 9, 9, 8, 7, 6, 6, 5, 5, 5, 5, 6, 7, 8, 7, 7, 8, 9, 9, 9),
}


@lru_cache(maxsize=4096)
def choose_algorithm(
    kind: CollectiveKind, call_bytes: float, group: Communicator, settings: NcclSettings
) -> Algorithm:
    """It is a ring where the settings allow nothing that Hocket models, or there is no choice."""
    if group.nodes < 2 or kind not in ("all_reduce", "all_gather", "reduce_scatter"):
        return "ring"
    algorithms, protocols = (settings.enabled(name, kind) for name in ("NCCL_ALGO", "NCCL_PROTO"))
    costs = [
        cost
        for cost in _costs(kind, call_bytes, group, settings)
        if cost.algorithm.replace("_", "") in algorithms and cost.protocol in protocols
    ]
    best = min(costs, key=lambda cost: cost.latency + call_bytes / cost.speed / 1e3, default=None)
    return best.algorithm if best else "ring"


def _costs(
    kind: CollectiveKind, call_bytes: float, group: Communicator, settings: NcclSettings
) -> Iterator[_Cost]:
    if kind == "all_reduce":
        yield from (_tree(protocol, call_bytes, group) for protocol in PROTOCOLS)
        has_nvls = group.generation.nvls_efficiency and settings.number("NCCL_NVLS_ENABLE")
        if has_nvls and settings.version >= (2, 18) and nvls_channels(group).number > 1:
            yield _nvls_tree(call_bytes, group)
    yield from (_ring(protocol, kind, call_bytes, group) for protocol in PROTOCOLS)
    pat = settings.number("NCCL_PAT_ENABLE")
    has_pat = group.nodes == group.ranks if pat == 2 else pat
    if kind != "all_reduce" and has_pat and settings.version >= (2, 23):
        yield _pat(group)


def _ring(protocol: str, kind: CollectiveKind, call_bytes: float, group: Communicator) -> _Cost:
    nodes, ranks, gpu = group.nodes, group.ranks, group.generation
    channels, _, speed = ring_channels(group)
    speed *= channels
    if protocol == "ll":
        speed = min(speed / 2, _LL_LIMIT[nodes > 2])
    elif protocol == "ll128":
        speed = min(speed * 0.92, channels * gpu.ring_ll128_limit)
    rounds = 2 if kind == "all_reduce" else 1
    start, nvlink_hop, network_hop = _RING[protocol]
    if nodes == ranks:  # No hop inside a node hides the network's latency.
        network_hop = _TREE[protocol].network_hop
    latency = start + rounds * ((ranks - nodes) * nvlink_hop + (nodes - 1) * network_hop)
    if (protocol, kind) == ("simple", "all_reduce") and call_bytes >= 128 * channels * ranks:
        latency *= 1.4
    return _Cost("ring", protocol, latency, speed * ranks / (rounds * (ranks - 1)))


def _tree(protocol: str, call_bytes: float, group: Communicator) -> _Cost:
    gpu, local, is_deep = group.generation, group.ranks // group.nodes, group.nodes > 2
    channels = tree_channels(group).number
    speed = min(_tree_speed(group) * 0.92, channels * gpu.tree_limit[is_deep])
    if protocol == "ll":
        speed = min(speed / 3.8, _LL_LIMIT[is_deep])
    elif protocol == "ll128":
        speed = min(speed * 120 / 128, channels * gpu.tree_ll128_limit[is_deep])
    if local == 1 or (gpu.nvls_efficiency and local <= group.nics):
        speed *= 0.85  # One GPU then carries all of a channel's traffic with other nodes.
    start, nvlink_hop, network_hop = _TREE[protocol]
    latency = start + 2 * ((local - 1) * nvlink_hop + _log2(group.nodes) * network_hop)
    share = _tree_share(protocol, call_bytes) if call_bytes < 2**29 else 1
    return _Cost("tree", protocol, latency, speed / 2 * share)


def _nvls_tree(call_bytes: float, group: Communicator) -> _Cost:
    gpu, is_deep = group.generation, group.nodes > 2
    heads, inside_speed, between_speed = nvls_channels(group)
    speed = heads * min(
        2 * inside_speed * gpu.nvls_efficiency * (heads - 1) / heads,
        between_speed if is_deep else 2 * between_speed,
        gpu.nvls_tree_limit[is_deep],
    )
    if gpu == BLACKWELL:
        speed *= _tree_share("simple", call_bytes)
    latency = _NVLS_TREE.nvlink_hop + 2 * _log2(group.nodes) * _NVLS_TREE.network_hop
    return _Cost("nvls_tree", "simple", latency, speed * group.ranks / (2 * (group.ranks - 1)))


def _pat(group: Communicator) -> _Cost:
    steps = _log2(group.nodes) * _PAT.network_hop + group.ranks * _PAT_LATENCY_PER_RANK
    return _Cost("pat", "simple", _PAT.start + steps, _tree_speed(group) * 0.75)


def _tree_speed(group: Communicator) -> float:
    channels, inside_speed, between_speed = tree_channels(group)
    return channels * (between_speed if group.nodes > 2 else inside_speed)


def _tree_share(protocol: str, call_bytes: float) -> float:
    tenths, power = _TREE_TENTHS[protocol], _log2(int(call_bytes) // 64)
    return tenths[power] / 10 if 0 <= power < len(tenths) else 1


def _log2(number: int) -> int:
    return number.bit_length() - 1

"""What a log of NCCL_DEBUG=INFO says of a job: its rings, their NICs, and its settings.

Rank 0 of a communicator lists each channel's ring, though old versions stop at 20 ranks. Every
rank also logs its connections, which give the rings when all ranks' logs are at hand.

An end of a hop that no log shows is taken to be on the same rail as the other. A log does not say
which group a connection serves, so a collective of several groups keeps its derived NICs.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, pairwise
from pathlib import Path
from statistics import mode
from typing import NamedTuple

from hocket.formats.errors import InputError
from hocket.traffic.flows import RING_KINDS
from hocket.traffic.nccl.settings import NcclSettings
from hocket.traffic.profile import Collective, Phase

Order = tuple[int, ...]
Hop = tuple[int, int]


class Ring(NamedTuple):
    """One channel. `nics[i]` is the two NICs of the hop from `order[i]`, if they were logged."""

    order: Order
    nics: tuple[Hop, ...] | None = None


class NcclLog(NamedTuple):
    """`rings` has the channels of the first communicator of each size.

    NCCL connects an algorithm when it first uses it, so a log that `has_trees` may not be of rings.
    """

    rings: dict[int, list[Ring]]
    has_trees: bool
    settings: NcclSettings


class _Connection(NamedTuple):
    """One end of a connection. Over RDMA it has a `side`, and a `device` that serves its `gpu`."""

    host: str
    channel: int
    hop: Hop
    side: str = ""
    device: int = 0
    gpu: str = ""


_LONGEST_LINE = 1_000_000
_LINE = re.compile(r"(\S{1,300}?:\d+):\d+ \[\d+\] NCCL INFO (.*)")
_WHOLE = re.compile(r"(?:Channel|Ring) (\d{1,3})(?:/\d+)? :((?: +\d{1,6})+) *")
_NEIGHBOURS = re.compile(r"Ring (\d{1,3}) : \d+ -> (\d{1,6}) -> (\d{1,6})")
_CONNECTION = re.compile(
    r"(?:Channel|Ring) (\d{1,3})(?:/0)? : (\d{1,6})(?:\[(\w+)\])? -> (\d{1,6})(?:\[(\w+)\])? "
    r"(?:\[(send|receive)\] via NET/(?!Socket)[^/]{1,40}/(\d{1,3}))?"
)
_TREES = re.compile(r"Connected (all trees|NVLS tree|binomial trees)")
_VARIABLE = re.compile(r"(NCCL_\w+) set by environment to (.*?)\.?")
_VERSION = re.compile(r"NCCL version (\d+\.\d+\.\d+)")


def read_nccl_log(paths: Iterable[Path]) -> NcclLog:
    listed: defaultdict[int, dict[int, Order]] = defaultdict(dict)
    # Each process has a list of connections for each communicator, and the last is still open.
    made: defaultdict[str, list[list[_Connection]]] = defaultdict(lambda: [[]])
    searched: list[_Connection] = []
    variables: dict[str, str] = {}
    has_trees = False
    for process, message in _messages(paths):
        if whole := _WHOLE.fullmatch(message):
            ring = tuple(map(int, whole[2].split()))
            listed[len(ring)].setdefault(int(whole[1]), ring)
        elif message.startswith("Connected all rings"):
            made[process].append([])
        elif _TREES.match(message):
            made[process][-1], has_trees = [], True
        elif edge := _NEIGHBOURS.match(message):
            searched.append(_Connection("", int(edge[1]), (int(edge[2]), int(edge[3]))))
        elif edge := _CONNECTION.match(message):
            made[process][-1].append(_connection(process, edge))
        elif variable := _VARIABLE.fullmatch(message):
            variables.setdefault(variable[1], variable[2])
        elif version := _VERSION.match(message):
            variables["version"] = version[1]
        if "via NET/Socket" in message or message.startswith("Using network Socket"):
            variables["NCCL_NET"] = "Socket"
    # All processes make their communicators in the same order.
    communicators: defaultdict[int, list[_Connection]] = defaultdict(list)
    for lists in made.values():
        for nth, connections in enumerate(lists[:-1] or lists):
            communicators[nth] += connections
    rings = _rings(listed, [*communicators.values(), searched])
    return NcclLog(rings, has_trees, NcclSettings.reported(variables))


def _connection(process: str, edge: re.Match[str]) -> _Connection:
    channel, src, src_gpu, dst, dst_gpu, side, device = edge.groups()
    gpu = (src_gpu if side == "send" else dst_gpu) or ""
    host = process.rpartition(":")[0]
    return _Connection(host, int(channel), (int(src), int(dst)), side or "", int(device or 0), gpu)


def _rings(
    listed: defaultdict[int, dict[int, Order]], communicators: Sequence[Sequence[_Connection]]
) -> dict[int, list[Ring]]:
    for connections in communicators:
        following: defaultdict[int, dict[int, int]] = defaultdict(dict)
        for each in connections:
            following[each.channel].setdefault(*each.hop)
        for channel, successor in following.items():
            order = _walk(successor)
            listed[len(order)].setdefault(channel, order)
    rings = {}
    for size, orders in listed.items():
        if size > 1 and all(sorted(order) == list(range(size)) for order in orders.values()):
            hops = {(channel, hop) for channel, order in orders.items() for hop in _hops(order)}
            fitting = (
                [each for each in connections if each.side and (each.channel, each.hop) in hops]
                for connections in communicators
                if all(max(each.hop) < size for each in connections)
            )
            nics = _nic_numbers(max(fitting, key=len, default=[]))
            rings[size] = [_with_nics(each, orders[each], nics) for each in sorted(orders)]
    return rings


def _nic_numbers(connections: Sequence[_Connection]) -> dict[tuple[int, Hop, str], int]:
    """The number within its server of the NIC at each end of each channel's hops.

    NCCL numbers all of a server's RDMA devices, those for storage too. Where it uses as many as
    there are GPUs, they are in order the NICs of those GPUs.
    """
    devices: defaultdict[str, set[int]] = defaultdict(set)
    gpus: defaultdict[str, set[str]] = defaultdict(set)
    for each in connections:
        devices[each.host].add(each.device)
        gpus[each.host].add(each.gpu)
    number: dict[tuple[str, int], int] = {}
    for host, used in devices.items():
        # Before 2.18 a log gives a GPU's PCI address in place of its number.
        if len(used) == len(gpus[host]) > 1 and all(re.fullmatch(r"\d\d?", g) for g in gpus[host]):
            pairs = zip(sorted(used), sorted(map(int, gpus[host])), strict=True)
            number |= {(host, device): gpu for device, gpu in pairs}
    return {
        (each.channel, each.hop, each.side): number.get((each.host, each.device), each.device)
        for each in reversed(connections)
    }


def _hops(order: Order) -> Iterator[Hop]:
    return pairwise((*order, *order[:1]))


def _with_nics(channel: int, order: Order, nics: Mapping[tuple[int, Hop, str], int]) -> Ring:
    """An end that no log shows is taken to be on the other end's rail, or on the channel's."""
    ends = [[(channel, hop, side) for side in ("send", "receive")] for hop in _hops(order)]
    known = [[nics[end] for end in pair if end in nics] for pair in ends]
    if not any(known):
        return Ring(order)
    usual = [mode(chain.from_iterable(known))]
    return Ring(order, tuple(((each or usual)[0], (each or usual)[-1]) for each in known))


def _messages(paths: Iterable[Path]) -> Iterator[tuple[str, str]]:
    for path in paths:
        try:
            # A job's log holds whatever the job printed, in any encoding.
            with path.open(encoding="utf-8", errors="replace") as file:
                for line in iter(lambda: file.readline(_LONGEST_LINE), ""):
                    if "NCCL INFO" in line and (match := _LINE.search(line.rstrip())):
                        yield match[1], match[2]
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None


def _walk(successor: Mapping[int, int]) -> Order:
    """Empty unless the connections make one ring of all the ranks."""
    ring = [0]
    while len(ring) <= len(successor) and ring[-1] in successor:
        ring.append(successor[ring[-1]])
    return tuple(ring[:-1]) if len(ring) > len(successor) and ring[-1] == 0 else ()


def in_ring_order(phase: Phase, ranks: int, log: NcclLog) -> Phase | None:
    """The phase shared out over the logged rings, or None if none is of its groups' size.

    A log does not say which of several groups a connection belongs to, so only a collective of one
    group takes its NICs from there.
    """
    if not isinstance(phase, Collective) or phase.kind not in RING_KINDS:
        return None
    groups = phase.groups or (tuple(range(ranks)),)
    if len(set(map(len, groups))) > 1 or len(groups[0]) not in log.rings:
        return None
    logged = log.rings[len(groups[0])]
    if len(groups) > 1 or not all(ring.nics for ring in logged):
        logged = [Ring(ring.order) for ring in logged]
    counts = Counter(logged)
    common = math.gcd(*counts.values())
    channels = [ring for ring, count in counts.items() for _ in range(count // common)]
    return replace(
        phase,
        size_bytes=phase.size_bytes / len(channels),
        groups=tuple(tuple(group[i] for i in ring.order) for group in groups for ring in channels),
        nics=tuple(ring.nics for ring in channels if ring.nics) or None,
        algorithm=None if log.has_trees else "ring",
        call_bytes=phase.size_bytes if log.has_trees and phase.size_bytes else None,
    )

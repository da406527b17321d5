"""The order of NCCL's rings and the NICs that they take, from what NCCL_DEBUG=INFO logs.

Rank 0 of a communicator lists each channel's ring, though old versions stop at 20 ranks. Every
rank also logs its connections, which give the rings when all ranks' logs are at hand.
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
from hocket.traffic.profile import Collective, Phase

Order = tuple[int, ...]
Hop = tuple[int, int]


class Ring(NamedTuple):
    """One channel. `nics[i]` is the two devices of the hop from `order[i]`, if they were logged."""

    order: Order
    nics: tuple[Hop, ...] | None = None


_LONGEST_LINE = 1_000_000
_LINE = re.compile(r"(\S{1,300}?:\d+):\d+ \[\d+\] NCCL INFO (.*)")
_WHOLE = re.compile(r"(?:Channel|Ring) (\d{1,3})(?:/\d+)? :((?: +\d{1,6})+) *")
_NEIGHBOURS = re.compile(r"Ring (\d{1,3}) : \d+ -> (\d{1,6}) -> (\d{1,6})")
_CONNECTION = re.compile(
    r"(?:Channel|Ring) (\d{1,3})(?:/0)? : (\d{1,6})(?:\[\w+\])? -> (\d{1,6})(?:\[\w+\])? "
)
_DEVICE = re.compile(r"\[(send|receive)\] via NET/[^/]{1,40}/(\d{1,3})")


def read_rings(paths: Iterable[Path]) -> dict[int, list[Ring]]:
    """Each channel's ring, by the size of the communicator. Of two of one size, the first."""
    listed: defaultdict[int, dict[int, Order]] = defaultdict(dict)
    devices: defaultdict[int, dict[tuple[Hop, str], int]] = defaultdict(dict)
    following: defaultdict[int, dict[int, int]] = defaultdict(dict)
    connected: set[str] = set()
    for process, message in _messages(paths):
        if whole := _WHOLE.fullmatch(message):
            ring = tuple(map(int, whole[2].split()))
            listed[len(ring)].setdefault(int(whole[1]), ring)
        elif message.startswith("Connected all rings"):
            connected.add(process)  # What follows is for trees, and for later communicators.
        elif process not in connected and (
            edge := _NEIGHBOURS.match(message) or _CONNECTION.match(message)
        ):
            channel, src, dst = map(int, edge.groups())
            following[channel].setdefault(src, dst)
            if device := _DEVICE.search(message):
                devices[channel].setdefault(((src, dst), device[1]), int(device[2]))
    for channel, successor in following.items():
        ring = _walk(successor)
        listed[len(ring)].setdefault(channel, ring)
    return {
        size: [_with_nics(ring, devices[channel]) for channel, ring in sorted(rings.items())]
        for size, rings in listed.items()
        if size > 1 and all(sorted(ring) == list(range(size)) for ring in rings.values())
    }


def _with_nics(order: Order, devices: Mapping[tuple[Hop, str], int]) -> Ring:
    """An end that no log shows is taken to be on the other end's rail, or on the channel's."""
    hops = list(pairwise((*order, *order[:1])))
    ends = [(devices.get((hop, "send")), devices.get((hop, "receive"))) for hop in hops]
    known = [[device for device in pair if device is not None] for pair in ends]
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


def in_ring_order(phase: Phase, ranks: int, rings: Mapping[int, Sequence[Ring]]) -> Phase | None:
    """The phase shared out over the logged rings, or None if none is of its groups' size.

    A log does not say which of several groups a connection belongs to, so only a collective of one
    group takes its NICs from there.
    """
    if not isinstance(phase, Collective) or phase.kind not in RING_KINDS:
        return None
    groups = phase.groups or (tuple(range(ranks)),)
    if len(set(map(len, groups))) > 1 or len(groups[0]) not in rings:
        return None
    logged = rings[len(groups[0])]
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
    )

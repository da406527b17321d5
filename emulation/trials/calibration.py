"""Checking that the lab measures its links, and not the processor that emulates them."""

import asyncio
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import islice

from hocket.controller.tasks import running
from hocket.emulation.errors import LabError
from hocket.emulation.network.emulated import Network
from hocket.emulation.network.pins import pinned
from hocket.emulation.network.shaping import MTU_BYTES
from hocket.emulation.workloads.streams import Stream
from hocket.topology.fabric import Fabric, Path, reverse, reversed_path
from hocket.topology.paths import Paths

REQUIRED_SHARE = 0.9

_SHORTEST_S = 1.0
_FEWEST_PACKETS = 60
_WARM_UP = 0.15
_MOST_OVERRUN = 2
_PATHS_TRIED = 64


@dataclass(frozen=True)
class Calibration:
    """The share of its due that the slowest free flow got, and that the colliding pair got.

    The probes give up after twice their time, so any share under a half reads as a half.
    """

    free_flows: int
    free_share: float
    colliding_share: float | None

    @property
    def worst_share(self) -> float:
        return min(self.free_share, self.colliding_share or 1.0)

    @property
    def passed(self) -> bool:
        return self.worst_share >= REQUIRED_SHARE

    def __str__(self) -> str:
        if self.worst_share <= 1 / _MOST_OVERRUN:
            return "a flow got less than half its rate"
        text = f"the slowest of {self.free_flows} free flows got {self.free_share:.0%} of its rate"
        if self.colliding_share:
            text += f", two colliding ones {self.colliding_share:.0%} of their link"
        return text if self.passed else f"{text}; too little"


def calibrate(network: Network, fabric: Fabric, busy: Iterable[str]) -> Calibration:
    """Have two flows collide while the `busy` hosts send over long paths that share nothing.

    `fabric` has the rates to which the network's links are set.
    """
    colliding, free = probe_paths(fabric, busy)
    paths = [*free, *colliding]
    rates_bps = [_bottleneck_bps(fabric, path) for path in paths]
    if colliding:
        shared_bps = _bottleneck_bps(fabric, set(colliding[0]) & set(colliding[1]))
        squeeze = min(1.0, shared_bps / sum(rates_bps[-2:]))
        rates_bps[-2:] = [rate_bps * squeeze for rate_bps in rates_bps[-2:]]
    due_s = max(_SHORTEST_S, _FEWEST_PACKETS * MTU_BYTES * 8 / max(rates_bps, default=1e9))
    # Where two hosts send to each other, each one's acknowledgements take its own data's path.
    routes = {_ends(fabric, path): path for path in [*map(reversed_path, paths), *paths]}
    with pinned(network, routes.values()), ExitStack() as opened:
        try:
            streams = [
                opened.enter_context(closing(Stream(network, *_ends(fabric, path))))
                for path in paths
            ]
            limit_s = due_s * _MOST_OVERRUN
            for seconds in (due_s * _WARM_UP, due_s):
                sizes_bytes = [rate_bps * seconds / 8 for rate_bps in rates_bps]
                taken_s = asyncio.run(_time_each(streams, sizes_bytes, limit_s))
                if limit_s in taken_s:
                    break
        except OSError as error:
            raise LabError(f"the lab's switches do not forward: {error}") from None
    free_s = max(taken_s[: len(free)], default=due_s)
    return Calibration(len(free), due_s / free_s, due_s / max(taken_s[-2:]) if colliding else None)


def probe_paths(fabric: Fabric, busy: Iterable[str]) -> tuple[list[Path], list[Path]]:
    """Two paths into one port of a host, where the fabric allows, and others that meet none."""
    paths = Paths(fabric)
    senders = list(dict.fromkeys(busy))
    hosts = list(dict.fromkeys([*senders, *fabric.hosts]))

    def candidates(src: str, dsts: Iterable[str]) -> list[Path]:
        apart = (dst for dst in dsts if fabric.hosts[dst].server != fabric.hosts[src].server)
        return [path for dst in apart for path in islice(paths.between(src, dst), _PATHS_TRIED)]

    target = hosts[0]
    port = reverse(fabric.outgoing[target][0])
    into_port = ([p for p in candidates(src, [target]) if p[-1] == port] for src in hosts[::-1])
    colliding = [found[0] for found in into_port if found][:2]
    if len(colliding) < 2:
        colliding = []
    used = {channel for path in colliding for channel in path}
    free = []
    for src in senders:
        # A pair is pinned to one path, even where second ports would leave it another.
        peers = [dst for dst in hosts if (src, dst) not in (_ends(fabric, p) for p in colliding)]
        unused = [path for path in candidates(src, peers) if used.isdisjoint(path)]
        if unused:
            free.append(max(unused, key=len))
            used.update(free[-1])
    return colliding, free


def _ends(fabric: Fabric, path: Path) -> tuple[str, str]:
    return fabric.channels[path[0]].src, fabric.channels[path[-1]].dst


def _bottleneck_bps(fabric: Fabric, channels: Iterable[int]) -> float:
    return min(fabric.channels[channel].rate_bps for channel in channels)


async def _time_each(
    streams: Sequence[Stream], sizes_bytes: Sequence[float], limit_s: float
) -> list[float]:
    began = time.monotonic()

    async def timed(stream: Stream, size_bytes: float) -> float:
        await stream.carry(size_bytes)
        return time.monotonic() - began

    async with running(*map(timed, streams, sizes_bytes)) as tasks:
        if tasks:
            await asyncio.wait(tasks, timeout=limit_s)
        return [task.result() if task.done() else limit_s for task in tasks]

"""Finding a link that runs below its declared rate, from a recording of a flow's path.

Every link after a bottleneck is as slow as the bottleneck, and so is every link before it in the
long run. But at the start of a burst, the links before it run ahead until its queue has filled.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hocket.topology.fabric import Fabric, Path, link_of
from hocket.traffic.rhythm import Floats

_FRAME_BITS = 9000 * 8
_SHORTEST_WINDOW_S = 0.04
_BUSY = 0.7
_RUNS_AHEAD = 1.5


class Speeds(NamedTuple):
    peak_bps: float
    sustained_bps: float
    """The rate at which the median byte went."""


def speeds_of(times_s: Floats, total_bytes: Floats, rate_bps: float) -> Speeds:
    def windows(seconds: float) -> tuple[Floats, Floats]:
        ends = np.searchsorted(times_s, times_s + seconds)
        starts = np.flatnonzero(ends < len(times_s))
        ends = ends[starts]
        return 8 * (total_bytes[ends] - total_bytes[starts]), times_s[ends] - times_s[starts]

    window_s = max(_SHORTEST_WINDOW_S, 5 * _FRAME_BITS / rate_bps)
    bits, seconds = windows(window_s)
    # A short window may catch one frame more than its share.
    peak_bps = ((bits - _FRAME_BITS) / seconds).max(initial=0.0)
    bits, seconds = windows(3 * window_s)
    rates = np.sort(bits / seconds)
    carried = np.cumsum(rates)
    sustained_bps = rates[np.searchsorted(carried, carried[-1] / 2)] if len(rates) else 0.0
    return Speeds(float(peak_bps), float(sustained_bps))


def slow_links(
    fabric: Fabric, paths: Iterable[Path], channels: Sequence[int], times_s: Floats, totals: Floats
) -> dict[int, float]:
    """Links and their real rates. `totals` has a column of byte counts for each channel."""
    speeds = {
        channel: speeds_of(times_s, column, fabric.channels[channel].rate_bps)
        for channel, column in zip(channels, totals.T, strict=True)
    }

    carried = dict(zip(channels, np.ptp(totals, axis=0) if len(totals) else (), strict=False))

    def is_busy(channel: int) -> bool:
        return speeds[channel].sustained_bps >= _BUSY * fabric.channels[channel].rate_bps

    found = {}
    for path in paths:
        for hop, (before, channel) in enumerate(pairwise(path), 1):
            if not carried.get(before) or not carried[channel] or any(map(is_busy, path[hop:])):
                continue
            # The link before may feed others too, and only this one's part of its rate counts.
            offered_bps = speeds[before].peak_bps * min(1, carried[channel] / carried[before])
            if offered_bps >= _RUNS_AHEAD * max(speeds[channel]):
                found[link_of(channel)] = speeds[channel].sustained_bps
                break
    return found

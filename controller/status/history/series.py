"""A job's iteration time and a link's load over a window, in the few points that a chart shows."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from hocket.controller.status.history.database import CHANNELS_A_BLOCK
from hocket.controller.status.history.encoding import uses_any
from hocket.controller.status.history.loads import UNKNOWN
from hocket.controller.status.history.reader import Reader, Window

POINTS = 240

_OVERLAPS = "until > ? AND since < ?"


class Stretch(NamedTuple):
    since: float
    until: float
    text: str = ""


@dataclass(frozen=True)
class Series:
    """The mean and the peak in each of `POINTS` equal parts of a window, or None where unknown."""

    means: list[float | None]
    peaks: list[float | None]


def series_of(window: Window, values: Iterable[tuple[float, float, float | None]]) -> Series:
    """Each value holds from one time to another, and weighs as much as it lasts."""
    width_s = (window.until - window.since) / POINTS
    sums, spans_s = [0.0] * POINTS, [0.0] * POINTS
    peaks: list[float | None] = [None] * POINTS
    for since, until, value in values:
        if value is None:
            continue
        first, last = (max(0.0, min(POINTS, (t - window.since) / width_s)) for t in (since, until))
        for point in range(int(first), min(POINTS, int(last) + 1)):
            if (part := min(last, point + 1) - max(first, point)) > 0:
                sums[point] += part * value
                spans_s[point] += part
                peaks[point] = max(peaks[point] or 0.0, value)
    return Series([total / s if s else None for total, s in zip(sums, spans_s, strict=True)], peaks)


def job_series(reader: Reader, name: str, window: Window) -> tuple[Series, Series, list[Stretch]]:
    """Measured and ideal iteration times, and the stalls, over every run of this name."""

    def rows(table: str, column: str) -> Iterator[tuple[float, float, float | None]]:
        query = f"SELECT since, min(until, ?), {column} FROM {table} WHERE run = ? AND {_OVERLAPS}"
        for run in reader.runs(window, name):
            yield from reader.rows(query, reader.kept.until, run.id, *window)

    stalls = [Stretch(a, b, "stalled") for a, b, since in rows("paces", "stalled_since") if since]
    measured, ideal = rows("paces", "measured_s"), rows("plans", "ideal_s")
    return series_of(window, measured), series_of(window, ideal), stalls


@dataclass(frozen=True)
class LinkSeries:
    percents: tuple[Series, Series]
    """The load that leaves the named port, and the load that comes in at it."""
    faults: list[Stretch]
    jobs: dict[str, list[Stretch]]
    """When each job had a path over the link, in either direction."""


def link_series(reader: Reader, port: str, window: Window) -> LinkSeries:
    """Follow the link at `NODE:PORT` through restarts, which may have numbered it anew."""
    loads: tuple[list[tuple[float, float, float | None]], ...] = ([], [])
    faults: list[Stretch] = []
    jobs: defaultdict[str, list[Stretch]] = defaultdict(list)
    for spell, (link, *_) in reader.links_named(window, [port]).items():
        cable = reader.fabric(spell).links[link]
        out = 2 * link + (port != f"{cable.a}:{cable.a_port}")
        block, offset = divmod(out, CHANNELS_A_BLOCK)
        query = f"""SELECT since, until, percents FROM loads
            WHERE spell = ? AND block = ? AND {_OVERLAPS}"""
        for since, until, packed in reader.rows(query, spell, block, *window):
            percents = zlib.decompress(packed)
            for direction, percent in zip(
                loads, (percents[offset], percents[offset ^ 1]), strict=True
            ):
                direction.append((since, until, None if percent == UNKNOWN else percent))
        query = f"""SELECT since, min(until, ?), coalesce(why, 'slow') FROM faults
            WHERE spell = ? AND link = ? AND {_OVERLAPS}"""
        found = reader.rows(query, reader.kept.until, spell, link, *window)
        faults += (Stretch(since, until, why.partition(":")[0]) for since, until, why in found)
        query = f"""SELECT since, min(until, ?), (SELECT name FROM runs WHERE id = run), channels
            FROM plans WHERE spell = ? AND {_OVERLAPS} ORDER BY since"""
        for since, until, name, used in reader.rows(query, reader.kept.until, spell, *window):
            if uses_any(used, (2 * link, 2 * link + 1)):
                stretches = jobs[name]
                joins = stretches and stretches[-1].until >= since
                stretches.append(Stretch(stretches.pop().since if joins else since, until))
    return LinkSeries(
        (series_of(window, loads[0]), series_of(window, loads[1])), faults, dict(jobs)
    )

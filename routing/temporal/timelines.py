"""Link timelines: the cost of a routing, kept up to date as flows move.

A sample is one way in which the jobs may be aligned. For each pattern on a link, an entry holds the
load that the pattern meets there in each sample, relative to the link's capacity. A phase ends with
its slowest flow, so a pattern's delay in a sample is its worst overload on any link. The 4-norm
stands in for that maximum, which gives the search a slope where the maximum is flat.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hocket.routing.kernels import Channels, Flags, Floats, Ints, as_bool, as_int, inner, kernel

SAMPLES = 32
NONE = -1
# Overloads well under this fade out, along with the rounding left in the power sums.
_FAINT = 0.02

Samples = NDArray[np.float32]


class Traffic(NamedTuple):
    """What is sent, and when. It does not depend on the routes.

    A pattern p sees `activity[viewpoint[p], q]` of another job's pattern q, and of its own job's
    the constant `overlap[overlap_row[p] + q]`. It sees less of q where q's flows have more `speed`
    than its own. `attention[p]` turns its delay in each sample into cost. All that takes a
    channel c is counted on `counted_on[c]`, which is another where cables are steered as one.
    """

    first_use: Ints
    use_pattern: Ints
    use_bytes_per_s: Floats
    job: Ints
    speed: Floats
    viewpoint: Ints
    activity: Samples
    overlap_row: Ints
    overlap: Floats
    attention: Samples
    capacity: Floats
    counted_on: Ints


class Timelines(NamedTuple):
    """Entries are chained by link. `counters` holds the first free entry and the touched count."""

    first_entry: Ints
    next_entry: Ints
    pattern: Ints
    users: Ints
    load: Floats
    met: Samples
    power_sum: Floats
    change: Floats
    cost: Floats
    touched: Ints
    is_touched: Flags
    counters: Ints
    after: Samples


def timelines_of(traffic: Traffic, paths: Channels, parts: Ints) -> Timelines:
    """A routing's timelines, with room for any other routing of this shape."""
    patterns, (_, ways, width) = len(traffic.job), paths.shape
    most = min(len(traffic.use_pattern) * ways * width, patterns * len(traffic.capacity))
    entries = most + patterns
    lines = Timelines(
        first_entry=np.full(len(traffic.capacity), NONE),
        next_entry=np.arange(1, entries + 1),
        pattern=np.empty(entries, np.int64),
        users=np.empty(entries, np.int64),
        load=np.empty(entries),
        met=np.empty((entries, SAMPLES), np.float32),
        power_sum=np.zeros((patterns, SAMPLES)),
        change=np.zeros((patterns, SAMPLES)),
        cost=np.zeros(patterns),
        touched=np.zeros(patterns, np.int64),
        is_touched=np.zeros(patterns, np.bool_),
        counters=np.zeros(2, np.int64),
        after=np.zeros(SAMPLES, np.float32),
    )
    _lay_out(traffic, lines, paths, parts)
    return lines


@inner
def _add_seen(traffic: Traffic, observer: int, pattern: int, load: float, samples: Samples) -> None:
    if traffic.job[observer] == traffic.job[pattern]:
        steady = np.float32(load * traffic.overlap[traffic.overlap_row[observer] + pattern])
        for sample in range(SAMPLES):
            samples[sample] += steady
    else:
        activity = traffic.activity[traffic.viewpoint[observer], pattern]
        height = np.float32(load * min(1.0, traffic.speed[observer] / traffic.speed[pattern]))
        for sample in range(SAMPLES):
            samples[sample] += height * activity[sample]


@inner
def _count(lines: Timelines, pattern: int, met: Samples, sign: float) -> None:
    change = lines.change[pattern]
    for sample in range(SAMPLES):
        over = np.float64(met[sample] - np.float32(1) if met[sample] > 1 else np.float32(0))
        change[sample] += sign * (over * over) * (over * over)
    if not lines.is_touched[pattern]:
        lines.is_touched[pattern] = True
        lines.touched[lines.counters[1]] = pattern
        lines.counters[1] += 1


@inner
def _entry(lines: Timelines, link: int, pattern: int) -> int:
    """A pattern's entry on a link, made without users if it has none."""
    entry = lines.first_entry[link]
    while entry != NONE and lines.pattern[entry] != pattern:
        entry = lines.next_entry[entry]
    if entry == NONE:
        entry = lines.counters[0]
        lines.counters[0] = lines.next_entry[entry]
        lines.next_entry[entry], lines.first_entry[link] = lines.first_entry[link], entry
        lines.pattern[entry], lines.users[entry], lines.load[entry] = pattern, 0, 0.0
    return int(entry)


@inner
def _look(traffic: Traffic, lines: Timelines, link: int, entry: int) -> None:
    met, other = lines.met[entry], lines.first_entry[link]
    for sample in range(SAMPLES):
        met[sample] = 0
    while other != NONE:
        _add_seen(traffic, lines.pattern[entry], lines.pattern[other], lines.load[other], met)
        other = lines.next_entry[other]


@inner
def shift(
    traffic: Traffic, lines: Timelines, link: int, pair: int, share: float, users: int, keep: bool
) -> None:
    """Add a share of a pair to a link, and `users` paths; either can be negative.

    The effect on the cost awaits `settle`. Unless `keep`, the link itself stays as it was.
    """
    first, end = traffic.first_use[pair], traffic.first_use[pair + 1]
    link = traffic.counted_on[link]
    scale, after = share / traffic.capacity[link], lines.after
    for use in range(first, end):
        entry = _entry(lines, link, traffic.use_pattern[use])
        if lines.users[entry] == 0:
            _look(traffic, lines, link, entry)
    entry, previous = lines.first_entry[link], NONE
    while entry != NONE:
        pattern, met, following = lines.pattern[entry], lines.met[entry], lines.next_entry[entry]
        users_after, load_after = lines.users[entry], lines.load[entry]
        for sample in range(SAMPLES):
            after[sample] = met[sample]
        for use in range(first, end):
            load = scale * traffic.use_bytes_per_s[use]
            _add_seen(traffic, pattern, traffic.use_pattern[use], load, after)
            if traffic.use_pattern[use] == pattern:
                users_after, load_after = users_after + users, load_after + load
        if lines.users[entry]:
            _count(lines, pattern, met, -1.0)
        if users_after:
            _count(lines, pattern, after, 1.0)
        if keep:
            lines.users[entry], lines.load[entry] = users_after, load_after
            for sample in range(SAMPLES):
                met[sample] = after[sample]
        if lines.users[entry]:
            previous = entry
        else:
            if previous == NONE:
                lines.first_entry[link] = following
            else:
                lines.next_entry[previous] = following
            lines.next_entry[entry], lines.counters[0] = lines.counters[0], entry
        entry = following


@inner
def settle(traffic: Traffic, lines: Timelines, keep: bool) -> float:
    """What the shifts since the last call add to the cost."""
    faint, least = np.float32(_FAINT), _FAINT**4
    added = 0.0
    for index in range(lines.counters[1]):
        pattern = lines.touched[index]
        total, change = lines.power_sum[pattern], lines.change[pattern]
        attention, cost = traffic.attention[pattern], np.float32(0)
        for sample in range(SAMPLES):
            power = total[sample] + change[sample]
            power = 0.0 if power < 0 else 1e38 if power > 1e38 else power
            cost += attention[sample] * (np.sqrt(np.sqrt(np.float32(power + least))) - faint)
        added += cost - lines.cost[pattern]
        if keep:
            lines.cost[pattern] = cost
            for sample in range(SAMPLES):
                total[sample] += change[sample]
        for sample in range(SAMPLES):
            change[sample] = 0.0
        lines.is_touched[pattern] = False
    lines.counters[1] = 0
    return added


@kernel
def _lay_out(traffic: Traffic, lines: Timelines, paths: Channels, parts: Ints) -> None:
    """Put a whole routing on empty timelines."""
    for pair in range(len(parts)):
        total = 0
        for way in range(parts.shape[1]):
            total += parts[pair, way]
        for way in range(parts.shape[1]):
            for hop in range(paths.shape[2] if parts[pair, way] else 0):
                link = as_int(paths[pair, way, hop])
                for use in range(traffic.first_use[pair], traffic.first_use[pair + 1]):
                    if link >= 0:
                        entry = _entry(lines, traffic.counted_on[link], traffic.use_pattern[use])
                        sent = traffic.use_bytes_per_s[use] * parts[pair, way] / total
                        lines.load[entry] += sent / traffic.capacity[link]
                        lines.users[entry] += 1
    for link in range(len(lines.first_entry)):
        entry = lines.first_entry[link]
        while entry != NONE:
            pattern = lines.pattern[entry]
            _look(traffic, lines, link, entry)
            _count(lines, pattern, lines.met[entry], 1.0)
            entry = lines.next_entry[entry]
    settle(traffic, lines, as_bool(True))

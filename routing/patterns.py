"""A job's traffic patterns: phases that load the same pairs in the same proportions are one."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hocket.routing.demand import Demand, DemandStep, busiest_link
from hocket.routing.fluid.ideal import Schedule, ideal_schedule, overlaps
from hocket.routing.kernels import Floats, Ints, joined
from hocket.topology.paths import Layout
from hocket.traffic.flows import Flows

_MOST_PATTERNS = 16


class Patterns(NamedTuple):
    """Step i belongs to pattern `of_step[i]`, or -1 if it sends nothing.

    While pattern `use_pattern[u]` runs at full speed, one pair asks for `use_bytes_per_s[u]`. The
    uses are sorted by pair, and pair p has `uses[p]` of them. `sensitivity` is the job's excess
    when a pattern alone takes twice as long, and `overlap[p, q]` how much of p's time q runs too.
    `burst_s` is the length of the phase that a pattern's typical moment is in, and `duty` the part
    of the iteration in which it runs. `utilisation` is that of its busiest host link meanwhile,
    which is under 1 where latency or the inside of a server sets the pace.
    """

    of_step: Ints
    uses: Ints
    use_pattern: Ints
    use_bytes_per_s: Floats
    fastest_bytes_per_s: Floats
    utilisation: Floats
    burst_s: Floats
    duty: Floats
    sensitivity: Floats
    overlap: Floats


def distinct_steps(demand: Demand) -> list[tuple[DemandStep, float]]:
    """Each step once, with the times that it runs in a mean iteration."""
    steps = {id(step): step for step in demand.steps}
    counts = Counter(map(id, demand.steps))
    return [(step, counts[key] / step.every) for key, step in steps.items()]


def patterns_of(layout: Layout, demand: Demand, schedule: Schedule) -> Patterns:
    sending = [(step, times) for step, times in distinct_steps(demand) if len(step.pairs)]
    pattern_of = _classify([step for step, _ in sending])
    of_step = np.array([pattern_of.get(id(step), -1) for step in demand.steps], np.int64)
    together_s = _together_s(schedule, of_step, of_step.max(initial=-1) + 1)
    overlap = together_s / np.maximum(together_s.diagonal(), 1e-30)[:, None]
    np.fill_diagonal(overlap, 1)
    pairs: list[Ints] = []
    rates: list[Floats] = []
    utilisations: list[float] = []
    for pattern, running_s in enumerate(together_s.diagonal()):
        steps = [(step, times) for step, times in sending if pattern_of[id(step)] == pattern]
        sizes = joined((step.size_bytes * times for step, times in steps), np.float64)
        sent = np.bincount(joined(step.pairs for step, _ in steps), sizes)
        pairs.append(np.flatnonzero(sent))
        # Steps of one pattern may run at once. A step far shorter than the period can round to 0.
        longest_s = max(step.seconds / step.every for step, _ in steps)
        rates.append(sent[pairs[-1]] / max(running_s, longest_s))
        ends = demand.src[pairs[-1]], demand.dst[pairs[-1]]
        utilisations.append(busiest_link(layout, Flows(*ends, rates[-1])))
    use_pair = joined(pairs)
    order = np.argsort(use_pair, kind="stable")
    sends, length_s = of_step >= 0, schedule.ended_s - schedule.began_s
    length_s = np.maximum(length_s[sends], 1e-12)
    return Patterns(
        of_step=of_step,
        uses=np.bincount(use_pair, minlength=len(demand.src)),
        use_pattern=np.repeat(np.arange(len(pairs)), joined([[len(p)] for p in pairs]))[order],
        use_bytes_per_s=joined(rates, np.float64)[order],
        fastest_bytes_per_s=np.array([each.max() for each in rates], np.float64),
        utilisation=np.array(utilisations),
        burst_s=np.bincount(of_step[sends], length_s**2) / np.bincount(of_step[sends], length_s),
        sensitivity=_sensitivity(layout, demand, schedule, of_step, len(pairs)),
        duty=together_s.diagonal() / (schedule.period_s or 1.0),
        overlap=overlap,
    )


def _classify(steps: Sequence[DemandStep]) -> dict[int, int]:
    """The pattern of each step, by its `id`.

    Where a job has too many patterns to search over, neighbours in time are merged.
    """
    number: dict[tuple[bytes, bytes], int] = {}
    found = {}
    for step in steps:
        shape = np.round(step.size_bytes / step.size_bytes.max(), 1)
        found[id(step)] = number.setdefault((step.pairs.tobytes(), shape.tobytes()), len(number))
    return {key: n * _MOST_PATTERNS // max(len(number), _MOST_PATTERNS) for key, n in found.items()}


def _sensitivity(
    layout: Layout, demand: Demand, schedule: Schedule, of_step: Ints, count: int
) -> Floats:
    sending = of_step >= 0
    seconds = np.array([step.seconds / step.every for step in demand.steps])
    busy_s = np.bincount(of_step[sending], seconds[sending], count).astype(np.float64)
    if overlaps(demand):
        exposed_s = (
            schedule.period_s * excess_when_slowed(layout, demand, schedule, of_step, [2])[:, 0]
        )
        # Traffic that compute hides at half speed still shows when it is slower than that.
        busy_s = np.maximum(exposed_s, 0.1 * busy_s)
    return busy_s / (schedule.period_s or 1.0)


def excess_when_slowed(
    layout: Layout, demand: Demand, schedule: Schedule, of_step: Ints, factors: Sequence[float]
) -> Floats:
    """The job's excess if one pattern alone takes longer on the wire, by pattern and factor."""
    patterns = range(of_step.max(initial=-1) + 1)
    slowed = (np.where(of_step == p, factor, 1.0) for p in patterns for factor in factors)
    periods_s = np.array([ideal_schedule(layout, demand, each).period_s for each in slowed])
    return np.asarray(periods_s.reshape(-1, len(factors)) / (schedule.period_s or 1.0) - 1)


def _together_s(schedule: Schedule, of_step: Ints, count: int) -> Floats:
    """For each two patterns, the time in an iteration in which both run."""
    moments = np.unique(np.concatenate((schedule.began_s, schedule.ended_s)))
    sends, length = of_step >= 0, np.diff(moments)
    changes = np.zeros((count, len(moments)))
    for times_s, change in ((schedule.began_s, 1), (schedule.ended_s, -1)):
        np.add.at(changes, (of_step[sends], np.searchsorted(moments, times_s[sends])), change)
    runs = np.minimum(changes.cumsum(axis=1), 1)[:, :-1]
    return np.asarray((runs * length) @ runs.T)

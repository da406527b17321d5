"""Ranks that compute for longer than their peers: always, in pauses, by stage, or by chance.

Only compute is compared, which leaves out every wait. Times of arrival would also blame a rank that
sits behind a slow link.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hocket.diagnosis.incidents import Incident
from hocket.diagnosis.positions import name_ranks
from hocket.diagnosis.step_table import Steps
from hocket.formats.units import format_seconds
from hocket.traffic.stages import Stages

Floats = NDArray[np.float64]

# A rank is late if it is so in nine tenths of the steps of the longer of these two spans.
_RECENT_STEPS, _RECENT_S = 6, 6.0
_TO_BEGIN, _TO_LAST = 0.9, 0.5
# Each floor is a share of an iteration, and a time that a busy host's scheduler does not reach.
_LATE, _LATE_S = 0.1, 0.04
_PAUSE, _PAUSE_S = 0.2, 0.15
_UNEVEN, _UNEVEN_S = 0.1, 0.1
_LONGER_STAGE = 0.15
_COSTLY_PAUSES = 0.08
_FEWEST_PAUSES = 3
_LONGEST_PAUSE_STEPS = 2
_GAPS_TO_END = 2.5
_UNLIKE = 5.0
_FEWEST_UNEVEN_STEPS = 20
_WORTH_SAYING = 0.03
_MOST_NAMED = 8
# The median absolute deviation of a normal distribution, in standard deviations.
_MAD = 0.6745


class HostDelay(NamedTuple):
    """What something on the hosts adds to a mean iteration."""

    rank: int | None
    cost_s: float
    cause: Literal["late_rank", "host_pauses", "uneven_batches"] = "late_rank"


@dataclass(frozen=True)
class Stragglers:
    """`mean_s` is the mean iteration, and `compute_s` the mean compute of its slowest rank."""

    mean_s: float | None = None
    compute_s: float | None = None
    delays: tuple[HostDelay, ...] = ()
    incidents: tuple[Incident, ...] = ()


class _Excess(NamedTuple):
    """By how much each of `ranks` computed longer than its stage's usual rank, in each step."""

    steps: Steps
    ranks: NDArray[np.int64]
    excess_s: Floats
    noise_s: float


def find_stragglers(steps: Steps, stages: Stages, late_before: Collection[int] = ()) -> Stragglers:
    """A rank that was `late_before` stays so on weaker evidence, so that it does not flicker."""
    if not len(steps.seconds):
        return Stragglers()
    mean_s = float(steps.since_change().seconds.mean())
    if (seen := _compare(steps, stages)) is None:
        return Stragglers(mean_s)
    late = list(_late_ranks(seen, late_before))
    is_late = np.isin(seen.ranks, [rank for each in late for rank in each.ranks])
    others = seen._replace(excess_s=np.where(is_late, 0.0, seen.excess_s))
    paused, steps_paused = _pauses(others) or (None, [])
    varying = paused or _uneven_batches(others)
    incidents = (*late, *_slow_stages(seen, stages), *filter(None, [varying]))
    lately = slice(-len(seen.steps.since_change().seconds), None)
    if len(ends := [n + 1 for n in steps_paused if n >= len(seen.excess_s) + lately.start]) > 1:
        # Whole rounds from pause to pause give a mean that does not swing with each of them.
        lately = slice(ends[0], ends[-1])
        mean_s = float(seen.steps.seconds[lately].mean())
    compute_s = float(seen.steps.compute_s[lately].max(axis=1).mean())
    delays = _delays(seen.ranks, seen.excess_s[lately], is_late, varying, mean_s)
    return Stragglers(mean_s, compute_s, tuple(delays), incidents)


def _compare(steps: Steps, stages: Stages) -> _Excess | None:
    """Only the ranks that report are compared, in the steps that all of them have reported."""
    counts = np.isfinite(steps.compute_s).sum(axis=0)
    ranks = np.flatnonzero(counts > counts.max() // 2)
    is_whole = np.isfinite(steps.compute_s[:, ranks]).all(axis=1)
    if not (len(ranks) and is_whole.any()):
        return None
    steps = Steps(steps.seconds[is_whole], steps.compute_s[is_whole][:, ranks])
    excess_s, residual_s = np.zeros_like(steps.compute_s), np.zeros_like(steps.compute_s)
    for columns in _columns(ranks, stages):
        own = steps.compute_s[:, columns]
        ordered, count = np.sort(own, axis=1), len(columns)
        low, high = ordered[:, [(count - 1) // 2]], ordered[:, [count // 2]]
        excess_s[:, columns], residual_s[:, columns] = own - low, own - (low + high) / 2
    # In a job of two ranks, one that has turned slow moves both columns, but only from then on.
    spreads_s = (
        np.median(np.abs(part - np.median(part, axis=0)))
        for part in (residual_s, residual_s[-2 * _RECENT_STEPS :])
    )
    return _Excess(steps, ranks, excess_s, float(min(spreads_s)) / _MAD)


def _columns(ranks: NDArray[np.int64], stages: Stages) -> list[NDArray[np.int64]]:
    found = (np.flatnonzero(np.isin(ranks, stage)) for stage in stages)
    return [columns for columns in found if len(columns)]


def _recent(steps: Steps) -> int | None:
    """How many steps make a lasting state, or None if there are not yet so many."""
    count = max(_RECENT_STEPS, steps.count_within(_RECENT_S))
    is_full = len(steps.seconds) >= 8 * _RECENT_STEPS
    return count if count <= len(steps.seconds) or is_full else None


def _late_ranks(seen: _Excess, late_before: Collection[int]) -> Iterator[Incident]:
    if (count := _recent(seen.steps)) is None:
        return
    period_s, excess_s = float(np.median(seen.steps.seconds[-count:])), seen.excess_s[-count:]
    was_late = np.isin(seen.ranks, list(late_before))
    floor_s = max(_LATE_S, _LATE * period_s, 2.5 * seen.noise_s) * np.where(was_late, 0.7, 1.0)
    share = (excess_s > floor_s).mean(axis=0)
    late = np.flatnonzero(share >= np.where(was_late, _TO_LAST, _TO_BEGIN))
    for columns in [late] if len(late) > _MOST_NAMED else late[:, None]:
        ranks, own_s = seen.ranks[columns].tolist(), excess_s[:, columns]
        late_s = float(np.median(own_s[own_s > floor_s[columns]]))
        summary = (
            f"{name_ranks(ranks)} {'computes' if len(ranks) == 1 else 'compute'} "
            f"{format_seconds(late_s)} longer than the others in an iteration of "
            f"{format_seconds(period_s)}, and they wait. The network is not at fault"
        )
        yield Incident.of_ranks("late_rank", ranks, summary)


def _slow_stages(seen: _Excess, stages: Stages) -> Iterator[Incident]:
    by_stage, count = _columns(seen.ranks, stages), _recent(seen.steps)
    if len(by_stage) < 2 or count is None:
        return
    steps = seen.steps.last(2 * count)
    compute_s = [float(np.median(steps.compute_s[:, columns])) for columns in by_stage]
    usual_s = sorted(compute_s)[(len(compute_s) - 1) // 2]
    floor_s = max(_LATE_S, _LONGER_STAGE * usual_s, _LATE * float(np.median(steps.seconds)))
    for columns, own_s in zip(by_stage, compute_s, strict=True):
        if own_s - usual_s > floor_s:
            ranks = seen.ranks[columns].tolist()
            summary = (
                f"the pipeline stage of {name_ranks(ranks)} computes {format_seconds(own_s)} in an "
                f"iteration, and the usual stage {format_seconds(usual_s)}. Give it fewer layers, "
                "unless it was once as fast"
            )
            yield Incident.of_ranks("slow_stage", ranks, summary)


def _pauses(seen: _Excess) -> tuple[Incident, list[int]] | None:
    """A pause is far beyond a rank's usual spread, and is over within a step or two.

    The steps in which one began come with the incident.
    """
    seconds = seen.steps.seconds
    floor_s = max(_PAUSE_S, _PAUSE * float(np.median(seconds)), 6 * seen.noise_s)
    is_long = np.pad(seen.excess_s > floor_s, ((1, 1), (0, 0)))
    edges = np.diff(is_long.astype(np.int8), axis=0).T
    (columns, begins), (_, ends) = np.nonzero(edges == 1), np.nonzero(edges == -1)
    is_pause = (ends - begins <= _LONGEST_PAUSE_STEPS) & (ends < len(seconds))
    # A rank that is late by about the floor crosses it now and then, and that is no pause.
    around_s = np.pad(seen.excess_s, ((1, 1), (0, 0)))
    beside_s = np.maximum(around_s[begins, columns], around_s[ends + 1, columns])
    lengths_s = seen.excess_s[begins, columns]
    is_pause &= beside_s < lengths_s / 2
    if is_pause.any():  # A hang that has ended is not one more of them.
        is_pause &= lengths_s < _UNLIKE * np.median(lengths_s[is_pause])
    is_pause &= begins >= _start_of_last_run(np.unique(begins[is_pause]), seconds)
    columns, begins = columns[is_pause], begins[is_pause]
    if len(steps := np.unique(begins)) < _FEWEST_PAUSES:
        return None
    lengths_s, worst_s = seen.excess_s[begins, columns], np.zeros(len(seconds))
    np.maximum.at(worst_s, begins, lengths_s)
    gap_s = float(seconds[steps[0] : steps[-1]].sum()) / (len(steps) - 1)
    is_over = seconds[steps[-1] + 1 :].sum() > max(_RECENT_S, _GAPS_TO_END * gap_s)
    if is_over or (cost := float(np.median(worst_s[steps])) / gap_s) < _COSTLY_PAUSES:
        return None
    counts = np.bincount(columns, minlength=len(seen.ranks))
    often = np.flatnonzero(counts >= _FEWEST_PAUSES)
    is_few = 0 < len(often) <= len(seen.ranks) / 2 and counts[often].sum() >= 0.8 * len(columns)
    ranks = seen.ranks[often if is_few else np.flatnonzero(counts)].tolist()
    verb = ("pauses" if len(ranks) == 1 else "pause") + " in turn" * (not is_few)
    summary = (
        f"{name_ranks(ranks)} {verb} "
        f"for {format_seconds(float(np.median(lengths_s)))} about every {format_seconds(gap_s)}, "
        f"which takes {min(cost, 1):.0%} of the job's time. Look at its data loader, its garbage "
        "collector and its checkpoints. The network is not at fault"
    )
    incident = Incident.of_ranks("host_pauses", ranks, summary)
    return incident if is_few else replace(incident, component="the hosts"), steps.tolist()


def _start_of_last_run(steps: NDArray[np.int64], seconds: Floats) -> int:
    """Pauses that had ended before these began say nothing of them."""
    gaps_s = np.diff((np.cumsum(seconds) - seconds)[steps])
    longest_s = max(_RECENT_S, _GAPS_TO_END * float(np.median(gaps_s))) if len(gaps_s) else 0.0
    return int(steps[1:][gaps_s > longest_s].max(initial=0))


def _uneven_batches(seen: _Excess) -> Incident | None:
    """No rank is slow, but in most steps one has far more work than its peers."""
    period_s = float(seen.steps.seconds.mean())
    slowest = seen.excess_s.argmax(axis=1)
    if len(slowest) < _FEWEST_UNEVEN_STEPS or np.bincount(slowest).max() > 0.75 * len(slowest):
        return None
    cost_s = float(np.median(seen.excess_s.max(axis=1)))
    if cost_s < max(_UNEVEN_S, _UNEVEN * period_s) or cost_s > 6 * seen.noise_s:
        return None
    summary = (
        f"the ranks' work is uneven: each iteration of {format_seconds(period_s)} waits "
        f"{format_seconds(cost_s)} for its slowest, which is seldom the same one. Balance the "
        "batches' lengths. No rank and no link is at fault"
    )
    return Incident("uneven_batches", "the batches", summary)


def _delays(
    ranks: NDArray[np.int64],
    excess_s: Floats,
    is_late: NDArray[np.bool_],
    varying: Incident | None,
    mean_s: float,
) -> Iterator[HostDelay]:
    """They add up to the mean wait for the slowest rank. Late ranks share the worst one's cost."""
    steady_s, floor_s = np.median(excess_s, axis=0), _WORTH_SAYING * mean_s
    late = [c for c in np.argsort(-steady_s)[:_MOST_NAMED].tolist() if steady_s[c] > floor_s]
    if varying:
        # Amid pauses or uneven work, a few steps can give any rank a high median.
        late = [column for column in late if is_late[column]]
    worst_s = float(steady_s[late].max(initial=0.0))
    for column in late:
        yield HostDelay(
            int(ranks[column]), float(worst_s * steady_s[column] / steady_s[late].sum())
        )
    if (rest_s := float(excess_s.max(axis=1).mean()) - worst_s) > floor_s and varying:
        is_paused = varying.kind == "host_pauses"
        rank = varying.ranks[0] if len(varying.ranks) == 1 else None
        yield HostDelay(rank, rest_s, "host_pauses" if is_paused else "uneven_batches")

"""From the iterations of some or all ranks to the phases of the job."""

from collections.abc import Iterable, Mapping
from itertools import groupby

import numpy as np

from hocket.traffic.profile import Collective, Compute, Phase
from hocket.traffic.steps import Operation, TypicalStep
from hocket.traffic.timeline import join
from hocket.traffic.traces.iteration import Iteration

Group = tuple[int, ...]

_EVEN = 0.9


def phases_of(by_rank: Mapping[int, Iteration], ranks: int, notes: list[str]) -> tuple[Phase, ...]:
    iterations = list(by_rank.values())
    outlines = {tuple((kind, len(group)) for kind, group in each.pattern) for each in iterations}
    if len(outlines) == 1 and all(kind != "send" for kind, _ in iterations[0].pattern):
        return _in_lockstep(iterations, ranks, notes)
    if len(by_rank) < ranks:
        notes.append(
            f"The ranks do different things, and only {len(by_rank)} of {ranks} were traced. "
            "Traffic that none of those takes part in is missing."
        )
    return join([_as_reported(each) for each in iterations]).phases(ranks)


def _in_lockstep(iterations: list[Iteration], ranks: int, notes: list[str]) -> tuple[Phase, ...]:
    """Every call is one phase, however short. The times are of the rank that waited least."""
    slowest = max(iterations, key=lambda each: each.compute_s.sum())
    sizes = np.max([each.size_bytes for each in iterations], axis=0)
    phases: list[Phase] = []
    for index, (kind, _) in enumerate(slowest.pattern):
        least = min(each.size_bytes[index] for each in iterations)
        if kind == "all_to_all" and least < _EVEN * sizes[index]:
            notes.append(
                f"An all-to-all is uneven: its ranks send from {least:,.0f} to {sizes[index]:,.0f} "
                "bytes. It counts as if all sent the most, in equal parts."
            )
        groups = _completed({each.pattern[index][1] for each in iterations}, ranks, notes)
        phases.append(Compute(round(float(slowest.compute_s[index]), 6)))
        phases.append(Collective(kind, float(sizes[index]), groups, bool(slowest.waits[index])))
    phases.append(Compute(round(float(slowest.compute_s[-1]), 6)))
    return tuple(phase for phase in phases if phase != Compute(0.0))


def _completed(seen: set[Group], ranks: int, notes: list[str]) -> tuple[Group, ...] | None:
    """With the groups of the ranks that were not traced, where those seen follow one stride."""
    first = min(seen)
    if first == tuple(range(ranks)):
        return None
    if sum(map(len, seen)) < ranks:
        stride = max(first[1] - first[0], 1)
        span = stride * len(first)
        tiling = {
            tuple(range(block + offset, block + span, stride))
            for block in range(0, ranks - span + 1, span)
            for offset in range(stride)
        }
        if ranks % span == 0 and seen <= tiling:
            notes.append("The groups of the ranks that were not traced follow the traced pattern.")
            return tuple(sorted(tiling))
        notes.append("Some groups have no traced rank, so their traffic is missing.")
    return tuple(sorted(seen))


def _as_reported(iteration: Iteration) -> TypicalStep:
    """In the form that an agent reports, so that pipelines are joined as live ones are."""
    runs = {group: _runs(group) for _, group in iteration.pattern}
    operations = tuple(Operation(kind, runs[group]) for kind, group in iteration.pattern)
    sizes = iteration.size_bytes
    return TypicalStep(operations, iteration.compute_s, iteration.overlap_s, sizes, sizes)


def _runs(group: Iterable[int]) -> tuple[range, ...]:
    runs = (
        [rank for _, rank in run] for _, run in groupby(enumerate(group), lambda e: e[1] - e[0])
    )
    return tuple(range(run[0], run[-1] + 1) for run in runs)

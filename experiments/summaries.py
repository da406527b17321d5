"""Means over seeds, and differences between policies that are paired seed by seed."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean
from typing import NamedTuple

from hocket.experiments.grid import Point
from hocket.experiments.paired import Estimate, Slowdowns
from hocket.experiments.runs import RunResult
from hocket.experiments.sweep import Results


@dataclass(frozen=True)
class Summary:
    """One policy at some points of a sweep. Within a seed, each of those points counts equally.

    `by_seed` holds the mean slowdown over the jobs that have one.
    """

    policy: str
    by_seed: dict[int, float]
    by_job: dict[str, Estimate | None]
    runs: Sequence[RunResult]

    @property
    def slowdown(self) -> Estimate | None:
        return Estimate.of(self.by_seed.values())

    def saving_on(self, other: "Summary") -> Estimate | None:
        """The share of the other's time that this policy saves."""
        ours, theirs = Slowdowns.of(self.by_seed), Slowdowns.of(other.by_seed)
        return None if other is self else ours.saving_on(theirs)


class Difference(NamedTuple):
    faster: str
    slower: str
    saving: Estimate


def summarise(results: Results, points: Iterable[Point] | None = None) -> list[Summary]:
    """A summary of each policy, over these points or all."""
    chosen = list(results.sweep.scenarios if points is None else points)
    summaries = []
    for label in results.sweep.labels:
        runs = [each for point in chosen for each in enumerate(results.runs[point, label])]
        of_seed = defaultdict[int, list[float]](list)
        of_job = defaultdict[str, defaultdict[int, list[float]]](lambda: defaultdict(list))
        for seed, run in runs:
            for job in run.jobs:
                own = of_job[job.job]
                if job.slowdown:
                    own[seed].append(job.slowdown)
            if slowdowns := [job.slowdown for job in run.jobs if job.slowdown]:
                of_seed[seed].append(fmean(slowdowns))
        by_seed = {seed: fmean(values) for seed, values in of_seed.items()}
        by_job = {job: Estimate.of(map(fmean, own.values())) for job, own in of_job.items()}
        summaries.append(Summary(label, by_seed, by_job, [run for _, run in runs]))
    return summaries


def ranked(summaries: Iterable[Summary]) -> list[Summary]:
    """The policies that have a slowdown, the fastest first."""
    known = (each for each in summaries if each.slowdown)
    return sorted(known, key=lambda each: fmean(each.by_seed.values()))


def differences(summaries: Iterable[Summary]) -> list[Difference]:
    """Every two policies. The first is of the fastest and the runner-up."""
    return [
        Difference(faster.policy, slower.policy, saving)
        for faster, slower in combinations(ranked(summaries), 2)
        if (saving := faster.saving_on(slower))
    ]


def leaders(summaries: Sequence[Summary]) -> list[str]:
    """The fastest policy, and those that it does not clearly beat."""
    best = [each.policy for each in ranked(summaries)[:1]]
    close = (
        each for each in differences(summaries) if each.faster in best and not each.saving.is_clear
    )
    return best + [each.slower for each in close]

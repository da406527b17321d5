"""One scenario over several policies and seeds, in the simulator or in the lab."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, stdev
from typing import TYPE_CHECKING, NamedTuple

from scipy.stats import t as student

from hocket.routing.options import RoutingOptions
from hocket.simulation.comparison import label_of
from hocket.simulation.scenario import Scenario
from hocket.simulation.simulator import is_steady, simulate

if TYPE_CHECKING:
    from hocket.emulation.experiments.lab import Lab

CONFIDENCE = 0.95


class Observation(NamedTuple):
    """One job in one run. The figures are None for a job that was cut off or reported nothing."""

    policy: str
    seed: int
    job: str
    iteration_seconds: float | None
    ideal_seconds: float | None
    slowdown: float | None


class Estimate(NamedTuple):
    """A mean, and half the width of its confidence interval."""

    mean: float
    margin: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Estimate | None":
        """By Student's t, so it takes two values."""
        if len(values) < 2:
            return None
        quantile = float(student.ppf((1 + CONFIDENCE) / 2, len(values) - 1))
        return cls(fmean(values), quantile * stdev(values) / math.sqrt(len(values)))


@dataclass(frozen=True)
class Summary:
    policy: str
    by_seed: dict[int, float]
    """The mean slowdown over the jobs."""
    slowdown: Estimate | None
    saving: Estimate | None
    """The share of time saved on the first policy, seed by seed."""
    by_job: dict[str, Estimate | None]


def simulated(
    scenario: Scenario, policies: Iterable[RoutingOptions], seeds: int, say: Callable[[str], None]
) -> Iterator[Observation]:
    for options in policies:
        say(f"{label_of(options)}: simulating {seeds} seeds")
        for seed in range(seeds):
            for job in simulate(scenario, replace(options, seed=seed), runs=1).jobs:
                iteration_s, slowdown = (
                    (None, None) if job.cut_off else (job.iteration_s, job.slowdown)
                )
                yield Observation(
                    label_of(options), seed, job.name, iteration_s, job.ideal_s, slowdown
                )


def emulated(
    lab: "Lab", policies: Iterable[RoutingOptions], seeds: int, iterations: int
) -> Iterator[Observation]:
    """`iterations` is for each seed."""
    # A steady scenario shares its iterations among the runs.
    steady = is_steady(lab.scenario) and not any(entry.command for entry in lab.scenario.entries)
    for options in policies:
        for job in lab.measure(options, iterations * (seeds if steady else 1), seeds).jobs:
            for seed, run in enumerate(job.runs):
                yield Observation(
                    label_of(options), seed, job.name, run.mean_s, run.ideal_s, run.slowdown
                )


def summarise(observations: Sequence[Observation]) -> list[Summary]:
    summaries: list[Summary] = []
    for policy in dict.fromkeys(each.policy for each in observations):
        of_seed: defaultdict[int, list[float]] = defaultdict(list)
        of_job: dict[str, list[float]] = {each.job: [] for each in observations}
        for each in observations:
            if each.policy == policy and each.slowdown is not None:
                of_seed[each.seed].append(each.slowdown)
                of_job[each.job].append(each.slowdown)
        by_seed = {seed: fmean(values) for seed, values in of_seed.items()}
        first = summaries[0].by_seed if summaries else {}
        savings = [1 - by_seed[seed] / first[seed] for seed in by_seed if seed in first]
        by_job = {job: Estimate.of(values) for job, values in of_job.items()}
        slowdown = Estimate.of(list(by_seed.values()))
        summaries.append(Summary(policy, by_seed, slowdown, Estimate.of(savings), by_job))
    return summaries


def show(estimate: Estimate | None, form: str = ".3f") -> str:
    return (
        f"{estimate.mean:{form}} \N{PLUS-MINUS SIGN} {estimate.margin:{form}}" if estimate else "-"
    )

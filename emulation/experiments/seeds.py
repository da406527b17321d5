"""One scenario over several policies and seeds, in the simulator or in the lab."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, stdev
from typing import TYPE_CHECKING, NamedTuple

from scipy.stats import t as student

from hocket.routing.options import RoutingOptions
from hocket.simulation.comparison import label_of
from hocket.simulation.scenario import Scenario, ScenarioJob
from hocket.simulation.simulator import simulate

if TYPE_CHECKING:
    from hocket.emulation.experiments.lab import Lab

CONFIDENCE = 0.95


class Observation(NamedTuple):
    """One job in one run. Where it has no slowdown, `note` gives the reason.

    Beside a slowdown, a note says why that figure is in doubt.
    """

    policy: str
    seed: int
    job: str
    iteration_seconds: float | None
    ideal_seconds: float | None
    slowdown: float | None
    note: str = ""


class Estimate(NamedTuple):
    """A mean, and half the width of its confidence interval."""

    mean: float
    margin: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Estimate | None":
        """The interval is Student's, so there is none for fewer than two values."""
        if len(values) < 2:
            return None
        quantile = float(student.ppf((1 + CONFIDENCE) / 2, len(values) - 1))
        return cls(fmean(values), quantile * stdev(values) / math.sqrt(len(values)))


@dataclass(frozen=True)
class Summary:
    """One policy over all the seeds.

    `by_seed` holds the mean slowdown over the jobs that have one, and `saving` is the share of time
    saved on the first policy, seed by seed.
    """

    policy: str
    by_seed: dict[int, float]
    slowdown: Estimate | None
    saving: Estimate | None
    by_job: dict[str, Estimate | None]

    @property
    def worst_job(self) -> str:
        """The slowest job's name and slowdown, as a table shows them."""
        known = {job: estimate for job, estimate in self.by_job.items() if estimate}
        worst = max(known, key=known.__getitem__, default=None)
        return "-" if worst is None else f"{show(known[worst])} ({worst})"


def simulated(
    scenario: Scenario, policies: Iterable[RoutingOptions], seeds: int, say: Callable[[str], None]
) -> Iterator[Observation]:
    """Every job of the scenario has a row in each run, even one that cannot be simulated."""
    for options in policies:
        label = label_of(options)
        say(f"{label}: simulating {seeds} seeds")
        for seed in range(seeds):
            run = simulate(scenario, replace(options, seed=seed), runs=1)
            results = {job.name: job for job in run.jobs}
            for entry in scenario.entries:
                name = entry.job.name
                if (job := results.get(name)) is None:
                    yield Observation(label, seed, name, None, None, None, _unsimulated(entry))
                elif job.cut_off:
                    reason = f"it is cut off, since {job.cut_off_reason}"
                    yield Observation(label, seed, name, None, job.ideal_s, None, reason)
                else:
                    yield Observation(label, seed, name, job.iteration_s, job.ideal_s, job.slowdown)


def _unsimulated(entry: ScenarioJob) -> str:
    if entry.command:
        return "it is a command with no phases, which only the lab can run"
    return "it has no phases that take time"


def emulated(
    lab: "Lab", policies: Iterable[RoutingOptions], seeds: int, iterations: int
) -> Iterator[Observation]:
    """Each seed is a run of the lab, in which `iterations` are timed."""
    for options in policies:
        result = lab.measure(options, iterations * (seeds if lab.is_steady else 1), seeds)
        doubts = "; ".join(result.doubts)
        for job in result.jobs:
            for seed, run in enumerate(job.runs):
                note = doubts if run.slowdown else "its command reported no iterations"
                yield Observation(
                    label_of(options), seed, job.name, run.mean_s, run.ideal_s, run.slowdown, note
                )


def notes_on(scenario: Scenario, observations: Sequence[Observation]) -> list[str]:
    """The jobs that the means leave out, the policies in doubt, and the scenario's own notes."""
    runs = len({(each.policy, each.seed) for each in observations})
    left_out = Counter((each.job, each.note) for each in observations if each.slowdown is None)
    doubted = {each.policy: each.note for each in observations if each.slowdown and each.note}
    return [
        *(
            f"Job {job!r} is left out of the means{f' of {count} runs' * (count < runs)}: {reason}."
            for (job, reason), count in left_out.items()
        ),
        *(f"Do not trust the figures of {policy}: {doubt}." for policy, doubt in doubted.items()),
        *(note for each in scenario.entries for note in each.notes),
    ]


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


def overview(summaries: Sequence[Summary]) -> tuple[tuple[str, ...], list[tuple[str, ...]]]:
    """The headings and the rows of the table that leads every report."""
    jobs = summaries[0].by_job
    counted = sum(any(each.by_job[job] for each in summaries) for job in jobs)
    mean = "mean slowdown" + f" of {counted} of {len(jobs)} jobs" * (counted < len(jobs))
    return ("policy", mean, "worst job", f"time saved on {summaries[0].policy}"), [
        (each.policy, show(each.slowdown), each.worst_job, show(each.saving, ".1%"))
        for each in summaries
    ]

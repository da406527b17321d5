"""One policy on one scenario with one seed, in the simulator or in the lab."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from hocket.planning.job_spec import JobSpec
from hocket.routing.kernels import Floats
from hocket.routing.options import RoutingOptions
from hocket.simulation.margins import Effort
from hocket.simulation.result import JobResult
from hocket.simulation.scenario import Scenario
from hocket.simulation.simulator import simulation_of

if TYPE_CHECKING:
    from hocket.emulation.trials.lab import Lab

_ITERATION_QUANTILES = 16
_LINK_QUANTILES = 200


@dataclass(frozen=True)
class Observation:
    """One job in one run. Where it has no slowdown, `note` gives the reason.

    Beside a slowdown, a note says why that figure is in doubt. `completion_s` runs from the job's
    arrival to its end. `spread` holds quantiles of its single iterations, over the ideal one.
    """

    job: str
    iteration_s: float | None = None
    ideal_s: float | None = None
    note: str = ""
    completion_s: float | None = None
    spread: tuple[float, ...] = ()

    @property
    def slowdown(self) -> float | None:
        return self.iteration_s / self.ideal_s if self.iteration_s and self.ideal_s else None


@dataclass(frozen=True)
class LinkUse:
    """The mean utilisation of each direction of each link between switches, in summary."""

    mean: float
    busiest: float
    quantiles: tuple[float, ...]


@dataclass(frozen=True)
class RunResult:
    jobs: tuple[Observation, ...]
    links: LinkUse | None = None


def simulated(scenario: Scenario, options: RoutingOptions | None, seed: int) -> RunResult:
    """Every job of the scenario is observed, even one that cannot be simulated."""
    simulation = simulation_of(scenario, Effort(runs=1, with_utilisation=True), seed)
    result = simulation.under(options and replace(options, seed=seed))
    by_name = {job.name: job for job in result.jobs}
    jobs = tuple(_observed(entry, by_name.get(entry.job.name)) for entry in scenario.entries)
    if (used := result.utilisation) is None or not len(used):
        return RunResult(jobs)
    return RunResult(
        jobs, LinkUse(float(used.mean()), float(used.max()), _sample(used, _LINK_QUANTILES))
    )


def _observed(entry: JobSpec, job: JobResult | None) -> Observation:
    name = entry.job.name
    if job is None and entry.command:
        return Observation(name, note="it is a command with no phases, which only the lab can run")
    if job is None:
        return Observation(name, note="it has no phases that take time")
    if job.cut_off:
        return Observation(name, None, job.ideal_s, f"it is cut off, since {job.cut_off_reason}")
    return Observation(
        name,
        job.iteration_s,
        job.ideal_s,
        completion_s=job.finished_s and job.finished_s - entry.start_s,
        spread=_sample(np.diff(job.boundaries_s) / job.dilation / job.ideal_s),
    )


def emulated(lab: "Lab", options: RoutingOptions, seeds: int, iterations: int) -> list[RunResult]:
    """Each seed is a run of the lab, in which `iterations` are timed."""
    result = lab.measure(options, iterations * (seeds if lab.is_steady else 1), seeds)
    ending = {entry.job.name for entry in lab.scenario.entries if entry.iterations}

    def observed(job: int, seed: int) -> Observation:
        name, run = result.jobs[job].name, result.jobs[job].runs[seed]
        if not run.mean_s or not run.ideal_s:
            cause = run.stopped or "its command reported no iterations"
            return Observation(name, run.mean_s, run.ideal_s, cause)
        completion_s = sum(run.iterations_s) if name in ending and run.iterations_s else None
        if run.turn:  # Its time in the queue counts too.
            completion_s = run.turn.finished_seconds - lab.scenario.entries[job].start_s
        spread = _sample([seconds / run.ideal_s for seconds in run.iterations_s])
        doubts = "; ".join(result.doubts)
        return Observation(name, run.mean_s, run.ideal_s, doubts, completion_s, spread)

    jobs = range(len(result.jobs))
    return [RunResult(tuple(observed(job, seed) for job in jobs)) for seed in range(seeds)]


def _sample(
    values: Floats | Sequence[float], count: int = _ITERATION_QUANTILES
) -> tuple[float, ...]:
    """Evenly spaced quantiles, so that each run weighs the same when they are pooled."""
    if not len(values):
        return ()
    return tuple(np.quantile(values, (np.arange(count) + 0.5) / count).round(5).tolist())

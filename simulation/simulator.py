"""A scenario, run through the fluid model with the router in the loop."""

import math

import numpy as np

from hocket.formats.errors import InputError
from hocket.routing.fluid.run import Run
from hocket.routing.fluid.run import cut_off as stalled
from hocket.routing.fluid.steady import (
    ITERATIONS,
    PERIOD_RATIO,
    dilation_of,
    first_starts_s,
    steady_trace,
)
from hocket.routing.kernels import Floats
from hocket.routing.options import RoutingOptions
from hocket.routing.predict import runs_for
from hocket.routing.problem import Problem
from hocket.routing.table import table_of
from hocket.simulation.forwarding import Conditions, Forwarder, Forwarding
from hocket.simulation.result import JobResult, Result
from hocket.simulation.scenario import Scenario

__all__ = ["simulate", "simulate_spraying"]

MAX_TRANSFERS = 200_000_000
"""The most transfers and phases in one run of a scenario with arrivals, endings or faults."""


def simulate(scenario: Scenario, options: RoutingOptions, runs: int | None = None) -> Result:
    """The mean of `runs` runs with different starts and jitter: by default 16, or fewer if large.

    The router replans at once when a job arrives or ends, and when a fault begins or ends.
    """
    return _simulate(scenario, options, options.seed, runs)


def simulate_spraying(scenario: Scenario, seed: int = 0, runs: int | None = None) -> Result:
    """`simulate` on switches that spread every packet evenly over all paths."""
    return _simulate(scenario, None, seed, runs)


def is_steady(scenario: Scenario) -> bool:
    """Whether all jobs run from the start and for ever, with no faults."""
    timed = any(entry.start_s or entry.iterations for entry in scenario.entries)
    return not timed and not scenario.faults


def _simulate(
    scenario: Scenario, options: RoutingOptions | None, seed: int, runs: int | None
) -> Result:
    for job in scenario.jobs:
        if not job.hosts:
            raise InputError(f"job {job.name!r} has no hosts yet; place it first")
    problem = Problem(scenario.fabric, scenario.jobs)
    if not problem.ideal_s.any():
        raise InputError("no job has `phases` that take time, so there is nothing to simulate")
    forwarder = Forwarder(scenario.fabric, problem, options)
    course = (_Steady if is_steady(scenario) else _Eventful)(scenario, forwarder)
    runs = runs or course.affordable_runs()
    outcomes = [course.run(seed + run) for run in range(runs)]
    boundaries, history = outcomes[0]
    means_s = np.mean([[_mean_gap(times) for times in each] for each, _ in outcomes], axis=0)
    number = {job.name: index for index, job in enumerate(problem.jobs)}
    jobs = tuple(
        JobResult(
            name=job.name,
            ideal_s=float(problem.ideal_s[index]),
            iteration_s=float(means_s[index]),
            paced=any(job.name in forwarding.pacing for forwarding in history),
            boundaries_s=boundaries[index],
        )
        for job in scenario.jobs
        if problem.ideal_s[index := number[job.name]] > 0
    )
    return Result(jobs, runs, _paths_per_pair(history), history[-1].moved_flows)


def _mean_gap(times: Floats) -> float:
    return float(times[-1] - times[0]) / (len(times) - 1) if len(times) > 1 else math.inf


def _paths_per_pair(history: list[Forwarding]) -> float | None:
    tables = [table for forwarding in history if (table := table_of(forwarding.plan))]
    paths = sum(int(np.count_nonzero(table.routing.parts)) for table in tables)
    return paths / sum(map(len, tables)) if tables else None


class _Steady:
    def __init__(self, scenario: Scenario, forwarder: Forwarder) -> None:
        self.forwarder = forwarder
        running = frozenset(job.name for job in scenario.jobs)
        self.forwarding = forwarder.after(forwarder.idle, Conditions(running))

    def affordable_runs(self) -> int:
        return runs_for(self.forwarding.problem)

    def run(self, seed: int) -> tuple[list[Floats], list[Forwarding]]:
        problem, pacing = self.forwarding.problem, self.forwarding.pacing
        links = self.forwarder.links(self.forwarding, seed)
        dilation = dilation_of(problem.ideal_s, PERIOD_RATIO)
        trace = steady_trace(
            problem.workload, links, problem.ideal_s, dilation, pacing, seed, ITERATIONS
        )
        times = [each[first:] / by for each, first, by in zip(*trace, dilation, strict=True)]
        return times, [self.forwarding]


class _Eventful:
    """Every iteration counts. Endless jobs stop once the others have, and things have settled."""

    def __init__(self, scenario: Scenario, forwarder: Forwarder) -> None:
        self.forwarder, self.faults = forwarder, scenario.faults
        self.problem = problem = forwarder.idle.problem
        self.entries = sorted(scenario.entries, key=lambda entry: entry.job.name)
        moments = {entry.start_s for entry in self.entries} | {0.0}
        moments |= {time for fault in self.faults for time in (fault.at_s, fault.until_s) if time}
        self.moments_s = sorted(moments)
        self.settling_s = ITERATIONS * float(problem.ideal_s.max())
        self.transfers = self._count_transfers()
        if self.transfers > MAX_TRANSFERS:
            raise InputError(
                f"one run needs about {self.transfers:.1e} transfers, and the limit is "
                f"{MAX_TRANSFERS:.0e}; lower `iterations`, or bring starts and faults closer"
            )

    def _count_transfers(self) -> float:
        jobs = list(zip(self.entries, self.problem.models, self.problem.ideal_s, strict=True))
        ends_s = [entry.start_s + (entry.iterations or 0) * ideal for entry, _, ideal in jobs]
        last_s = max(self.moments_s[-1] + self.settling_s, *ends_s)
        return sum(
            (entry.iterations or (last_s - entry.start_s) / ideal)
            * sum(len(step.pairs) + 1 for step in model.demand.steps)
            for entry, model, ideal in jobs
            if ideal
        )

    def affordable_runs(self) -> int:
        return max(1, min(runs_for(self.problem), int(MAX_TRANSFERS / 20 / self.transfers)))

    def run(self, seed: int) -> tuple[list[Floats], list[Forwarding]]:
        ideal_s, history = self.problem.ideal_s, [self.forwarder.idle]
        run = Run(self.problem.workload, self.forwarder.links(history[0], seed), seed)
        delays_s = first_starts_s(ideal_s, seed)
        unfinished = np.array([bool(entry.iterations) for entry in self.entries]) & (ideal_s > 0)
        for job in np.flatnonzero(ideal_s).tolist():
            entry = self.entries[job]
            run.start(job, entry.start_s + delays_s[job], entry.iterations)
        conditions = None
        while True:
            if conditions != (conditions := self._conditions(run)):
                history.append(self.forwarder.after(history[-1], conditions))
                run.reroute(self.forwarder.links(history[-1], seed))
                run.pace(history[-1].pacing)
            unfinished &= ~run.ended
            cut_off = stalled(run.workload, run.links)
            until_s = next((time for time in self.moments_s if time > run.now_s), None)
            settled_s = self.moments_s[-1] + self.settling_s
            short = (ideal_s > 0) & ~cut_off & (unfinished | (run.iterations < 1))
            if until_s is None and run.now_s >= settled_s and not short.any():
                break
            until_s = until_s or (
                settled_s if run.now_s < settled_s else run.now_s + self.settling_s
            )
            run.advance(until_s)
        stuck = cut_off & ~run.ended
        times = [each[: 1 if stuck[job] else None] for job, each in enumerate(run.boundaries_s())]
        return times, history

    def _conditions(self, run: Run) -> Conditions:
        running = frozenset(
            entry.job.name
            for entry, ended in zip(self.entries, run.ended, strict=True)
            if entry.start_s <= run.now_s and not ended
        )
        rates: dict[int, float] = {}
        for fault in self.faults:
            if fault.at_s <= run.now_s < (fault.until_s or math.inf):
                for link in fault.links:
                    rates[link] = min(rates.get(link, math.inf), fault.rate_bps or 0.0)
        return Conditions(running, frozenset(rates.items()))

"""A scenario, run through the fluid model with the router in the loop."""

import math
from dataclasses import replace
from functools import cache
from itertools import cycle, islice
from statistics import median
from typing import TYPE_CHECKING

import numpy as np

from hocket.formats.errors import InputError
from hocket.routing.fluid.detail import allowance
from hocket.routing.fluid.steady import ITERATIONS
from hocket.routing.granularity import too_fine
from hocket.routing.kernels import Floats
from hocket.routing.options import RoutingOptions
from hocket.routing.plan import Plan
from hocket.routing.problem import Problem
from hocket.routing.table import table_of
from hocket.simulation.disturbances import tenants_of
from hocket.simulation.forwarding import Forwarder, Forwarding
from hocket.simulation.margins import (
    ENOUGH_RUNS,
    MARGIN,
    UPDATES_TO_SET_UP_A_RUN,
    WORK_LIMIT,
    Effort,
    MeanSlowdowns,
    Progress,
    estimate,
    next_estimate,
    seeds_of,
)
from hocket.simulation.notes import assumptions, notes_of
from hocket.simulation.result import JobResult, Result
from hocket.simulation.runs import EventfulRuns, Outcome, SteadyRuns
from hocket.simulation.scenario import Scenario
from hocket.simulation.utilisation import utilisation

if TYPE_CHECKING:
    from hocket.simulation.queued import QueuedSimulation

__all__ = ["simulate", "simulate_spraying"]

MAX_PAIRS = 2_000_000

_LEAST_ALLOWANCE = 0.5
_MOST_PAIRS_OF_A_SMALL_ONE = 1000
_MOST_JOBS_PLAYED_OUT = 12
_ITERATIONS_OF_A_LONG_JOB = 4 * ITERATIONS


def simulate(
    scenario: Scenario,
    options: RoutingOptions,
    runs: int | None = None,
    *,
    margin: float = MARGIN,
    progress: Progress | None = None,
) -> Result:
    """The mean of runs with different starts, jitter and hashes.

    Without `runs`, they go on until the mean slowdown has this 95% `margin`, or the work limit is
    reached. The router replans at once when a job arrives or ends, and when a fault begins or ends.
    Where some jobs end, those without hosts are placed as they arrive, and queue for their GPUs.
    """
    return simulation_of(scenario, Effort(runs, margin), options.seed).under(options, progress)


def simulate_spraying(
    scenario: Scenario,
    seed: int = 0,
    runs: int | None = None,
    *,
    margin: float = MARGIN,
    progress: Progress | None = None,
) -> Result:
    """`simulate` on switches that spread every packet evenly over all paths."""
    return simulation_of(scenario, Effort(runs, margin), seed).under(None, progress)


def simulation_of(scenario: Scenario, effort: Effort, seed: int) -> "Simulation | QueuedSimulation":
    everywhere = [host for server in scenario.fabric.servers.values() for host in server.rank_hosts]
    for job in scenario.jobs:
        if not job.hosts and not scenario.takes_turns:
            raise InputError(f"job {job.name!r} has no hosts yet; place it first")
        hosts = job.hosts or tuple(islice(cycle(everywhere), job.profile.ranks))
        if too_fine(scenario.fabric, replace(job, hosts=hosts), MAX_PAIRS):
            raise InputError(
                f"job {job.name!r} has a phase between more than {MAX_PAIRS:,} pairs of hosts, "
                "which is too many to simulate; give its collective smaller `groups`"
            )
    if not scenario.has_queue and not _is_long(scenario):
        return Simulation(scenario, effort, seed)
    from hocket.simulation.queued import QueuedSimulation  # The planner is slow to load.

    return QueuedSimulation(scenario, effort, seed)


def _is_long(scenario: Scenario) -> bool:
    """Whether so many jobs come and go, and stay for so long, that each can keep a mean pace."""
    lengths = [each.iterations for each in scenario.entries if each.iterations]
    return len(lengths) > _MOST_JOBS_PLAYED_OUT and median(lengths) >= _ITERATIONS_OF_A_LONG_JOB


class Simulation:
    """A scenario, ready to run under any policy. Each meets the same starts and jitter."""

    def __init__(self, scenario: Scenario, effort: Effort, seed: int) -> None:
        self.scenario, self.effort, self.seed = scenario, effort, seed
        tenants = {entry.job.name: entry.job for entry, _ in tenants_of(scenario)}
        self.problem = Problem(scenario.fabric, [*scenario.jobs, *tenants.values()])
        self._is_tenant = np.array([job.name in tenants for job in self.problem.jobs])
        self.is_large = self.problem.pairs > _MOST_PAIRS_OF_A_SMALL_ONE
        if not self.problem.ideal_s.any():
            raise InputError("no job has `phases` that take time, so there is nothing to simulate")

    def under(
        self,
        options: RoutingOptions | None,
        progress: Progress | None = None,
        pinned: Plan | None = None,
    ) -> Result:
        """With no `options`, the switches spray. Under `ecmp`, `pinned` is a plan to keep to."""
        scenario, report = self.scenario, progress or (lambda doing, part: None)
        assumed = tuple(assumptions(scenario, options, is_queued=False))
        options = options and options.carried_out
        forwarder = Forwarder(scenario.fabric, self.problem, options, report, pinned)
        runner = (SteadyRuns if scenario.is_steady else EventfulRuns)(scenario, forwarder)
        limit = WORK_LIMIT * max(allowance(self.problem.demands), _LEAST_ALLOWANCE)
        baseline_s = self.problem.sampler.baseline_s
        seeds = seeds_of(self.seed)
        report("simulating", 0.0)
        first = outcome = runner.run(seeds[0], None)
        variate = cache(lambda: forwarder.control_variate(first.history[-1], self.seed))
        rows: list[Floats] = []
        total_s, work, due = np.zeros(len(baseline_s)), 0.0, 1
        while True:
            slowdowns = outcome.sample.seconds / np.where(baseline_s > 0, baseline_s, 1)
            rows.append(np.where(self._is_tenant, 0.0, slowdowns))
            total_s, runs = total_s + outcome.sample.seconds, len(rows)
            work += (outcome.sample.trace.updates + UPDATES_TO_SET_UP_A_RUN) / limit
            if runs >= due or self.effort.part_done(runs, None, work) >= 1:
                control = variate() if runs >= ENOUGH_RUNS else None
                found = estimate(np.array(rows), seeds[:runs], control, self.effort.margin)
                if (done := self.effort.part_done(runs, found.margin, work)) >= 1:
                    result = replace(self._result(found, runs, first, pinned), assumptions=assumed)
                    if self.effort.with_utilisation:
                        return replace(result, utilisation=utilisation(forwarder, first, seeds[0]))
                    return result
                report("simulating", done)
                due = next_estimate(runs)
            outcome = runner.run(seeds[runs], total_s / runs)

    def _result(
        self, estimated: MeanSlowdowns, runs: int, first: Outcome, pinned: Plan | None
    ) -> Result:
        problem, history, trace = self.problem, first.history, first.sample.trace
        baseline_s = problem.sampler.baseline_s
        number = {job.name: index for index, job in enumerate(problem.jobs)}
        jobs = []
        for entry in self.scenario.entries:
            name = entry.job.name
            if not baseline_s[index := number[name]]:
                continue
            iteration_s = float(estimated.slowdowns[index] * baseline_s[index])
            lasted_s = (entry.iterations or math.inf) * iteration_s
            found = JobResult(
                name=name,
                ideal_s=float(baseline_s[index]),
                iteration_s=iteration_s,
                paced=any(name in forwarding.pacing for forwarding in history),
                boundaries_s=trace.boundaries_s[index][trace.warm_up[index] :],
                dilation=float(trace.dilation[index]),
                slowdown_margin=estimated.margins[index],
                started_s=entry.start_s if entry.iterations else None,
                finished_s=entry.start_s + lasted_s if lasted_s < math.inf else None,
                cut_off_reason=history[-1].missing_path(index) if iteration_s == math.inf else None,
            )
            jobs.append(found)
        return Result(
            jobs=tuple(jobs),
            runs=runs,
            paths_per_pair=_paths_per_pair(history),
            moved_flows=history[-1].moved_flows,
            mean_slowdown_margin=estimated.margin,
            run_slowdowns=estimated.by_run,
            notes=notes_of(self.scenario, [each.plan for each in history], jobs, pinned),
            simplified=self._simplified(trace.dilation),
        )

    def _simplified(self, dilation: Floats) -> str | None:
        detail, ways = self.problem.sampler.detail, []
        if detail.iterations < ITERATIONS:
            ways.append(f"runs were cut from {ITERATIONS} iterations to {detail.iterations}")
        if detail.parts and len(self.problem.workload.step_of_stage) < sum(
            len(demand.steps) for demand in self.problem.demands
        ):
            ways.append(f"like phases were merged within {detail.parts} parts of an iteration")
        if dilation.max() > 1:
            ways.append(f"one iteration of a job stood for up to {dilation.max():,.1f}")
        return "; ".join(ways) or None


def _paths_per_pair(history: list[Forwarding]) -> float | None:
    tables = [table for forwarding in history if (table := table_of(forwarding.plan))]
    paths = sum(int(np.count_nonzero(table.routing.parts)) for table in tables)
    return paths / sum(map(len, tables)) if tables else None

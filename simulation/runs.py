"""Single runs of a scenario: steady, or with arrivals, endings and faults."""

import math
from typing import NamedTuple

import numpy as np

from hocket.routing.fluid.detail import TRANSFERS_A_RUN, allowance
from hocket.routing.fluid.run import FluidRun, cut_off
from hocket.routing.fluid.sampler import Sample
from hocket.routing.fluid.steady import Trace, dilation_of, first_starts_s
from hocket.routing.kernels import Floats
from hocket.simulation.disturbances import tenants_of, with_slow_ranks
from hocket.simulation.faults import link_states_at, times_of, without_flaps
from hocket.simulation.forwarding import Conditions, Forwarder, Forwarding
from hocket.simulation.scenario import Scenario

# Events make a run long, and a long run averages more, so that fewer are needed.
_LONGER = 2


class Outcome(NamedTuple):
    """A run's estimates, and how the fabric forwarded in it, in order.

    `changes_s` holds when each forwarding began, and when the run ended. A steady run has none.
    """

    sample: Sample
    history: list[Forwarding]
    changes_s: tuple[float, ...] = ()


class SteadyRuns:
    """All jobs run side by side for ever, on one plan."""

    def __init__(self, scenario: Scenario, forwarder: Forwarder) -> None:
        self.forwarder = forwarder
        running = frozenset(job.name for job in scenario.jobs)
        self.forwarding = forwarder.after(forwarder.idle, Conditions(running))

    def run(self, seed: int, expected_s: Floats | None) -> Outcome:
        links = self.forwarder.links(self.forwarding, seed, lump=True)
        sampler = self.forwarder.idle.problem.sampler
        sample = sampler.steady(links, self.forwarding.pacing, seed, expected_s)
        return Outcome(sample, [self.forwarding])


class EventfulRuns:
    """Every iteration counts. Endless jobs stop once the others have, and things have settled."""

    def __init__(self, scenario: Scenario, forwarder: Forwarder) -> None:
        self.forwarder, self.faults = forwarder, tuple(without_flaps(scenario.faults))
        self.problem = problem = forwarder.idle.problem
        tenants = tenants_of(scenario)
        self.leaves_s = {entry.job.name: tenant.until_s or math.inf for entry, tenant in tenants}
        everyone = (*scenario.entries, *(entry for entry, _ in tenants))
        self.entries = sorted(everyone, key=lambda entry: entry.job.name)
        starts_s = (entry.start_s for entry in self.entries)
        self.events_s = sorted({0.0, *starts_s, *times_of(self.faults)})
        self.settling_s = problem.sampler.detail.iterations * float(problem.ideal_s.max())
        self.dilation = self._affordable_dilation()

    def _affordable_dilation(self) -> Floats:
        """Where iterations are too many, one stands for several, in the quickest jobs first."""
        problem, options = self.problem, self.forwarder.options
        period_s = np.where(problem.ideal_s > 0, problem.ideal_s, np.inf)
        starts_s = np.array([entry.start_s for entry in self.entries])
        given = np.array([entry.iterations or 0 for entry in self.entries])
        last_s = max(self.events_s[-1] + self.settling_s, *(starts_s + given * problem.ideal_s))
        iterations = np.where(given > 0, given, (last_s - starts_s) / period_s)
        paces, slots = bool(options and options.paces), self.forwarder.idle.pacing
        paced = np.array([(job.can_pace and paces) or job.name in slots for job in problem.jobs])
        wanted = dilation_of(problem.ideal_s, problem.sampler.detail.period_ratio, paced)
        wanted /= wanted.max()
        most = np.maximum(iterations / problem.sampler.detail.iterations, 1)
        budget = _LONGER * TRANSFERS_A_RUN * max(1.0, allowance(problem.demands))
        while True:
            dilation = np.clip(wanted, 1, most)
            if problem.workload.work @ (iterations / dilation) <= budget or (wanted >= most).all():
                return np.asarray(dilation)
            wanted *= 1.3

    def run(self, seed: int, expected_s: Floats | None) -> Outcome:
        problem, history = self.problem, [self.forwarder.after(self.forwarder.idle, self._at(0.0))]
        runs = problem.ideal_s > 0
        run = FluidRun(
            problem.workload, self.forwarder.links(history[0], seed), seed, self.dilation
        )
        run.pace(history[0].pacing)
        delays_s = first_starts_s(problem.ideal_s * self.dilation, seed)
        for job in np.flatnonzero(runs).tolist():
            entry = self.entries[job]
            iterations = entry.iterations and round(entry.iterations / self.dilation[job])
            run.start(job, entry.start_s + delays_s[job], iterations)
        ending = np.array([bool(entry.iterations) for entry in self.entries])
        conditions, settled_s = self._at(0.0), self.events_s[-1] + self.settling_s
        changes_s = [0.0]
        while True:
            if conditions != (conditions := self._at(run.now_s, run)):
                history.append(self.forwarder.after(history[-1], conditions))
                changes_s.append(run.now_s)
                run.reroute(self.forwarder.links(history[-1], seed))
                run.pace(history[-1].pacing)
            self._disturb(run)
            stuck = cut_off(run.workload, run.links) & ~run.ended
            short = runs & ~stuck & ~run.ended & (ending | (run.iterations < 1))
            until_s = next((time for time in (*self.events_s, settled_s) if time > run.now_s), None)
            if until_s is None and not short.any():
                break
            run.advance(until_s or run.now_s + self.settling_s * self.dilation[short].min())
        times = [each[: 1 if stuck[job] else None] for job, each in enumerate(run.boundaries_s())]
        trace = Trace(times, np.zeros(len(times), np.int64), self.dilation, run.updates)
        paced = np.array([any(job.name in f.pacing for f in history) for job in problem.jobs])
        last_s = max(each.max(initial=changes_s[-1]) for each in times)
        return Outcome(
            problem.sampler.sample(trace, paced, seed), history, (*changes_s, last_s or 1)
        )

    def _disturb(self, run: FluidRun) -> None:
        """Slow the ranks that are slow now, and let the tenants go whose time is up."""
        run.workload = with_slow_ranks(self.problem.workload, self.faults, run.now_s)
        for job, entry in enumerate(self.entries if self.leaves_s else ()):
            if self.leaves_s.get(entry.job.name, math.inf) <= run.now_s and not run.ended[job]:
                run.state.iterations_left[job] = 0

    def _at(self, now_s: float, run: FluidRun | None = None) -> Conditions:
        ended = run.ended if run else np.zeros(len(self.entries), np.bool_)
        running = frozenset(
            entry.job.name
            for job, entry in enumerate(self.entries)
            if entry.start_s <= now_s and not ended[job] and entry.job.name not in self.leaves_s
        )
        return Conditions(running, link_states_at(self.faults, now_s))

"""The results of a scenario whose jobs queue for GPUs, or come and go in large numbers."""

import math
from dataclasses import replace

import numpy as np

from hocket.formats.errors import InputError
from hocket.routing.fluid.detail import TRANSFERS_A_RUN
from hocket.routing.options import RoutingOptions
from hocket.routing.plan import Plan
from hocket.routing.predict import ideal_seconds
from hocket.simulation.contention import Contention
from hocket.simulation.margins import WORK_LIMIT, Effort, Progress, estimate, seeds_of
from hocket.simulation.notes import assumptions, notes_of
from hocket.simulation.result import Admission, JobResult, Result
from hocket.simulation.scenario import Scenario
from hocket.simulation.timeline import Life, Timeline

_FIRST_RUNS = 4
_FIRST_RUNS_OF_A_LONG_ONE = 3
_MORE_RUNS = 4
_UPDATES_A_PLACEMENT = 500_000
_JOBS_IN_FULL_DETAIL = 20
_MOST_HOSTS_OF_A_SMALL_ONE = 1000
_POINTS_CHARTED = 32


class QueuedSimulation:
    """Each policy has a timeline of its own, since a slower job holds its GPUs for longer."""

    def __init__(self, scenario: Scenario, effort: Effort, seed: int) -> None:
        self.scenario, self.effort, self.seed = scenario, effort, seed
        self._has_queue = scenario.has_queue
        self.is_large = sum(job.profile.ranks for job in scenario.jobs) > _MOST_HOSTS_OF_A_SMALL_ONE

    def under(
        self,
        options: RoutingOptions | None,
        progress: Progress | None = None,
        pinned: Plan | None = None,
    ) -> Result:
        """As `Simulation.under`. The timeline is played again for more runs."""
        scenario, is_long = self.scenario, len(self.scenario.entries) > _JOBS_IN_FULL_DETAIL
        runs = self.effort.runs or (_FIRST_RUNS_OF_A_LONG_ONE if is_long else _FIRST_RUNS)
        # Each job of a long scenario is seen in many groups, so each can be seen more briefly.
        transfers = TRANSFERS_A_RUN * min(1.0, _JOBS_IN_FULL_DETAIL / len(scenario.entries))
        assumed = tuple(assumptions(scenario, options, is_queued=True))
        options = options and options.carried_out
        if options and is_long:
            options = replace(options, thorough=False)
        while True:
            seeds = seeds_of(self.seed)[:runs]
            contention = Contention(scenario.fabric, options, seeds, transfers, pinned)
            timeline = Timeline(scenario, contention, runs, self.seed)
            timeline.play(progress or (lambda doing, part: None))
            result = self._result(timeline, contention, seeds, options)
            updates = contention.updates + timeline.queue.placements * _UPDATES_A_PLACEMENT
            next_work = updates * _MORE_RUNS / WORK_LIMIT
            if self.effort.part_done(runs, result.mean_slowdown_margin, next_work) >= 1:
                return replace(result, assumptions=assumed)
            runs *= _MORE_RUNS

    def _result(
        self,
        timeline: Timeline,
        contention: Contention,
        seeds: range,
        options: RoutingOptions | None,
    ) -> Result:
        reasons = {
            name: _why_unfinished(life, timeline.queue.refusals.get(name))
            for name, life in timeline.lives.items()
        }
        lives = {
            name: life for name, life in timeline.lives.items() if life.ideal_s or reasons[name]
        }
        if not lives:
            raise InputError("no job has `phases` that take time, so there is nothing to simulate")
        slowdowns = [
            np.full(len(seeds), math.inf) if reasons[name] else life.spent_s / life.ideal_s
            for name, life in lives.items()
        ]
        found = estimate(np.array(slowdowns).T, seeds, None, self.effort.margin)
        jobs = [
            self._job_result(
                life, float(slowdown), margin, reasons[name], timeline.queue.admissions.get(name)
            )
            for (name, life), slowdown, margin in zip(
                lives.items(), found.slowdowns, found.margins, strict=True
            )
        ]
        is_quick = bool(
            options and options.policy == "temporal" and not (options.thorough or options.pace)
        )
        return Result(
            jobs=tuple(jobs),
            runs=len(seeds),
            paths_per_pair=None,
            moved_flows=0,
            mean_slowdown_margin=found.margin,
            run_slowdowns=found.by_run,
            notes=contention.notes
            | notes_of(self.scenario, (), jobs, contention.pinned, plays_iterations=False),
            simplified="between two events each job kept its mean pace, and the events were played "
            "once, at those means" + "; routes were never planned afresh" * is_quick,
        )

    def _job_result(
        self,
        life: Life,
        slowdown: float,
        margin: float | None,
        reason: str | None,
        admission: Admission | None,
    ) -> JobResult:
        job, fabric = life.entry.job, self.scenario.fabric
        boundaries_s = np.zeros(0)
        if life.iterations:
            ideal_s, (times_s, made) = life.ideal_s / life.iterations, np.array(life.marks).T
            boundaries_s = np.interp(np.linspace(0, made[-1], _POINTS_CHARTED + 1), made, times_s)
        else:
            first = [host for server in fabric.servers.values() for host in server.rank_hosts]
            hosts = life.hosts or tuple(first[: job.profile.ranks])
            ideal_s = ideal_seconds(fabric, replace(job, hosts=hosts))
        return JobResult(
            name=job.name,
            ideal_s=ideal_s,
            iteration_s=math.inf if reason else slowdown * ideal_s,
            paced=life.paced,
            boundaries_s=boundaries_s,
            dilation=life.iterations / _POINTS_CHARTED or 1.0,
            slowdown_margin=margin,
            started_s=life.started_s,
            finished_s=life.finished_s,
            cut_off_reason=reason,
            submitted_s=life.entry.start_s if self._has_queue else None,
            queued_s=life.queued_s if life.hosts and self._has_queue else None,
            restarts=life.restarts,
            admission=admission,
        )


def _why_unfinished(life: Life, refusal: str | None) -> str | None:
    if life.finished_s is not None or not life.entry.job.profile.phases:
        return None
    if life.pace:
        return life.pace.cut_off_reason
    cause = f"it {refusal}" if refusal else "the GPUs that it needs never come free"
    return f"it stays in the queue: {cause}"

"""What an operator could change, each as a variant of the scenario, and which to try first."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from hocket.experiments.paired import Estimate
from hocket.formats.errors import InputError
from hocket.planning.job_spec import JobSpec
from hocket.routing.granularity import queue_pairs
from hocket.routing.options import RoutingOptions
from hocket.simulation.loading import placed
from hocket.simulation.result import Result
from hocket.simulation.scenario import Scenario
from hocket.traffic.job import MAX_CONNECTIONS, Job

_MORE_QUEUE_PAIRS = 4
_NEARLY_AS_GOOD = 0.9


class Change(NamedTuple):
    """A lever that needs no controller. `advice` says how to pull it."""

    name: str
    advice: str
    apply: Callable[[], Scenario]


class Lever(NamedTuple):
    """`saving` is on the scenario as it is, under ECMP. `hosts` are those of the jobs that move."""

    name: str
    advice: str
    result: Result
    saving: Estimate
    hosts: dict[str, tuple[str, ...]]

    def to_document(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "advice": self.advice,
            "mean_slowdown": self.result.mean_slowdown,
            "mean_slowdown_margin": self.result.mean_slowdown_margin,
            "saving": self.saving.mean,
            "saving_margin": self.saving.margin,
            "hosts": self.hosts,
        }


def first_step(levers: Sequence[Lever]) -> str:
    """The first of `levers`, which come easiest first, that gains nearly as much as any."""
    gaining = [each for each in levers if each.saving.is_clear and each.saving.mean > 0]
    if not gaining:
        return "Change nothing: no lever is sure to save any time here."
    best = max(gaining, key=lambda each: each.saving.mean)
    first = next(each for each in gaining if each.saving.mean >= _NEARLY_AS_GOOD * best.saving.mean)
    rest = f", against {best.saving.mean:.1%} for {best.name}" * (best is not first)
    unsure = " in a single run" * (first.saving.margin is None)
    return f"First, {first.advice}: that saves {first.saving:.1%} of the time{unsure}{rest}."


def measured_alike(before: Result, after: Result) -> Result:
    """`after`, for the jobs that ran `before` and by their ideal times, which a place can change.

    A job that had no queue and now has to wait for its GPUs is charged for that.
    """
    ran, jobs = {job.name: job for job in before.jobs if not job.cut_off}, []
    for job in after.jobs:
        if old := ran.get(job.name):
            if job.cut_off:
                raise InputError(f"job {job.name!r} would not finish: {job.cut_off_reason}")
            stretch = 1.0
            if old.submitted_s is None and job.queued_s and job.finished_s:
                span_s = job.finished_s - (job.submitted_s or 0.0)
                stretch = span_s / (span_s - job.queued_s)
            jobs.append(replace(job, ideal_s=old.ideal_s, iteration_s=stretch * job.iteration_s))
    return replace(after, jobs=tuple(jobs))


def changes(scenario: Scenario, hashing: RoutingOptions) -> list[Change]:
    """Those that apply to this scenario, the easiest first."""
    opened = {job.name: queue_pairs(job, hashing.max_paths) for job in scenario.jobs}
    more = {
        job.name: min(_MORE_QUEUE_PAIRS * opened[job.name], MAX_CONNECTIONS)
        for job in scenario.jobs
        if opened[job.name] < MAX_CONNECTIONS and job.profile.backend != "gloo"
    }

    def widened(job: Job) -> Job:
        return replace(job, connections=more.get(job.name, job.connections))

    found = []
    if more:
        counts = " or ".join(map(str, sorted({*more.values()})))
        advice = f"open more queue pairs (NCCL_IB_QPS_PER_CONNECTION={counts})"
        found.append(Change("more queue pairs", advice, lambda: scenario.with_jobs(widened)))
    if scenario.placement in ("first-fit", "random") or any(job.hosts for job in scenario.jobs):
        reorder = "reorder each job's ranks on the servers that it has, which needs no controller"
        afresh = "let `hocket plan place` choose each job's servers, which needs no controller"
        found.append(Change("ranks reordered", reorder, lambda: reordered(scenario, hashing)))
        found.append(Change("placing afresh", afresh, lambda: _placed_afresh(scenario)))
    return found


def reordered(scenario: Scenario, hashing: RoutingOptions) -> Scenario:
    """The planner orders each job's ranks by itself, as its owner could without the others."""
    from hocket.planning.cluster.placing import profile_to_place  # The planner is slow to load.
    from hocket.planning.placement import Neighbours, NoRoomError, place

    fabric, alone = scenario.fabric, Neighbours(options=hashing)

    def reorder(job: Job) -> Job:
        if not job.hosts or not job.profile.phases:
            return job
        profile = profile_to_place(job, fabric, alone)
        try:
            return replace(job, hosts=place(fabric, profile, (), alone, Counter(job.hosts)))
        except NoRoomError:  # Some of its hosts are storage, or cut off.
            return job

    return replace(scenario.with_jobs(reorder), orders_ranks=True)


def _placed_afresh(scenario: Scenario) -> Scenario:
    """The largest jobs choose first, since they are the hardest to keep together."""

    def unplaced(entry: JobSpec) -> JobSpec:
        return replace(entry, job=replace(entry.job, hosts=()), waits=False)

    entries = sorted(map(unplaced, scenario.entries), key=lambda each: -each.job.profile.ranks)
    return placed(replace(scenario, entries=tuple(entries), placement="planned"), may_queue=True)

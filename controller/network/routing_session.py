"""The router as it lives in its worker process, where it keeps its caches between replans."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cache

from hocket.controller.jobs.connections import JobConnections
from hocket.controller.network.connection_routes import ConnectionPlacer, PlacedJob, Routes
from hocket.controller.network.outcome import (
    NO_PLAN,
    JobChange,
    change_between,
    plan_of,
    with_changes,
)
from hocket.controller.network.pacing import slots_with_slack
from hocket.controller.network.stored_routes import JobPlan
from hocket.routing.cables import whole_trunks
from hocket.routing.granularity import too_fine
from hocket.routing.options import RULE_BUDGET
from hocket.routing.plan import Flow, Plan, Route, Slot
from hocket.routing.predict import ideal_seconds, predict_seconds
from hocket.routing.router import RoutingOptions, plan_notes, route
from hocket.routing.table import table_of
from hocket.topology.fabric import Fabric
from hocket.topology.generators import LeafSpine
from hocket.topology.paths import layout_of
from hocket.traffic.job import Job
from hocket.traffic.profile import Collective, Compute, Profile


@dataclass(frozen=True)
class Request:
    """What to plan for, as a change from the session's last successful request."""

    down: frozenset[int]
    usable_bps: Mapping[int, float]
    jobs: Mapping[str, Job | None]
    """The jobs to route. None stands for a job that has not changed."""
    deferred: Collection[str] = ()
    """Jobs that are not routed this time, and keep whatever routes they have."""
    connections: Mapping[str, JobConnections | None] = field(default_factory=dict)
    """Those of the jobs that are steered by connection. None stands for no change."""
    shunned: frozenset[int] = frozenset()
    """Those of `down` that the switches would still hash over, beside their parallel cables."""


@dataclass(frozen=True)
class Reply:
    """What has changed in the plans, and the small facts about all the jobs."""

    changes: Mapping[str, JobChange]
    ideal_s: Mapping[str, float]
    slots: Mapping[str, Slot]
    notes: Mapping[str, str]


class RoutingSession:
    """A request that fails changes nothing."""

    def __init__(
        self,
        fabric: Fabric,
        options: RoutingOptions,
        pace_slack: float,
        job_plans: Mapping[str, JobPlan],
    ) -> None:
        """`job_plans` are those in force, which the router keeps unless moving them pays."""
        self._declared = self._rated = fabric
        self._usable_bps: Mapping[int, float] = {}
        self._options = options
        self._pace_slack = pace_slack
        self._job_plans = dict(job_plans)
        self._jobs: Mapping[str, Job] = {}
        self._ideal_s: Mapping[str, float] = {}
        self._plan = Plan()
        self._connections: Mapping[str, JobConnections] = {}
        budget = RULE_BUDGET if options.rule_budget is None else options.rule_budget
        self._placer = ConnectionPlacer(fabric, budget)

    def replan(self, request: Request) -> Reply:
        fabric = self._fabric(request)
        jobs = {name: job or self._jobs[name] for name, job in request.jobs.items()}
        plan = self._route(fabric, jobs)
        ideal_s = self._ideal_times(jobs)
        slots = slots_with_slack(fabric, [jobs[name] for name in ideal_s], plan, self._pace_slack)
        job_plans = {
            name: self._job_plans[name] for name in self._job_plans.keys() & request.deferred
        }
        connections = {
            name: new or self._connections[name] for name, new in request.connections.items()
        }
        planned = _routes_by_job(plan)
        placed = self._place_connections(planned, jobs, connections, job_plans)
        for name, routes in (planned | {name: job.routes for name, job in placed.items()}).items():
            if routes:
                job_plans[name] = routes, plan.pacing.get(name)
        changes = {
            name: change_between(self._job_plans.get(name, NO_PLAN), job_plans.get(name, NO_PLAN))
            for name in sorted(self._job_plans.keys() | job_plans.keys())
            if self._job_plans.get(name) != job_plans.get(name)
        }
        notes = plan_notes(plan) if table_of(plan) is not None else {}
        for name, job in placed.items():
            if note := job.note(jobs[name], self._placer.budget):
                notes.setdefault(name, note)
        self._connections = connections
        self._jobs, self._plan, self._job_plans, self._ideal_s = jobs, plan, job_plans, ideal_s
        return Reply(changes, ideal_s, slots, notes)

    def _fabric(self, request: Request) -> Fabric:
        # The router's caches last for as long as it is given the same links.
        if request.usable_bps != self._usable_bps:
            self._usable_bps = request.usable_bps
            self._rated = self._declared.with_rates(request.usable_bps)
        way = self._options.planned_for
        avoided = whole_trunks(layout_of(self._declared), way, request.shunned)
        return self._rated.with_down(request.down | avoided)

    def _route(self, fabric: Fabric, jobs: Mapping[str, Job]) -> Plan:
        # Under ECMP the switches' own hashing decides, so there is nothing to install.
        if self._options.policy == "ecmp" or not jobs:
            return Plan()
        has_others = any(name in self._job_plans and name not in self._jobs for name in jobs)
        current = plan_of(self._job_plans) if has_others else self._plan
        return route(fabric, jobs.values(), self._options, current)

    def _place_connections(
        self,
        planned: Mapping[str, Routes],
        jobs: Mapping[str, Job],
        connections: Mapping[str, JobConnections],
        deferred: Mapping[str, JobPlan],
    ) -> dict[str, PlacedJob]:
        """Connections get the rules that are left by the jobs which are pinned pair by pair."""
        names = sorted(planned.keys() & connections, key=lambda n: (-jobs[n].importance, n))
        others = {name: routes for name, (routes, _) in deferred.items()} | {
            name: planned[name]
            for name in planned.keys() - connections.keys()
            if jobs[name].steering != "ports" or (self._options.max_paths or 1) == 1
        }
        before = {name: self._job_plans.get(name, NO_PLAN)[0] for name in names}
        return self._placer.place_jobs({n: planned[n] for n in names}, connections, before, others)

    def _ideal_times(self, jobs: Mapping[str, Job]) -> dict[str, float]:
        ideal_s = {}
        for name, job in jobs.items():
            if self._jobs.get(name) is job:
                if name in self._ideal_s:
                    ideal_s[name] = self._ideal_s[name]
            elif not too_fine(self._declared, job, self._options.max_pairs):
                ideal_s[name] = ideal_seconds(self._declared, job)
        return ideal_s


def _routes_by_job(plan: Plan) -> dict[str, dict[Flow, Route]]:
    """The routes of a job that has not changed are the very object of the last plan."""
    table = table_of(plan)
    by_job = table.by_job.items() if table is not None else ()
    return {name: routes.spelled_out for name, routes in by_job if routes.spelled_out}


@cache
def warm_up(options: RoutingOptions) -> None:
    """Have the router's kernels compiled or loaded before the first job waits for them."""
    fabric = LeafSpine(leaves=2, spines=2, hosts_per_leaf=2).build()
    profile = Profile(2, (Compute(1.0), Collective("all_reduce", 1e9)))
    hosts = tuple(fabric.hosts)
    jobs = {name: Job(name, hosts[first::2], profile) for first, name in enumerate("ab")}
    job_plans: Mapping[str, JobPlan] = {}
    for down in (frozenset[int](), frozenset({len(fabric.links) - 1})):
        session = RoutingSession(fabric, options, 0.0, job_plans)
        job_plans = with_changes(job_plans, session.replan(Request(down, {}, jobs)).changes)
    predict_seconds(fabric, jobs.values(), plan_of(job_plans))

"""A plan as the daemon holds it, job by job, so that a change costs only what it touches."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain

from hocket.controller.forwarding.interface import moves_traffic
from hocket.controller.jobs.connections import JobConnections
from hocket.controller.network.stored_routes import JobPlan
from hocket.routing.plan import Flow, Plan, Route, Slot
from hocket.traffic.job import Job

NO_PLAN: JobPlan = ({}, None)


@dataclass(frozen=True)
class JobChange:
    """How one job's plan differs from its last."""

    routes: Mapping[Flow, Route | None]
    """The flows whose routes have changed. A flow that is no longer routed has None."""
    routed: int = 0
    moved: int = 0
    dropped: int = 0
    old_slot: Slot | None = None
    slot: Slot | None = None


def with_changes(
    job_plans: Mapping[str, JobPlan], changes: Mapping[str, JobChange]
) -> dict[str, JobPlan]:
    """The plans after these changes. A job that is left with no route has none."""
    plans = dict(job_plans)
    for job, change in changes.items():
        routes = dict(plans.pop(job, NO_PLAN)[0])
        for flow, route in change.routes.items():
            if route is None:
                del routes[flow]
            else:
                routes[flow] = route
        if routes:
            plans[job] = routes, change.slot
    return plans


def change_between(before: JobPlan, after: JobPlan) -> JobChange:
    (old, old_slot), (new, slot) = before, after
    changed = {flow: route for flow, route in new.items() if old.get(flow) != route}
    dropped = dict.fromkeys(flow for flow in old if flow not in new)
    moved = sum(flow in old and moves_traffic(old[flow], new[flow]) for flow in changed)
    return JobChange(
        changed | dropped, len(changed.keys() - old.keys()), moved, len(dropped), old_slot, slot
    )


class _AllRoutes(Mapping[Flow, Route]):
    """Every job's routes as one mapping, with nothing copied."""

    def __init__(self, job_plans: Mapping[str, JobPlan]) -> None:
        self._job_plans = job_plans

    def __getitem__(self, flow: Flow) -> Route:
        return self._job_plans.get(flow.job, NO_PLAN)[0][flow]

    def __iter__(self) -> Iterator[Flow]:
        return chain.from_iterable(routes for routes, _ in self._job_plans.values())

    def __len__(self) -> int:
        return sum(len(routes) for routes, _ in self._job_plans.values())


def plan_of(job_plans: Mapping[str, JobPlan]) -> Plan:
    pacing = {job: slot for job, (_, slot) in job_plans.items() if slot}
    return Plan(_AllRoutes(job_plans), pacing)


@dataclass(frozen=True)
class Outcome:
    """A plan, and what it was made for. A job's part is the same object until it changes."""

    job_plans: Mapping[str, JobPlan] = field(default_factory=dict)
    jobs: Mapping[str, Job] = field(default_factory=dict)
    ideal_s: Mapping[str, float] = field(default_factory=dict)
    """A job whose traffic is too fine to model has no ideal time."""
    slots: Mapping[str, Slot] = field(default_factory=dict)
    """The slots as agents are given them, with their slack."""
    notes: Mapping[str, str] = field(default_factory=dict)
    """Why a job's traffic is left to the switches' hashing."""
    connections: Mapping[str, JobConnections] = field(default_factory=dict)

    @property
    def plan(self) -> Plan:
        return plan_of(self.job_plans)

    def routes_of(self, job: str) -> Mapping[Flow, Route]:
        return self.job_plans.get(job, NO_PLAN)[0]

    def modelled_jobs(self) -> list[Job]:
        """The jobs whose flows are few enough to be spelled out."""
        return [self.jobs[name] for name in self.ideal_s]

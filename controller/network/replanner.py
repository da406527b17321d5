"""Runs the router off the event loop whenever jobs or links change, and stores its plan."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from hocket.controller.network.pacing import slots_with_slack
from hocket.controller.network.stored_routes import JobPlan, StoredRoutes, by_job
from hocket.controller.status.background_errors import Troubles
from hocket.routing.plan import Flow, Plan, Route, Slot
from hocket.routing.predict import ideal_seconds
from hocket.routing.router import RoutingOptions, route
from hocket.topology.fabric import Fabric
from hocket.traffic.job import Job
from hocket.traffic.profile import Collective, Compute, Profile


@dataclass(frozen=True)
class Outcome:
    """A plan, with what it was made for and the views of it that the event loop needs."""

    plan: Plan
    job_plans: Mapping[str, JobPlan]
    routes: Mapping[Flow, Route]
    jobs: Mapping[str, Job] = field(default_factory=dict)
    ideal_s: Mapping[str, float] = field(default_factory=dict)
    slots: Mapping[str, Slot] = field(default_factory=dict)
    """As the agents are given them."""


class Replanner:
    def __init__(
        self,
        options: RoutingOptions,
        pace_slack: float,
        stored: StoredRoutes,
        troubles: Troubles,
        inputs: Callable[[], tuple[Fabric, list[Job]]],
        on_plan: Callable[[], None],
    ) -> None:
        plan = Plan() if options.policy == "ecmp" else stored.plan()
        self.outcome = Outcome(plan, by_job(plan.routes, plan.pacing), plan.routes)
        self.requested = 0
        """Counts the changes: the controller's revision."""
        self.planned = -1
        self._options = options
        self._pace_slack = pace_slack
        self._stored = stored
        self._troubles = troubles
        self._inputs = inputs
        self._on_plan = on_plan
        self._wake = asyncio.Event()

    def request(self) -> None:
        self.requested += 1
        self._wake.set()

    async def run(self) -> None:
        while True:
            self._wake.clear()
            revision, (fabric, jobs) = self.requested, self._inputs()
            with self._troubles.survive("plan routes"):
                self.outcome = await asyncio.to_thread(self._plan, fabric, jobs)
            with self._troubles.survive("store the routes"):
                await self._stored.save(self.outcome.job_plans)
            first, self.planned = self.planned < 0, revision
            self._on_plan()
            if first and not jobs and self._options.policy != "ecmp":
                with self._troubles.survive("plan routes"):
                    await asyncio.to_thread(warm_up, fabric, self._options)
            await self._wake.wait()

    def _plan(self, fabric: Fabric, jobs: list[Job]) -> Outcome:
        last = self.outcome
        # Under ECMP the switches' own hashing decides, so there is nothing to install.
        hashed = self._options.policy == "ecmp"
        plan = Plan() if hashed else route(fabric, jobs, self._options, last.plan)
        routes = dict(plan.routes.items())
        ideal_s = {
            job.name: last.ideal_s[job.name]
            if last.jobs.get(job.name) == job
            else ideal_seconds(self._stored.fabric, job)
            for job in jobs
        }
        jobs_by_name = {job.name: job for job in jobs}
        slots = slots_with_slack(fabric, jobs, plan, self._pace_slack)
        return Outcome(plan, by_job(routes, plan.pacing), routes, jobs_by_name, ideal_s, slots)


def warm_up(fabric: Fabric, options: RoutingOptions) -> None:
    """Have the router's kernels compiled or loaded before the first job waits for them."""
    hosts = tuple(attached[0] for attached in fabric.hosts_at.values())[:4]
    profile = Profile(len(hosts), (Compute(1.0), Collective("all_reduce", 1e9)))
    route(fabric, [Job(name, hosts, profile) for name in "ab"], options)

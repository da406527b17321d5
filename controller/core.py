"""The loop that joins the parts: jobs and links in, a plan, then rules and orders out."""

import asyncio
import json
import time
from collections.abc import Mapping
from dataclasses import replace

from hocket.controller.forwarding.interface import StartForwarding
from hocket.controller.jobs.grants.planner import Planner
from hocket.controller.jobs.registry import JobRecord, JobRegistry
from hocket.controller.jobs.sessions import Attendance
from hocket.controller.network.directives import JobOrders, orders_from
from hocket.controller.network.drains import Drains
from hocket.controller.network.links import LinkHealth
from hocket.controller.network.moves import Mover
from hocket.controller.network.pacing import PacingGuard
from hocket.controller.network.replanner import Replanner
from hocket.controller.network.stored_routes import StoredRoutes
from hocket.controller.settings import Configuration
from hocket.controller.status.background_errors import Troubles
from hocket.controller.status.decisions import Circumstances, Decisions
from hocket.controller.store.base import Store, Term
from hocket.controller.tasks import run_together, wait_for_event
from hocket.controller.telemetry.inference import Inference
from hocket.controller.telemetry.load import LoadWatch
from hocket.controller.telemetry.ports import PortMeter
from hocket.routing.plan import Flow, Route
from hocket.topology.fabric import Fabric
from hocket.traffic.job import Job

_LINKS_KEY = "links"
_HOUSEKEEPING_S = 0.5
_LEAST_PATIENCE_S = 2.0
_MOST_PATIENCE_S = 30.0


class Core:
    """The controller's state for one term as leader."""

    def __init__(
        self,
        config: Configuration,
        store: Store,
        stored: Mapping[str, str],
        term: Term,
        start_forwarding: StartForwarding,
    ) -> None:
        self.config = config
        self.fabric = fabric = config.fabric
        self.store = store
        self.troubles = Troubles()
        self.orders: dict[str, JobOrders] = {}
        self.pacing_guard = PacingGuard()
        self._applied: dict[Flow, Route] = {}
        self._confirmed = asyncio.Event()
        self._links_changed = asyncio.Event()
        settings = config.settings
        self._uses_classes = settings.max_paths > 1 and not settings.shadow

        self.registry = JobRegistry(store, stored, self._on_job_change)
        self.attendance = Attendance(fabric, self.registry, settings.expire_after)
        self.planner = Planner(self, stored)
        self.links = LinkHealth(fabric, self._on_link_change)
        self.forwarding = start_forwarding(term, self.links, self._give_orders)
        self.meter = PortMeter(fabric, self.forwarding.counters, settings.polls_per_second)
        self.replanner = Replanner(
            config.routing,
            settings.pace_slack,
            StoredRoutes(fabric, store, stored),
            self.troubles,
            self._begin_replan,
            self._on_plan,
        )
        self.decisions = Decisions(fabric, self.replanner.outcome.job_plans)
        self.mover = Mover(fabric, self.meter, self._routes_to_install(), self._wake_installer)
        counters = None if settings.shadow else self.forwarding.counters
        self.inference = Inference(
            fabric, counters, self.meter, self.registry, self.period_s, self.troubles.survive
        )
        self.load = LoadWatch(
            fabric,
            self.meter,
            self.links,
            self.registry.records,
            lambda: self.replanner.outcome,
            self.period_s,
            self.troubles.survive,
            settings.policy != "ecmp" and not settings.shadow,
        )
        self.drains = Drains(fabric, self.links, store, stored)
        self.links.restore(json.loads(stored.get(_LINKS_KEY, "{}")))
        self._wake_installer()

    async def run(self) -> None:
        await run_together(
            self.replanner.run(),
            self.mover.run(),
            self.forwarding.run(),
            self.inference.run(),
            self.load.run(),
            self.attendance.run(),
            self.planner.run(),
            self.meter.sweep_forever(),
            self._keep_house_forever(),
        )

    async def wait_until_installed(self, timeout_s: float) -> str | None:
        """Returns what keeps the present state from being installed when the time is up."""
        revision, deadline = self.replanner.requested, time.monotonic() + timeout_s
        while (pending := self.forwarding.pending(revision)) and time.monotonic() < deadline:
            await wait_for_event(self._confirmed, deadline - time.monotonic())
        return pending

    def is_installed(self, record: JobRecord) -> bool:
        """Whether the switches have confirmed the paths planned for the job as it is now."""
        outcome, name = self.replanner.outcome, record.job.name
        routes, _ = outcome.job_plans.get(name, ({}, None))
        return (
            outcome.jobs.get(name) == self._as_routed(record)
            and routes.items() <= self._applied.items()
            and self.forwarding.is_confirmed(name)
        )

    def period_s(self, job: str) -> float | None:
        """A job's measured iteration time."""
        return self.attendance.period_s(job) or self.inference.period_s(job)

    def routing_inputs(self) -> tuple[Fabric, list[Job]]:
        jobs = [
            self._as_routed(record)
            for record in self.registry.records.values()
            if record.job.profile.phases
            and len(record.job.hosts) == record.job.profile.ranks
            and self.fabric.hosts.keys() >= set(record.job.hosts)
        ]
        return self.links.current_fabric(), jobs

    def _begin_replan(self) -> tuple[Fabric, list[Job]]:
        jobs, links = dict(self.registry.records), self.links
        unpaced = frozenset(self.pacing_guard.withdrawn)
        self.decisions.begin(Circumstances(jobs, dict(links.down), dict(links.usable_bps), unpaced))
        return self.routing_inputs()

    def _as_routed(self, record: JobRecord) -> Job:
        job = record.job
        # Only an agent can hold an iteration for its slot.
        paceable = job.can_pace and record.has_agents
        return replace(job, can_pace=paceable and job.name not in self.pacing_guard.withdrawn)

    def _on_job_change(self, name: str) -> None:
        if name not in self.registry.records:
            self.attendance.forget(name)
        self.replanner.request()
        self.planner.wake()

    def _on_link_change(self) -> None:
        self.planner.wake()
        self.forwarding.repair()  # The repair does not wait for the new plan.
        self.replanner.request()
        self._links_changed.set()

    def _wake_installer(self) -> None:
        before, self._applied = self._applied, dict(self.mover.live)
        changes = {f: self._applied.get(f) for f, _ in before.items() ^ self._applied.items()}
        waiting = self.mover.oldest_waiting()
        self.forwarding.set_choosing_ports(set(filter(self._chooses_ports, self.registry.records)))
        self.forwarding.apply(self.replanner.planned if waiting is None else waiting - 1, changes)

    def _routes_to_install(self) -> Mapping[Flow, Route]:
        return {} if self.config.settings.shadow else self.replanner.outcome.routes

    def _on_plan(self) -> None:
        self.mover.aim(self._routes_to_install(), self.replanner.planned, self._patience_s)
        self.decisions.end(self.replanner.outcome.job_plans)

    def _chooses_ports(self, job: str) -> bool:
        record = self.registry.records.get(job)
        return bool(self._uses_classes and record and record.job.steering == "ports")

    def _patience_s(self, flow: Flow) -> float:
        """How long a new route may wait for the flow's quiet time."""
        live = self.mover.live.get(flow, ())
        broken = any(hop // 2 in self.links.down for part in live for hop in part.path)
        local = self.fabric.edge_of(flow.src) == self.fabric.edge_of(flow.dst)
        if broken or local or self._chooses_ports(flow.job):  # The last moves itself.
            return 0.0
        period_s = self.period_s(flow.job) or self.replanner.outcome.ideal_s.get(flow.job, 0.0)
        return min(max(2 * period_s, _LEAST_PATIENCE_S), _MOST_PATIENCE_S)

    def _give_orders(self, _: set[str]) -> None:
        self._confirmed.set()
        self._confirmed = asyncio.Event()
        pacing = {} if self.config.settings.shadow else self.replanner.outcome.slots
        before, self.orders = (
            self.orders,
            orders_from(self.forwarding, self.registry.records, pacing),
        )
        for job in before.keys() | self.orders.keys():
            if before.get(job) != self.orders.get(job):
                self.attendance.notify(job)

    async def _keep_house_forever(self) -> None:
        saved = self.links.to_document()
        while True:
            await wait_for_event(self._links_changed, _HOUSEKEEPING_S)
            now = time.monotonic()
            self.links.release_holds(now)
            slots = {job: orders.slot for job, orders in self.orders.items() if orders.slot}
            if self.pacing_guard.review(self.registry.records, slots, self.period_s, now):
                self.replanner.request()
            if (document := self.links.to_document()) != saved:
                with self.troubles.survive("store the links' states"):
                    await self.store.write({_LINKS_KEY: json.dumps(document)})
                    saved = document

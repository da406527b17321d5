"""The one place where the controller's stages are made and joined.

    jobs, links -> snapshot -> plan -> moves -> forwarding -> confirmed -> directives
                            (a worker)              ^
    a link fails ---------------- repair -----------+

Each stage is handed what it uses, and none knows this class. What flows between them goes through
the `_on_...` methods at the end.
"""

import time
from collections.abc import Collection, Iterable
from dataclasses import replace

from hocket.controller.api.access import Gate
from hocket.controller.api.agents_service import AgentsService
from hocket.controller.api.batch_service import BatchService
from hocket.controller.api.controller_service import ControllerService
from hocket.controller.api.history_service import HistoryService
from hocket.controller.api.nodes_service import NodesService, PreflightService
from hocket.controller.api.operations_service import OperationsService
from hocket.controller.api.planner_service import PlannerService
from hocket.controller.api.probes_service import ProbesService
from hocket.controller.api.state import StateMessages
from hocket.controller.background_errors import BackgroundErrors
from hocket.controller.configuration import Configuration
from hocket.controller.forwarding.hosts.forwarding import HostForwarding
from hocket.controller.forwarding.interface import StartForwarding
from hocket.controller.healing.actions import Reach
from hocket.controller.healing.faults import LinkFaults
from hocket.controller.healing.healer import Healer
from hocket.controller.jobs.batch import BatchJobs
from hocket.controller.jobs.connections import ConnectionRecord
from hocket.controller.jobs.grants.planner import Planner
from hocket.controller.jobs.grants.rater import Rater
from hocket.controller.jobs.learning import ProfileLearning
from hocket.controller.jobs.lifecycle import JobLifecycle
from hocket.controller.jobs.progress import JobProgress
from hocket.controller.jobs.ranks import RankWatch
from hocket.controller.jobs.registry import JobRecord, JobRegistry
from hocket.controller.jobs.sessions import AgentSessions
from hocket.controller.jobs.submission import Submissions
from hocket.controller.network.directives import Directives
from hocket.controller.network.drains import Drains
from hocket.controller.network.link_upkeep import LinkUpkeep
from hocket.controller.network.link_users import LinkUsers
from hocket.controller.network.links import LinkHealth
from hocket.controller.network.moves import MoveQueue, Mover, patience_for
from hocket.controller.network.outcome import Outcome
from hocket.controller.network.pacing import PacingGuard
from hocket.controller.network.replanner import Replan, Replanner
from hocket.controller.network.rollout import Rollout
from hocket.controller.network.snapshots import Snapshots
from hocket.controller.network.stored_routes import StoredRoutes
from hocket.controller.network.usage import PlanUsage
from hocket.controller.nodes.preflight import Preflight
from hocket.controller.nodes.watch import NodeWatch
from hocket.controller.status.decisions import Decisions
from hocket.controller.status.explainer import Explainer
from hocket.controller.status.history.archive import Archive
from hocket.controller.status.history.recorder import Recorder, Sources
from hocket.controller.status.incidents import Incidents
from hocket.controller.status.jobs import JobStatuses
from hocket.controller.status.network import NetworkStatus
from hocket.controller.status.observer import Observer
from hocket.controller.status.outages import Outages
from hocket.controller.status.what_if import WhatIf
from hocket.controller.store.base import Term
from hocket.controller.store.records import StoredRecords
from hocket.controller.tasks import every, run_together
from hocket.controller.telemetry.inference import Inference
from hocket.controller.telemetry.load import LoadWatch
from hocket.controller.telemetry.pair_counts import PairCounts
from hocket.controller.telemetry.ports import PortMeter
from hocket.controller.telemetry.prometheus import PrometheusPorts
from hocket.controller.telemetry.signals import PortWatch
from hocket.controller.telemetry.verification import Signals, Verification
from hocket.controller.web.watch import Watch
from hocket.controller.workers import Worker, WorkerPool
from hocket.diagnosis.incidents import Incident
from hocket.planning.placement import Neighbours
from hocket.topology.fabric import Fabric

_PACING_REVIEW_S = 0.5


class Pipeline:
    """The stages of one term as leader."""

    def __init__(
        self,
        config: Configuration,
        stored: StoredRecords,
        term: Term,
        start_forwarding: StartForwarding,
    ) -> None:
        self.config = config
        self.fabric = config.fabric
        self.stored = stored
        self.errors = BackgroundErrors()
        # They are apart so that neither a placement nor a question can keep the router waiting.
        memory_bytes = config.settings.planning_memory
        self._router = Worker(memory_bytes)
        self._placers = WorkerPool(memory_bytes)
        self._sizers = WorkerPool(memory_bytes)
        self._analysts = WorkerPool(memory_bytes)
        self._history_writer = Worker(memory_bytes)
        self._surveyor = Worker(memory_bytes)
        self._healers = Worker(memory_bytes), Worker(memory_bytes)
        pools = self._placers, self._sizers, self._analysts, *self._healers
        self._workers = self._router, self._history_writer, self._surveyor, *pools
        self._choosing_ports: set[str] = set()

        self._make_jobs()
        self._make_network(term, start_forwarding)
        self._make_nodes()
        self._make_telemetry()
        self._make_healing()
        self._make_history()
        self._make_status()

        # Every stage now exists, so the stored state can flow through them.
        self.drains.restore()
        self.healer.restore()
        if config.settings.programs_switches:  # Otherwise no switch would report a recovery.
            self.link_upkeep.restore()
        for name, record in self.registry.records.items():
            self.forwarding.on_job(name, record.job.hosts, self.snapshots.jobs.get(name))
        self._on_steering(self.registry.records)
        self.forwarding.apply(-1, dict(self.mover.queue.live))

    async def run(self) -> None:
        await run_together(
            self.stored.inspect_forever(),
            self.lifecycle.run(),
            self.learning.run(),
            self.connections.run(),
            self.progress.run(),
            self.ranks.run(),
            self.planner.run(),
            self.rater.run(),
            self.link_upkeep.run(),
            self.replanner.run(),
            self.mover.run(),
            self.forwarding.run(),
            every(_PACING_REVIEW_S, self._review_pacing),
            self.meter.sweep_forever(),
            self.inference.run(),
            self.verification.run(),
            self.load.run(),
            self.nodes.run(),
            self.healer.run(),
            *([self.prometheus.run()] if self.prometheus else []),
            self.recorder.run(),
            self.network_status.incidents.run(),
            *([self.observer.run()] if self.observer else []),
        )

    def stop_workers(self) -> None:
        for workers in self._workers:
            workers.stop()

    def services(self) -> list[object]:
        gate = Gate(self.config.token)
        common = self.fabric, gate, self.registry
        state = StateMessages(self.network_status, self.job_statuses, self._analysts)
        return [
            ControllerService(
                *common, self.submissions, self.lifecycle, self.rollout, state, self._sizers
            ),
            AgentsService(*common, self.lifecycle, self.sessions, self.learning, self.directives),
            OperationsService(
                *common,
                self.connections,
                self.forwarding,
                self.load,
                self.drains,
                self.rollout,
                self.explainer,
                self.what_if,
                self.ports,
            ),
            PlannerService(
                self.planner,
                self.rater,
                self.registry,
                self.lifecycle,
                self._sizers,
                self.config,
                gate,
            ),
            HistoryService(gate, self.registry, self.archive),
            NodesService(self.config.settings, gate, self.nodes.roster),
            PreflightService(self.fabric, gate, self.preflight),
            BatchService(self.fabric, gate, self.batch, self._sizers),
            *([ProbesService(*common, self.observer.forwarding)] if self.observer else []),
        ]

    def watch(self) -> Watch:
        statuses = self.network_status, self.job_statuses, self.decisions, self.explainer
        past = self.outages, self.recorder, self.archive
        return Watch(*statuses, self.load, self.meter, self.mover.queue, *past, self.users)

    def _make_jobs(self) -> None:
        config, errors = self.config, self.errors
        self.registry = registry = JobRegistry(self.stored, self._on_job_change)
        self.sessions = sessions = AgentSessions(
            lambda job: self.connections.on_change(job),
            lambda job, session: self.ranks.on_end(job, session),
        )
        self.ranks: RankWatch = RankWatch(
            registry.records, sessions.by_job, self._is_cut_off, errors
        )
        self.connections = ConnectionRecord(
            config.fabric,
            registry.records,
            sessions.by_job,
            self.stored,
            errors,
            self._on_connections,
        )
        self.learning = ProfileLearning(registry, sessions)
        self.planner = Planner(
            config.cluster,
            registry,
            self.stored,
            lambda: self.drains.out_of_service() | self.batch.unavailable_hosts,
            lambda: self.links.current_fabric(),
            self._neighbours,
            self._placers,
            errors,
            lambda: self.batch.blocks,
        )
        self.rater = Rater(
            self.planner, registry, self._neighbours_as_forwarded, self._sizers, errors
        )
        self.submissions = Submissions(registry, self._neighbours, self._off_limits, self._placers)
        self.batch: BatchJobs = BatchJobs(
            registry, self._neighbours, self._off_limits, self._placers, self.planner.wake
        )
        self.lifecycle = JobLifecycle(
            registry, sessions, self.planner.leases, config.settings.expire_after, errors
        )
        self.progress = JobProgress(
            registry.records,
            sessions.by_job,
            lambda job: self.inference.period_s(job),
            lambda job: self.replanner.outcome.ideal_s.get(job),
            lambda job: self.meter.are_sending(job.hosts),
            self.ranks.explains_stall,
        )

    def _make_network(self, term: Term, start_forwarding: StartForwarding) -> None:
        fabric, settings, stored = self.fabric, self.config.settings, self.stored
        self.links = links = LinkHealth(fabric, self._on_link_change)
        self.link_upkeep = LinkUpkeep(links, stored, self.errors)
        self.drains = Drains(
            fabric,
            links,
            stored,
            self._analysts,
            self.planner.wake,
            lambda ended: self.healer.release(ended),
        )
        self.forwarding = forwarding = start_forwarding(term, links, self._on_confirmed)
        self.meter = PortMeter(fabric, links, settings.polls_per_second)
        if forwarding.counters:
            self.meter.add_source(forwarding.counters)
        self.pacing = PacingGuard()
        self.snapshots = Snapshots(
            fabric,
            self.registry.records,
            links,
            self.pacing.withdrawn,
            self.connections.by_job,
            forwarding.capabilities.pins_connections,
        )
        self.replanner = Replanner(
            fabric,
            self.config.routing,
            settings.pace_slack,
            self.snapshots,
            StoredRoutes(fabric, stored),
            self._router,
            self.errors,
            self._on_replan,
        )
        routes = self.replanner.outcome.plan.routes if forwarding.capabilities.steers else {}
        moves = MoveQueue(fabric, self.meter, lambda link: link in links.down, routes)
        self.mover = Mover(fabric, self.meter, moves, self._patience_s, forwarding.apply)
        self.rollout = Rollout(self.snapshots, self.replanner, self.mover, forwarding)
        self.directives = Directives(
            forwarding.connections, self.rollout.is_installed, self.sessions.notify
        )
        self.usage = PlanUsage(fabric, self._outcome_in_use, self._analysts)
        self.observer: Observer | None = None
        if isinstance(forwarding, HostForwarding):
            self.observer = Observer(
                fabric, forwarding, lambda: self.replanner.outcome, self._analysts, self.errors
            )

    def _make_nodes(self) -> None:
        fabric, links = self.fabric, self.links
        self.users = users = LinkUsers(
            fabric, self.registry.records, self.usage, self._known_routes
        )
        self.ports = PortWatch(fabric, users.jobs_on)
        self.nodes = NodeWatch(
            fabric,
            self.config.settings,
            links,
            self.ports,
            users,
            self.forwarding,
            lambda: self.drains.hosts,
            lambda link: self.load.on_full_speed(link),
            self._surveyor,
            self.errors,
        )
        self.preflight = Preflight(fabric, self.nodes, links, users, self._open_incidents)

    def _make_telemetry(self) -> None:
        fabric, can, counters = self.fabric, self.forwarding.capabilities, self.forwarding.counters
        has_rules = can.steers and can.counts_pairs
        counts = PairCounts(fabric, counters, self.meter) if counters and has_rules else None
        self.prometheus: PrometheusPorts | None = None
        if self.config.settings.prometheus:
            self.prometheus = PrometheusPorts(fabric, self.config.settings, self.ports)
            self.meter.add_source(self.prometheus)
        self.inference = Inference(fabric, counts, self.meter, self.registry, self.errors)
        self.verification = Verification(
            fabric,
            counts,
            self.registry,
            self.connections,
            Signals(
                self.progress.current_period_s,
                self.rollout.installed_routes,
                self.sessions.reports_all,
            ),
            self.config.routing.max_pairs,
            self.errors,
        )
        self.load: LoadWatch = LoadWatch(
            self.fabric,
            self.meter,
            self.links,
            self.registry.records,
            lambda: self.replanner.outcome,
            self.verification.awaits_first_check,
            self.usage.current,
            self.progress.period_s,
            self.errors,
            counts is not None and self.config.routing.policy != "ecmp",
            self.nodes.nics.rate_bps,
            self.config.settings.heal,
        )

    def _make_healing(self) -> None:
        sources = self.links, self.nodes, self.ports, self.load
        self.healer: Healer = Healer(
            self.fabric,
            LinkFaults(self.fabric, *sources, self.users, self._moved_off),
            self.links,
            self.users,
            self._neighbours,
            lambda: self.replanner.requested,
            Reach.of(self.config.settings, self.forwarding.capabilities),
            self.forwarding.set_on_trial,
            self.stored,
            *self._healers,
            self.errors,
        )

    def _make_history(self) -> None:
        settings, jobs = self.config.settings, (self.registry.records, self.progress)
        sources = Sources(
            *jobs, self.links, self.load, self.meter, self._outcome_in_use, self._open_incidents
        )
        self.recorder = Recorder(self.fabric, settings, sources, self._history_writer, self.errors)
        self.archive = Archive(settings.history_path, self._analysts)

    def _make_status(self) -> None:
        detectors = (
            self.stored.incidents,
            self.planner.incidents,
            self.replanner.incidents,
            self.forwarding.incidents,
            self.ranks.incidents,
            self.progress.incidents,
            self.snapshots.incidents,
            *([self.prometheus.incidents] if self.prometheus else []),
            self.healer.incidents,
            self.sessions.incidents,
            self.learning.incidents,
            self.verification.incidents,
            self.pacing.incidents,
            self.recorder.incidents,
            *(workers.incidents for workers in self._workers),
        )
        can = self.forwarding.capabilities
        self.decisions = Decisions(self.fabric, can.steers and can.writes_rules)
        self.outages = Outages(self.replanner.outcome)
        jobs = self.sessions, self.progress
        self.job_statuses = JobStatuses(
            self.registry,
            *jobs,
            self.replanner,
            self.rollout,
            self.directives,
            self._outcome_in_use,
        )
        self.network_status = NetworkStatus(
            self.fabric,
            self.config.settings,
            self.links,
            self.drains,
            self.forwarding,
            self.rollout,
            Incidents(
                detectors, self.errors, self.job_statuses, self.users, self.recorder.on_incidents
            ),
            self.nodes,
            self.observer,
        )
        self.what_if = WhatIf(self._neighbours_as_forwarded, self.registry.records, self._analysts)
        self.explainer = Explainer(
            self.fabric,
            self.links,
            self.usage,
            self.load,
            self.progress,
            self._open_incidents,
            self._analysts,
            self.observer,
        )

    def _moved_off(self) -> dict[int, Iterable[str]]:
        """Who crossed a link is known only where rules hold flows to their planned paths."""
        can = self.forwarding.capabilities
        outages = self.outages.by_link if can.steers and can.writes_rules else {}
        return {link: outage.flows for link, outage in outages.items()}

    def _open_incidents(self) -> list[Incident]:
        return self.network_status.incidents.latest

    def _is_cut_off(self, job: str) -> bool:
        record = self.registry.records.get(job)
        is_unplugged = bool(record and self.links.cut_off_hosts().intersection(record.job.hosts))
        return is_unplugged or any(each.cuts_off(job) for each in self._open_incidents())

    def _outcome_in_use(self) -> Outcome:
        """Where routers hash, only the paths that probes have shown are reported."""
        return self.observer.latest.outcome if self.observer else self.replanner.outcome

    def _known_routes(self) -> Outcome | None:
        is_known = self.observer or self.forwarding.capabilities.steers
        return self._outcome_in_use() if is_known else None

    def _neighbours(self) -> tuple[Fabric, Neighbours]:
        """Give the live fabric and the jobs on it, for a placement or a question."""
        fabric, options = self.links.current_fabric(), self.config.routing
        jobs = self.snapshots.modelled_jobs(options.max_pairs)
        return fabric, Neighbours(jobs, self.replanner.outcome.plan, options)

    def _neighbours_as_forwarded(self) -> tuple[Fabric, Neighbours]:
        """Where nothing is steered, a job runs as the switches hash it, whatever the plan says."""
        fabric, neighbours = self._neighbours()
        if self.forwarding.capabilities.steers:
            return fabric, neighbours
        return fabric, Neighbours(neighbours.jobs, None, replace(neighbours.options, policy="ecmp"))

    def _off_limits(self, named: Collection[str]) -> set[str]:
        return self.planner.off_limits(named) | self.drains.hosts

    def _patience_s(self, job: str) -> float:
        if job in self._choosing_ports or not self.forwarding.counters:
            return 0.0  # Its senders move by themselves, or no counter could show it quiet.
        return patience_for(
            self.progress.usual_period_s(job) or self.replanner.outcome.ideal_s.get(job)
        )

    def _on_steering(self, jobs: Collection[str]) -> None:
        if self.forwarding.capabilities.steers_by_port:
            records = self.registry.records
            paths = self.config.routing.max_paths
            choosing = {j for j in jobs if j in records and records[j].is_told_ports(paths)}
            if choosing != self._choosing_ports.intersection(jobs):
                self._choosing_ports = self._choosing_ports.difference(jobs) | choosing
                self.forwarding.set_choosing_ports(self._choosing_ports)

    def _review_pacing(self, now: float) -> None:
        slots = self.directives.slots
        for job in self.pacing.review(
            self.registry.records, slots, self.progress.usual_period_s, now
        ):
            self.snapshots.on_change(job)
            self.replanner.request()

    def _on_job_change(self, name: str, before: JobRecord | None, after: JobRecord | None) -> None:
        self.recorder.on_job(name, before, after)
        self.sessions.on_change(name, after)
        self.connections.on_change(name)
        self.progress.on_change(name, before, after)
        self.snapshots.on_change(name)
        self.forwarding.on_job(
            name, after.job.hosts if after else (), self.snapshots.jobs.get(name)
        )
        self._on_steering([name])
        self.replanner.request()
        self.planner.wake()

    def _on_connections(self, job: str) -> None:
        self.snapshots.on_change(job)
        if job in self.snapshots.jobs:
            self.replanner.request()

    def _on_link_change(self) -> None:
        self.forwarding.repair()  # The repair does not wait for the new plan.
        self.replanner.request()
        self.link_upkeep.wake()
        self.healer.wake()
        self.recorder.on_links()
        self.planner.wake()

    def _on_replan(self, replan: Replan) -> None:
        self.decisions.record(replan, time.time())
        self.recorder.on_replan(self.decisions.reason, replan.failed)
        self.outages.record(replan, self.replanner.outcome, time.time())
        if not replan.failed:
            steers = self.forwarding.capabilities.steers
            changes = {job: change.routes for job, change in replan.changes.items() if steers}
            self.mover.aim(self.replanner.queue.planned, changes)
            self.directives.on_plan(self.replanner.outcome.slots if steers else {})
        self.rollout.on_progress()

    def _on_confirmed(self, jobs: set[str]) -> None:
        self.rollout.on_progress()
        self.directives.on_confirmed(jobs)

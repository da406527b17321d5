"""Runs the router in a worker process whenever jobs or links change, and stores its plan."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from hocket.controller.background_errors import BackgroundErrors
from hocket.controller.jobs.connections import JobConnections
from hocket.controller.network.outcome import JobChange, Outcome, with_changes
from hocket.controller.network.plan_queue import Attempt, PlanQueue
from hocket.controller.network.routing_session import Reply, Request, RoutingSession, warm_up
from hocket.controller.network.snapshots import Snapshot, Snapshots
from hocket.controller.network.stored_routes import StoredRoutes, by_job
from hocket.controller.tasks import running, wait_for_event
from hocket.controller.workers import Worker, WorkerLostError
from hocket.diagnosis.incidents import Incident
from hocket.routing.options import POLICIES, RoutingOptions
from hocket.routing.plan import Plan
from hocket.topology.fabric import Fabric

_REVIEW_S = 0.05
_STORE_RETRY_S = 1.0
_STUCK_S = 120.0

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Replan:
    """A run of the router that has ended. One that failed has changed nothing."""

    snapshot: Snapshot
    planning_s: float
    changes: Mapping[str, JobChange] = field(default_factory=dict)
    failed: bool = False


@dataclass(eq=False)
class Replanner:
    """Does the waiting and the I/O for `PlanQueue`, which makes the decisions."""

    _fabric: Fabric
    _options: RoutingOptions
    _pace_slack: float
    _snapshots: Snapshots
    _stored: StoredRoutes
    _worker: Worker
    _errors: BackgroundErrors
    _on_replan: Callable[[Replan], None]

    def __post_init__(self) -> None:
        plan = Plan() if self._options.policy == "ecmp" else self._stored.plan()
        self.outcome = Outcome(by_job(plan.routes, plan.pacing))
        self.queue = PlanQueue()
        self.requested = 0
        """The controller's revision, which counts the changes to jobs and links."""
        self._wake = asyncio.Event()
        self._is_stored = True
        self._session_has_jobs = False
        self._busy_since: float | None = None

    def request(self) -> None:
        self.requested += 1
        self._wake.set()

    def incidents(self) -> Iterator[Incident]:
        yield from self.queue.incidents()
        if self._busy_since and (busy_s := time.monotonic() - self._busy_since) > _STUCK_S:
            summary = f"the router has worked on one plan for {busy_s:.0f} s"
            yield Incident("routing_stuck", "router", summary)

    async def run(self) -> None:
        while True:
            self._wake.clear()
            if self._needs_router():
                await self._open_session()
            snapshot, now = self._snapshots.take(), time.monotonic()
            if attempt := self.queue.next_attempt(self.requested, snapshot.jobs, now):
                self.requested = attempt.revision
                await self._carry_out(attempt, snapshot)
                continue
            retry_at = self.queue.next_retry_at() if self._is_stored else now + _STORE_RETRY_S
            await wait_for_event(self._wake, None if retry_at is None else max(0, retry_at - now))
            if not self._is_stored:
                await self._store(self.outcome)

    def _needs_router(self) -> bool:
        """A controller with no jobs does not wait for its worker to start."""
        return bool(self._snapshots.jobs or self.outcome.jobs or self.outcome.job_plans)

    async def _open_session(self) -> None:
        """This comes before the attempt, so that no job is blamed for the time that it takes."""
        if self._worker.has_resident:
            return
        self._session_has_jobs = False
        with self._errors.survive("start the router"):
            if self._options.policy in POLICIES:
                await self._worker.call(warm_up, self._options)
            setup = self._fabric, self._options, self._pace_slack, self.outcome.job_plans
            await self._worker.install(RoutingSession, *setup)

    async def _carry_out(self, attempt: Attempt, snapshot: Snapshot) -> None:
        try:
            reply = await self._route_unless_stopped(attempt, snapshot)
        except Exception as error:
            if isinstance(error, WorkerLostError) and self._session_has_jobs:
                return  # No job is to blame. The next attempt is made on a new worker.
            failure, now = str(error) or type(error).__name__, time.monotonic()
            log.exception("could not plan routes")
            self.queue.failed(attempt, failure, now)
            self._on_replan(Replan(snapshot, now - attempt.began_at, failed=True))
            return
        if reply is None:
            log.info("stopped planning job %r to take in later changes", attempt.newcomers[-1])
            self.queue.stopped(attempt)
            return
        job_plans = with_changes(self.outcome.job_plans, reply.changes)
        facts = reply.ideal_s, reply.slots, reply.notes
        outcome = Outcome(job_plans, attempt.jobs, *facts, _connections_in(attempt, snapshot))
        await self._store(outcome)
        self.outcome, now = outcome, time.monotonic()
        self.queue.succeeded(attempt, now)
        self._on_replan(Replan(snapshot, now - attempt.began_at, reply.changes))

    async def _route_unless_stopped(self, attempt: Attempt, snapshot: Snapshot) -> Reply | None:
        if not self._needs_router():
            return Reply({}, {}, {}, {})
        if not self._worker.has_resident:
            raise RuntimeError("the router did not start")
        known = self.outcome if self._session_has_jobs else Outcome()
        request = Request(
            frozenset(snapshot.down),
            snapshot.usable_bps,
            {
                name: None if known.jobs.get(name) is job else job
                for name, job in attempt.jobs.items()
            },
            snapshot.jobs.keys() - attempt.jobs.keys(),
            {
                name: None if known.connections.get(name) is connections else connections
                for name, connections in _connections_in(attempt, snapshot).items()
            },
            snapshot.shunned,
        )
        self._busy_since = attempt.began_at
        try:
            async with running(self._worker.call_resident(RoutingSession.replan, request)) as work:
                while not (await asyncio.wait(work, timeout=_REVIEW_S))[0]:
                    jobs, now = self._snapshots.jobs, time.monotonic()
                    if self.queue.should_stop(attempt, self.requested, jobs, now):
                        self._worker.stop()  # It may have just answered, and moved on without us.
                        return None
                reply = work[0].result()
        finally:
            self._busy_since = None
        self._session_has_jobs = True
        return reply

    async def _store(self, outcome: Outcome) -> None:
        """Routes that cannot be stored are still used, since a restart can plan them again."""
        self._is_stored = False
        with self._errors.survive("store the routes"):
            await self._stored.save(outcome.job_plans)
            self._is_stored = True


def _connections_in(attempt: Attempt, snapshot: Snapshot) -> dict[str, JobConnections]:
    return {name: each for name, each in snapshot.connections.items() if name in attempt.jobs}

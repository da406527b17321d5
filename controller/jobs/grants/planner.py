"""The shell around the cluster planner: it tells the time, stores each step, and then shows it.

A step is worked out with the job registry's lock free. It takes the lock only to be written, in one
write with the jobs' records, so neither a plain submission nor a crash can come between a grant
and the record that routes it.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, replace

from hocket.controller.background_errors import BackgroundErrors
from hocket.controller.jobs.grants.clock import WallClock
from hocket.controller.jobs.grants.placer import Placer
from hocket.controller.jobs.grants.stored import (
    ALLOCATION_PREFIX,
    SPEC_PREFIX,
    damaged_shares,
    load_ledger,
    writes_for,
)
from hocket.controller.jobs.registry import JobExistsError, JobRecord, JobRegistry
from hocket.controller.store.records import StoredRecords
from hocket.controller.tasks import run_together, wait_for_event
from hocket.controller.workers import WorkerPool
from hocket.diagnosis.incidents import Incident
from hocket.planning.cluster.events import (
    Changes,
    ClockStepped,
    Event,
    Finished,
    Placed,
    Reported,
    SharesReleased,
    Submitted,
)
from hocket.planning.cluster.inventory import Inventory
from hocket.planning.cluster.islands import Network, usable_nodes
from hocket.planning.cluster.ledger import Ledger
from hocket.planning.cluster.placing import Placement, choose_hosts, within_blocks
from hocket.planning.cluster.shares import only_renewed
from hocket.planning.cluster.speeds import SpeedMeter, pace_of
from hocket.planning.cluster.step import step
from hocket.planning.placement import Neighbours, NoRoomError
from hocket.planning.placement.block_topology import BlockTopology
from hocket.planning.scheduling.jobs import Request, Size
from hocket.planning.scheduling.scheduler import Scheduler
from hocket.topology.fabric import Fabric
from hocket.traffic.profile import Profile

_TICK_S = 0.5
_STOP_POLL_S = 0.05
_UNWATCHED_S = 0.5
"""A watcher opens its stream anew now and then, so a shorter absence means nothing."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Decision:
    """A step that has been worked out, and not yet stored."""

    events: tuple[Event, ...]
    network: Network
    ledger: Ledger
    changes: Changes
    writes: dict[str, str | None]


class Planner:
    def __init__(
        self,
        inventory: Inventory,
        registry: JobRegistry,
        stored: StoredRecords,
        out_of_service: Callable[[], Collection[str]],
        fabric: Callable[[], Fabric],
        neighbours: Callable[[], tuple[Fabric, Neighbours]],
        workers: WorkerPool,
        errors: BackgroundErrors,
        blocks: Callable[[], BlockTopology] = BlockTopology,
    ) -> None:
        self.blocks = blocks
        """Gives the batch scheduler's rule on which servers may run one job."""
        self.stopping: dict[tuple[str, str], float] = {}
        """The name and nonce of each job that is being stopped, and when its time is up."""
        self.ledger = load_ledger(stored, inventory)
        """The ledger as it is stored. It is replaced, and never changed."""
        self.stranded = {
            name
            for name, record in registry.records.items()
            if record.scheduled and name not in self.ledger.specs
        }
        """The scheduled jobs whose grants were lost to damage. They keep their hosts."""
        self._registry = registry
        self._stored = stored
        self._out_of_service = out_of_service
        self._live_fabric = fabric
        self._fabric: Fabric | None = None
        self._neighbours = neighbours
        self._workers = workers
        self._errors = errors
        self._clock = WallClock(self.ledger.scheduler.now)
        self._placer = Placer(self._place, errors)
        self._turn = asyncio.Lock()
        self._woken = asyncio.Event()
        self._reports: dict[str, Reported] = {}
        self._meters: dict[int, SpeedMeter] = {}
        self._watchers: dict[str, set[asyncio.Event]] = {}
        self._planned_on: Network | None = None

    def wake(self) -> None:
        """A job or a link has changed."""
        self._woken.set()

    async def run(self) -> None:
        await run_together(self._keep_up(), self._placer.run())

    async def schedule(self, record: JobRecord, request: Submitted) -> float | None:
        """Admit a job or refuse it. With no promise, this returns the `within_s` that gets one."""
        return (await self._change(request, record)).offer_s

    async def tell(self, event: Event) -> Changes:
        """Take one step, and return once it is stored."""
        return await self._change(event, None)

    async def report(self, report: Reported) -> None:
        """Plain progress is only a measurement, so it waits to be stored with the next step."""
        held = self.ledger.allocations.get(report.job)
        if held and held.generation == report.generation:
            steps = self.ledger.specs[report.job].steps
            if report.released or report.steps_done >= steps:
                await self.tell(report)
                return
            meter = self._meters.setdefault(held.generation, SpeedMeter())
            rate = meter.measure(report.steps_done, time.monotonic(), steps / held.size.steps_per_s)
            self._reports[report.job] = replace(report, steps_per_s=rate)

    @asynccontextmanager
    async def stopped(self, record: JobRecord) -> AsyncIterator[None]:
        """The block runs once the job has left its hosts, or has nobody to hear, or is too late."""
        name, key = record.job.name, (record.job.name, record.nonce)
        held, watched_at = self.ledger.allocations.get(name), time.monotonic()
        free_by = self.stopping.setdefault(key, time.time() + self.ledger.inventory.checkpoint_s)
        self._announce([name])
        try:
            while held and time.time() < free_by and time.monotonic() - watched_at < _UNWATCHED_S:
                await asyncio.sleep(_STOP_POLL_S)
                now = self.ledger.allocations.get(name)
                held = now if now and now.generation == held.generation else None
                watched_at = time.monotonic() if name in self._watchers else watched_at
            yield
        finally:
            self.stopping.pop(key, None)
            self._announce([name])

    async def wait_until_placed(self, name: str) -> None:
        """Wait while hosts are being chosen for a job."""
        await self._placer.wait_for(name)

    def is_repeat(self, name: str, digest: str | None) -> bool:
        """Whether this very request has been accepted before."""
        existing = self._registry.records.get(name)
        if existing and (existing.submission != digest or not existing.scheduled):
            raise JobExistsError(f"another job is named {name!r}; finish it first")
        return existing is not None

    @contextmanager
    def watching(self, name: str) -> Iterator[asyncio.Event]:
        """The event is set when the job's grant changes."""
        changed = asyncio.Event()
        self._watchers.setdefault(name, set()).add(changed)
        try:
            yield changed
        finally:
            self._watchers[name].remove(changed)
            if not self._watchers[name]:
                del self._watchers[name]

    def leases(self) -> Mapping[str, float]:
        """How long each job that holds GPUs may be silent, in seconds."""
        return {name: self.ledger.specs[name].lease_s for name in self.ledger.allocations}

    def network(self) -> Network:
        inventory = self.ledger.inventory
        if not inventory.nodes:
            return Network()
        live, known = self._live_fabric(), self._fabric
        # The fabric stays one object until a link changes, so its islands are found only once.
        if not known or (known.down, known.links) != (live.down, live.links):
            self._fabric = live
        taken = [
            record.job.hosts
            for record in self._registry.records.values()
            if not record.scheduled or record.job.name in self.stranded
        ]
        shared = {
            node for node, _ in damaged_shares(self._stored).values()
        } & inventory.nodes.keys()
        return Network(
            frozenset(self._out_of_service()).union(
                *taken,
                self._registry.hosts_of_damaged() - self._granted_to_damaged(),
                *(inventory.nodes[node].hosts for node in shared),
            ),
            self._fabric,
        )

    def usable_nodes(self) -> Mapping[str, str]:
        return usable_nodes(self.ledger.inventory, self.network())

    def off_limits(self, wanted: Collection[str]) -> set[str]:
        """The hosts that a plain job may not have. It is refused if it names one in `wanted`."""
        ledger, inventory = self.ledger, self.ledger.inventory
        granted = {host for held in ledger.allocations.values() for host in held.hosts}
        if wanted and granted.isdisjoint(wanted) and not inventory.nodes_under(wanted):
            return set()  # It names all its hosts, and none of them is the planner's.
        lendable = ledger.lendable(self.usable_nodes(), inventory.nodes_under(wanted))
        kept = {*inventory.node_of, *granted}.difference(
            *(inventory.nodes[node].hosts for node in lendable)
        )
        if taken := [host for host in wanted if host in kept]:
            raise NoRoomError(f"the GPUs of {taken[0]!r} are in use, promised or out of reach")
        return kept

    def incidents(self) -> Iterator[Incident]:
        for name in sorted(self.ledger.broken_promises):
            yield Incident.of_job("deadline_lost", name, self._why_unpromised(name))
        for name in sorted(self.stranded):
            state = (
                "has no readable grant, so it keeps the hosts that it has and gets no others; "
                "finish it, and schedule it again"
            )
            yield Incident.of_job("grant_lost", name, state)
        if left_out := self.ledger.inventory.left_out:
            summary = (
                f"the cluster file lists {len(left_out)} hosts that have no GPUs on the back end "
                f"and are never granted, such as {left_out[0]!r}"
            )
            yield Incident("hosts_unusable", "cluster", summary, hosts=tuple(left_out))

    def _why_unpromised(self, name: str) -> str:
        ledger, cause = self.ledger, "it has lost GPUs or time"
        held = ledger.allocations.get(name)
        if held and (share := pace_of(ledger.paces.get(name, ()), held.size)) < 1:
            cause = f"it was measured at {share:.0%} of the speed that it was booked at"
        missed = ", which has passed" * (ledger.scheduler.jobs[name].due < time.time())
        return f"is no longer promised its deadline{missed}: {cause}"

    async def _keep_up(self) -> None:
        if self.ledger.inventory.nodes:
            await asyncio.to_thread(_warm_up)
        while True:
            with self._errors.survive("plan the cluster"):
                if self._is_due():
                    await self._change(None, None)
            until_s = self.ledger.next_change() - self._clock.read()[0]
            await wait_for_event(self._woken, until_s if 0 < until_s < _TICK_S else _TICK_S)

    def _is_due(self) -> bool:
        now, step_s = self._clock.read()
        return bool(
            step_s
            or self._reports
            or self.ledger.next_change() <= now
            or self._finished()
            or self._planned_on != self.network()
        )

    def _granted_to_damaged(self) -> set[str]:
        held = (self.ledger.allocations.get(name) for name in self._registry.damaged())
        return {host for each in held if each for host in each.hosts}

    def _finished(self) -> list[str]:
        """The planner's jobs that the registry has ended."""
        records, damaged = self._registry.records, self._registry.damaged()
        return [
            name
            for name in (*self.ledger.specs, *self.stranded)
            if name not in damaged and not (name in records and records[name].scheduled)
        ]

    async def _place(self, placement: Placement) -> None:
        hosts = await self._workers.call(
            choose_hosts, within_blocks(placement, self.blocks()), *self._neighbours()
        )
        await self.tell(Placed(placement, hosts))

    async def _change(self, event: Event | None, newcomer: JobRecord | None) -> Changes:
        def is_repeat() -> bool:
            return bool(newcomer and self.is_repeat(newcomer.job.name, newcomer.submission))

        async def commit(decision: _Decision) -> Changes:
            if is_repeat():
                return Changes()
            if decision.network != self.network():  # A plain job or a failure came between.
                decision = await self._decide(event)
            await self._registry.commit(self._records_after(decision, newcomer), decision.writes)
            return self._adopt(decision)

        async def take_turn() -> Changes:
            now, step_s = self._clock.read()
            if event and not step_s and only_renewed(self.ledger, event, now) is not None:
                return await self._renew(event, now)
            if is_repeat():
                return Changes()
            decision = await self._decide(event)
            return await self._registry.exclusively(lambda: commit(decision))

        # A caller that hangs up leaves the queue. A step that has begun is finished, since the
        # store and the memory must not be left apart.
        await self._turn.acquire()
        turn = asyncio.create_task(take_turn())
        turn.add_done_callback(lambda _: self._turn.release())
        return await asyncio.shield(turn)

    async def _renew(self, event: Event, now: float) -> Changes:
        """A renewal takes no new GPU and changes no job, so it needs nothing of the registry."""
        ledger, changes = step(self.ledger, event, Network(), now)
        await self._stored.write(writes_for(self.ledger, ledger))
        self.ledger = ledger
        return changes

    async def _decide(self, event: Event | None) -> _Decision:
        before, network, (now, step_s) = self.ledger, self.network(), self._clock.read()
        finished = self._finished()
        events = (
            *([ClockStepped(step_s)] if step_s else []),
            *map(Finished, finished),
            *self._reports.values(),
            *([event] if event else []),
        )
        released = event.names if isinstance(event, SharesReleased) else ()
        dropped = [
            key for key, (_, name) in damaged_shares(self._stored).items() if name in released
        ]
        for name in self.stranded.intersection(finished):
            dropped += SPEC_PREFIX + name, ALLOCATION_PREFIX + name

        def work() -> _Decision:
            after, changes = step(before, events, network, now)
            writes = dict.fromkeys(dropped) | writes_for(before, after)
            return _Decision(events, network, after, changes, writes)

        return await asyncio.to_thread(work)

    def _records_after(
        self, decision: _Decision, newcomer: JobRecord | None
    ) -> dict[str, JobRecord | None]:
        records = [self._registry.records.get(name) for name in decision.changes.moved]
        if newcomer and newcomer.job.name in decision.ledger.specs:
            records.append(newcomer)
        return {
            record.job.name: _as_granted(record, decision.ledger)
            for record in records
            if record and record.scheduled
        }

    def _adopt(self, decision: _Decision) -> Changes:
        changes, broken_before = decision.changes, self.ledger.broken_promises
        self.ledger, self._planned_on = decision.ledger, decision.network
        for event in decision.events:
            if isinstance(event, ClockStepped):
                self._clock.accept(event.seconds)
                log.warning("the clock was stepped by %+.1f s; deadlines follow it", event.seconds)
            elif isinstance(event, Finished):
                self.stranded.discard(event.job)
            elif isinstance(event, Reported) and self._reports.get(event.job) is event:
                del self._reports[event.job]
        for name in self.ledger.broken_promises - broken_before:
            log.warning("job %r is no longer promised its deadline", name, extra={"job": name})
        self._announce(changes.regranted | (self._watchers.keys() - self.ledger.specs.keys()))
        generations = {held.generation for held in self.ledger.allocations.values()}
        self._meters = {key: each for key, each in self._meters.items() if key in generations}
        if changes.placements is not None:
            self._placer.aim(changes.placements)
        self.wake()
        return changes

    def _announce(self, jobs: Iterable[str]) -> None:
        for name in jobs:
            for changed in self._watchers.get(name, ()):
                changed.set()


def _warm_up() -> None:
    """Load the scheduler's kernels now, so that the first job's time is not spent on it."""
    scheduler = Scheduler({"gpu": 1})
    scheduler.submit(Request("job", 1.0, (Size("gpu", 1, 1.0),), 2.0), 0.0)
    scheduler.allocate(0.0)


def _as_granted(record: JobRecord, ledger: Ledger) -> JobRecord | None:
    """A job's record on the hosts that it now holds, or None if it has made all its steps."""
    name = record.job.name
    if name not in ledger.specs:
        return None
    hosts: tuple[str, ...] = ()
    profile = Profile(1, ())
    if held := ledger.allocations.get(name):
        hosts, profile = held.hosts, ledger.specs[name].configuration_of(held.size).profile_by_gpu()
    job = replace(record.job, hosts=hosts, profile=profile)
    return replace(
        record, job=job, source="declared" if profile.phases else "none", has_agents=False
    )

"""The live planner. Each change is worked out off the event loop, stored, and only then shown.

Changes take the job registry's lock, and are written together with the jobs' records. So neither a
plain submission nor a crash can come between a grant and the record that routes it.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TypeVar

from hocket.controller.background_errors import BackgroundErrors
from hocket.controller.jobs.grants.inventory import Inventory
from hocket.controller.jobs.grants.ledger import Ledger
from hocket.controller.jobs.grants.placing import Placer
from hocket.controller.jobs.grants.specs import Spec
from hocket.controller.jobs.grants.stored import ledger_from, writes_for
from hocket.controller.jobs.registry import JobExistsError, JobRecord, JobRegistry
from hocket.controller.store.records import StoredRecords
from hocket.controller.tasks import wait_for_event
from hocket.controller.workers import WorkerPool
from hocket.planning.placement import Neighbours, NoRoomError, place
from hocket.planning.scheduling.jobs import Request, Size
from hocket.planning.scheduling.scheduler import Scheduler
from hocket.topology.fabric import Fabric
from hocket.traffic.profile import Profile

_TICK_S = 0.5

T = TypeVar("T")
Step = Callable[[Ledger, Collection[str], float], T]
"""Changes a copy of the ledger, given the available hosts and the time."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Report:
    generation: int
    steps_done: float
    released: bool


class Planner:
    def __init__(
        self,
        inventory: Inventory,
        fabric: Fabric,
        registry: JobRegistry,
        stored: StoredRecords,
        is_in_service: Callable[[str], bool],
        neighbours: Callable[[], tuple[Fabric, Neighbours]],
        workers: WorkerPool,
        errors: BackgroundErrors,
    ) -> None:
        self.ledger = ledger_from(stored.found, inventory)
        """Replaced, never changed."""
        self._fabric, self._registry, self._errors = fabric, registry, errors
        self._is_in_service, self._neighbours = is_in_service, neighbours
        self._woken = asyncio.Event()
        self._reports: dict[str, Report] = {}
        self._watchers: dict[str, set[asyncio.Event]] = {}
        self._settled_on: set[str] | None = None

    def wake(self) -> None:
        """A job or a link has changed."""
        self._woken.set()

    async def run(self) -> None:
        if self.ledger.inventory.hosts:
            await self._registry.exclusively(lambda: asyncio.to_thread(self._warm_up))
        while True:
            with self._errors.survive("plan the cluster"):
                if self._is_due():
                    await self.change(lambda *_: None)
            until_s = self.ledger.next_change() - time.time()
            await wait_for_event(self._woken, until_s if 0 < until_s < _TICK_S else _TICK_S)

    async def schedule(
        self, record: JobRecord, spec: Spec, within_s: float | None, standby: bool
    ) -> float | None:
        """As `Ledger.admit`. A job that is accepted is in the registry when this returns."""
        name = record.job.name

        def admit(ledger: Ledger, _: Collection[str], now: float) -> float | None:
            return ledger.admit(name, spec, within_s, standby, now)

        async def transact() -> float | None:
            return (
                None
                if self.is_repeat(name, record.submission)
                else await self._change(admit, record)
            )

        return await self._registry.exclusively(transact)

    def is_repeat(self, name: str, digest: str | None) -> bool:
        existing = self._registry.records.get(name)
        if existing and (existing.submission != digest or not existing.scheduled):
            raise JobExistsError(f"another job is named {name!r}; finish it first")
        return existing is not None

    async def change(self, step: Step[T]) -> T:
        return await self._registry.exclusively(lambda: self._change(step))

    async def report(self, name: str, report: Report) -> None:
        """Plain progress is only a measurement, so it waits to be stored with the next change."""
        holding = self.ledger.holdings.get(name)
        if holding and holding.generation == report.generation:
            if report.released or report.steps_done >= self.ledger.specs[name].steps:
                facts = report.generation, report.steps_done, report.released
                await self.change(lambda ledger, _, now: ledger.report(name, *facts, now))
            else:
                self._reports[name] = report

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

    def off_limits(self, wanted: Collection[str]) -> set[str]:
        """Hosts that a plain job may not have. It is refused if it names one in `wanted`."""
        ledger, available = self.ledger, self.available()
        granted = {host for holding in ledger.holdings.values() for host in holding.hosts}
        kept = {*ledger.inventory.hosts, *granted} - {*ledger.lendable(available, set(wanted))}
        if taken := [host for host in wanted if host in kept]:
            raise NoRoomError(f"the GPUs of {taken[0]!r} are in use, promised or out of reach")
        return kept

    def available(self) -> set[str]:
        """The inventory's hosts that are up, and that no job runs on but the planner's own."""
        up = set(filter(self._is_in_service, self.ledger.inventory.hosts))
        plain = (record for record in self._registry.records.values() if not record.scheduled)
        return up and up.difference(*(record.job.hosts for record in plain))

    def _is_due(self) -> bool:
        ledger = self.ledger
        scheduled = {name for name, record in self._registry.records.items() if record.scheduled}
        in_use = bool(ledger.inventory.hosts or ledger.specs or ledger.shares or scheduled)
        return in_use and bool(
            self._reports
            or ledger.next_change() <= time.time()
            or scheduled != ledger.specs.keys()
            or self._settled_on != self.available()
        )

    def leases(self) -> dict[str, float]:
        return {name: self.ledger.specs[name].lease_s for name in self.ledger.holdings}

    async def _change(self, step: Step[T], newcomer: JobRecord | None = None) -> T:
        before, now = self.ledger, time.time()
        records = {
            name: record for name, record in self._registry.records.items() if record.scheduled
        }
        reports, available = dict(self._reports), self.available()
        placer = Placer(*self._neighbours())

        def work() -> tuple[Ledger, T, dict[str, str | None]]:
            ledger = before.copy()
            for name in sorted(before.specs.keys() - records.keys()):
                ledger.end(name, now)
            for name, report in reports.items():
                ledger.report(name, report.generation, report.steps_done, False, now)
            ledger.take_stock(available, now)
            result = step(ledger, available, now)
            ledger.settle(available, placer, now)
            return ledger, result, writes_for(before, ledger)

        after, result, writes = await asyncio.to_thread(work)
        if newcomer and newcomer.job.name in after.specs:
            records[newcomer.job.name] = newcomer
        changed = {name for name in records if _terms(before, name) != _terms(after, name)}
        moved = {
            name: _as_granted(record, after)
            for name, record in records.items()
            if record is newcomer
            or name not in after.specs
            or _generation(before, name) != _generation(after, name)
        }
        await self._registry.commit(moved, writes)
        self.ledger, self._settled_on = after, available
        self._reports = {n: r for n, r in self._reports.items() if r is not reports.get(n)}
        for name in changed | (self._watchers.keys() - after.specs.keys()) | moved.keys():
            for event in self._watchers.get(name, ()):
                event.set()
        self.wake()
        return result

    def _warm_up(self) -> None:
        """Compile now, so that the first job's time is not spent on it."""
        scheduler = Scheduler({"gpu": 1})
        scheduler.submit(Request("job", 1.0, (Size("gpu", 1, 1.0),), 2.0), 0.0)
        scheduler.allocate(0.0)
        place(self._fabric, Profile(min(2, len(self._fabric.hosts)), ()))


def _terms(ledger: Ledger, name: str) -> object:
    return ledger.holdings.get(name), name in ledger.scheduler.reservations


def _generation(ledger: Ledger, name: str) -> int:
    return ledger.holdings[name].generation if name in ledger.holdings else 0


def _as_granted(record: JobRecord, ledger: Ledger) -> JobRecord | None:
    name = record.job.name
    if name not in ledger.specs:
        return None
    hosts: tuple[str, ...] = ()
    profile = Profile(1, ())
    if holding := ledger.holdings.get(name):
        hosts, profile = holding.hosts, ledger.specs[name].variant_of(holding.size).profile_by_gpu()
    job = replace(record.job, hosts=hosts, profile=profile)
    return replace(
        record, job=job, source="declared" if profile.phases else "none", has_agents=False
    )

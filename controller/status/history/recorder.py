"""The event loop's part of keeping history: it notes what happens, and a process writes it down."""

import asyncio
import time
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from hocket.controller.background_errors import BackgroundErrors
from hocket.controller.jobs.progress import JobProgress
from hocket.controller.jobs.registry import JobRecord
from hocket.controller.network.links import LinkHealth
from hocket.controller.network.outcome import Outcome
from hocket.controller.settings import Settings
from hocket.controller.status.history.database import Retention
from hocket.controller.status.history.entries import (
    Entry,
    Faults,
    JobEnded,
    JobSeen,
    LinkFault,
    OpenIncidents,
    Readings,
    Reports,
    Routed,
    RoutedJob,
)
from hocket.controller.status.history.writer import Opening, Writer, Written
from hocket.controller.status.path_knowledge import CAVEATS, paths_under
from hocket.controller.tasks import gently, running, wait_for_event
from hocket.controller.telemetry.load import LoadWatch
from hocket.controller.telemetry.ports import PortMeter
from hocket.controller.workers import Worker
from hocket.diagnosis.incidents import GREY_KINDS, RANK_KINDS, Incident
from hocket.formats.units import format_bytes
from hocket.topology.fabric import Fabric

_WRITE_EVERY_S = 1.0
_LONGEST_WRITE_S = 300.0
_LAST_WRITE_S = 1.0
_CLOCK_STEP_S = 5.0


@dataclass(frozen=True)
class Sources:
    """The stages that the recorder reads."""

    records: Mapping[str, JobRecord]
    progress: JobProgress
    links: LinkHealth
    load: LoadWatch
    meter: PortMeter
    outcome: Callable[[], Outcome]
    incidents: Callable[[], list[Incident]]


class _Replanned(NamedTuple):
    """An outcome never changes, so it is compared with the one before only when it is written."""

    at: float
    outcome: Outcome
    reason: str
    failed: bool = False


@dataclass(eq=False)
class Recorder:
    """The `on_...` methods only append to a list. A failure costs a gap, and is an incident."""

    _fabric: Fabric
    _settings: Settings
    _sources: Sources
    _worker: Worker
    _errors: BackgroundErrors

    def __post_init__(self) -> None:
        self.written = Written()
        self._stopping = asyncio.Event()
        self._incidents: set[tuple[str, tuple[str, ...], bool]] = set()
        self._reported: dict[str, Incident] = {}
        self._sample_due = self._offset_s = 0.0
        self._opening: Opening | None = None
        """What the present spell began with. Nothing is noted while there is none."""
        self._pending: list[Entry | _Replanned] = []
        self._outcome = Outcome()
        self._sent: dict[str, RoutedJob] = {}

    def incidents(self) -> Iterator[Incident]:
        if not self.written.fits:
            size = format_bytes(self._settings.history_size)
            full = f"the history holds only the present, which is larger than --history-size {size}"
            yield Incident("history_full", "history", full)

    def on_job(self, name: str, before: JobRecord | None, after: JobRecord | None) -> None:
        """Call it before the other stages forget a job that has ended."""
        is_same = before and after and before.nonce == after.nonce
        if before and not is_same:
            self._note(JobEnded(self._now(), name, self._sources.progress.pace(name)))
        gpus = _gpus_held(before) if before and is_same else None
        if after and _gpus_held(after) != gpus:
            self._note(JobSeen(self._now(), name, after.nonce, _gpus_held(after)))

    def on_links(self) -> None:
        self._note(Faults(self._now(), self._faults()))

    def on_incidents(self, begun_or_ended: Sequence[Incident]) -> None:
        self._note(Reports(begun_or_ended))

    def on_replan(self, reason: str, failed: bool = False) -> None:
        self._outcome = self._sources.outcome()
        self._note(_Replanned(self._now(), self._outcome, reason, failed))

    async def run(self) -> None:
        path = self._settings.history_path
        if path is None:
            await self._stopping.wait()
            return
        self._begin_spell(path)
        async with running(self._write_until_stopped(path)) as work:
            try:
                await asyncio.wait(work)
            finally:
                self._stopping.set()
                if self._worker.has_resident:
                    await asyncio.wait(work, timeout=_LAST_WRITE_S)

    def _begin_spell(self, path: Path) -> None:
        """Start from the whole present, and with the wall clock as it now stands."""
        settings = self._settings
        self._offset_s, self._pending, self._sent = time.time() - time.monotonic(), [], {}
        self._sample_due = at = self._now()
        self._incidents, self._reported = set(), {}
        retention = Retention(path, settings.history_for, settings.history_size)
        interval_s, caveat = settings.history_interval, CAVEATS[paths_under(settings)]
        self._opening = Opening(retention, self._fabric, interval_s, caveat, at)
        for name, record in self._sources.records.items():
            self._note(JobSeen(at, name, record.nonce, _gpus_held(record)))
        self._note(Faults(at, self._faults()))
        self.on_replan("")

    def _faults(self) -> dict[int, LinkFault]:
        down, usable_bps = self._sources.links.down, self._sources.links.usable_bps
        slow_bps = self._sources.load.slow_bps
        return {
            link: LinkFault(down.get(link), usable_bps.get(link), slow_bps.get(link))
            for link in down.keys() | usable_bps.keys()
        }

    def _now(self) -> float:
        """Within a spell time never steps, whatever is done to the wall clock."""
        return time.monotonic() + self._offset_s

    def _note(self, entry: Entry | _Replanned) -> None:
        if self._opening:
            self._pending.append(entry)

    async def _write_until_stopped(self, path: Path) -> None:
        while True:
            goes_on, rest_s = False, self._settings.history_interval
            with self._errors.survive(f"keep history in {path}"):
                async with running(self._write()) as work:
                    if not (await asyncio.wait(work, timeout=_LONGEST_WRITE_S))[0]:
                        raise TimeoutError(f"a write took over {_LONGEST_WRITE_S:.0f} s")
                    goes_on, rest_s = work[0].result(), 0.0
            if not goes_on:
                self._worker.stop()
                self._begin_spell(path)
                if await wait_for_event(self._stopping, rest_s):
                    return

    async def _write(self) -> bool:
        """Wait for a turn, and write what has gathered. Says whether the spell goes on."""
        if not self._worker.has_resident:
            await self._worker.install(Writer, self._opening)
        wait_s = min(_WRITE_EVERY_S, max(0.0, self._sample_due - self._now()))
        if await wait_for_event(self._stopping, wait_s):
            self._stopping.set()
        is_last = self._stopping.is_set() or abs(time.time() - self._now()) > _CLOCK_STEP_S
        if self._sources.outcome() is not self._outcome:
            self.on_replan("probes showed other paths")
        self._note_incidents()
        is_sampled = is_last or self._now() >= self._sample_due
        self._note_reports(is_sampled)
        if is_sampled:
            self._sample_due = self._now() + self._settings.history_interval
            self._note(await self._readings())
        pending, self._pending, now = self._pending, [], self._now()
        entries = [await self._routed(e) if isinstance(e, _Replanned) else e for e in pending]
        if entries:
            self.written = await self._worker.call_resident(Writer.write, entries, now, is_last)
        return not is_last

    async def _routed(self, replanned: _Replanned) -> Routed:
        outcome, sent = replanned.outcome, self._sent
        changed: dict[str, RoutedJob | None] = dict.fromkeys(sent.keys() - outcome.jobs.keys())
        self._sent = {}
        async for name, job in gently(outcome.jobs.items()):
            facts = outcome.slots.get(name), outcome.ideal_s.get(name), outcome.notes.get(name)
            old, new = sent.get(name), RoutedJob(job, outcome.routes_of(name), *facts)
            if not (old and old.job is job and old.routes is new.routes and old[2:] == facts):
                changed[name] = new
            self._sent[name] = new
        return Routed(replanned.at, changed, replanned.reason, replanned.failed)

    async def _readings(self) -> Readings:
        sources, counters = self._sources, array("d")
        paces = {name: sources.progress.pace(name) async for name in gently(list(sources.records))}
        at, now = self._now(), time.monotonic()
        async for channel in gently(list(sources.meter.latest)):
            read_at, total_bytes = sources.meter.latest[channel]
            counters.extend((channel, now - read_at, total_bytes))
        background_bps = dict(sources.load.background_bps)
        return Readings(at, paces, counters.tobytes(), sources.meter.stale_after_s, background_bps)

    def _note_incidents(self) -> None:
        """A summary changes with every measurement, and only its first wording is kept."""
        kept = [
            each for each in self._sources.incidents() if each.kind in (*GREY_KINDS, *RANK_KINDS)
        ]
        if (keys := {(each.id, each.jobs, each.is_avoided) for each in kept}) != self._incidents:
            self._incidents = keys
            self._note(OpenIncidents(self._now(), kept))

    def _note_reports(self, is_sampled: bool) -> None:
        """A new action is written at once. Evidence and costs wait for a sample, or for the end."""
        before, self._reported, changed = self._reported, {}, []
        for incident in self._sources.incidents():
            old = before.get(incident.key)
            if not old or old.action != incident.action or (is_sampled and old != incident):
                changed.append(old := incident)
            self._reported[incident.key] = old
        if changed:
            self._note(Reports(changed))


def _gpus_held(record: JobRecord) -> int:
    return 0 if record.scheduled and not record.job.hosts else record.job.profile.ranks

"""Whether each job is still making progress, and so whether its last iteration time still holds."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from hocket.controller.jobs.registry import JobRecord, JobRegistry
from hocket.controller.jobs.sessions import AgentSessions
from hocket.controller.tasks import gently
from hocket.diagnosis.incidents import Incident
from hocket.traffic.job import Job

SHORTEST_STALL_S = 10.0
ITERATIONS_MISSED = 5
_SWEEP_S = 1.0
_REPORTING_S = 2.0

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Signs:
    """What can be seen of a job at one moment."""

    period_s: float | None
    """The last measured iteration time, or else the ideal one."""
    last_step_at: float | None = None
    has_agents: bool = False
    """Whether any agent is connected. Steps are then the only sign that counts."""
    is_sending: bool | None = None
    """Whether its hosts' ports carry traffic, or None where their counters are not known."""
    ran_before: bool = False
    """Whether its profile came from watching it, perhaps by an earlier leader."""


@dataclass(frozen=True)
class Progress:
    """When a job was last seen to work, and what follows from that."""

    seen_at: float | None = None
    stalled_s: float | None = None
    """How long it has done nothing, if that is long enough to call it stalled."""
    is_measured: bool = True
    """Whether the source of its iteration time is still there to be read."""


def progress_of(before: Progress, signs: Signs, now: float) -> Progress:
    """A job that never began is not stalled, and nor is one that cannot be watched."""
    patience_s = max(SHORTEST_STALL_S, ITERATIONS_MISSED * (signs.period_s or 0.0))
    sightings = [at for at in (before.seen_at, signs.last_step_at) if at is not None]
    if signs.last_step_at is None and not signs.has_agents and signs.is_sending is None:
        return Progress(now if sightings else None, is_measured=False)
    if (signs.is_sending and not signs.has_agents) or (signs.ran_before and not sightings):
        sightings.append(now)
    seen_at = max(sightings, default=None)
    # With no period at all, a long iteration could not be told from a stop.
    if seen_at is not None and signs.period_s and now - seen_at > patience_s:
        return Progress(seen_at, now - seen_at, is_measured=False)
    stepping = signs.last_step_at is None or now - signs.last_step_at <= patience_s
    return Progress(seen_at, is_measured=stepping)


class JobProgress:
    """The jobs' iteration times, from their agents or else from counters, and their stalls."""

    def __init__(
        self,
        registry: JobRegistry,
        sessions: AgentSessions,
        counted_s: Callable[[str], float | None],
        ideal_s: Callable[[str], float | None],
        is_sending: Callable[[Job], bool | None],
    ) -> None:
        self._records = registry.records
        self._sessions = sessions.by_job
        self._counted_s = counted_s
        self._ideal_s = ideal_s
        self._is_sending = is_sending
        self._progress: dict[str, Progress] = {}

    def period_s(self, job: str) -> float | None:
        """A job's measured iteration time. It is unknown once the measurements have stopped."""
        return self._last_period_s(job) if self._progress.get(job, Progress()).is_measured else None

    def current_period_s(self, job: str) -> float | None:
        """The same, but unknown as soon as a step is overdue, as when the job evaluates."""
        period_s, session = self.period_s(job), self._sessions.get(job)
        if not (period_s and session and session.last_step_at):
            return None
        overdue = time.monotonic() - session.last_step_at > 1.5 * period_s + _REPORTING_S
        return None if overdue else period_s

    def stalled_s(self, job: str) -> float | None:
        return self._progress.get(job, Progress()).stalled_s

    def incidents(self) -> Iterator[Incident]:
        for name, progress in self._progress.items():
            if progress.stalled_s:
                state = f"is stalled: {self._evidence(name)} for {progress.stalled_s:.0f} s"
                yield Incident.of_job("job_stalled", name, state)

    def see_change(self, name: str, before: JobRecord | None, after: JobRecord | None) -> None:
        """A job that has ended or has been given other hosts starts afresh."""
        if not before or not after or before.job.hosts != after.job.hosts:
            self._progress.pop(name, None)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_S)
            await self.review(time.monotonic())

    async def review(self, now: float) -> None:
        async for name in gently(list(self._records)):
            if record := self._records.get(name):
                before = self._progress.get(name, Progress())
                after = self._progress[name] = progress_of(before, self._signs(record), now)
                if after.stalled_s and not before.stalled_s:
                    log.warning("job %r is stalled", name, extra={"job": name})

    def _signs(self, record: JobRecord) -> Signs:
        name = record.job.name
        session = self._sessions.get(name)
        has_agents = bool(session and session.connected)
        return Signs(
            period_s=self._last_period_s(name) or self._ideal_s(name),
            last_step_at=session.last_step_at if session else None,
            has_agents=has_agents,
            is_sending=None if has_agents else self._is_sending(record.job),
            ran_before=record.source in ("learned", "counters"),
        )

    def _last_period_s(self, job: str) -> float | None:
        session = self._sessions.get(job)
        return (session.learner.period_s if session else None) or self._counted_s(job)

    def _evidence(self, job: str) -> str:
        has_agents = self._records[job].has_agents
        return "it has reported no step" if has_agents else "its hosts have sent nothing"

"""Whether each job is still making progress, and so whether its last iteration time still holds."""

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from hocket.controller.jobs.registry import JobRecord
from hocket.controller.jobs.sessions import JobSession
from hocket.controller.tasks import gently
from hocket.diagnosis.incidents import Incident
from hocket.diagnosis.lost_time import Pace
from hocket.diagnosis.stalls import Progress, Signs, progress_of
from hocket.diagnosis.stragglers import Stragglers
from hocket.traffic.job import Job

OWN_PAUSE_S = 2.0
"""A sweep that comes this much too late shows that the daemon itself stood still."""

_SWEEP_S = 1.0
_REPORTING_S = 2.0


@dataclass(eq=False)
class JobProgress:
    """The jobs' iteration times, from their agents or else from counters, and their stalls."""

    _records: Mapping[str, JobRecord]
    _sessions: Mapping[str, JobSession]
    _counted_s: Callable[[str], float | None]
    _ideal_s: Callable[[str], float | None]
    _is_sending: Callable[[Job], bool | None]
    _is_explained: Callable[[str], bool] = lambda job: False
    """Whether another incident already says why a job has stopped."""
    _progress: dict[str, Progress] = field(default_factory=dict)

    def period_s(self, job: str) -> float | None:
        """A job's mean iteration time. It is unknown once the measurements have stopped."""
        usual_s, session = self.usual_period_s(job), self._sessions.get(job)
        return (session.stragglers.mean_s if session and usual_s else None) or usual_s

    def usual_period_s(self, job: str) -> float | None:
        """The median of its last few iterations, which follows a change at once."""
        return self._last_period_s(job) if self._progress.get(job, Progress()).is_measured else None

    def current_period_s(self, job: str) -> float | None:
        """The mean, but unknown as soon as a step is overdue, as when the job evaluates."""
        period_s, session = self.period_s(job), self._sessions.get(job)
        if not (period_s and session and session.last_step_at):
            return None
        overdue = time.monotonic() - session.last_step_at > 1.5 * period_s + _REPORTING_S
        return None if overdue else period_s

    def pace(self, job: str) -> Pace:
        measured_s, session = self.period_s(job), self._sessions.get(job)
        hosts = session.stragglers if session and measured_s else Stragglers()
        return Pace(measured_s, self.stalled_s(job), hosts.compute_s, hosts.delays)

    def stalled_s(self, job: str) -> float | None:
        return self._progress.get(job, Progress()).stalled_s

    def _has_failed(self, job: str) -> bool:
        """Whether it crashed and all its ranks have gone, so that nothing is left to stall."""
        session = self._sessions.get(job)
        return bool(session and len(session.exits) == session.ranks and self._is_explained(job))

    def incidents(self) -> Iterator[Incident]:
        for name, progress in self._progress.items():
            if progress.stalled_s and not self._is_explained(name):
                state = f"is stalled: {self._evidence(name)} for {progress.stalled_s:.0f} s"
                yield Incident.of_job("job_stalled", name, state)

    def on_change(self, name: str, before: JobRecord | None, after: JobRecord | None) -> None:
        """A job that has ended or has been given other hosts starts afresh."""
        if not before or not after or before.job.hosts != after.job.hosts:
            self._progress.pop(name, None)

    async def run(self) -> None:
        before = time.monotonic()
        while True:
            await asyncio.sleep(_SWEEP_S)
            now = time.monotonic()
            if (late_s := now - before - _SWEEP_S) > OWN_PAUSE_S:
                self.excuse(late_s)
            await self.review(before := now)

    def excuse(self, paused_s: float) -> None:
        """The daemon itself was paused and heard nobody, so that time counts against no job."""
        for name, progress in self._progress.items():
            if progress.seen_at is not None:
                self._progress[name] = replace(progress, seen_at=progress.seen_at + paused_s)

    async def review(self, now: float) -> None:
        async for name in gently(list(self._records)):
            if self._has_failed(name):
                self._progress[name] = Progress(is_measured=False)
            elif record := self._records.get(name):
                before = self._progress.get(name, Progress())
                self._progress[name] = progress_of(before, self._signs(record), now)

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

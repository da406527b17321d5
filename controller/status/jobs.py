"""The state of each job, in the one form that the API, the page and the metrics all show."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from hocket.controller.jobs.progress import JobProgress
from hocket.controller.jobs.registry import JobRecord, JobRegistry, ProfileSource
from hocket.controller.jobs.sessions import AgentSessions
from hocket.controller.network.directives import Directives
from hocket.controller.network.outcome import Outcome
from hocket.controller.network.replanner import Replanner
from hocket.controller.network.rollout import Rollout
from hocket.controller.tasks import gently
from hocket.diagnosis.costs import JobState


@dataclass(frozen=True)
class JobStatus:
    """A time that is not known is None, never zero."""

    name: str
    ranks: int
    agents: int
    profile: ProfileSource
    installed: bool
    paced: bool
    measured_s: float | None
    ideal_s: float | None
    stalled_s: float | None
    note: str | None
    """Why the job is left to hashing, or why it has no routes yet."""


@dataclass(frozen=True)
class JobStatuses:
    """Reads a job's state from the stages. It looks at none of the job's flows."""

    registry: JobRegistry
    sessions: AgentSessions
    progress: JobProgress
    replanner: Replanner
    rollout: Rollout
    directives: Directives
    outcome: Callable[[], Outcome]
    """The routes to report."""

    def records(self) -> list[JobRecord]:
        return list(self.registry.records.values())

    def of(self, record: JobRecord) -> JobStatus:
        name, outcome = record.job.name, self.replanner.outcome
        obstacle = self.replanner.queue.obstacle(name)
        return JobStatus(
            name=name,
            ranks=record.job.profile.ranks,
            agents=self.sessions.connected(name),
            profile=record.source,
            installed=self.rollout.is_installed(name),
            paced=name in self.directives.slots,
            measured_s=self.progress.period_s(name),
            ideal_s=outcome.ideal_s.get(name),
            stalled_s=self.progress.stalled_s(name),
            note=f"job {name!r}: {obstacle}" if obstacle else self.outcome().notes.get(name),
        )

    async def of_all(self) -> list[JobStatus]:
        return [self.of(record) async for record in gently(self.records())]

    async def states(self) -> dict[str, JobState]:
        """How each job runs, for the costs of incidents."""
        return {
            record.job.name: JobState(
                (record.nonce, record.job.hosts),
                record.job.profile.ranks,
                self.progress.pace(record.job.name),
                self.replanner.outcome.ideal_s.get(record.job.name),
                self._overdue_s(record.job.name),
            )
            async for record in gently(self.records())
        }

    def _overdue_s(self, job: str) -> float | None:
        session = self.sessions.by_job.get(job)
        if session and session.connected and session.last_step_at and self.progress.period_s(job):
            is_overdue = self.progress.current_period_s(job) is None
            return time.monotonic() - session.last_step_at if is_overdue else None
        return None

    def hosts(self, record: JobRecord) -> tuple[str, ...]:
        """The host of each rank, which is empty for one whose agent has not said where it is."""
        session = self.sessions.by_job.get(record.job.name)
        seen = session.hosts if session else {}
        return record.job.hosts or tuple(seen.get(r, "") for r in range(record.job.profile.ranks))

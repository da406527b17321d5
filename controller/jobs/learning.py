"""Turning agents' reports into profiles, in the background."""

import asyncio
import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from hocket.controller.jobs.registry import JobRecord, JobRegistry
from hocket.controller.jobs.sessions import AgentSessions
from hocket.controller.store.base import StoreError
from hocket.controller.tasks import run_together, wait_for_event
from hocket.diagnosis.incidents import Incident

# Learning rests this many times as long as it worked, so that reports keep their share.
_REST_OF_NEW_JOBS = 2
_REST_OF_LEARNED_JOBS = 30
_LONGEST_REST_S = 60.0

log = logging.getLogger(__name__)


@dataclass
class _Backlog:
    """The jobs with reports that the learner has not looked at."""

    jobs: set[str] = field(default_factory=set)
    news: asyncio.Event = field(default_factory=asyncio.Event)


class ProfileLearning:
    """Stores each profile that a session's learner settles on. New jobs come first."""

    def __init__(self, registry: JobRegistry, sessions: AgentSessions) -> None:
        self._registry = registry
        self._sessions = sessions.by_job
        self._new_jobs, self._learned_jobs = _Backlog(), _Backlog()

    async def run(self) -> None:
        await run_together(
            self._learn_forever(self._new_jobs, _REST_OF_NEW_JOBS),
            self._learn_forever(self._learned_jobs, _REST_OF_LEARNED_JOBS),
        )

    def note_report(self, job: str) -> None:
        backlog = self._learned_jobs if self._sessions[job].learned else self._new_jobs
        backlog.jobs.add(job)
        backlog.news.set()

    def incidents(self) -> Iterator[Incident]:
        records = self._registry.records
        for name, session in self._sessions.items():
            if session.learner.obstacle and name in records and records[name].source != "declared":
                state = f"cannot be learned: {session.learner.obstacle}; declare a coarser profile"
                yield Incident.of_job("job_unlearnable", name, state)
            if spots := session.learner.blind_spots:
                state = f"has traffic that Hocket cannot see: {'; '.join(spots)}"
                yield Incident.of_job("traffic_unseen", name, state)

    async def _learn_forever(self, backlog: _Backlog, rest: float) -> None:
        while True:
            await wait_for_event(backlog.news)
            started = time.monotonic()
            reported, backlog.jobs = backlog.jobs, set()
            for name in reported:
                await self._learn(name)
            await asyncio.sleep(min(rest * (time.monotonic() - started), _LONGEST_REST_S))

    async def _learn(self, name: str) -> None:
        record, session = self._registry.records.get(name), self._sessions.get(name)
        if not record or not session or record.source == "declared":
            return
        try:
            profile = await asyncio.to_thread(session.learner.profile)
        except Exception:
            log.exception("could not learn job %r from its reports", name, extra={"job": name})
            return
        if profile is None or profile is session.learned:
            return

        def adopt(now: JobRecord) -> JobRecord:
            outdated = now.source == "declared" or now.job.profile.ranks != profile.ranks
            return now if outdated else now.with_profile(profile, "learned")

        try:
            await self._registry.amend(record, adopt)
        except StoreError:
            return  # Its next report tries again.
        session.learned = profile
        phases = len(profile.phases)
        log.info("learned the profile of job %r: %d phases", name, phases, extra={"job": name})

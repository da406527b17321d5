"""The one owner of a job's life: who may join it, and when it ends."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, replace

from hocket.controller.background_errors import BackgroundErrors
from hocket.controller.jobs.liveness import Liveness, silence_limits
from hocket.controller.jobs.registry import JobRecord, JobRegistry
from hocket.controller.jobs.sessions import AgentSessions, Hello, JobSession, Notify

_SWEEP_S = 0.5

log = logging.getLogger(__name__)


@dataclass(eq=False)
class JobLifecycle:
    """A job ends on request, with the last rank of those that registered it, or by its silence."""

    _registry: JobRegistry
    _sessions: AgentSessions
    _leases_s: Callable[[], Mapping[str, float]]
    _expire_after_s: float
    _errors: BackgroundErrors

    def __post_init__(self) -> None:
        self._liveness = Liveness()

    async def run(self) -> None:
        while True:
            with self._errors.survive("end the silent jobs"):
                await self.end_silent_jobs(time.monotonic())
            await asyncio.sleep(_SWEEP_S)

    async def end_silent_jobs(self, now: float) -> None:
        records = dict(self._registry.records)
        limits_s = silence_limits(records, self._leases_s(), self._expire_after_s)
        for name, silent_s in self._liveness.expired(limits_s, now).items():
            why = "silent for all of its lease" if records[name].scheduled else "no agent"
            await self.finish(records[name], f"{why} ({silent_s:.0f} s)")

    async def finish(self, record: JobRecord, why: str) -> None:
        """End a job, but not a later one of the same name."""
        name = record.job.name
        await self._registry.change(
            name, lambda now: None if now and now.nonce == record.nonce else now
        )
        log.info("job %r ended: %s", name, why, extra={"job": name})

    def heard_from(self, job: str) -> None:
        self._liveness.hear(job, time.monotonic())

    @contextmanager
    def present(self, job: str) -> Iterator[None]:
        """The job counts as alive while the block lasts."""
        self._liveness.open_stream(job)
        try:
            yield
        finally:
            self._liveness.close_stream(job, time.monotonic())

    @asynccontextmanager
    async def attached(
        self, hello: Hello, notify: Notify
    ) -> AsyncIterator[tuple[Hello, JobSession]]:
        """Admit an agent, and count its rank as connected while the block lasts.

        The hello that is yielded has the job's true name.
        """
        hello, record, session = await self._registry.exclusively(lambda: self._admit(hello))
        with self.present(hello.job):
            if (hosts := session.locate(hello.rank, hello.host)) and not record.scheduled:
                try:
                    await self._registry.amend(
                        record, lambda now: replace(now, job=replace(now.job, hosts=hosts))
                    )
                except BaseException:
                    session.hosts.pop(hello.rank, None)  # Its next hello then tries again.
                    raise
            session.connect(hello, notify, time.monotonic())
            try:
                yield hello, session
            finally:
                session.disconnect(hello.rank, notify)

    async def _admit(self, hello: Hello) -> tuple[Hello, JobRecord, JobSession]:
        records = self._registry.records
        hello = replace(hello, job=self._sessions.name_for(records, hello, time.monotonic()))
        record = self._sessions.admit(records.get(hello.job), hello, time.monotonic())
        record = self._registry.with_remembered(record)
        if record != records.get(hello.job):
            await self._registry.commit({hello.job: record}, {})
        return hello, record, self._sessions.open(record, time.monotonic())

    async def say_goodbye(self, hello: Hello, session: JobSession) -> None:
        record = self._registry.records.get(hello.job)
        ended = session.finish(hello.rank) and self._sessions.by_job.get(hello.job) is session
        if record and ended and not record.submission:
            has_failed = any(each.error for each in session.exits.values())
            await self.finish(record, "it failed" if has_failed else "its last rank finished")

"""The jobs that the controller has accepted. A change is stored before it is visible."""

import asyncio
import json
import logging
import secrets
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, TypeVar

from hocket.controller.store.base import Store
from hocket.formats.errors import InputError, suggest
from hocket.formats.schema import validate
from hocket.traffic.document import ProfileEntry, profile_to_document
from hocket.traffic.job import Job
from hocket.traffic.profile import Profile

MAX_JOBS = 10_000
_PREFIX = "jobs/"

ProfileSource = Literal["none", "declared", "learned", "counters"]
T = TypeVar("T")

log = logging.getLogger(__name__)


class UnknownJobError(InputError):
    pass


class JobExistsError(InputError):
    pass


class TooManyError(InputError):
    """Past one of the stated limits."""


@dataclass(frozen=True)
class JobRecord:
    job: Job
    source: ProfileSource = "none"
    submission: str | None = None
    """A digest of the request that submitted it; None for a job that its agents registered."""
    has_agents: bool = False
    nonce: str = field(default_factory=lambda: secrets.token_hex(8))
    """Tells this job from an earlier one of the same name."""
    scheduled: bool = False
    """Its hosts are the planner's to give and take."""

    def with_profile(self, profile: Profile, source: ProfileSource) -> "JobRecord":
        return replace(self, job=replace(self.job, profile=profile), source=source)


Change = Callable[[JobRecord | None], Awaitable[JobRecord | None]]


class JobRegistry:
    def __init__(self, store: Store, stored: Mapping[str, str], on_change: Callable[[str], None]):
        self.records = {
            key.removeprefix(_PREFIX): _decode(key.removeprefix(_PREFIX), value)
            for key, value in stored.items()
            if key.startswith(_PREFIX)
        }
        self._store = store
        self._on_change = on_change
        self._lock = asyncio.Lock()

    def get(self, name: str) -> JobRecord:
        if name not in self.records:
            raise UnknownJobError(
                f"no job is named {name[:80]!r}{suggest(name[:80], self.records)}"
            )
        return self.records[name]

    def busy_hosts(self) -> set[str]:
        return {host for record in self.records.values() for host in record.job.hosts}

    async def change(self, name: str, change: Change) -> JobRecord | None:
        """Replace a record by what `change` makes of it. Changes run one at a time."""

        async def transact() -> JobRecord | None:
            before = self.records.get(name)
            after = await change(before)
            if after == before:
                return before
            await self.commit({name: after}, {})
            return after

        return await self.exclusively(transact)

    async def exclusively(self, work: Callable[[], Awaitable[T]]) -> T:
        """No job changes while `work` runs, but by its own `commit`."""

        async def locked() -> T:
            async with self._lock:
                return await work()

        # A caller that hangs up midway must not leave the store and the memory apart.
        return await asyncio.shield(locked())

    async def commit(
        self, records: Mapping[str, JobRecord | None], also: Mapping[str, str | None]
    ) -> None:
        """Within `exclusively`: store these records, and `also` other keys, in one write."""
        if len(self.records) + len(records.keys() - self.records.keys()) > MAX_JOBS:
            raise TooManyError(f"the controller holds its limit of {MAX_JOBS:,} jobs")
        writes = {_PREFIX + name: _encode(new) if new else None for name, new in records.items()}
        await self._store.write({**writes, **also})
        for name, record in records.items():
            if record:
                self.records[name] = record
            else:
                del self.records[name]
            self._on_change(name)

    async def amend(self, record: JobRecord, amend: Callable[[JobRecord], JobRecord]) -> None:
        """Change a job, unless it has finished since `record` was read."""

        async def change(current: JobRecord | None) -> JobRecord | None:
            return amend(current) if current and current.nonce == record.nonce else current

        await self.change(record.job.name, change)

    async def finish(self, record: JobRecord, why: str) -> None:
        async def change(current: JobRecord | None) -> JobRecord | None:
            return None if current and current.nonce == record.nonce else current

        await self.change(record.job.name, change)
        log.info("job %r ended: %s", record.job.name, why, extra={"job": record.job.name})


def _encode(record: JobRecord) -> str:
    job = record.job
    return json.dumps(
        {
            "hosts": job.hosts,
            "ranks": job.profile.ranks,
            "profile": profile_to_document(job.profile),
            "weight": job.weight,
            "steering": job.steering,
            "can_pace": job.can_pace,
            "source": record.source,
            "submission": record.submission,
            "has_agents": record.has_agents,
            "nonce": record.nonce,
            "scheduled": record.scheduled,
        }
    )


def _decode(name: str, text: str) -> JobRecord:
    kept = json.loads(text)
    profile = validate(ProfileEntry, kept["profile"]).profile(kept["ranks"])
    job = Job(
        name, tuple(kept["hosts"]), profile, kept["weight"], kept["steering"], kept["can_pace"]
    )
    origin = kept["source"], kept["submission"], kept["has_agents"], kept["nonce"]
    return JobRecord(job, *origin, kept.get("scheduled", False))

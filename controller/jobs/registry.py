"""The jobs that the controller has accepted. A change is stored before it is visible."""

import asyncio
import json
import re
import secrets
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, NamedTuple, TypeVar

from pydantic import BaseModel

from hocket.controller.jobs.remembered import RememberedProfiles
from hocket.controller.store.records import StoredRecords
from hocket.formats.errors import InputError, suggest
from hocket.formats.schema import validate
from hocket.routing.granularity import chooses_ports
from hocket.traffic.document import ProfileEntry, profile_to_document
from hocket.traffic.job import MAX_JOBS, Job, Steering
from hocket.traffic.observed import Mismatch
from hocket.traffic.profile import Occurrence, Profile, Transfer, occurrences

JOB_PREFIX = "jobs/"
_QUOTED = re.compile(r'"([^",\s]+)(?=")')

ProfileSource = Literal["none", "declared", "learned", "counters", "remembered"]
T = TypeVar("T")


class UnknownJobError(InputError):
    pass


class JobExistsError(InputError):
    pass


class TooManyError(InputError):
    """A request goes past one of the stated limits."""


class RunIdentity(NamedTuple):
    """What tells apart the jobs whose agents ask for one name. An empty field is not known."""

    name: str
    scheduler_job: str
    rendezvous: str


@dataclass(frozen=True)
class JobRecord:
    """A job, and how it came to the controller."""

    job: Job
    source: ProfileSource = "none"
    submission: str | None = None
    """A digest of the request that submitted it; None for a job that its agents registered."""
    has_agents: bool = False
    nonce: str = field(default_factory=lambda: secrets.token_hex(8))
    """The nonce tells this job from an earlier one of the same name."""
    scheduled: bool = False
    """Whether its hosts are the planner's to give and take."""
    run: RunIdentity | None = None
    reports_connections: bool = False
    """Whether it runs under the shim, and so is steered by connection and not by port class."""
    mismatches: tuple[Mismatch, ...] = ()
    """Where it was seen to send other bytes than its profile implies, on these hosts."""
    series: str | None = None
    """The name that it shares with its earlier and later runs, if that is not its own."""
    queue_pairs: int | None = None
    """How many its backend opens between two NICs, as its agents read from their settings."""
    batch: bool = False
    """Whether the batch scheduler registered it, and so says when it ends."""

    @property
    def awaits_connections(self) -> bool:
        """Whether it is to be split, and no agent has said yet how it opens its connections."""
        return chooses_ports(self.job, None) and not self.has_agents

    def is_told_ports(self, max_paths: int | None) -> bool:
        """Whether its senders are given source ports, in place of having connections pinned."""
        return chooses_ports(self.job, max_paths) and not self.reports_connections

    def with_profile(self, profile: Profile, source: ProfileSource) -> "JobRecord":
        return replace(self, job=replace(self.job, profile=profile), source=source)


Change = Callable[[JobRecord | None], JobRecord | None]
OnChange = Callable[[str, JobRecord | None, JobRecord | None], None]
"""Is told a job's name, and its record before and after a change that has been stored."""


class JobRegistry:
    """The record of each job, by name. A record is replaced and never changed."""

    def __init__(self, stored: StoredRecords, on_change: OnChange) -> None:
        self.records = stored.read_all(JOB_PREFIX, _decode)
        self.remembered = RememberedProfiles(stored)
        self._stored = stored
        self._salvaged = {
            name: _QUOTED.findall(stored.found[JOB_PREFIX + name])
            + _QUOTED.findall(stored.found.get(f"routes/{name}", ""))
            for name in self.damaged()
        }
        self._on_change = on_change
        self._lock = asyncio.Lock()

    def get(self, name: str) -> JobRecord:
        if name not in self.records:
            raise UnknownJobError(
                f"no job is named {name[:80]!r}{suggest(name[:80], self.records)}"
            )
        return self.records[name]

    def profile_of(self, name: str, ranks: int | None) -> Profile:
        """The profile of the job that runs, or else of the last that ended with this name."""
        own = self.records[name].job.profile if name in self.records else None
        if own and own.phases and ranks in (None, own.ranks):
            return own
        if profile := self.remembered.recall(name, ranks or (own.ranks if own else None)):
            return profile
        known = self.records.keys() | self.remembered.names()
        if name not in known:
            hint = suggest(name[:80], known)
            raise UnknownJobError(f"no job named {name[:80]!r} runs or is remembered{hint}")
        wanted = f"of {ranks} ranks" if ranks else "yet"
        raise UnknownJobError(f"job {name!r} has no profile {wanted}")

    def busy_hosts(self) -> set[str]:
        hosts = {host for record in self.records.values() for host in record.job.hosts}
        return hosts | self.hosts_of_damaged()

    def damaged(self) -> list[str]:
        """The names of the jobs whose stored records cannot be read."""
        return self._stored.damaged_under(JOB_PREFIX)

    def hosts_of_damaged(self) -> set[str]:
        """Every name in what is left of those jobs and their routes, since they may still run."""
        return set().union(*(self._salvaged[name] for name in self.damaged()))

    async def change(self, name: str, change: Change) -> JobRecord | None:
        """Replace a record by what `change` makes of it. Changes run one at a time."""

        async def transact() -> JobRecord | None:
            before = self.records.get(name)
            after = change(before)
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
        """Store these records, and `also` other keys, in one write. Call it in `exclusively`."""
        if len(self.records) + len(records.keys() - self.records.keys()) > MAX_JOBS:
            raise TooManyError(f"the controller holds its limit of {MAX_JOBS:,} jobs")
        records = {
            name: _without_stale(self.records.get(name), new) for name, new in records.items()
        }
        # A profile may list a million flows, so it is encoded off the event loop.
        writes = await asyncio.to_thread(
            lambda: {
                JOB_PREFIX + name: _encode(new) if new else None for name, new in records.items()
            }
        )
        ending = [
            replace(old.job, name=known_as)
            for name, new in records.items()
            if (old := self.records.get(name)) and _loses_profile(old, new)
            for known_as in filter(None, (name, old.series))
        ]
        kept = await asyncio.to_thread(self.remembered.writes_for, ending) if ending else {}
        await self._stored.write({**writes, **kept, **also})
        self.remembered.on_stored(kept)
        for name, record in records.items():
            before = self.records.get(name)
            if record:
                self.records[name] = record
            else:
                self.records.pop(name, None)
            self._on_change(name, before, record)

    def with_remembered(self, record: JobRecord) -> JobRecord:
        """A job with no profile starts with that of the last run of the same size."""
        name, blank = record.series or record.job.name, record.job.profile
        profile = None if blank.phases else self.remembered.recall(name, blank.ranks)
        return record.with_profile(profile, "remembered") if profile else record

    async def discard_damaged(self, name: str) -> None:
        """End a job whose record cannot be read, unless another has taken its name meanwhile."""
        await self.exclusively(
            lambda: self.commit({name: None} if name in self.damaged() else {}, {})
        )

    async def amend(self, record: JobRecord, amend: Callable[[JobRecord], JobRecord]) -> None:
        """Change a job, unless it has finished since `record` was read."""
        await self.change(
            record.job.name, lambda now: amend(now) if now and now.nonce == record.nonce else now
        )


def _without_stale(old: JobRecord | None, new: JobRecord | None) -> JobRecord | None:
    """What was observed of a job says nothing of it on other hosts, or with other bytes."""
    if old and new and new.mismatches:
        placed_alike = (old.job.hosts, old.run) == (new.job.hosts, new.run)
        if not (placed_alike and _transfers(old.job.profile) == _transfers(new.job.profile)):
            return replace(new, mismatches=())
    return new


def _transfers(profile: Profile) -> list[Occurrence]:
    """What a profile sends. It is often learned again for its compute times alone."""
    return [each for each in occurrences(profile.phases) if isinstance(each.phase, Transfer)]


def _loses_profile(old: JobRecord, new: JobRecord | None) -> bool:
    is_over = new is None or new.job.profile.ranks != old.job.profile.ranks
    return is_over and bool(old.job.profile.phases)


class _StoredJob(BaseModel):
    """A record as the store holds it. Earlier releases wrote no key that has a default.

    Damage can leave good JSON behind, so each value's type is checked as it is read.
    """

    hosts: tuple[str, ...]
    ranks: int
    profile: dict[str, Any]
    weight: float | None
    steering: Steering
    can_pace: bool
    connections: int | None = None
    source: ProfileSource
    submission: str | None
    has_agents: bool
    nonce: str
    scheduled: bool = False
    run: RunIdentity | None = None
    reports_connections: bool = False
    mismatches: tuple[Mismatch, ...] = ()
    series: str | None = None
    queue_pairs: int | None = None
    batch: bool = False


def _encode(record: JobRecord) -> str:
    profile = record.job.profile
    values = vars(record.job) | vars(record)
    values |= {"ranks": profile.ranks, "profile": profile_to_document(profile)}
    return json.dumps({key: values[key] for key in _StoredJob.model_fields})


def _decode(name: str, text: str) -> JobRecord:
    kept = _StoredJob.model_validate(json.loads(text))
    profile = validate(ProfileEntry, kept.profile).profile(kept.ranks)
    job = Job(
        name, kept.hosts, profile, kept.weight, kept.steering, kept.can_pace, kept.connections
    )
    own = (each.name for each in fields(JobRecord) if each.name != "job")
    return JobRecord(job, **{key: getattr(kept, key) for key in own})

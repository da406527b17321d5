"""The agents of each job: where they are, what they report, and when they have gone."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from hocket.controller.jobs.registry import JobRecord, JobRegistry
from hocket.controller.store.base import StoreError
from hocket.controller.tasks import run_together, wait_for_event
from hocket.formats.errors import InputError
from hocket.topology.fabric import Fabric
from hocket.traffic.job import Job, Steering
from hocket.traffic.learning import ProfileLearner
from hocket.traffic.profile import Profile

_SWEEP_S = 0.5
# Learning rests this many times as long as it worked, so that reports keep their share.
_REST_OF_NEW_JOBS = 2
_REST_OF_LEARNED_JOBS = 30
_LONGEST_REST_S = 60.0

log = logging.getLogger(__name__)


class MismatchError(InputError):
    """An agent's account of its job disagrees with the controller's."""


@dataclass(frozen=True)
class Arrival:
    job: str
    rank: int
    ranks: int
    host: str
    """Its address, where the fabric has no such host."""
    steering: Steering
    can_pace: bool


@dataclass(eq=False)
class Roll:
    """What is known of one job's agents since this controller started."""

    nonce: str
    ranks: int
    learner: ProfileLearner
    emptied_at: float
    hosts: dict[int, str] = field(default_factory=dict)
    present: dict[int, Callable[[], None]] = field(default_factory=dict)
    """For each connected rank, how to tell it that its orders changed."""
    finished: set[int] = field(default_factory=set)
    learned: Profile | None = None


@dataclass
class _Backlog:
    """The jobs with reports that the learner has not looked at."""

    jobs: set[str] = field(default_factory=set)
    news: asyncio.Event = field(default_factory=asyncio.Event)


class Attendance:
    def __init__(self, fabric: Fabric, registry: JobRegistry, expire_after_s: float) -> None:
        self.rolls: dict[str, Roll] = {}
        self._fabric = fabric
        self._registry = registry
        self._expire_after_s = expire_after_s
        self._new_jobs, self._learned_jobs = _Backlog(), _Backlog()
        for record in registry.records.values():
            if record.has_agents:
                self._roll_of(record)

    async def run(self) -> None:
        await run_together(
            self._learn_forever(self._new_jobs, _REST_OF_NEW_JOBS),
            self._learn_forever(self._learned_jobs, _REST_OF_LEARNED_JOBS),
            self._expire_forever(),
        )

    async def arrive(self, arrival: Arrival, notify: Callable[[], None]) -> Roll:
        async def admit(record: JobRecord | None) -> JobRecord:
            return self._admit(record, arrival)

        record = await self._registry.change(arrival.job, admit)
        assert record
        roll = self._roll_of(record)
        moved = roll.hosts.get(arrival.rank) != arrival.host
        roll.hosts[arrival.rank] = arrival.host
        if moved and len(roll.hosts) == roll.ranks and not record.scheduled:
            hosts = tuple(roll.hosts[rank] for rank in range(roll.ranks))
            try:
                await self._registry.amend(
                    record, lambda now: replace(now, job=replace(now.job, hosts=hosts))
                )
            except BaseException:
                roll.hosts.pop(arrival.rank, None)  # So that its next hello tries again.
                raise
        roll.present[arrival.rank] = notify
        roll.finished.discard(arrival.rank)
        return roll

    def _admit(self, record: JobRecord | None, arrival: Arrival) -> JobRecord:
        blank = Job(arrival.job, (), Profile(arrival.ranks, ()))
        record = record or JobRecord(replace(blank, steering=arrival.steering))
        job, roll = record.job, self.rolls.get(arrival.job)
        if record.scheduled and len(job.hosts) != arrival.ranks:
            raise MismatchError(
                f"job {job.name!r} is granted {len(job.hosts)} GPUs, not {arrival.ranks}"
            )
        if job.profile.ranks != arrival.ranks:
            if record.source == "declared" or (roll and roll.present):
                raise MismatchError(
                    f"job {job.name!r} has {job.profile.ranks} ranks, not {arrival.ranks}"
                )
            # An elastic restart, or several ranks on each host that it was given.
            record = record.with_profile(blank.profile, "none")
        # An agent cannot see how many connections its backend opens; whoever submitted it may know.
        known_ranges = (job.steering, arrival.steering) == ("port-ranges", "address")
        steering = job.steering if known_ranges else arrival.steering
        job = replace(record.job, steering=steering, can_pace=arrival.can_pace)
        return replace(record, job=job, has_agents=True)

    def note_report(self, job: str) -> None:
        backlog = self._learned_jobs if self.rolls[job].learned else self._new_jobs
        backlog.jobs.add(job)
        backlog.news.set()

    def leave(self, roll: Roll, rank: int, notify: Callable[[], None]) -> None:
        if roll.present.get(rank) is notify:
            del roll.present[rank]
            roll.emptied_at = time.monotonic()

    async def say_goodbye(self, job: str, roll: Roll, rank: int) -> None:
        roll.finished.add(rank)
        record = self._registry.records.get(job)
        ended = len(roll.finished) == roll.ranks and self.rolls.get(job) is roll
        if record and ended and not record.submission:
            await self._registry.finish(record, "its last rank finished")

    def notify(self, job: str) -> None:
        for notify in self.rolls[job].present.values() if job in self.rolls else ():
            notify()

    def forget(self, job: str) -> None:
        self.notify(job)
        self.rolls.pop(job, None)

    def period_s(self, job: str) -> float | None:
        return self.rolls[job].learner.period_s if job in self.rolls else None

    def _roll_of(self, record: JobRecord) -> Roll:
        ranks, roll = record.job.profile.ranks, self.rolls.get(record.job.name)
        if roll is None or (roll.nonce, roll.ranks) != (record.nonce, ranks):
            roll = Roll(record.nonce, ranks, ProfileLearner(ranks), time.monotonic())
            self.rolls[record.job.name] = roll
        return roll

    async def _learn_forever(self, backlog: _Backlog, rest: float) -> None:
        while True:
            await wait_for_event(backlog.news)
            started = time.monotonic()
            reported, backlog.jobs = backlog.jobs, set()
            for name in reported:
                await self._learn(name)
            await asyncio.sleep(min(rest * (time.monotonic() - started), _LONGEST_REST_S))

    async def _learn(self, name: str) -> None:
        record, roll = self._registry.records.get(name), self.rolls.get(name)
        if not record or not roll or record.source == "declared":
            return
        try:
            profile = await asyncio.to_thread(roll.learner.profile)
        except Exception:
            log.exception("could not learn job %r from its reports", name, extra={"job": name})
            return
        if profile is None or profile is roll.learned:
            return

        def adopt(now: JobRecord) -> JobRecord:
            outdated = now.source == "declared" or now.job.profile.ranks != profile.ranks
            return now if outdated else now.with_profile(profile, "learned")

        try:
            await self._registry.amend(record, adopt)
        except StoreError:
            return  # Its next report tries again.
        roll.learned = profile
        log.info(
            "learned the profile of job %r: %d phases",
            name,
            len(profile.phases),
            extra={"job": name},
        )

    async def _expire_forever(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_S)
            for name, roll in list(self.rolls.items()):
                record = self._registry.records.get(name)
                absent_s = time.monotonic() - roll.emptied_at
                if record and not roll.present and absent_s > self._expire_after_s:
                    try:
                        await self._registry.finish(record, f"no agent for {absent_s:.0f} s")
                    except StoreError:
                        break

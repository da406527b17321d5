"""Agent sessions: which ranks of each job are connected, from where, and what they report."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from hocket.controller.jobs.naming import name_for, same_run
from hocket.controller.jobs.registry import JobRecord, RunIdentity, TooManyError
from hocket.diagnosis.crashes import Exit
from hocket.diagnosis.incidents import Incident
from hocket.diagnosis.standstills import Standstill
from hocket.diagnosis.step_table import StepTable
from hocket.diagnosis.stragglers import Stragglers
from hocket.formats.errors import InputError
from hocket.proto.five_tuple import FiveTuple
from hocket.traffic.job import Job, Steering
from hocket.traffic.learning import ProfileLearner
from hocket.traffic.profile import Profile
from hocket.traffic.steps import StepRecord

LIVE_S = 10.0
"""Agents speak every second. One that is silent for this long gives way to a newcomer."""
MAX_CONNECTIONS = 16_384
"""The most connections that one rank may have open."""

Notify = Callable[[], None]
"""Tells one connected rank that its directives may have changed."""


class MismatchError(InputError):
    """An agent's account of its job disagrees with the controller's."""


@dataclass(frozen=True)
class Hello:
    """What an agent says of itself when it connects."""

    job: str
    rank: int
    ranks: int
    host: str
    """The host's name, or its address where the fabric has no such host."""
    steering: Steering
    can_pace: bool
    run: RunIdentity | None = None
    life: int = 0
    """It is drawn when the rank starts, and is 0 from an agent of release 0.1.0."""
    reports_connections: bool = False
    series: str | None = None
    queue_pairs: int | None = None


@dataclass
class Rival:
    """A newcomer that was refused because `holder`, a connected rank, is in its way."""

    holder: int
    host: str
    first_at: float
    last_at: float


@dataclass(eq=False)
class JobSession:
    """What is known of one job's agents since this controller began to lead."""

    nonce: str
    ranks: int
    learner: ProfileLearner
    run: RunIdentity | None = None
    hosts: dict[int, str] = field(default_factory=dict)
    connected: dict[int, Notify] = field(default_factory=dict)
    finished: set[int] = field(default_factory=set)
    last_step_at: float | None = None
    """When any rank last reported a step."""
    learned: Profile | None = None
    """The learner's profile that was last stored."""
    connections: dict[int, set[FiveTuple]] = field(default_factory=dict)
    """Those of each rank that runs under the shim. They outlast a broken stream."""
    lives: dict[int, int] = field(default_factory=dict)
    heard_at: dict[int, float] = field(default_factory=dict)
    """When each rank's stream last spoke."""
    active_at: float | None = None
    """When any rank last spoke, or None once they have all left."""
    rival: Rival | None = None
    standstills: dict[int, Standstill] = field(default_factory=dict)
    exits: dict[int, Exit] = field(default_factory=dict)
    """How each rank left, since any of them last started."""
    stragglers: Stragglers = field(default_factory=Stragglers)
    """What its steps showed when they were last reviewed."""

    @cached_property
    def steps(self) -> StepTable:
        return StepTable(self.ranks)

    def locate(self, rank: int, host: str) -> tuple[str, ...] | None:
        """Note a rank's host. Returns every rank's, if they are all known and this one is news."""
        moved, self.hosts[rank] = self.hosts.get(rank) != host, host
        if moved and len(self.hosts) == self.ranks:
            return tuple(self.hosts[rank] for rank in range(self.ranks))
        return None

    def connect(self, hello: Hello, notify: Notify, now: float) -> None:
        if hello.rank in self.exits:
            self.exits = {}
        self.standstills.pop(hello.rank, None)
        self.connected[hello.rank], self.lives[hello.rank] = notify, hello.life
        self.finished.discard(hello.rank)
        self.hear(hello.rank, now)

    def hear(self, rank: int, now: float) -> None:
        self.heard_at[rank] = self.active_at = now

    def disconnect(self, rank: int, notify: Notify) -> None:
        """A rank may have reconnected before its old stream is seen to end."""
        if self.connected.get(rank) is notify:
            del self.connected[rank]
            if self.rival and self.rival.holder == rank:
                self.rival = None
            if not self.connected:
                self.active_at = None

    def is_taken(self, hello: Hello, now: float) -> bool:
        """Whether another process that is still alive has this rank's number."""
        rank = hello.rank
        if rank not in self.connected or now - self.heard_at[rank] > LIVE_S:
            return False
        if hello.life and self.lives[rank]:
            return hello.life != self.lives[rank]
        return hello.host != self.hosts.get(rank)

    def note_rival(self, holder: int, host: str, now: float) -> None:
        if self.rival is None or now - self.rival.last_at > LIVE_S:
            self.rival = Rival(holder, host, now, now)
        self.rival.last_at = now

    def report(self, rank: int, steps: Sequence[StepRecord], now: float) -> None:
        self.steps.add(rank, steps)
        self.learner.add(rank, steps)
        self.last_step_at = now

    def stand(self, rank: int, standstill: Standstill | None) -> None:
        if standstill:
            self.standstills[rank] = standstill
        else:
            self.standstills.pop(rank, None)

    def leave(self, rank: int, how: Exit | None) -> None:
        still = self.standstills.pop(rank, None)
        if how:
            self.exits[rank] = how._replace(was_waiting=bool(still and still.position.pending))

    def finish(self, rank: int) -> bool:
        """Note a rank's goodbye. Returns whether every rank has now finished."""
        self.finished.add(rank)
        return len(self.finished) == self.ranks


class AgentSessions:
    """The session of each job that has agents."""

    def __init__(
        self,
        on_connections: Callable[[str], None] = lambda job: None,
        on_end: Callable[[str, JobSession], None] = lambda job, session: None,
    ) -> None:
        """`on_connections` is given each job whose open connections have changed."""
        self._on_end = on_end
        self.by_job: dict[str, JobSession] = {}
        self._on_connections = on_connections
        self._started_at = time.monotonic()

    def name_for(self, records: Mapping[str, JobRecord], hello: Hello, now: float) -> str:
        """The job that this rank belongs to, which is not always the one that it names."""

        def is_running(name: str) -> bool:
            # A new leader gives the jobs that it inherits time to reconnect.
            at = self.by_job[name].active_at if name in self.by_job else self._started_at
            return at is not None and now - at < LIVE_S

        return name_for(hello.run, records, is_running) if hello.run else hello.job

    def admit(self, record: JobRecord | None, hello: Hello, now: float) -> JobRecord:
        """The job's record as it should be after this hello, which may register the job."""
        blank = Job(hello.job, (), Profile(hello.ranks, ()))
        record = record or JobRecord(replace(blank, steering=hello.steering))
        job = record.job
        if record.scheduled and len(job.hosts) != hello.ranks:
            raise MismatchError(
                f"job {job.name!r} is granted {len(job.hosts)} GPUs, not {hello.ranks}"
            )
        if hello.run and not (record.run and same_run(record.run, hello.run)):
            record = replace(record, run=hello.run)
        if (session := self.by_job.get(job.name)) and session.run == record.run:
            self._refuse_rival(session, hello, now)
        if job.profile.ranks != hello.ranks:
            if record.source == "declared":
                raise MismatchError(
                    f"job {job.name!r} has {job.profile.ranks} ranks, not {hello.ranks}"
                )
            # This is an elastic restart, or several ranks run on each host that it was given.
            record = record.with_profile(blank.profile, "none")
        # An agent cannot see how many connections its backend opens; whoever submitted it may know.
        known_ranges = (job.steering, hello.steering) == ("port-ranges", "address")
        steering = job.steering if known_ranges else hello.steering
        job = replace(record.job, steering=steering, can_pace=hello.can_pace)
        # One server on which the shim failed does not stop the others being steered.
        others_report = record.reports_connections and bool(session and session.connections)
        reports = steering == "ports" and (hello.reports_connections or others_report)
        record = replace(record, series=hello.series or record.series)
        record = replace(record, queue_pairs=hello.queue_pairs or record.queue_pairs)
        return replace(record, job=job, has_agents=True, reports_connections=reports)

    def _refuse_rival(self, session: JobSession, hello: Hello, now: float) -> None:
        if session.ranks != hello.ranks and session.connected:
            session.note_rival(next(iter(session.connected)), hello.host, now)
            raise MismatchError(f"job {hello.job!r} has {session.ranks} ranks, not {hello.ranks}")
        if session.is_taken(hello, now):
            session.note_rival(hello.rank, hello.host, now)
            raise MismatchError(
                f"job {hello.job!r} already has a rank {hello.rank}; "
                "if this is another job, give it a name of its own with HOCKET_JOB"
            )

    def open(self, record: JobRecord, now: float) -> JobSession:
        """The job's session, which is new if the job, its run or its number of ranks is."""
        name, ranks = record.job.name, record.job.profile.ranks
        session = before = self.by_job.get(name)
        identity = record.nonce, ranks, record.run
        if session is None or (session.nonce, session.ranks, session.run) != identity:
            session = JobSession(record.nonce, ranks, ProfileLearner(ranks), record.run)
            self.by_job[name] = session
            if before and before.connections:
                self._on_connections(name)
        session.active_at = now
        return session

    def set_connections(self, job: str, rank: int, connections: set[FiveTuple] | None) -> None:
        """Replace a rank's open connections. With None, it no longer reports any."""
        if len(connections or ()) > MAX_CONNECTIONS:
            raise TooManyError(f"a rank may have {MAX_CONNECTIONS:,} connections at most")
        known = self.by_job[job].connections
        if known.get(rank) != connections:
            if connections is None:
                del known[rank]
            else:
                known[rank] = connections
            self._on_connections(job)

    def incidents(self) -> Iterator[Incident]:
        """A restarted rank may be refused once, so a rival counts only if the holder lives on."""
        for name, session in self.by_job.items():
            if (
                (rival := session.rival)
                and time.monotonic() - rival.last_at < LIVE_S
                and session.heard_at[rival.holder] > rival.first_at
            ):
                summary = (
                    f"two jobs are named {name!r}: the one with a rank on {rival.host} is refused, "
                    "and is not routed until it has a name of its own (HOCKET_JOB)"
                )
                yield Incident("name_clash", name, summary, jobs=(name,))

    def on_change(self, name: str, record: JobRecord | None) -> None:
        """A session ends with its job, and when the planner gives the job other GPUs."""
        if not (record and record.has_agents):
            self.notify(name)
            if session := self.by_job.pop(name, None):
                self._on_end(name, session)

    def notify(self, job: str) -> None:
        for notify in self.by_job[job].connected.values() if job in self.by_job else ():
            notify()

    def reports_all(self, job: str) -> bool:
        """Whether each of a job's ranks reports its connections."""
        session = self.by_job.get(job)
        return session is not None and len(session.connections) == session.ranks

    def connected(self, job: str) -> int:
        """How many of a job's ranks are connected."""
        return len(self.by_job[job].connected) if job in self.by_job else 0

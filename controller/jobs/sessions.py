"""Agent sessions: which ranks of each job are connected, from where, and what they report."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from hocket.controller.jobs.registry import JobRecord
from hocket.formats.errors import InputError
from hocket.traffic.job import Job, Steering
from hocket.traffic.learning import ProfileLearner
from hocket.traffic.profile import Profile
from hocket.traffic.steps import StepRecord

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


@dataclass(eq=False)
class JobSession:
    """What is known of one job's agents since this controller began to lead."""

    nonce: str
    ranks: int
    learner: ProfileLearner
    hosts: dict[int, str] = field(default_factory=dict)
    connected: dict[int, Notify] = field(default_factory=dict)
    finished: set[int] = field(default_factory=set)
    last_step_at: float | None = None
    """When any rank last reported a step."""
    learned: Profile | None = None
    """The learner's profile that was last stored."""

    def locate(self, rank: int, host: str) -> tuple[str, ...] | None:
        """Note a rank's host. Returns every rank's, if they are all known and this one is news."""
        moved, self.hosts[rank] = self.hosts.get(rank) != host, host
        if moved and len(self.hosts) == self.ranks:
            return tuple(self.hosts[rank] for rank in range(self.ranks))
        return None

    def connect(self, rank: int, notify: Notify) -> None:
        self.connected[rank] = notify
        self.finished.discard(rank)

    def disconnect(self, rank: int, notify: Notify) -> None:
        """A rank may have reconnected before its old stream is seen to end."""
        if self.connected.get(rank) is notify:
            del self.connected[rank]

    def report(self, rank: int, steps: Iterable[StepRecord], now: float) -> None:
        self.learner.add(rank, steps)
        self.last_step_at = now

    def finish(self, rank: int) -> bool:
        """Note a rank's goodbye. Returns whether every rank has now finished."""
        self.finished.add(rank)
        return len(self.finished) == self.ranks


class AgentSessions:
    """The session of each job that has agents."""

    def __init__(self) -> None:
        self.by_job: dict[str, JobSession] = {}

    def admit(self, record: JobRecord | None, hello: Hello) -> JobRecord:
        """The job's record as it should be after this hello, which may register the job."""
        blank = Job(hello.job, (), Profile(hello.ranks, ()))
        record = record or JobRecord(replace(blank, steering=hello.steering))
        job = record.job
        if record.scheduled and len(job.hosts) != hello.ranks:
            raise MismatchError(
                f"job {job.name!r} is granted {len(job.hosts)} GPUs, not {hello.ranks}"
            )
        if job.profile.ranks != hello.ranks:
            if record.source == "declared" or self.connected(hello.job):
                raise MismatchError(
                    f"job {job.name!r} has {job.profile.ranks} ranks, not {hello.ranks}"
                )
            # This is an elastic restart, or several ranks run on each host that it was given.
            record = record.with_profile(blank.profile, "none")
        # An agent cannot see how many connections its backend opens; whoever submitted it may know.
        known_ranges = (job.steering, hello.steering) == ("port-ranges", "address")
        steering = job.steering if known_ranges else hello.steering
        job = replace(record.job, steering=steering, can_pace=hello.can_pace)
        return replace(record, job=job, has_agents=True)

    def open(self, record: JobRecord) -> JobSession:
        """The job's session, which is new if the job is, or if its number of ranks has changed."""
        ranks, session = record.job.profile.ranks, self.by_job.get(record.job.name)
        if session is None or (session.nonce, session.ranks) != (record.nonce, ranks):
            session = JobSession(record.nonce, ranks, ProfileLearner(ranks))
            self.by_job[record.job.name] = session
        return session

    def see_change(self, name: str, record: JobRecord | None) -> None:
        """A session ends with its job, and when the planner gives the job other GPUs."""
        if not (record and record.has_agents):
            self.notify(name)
            self.by_job.pop(name, None)

    def notify(self, job: str) -> None:
        for notify in self.by_job[job].connected.values() if job in self.by_job else ():
            notify()

    def connected(self, job: str) -> int:
        """How many of a job's ranks are connected."""
        return len(self.by_job[job].connected) if job in self.by_job else 0

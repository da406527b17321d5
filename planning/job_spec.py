"""The one specification of a job, for scenarios, job files and the API."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mode
from typing import Annotated, get_args

from pydantic import BeforeValidator, Field

from hocket.formats.errors import FieldError, suggest
from hocket.formats.schema import Name, Seconds, one_of
from hocket.topology.fabric import Fabric
from hocket.topology.naming import resolve_hosts
from hocket.traffic.document import MAX_RANKS, Names, PhaseEntry, build_phases
from hocket.traffic.job import MAX_QUEUE_PAIRS, Job, Steering
from hocket.traffic.profile import Profile
from hocket.traffic.traces.document import ProfileFile
from hocket.training.document import TrainingEntry
from hocket.training.estimate import estimate
from hocket.training.gpus import name_of
from hocket.training.job import TrainingJob
from hocket.training.phases import profile_of

Command = Annotated[
    tuple[str, ...],
    Field(min_length=1),
    BeforeValidator(lambda value: shlex.split(value) if isinstance(value, str) else value),
]


@dataclass(frozen=True)
class JobSpec:
    """A job and its lifetime. In the lab, each rank runs `command` where one is given.

    `notes` are what the user should know of it, such as that it would not fit in memory.
    `gpu_types` are those that it was sized for, if it is given by its model.
    `deadline_s` counts from its start. If it `queues`, its hosts are only a sample, for the lab.
    If it `waits`, it starts on its own hosts only once earlier jobs have left their GPUs.
    """

    job: Job
    start_s: float = 0.0
    iterations: int | None = None
    command: tuple[str, ...] | None = None
    notes: tuple[str, ...] = ()
    gpu_types: tuple[str, ...] = ()
    deadline_s: float | None = None
    queues: bool = False
    waits: bool = False


class JobEntry(TrainingEntry, ProfileFile):
    """A job, given by its phases or by its model.

    One alone is a job file, for `hocket job submit`.
    """

    name: Name
    """The job is known by this name, which is unique in its scenario. In a job file it defaults to
    the file's."""
    hosts: Names = ()
    """Rank i sends from the i-th of these hosts. Give a list, or one string such as `h[8-11,0-3]`.
    A server stands for one rank on each of its GPUs."""
    servers: Names = ()
    """The job runs on these servers, in rank order. Unlike with `hosts`, it may leave some GPUs of
    the last one unused."""
    connections: Annotated[int, Field(ge=1, le=MAX_QUEUE_PAIRS)] | None = None
    """The job opens this many queue pairs between two of its NICs."""
    weight: Annotated[float, Field(gt=0, le=1e9)] | None = None
    """The router counts the job as this important. By default the weight is its number of ranks."""
    steering: Annotated[Steering, one_of(*get_args(Steering))] | None = None
    """This says how finely a pair's traffic can be split. The default is `ports` for a job with
    several `connections` or with only `phases`, and `address` for any other."""
    pace: bool = True
    """Set this to false to refuse pacing."""
    start: Seconds = 0.0
    """The job arrives at this time."""
    iterations: Annotated[int, Field(ge=1, le=10**9)] | None = None
    """The job ends after this many iterations. By default it stays."""
    deadline: Annotated[Seconds, Field(gt=0)] | None = None
    """The job should finish this long after its `start`."""
    command: Command | None = None
    """In the lab, each rank runs this command, in place of `phases`."""

    def build(self, fabric: Fabric, folder: Path = Path()) -> JobSpec:
        """`folder` is where the path of a model starts from."""
        hosts = self._hosts_in(fabric)
        if self.deadline and (hosts or not self.iterations):
            raise FieldError(("deadline",), "this needs `iterations`, and no hosts or servers")
        training = self._training_on(fabric, hosts, folder)
        ranks = self._rank_count(fabric, hosts, training)
        profile = self._modelled(training) if training else self.profile(ranks)
        _check_storage(fabric, self.phases)
        job = self._job(hosts[:ranks], profile)
        notes = tuple(_notes(self.name, training)) if training else ()
        gpu_types = tuple(dict.fromkeys(map(name_of, training.gpu_types))) if training else ()
        return JobSpec(
            job, self.start, self.iterations, self.command, notes, gpu_types, self.deadline
        )

    def unsized(self) -> Job:
        """For a client that has no fabric. Where the entry has no `ranks`, the profile has 0."""
        backend = self.backend or ("nccl" if self.model else None)
        phases = build_phases(self.phases, self.ranks or MAX_RANKS, backend)
        profile = Profile(
            self.ranks or 0,
            phases,
            backend,
            self.jitter,
            self.pxn,
            self.host_timed,
            self.nccl_settings(),
        )
        return self._job(self.hosts, profile)

    def _job(self, hosts: tuple[str, ...], profile: Profile) -> Job:
        # A real program has one connection to a peer, from a port that nobody chooses, unless it
        # says otherwise. Phases alone stand for a sender that opens whatever it is told to.
        is_program = profile.backend or self.command or not profile.phases
        is_stock = is_program and (self.connections or 1) == 1
        steering = self.steering or ("address" if is_stock else "ports")
        can_pace = self.pace and not profile.host_timed
        return Job(self.name, hosts, profile, self.weight, steering, can_pace, self.connections)

    def _hosts_in(self, fabric: Fabric) -> tuple[str, ...]:
        if self.hosts and self.servers:
            raise FieldError(("servers",), "give `hosts` or `servers`, not both")
        try:
            return resolve_hosts(fabric, self.hosts or self.servers)
        except FieldError as error:
            raise error.within("hosts" if self.hosts else "servers") from None

    def _rank_count(
        self, fabric: Fabric, hosts: Sequence[str], training: TrainingJob | None
    ) -> int:
        ranks = training.gpus if training else self.ranks or len(hosts)
        if not ranks:
            raise FieldError((), "give its `hosts`, or `ranks` to have the planner choose them")
        if self.ranks not in (None, ranks):
            raise FieldError(("ranks",), f"{self.ranks} ranks, but `parallel` makes {ranks}")
        # A job may leave some GPUs of its last server unused.
        spare = {fabric.hosts[host].server for host in hosts[ranks - 1 :]}
        if self.servers and (ranks > len(hosts) or len(spare) > 1):
            cause = f"these have {len(hosts):,} GPUs, but the job has {ranks:,} ranks"
            raise FieldError(("servers",), cause)
        if self.hosts and ranks != len(hosts):
            key = "hosts" if training else "ranks"
            raise FieldError((key,), f"{ranks} ranks, but {len(hosts)} hosts")
        return ranks

    def _training_on(
        self, fabric: Fabric, hosts: Sequence[str], folder: Path
    ) -> TrainingJob | None:
        """The job is sized for the commonest kind of its servers, or of the fabric's."""
        if self.model is None:
            return self.training_job()
        names = [fabric.hosts[host].server for host in hosts] or fabric.servers
        servers = [fabric.servers[name] for name in dict.fromkeys(names) if name in fabric.servers]
        if not servers:
            raise FieldError(("model",), "none of the hosts is in a server with GPUs")
        shape, gpu_type = mode((each.shape, each.gpu_type) for each in servers)
        entry = self if self.gpu or not gpu_type else self.model_copy(update={"gpu": (gpu_type,)})
        return entry.training_job(folder, shape)

    def _modelled(self, training: TrainingJob) -> Profile:
        """The model's own phases, and then those that the entry adds, such as a checkpoint."""
        if self.backend == "gloo":
            raise FieldError(("backend",), "a job given by its `model` runs on NCCL")
        if not all(phase.every > 1 for phase in self.phases):
            cause = "beside a `model`, only phases that recur with `every` can be added"
            raise FieldError(("phases",), cause)
        added = self.model_copy(update={"backend": "nccl"}).profile(training.gpus)
        own = profile_of(training)
        return replace(added, phases=own.phases + added.phases, nccl=added.nccl.over(own.nccl))


def _notes(name: str, training: TrainingJob) -> Iterator[str]:
    if not (sized := estimate(training)).fits:
        need = f"{sized.peak_memory_bytes / 1e9:,.0f} GB"
        yield f"Job {name!r} would not fit in memory: a GPU needs {need}."
    server, gpu = training.server, training.gpu_types[0]
    if gpu.nvlink_gpus and (server.nvlink_gpus or 0) <= server.gpus:
        yield (
            f"Job {name!r} is on {name_of(gpu)}, but no NVLink domain of the fabric spans servers; "
            f"give the fabric `gpu: {name_of(gpu)}` or `nvlink_gpus`."
        )


def _check_storage(fabric: Fabric, entries: Sequence[PhaseEntry]) -> None:
    for index, entry in enumerate(entries):
        if entry.checkpoint is not None and not (entry.storage or fabric.storage):
            cause = "the fabric has no storage host; declare some there, or name hosts here"
            raise FieldError(("phases", index, "storage"), cause)
        for name in entry.storage:
            if name not in fabric.hosts and name not in fabric.nics_by_server:
                hint = suggest(name, (*fabric.hosts, *fabric.nics_by_server))
                cause = f"the fabric has no host or server {name!r}{hint}"
                raise FieldError(("phases", index, "storage"), cause)
        try:
            _check_storage(fabric, entry.phases or ())
        except FieldError as error:
            raise error.within("phases", index) from None

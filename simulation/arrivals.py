"""A scenario's `arrivals`: jobs drawn at a given load, or taken from a trace."""

import math
import random
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import Field

from hocket.formats.documents import path_from
from hocket.formats.errors import FieldError, InputError
from hocket.formats.job_traces import RecordedJob, read_recorded_jobs
from hocket.formats.schema import Schema, Seconds
from hocket.planning.job_spec import JobEntry, JobSpec
from hocket.topology.fabric import Fabric
from hocket.topology.naming import resolve_hosts
from hocket.traffic.document import MAX_RANKS
from hocket.traffic.job import MAX_JOBS
from hocket.training.document import ParallelEntry

_SPREAD = 1.0
"""The deviation of the logarithm of a drawn job's length."""
_MOST_SIZES = 64


class KindEntry(JobEntry):
    """A kind of job in the mix.

    It is written as a job is, but with no hosts, `start`, `iterations` or `deadline`.
    """

    sizes: Annotated[
        tuple[Annotated[int, Field(ge=1, le=MAX_RANKS)], ...], Field(max_length=_MOST_SIZES)
    ] = ()
    """Its jobs have these numbers of GPUs, all equally likely, or by default its own. A model grows
    by `dp`, and its global batch in proportion."""
    share: Annotated[float, Field(gt=0, le=1e9)] = 1.0
    """It makes up this part of the arrivals, relative to the other kinds."""
    lasts: Annotated[Seconds, Field(gt=0)] = 3600.0
    """Its jobs last this long on average when the network does not slow them. Lengths are
    log-normal, with a sigma of 1."""
    slack: Annotated[float, Field(gt=0, le=1e6)] | None = None
    """Each of its jobs gets a deadline of this many times that job's own length."""

    def on(self, gpus: int) -> "KindEntry":
        """A model grows by data parallelism, and each replica keeps its part of the batch."""
        if self.model is None or self.training is None:
            return self.model_copy(update={"ranks": gpus})
        parallel = self.parallel or ParallelEntry()
        dp, rest = divmod(gpus, replica := parallel.tp * parallel.pp * parallel.cp)
        if rest:
            raise FieldError(("sizes",), f"{gpus} GPUs do not make whole replicas of {replica}")
        batch = max(1, self.training.global_batch * dp // parallel.dp)
        return self.model_copy(
            update={
                "ranks": None,
                "parallel": parallel.model_copy(update={"dp": dp}),
                "training": self.training.model_copy(update={"global_batch": batch}),
            }
        )


class _Template(NamedTuple):
    """A kind of job at one size."""

    entry: JobSpec
    ideal_s: float
    slack: float | None

    def arriving(self, name: str, start_s: float, lasts_s: float) -> JobSpec:
        iterations = max(1, round(lasts_s / self.ideal_s))
        job = replace(self.entry.job, name=name)
        deadline_s = self.slack and self.slack * iterations * self.ideal_s
        return replace(
            self.entry, job=job, start_s=start_s, iterations=iterations, deadline_s=deadline_s
        )


class ArrivalsEntry(Schema):
    """Jobs that arrive over time, drawn at a load or read from a trace."""

    mix: Annotated[tuple[KindEntry, ...], Field(min_length=1, max_length=_MOST_SIZES)]
    """The jobs are of these kinds."""
    load: Annotated[float, Field(gt=0, le=100)] | None = None
    """The jobs ask for this share of the fabric's GPU time, and arrive as a Poisson process."""
    duration: Annotated[Seconds, Field(gt=0)] | None = None
    """Jobs arrive for this long. The simulation goes on until the last has finished."""
    trace: str | None = None
    """The jobs' arrivals, sizes and lengths are read from this file."""
    seed: Annotated[int, Field(ge=0)] = 0
    """This seed chooses the jobs. A command's `--seed` changes only hashes, alignments and
    jitter."""

    def build(self, fabric: Fabric, folder: Path, with_places: bool) -> tuple[JobSpec, ...]:
        """`with_places` runs a trace's jobs when and where they really ran."""
        if (self.load is None) == (self.trace is None):
            raise FieldError((), "give either a `load` and a `duration`, or a `trace`")
        mix, draw = _Mix(self.mix, fabric, folder), random.Random(self.seed)
        jobs = self._drawn(mix, draw) if self.load else self._recorded(mix, draw, with_places)
        built = tuple(islice(jobs, MAX_JOBS + 1))
        if len(built) > MAX_JOBS:
            raise FieldError((), f"over {MAX_JOBS:,} jobs arrive; give a shorter `duration`")
        if not built:
            raise FieldError(("duration",), "no job arrives in so short a time")
        return built

    def _drawn(self, mix: "_Mix", draw: random.Random) -> Iterator[JobSpec]:
        """A Poisson process that asks for the `load`'s share of the fabric's GPU time."""
        if not self.duration or not self.load:
            raise FieldError(("duration",), "say for how long jobs arrive, such as 24h")
        choices = [
            (kind, mix.template(index, gpus), kind.share / max(len(kind.sizes), 1))
            for index, kind in enumerate(self.mix)
            for gpus in kind.sizes or (None,)
        ]
        weights = [weight for _, _, weight in choices]
        work = sum(w * kind.lasts * each.entry.job.profile.ranks for kind, each, w in choices)
        per_s = self.load * len(mix.rank_hosts) * sum(weights) / work
        now_s, number = 0.0, 0
        while (now_s := now_s + draw.expovariate(per_s)) < self.duration:
            kind, template, _ = draw.choices(choices, weights)[0]
            lasts_s = draw.lognormvariate(math.log(kind.lasts) - _SPREAD**2 / 2, _SPREAD)
            number += 1
            yield template.arriving(f"{kind.name}-{number}", now_s, lasts_s)

    def _recorded(self, mix: "_Mix", draw: random.Random, with_places: bool) -> Iterator[JobSpec]:
        """A row runs the kind that its model names, or else a drawn one that has its size."""
        path = path_from(mix.folder, self.trace or "")
        try:
            recorded = read_recorded_jobs(path, with_places=with_places)
        except InputError as error:
            raise FieldError(("trace",), str(error)) from None
        # Unless its place is recorded, a run counts as starting when it was submitted.
        recorded.sort(key=lambda job: job.started_s)
        gpus = _RecordedGpus(mix.fabric)
        for job in recorded:
            start_s = job.started_s - recorded[0].started_s
            if self.duration and start_s >= self.duration:
                return
            place = f"{path}, line {job.line}"
            if job.gpus > len(mix.rank_hosts):
                cause = f"{job.gpus:,} GPUs, and the fabric has {len(mix.rank_hosts):,}"
                raise FieldError(("trace",), f"{place}: the job has {cause}")
            able = mix.able(job.model, job.gpus)
            if isinstance(able, str):
                cause = f"no job of the `mix` runs on {job.gpus} GPUs: {able}"
                raise FieldError(("trace",), f"{place}: {cause}")
            index = draw.choices(able, [self.mix[each].share for each in able])[0]
            entry = mix.template(index, job.gpus).arriving(job.name, start_s, job.duration_s)
            try:
                hosts = gpus.take(job)
            except InputError as error:
                raise FieldError(("trace",), f"{place}: {error}") from None
            yield replace(entry, job=replace(entry.job, hosts=hosts), waits=with_places)


class _RecordedGpus:
    """Slurm records a run's nodes but not its GPUs, so each takes a node's free ones."""

    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        self._busy_until_s: dict[tuple[str, int], float] = {}

    def take(self, job: RecordedJob) -> tuple[str, ...]:
        """The host of each rank, node by node. A run with no nodes on record gets none."""
        hosts = []
        for index, node in enumerate(job.nodes):
            own = resolve_hosts(self._fabric, node)
            count = len(range(index, job.gpus, len(job.nodes)))
            if count > len(own):
                raise InputError(f"the job has {count} GPUs on {node}, and the fabric {len(own)}")
            free_s = [self._busy_until_s.get((node, gpu), 0.0) for gpu in range(len(own))]
            soonest = sorted(range(len(own)), key=lambda gpu: max(free_s[gpu], job.started_s))
            for gpu in sorted(soonest[:count]):
                self._busy_until_s[node, gpu] = job.started_s + job.duration_s
                hosts.append(own[gpu])
        return tuple(hosts)


class _Mix:
    """The kinds of job, each built once for each size."""

    def __init__(self, kinds: tuple[KindEntry, ...], fabric: Fabric, folder: Path) -> None:
        self._kinds, self.fabric, self.folder = kinds, fabric, folder
        self.rank_hosts = [host for each in fabric.servers.values() for host in each.rank_hosts]
        self._templates: dict[tuple[int, int | None], _Template] = {}
        for index, kind in enumerate(kinds):
            for key in ("hosts", "servers", "start", "iterations", "deadline", "command"):
                if getattr(kind, key):
                    raise FieldError(("mix", index, key), "this belongs to one of the `jobs`")

    def template(self, index: int, gpus: int | None) -> _Template:
        if (index, gpus) not in self._templates:
            try:
                self._templates[index, gpus] = self._build(self._kinds[index], gpus)
            except FieldError as error:
                raise error.within("mix", index) from None
        return self._templates[index, gpus]

    def able(self, model: str, gpus: int) -> list[int] | str:
        """The kinds that can stand for a recorded job, or why the last one cannot."""
        named = [i for i, k in enumerate(self._kinds) if k.name.casefold() == model.casefold()]
        able, cause = [], "their `sizes` leave it out"
        for index in named or range(len(self._kinds)):
            if gpus in (self._kinds[index].sizes or (gpus,)):
                try:
                    self.template(index, gpus)
                    able.append(index)
                except FieldError as error:
                    cause = str(error)
        return able or cause

    def _build(self, kind: KindEntry, gpus: int | None) -> _Template:
        from hocket.routing.predict import ideal_seconds  # Its kernels are slow to load.

        entry = (kind.on(gpus) if gpus else kind).build(self.fabric, self.folder)
        if (ranks := entry.job.profile.ranks) > len(self.rank_hosts):
            raise FieldError((), f"needs {ranks:,} GPUs, and there are {len(self.rank_hosts):,}")
        anywhere = replace(entry.job, hosts=tuple(self.rank_hosts[:ranks]))
        if not (ideal_s := ideal_seconds(self.fabric, anywhere)):
            raise FieldError((), "give its `model`, or `phases` that take time")
        return _Template(entry, ideal_s, kind.slack)

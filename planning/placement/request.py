"""One question about a place, asked from files, and its answer with the predicted slowdowns."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from hocket.formats.errors import FieldError, InputError, suggest
from hocket.planning.job_spec import JobSpec
from hocket.planning.launch import Launch, check_server_name, launch_of
from hocket.planning.placement.choosing import Neighbours, place
from hocket.planning.placement.gpu_types import unsuitable_hosts
from hocket.planning.placement.packing import pack
from hocket.routing.options import RoutingOptions
from hocket.routing.plan import Plan
from hocket.routing.predict import ideal_seconds, predict_seconds
from hocket.routing.router import route
from hocket.topology.fabric import Fabric
from hocket.topology.inspection import PAIRING_ASSUMED
from hocket.topology.naming import resolve_nics
from hocket.topology.readers.survey import Reading
from hocket.traffic.job import Job
from hocket.traffic.profile import Profile
from hocket.traffic.traces.document import load_profile


@dataclass(frozen=True)
class Placed:
    """No slowdown is predicted for a job without phases, or on a fabric without rates.

    `neighbours` has each running job's slowdown `before` and `after`.
    """

    hosts: tuple[str, ...]
    slowdown: float | None = None
    neighbours: dict[str, dict[str, float]] = field(default_factory=dict)


def new_job(
    path: Path, specs: Sequence[JobSpec], name: str | None, ranks: int | None, profile: Path | None
) -> JobSpec:
    """The job that `ranks` and `profile` describe, or else the one of `specs` that is meant."""
    if name and (ranks or profile):
        raise InputError("give either --job, or --ranks and --profile")
    if profile or ranks:
        traffic = load_profile(profile, ranks) if profile else Profile(ranks or 0, ())
        return JobSpec(Job("", (), traffic))
    by_name = {spec.job.name: spec for spec in specs}
    if name and name not in by_name:
        raise InputError(f"{path}: there is no job {name!r}{suggest(name, by_name)}")
    meant = [by_name[name]] if name else [spec for spec in specs if not spec.job.hosts]
    if len(meant) != 1:
        raise InputError(f"{path}: say what to place, with --ranks, --profile or --job")
    return meant[0]


def answer(
    reading: Reading, specs: Sequence[JobSpec], wanted: JobSpec, avoid: str, options: RoutingOptions
) -> Placed:
    fabric, job = reading.fabric, wanted.job
    running = [spec.job for spec in specs if spec.job.hosts and spec is not wanted]
    busy = _hosts_named(fabric, avoid).union(*(each.hosts for each in running))
    busy |= unsuitable_hosts(fabric, wanted.gpu_types)
    if reading.lacks:
        return Placed(pack(fabric, job.profile, busy))
    plan = route(fabric, running, options)
    job = replace(job, hosts=place(fabric, job.profile, busy, Neighbours(running, plan, options)))
    if not job.profile.phases:
        return Placed(job.hosts)
    everyone = [*running, job]
    before = _slowdowns(fabric, running, plan)
    after = _slowdowns(fabric, everyone, route(fabric, everyone, options, plan))
    changes = {name: {"before": before[name], "after": after[name]} for name in before}
    return Placed(job.hosts, after.get(job.name), changes)


def _hosts_named(fabric: Fabric, names: str) -> set[str]:
    try:
        return set(resolve_nics(fabric, names)) if names.strip() else set()
    except FieldError as error:
        raise InputError(f"--busy: {error.cause}") from None


def notes_on(reading: Reading, hosts: Sequence[str]) -> Iterator[str]:
    """What the answer had to assume."""
    fabric, used = reading.fabric, set(hosts)
    yield from reading.warnings
    if reading.lacks:
        unknown = " and ".join(f"--{key.replace('_', '-')}" for key in reading.lacks)
        yield f"placed by shape alone; to weigh traffic, give {unknown}"
    if any(s.is_pairing_assumed for s in fabric.servers.values() if not used.isdisjoint(s.nics)):
        yield PAIRING_ASSUMED


def launch_for(reading: Reading, hosts: Sequence[str]) -> Launch:
    """As `launch_of`, but a name that a launcher would misread is traced to its row."""
    launch = launch_of(reading.fabric, hosts)
    for server in dict.fromkeys(launch.servers):
        try:
            check_server_name(server)
        except InputError as error:
            if server not in reading.places:
                raise
            raise InputError(f"{reading.path}, {reading.places[server]}: {error}") from None
    return launch


def _slowdowns(fabric: Fabric, jobs: Sequence[Job], plan: Plan) -> dict[str, float]:
    """Of the jobs that take any time, and are not cut off."""
    seconds = predict_seconds(fabric, jobs, plan) if jobs else {}
    timed = (job for job in jobs if 0 < seconds[job.name] < math.inf)
    return {job.name: seconds[job.name] / ideal_seconds(fabric, job) for job in timed}

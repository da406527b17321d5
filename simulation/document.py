"""The scenario file."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

from pydantic import Field

from hocket.formats.documents import keys_of, load_document
from hocket.formats.errors import FieldError
from hocket.formats.schema import Schema, Seconds, Version, one_of, validate
from hocket.planning.job_spec import JobEntry, JobSpec
from hocket.simulation.arrivals import ArrivalsEntry
from hocket.simulation.fault_entries import FaultEntry
from hocket.simulation.scenario import Placement, Scenario
from hocket.topology.document import fabric_of_scenario, read_fabric
from hocket.topology.fabric import Fabric
from hocket.topology.readers.survey import Reading, Supplement
from hocket.traffic.job import MAX_JOBS
from hocket.traffic.traces.document import with_profile_files

Entry = TypeVar("Entry")
Built = TypeVar("Built")


class ScenarioFile(Schema):
    """A fabric, the jobs that run on it, and the faults that befall it."""

    version: Version = 1
    """The file is written in this version of the format."""
    fabric: Any
    """Give the fabric in place, or the path of a file that has it."""
    jobs: Annotated[tuple[JobEntry, ...], Field(max_length=MAX_JOBS)] = ()
    """These jobs run on the fabric. Each gives its `hosts`, its `servers`, or a number of `ranks`
    to have placed."""
    arrivals: ArrivalsEntry | None = None
    """More jobs arrive over time, beside `jobs` or in place of them."""
    placement: Annotated[Placement, one_of(*get_args(Placement))] = "planned"
    """This says who chooses the hosts of the jobs that name none."""
    rescale: Seconds = 0.0
    """A restart costs a job that queues this much time."""
    faults: tuple[FaultEntry, ...] = ()
    """These faults happen during a run."""


def _build_each(
    key: str, entries: Iterable[Entry], build: Callable[[Entry], Built]
) -> tuple[Built, ...]:
    built = []
    for index, entry in enumerate(entries):
        try:
            built.append(build(entry))
        except FieldError as error:
            raise error.within(key, index) from None
    return tuple(built)


def scenario_from_document(
    data: Any, folder: Path = Path(), known: Fabric | None = None
) -> Scenario:
    """`folder` is where the paths of fabric, model and profile files start from.

    `known` is the fabric, where it has been read already.
    """
    if keys_of(data).keys().isdisjoint(ScenarioFile.model_fields.keys() - {"version"}):
        raise FieldError((), "an unknown kind of file: a scenario has the keys `fabric` and `jobs`")
    file = validate(ScenarioFile, with_profile_files(data, folder))
    if not file.jobs and not file.arrivals:
        raise FieldError(("jobs",), "give at least one job, or `arrivals`")
    fabric = known or fabric_of_scenario(data, folder)

    def build_job(entry: JobEntry) -> JobSpec:
        built = entry.build(fabric, folder)
        if not built.job.profile.phases and not built.command:
            raise FieldError((), "give its `phases`, its `model`, or a `command` for the lab")
        return built

    first: dict[str, int] = {}
    for index, job in enumerate(file.jobs):
        if first.setdefault(job.name, index) != index:
            raise FieldError(("jobs", index, "name"), f"two jobs are named {job.name!r}")
    if (recorded := file.placement == "recorded") and not (file.arrivals and file.arrivals.trace):
        raise FieldError(("placement",), "only a `trace` of `arrivals` records where its jobs ran")
    try:
        arrivals = file.arrivals.build(fabric, folder, recorded) if file.arrivals else ()
    except FieldError as error:
        raise error.within("arrivals") from None
    if name := next((each.job.name for each in arrivals if each.job.name in first), None):
        raise FieldError(("jobs", first[name], "name"), f"one of the `arrivals` is named {name!r}")
    entries = _build_each("jobs", file.jobs, build_job) + arrivals
    faults = _build_each("faults", file.faults, lambda fault: fault.build(fabric, entries))
    return Scenario(fabric, entries, faults, file.rescale, file.placement)


def load_scenario(path: str | Path) -> Scenario:
    path = Path(path)
    return load_document(path, lambda data: scenario_from_document(data, path.parent))


def load_site(path: Path, given: Supplement) -> tuple[Reading, tuple[JobSpec, ...]]:
    """A fabric, which may lack its rates, and its jobs if the file is a scenario."""
    reading = read_fabric(path, given)
    if not reading.has_jobs:
        return reading, ()
    scenario = load_document(
        path, lambda data: scenario_from_document(data, path.parent, reading.fabric)
    )
    return reading, scenario.entries

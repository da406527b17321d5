"""The requests for the jobs of a job file or a scenario. All are checked before any is sent."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hocket.controller.api.messages import entry_request
from hocket.formats.documents import keys_of, load_document
from hocket.formats.errors import FieldError, suggest
from hocket.formats.schema import validate
from hocket.formats.validation_errors import described
from hocket.planning.job_spec import JobEntry
from hocket.proto.v1.controller_pb2 import SubmitJobRequest
from hocket.simulation.document import ScenarioFile
from hocket.traffic.traces.document import with_profile_file, with_profile_files

_ONLY_IN_A_SCENARIO = ScenarioFile.model_fields.keys() - JobEntry.model_fields.keys()
_ONLY_FOR_ONE_JOB = ("hosts", "ranks", "profile")


@dataclass(frozen=True)
class Submission:
    requests: Sequence[SubmitJobRequest]
    is_scenario: bool = False
    ignored: Sequence[str] = ()
    """The keys that the scenario gives, and that only a simulation or the lab can honour."""


def job_request(job: Any, flags: Mapping[str, object], folder: Path = Path()) -> SubmitJobRequest:
    """`flags` override the job's keys. `folder` is where its paths start from."""
    keys = keys_of(job) | ({"servers": None} if "hosts" in flags else {}) | dict(flags)
    return entry_request(validate(JobEntry, with_profile_file(keys, folder)), folder)


def read_submission(path: Path, chosen: Sequence[str], flags: Mapping[str, object]) -> Submission:
    """`chosen` names jobs of a scenario, and so does a `name` in `flags`. With none, all count."""

    def build(data: Any) -> Submission:
        if not isinstance(data, dict):
            raise FieldError((), f"expected a job's keys or a scenario; found {described(data)}")
        if keys_of(data).keys() & _ONLY_IN_A_SCENARIO:
            names = [str(flags["name"])] if "name" in flags else chosen
            return _of_scenario(data, names, flags, path.parent)
        if chosen:
            raise FieldError((), "--job chooses among a scenario's `jobs`, and this file has none")
        return Submission([job_request({"name": path.stem} | keys_of(data), flags, path.parent)])

    return load_document(path, build)


def _of_scenario(
    data: Any, chosen: Sequence[str], flags: Mapping[str, object], folder: Path
) -> Submission:
    """Only the controller's fabric counts, so the scenario's is not read."""
    scenario = validate(ScenarioFile, with_profile_files(keys_of(data) | {"fabric": ""}, folder))
    indexes = _indexes(scenario.jobs, chosen)
    if len(indexes) > 1 and (flag := next((k for k in _ONLY_FOR_ONE_JOB if k in flags), None)):
        raise FieldError((), f"--{flag} is for one job, so choose one with --job")
    requests = []
    for index in indexes:
        try:
            requests.append(job_request(keys_of(data)["jobs"][index], flags, folder))
        except FieldError as error:
            raise error.within("jobs", index) from None
    # A job that is placed first could take the hosts that a later one names.
    requests.sort(key=lambda request: not (request.hosts or request.servers))
    ignored = _ignored(scenario, [scenario.jobs[index] for index in indexes])
    return Submission(requests, True, list(ignored))


def _indexes(jobs: Sequence[JobEntry], chosen: Sequence[str]) -> list[int]:
    if not jobs:
        raise FieldError(("jobs",), "the scenario lists no job, and `arrivals` are only simulated")
    index_of: dict[str, int] = {}
    for index, job in enumerate(jobs):
        if index_of.setdefault(job.name, index) != index:
            raise FieldError(("jobs", index, "name"), f"two jobs are named {job.name!r}")
    for name in chosen:
        if name not in index_of:
            raise FieldError(("jobs",), f"no job is named {name!r}{suggest(name, index_of)}")
    return sorted({index_of[name] for name in chosen or index_of})


def _ignored(scenario: ScenarioFile, jobs: Sequence[JobEntry]) -> Iterator[str]:
    yield from (key for key in ("arrivals", "faults") if getattr(scenario, key))
    if scenario.placement != "planned":
        yield "placement"
    for key in ("start", "iterations", "command"):
        if any(getattr(job, key) for job in jobs):
            yield key

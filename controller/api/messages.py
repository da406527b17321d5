"""Jobs as API messages. Incoming ones pass the same checks as a scenario file."""

import json
from pathlib import Path
from typing import Any

from google.protobuf.json_format import MessageToDict, ParseDict

from hocket.controller.api.profile_messages import profile_document, profile_message
from hocket.formats.documents import load_document, path_from
from hocket.formats.errors import FieldError, InputError
from hocket.formats.schema import validate
from hocket.planning.job_spec import JobEntry, JobSpec
from hocket.proto.v1 import controller_pb2, profile_pb2
from hocket.proto.v1.planner_pb2 import ScheduleJobRequest
from hocket.topology.fabric import Fabric
from hocket.traffic.job import Job, Steering
from hocket.traffic.profile import Profile

_STEERINGS: dict[int, Steering] = {
    profile_pb2.STEERING_UNSPECIFIED: "address",
    profile_pb2.STEERING_ADDRESS: "address",
    profile_pb2.STEERING_PORT_RANGES: "port-ranges",
    profile_pb2.STEERING_PORTS: "ports",
}


def steering_from(number: int) -> Steering:
    if number not in _STEERINGS:
        raise InputError(f"steering: {number} is not a known value")
    return _STEERINGS[number]


def host_named(fabric: Fabric, name_or_address: str) -> str:
    host = fabric.host_by_address.get(name_or_address)
    return host.name if host and name_or_address not in fabric.hosts else name_or_address


def job_options(request: controller_pb2.SubmitJobRequest | ScheduleJobRequest) -> dict[str, Any]:
    """The keys of a job's specification that both requests have."""
    return {
        "weight": request.weight if request.HasField("weight") else None,
        "connections": request.connections if request.HasField("connections") else None,
        "steering": steering_from(request.steering) if request.steering else None,
        "pace": request.can_pace,
    }


def job_from(request: controller_pb2.SubmitJobRequest, fabric: Fabric) -> JobSpec:
    fields = {
        "name": request.name,
        "hosts": [host_named(fabric, host) for host in request.hosts],
        "servers": list(request.servers),
        "ranks": request.ranks or None,
        **job_options(request),
        **profile_document(request.profile),
        **(_model_document(request.model) if request.HasField("model") else {}),
    }
    entry = validate(JobEntry, fields)
    if entry.name != request.name:
        raise FieldError(("name",), "starts or ends with a space")
    return entry.build(fabric)


def _model_document(message: profile_pb2.TrainingJob) -> dict[str, Any]:
    fields = MessageToDict(message, preserving_proto_field_name=True)
    try:
        config = json.loads(fields.pop("config_json", ""))
    except (ValueError, RecursionError) as error:
        raise FieldError(("model", "config_json"), f"is not JSON: {error}") from None
    # A string would be taken for a path, and a caller may not make the daemon read its files.
    if not isinstance(config, dict):
        raise FieldError(("model", "config_json"), "must hold the keys of a config.json")
    return fields | {"model": config}


def entry_request(entry: JobEntry, folder: Path) -> controller_pb2.SubmitJobRequest:
    """The request for a job file. Only the daemon has the fabric, so it does the sizing."""
    if entry.deadline:
        raise FieldError(("deadline",), "a plain job has none; `hocket job launch` takes one")
    request = submit_request(entry.unsized())
    request.servers.extend(entry.servers)
    if entry.model is not None:
        entry.transformer(folder)  # A fault in the config is named here, with its file.
        config = entry.model
        if isinstance(config, str):
            config = load_document(path_from(folder, config), dict)
        sent = {"gpu", "parallel", "training", "measured_iteration"}
        keys = entry.model_dump(mode="json", include=sent, exclude_none=True)
        ParseDict(keys | {"config_json": json.dumps(config, default=str)}, request.model)
    return request


def submit_request(job: Job, declare: bool = True) -> controller_pb2.SubmitJobRequest:
    """With `declare` false, the profile is left for the controller to learn."""
    says_something = job.profile != Profile(job.profile.ranks, ())
    return controller_pb2.SubmitJobRequest(
        name=job.name,
        hosts=job.hosts,
        ranks=job.profile.ranks,
        profile=profile_message(job.profile) if declare and says_something else None,
        weight=job.weight,
        steering=f"STEERING_{job.steering.upper().replace('-', '_')}",
        can_pace=job.can_pace,
        connections=job.connections,
    )

"""Jobs as API messages. Incoming ones pass the same checks as a scenario file."""

from dataclasses import replace

from hocket.controller.api.profile_messages import profile_document, profile_message
from hocket.formats.errors import FieldError, InputError
from hocket.formats.schema import validate
from hocket.proto.v1 import controller_pb2, profile_pb2
from hocket.simulation.job_document import JobEntry
from hocket.topology.fabric import Fabric
from hocket.traffic.job import Job, Steering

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


def job_from(request: controller_pb2.SubmitJobRequest, fabric: Fabric) -> Job:
    hosts = [host_named(fabric, host) for host in request.hosts]
    entry = validate(
        JobEntry,
        {
            "name": request.name,
            "hosts": hosts,
            "ranks": request.ranks or None,
            "weight": request.weight if request.HasField("weight") else None,
            "connections": request.connections if request.HasField("connections") else None,
            **profile_document(request.profile),
        },
    )
    if entry.name != request.name:
        raise FieldError(("name",), "starts or ends with a space")
    job = entry.build(fabric).job
    return replace(job, steering=steering_from(request.steering), can_pace=request.can_pace)


def submit_request(job: Job, declare: bool = True) -> controller_pb2.SubmitJobRequest:
    """With `declare` false, the profile is left for the controller to learn."""
    return controller_pb2.SubmitJobRequest(
        name=job.name,
        hosts=job.hosts,
        ranks=job.profile.ranks,
        profile=profile_message(job.profile) if declare and job.profile.phases else None,
        weight=job.weight,
        steering=f"STEERING_{job.steering.upper().replace('-', '_')}",
        can_pace=job.can_pace,
        connections=job.connections,
    )

"""Jobs that take turns on the lab's hosts, as the real controller's planner grants them."""

import json
from dataclasses import replace
from pathlib import Path

from hocket.controller.api.messages import submit_request
from hocket.formats.errors import InputError
from hocket.planning.cluster.inventory import Inventory, slices_by_nic
from hocket.planning.job_spec import JobSpec
from hocket.planning.placement import NoRoomError, place
from hocket.planning.placement.gpu_types import is_suitable, unsuitable_hosts
from hocket.proto.v1.planner_pb2 import ScheduleJobRequest
from hocket.routing.predict import ideal_seconds
from hocket.simulation.job_queue import ANY_RATE
from hocket.simulation.scenario import Scenario
from hocket.topology.fabric import Fabric

_UNTYPED = "GPU"
_LEAST_CHECKPOINT_S = 2.0
_ITERATIONS_TO_CHECKPOINT = 3


def with_sample_hosts(scenario: Scenario) -> Scenario:
    """Each job that will queue, where it would run alone. The lab is scaled and checked by that."""
    if all(job.hosts for job in scenario.jobs):
        return scenario
    return replace(scenario, entries=tuple(_sampled(scenario, e) for e in scenario.entries))


def without_sample_hosts(scenario: Scenario) -> Scenario:
    entries = (
        replace(each, job=replace(each.job, hosts=())) if each.queues else each
        for each in scenario.entries
    )
    return replace(scenario, entries=tuple(entries))


def _sampled(scenario: Scenario, entry: JobSpec) -> JobSpec:
    job, fabric = entry.job, scenario.fabric
    lead = f"job {job.name!r}: where jobs take turns, the lab"
    if entry.command or not entry.iterations:
        raise InputError(f"{lead} needs each one's `iterations`, and runs no `command`")
    if job.hosts:
        if entry.start_s:
            raise InputError(f"{lead} takes named hosts only from a job that starts at 0")
        return entry
    try:
        hosts = place(fabric, job.profile, unsuitable_hosts(fabric, entry.gpu_types))
    except NoRoomError as error:
        raise InputError(f"job {job.name!r} {error}") from None
    return replace(entry, job=replace(job, hosts=hosts), queues=True)


def checkpoint_s(scenario: Scenario) -> float:
    """How long a job has to end the iteration in hand, once it is told to leave."""
    slowest_s = max(ideal_seconds(scenario.fabric, job) for job in scenario.jobs)
    return max(_LEAST_CHECKPOINT_S, _ITERATIONS_TO_CHECKPOINT * slowest_s)


def write_cluster_file(scenario: Scenario, path: Path) -> Path:
    """The simulator's own nodes: each NIC, with the GPUs behind it."""
    inventory = Inventory(slices_by_nic(scenario.fabric.servers.values()))
    groups = [
        {
            "hosts": [name for name, node in inventory.nodes.items() if node.pool == pool],
            "type": pool.gpu_type or _UNTYPED,
            "count": pool.gpus_per_node,
        }
        for pool in inventory.pools
    ]
    seconds = checkpoint_s(scenario)
    path.write_text(json.dumps({"gpus": groups, "rescale": seconds, "checkpoint": seconds}))
    return path


def schedule_request(entry: JobSpec, fabric: Fabric) -> ScheduleJobRequest:
    plain, types = submit_request(entry.job), {each.gpu_type for each in fabric.servers.values()}
    sizes = [
        ScheduleJobRequest.Size(
            gpu_type=gpu_type,
            gpus=entry.job.profile.ranks,
            steps_per_second=ANY_RATE,
            profile=plain.profile,
        )
        for gpu_type in sorted(t or _UNTYPED for t in types if is_suitable(t, entry.gpu_types))
    ]
    return ScheduleJobRequest(
        name=plain.name,
        steps=entry.iterations,
        deadline_seconds=entry.deadline_s,
        sizes=sizes,
        standby=True,
        steering=plain.steering,
        can_pace=plain.can_pace,
        connections=entry.job.connections,
        weight=entry.job.weight,
    )

"""The planner's requests, checked, and its grants as messages."""

import time
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from hocket.controller.api.messages import job_options
from hocket.controller.api.planner_estimates import configurations_from
from hocket.controller.api.profile_messages import profile_from
from hocket.formats.errors import FieldError, InputError
from hocket.formats.schema import MAX_SECONDS, validate
from hocket.planning.cluster.inventory import Inventory
from hocket.planning.cluster.ledger import Ledger
from hocket.planning.cluster.specs import Spec, configurations_of_table
from hocket.planning.job_spec import JobEntry
from hocket.planning.launch import Launch
from hocket.planning.scheduling.traces import MAX_SIZES
from hocket.planning.sharing.model import Grant as Share
from hocket.planning.sharing.model import Request as Need
from hocket.proto.v1 import planner_pb2 as pb
from hocket.topology.fabric import Fabric
from hocket.traffic.document import MAX_RANKS
from hocket.traffic.job import Job
from hocket.traffic.profile import Profile

MAX_STEPS = 1e15


def checked(value: float, least: float, most: float, *place: str | int) -> float:
    if not least <= value <= most:
        raise FieldError(place, f"must be from {least:g} to {most:g}, not {value:g}")
    return value


def job_from(request: pb.ScheduleJobRequest) -> Job:
    """The job as it is while it waits, with no hosts and no traffic."""
    fields = job_options(request) | {"name": request.name, "ranks": 1}
    return replace(validate(JobEntry, fields).unsized(), name=request.name)


def spec_from(
    request: pb.ScheduleJobRequest, inventory: Inventory, fabric: Fabric, lease_s: float
) -> Spec:
    steps = checked(request.steps, 1, MAX_STEPS, "steps")
    lease_s = checked(request.lease_seconds or lease_s, 1, MAX_SECONDS, "lease_seconds")
    if bool(request.sizes) == request.HasField("model"):
        raise InputError("give either `sizes` or `model`")
    if not request.sizes:
        return Spec(steps, lease_s, configurations_from(request.model, inventory, fabric))
    if len(request.sizes) > MAX_SIZES:
        raise FieldError(("sizes",), f"at most {MAX_SIZES}")
    table = []
    for index, size in enumerate(request.sizes):
        checked(size.gpus, 1, MAX_RANKS, "sizes", index, "gpus")
        checked(size.steps_per_second, steps / MAX_SECONDS, 1e9, "sizes", index, "steps_per_second")
        try:
            declared = size.HasField("profile")
            profile = profile_from(size.profile, size.gpus) if declared else Profile(size.gpus, ())
        except FieldError as error:
            raise error.within("sizes", index, "profile") from None
        table.append((size.gpu_type.strip(), size.steps_per_second, profile))
    return Spec(steps, lease_s, configurations_of_table(table, inventory))


def need_from(index: int, need: pb.AcquireSharesRequest.Need) -> Need:
    amounts = need.compute, need.memory_bytes, need.lease_seconds or Need.lease_s
    labels = need.workload or None, need.workflow or None, tuple(need.gpu_types)
    try:
        return Need(need.name, *amounts, *labels)
    except FieldError as error:
        raise error.within("needs", index) from None


def share_message(share: Share) -> pb.Share:
    return pb.Share(
        name=share.request.name,
        host=share.gpu.host,
        device=share.gpu.index,
        environment=share.environment(),
        expires_at=share.expires_at,
    )


def grant_message(ledger: Ledger, name: str, fabric: Fabric) -> pb.Grant:
    if name not in ledger.specs:
        return pb.Grant(job=name, state=pb.Grant.STATE_ENDED)
    grant = pb.Grant(
        job=name,
        state=pb.Grant.STATE_WAITING,
        promised=ledger.is_promised(name),
        deadline=ledger.scheduler.jobs[name].request.deadline,
        steps=ledger.specs[name].steps,
        steps_done=ledger.steps_done.get(name, 0),
    )
    if not (allocation := ledger.allocations.get(name)):
        return grant
    configuration = ledger.specs[name].configuration_of(allocation.size)
    grant.state = (
        pb.Grant.STATE_RUNNING if allocation.free_by is None else pb.Grant.STATE_CHECKPOINT
    )
    grant.generation, grant.gpu_type = allocation.generation, configuration.pool.gpu_type
    grant.plan = configuration.plan
    grant.steps_per_second = allocation.size.steps_per_s
    grant.arguments.extend(configuration.arguments)
    grant.variables.update(configuration.variables)
    grant.hosts.extend(allocation.hosts)
    if not ledger.inventory.node_of.keys() >= set(allocation.hosts):
        return grant  # They have just been taken out of the cluster file.
    grant.addresses.extend(fabric.hosts[host].address for host in allocation.hosts)
    grant.checkpoint_seconds = ledger.inventory.checkpoint_s
    if allocation.free_by is not None:
        grant.checkpoint_seconds = max(allocation.free_by - time.time(), 0)
    _add_launch(grant, ledger.inventory, fabric)
    return grant


def _add_launch(grant: pb.Grant, inventory: Inventory, fabric: Fabric) -> None:
    unused = {host: inventory.devices_at(host) for host in grant.hosts}
    names = tuple(fabric.hosts[host].server for host in grant.hosts)
    servers = {name: grant.servers.add(name=name) for name in dict.fromkeys(names)}
    for host, name in zip(grant.hosts, names, strict=True):
        servers[name].devices.extend(islice(unused[host], 1))
    held = {nic for n in inventory.nodes_under(grant.hosts) for nic in inventory.nodes[n].hosts}
    for name, server in servers.items():
        nics = fabric.servers[name].nics
        server.nic_addresses.extend(fabric.hosts[nic].address for nic in nics if nic in held)
        server.whole = held.issuperset(nics)
    launch = Launch(names, tuple(gpu for server in grant.servers for gpu in server.devices))
    grant.master_port = launch.port
    with suppress(InputError):  # A name that a launcher would misread is given to none.
        grant.hostfile, grant.slurm_node_list = launch.hostfile, launch.node_list
        for name, arguments in launch.torchrun():
            servers[name].torchrun_arguments.extend(arguments)

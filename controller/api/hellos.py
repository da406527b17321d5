"""An agent's hello: whether it may join its job, and which of the fabric's NICs is its own."""

from hocket.controller.api.access import ForbiddenError, Gate
from hocket.controller.api.messages import host_named, steering_from
from hocket.controller.jobs.registry import JobRecord, RunIdentity
from hocket.controller.jobs.sessions import Hello
from hocket.formats.errors import InputError
from hocket.formats.schema import MAX_NAME_LENGTH, check_name
from hocket.proto.v1 import agent_pb2 as pb
from hocket.topology.fabric import Fabric
from hocket.topology.machine_names import server_named
from hocket.topology.servers import Server
from hocket.traffic.document import MAX_RANKS
from hocket.traffic.job import MAX_QUEUE_PAIRS

MAX_NICS = 256
MAX_RUN_CHARACTERS = 1000


def checked_hello(
    hello: pb.Hello, token: str, record: JobRecord | None, gate: Gate, fabric: Fabric
) -> Hello:
    """`record` is that of the job which the hello names."""
    gate.require_job(token, record)
    if not hello.rank < hello.ranks <= MAX_RANKS:
        raise InputError(f"rank {hello.rank} of {hello.ranks}: at most {MAX_RANKS:,} ranks")
    if len(hello.nics) > MAX_NICS:
        raise InputError(f"nics: the limit is {MAX_NICS}")
    if len(hello.run.scheduler_job) + len(hello.run.rendezvous) > MAX_RUN_CHARACTERS:
        raise InputError(f"run: the limit is {MAX_RUN_CHARACTERS:,} characters")
    job, host, is_operator = check_name(hello.job), host_of(hello, fabric), gate.is_operator(token)
    if record and not is_operator and not _belongs(host, record, fabric):
        raise ForbiddenError(f"{host!r} is not a host of job {job!r}")
    # A job's token serves that job alone, so its holder gets no other name and no series.
    may_be_renamed = is_operator and hello.HasField("run")
    return Hello(
        job,
        hello.rank,
        hello.ranks,
        host,
        steering_from(hello.steering),
        hello.can_pace,
        RunIdentity(job, hello.run.scheduler_job, hello.run.rendezvous) if may_be_renamed else None,
        hello.life,
        hello.reports_connections,
        check_name(hello.series) if hello.series and is_operator else None,
        min(hello.queue_pairs, MAX_QUEUE_PAIRS) or None,
    )


def host_of(hello: pb.Hello, fabric: Fabric) -> str:
    """Of the back-end NICs that the rank may use, the one that is nearest to its GPU."""
    said = host_named(fabric, check_name(hello.address))
    nics = [host_named(fabric, nic) for nic in hello.nics]
    if hello.node:
        # A pod's address may even be that of another server's NIC, on a network of its own.
        if (server := server_named(fabric, hello.node)) is None:
            return check_name(hello.node[:MAX_NAME_LENGTH])
        said = said if said in server.nics else server.nics[0]
    else:
        names = [*nics, said, hello.host_name, hello.host_name.partition(".")[0]]
        if (server := _server_of(fabric, names)) is None:
            return said
    usable = [nic for nic in server.nics if nic in nics]
    if not hello.HasField("gpu"):
        return usable[0] if usable and said not in usable else said
    gpu, usable = hello.gpu % server.gpus, usable or list(server.nics)
    nearest = (nic for nic in server.nics_of(gpu) if nic in usable)
    return next(nearest, usable[gpu * len(usable) // server.gpus])


def _belongs(host: str, record: JobRecord, fabric: Fabric) -> bool:
    """A batch scheduler gives servers, and a rank that restarts there may get another GPU."""
    if record.batch and host in fabric.hosts:
        return not set(fabric.nics_by_server[fabric.hosts[host].server]).isdisjoint(
            record.job.hosts
        )
    return host in record.job.hosts


def _server_of(fabric: Fabric, names: list[str]) -> Server | None:
    """The server of the first name that the fabric knows, as a host's or as a server's."""
    for name in names:
        if name in fabric.hosts:
            return fabric.servers.get(fabric.hosts[name].server)
        if name in fabric.servers:
            return fabric.servers[name]
    return None

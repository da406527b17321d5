"""The service for a batch scheduler."""

import asyncio
import hmac
import json
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256

from hocket.controller.api.access import Gate
from hocket.controller.api.calls import Context, checked_request, rpc, token_of
from hocket.controller.jobs.batch import BatchJob, BatchJobs
from hocket.controller.jobs.naming import batch_name
from hocket.controller.workers import WorkerPool
from hocket.formats.errors import FieldError, InputError
from hocket.formats.schema import check_name
from hocket.planning.placement.block_topology import BlockTopology
from hocket.proto.names import order_token
from hocket.proto.v1 import batch_pb2 as pb
from hocket.proto.v1.batch_pb2_grpc import BatchSchedulerServicer
from hocket.topology.document import fabric_to_document
from hocket.topology.fabric import Fabric
from hocket.topology.machine_names import server_named

_LONGEST_ID = 63


@dataclass(frozen=True)
class BatchService(BatchSchedulerServicer):
    fabric: Fabric
    gate: Gate
    batch: BatchJobs
    workers: WorkerPool
    _ordering: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Any user may ask for an order, so these take turns and leave the other workers free."""
    _last_read: dict[bytes, tuple[list[BatchJob], set[str]]] = field(default_factory=dict)
    """What the last sync said. A bridge sends the same again for as long as nothing changes."""

    @rpc
    async def SyncJobs(self, request: pb.SyncJobsRequest, context: Context) -> pb.SyncJobsReply:
        self.gate.admit(token_of(context))
        sent = request.SerializeToString()
        if (read := self._last_read.get(sent)) is None:
            read = await checked_request(self.workers, _jobs_from, request, self.fabric)
            self._last_read.clear()
            self._last_read[sent] = read
        jobs, unknown = read
        self.batch.blocks = _blocks_from(request.blocks)
        servers = (server_named(self.fabric, name) for name in request.unavailable_servers)
        unavailable = frozenset(nic for server in servers if server for nic in server.nics)
        changes = await self.batch.sync(jobs, unavailable, self.fabric)
        return pb.SyncJobsReply(
            registered=[name for name, record in changes.items() if record],
            finished=[name for name, record in changes.items() if not record],
            unknown_servers=sorted(unknown),
            fabric_digest=await asyncio.to_thread(lambda: self._fabric_reply.digest),
        )

    @rpc
    async def GetFabric(self, request: pb.GetFabricRequest, context: Context) -> pb.GetFabricReply:
        self.gate.admit(token_of(context))
        return await asyncio.to_thread(lambda: self._fabric_reply)

    @rpc
    async def ChooseServers(
        self, request: pb.ChooseServersRequest, context: Context
    ) -> pb.ChooseServersReply:
        self.gate.admit(token_of(context))
        if not request.servers:
            raise FieldError(("servers",), "must be at least 1")
        servers = await self.batch.choose_servers(
            request.series, request.servers, request.gpus_per_server, set(request.candidates)
        )
        return pb.ChooseServersReply(servers=servers)

    @rpc
    async def OrderServers(
        self, request: pb.OrderServersRequest, context: Context
    ) -> pb.ChooseServersReply:
        token, operators = token_of(context), self.gate.operator_token
        given = token.encode(errors="replace")
        if not (operators and hmac.compare_digest(given, order_token(operators).encode())):
            self.gate.admit(token)
        names = {}
        for index, name in enumerate(request.servers):
            if not (server := server_named(self.fabric, name)) or server.name in names:
                cause = "is named twice" if server else "is no server with GPUs in the fabric"
                raise FieldError(("servers", index), f"{name[:80]!r} {cause}")
            names[server.name] = name
        if not names:
            raise FieldError(("servers",), "must name at least one")
        async with self._ordering:
            best = await self.batch.order_servers(request.series, [*names], request.gpus_per_server)
        return pb.ChooseServersReply(servers=[names[server] for server in best])

    @rpc
    async def NameAttempt(
        self, request: pb.NameAttemptRequest, context: Context
    ) -> pb.NameAttemptReply:
        self.gate.admit(token_of(context), self.batch.record_of(request.job))
        if len(request.scheduler_job) > _LONGEST_ID:
            raise FieldError(("scheduler_job",), f"may have {_LONGEST_ID} characters at most")
        self.batch.name_attempt(request.job, request.scheduler_job)
        return pb.NameAttemptReply()

    @cached_property
    def _fabric_reply(self) -> pb.GetFabricReply:
        text = json.dumps(fabric_to_document(self.fabric))
        return pb.GetFabricReply(document=text, digest=sha256(text.encode()).hexdigest())


def _blocks_from(message: pb.SyncJobsRequest.Blocks) -> BlockTopology:
    if message.blocks and not min(message.sizes, default=0):
        raise FieldError(("blocks", "sizes"), "must have at least one size, and none of 0")
    blocks = [frozenset(block.servers) for block in message.blocks]
    return BlockTopology(blocks, tuple(message.sizes))


def _jobs_from(request: pb.SyncJobsRequest, fabric: Fabric) -> tuple[list[BatchJob], set[str]]:
    """The jobs that have GPUs on the fabric, and the names of the servers that it lacks."""
    jobs, unknown = [], set()
    for index, job in enumerate(request.jobs):
        try:
            check_name(batch_name(check_name(job.id)))
            series = check_name(job.series) if job.series else None
        except InputError as error:
            raise FieldError(("jobs", index), str(error)) from None
        gpus_on: dict[str, set[int]] = {}
        for each in job.servers:
            if server := server_named(fabric, each.name):
                # A fabric that does not count a server's GPUs has one for each NIC.
                is_known = each.gpus and max(each.gpus) < server.gpus
                own = gpus_on.setdefault(server.name, set())
                own.update(each.gpus if is_known else range(server.gpus))
            else:
                unknown.add(each.name)
        hosts = tuple(
            fabric.servers[name].rank_hosts[gpu]
            for name, gpus in gpus_on.items()
            for gpu in sorted(gpus)
        )
        if hosts or job.gpus_unknown:
            claims_grant = job.claims_grant and bool(hosts)
            jobs.append(BatchJob(job.id, series, hosts, job.gpus_unknown, claims_grant))
    return jobs, unknown

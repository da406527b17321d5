"""The service for a batch scheduler."""

import asyncio
import json
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256

from hocket.controller.api.access import Gate
from hocket.controller.api.calls import Context, checked_request, rpc, token_of
from hocket.controller.jobs.batch import BatchJob, BatchJobs
from hocket.controller.jobs.naming import batch_name
from hocket.controller.workers import WorkerPool
from hocket.formats.errors import FieldError, InputError
from hocket.formats.schema import check_name
from hocket.proto.v1 import batch_pb2 as pb
from hocket.proto.v1.batch_pb2_grpc import BatchSchedulerServicer
from hocket.topology.document import fabric_to_document
from hocket.topology.fabric import Fabric


@dataclass(frozen=True)
class BatchService(BatchSchedulerServicer):
    fabric: Fabric
    gate: Gate
    batch: BatchJobs
    workers: WorkerPool

    @rpc
    async def SyncJobs(self, request: pb.SyncJobsRequest, context: Context) -> pb.SyncJobsReply:
        self.gate.admit(token_of(context))
        jobs, unknown = await checked_request(self.workers, _jobs_from, request, self.fabric)
        servers = self.fabric.servers
        unavailable = (servers[name].nics for name in servers.keys() & request.unavailable_servers)
        changes = await self.batch.sync(jobs, frozenset().union(*unavailable))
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

    @cached_property
    def _fabric_reply(self) -> pb.GetFabricReply:
        text = json.dumps(fabric_to_document(self.fabric))
        return pb.GetFabricReply(document=text, digest=sha256(text.encode()).hexdigest())


def _jobs_from(request: pb.SyncJobsRequest, fabric: Fabric) -> tuple[list[BatchJob], set[str]]:
    """The jobs that have GPUs on the fabric, and the names of the servers that it lacks."""
    jobs, unknown = [], set()
    for index, job in enumerate(request.jobs):
        try:
            check_name(batch_name(check_name(job.id)))
            series = check_name(job.series) if job.series else None
        except InputError as error:
            raise FieldError(("jobs", index), str(error)) from None
        hosts: list[str] = []
        for name, gpus in {each.name: each.gpus for each in job.servers}.items():
            if server := fabric.servers.get(name):
                # A fabric that does not count a server's GPUs has one for each NIC.
                is_known = gpus and max(gpus) < server.gpus
                numbers = sorted(set(gpus)) if is_known else range(server.gpus)
                hosts += (server.rank_hosts[gpu] for gpu in numbers)
            else:
                unknown.add(name)
        if hosts:
            jobs.append(BatchJob(job.id, series, tuple(hosts)))
    return jobs, unknown

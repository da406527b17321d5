"""The service for jobs that leave their GPUs to the planner."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256

from hocket.controller.api import planner_estimates as estimates
from hocket.controller.api import planner_messages as messages
from hocket.controller.api.access import Gate
from hocket.controller.api.calls import Context, checked_request, rpc, token_of
from hocket.controller.configuration import Configuration
from hocket.controller.jobs.grants.planner import Planner
from hocket.controller.jobs.grants.rater import Rater
from hocket.controller.jobs.lifecycle import JobLifecycle
from hocket.controller.jobs.registry import JobRecord, JobRegistry, UnknownJobError
from hocket.controller.store.base import StoreError
from hocket.controller.tasks import gently
from hocket.controller.workers import WorkerPool
from hocket.formats.errors import InputError
from hocket.formats.schema import MAX_SECONDS, check_name
from hocket.planning.cluster.events import (
    Reported,
    SharesAsked,
    SharesReleased,
    SharesRenewed,
    Submitted,
)
from hocket.planning.cluster.islands import whole_pool
from hocket.planning.cluster.models import least_of, server_of
from hocket.planning.cluster.shares import only_renewed, with_likely_gpus
from hocket.planning.placement import NoRoomError
from hocket.planning.sharing.model import Grant as Share
from hocket.proto.v1 import planner_pb2 as pb
from hocket.proto.v1.planner_pb2_grpc import PlannerServicer
from hocket.topology.servers import ServerShape

_OFFER_MARGIN = 1.01
"""An offer is taken up a moment later, when the bookings have moved on a little."""
_LIGHT_BATCH = 8
"""So few shares are packed in tens of milliseconds, and are not worth a worker's turn."""
_RELEASE_WAIT_S = 2.0
"""The reply to a release waits this long for the job's next hosts, so that it can name them."""


class PlannerService(PlannerServicer):
    def __init__(
        self,
        planner: Planner,
        rater: Rater,
        registry: JobRegistry,
        lifecycle: JobLifecycle,
        workers: WorkerPool,
        config: Configuration,
        gate: Gate,
    ) -> None:
        self._planner, self._registry, self._lifecycle = planner, registry, lifecycle
        self._rater, self._workers = rater, workers
        self._inventory, self._fabric, self._gate = config.cluster, config.fabric, gate
        self._usual_lease_s = config.settings.expire_after
        # Searches run one at a time, so that a worker is left for admissions and step rates.
        self._searching = asyncio.Lock()

    @rpc
    async def ScheduleJob(
        self, request: pb.ScheduleJobRequest, context: Context
    ) -> pb.ScheduleJobReply:
        self._gate.admit(token_of(context))
        self._require_cluster()
        name, earliest_s = check_name(request.name), None
        digest = sha256(request.SerializeToString(deterministic=True)).hexdigest()
        if not self._planner.is_repeat(name, digest):
            earliest_s = await self._schedule(request, digest)
        await self._planner.wait_until_placed(name)
        record = self._registry.records.get(name)
        if not record or record.submission != digest:
            return pb.ScheduleJobReply(earliest_deadline_seconds=earliest_s)
        return pb.ScheduleJobReply(
            accepted=True,
            grant=self._grant(name),
            token=self._gate.job_token(record),
            earliest_deadline_seconds=earliest_s,
        )

    @rpc
    async def GetGrant(self, request: pb.GrantRequest, context: Context) -> pb.Grant:
        self._job(request.job, context)
        return self._grant(request.job)

    @rpc
    async def WatchGrant(self, request: pb.GrantRequest, context: Context) -> None:
        name, nonce = request.job, self._job(request.job, context).nonce
        with self._lifecycle.present(name), self._planner.watching(name) as changed:
            while (record := self._registry.records.get(name)) and record.nonce == nonce:
                changed.clear()
                await context.write(self._grant(name))
                await changed.wait()
        await context.write(pb.Grant(job=name, state=pb.Grant.STATE_ENDED))

    @rpc
    async def ReportProgress(self, request: pb.ProgressReport, context: Context) -> pb.Grant:
        self._job(request.job, context)
        done = messages.checked(request.steps_done, 0, messages.MAX_STEPS, "steps_done")
        self._lifecycle.heard_from(request.job)
        await self._planner.report(
            Reported(request.job, request.generation, done, request.released)
        )
        if request.released:
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(
                    self._planner.wait_until_placed(request.job), _RELEASE_WAIT_S
                )
        return self._grant(request.job)

    @rpc
    async def StopJob(self, request: pb.GrantRequest, context: Context) -> pb.Grant:
        record = self._job(request.job, context)
        async with self._planner.stopped(record):
            await self._lifecycle.finish(record, "stopped on request")
        return pb.Grant(job=request.job, state=pb.Grant.STATE_ENDED)

    @rpc
    async def ListGrants(self, request: pb.ListGrantsRequest, context: Context) -> pb.GrantList:
        self._gate.admit(token_of(context))
        ledger, pools = self._planner.ledger, self._pools()
        grants = [
            messages.grant_message(ledger, n, self._fabric) async for n in gently(ledger.specs)
        ]
        return pb.GrantList(
            grants=grants, shares=_listed(ledger.shares.values()).shares, pools=pools
        )

    @rpc
    async def EstimatePlan(
        self, request: pb.EstimatePlanRequest, context: Context
    ) -> pb.PlanEstimate:
        self._gate.admit(token_of(context))
        return await self._workers.call(estimates.estimate, request, self._inventory)

    @rpc
    async def SearchPlan(self, request: pb.SearchPlanRequest, context: Context) -> pb.PlanEstimate:
        self._gate.admit(token_of(context))
        gpus, server = (dict(request.gpus), None) if request.gpus else self._idle_gpus()
        async with self._searching:
            return await self._workers.call(
                estimates.search, request, gpus, server, self._inventory
            )

    @rpc
    async def AcquireShares(
        self, request: pb.AcquireSharesRequest, context: Context
    ) -> pb.ShareList:
        self._gate.admit(token_of(context))
        self._require_cluster()
        needs = [messages.need_from(*each) async for each in gently(enumerate(request.needs))]
        asked, ledger, now = SharesAsked(tuple(needs)), self._planner.ledger, time.time()
        if len(needs) > _LIGHT_BATCH and only_renewed(ledger, asked, now) is None:
            present = replace(ledger, specs={}, stock=None), asked, self._planner.usable_nodes()
            asked = await self._workers.call(with_likely_gpus, *present, now)
        return _listed((await self._planner.tell(asked)).shares)

    @rpc
    async def RenewShares(self, request: pb.ShareNames, context: Context) -> pb.ShareList:
        self._gate.admit(token_of(context))
        return _listed((await self._planner.tell(SharesRenewed(tuple(request.names)))).shares)

    @rpc
    async def ReleaseShares(self, request: pb.ShareNames, context: Context) -> pb.ShareList:
        self._gate.admit(token_of(context))
        return _listed((await self._planner.tell(SharesReleased(frozenset(request.names)))).shares)

    async def _schedule(self, request: pb.ScheduleJobRequest, digest: str) -> float | None:
        within_s = None
        if request.HasField("deadline_seconds"):
            within_s = messages.checked(
                request.deadline_seconds, 0, MAX_SECONDS, "deadline_seconds"
            )
        job = messages.job_from(request)
        asked = request, self._inventory, self._fabric, self._usual_lease_s
        if request.HasField("model"):
            async with self._searching:
                spec = await self._workers.call(messages.spec_from, *asked)
        else:
            spec = await checked_request(self._workers, messages.spec_from, *asked)
        tried = await self._rater.try_sizes(job, spec)
        record = JobRecord(job, submission=digest, scheduled=True)
        asked_for = Submitted(
            job.name,
            spec,
            within_s,
            request.standby,
            tried,
            refuse_hopeless=request.refuse_hopeless,
        )
        earliest_s = await self._planner.schedule(record, asked_for)
        return earliest_s and earliest_s * _OFFER_MARGIN

    def _require_cluster(self) -> None:
        if not self._inventory.nodes:
            raise InputError("this controller knows of no GPUs: start it with --cluster FILE")

    def _job(self, name: str, context: Context) -> JobRecord:
        self._gate.admit(token_of(context), self._registry.records.get(name))
        record = self._registry.get(name)
        if not record.scheduled:
            raise UnknownJobError(f"job {name!r} has no grant: it did not come by ScheduleJob")
        return record

    def _grant(self, name: str) -> pb.Grant:
        if name in self._planner.stranded:  # Its watchers then carry on as in an outage.
            raise StoreError(f"the stored grant of job {name!r} is damaged; it keeps its hosts")
        grant = messages.grant_message(self._planner.ledger, name, self._fabric)
        grant.splits_blocks = not self._planner.blocks().allows({s.name for s in grant.servers})
        record = self._registry.records.get(name)
        free_by = self._planner.stopping.get((name, record.nonce)) if record else None
        if free_by and grant.generation:
            grant.state = pb.Grant.STATE_CHECKPOINT
            grant.checkpoint_seconds = min(grant.checkpoint_seconds, max(free_by - time.time(), 0))
        return grant

    def _pools(self) -> list[pb.GrantList.Pool]:
        by_island = self._planner.ledger.idle(self._planner.usable_nodes())
        idle = Counter(whole_pool(pool) for pool, nodes in by_island.items() for _ in nodes)
        return [
            pb.GrantList.Pool(
                gpu_type=pool.gpu_type,
                gpus_per_host=pool.gpus_per_node,
                hosts=hosts,
                idle_hosts=idle[pool.name],
            )
            for pool, hosts in self._inventory.pools.items()
        ]

    def _idle_gpus(self) -> tuple[Counter[str], ServerShape]:
        """The idle GPUs by type, and the least of the servers that they are in."""
        self._require_cluster()
        gpus, servers = Counter[str](), []
        for pool, listed in zip(self._inventory.pools, self._pools(), strict=True):
            if listed.idle_hosts:
                gpus[pool.gpu_type] += listed.idle_hosts * pool.gpus_per_node
                servers.append(server_of(pool, self._inventory, self._fabric))
        if not servers:
            raise NoRoomError("no GPU is idle now; name some in `gpus`")
        return gpus, least_of(servers)


def _listed(grants: Iterable[Share]) -> pb.ShareList:
    return pb.ShareList(shares=map(messages.share_message, grants))

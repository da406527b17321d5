"""The service for operators and launchers."""

from dataclasses import dataclass
from hashlib import sha256

from hocket.controller.api.access import Gate
from hocket.controller.api.calls import Context, checked_request, checked_wait_s, rpc, token_of
from hocket.controller.api.messages import job_from
from hocket.controller.api.profile_messages import profile_from
from hocket.controller.api.state import StateMessages, receipt
from hocket.controller.jobs.lifecycle import JobLifecycle
from hocket.controller.jobs.registry import JobRecord, JobRegistry
from hocket.controller.jobs.submission import Submissions
from hocket.controller.network.rollout import Rollout
from hocket.controller.workers import WorkerPool
from hocket.proto.v1 import controller_pb2 as pb
from hocket.proto.v1.controller_pb2_grpc import ControllerServicer
from hocket.routing.granularity import shim_note
from hocket.topology.fabric import Fabric


@dataclass(frozen=True)
class ControllerService(ControllerServicer):
    """A receipt for one job does not wait for another job that the router has put off."""

    fabric: Fabric
    gate: Gate
    registry: JobRegistry
    submissions: Submissions
    lifecycle: JobLifecycle
    rollout: Rollout
    state: StateMessages
    workers: WorkerPool

    @rpc
    async def SubmitJob(self, request: pb.SubmitJobRequest, context: Context) -> pb.SubmitJobReply:
        self.gate.admit(token_of(context))
        wait_s = checked_wait_s(request.wait_seconds)
        request.ClearField("wait_seconds")
        entry = await checked_request(self.workers, job_from, request, self.fabric)
        job = entry.job
        digest = sha256(request.SerializeToString(deterministic=True)).hexdigest()
        record = await self.submissions.submit(job, digest)
        hosts = self.fabric.hosts
        return pb.SubmitJobReply(
            receipt=receipt(await self.rollout.wait(wait_s, [job.name])),
            hosts=record.job.hosts,
            addresses=[hosts[name].address if name in hosts else "" for name in record.job.hosts],
            token=self.gate.job_token(record),
            notes=[*entry.notes, *filter(None, [shim_note([job], None)])],
        )

    @rpc
    async def DeclareProfile(
        self, request: pb.DeclareProfileRequest, context: Context
    ) -> pb.Receipt:
        record, wait_s = self._job(request.job, context), checked_wait_s(request.wait_seconds)
        ranks = record.job.profile.ranks
        profile = await checked_request(self.workers, profile_from, request.profile, ranks)
        await self.registry.amend(record, lambda now: now.with_profile(profile, "declared"))
        return receipt(await self.rollout.wait(wait_s, [request.job]))

    @rpc
    async def FinishJob(self, request: pb.FinishJobRequest, context: Context) -> pb.Receipt:
        wait_s = checked_wait_s(request.wait_seconds)
        if request.job in self.registry.damaged():
            self.gate.admit(token_of(context))
            await self.registry.discard_damaged(request.job)
        else:
            await self.lifecycle.finish(self._job(request.job, context), "finished on request")
        return receipt(await self.rollout.wait(wait_s, [request.job]))

    @rpc
    async def AwaitInstalled(
        self, request: pb.AwaitInstalledRequest, context: Context
    ) -> pb.Receipt:
        self.gate.admit(token_of(context))
        return receipt(await self.rollout.wait(checked_wait_s(request.wait_seconds)))

    @rpc
    async def GetJob(self, request: pb.GetJobRequest, context: Context) -> pb.JobState:
        return await self.state.job(self._job(request.job, context))

    @rpc
    async def GetProfile(
        self, request: pb.GetProfileRequest, context: Context
    ) -> pb.GetProfileReply:
        self.gate.admit(token_of(context), self.registry.records.get(request.job))
        profile = self.registry.profile_of(request.job, request.ranks or None)
        message = await self.state.profile(profile)
        return pb.GetProfileReply(profile=message, ranks=profile.ranks)

    @rpc
    async def GetState(self, request: pb.GetStateRequest, context: Context) -> pb.State:
        self.gate.admit(token_of(context))
        return await self.state.whole(request.with_paths, request.with_ended_incidents)

    def _job(self, name: str, context: Context) -> JobRecord:
        self.gate.admit(token_of(context), self.registry.records.get(name))
        return self.registry.get(name)

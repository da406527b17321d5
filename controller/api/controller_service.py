"""The service for operators and launchers."""

import asyncio
from hashlib import sha256

from hocket.controller.api.access import Gate
from hocket.controller.api.calls import Context, checked_wait_s, rpc, token_of
from hocket.controller.api.messages import job_from, profile_from
from hocket.controller.api.state import job_state, receipt, state_of
from hocket.controller.core import Core
from hocket.controller.jobs.registry import JobRecord
from hocket.controller.jobs.submission import submit
from hocket.proto.v1 import controller_pb2 as pb
from hocket.proto.v1.controller_pb2_grpc import ControllerServicer


class ControllerService(ControllerServicer):
    def __init__(self, core: Core, gate: Gate) -> None:
        self._core = core
        self._gate = gate

    @rpc
    async def SubmitJob(self, request: pb.SubmitJobRequest, context: Context) -> pb.SubmitJobReply:
        self._gate.admit(token_of(context))
        wait_s = checked_wait_s(request.wait_seconds)
        request.ClearField("wait_seconds")
        job = await asyncio.to_thread(job_from, request, self._core.fabric)
        digest = sha256(request.SerializeToString(deterministic=True)).hexdigest()
        record = await submit(self._core, job, digest)
        hosts = self._core.fabric.hosts
        return pb.SubmitJobReply(
            receipt=receipt(await self._core.wait_until_installed(wait_s)),
            hosts=record.job.hosts,
            addresses=[hosts[name].address if name in hosts else "" for name in record.job.hosts],
            token=self._gate.job_token(record),
        )

    @rpc
    async def DeclareProfile(
        self, request: pb.DeclareProfileRequest, context: Context
    ) -> pb.Receipt:
        record, wait_s = self._job(request.job, context), checked_wait_s(request.wait_seconds)
        profile = await asyncio.to_thread(profile_from, request.profile, record.job.profile.ranks)
        await self._core.registry.amend(record, lambda now: now.with_profile(profile, "declared"))
        return receipt(await self._core.wait_until_installed(wait_s))

    @rpc
    async def FinishJob(self, request: pb.FinishJobRequest, context: Context) -> pb.Receipt:
        record, wait_s = self._job(request.job, context), checked_wait_s(request.wait_seconds)
        await self._core.registry.finish(record, "finished on request")
        return receipt(await self._core.wait_until_installed(wait_s))

    @rpc
    async def AwaitInstalled(
        self, request: pb.AwaitInstalledRequest, context: Context
    ) -> pb.Receipt:
        self._gate.admit(token_of(context))
        return receipt(await self._core.wait_until_installed(checked_wait_s(request.wait_seconds)))

    @rpc
    async def GetJob(self, request: pb.GetJobRequest, context: Context) -> pb.JobState:
        return job_state(self._core, self._job(request.job, context), with_paths=True)

    @rpc
    async def GetState(self, request: pb.GetStateRequest, context: Context) -> pb.State:
        self._gate.admit(token_of(context))
        return state_of(self._core, request.with_paths)

    def _job(self, name: str, context: Context) -> JobRecord:
        self._gate.admit(token_of(context), self._core.registry.records.get(name))
        return self._core.registry.get(name)

"""The service for looking into a running fabric, and maintaining it."""

import asyncio
import math
from collections import Counter

from hocket.controller.api.access import Gate
from hocket.controller.api.calls import Context, checked_wait_s, rpc, token_of
from hocket.controller.api.explanations import explain
from hocket.controller.api.messages import host_named
from hocket.controller.api.state import path_message, receipt
from hocket.controller.core import Core
from hocket.controller.network.drains import links_of
from hocket.controller.tasks import gently
from hocket.controller.telemetry.load import LoadWatch
from hocket.formats.errors import InputError, suggest
from hocket.proto.v1 import operations_pb2 as pb
from hocket.proto.v1.operations_pb2_grpc import OperationsServicer
from hocket.routing.plan import Plan
from hocket.routing.predict import predict_seconds
from hocket.routing.router import route
from hocket.topology.fabric import Fabric

_MOST_JOURNEYS = 256
_TCP, _UDP = 6, 17


class OperationsService(OperationsServicer):
    def __init__(self, core: Core, load: LoadWatch, gate: Gate) -> None:
        self._core = core
        self._load = load
        self._gate = gate

    @rpc
    async def Explain(self, request: pb.ExplainRequest, context: Context) -> pb.Explanation:
        self._gate.admit(token_of(context), self._core.registry.records.get(request.job))
        self._core.registry.get(request.job)
        return await explain(self._core, self._load, request)

    @rpc
    async def Trace(self, request: pb.TraceRequest, context: Context) -> pb.TraceReply:
        self._gate.admit(token_of(context))
        core = self._core
        src, dst = (host_named(core.fabric, host) for host in (request.src, request.dst))
        for host in (src, dst):
            if host not in core.fabric.hosts:
                hint = suggest(host[:80], core.fabric.hosts)
                raise InputError(f"the fabric has no host {host!r}{hint}")
        if request.source_port > 0xFFFF:
            raise InputError("source_port: must be at most 65535")
        protocol, reply = _UDP if request.udp else _TCP, pb.TraceReply()
        for ending, path, rules in await core.forwarding.trace(
            src, dst, protocol, request.source_port, _MOST_JOURNEYS
        ):
            reply.journeys.add(ending=ending, path=path_message(core.fabric, path), rules=rules)
        return reply

    @rpc
    async def GetLoad(self, request: pb.GetLoadRequest, context: Context) -> pb.Load:
        self._gate.admit(token_of(context))
        load, usage, reply = self._load, await self._load.usage(), pb.Load()
        async for index, channel in gently(enumerate(self._core.fabric.channels)):
            measured_bps = load.measured_bps(index)
            if measured_bps or index in usage:
                reply.channels.add(
                    src=channel.src,
                    src_port=channel.src_port,
                    dst=channel.dst,
                    rate_bps=channel.rate_bps,
                    measured_bps=measured_bps,
                    predicted_bps=load.predicted_bps(usage, index),
                    background_bps=load.background_bps.get(index),
                    slow_bps=load.slow_bps.get(index // 2),
                    jobs=sorted({burst.job for burst in usage.get(index, ())}),
                )
        return reply

    @rpc
    async def Drain(self, request: pb.DrainRequest, context: Context) -> pb.DrainReply:
        return await self._change_drain(request, context, drained=True)

    @rpc
    async def Undrain(self, request: pb.DrainRequest, context: Context) -> pb.DrainReply:
        return await self._change_drain(request, context, drained=False)

    async def _change_drain(
        self, request: pb.DrainRequest, context: Context, drained: bool
    ) -> pb.DrainReply:
        self._gate.admit(token_of(context))
        core, wait_s = self._core, checked_wait_s(request.wait_seconds)
        target, busy = tuple(sorted(request.target)), core.registry.busy_hosts()
        await core.drains.check(target, drained, busy)
        links, before = set(links_of(core.fabric, target)), core.links.current_fabric()
        freed = {link for link in links if core.links.down.get(link) == "drained"}
        after = before.with_down(before.down | links if drained else before.down - freed)
        effects = await asyncio.to_thread(self._effects, before, after)
        if request.preview:
            return pb.DrainReply(receipt=receipt("a preview"), links=len(links), effects=effects)
        await core.drains.change(target, drained, busy)
        pending = await core.wait_until_installed(wait_s)
        return pb.DrainReply(receipt=receipt(pending), links=len(links), effects=effects)

    def _effects(self, before: Fabric, after: Fabric) -> list[pb.DrainReply.Effect]:
        outcome = self._core.replanner.outcome
        jobs, old = list(outcome.jobs.values()), Plan(outcome.routes, outcome.plan.pacing)
        if not old.routes:
            return []
        new = route(after, jobs, self._core.config.routing, old)
        routes = dict(new.routes.items())
        moved = Counter(flow.job for flow, way in old.routes.items() if routes.get(flow) != way)
        was, will = predict_seconds(before, jobs, old), predict_seconds(after, jobs, new)
        return [
            pb.DrainReply.Effect(
                job=job,
                flows_moved=moved[job],
                before_seconds=was[job] if math.isfinite(was[job]) else 0,
                after_seconds=will[job] if math.isfinite(will[job]) else 0,
            )
            for job in was
            if moved[job] or not math.isclose(was[job], will[job], rel_tol=0.01)
        ]

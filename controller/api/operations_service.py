"""The service for looking into a running fabric, and maintaining it."""

from dataclasses import dataclass

from hocket.controller.api.access import Gate
from hocket.controller.api.calls import Context, checked_wait_s, rpc, token_of
from hocket.controller.api.explanations import channel_message, explanation_message
from hocket.controller.api.messages import host_named
from hocket.controller.api.state import path_message, receipt
from hocket.controller.forwarding.interface import Forwarding
from hocket.controller.jobs.connections import ConnectionRecord
from hocket.controller.jobs.registry import JobRegistry, UnknownJobError
from hocket.controller.network.drains import Drains, targets_named
from hocket.controller.network.rollout import Rollout
from hocket.controller.status.explainer import Explainer
from hocket.controller.status.what_if import Effect, WhatIf
from hocket.controller.tasks import gently
from hocket.controller.telemetry.load import LoadWatch
from hocket.controller.telemetry.signals import PortWatch
from hocket.formats.errors import InputError, suggest
from hocket.planning.headroom import Question
from hocket.proto.five_tuple import TCP, UDP
from hocket.proto.v1 import operations_pb2 as pb
from hocket.proto.v1.operations_pb2_grpc import OperationsServicer
from hocket.topology.fabric import Fabric
from hocket.topology.naming import resolve_channels

_MOST_JOURNEYS = 256


@dataclass(frozen=True)
class OperationsService(OperationsServicer):
    """Only the operator may call it, except that a job may ask to be explained."""

    fabric: Fabric
    gate: Gate
    registry: JobRegistry
    connections: ConnectionRecord
    forwarding: Forwarding
    load: LoadWatch
    drains: Drains
    rollout: Rollout
    explainer: Explainer
    what_if: WhatIf
    ports: PortWatch

    @rpc
    async def Explain(self, request: pb.ExplainRequest, context: Context) -> pb.Explanation:
        self.gate.admit(token_of(context), self.registry.records.get(request.job))
        try:
            self.registry.get(request.job)
        except UnknownJobError as error:
            raise UnknownJobError(f"{error} (for one that has ended, give a time: --at)") from None
        ends = host_named(self.fabric, request.src), host_named(self.fabric, request.dst)
        told = await self.explainer.explain(request.job, ends if any(ends) else None)
        return explanation_message(self.fabric, told)

    @rpc
    async def Trace(self, request: pb.TraceRequest, context: Context) -> pb.TraceReply:
        self.gate.admit(token_of(context))
        src, dst = (host_named(self.fabric, host) for host in (request.src, request.dst))
        for host in (src, dst):
            if host not in self.fabric.hosts:
                hint = suggest(host[:80], self.fabric.hosts)
                raise InputError(f"the fabric has no host {host!r}{hint}")
        for field in ("source_port", "destination_port"):
            if getattr(request, field) > 0xFFFF:
                raise InputError(f"{field}: must be at most 65535")
        protocol, reply = UDP if request.udp else TCP, pb.TraceReply()
        reported = self.connections.destination_port((src, dst), protocol, request.source_port)
        for ending, path, rules in await self.forwarding.trace(
            src,
            dst,
            protocol,
            request.source_port,
            _MOST_JOURNEYS,
            request.destination_port or reported or 0,
        ):
            reply.journeys.add(ending=ending, path=path_message(self.fabric, path), rules=rules)
        return reply

    @rpc
    async def GetLoad(self, request: pb.GetLoadRequest, context: Context) -> pb.Load:
        self.gate.admit(token_of(context))
        channels = resolve_channels(self.fabric, request.place)
        usage, reply = await self.load.usage(), pb.Load()
        async for channel in gently(channels):
            load = self.load.load_of(usage, channel)
            reply.unmeasured_channels += load.measured_bps is None
            events = self.ports.events_per_second(channel)
            if request.place or load.is_notable or any(events.values()):
                reply.channels.append(channel_message(self.fabric, load))
                reply.channels[-1].events_per_second.update(events)
        return reply

    @rpc
    async def Drain(self, request: pb.DrainRequest, context: Context) -> pb.DrainReply:
        return await self._change_drain(request, context, drained=True)

    @rpc
    async def Undrain(self, request: pb.DrainRequest, context: Context) -> pb.DrainReply:
        return await self._change_drain(request, context, drained=False)

    @rpc
    async def GetHeadroom(self, request: pb.HeadroomRequest, context: Context) -> pb.Headroom:
        self.gate.admit(token_of(context))
        question = Question(request.within, request.of_now, request.taper, request.every_step)
        headroom, unmodelled = await self.what_if.headroom(question)
        return pb.Headroom(
            total=headroom.total,
            can_go=headroom.can_go,
            switches=headroom.switches,
            steps=[pb.Headroom.Step(**vars(step)) async for step in gently(headroom.steps)],
            unmodelled_jobs=unmodelled,
        )

    async def _change_drain(
        self, request: pb.DrainRequest, context: Context, drained: bool
    ) -> pb.DrainReply:
        self.gate.admit(token_of(context))
        wait_s, busy = checked_wait_s(request.wait_seconds), self.registry.busy_hosts()
        targets = targets_named(self.fabric, request.target, self.drains.targets)
        change = await self.drains.check(targets, drained, busy)
        switches = sorted(
            name for name, *other in targets if not other and name in self.fabric.switches
        )
        reply = pb.DrainReply(links=change.links, hosts=change.hosts, switches=switches)
        if request.preview or change.links:
            async for effect in gently(await self.what_if.drain(change)):
                message = _effect_message(effect)
                reply.jobs.append(message)
                if effect.is_noticed:
                    reply.effects.append(message)
        pending: str | None = "a preview"
        if not request.preview:
            await self.drains.change(targets, drained, self.registry.busy_hosts())
            pending = await self.rollout.wait(wait_s, jobs=())
        reply.receipt.CopyFrom(receipt(pending))
        return reply


def _effect_message(effect: Effect) -> pb.DrainReply.Effect:
    return pb.DrainReply.Effect(
        job=effect.job,
        flows_moved=effect.flows_moved,
        before_seconds=effect.before_s,
        after_seconds=effect.after_s,
        slowdown_before=effect.slowdown(effect.before_s),
        slowdown_after=effect.slowdown(effect.after_s),
        hosts_named=effect.hosts_named,
        unmodelled=effect.baseline_s is None,
    )

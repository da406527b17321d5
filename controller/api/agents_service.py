"""The service for agents: reports in, directives out."""

import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from ipaddress import IPv4Address

from hocket.controller.api.access import Gate, RateLimit
from hocket.controller.api.agent_streams import AgentStream, AttachedRank
from hocket.controller.api.calls import REFUSALS, Context, rpc, status_of, token_of
from hocket.controller.api.hellos import checked_hello
from hocket.controller.api.reports import BatchReader
from hocket.controller.api.state import slot_message
from hocket.controller.api.troubles import exit_from, standstill_from
from hocket.controller.jobs.connections import connection_from, directions_of
from hocket.controller.jobs.learning import ProfileLearning
from hocket.controller.jobs.lifecycle import JobLifecycle
from hocket.controller.jobs.registry import JobRegistry, TooManyError
from hocket.controller.jobs.sessions import AgentSessions, Hello, MismatchError
from hocket.controller.network.directives import Directives
from hocket.formats.errors import InputError
from hocket.proto.five_tuple import FiveTuple
from hocket.proto.v1 import agent_pb2 as pb
from hocket.proto.v1.agent_pb2_grpc import AgentsServicer
from hocket.topology.fabric import Fabric

MESSAGES_PER_SECOND = 50
MESSAGE_BURST = 1000
MAX_RANKS_A_STREAM = 1024


@dataclass(frozen=True)
class AgentsService(AgentsServicer):
    """A server holds one stream for all its ranks. `Attach` is such a stream for one rank."""

    fabric: Fabric
    gate: Gate
    registry: JobRegistry
    lifecycle: JobLifecycle
    sessions: AgentSessions
    learning: ProfileLearning
    directives: Directives

    @rpc
    async def Relay(self, messages: AsyncIterator[pb.RelayMessage], context: Context) -> None:
        limit = RateLimit(MESSAGES_PER_SECOND, MESSAGE_BURST)
        async with aclosing(AgentStream(self._orders, context.write)) as stream:
            while isinstance(message := await context.read(), pb.RelayMessage):
                limit.take()
                if len(message.ranks) > MAX_RANKS_A_STREAM:
                    raise TooManyError(f"a message may hold {MAX_RANKS_A_STREAM:,} ranks at most")
                directive = pb.RelayDirective()
                for said in message.ranks:
                    try:
                        await self._take(stream, said)
                    except REFUSALS as error:
                        await stream.remove(said.attachment)
                        code, details = status_of(error)
                        refusal = pb.Refusal(code=code.value[0], details=details)
                        directive.ranks.add(attachment=said.attachment, refusal=refusal)
                if message.HasField("address_request"):
                    self._give_addresses(message.address_request, directive)
                await stream.answer(message, directive)

    @rpc
    async def Attach(self, messages: AsyncIterator[pb.AgentMessage], context: Context) -> None:
        first = await context.read()
        if not isinstance(first, pb.AgentMessage) or not first.HasField("hello"):
            raise InputError("the first message must say hello")
        limit = RateLimit(MESSAGES_PER_SECOND, MESSAGE_BURST)
        async with aclosing(AgentStream(self._orders, partial(_write_to_rank, context))) as stream:
            await self._take(stream, pb.RankMessage(token=token_of(context), hello=first.hello))
            await stream.answer(first, pb.RelayDirective())
            while stream.ranks and isinstance(message := await context.read(), pb.AgentMessage):
                limit.take()
                if message.HasField("goodbye"):
                    await self._take(stream, pb.RankMessage(departure=pb.DEPARTURE_FINISHED))
                elif message.HasField("batch"):
                    await self._take(stream, pb.RankMessage(batch=message.batch))
                else:
                    raise InputError("after its hello, an agent sends batches or a goodbye")
                await stream.answer(message, pb.RelayDirective())

    async def _take(self, stream: AgentStream, said: pb.RankMessage) -> None:
        if is_new := said.HasField("hello"):
            await self._attach(stream, said)
        if (rank := stream.ranks.get(said.attachment)) is None:
            return  # The relay sent this before it heard of the rank's refusal.
        hello, session = rank.hello, rank.session
        if self.sessions.by_job.get(hello.job) is not session:
            raise MismatchError(f"job {hello.job!r} has finished")
        if hello.reports_connections and (is_new or said.opened or said.closed):
            closed = set(map(connection_from, said.closed))
            opened = {c for c in map(connection_from, said.opened) if self._leaves(hello.host, c)}
            kept = set() if is_new else session.connections.get(hello.rank, set()) - closed
            self.sessions.set_connections(hello.job, hello.rank, kept | opened)
        if said.batch.steps:
            session.report(hello.rank, rank.batches.read(said.batch), time.monotonic())
            self.learning.note_report(hello.job)
        if said.HasField("standstill"):
            session.stand(
                hello.rank, standstill_from(said.standstill, hello.ranks, time.monotonic())
            )
        if said.departure:
            session.leave(hello.rank, exit_from(said, time.monotonic()))
            self.sessions.set_connections(hello.job, hello.rank, None)
            if said.departure == pb.DEPARTURE_FINISHED:
                await self.lifecycle.say_goodbye(hello, session)
            await stream.remove(said.attachment)

    async def _attach(self, stream: AgentStream, said: pb.RankMessage) -> None:
        await stream.remove(said.attachment)
        if len(stream.ranks) >= MAX_RANKS_A_STREAM:
            raise TooManyError(f"a stream may hold {MAX_RANKS_A_STREAM:,} ranks at most")
        record = self.registry.records.get(said.hello.job)
        hello = checked_hello(said.hello, said.token, record, self.gate, self.fabric)
        attachment, notify = AsyncExitStack(), partial(stream.notify, said.attachment)
        admitted = await attachment.enter_async_context(self.lifecycle.attached(hello, notify))
        stream.add(said.attachment, AttachedRank(*admitted, attachment, BatchReader(hello.ranks)))

    def _leaves(self, host: str, connection: FiveTuple) -> bool:
        """Whether it crosses the fabric from this host's server. A rank speaks for no other."""
        hosts, pair = self.fabric.hosts, next(iter(directions_of(self.fabric, connection)), None)
        return bool(pair and host in hosts and hosts[pair[0]].server == hosts[host].server)

    def _orders(self, hello: Hello) -> pb.Orders:
        orders = pb.Orders(slot=slot_message(self.directives.slots.get(hello.job)))
        for dst, classes in self.directives.ports(hello.job, hello.host).items():
            peer = orders.peers.add(address=self.fabric.hosts[dst].address)
            for ports, connections in classes:
                peer.classes.add(value=ports.value, mask=ports.mask, connections=connections)
        return orders

    def _give_addresses(self, request: pb.AddressRequest, directive: pb.RelayDirective) -> None:
        with suppress(*REFUSALS):  # The launch's ranks are told why, when they say hello.
            self.gate.require_job(request.token, self.registry.records.get(request.job))
            directive.MergeFrom(self._addresses)

    @cached_property
    def _addresses(self) -> pb.RelayDirective:
        addresses = map(IPv4Address, self.fabric.host_by_address)
        return pb.RelayDirective(fabric_addresses=map(int, addresses))


async def _write_to_rank(context: Context, directive: pb.RelayDirective) -> None:
    await context.write(
        pb.Directive(
            acknowledged=directive.acknowledged,
            echoed_seconds=directive.echoed_seconds,
            controller_seconds=directive.controller_seconds,
            orders=directive.ranks[0].orders if directive.ranks else None,
        )
    )

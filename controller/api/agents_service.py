"""The service for agents: reports in, directives out."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import closing, suppress
from dataclasses import dataclass

import grpc

from hocket.controller.api.access import ForbiddenError, Gate, RateLimit
from hocket.controller.api.calls import Context, rpc, token_of
from hocket.controller.api.messages import host_named, steering_from
from hocket.controller.api.reports import records_of
from hocket.controller.api.state import slot_message
from hocket.controller.jobs.learning import ProfileLearning
from hocket.controller.jobs.lifecycle import JobLifecycle
from hocket.controller.jobs.registry import JobRegistry
from hocket.controller.jobs.sessions import AgentSessions, Hello, MismatchError
from hocket.controller.network.directives import Directives
from hocket.formats.errors import InputError
from hocket.formats.schema import check_name
from hocket.proto.v1 import agent_pb2 as pb
from hocket.proto.v1.agent_pb2_grpc import AgentsServicer
from hocket.topology.fabric import Fabric
from hocket.traffic.document import MAX_RANKS

MESSAGES_PER_SECOND = 50
MESSAGE_BURST = 1000


@dataclass(frozen=True)
class AgentsService(AgentsServicer):
    """Each rank holds one stream for as long as it runs."""

    fabric: Fabric
    gate: Gate
    registry: JobRegistry
    lifecycle: JobLifecycle
    sessions: AgentSessions
    learning: ProfileLearning
    directives: Directives

    @rpc
    async def Attach(self, messages: AsyncIterator[pb.AgentMessage], context: Context) -> None:
        first = await context.read()
        if not isinstance(first, pb.AgentMessage) or not first.HasField("hello"):
            raise InputError("the first message must say hello")
        hello = self._checked(first.hello, token_of(context))
        limit = RateLimit(MESSAGES_PER_SECOND, MESSAGE_BURST)
        with closing(_Stream(lambda: self._orders(hello), context)) as stream:
            async with self.lifecycle.attached(hello, stream.notify) as session:
                await stream.answer(first)
                while isinstance(message := await context.read(), pb.AgentMessage):
                    limit.take()
                    if self.sessions.by_job.get(hello.job) is not session:
                        raise MismatchError(f"job {hello.job!r} has finished")
                    if message.HasField("goodbye"):
                        await self.lifecycle.say_goodbye(hello, session)
                        await stream.answer(message)
                        return
                    if not message.HasField("batch"):
                        raise InputError("after its hello, an agent sends batches or a goodbye")
                    if message.batch.steps:
                        steps = records_of(message.batch, hello.ranks)
                        session.report(hello.rank, steps, time.monotonic())
                        self.learning.note_report(hello.job)
                    await stream.answer(message)

    def _orders(self, hello: Hello) -> pb.Orders:
        orders = pb.Orders(slot=slot_message(self.directives.slots.get(hello.job)))
        for dst, classes in self.directives.ports(hello.job, hello.host).items():
            peer = orders.peers.add(address=self.fabric.hosts[dst].address)
            for ports, connections in classes:
                peer.classes.add(value=ports.value, mask=ports.mask, connections=connections)
        return orders

    def _checked(self, hello: pb.Hello, token: str) -> Hello:
        record = self.registry.records.get(hello.job)
        self.gate.require_job(token, record)
        if not hello.rank < hello.ranks <= MAX_RANKS:
            raise InputError(f"rank {hello.rank} of {hello.ranks}: at most {MAX_RANKS:,} ranks")
        host = host_named(self.fabric, check_name(hello.address))
        if record and not self.gate.is_operator(token) and host not in record.job.hosts:
            raise ForbiddenError(f"{host!r} is not a host of job {hello.job!r}")
        steering = steering_from(hello.steering)
        return Hello(check_name(hello.job), hello.rank, hello.ranks, host, steering, hello.can_pace)


class _Stream:
    """Writes the directives to one rank, asked or unasked."""

    def __init__(self, orders: Callable[[], pb.Orders], context: Context) -> None:
        self._orders = orders
        self._context = context
        self._writing = asyncio.Lock()
        self._orders_due = True
        self._last_orders: pb.Orders | None = None
        self._push: asyncio.Task[None] | None = None

    def notify(self) -> None:
        self._orders_due = True
        if self._last_orders is not None and (self._push is None or self._push.done()):
            self._push = asyncio.create_task(self._push_orders())

    def close(self) -> None:
        if self._push:
            self._push.cancel()

    async def answer(self, message: pb.AgentMessage) -> None:
        if not 0 <= message.sent_seconds < math.inf:
            raise InputError("sent_seconds: must be finite and not negative")
        async with self._writing:
            await self._context.write(
                pb.Directive(
                    acknowledged=message.sequence,
                    echoed_seconds=message.sent_seconds,
                    controller_seconds=time.time(),
                    orders=self._new_orders(),
                )
            )

    async def _push_orders(self) -> None:
        with suppress(grpc.aio.BaseError, asyncio.InvalidStateError):  # The stream has just ended.
            async with self._writing:
                while (orders := self._new_orders()) is not None:
                    directive = pb.Directive(controller_seconds=time.time(), orders=orders)
                    await self._context.write(directive)

    def _new_orders(self) -> pb.Orders | None:
        if not self._orders_due:
            return None
        self._orders_due = False
        orders = self._orders()
        if orders == self._last_orders:
            return None
        self._last_orders = orders
        return orders

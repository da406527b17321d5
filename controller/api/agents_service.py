"""The service for agents: reports in, directives out."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import suppress

import grpc

from hocket.controller.api.access import ForbiddenError, Gate, RateLimit
from hocket.controller.api.calls import Context, rpc, token_of
from hocket.controller.api.messages import host_named, steering_from
from hocket.controller.api.reports import records_of
from hocket.controller.api.state import slot_message
from hocket.controller.core import Core
from hocket.controller.jobs.sessions import Arrival, MismatchError
from hocket.controller.network.directives import JobOrders
from hocket.formats.errors import InputError
from hocket.formats.schema import check_name
from hocket.proto.v1 import agent_pb2 as pb
from hocket.proto.v1.agent_pb2_grpc import AgentsServicer
from hocket.traffic.document import MAX_RANKS

MESSAGES_PER_SECOND = 50
MESSAGE_BURST = 1000


class AgentsService(AgentsServicer):
    def __init__(self, core: Core, gate: Gate) -> None:
        self._core = core
        self._gate = gate

    @rpc
    async def Attach(self, messages: AsyncIterator[pb.AgentMessage], context: Context) -> None:
        first = await context.read()
        if not isinstance(first, pb.AgentMessage) or not first.HasField("hello"):
            raise InputError("the first message must say hello")
        arrival = self._arrival(first.hello, token_of(context))
        attendance = self._core.attendance
        stream = _Stream(self._core, arrival, context)
        notify = stream.notify
        roll = await attendance.arrive(arrival, notify)
        limit = RateLimit(MESSAGES_PER_SECOND, MESSAGE_BURST)
        try:
            await stream.answer(first)
            while isinstance(message := await context.read(), pb.AgentMessage):
                limit.take()
                if attendance.rolls.get(arrival.job) is not roll:
                    raise MismatchError(f"job {arrival.job!r} has finished")
                if message.HasField("goodbye"):
                    await attendance.say_goodbye(arrival.job, roll, arrival.rank)
                    await stream.answer(message)
                    return
                if not message.HasField("batch"):
                    raise InputError("after its hello, an agent sends batches or a goodbye")
                if message.batch.steps:
                    roll.learner.add(arrival.rank, records_of(message.batch, arrival.ranks))
                    attendance.note_report(arrival.job)
                await stream.answer(message)
        finally:
            attendance.leave(roll, arrival.rank, notify)
            stream.close()

    def _arrival(self, hello: pb.Hello, token: str) -> Arrival:
        record = self._core.registry.records.get(hello.job)
        self._gate.require_job(token, record)
        if not hello.rank < hello.ranks <= MAX_RANKS:
            raise InputError(f"rank {hello.rank} of {hello.ranks}: at most {MAX_RANKS:,} ranks")
        host = host_named(self._core.fabric, check_name(hello.address))
        if record and not self._gate.is_operator(token) and host not in record.job.hosts:
            raise ForbiddenError(f"{host!r} is not a host of job {hello.job!r}")
        steering = steering_from(hello.steering)
        return Arrival(
            check_name(hello.job), hello.rank, hello.ranks, host, steering, hello.can_pace
        )


class _Stream:
    """The directives to one rank."""

    def __init__(self, core: Core, arrival: Arrival, context: Context) -> None:
        self._core = core
        self._arrival = arrival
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
        of_job = self._core.orders.get(self._arrival.job) or JobOrders()
        orders = pb.Orders(slot=slot_message(of_job.slot))
        for dst, classes in of_job.connections.get(self._arrival.host, {}).items():
            peer = orders.peers.add(address=self._core.fabric.hosts[dst].address)
            for ports, connections in classes:
                peer.classes.add(value=ports.value, mask=ports.mask, connections=connections)
        if orders == self._last_orders:
            return None
        self._last_orders = orders
        return orders

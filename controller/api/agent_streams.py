"""One stream from agents: the ranks that are attached to it, and the directives written to it."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass

import grpc

from hocket.controller.api.reports import BatchReader
from hocket.controller.jobs.sessions import Hello, JobSession
from hocket.formats.errors import InputError
from hocket.proto.v1 import agent_pb2 as pb


@dataclass(eq=False)
class AttachedRank:
    """A rank counts as connected until `attachment` is closed."""

    hello: Hello
    session: JobSession
    attachment: AsyncExitStack
    batches: BatchReader
    last_orders: pb.Orders | None = None


class AgentStream:
    """Writes each rank its orders when they change, asked or unasked."""

    def __init__(
        self,
        orders_for: Callable[[Hello], pb.Orders],
        write: Callable[[pb.RelayDirective], Awaitable[None]],
    ) -> None:
        self.ranks: dict[int, AttachedRank] = {}
        self._orders_for = orders_for
        self._write = write
        self._writing = asyncio.Lock()
        self._due: set[int] = set()
        self._push: asyncio.Task[None] | None = None

    def add(self, number: int, rank: AttachedRank) -> None:
        """Its first orders go with the answer to its hello."""
        self.ranks[number] = rank
        self._due.add(number)

    async def remove(self, number: int) -> None:
        if rank := self.ranks.pop(number, None):
            await rank.attachment.aclose()

    def notify(self, number: int) -> None:
        """This rank's orders may have changed."""
        self._due.add(number)
        if self._push is None or self._push.done():
            self._push = asyncio.create_task(self._push_orders())

    async def aclose(self) -> None:
        if self._push:
            self._push.cancel()
        for number in list(self.ranks):
            await self.remove(number)

    async def answer(
        self, message: pb.AgentMessage | pb.RelayMessage, directive: pb.RelayDirective
    ) -> None:
        """Any message shows that all the stream's ranks are alive."""
        if not 0 <= message.sent_seconds < math.inf:
            raise InputError("sent_seconds: must be finite and not negative")
        now = time.monotonic()
        for rank in self.ranks.values():
            rank.session.hear(rank.hello.rank, now)
        directive.acknowledged, directive.echoed_seconds = message.sequence, message.sent_seconds
        async with self._writing:
            await self._write(self._with_orders(directive))

    async def _push_orders(self) -> None:
        with suppress(grpc.aio.BaseError, asyncio.InvalidStateError):  # The stream has just ended.
            async with self._writing:
                while (directive := self._with_orders(pb.RelayDirective())).ranks:
                    await self._write(directive)

    def _with_orders(self, directive: pb.RelayDirective) -> pb.RelayDirective:
        for number in self._due & self.ranks.keys():
            rank = self.ranks[number]
            if (orders := self._orders_for(rank.hello)) != rank.last_orders:
                rank.last_orders = orders
                directive.ranks.add(attachment=number, orders=orders)
        self._due.clear()
        directive.controller_seconds = time.time()
        return directive

"""The service for probers: requests for ports in, and probes and ports out."""

import asyncio
import heapq
import math
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from itertools import count

from hocket.controller.api.access import Gate, RateLimit
from hocket.controller.api.calls import Context, rpc, token_of
from hocket.controller.api.hellos import MAX_NICS
from hocket.controller.forwarding.hosts.forwarding import HostForwarding
from hocket.controller.forwarding.hosts.steering import PortSteering
from hocket.controller.jobs.connections import connection_from, directions_of
from hocket.controller.jobs.registry import JobRegistry, TooManyError
from hocket.controller.jobs.sessions import MAX_CONNECTIONS
from hocket.controller.tasks import run_together, running
from hocket.formats.errors import InputError
from hocket.formats.schema import check_name
from hocket.proto.five_tuple import ROCE_SOURCE_PORTS, FiveTuple
from hocket.proto.framing import Framing, Traits
from hocket.proto.v1 import agent_pb2
from hocket.proto.v1 import probe_pb2 as pb
from hocket.proto.v1.probe_pb2_grpc import ProbesServicer
from hocket.topology.fabric import Fabric

MAX_REQUESTS = 256
"""The most requests that one prober may have waiting."""
MESSAGES_PER_SECOND = 1000
HEARTBEAT_S = 0.4
"""A prober that waits for a port hears from us this often, and so notices if we freeze."""

_RESULT_WITHIN_S = 2.0
_LONGEST_CAUSE = 100
_MOST_RANKS = 1024
_MOST_PORT_RANGES = 64


@dataclass(frozen=True)
class ProbesService(ProbesServicer):
    """A job's token lets its holder probe only between the servers of that job."""

    fabric: Fabric
    gate: Gate
    registry: JobRegistry
    forwarding: HostForwarding

    @rpc
    async def Attend(self, messages: AsyncIterator[pb.ProberMessage], context: Context) -> None:
        first = await context.read()
        if not isinstance(first, pb.ProberMessage) or not first.HasField("hello"):
            raise InputError("the first message must say hello")
        steering, probes = self.forwarding.steering, self.forwarding.probes
        stream = self._stream(first.hello, token_of(context))
        terms = pb.ProbingTerms(probes=probes, steers=steering.steers, wait_seconds=steering.wait_s)
        await context.write(pb.ProberDirective(terms=terms))
        if probes:
            with steering.attached(stream):
                await run_together(stream.read(context), stream.write(context))
        else:
            await context.read()  # The stream stays, so that a reload tells the prober at once.

    def _stream(self, hello: pb.ProberHello, token: str) -> "ProberStream":
        record, hosts = self.registry.records.get(hello.job), self.fabric.hosts
        self.gate.admit(token, record)
        if len(hello.addresses) > MAX_NICS:
            raise InputError(f"addresses: the limit is {MAX_NICS}")
        servers = None
        if record and not self.gate.is_operator(token):
            servers = {hosts[host].server for host in record.job.hosts if host in hosts}
        return ProberStream(self.fabric, self.forwarding.steering, hello, servers)


class ProberStream:
    """One prober, as the `Opener` that the steering drives."""

    def __init__(
        self,
        fabric: Fabric,
        steering: PortSteering,
        hello: pb.ProberHello,
        servers: set[str] | None,
    ) -> None:
        """With `servers`, connections and addresses elsewhere are ignored."""
        self._fabric = fabric
        self._steering = steering
        self._servers = servers
        self.job = check_name(hello.job)
        self.addresses = frozenset(filter(self._is_allowed, hello.addresses))
        self.has_raw_sockets = hello.raw_sockets
        ranges = (range(max(each.first, 1), min(each.last, 0xFFFF) + 1) for each in hello.tcp_ports)
        longest = heapq.nlargest(_MOST_PORT_RANGES, filter(None, ranges), key=len)
        self.tcp_ports: Sequence[range] = longest or [ROCE_SOURCE_PORTS]
        self.ranks: set[tuple[int, int]] = set()
        self._outbox: asyncio.Queue[pb.ProberDirective] = asyncio.Queue()
        self._numbers = count(1)
        self._awaited: dict[int, asyncio.Future[pb.ProbeResult]] = {}

    async def probe(
        self, headers: FiveTuple, ttl: int, raw: bool, framing: Framing
    ) -> pb.ProbeResult:
        number = next(self._numbers)
        answer = self._awaited[number] = asyncio.get_running_loop().create_future()
        probe = pb.Probe(
            id=number,
            connection=headers.to_message(),
            ttl=ttl,
            raw=raw,
            framing=framing.to_message(),
        )
        self._outbox.put_nowait(pb.ProberDirective(probe=probe))
        try:
            await asyncio.wait([answer], timeout=_RESULT_WITHIN_S)
        finally:
            self._awaited.pop(number, None)
        return answer.result() if answer.done() else pb.ProbeResult()

    def reopen(self, address: str) -> None:
        self._outbox.put_nowait(pb.ProberDirective(reopen=address))

    def move(self, queue_pair: FiveTuple, port: int) -> None:
        move = pb.Move(connection=queue_pair.to_message(), source_port=port)
        self._outbox.put_nowait(pb.ProberDirective(move=move))

    async def write(self, context: Context) -> None:
        while True:
            await context.write(await self._outbox.get())

    async def read(self, context: Context) -> None:
        limit = RateLimit(MESSAGES_PER_SECOND, 2 * MAX_CONNECTIONS)
        none_yet: list[asyncio.Task[None]] = []
        async with running(*none_yet) as requests:
            while isinstance(message := await context.read(), pb.ProberMessage):
                if message.HasField("result"):
                    if awaited := self._awaited.pop(message.result.id, None):
                        awaited.set_result(message.result)
                    continue
                limit.take()
                if self._steering.count_of(self) > MAX_CONNECTIONS:
                    raise TooManyError(f"a prober may have {MAX_CONNECTIONS:,} connections at most")
                if message.HasField("request"):
                    connection = self._connection(message.request.connection)
                    is_crowded = len(requests) >= MAX_REQUESTS
                    answer = self._answer(message.request, connection, is_crowded)
                    requests.append(asyncio.create_task(answer))
                    requests[-1].add_done_callback(requests.remove)
                elif message.HasField("rank"):
                    if message.rank.rank < message.rank.ranks and len(self.ranks) < _MOST_RANKS:
                        self.ranks.add((message.rank.rank, message.rank.ranks))
                elif message.HasField("opened"):
                    if connection := self._connection(message.opened.connection):
                        self._steering.opened(self, connection, Traits.from_message(message.opened))
                elif message.HasField("moved"):
                    self._on_moved(message.moved)
                elif connection := self._connection(message.closed):
                    self._steering.closed(self, connection)

    async def _answer(
        self, request: pb.PortRequest, connection: FiveTuple | None, is_crowded: bool
    ) -> None:
        reply = pb.PortReply(cause="too many wait for probes at once" if is_crowded else "")
        if connection and not is_crowded:
            within_s = request.wait_seconds if request.wait_seconds > 0 else math.inf
            traits = Traits.from_message(request)
            asking = self._steering.ports_for(self, connection, traits, within_s)
            async with running(asking) as (search,):
                while not (await asyncio.wait([search], timeout=HEARTBEAT_S))[0]:
                    self._outbox.put_nowait(pb.ProberDirective())
                reply = search.result()
        reply.id = request.id
        self._outbox.put_nowait(pb.ProberDirective(reply=reply))

    def _on_moved(self, move: pb.Move) -> None:
        is_port = not move.source_port or move.source_port in ROCE_SOURCE_PORTS
        if is_port and (connection := self._connection(move.connection)):
            self._steering.moved(self, connection, move.source_port, move.cause[:_LONGEST_CAUSE])

    def _is_allowed(self, address: str) -> bool:
        host = self._fabric.host_by_address.get(address)
        return host is not None and (self._servers is None or host.server in self._servers)

    def _connection(self, message: agent_pb2.Connection) -> FiveTuple | None:
        """Probes follow from connections, so this is what keeps them to the fabric's hosts."""
        if not (self._is_allowed(message.source) and self._is_allowed(message.destination)):
            return None
        connection = connection_from(message, lowest_src_port=0)  # A request has no port yet.
        return connection if directions_of(self._fabric, connection) else None

"""Asking the controller for source ports, and sending the probes by which it finds them.

The controller serves this only under the ways of forwarding `observe` and `hosts`. Under any other,
or with no controller, every request is answered at once, and any port will do.
"""

import math
import socket
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import count, starmap
from queue import SimpleQueue
from threading import Event, Lock, Thread
from typing import NamedTuple

import grpc

from hocket.agent.ephemeral_ports import ephemeral_ports
from hocket.agent.nics import local_addresses
from hocket.agent.probes.raw import has_raw_sockets, send_raw_probe
from hocket.agent.probes.sender import MOST_HOPS, send_probe
from hocket.agent.settings import Settings
from hocket.proto.five_tuple import TCP, FiveTuple
from hocket.proto.framing import PLAIN, Framing, Traits
from hocket.proto.leader import LeaderChannel, Replica
from hocket.proto.v1 import probe_pb2 as pb
from hocket.proto.v1 import probe_pb2_grpc

_PROBES_AT_ONCE = 16
_UNSERVED_RETRY_S = 60.0
_WATCH_EVERY_S = 0.05
# The controller is given this much less time than a request has, for the reply to come back.
_REPLY_S = 0.1
# With the reports that follow them, these stay within the controller's limit on messages.
_REQUESTS_PER_SECOND = 300

SILENCE_S = 1.5
"""A controller that owes a reply, and sends nothing for this long, is not asked until it does."""
LONGEST_WAIT_S = 26.0
SILENT_CONTROLLER = "the controller does not answer"


class _Request(NamedTuple):
    reply: Future[pb.PortReply]
    until: float
    own_port: int


class Prober:
    """One stream, kept up in the background. Any thread may call it, and no call blocks.

    Probes leave from the network namespace of the thread that made it.
    """

    def __init__(
        self, settings: Settings, on_move: Callable[[FiveTuple, int], None] = lambda *_: None
    ) -> None:
        """`on_move` is given each order to change a queue pair's port, and must not wait."""
        self.settled = Event()
        """The controller has answered the hello, or has failed to."""
        self.reopen: set[str] = set()
        """The peers whose movable connections should be opened anew."""
        self._on_move = on_move
        self._hello = pb.ProberHello(
            job=settings.job, addresses=local_addresses(), raw_sockets=has_raw_sockets()
        )
        for ports in ephemeral_ports():
            self._hello.tcp_ports.add(first=ports[0], last=ports[-1])
        self._leader = LeaderChannel(settings.controllers, settings.token, settings.ca_certificates)
        self._terms = pb.ProbingTerms()
        self._outbox: SimpleQueue[pb.ProberMessage | None] | None = None
        self._open: dict[FiveTuple, Traits] = {}
        self._hints: dict[tuple[int, int], pb.ProberMessage] = {}
        self._asked: dict[int, _Request] = {}
        self._asked_at: deque[float] = deque(maxlen=_REQUESTS_PER_SECOND)
        self._awaited_since = math.inf
        self._numbers = count(1)
        self._lock = Lock()
        self._closing = Event()
        self._is_served = self._may_want_probes = True
        self._senders = ThreadPoolExecutor(_PROBES_AT_ONCE, "hocket-probe")
        Thread(target=self._run, name="hocket-prober", daemon=True).start()
        Thread(target=self._watch, name="hocket-prober", daemon=True).start()

    @property
    def probes(self) -> bool:
        """Whether the controller wants probes."""
        return self._terms.probes

    @property
    def steers(self) -> bool:
        """Whether the controller chooses source ports."""
        return self._terms.steers

    @property
    def is_silent(self) -> bool:
        """Whether a controller that may want probes has stopped answering, or never began."""
        is_overdue = time.monotonic() - self._awaited_since > SILENCE_S
        return is_overdue if self._terms.wait_seconds else self._may_want_probes

    def ask(
        self,
        connection: FiveTuple,
        within_s: float = LONGEST_WAIT_S,
        traits: Traits = PLAIN,
    ) -> Future[pb.PortReply]:
        """Asks for the source port of each connection to open. The reply never comes late."""
        reply: Future[pb.PortReply] = Future()
        reply.set_running_or_notify_cancel()  # Whoever stops waiting cannot then cancel it.
        with self._lock:
            now, own_port = time.monotonic(), 0
            if (cause := self._cause_to_refuse(now)) or not self.probes:
                reply.set_result(pb.PortReply(cause=cause))
                return reply
            if connection.protocol == TCP and not (self._terms.steers or connection.src_port):
                # The kernel chooses as it would have, but first, so that the port can be traced.
                own_port = _kernels_choice()
                connection = connection._replace(src_port=own_port)
            within_s = min(within_s, LONGEST_WAIT_S) - _WATCH_EVERY_S
            request = pb.PortRequest(
                id=next(self._numbers),
                connection=connection.to_message(),
                wait_seconds=max(within_s - _REPLY_S, 0.001),
                **traits.to_message(),
            )
            self._asked[request.id] = _Request(reply, now + within_s, own_port)
            self._asked_at.append(now)
            self._awaited_since = min(self._awaited_since, now)
            self._send(pb.ProberMessage(request=request))
        return reply

    def opened(self, connection: FiveTuple, traits: Traits = PLAIN) -> None:
        with self._lock:
            self._open[connection] = traits
            self._send(_opening(connection, traits))

    def moved(self, connection: FiveTuple, port: int, cause: str = "") -> None:
        """An open queue pair now has this source port. With port 0 it has kept its own."""
        with self._lock:
            if port and connection in self._open:
                self._open[connection._replace(src_port=port)] = self._open.pop(connection)
            move = pb.Move(connection=connection.to_message(), source_port=port, cause=cause)
            self._send(pb.ProberMessage(moved=move))

    def closed(self, connection: FiveTuple) -> None:
        with self._lock:
            if self._open.pop(connection, None) is not None:
                self._send(pb.ProberMessage(closed=connection.to_message()))

    def hint(self, rank: int, ranks: int) -> None:
        """Say that this rank of a job runs here, before it connects or is connected to."""
        with self._lock:
            if (rank, ranks) not in self._hints:
                hint = pb.ProberMessage(rank=pb.RankHint(rank=rank, ranks=ranks))
                self._send(self._hints.setdefault((rank, ranks), hint))

    def close(self) -> None:
        with self._lock:
            self._closing.set()
            self._terms = pb.ProbingTerms()
            if self._outbox:
                self._outbox.put(None)

    def _send(self, message: pb.ProberMessage) -> None:
        if self._outbox and self._terms.probes:
            self._outbox.put(message)

    def _run(self) -> None:
        self._leader.follow(self._attend, self._pause)
        self._senders.shutdown()

    def _pause(self, seconds: float) -> bool:
        self.settled.set()
        return not self._closing.wait(seconds if self._is_served else _UNSERVED_RETRY_S)

    def _attend(self, replica: Replica) -> bool:
        """Hold one stream until it ends. Returns whether the replica answered."""
        outbox: SimpleQueue[pb.ProberMessage | None] = SimpleQueue()
        outbox.put(pb.ProberMessage(hello=self._hello))
        with self._lock:
            if self._closing.is_set():
                return False
            self._outbox, self._is_served = outbox, True
        stub = probe_pb2_grpc.ProbesStub(replica.channel)
        try:
            self._follow(stub.Attend(iter(outbox.get, None), metadata=self._leader.metadata))
        except grpc.RpcError as error:
            self._is_served = error.code() != grpc.StatusCode.UNIMPLEMENTED
            self._may_want_probes &= self._is_served
        outbox.put(None)
        with self._lock:
            answered, self._terms = bool(self._terms.wait_seconds), pb.ProbingTerms()
            self._awaited_since = math.inf
            self._give_up(math.inf)
        return answered or not self._is_served

    def _follow(self, directives: Iterator[pb.ProberDirective]) -> None:
        for directive in directives:
            with self._lock:
                if directive.HasField("probe"):
                    with suppress(RuntimeError):  # The interpreter is shutting down.
                        self._senders.submit(self._probe, directive.probe)
                elif directive.HasField("move"):
                    move = directive.move
                    self._on_move(FiveTuple.from_message(move.connection), move.source_port)
                elif directive.HasField("reopen"):
                    self.reopen.add(directive.reopen)
                elif directive.HasField("terms"):
                    self._terms, self._may_want_probes = directive.terms, directive.terms.probes
                    for known in *self._hints.values(), *starmap(_opening, self._open.items()):
                        self._send(known)
                    self.settled.set()
                elif asked := self._asked.pop(directive.reply.id, None):
                    own = pb.PortReply(source_ports=[asked.own_port])
                    asked.reply.set_result(own if asked.own_port else directive.reply)
                self._awaited_since = time.monotonic() if self._asked else math.inf

    def _cause_to_refuse(self, now: float) -> str:
        if self.is_silent:
            return SILENT_CONTROLLER
        is_hasty = len(self._asked_at) == _REQUESTS_PER_SECOND and now - self._asked_at[0] < 1
        return "they open faster than probes can follow" if is_hasty else ""

    def _watch(self) -> None:
        """A frozen controller closes nothing, so only the clock can end the wait for it."""
        while not self._closing.wait(_WATCH_EVERY_S):
            with self._lock:
                self._give_up(math.inf if self.is_silent else time.monotonic())
        with self._lock:
            self._give_up(math.inf)

    def _give_up(self, due_by: float) -> None:
        for number in [n for n, request in self._asked.items() if request.until <= due_by]:
            self._asked.pop(number).reply.set_result(pb.PortReply(cause=SILENT_CONTROLLER))

    def _probe(self, probe: pb.Probe) -> None:
        headers, ttl = FiveTuple.from_message(probe.connection), min(probe.ttl, MOST_HOPS)
        if probe.raw:
            result = send_raw_probe(headers, ttl)
        else:
            result = send_probe(headers, ttl, framing=Framing.from_message(probe.framing))
        result.id = probe.id
        with self._lock:
            self._send(pb.ProberMessage(result=result))


def _opening(connection: FiveTuple, traits: Traits) -> pb.ProberMessage:
    request = pb.PortRequest(connection=connection.to_message(), **traits.to_message())
    return pb.ProberMessage(opened=request)


def _kernels_choice() -> int:
    """A port that the kernel would give, or 0 if it has none."""
    with suppress(OSError), socket.socket() as trial:
        trial.bind(("", 0))
        return int(trial.getsockname()[1])
    return 0

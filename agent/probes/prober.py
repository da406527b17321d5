"""Asking the controller for source ports, and sending the probes by which it finds them.

The controller serves this only under the ways of forwarding `observe` and `hosts`. Under any other,
or with no controller, every request is answered at once, and any port will do.
"""

import socket
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from queue import SimpleQueue
from threading import Event, Lock, Thread

import grpc

from hocket.agent.nics import local_addresses
from hocket.agent.probes.raw import has_raw_sockets, send_raw_probe
from hocket.agent.probes.sender import MOST_HOPS, send_probe
from hocket.agent.settings import Settings
from hocket.proto.five_tuple import TCP, FiveTuple
from hocket.proto.leader import LeaderChannel, Replica
from hocket.proto.v1 import probe_pb2 as pb
from hocket.proto.v1 import probe_pb2_grpc

_PROBES_AT_ONCE = 16
_SLACK_S = 1.0
_LONGEST_WAIT_S = 26.0
_UNSERVED_RETRY_S = 60.0


class Prober:
    """One stream, kept up in the background. Any thread may call it, and no call blocks.

    Probes leave from the network namespace of the thread that made it.
    """

    def __init__(self, settings: Settings) -> None:
        self.settled = Event()
        """The controller has answered the hello, or has failed to."""
        self.reopen: set[str] = set()
        """The peers whose movable connections should be opened anew."""
        self._hello = pb.ProberHello(
            job=settings.job, addresses=local_addresses(), raw_sockets=has_raw_sockets()
        )
        self._leader = LeaderChannel(settings.controllers, settings.token, settings.ca_certificates)
        self._terms = pb.ProbingTerms()
        self._outbox: SimpleQueue[pb.ProberMessage | None] | None = None
        self._open: dict[FiveTuple, pb.ProberMessage] = {}
        self._asked: dict[int, tuple[Future[list[int]], list[int]]] = {}
        self._numbers = count(1)
        self._lock = Lock()
        self._closing = Event()
        self._is_served = True
        self._senders = ThreadPoolExecutor(_PROBES_AT_ONCE, "hocket-probe")
        Thread(target=self._run, name="hocket-prober", daemon=True).start()

    @property
    def wait_s(self) -> float:
        """How long a request may take. It is 0 while the controller wants no probes."""
        terms = self._terms
        return min(terms.wait_seconds + _SLACK_S, _LONGEST_WAIT_S) if terms.probes else 0.0

    def ask(self, connection: FiveTuple, movable: bool = False) -> Future[list[int]]:
        """The source port of each connection to open. With none, any port will do."""
        ports: Future[list[int]] = Future()
        ports.set_running_or_notify_cancel()  # Whoever stops waiting cannot then cancel it.
        own_port = []
        with self._lock:
            if not self._terms.probes:
                ports.set_result([])
                return ports
            if connection.protocol == TCP and not (self._terms.steers or connection.src_port):
                # The kernel chooses as it would have, but first, so that the port can be traced.
                own_port = _ephemeral_port()
                connection = connection._replace(src_port=sum(own_port))
            request = pb.PortRequest(connection=connection.to_message(), movable=movable)
            request.id = next(self._numbers)
            self._asked[request.id] = ports, own_port
            self._send(pb.ProberMessage(request=request))
        return ports

    def opened(self, connection: FiveTuple, movable: bool = False) -> None:
        with self._lock:
            request = pb.PortRequest(connection=connection.to_message(), movable=movable)
            self._open[connection] = pb.ProberMessage(opened=request)
            self._send(self._open[connection])

    def closed(self, connection: FiveTuple) -> None:
        with self._lock:
            if self._open.pop(connection, None) is not None:
                self._send(pb.ProberMessage(closed=connection.to_message()))

    def hint(self, rank: int, ranks: int) -> None:
        """Say that this rank of a job runs here, before it connects or is connected to."""
        with self._lock:
            self._send(pb.ProberMessage(rank=pb.RankHint(rank=rank, ranks=ranks)))

    def close(self) -> None:
        with self._lock:
            self._closing.set()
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
        outbox.put(None)
        with self._lock:
            answered, self._terms = bool(self._terms.wait_seconds), pb.ProbingTerms()
            while self._asked:
                self._asked.popitem()[1][0].set_result([])
        return answered or not self._is_served

    def _follow(self, directives: Iterator[pb.ProberDirective]) -> None:
        for directive in directives:
            with self._lock:
                if directive.HasField("probe"):
                    with suppress(RuntimeError):  # The interpreter is shutting down.
                        self._senders.submit(self._probe, directive.probe)
                elif directive.HasField("reopen"):
                    self.reopen.add(directive.reopen)
                elif directive.HasField("terms"):
                    self._terms = directive.terms
                    for opened in self._open.values():
                        self._send(opened)
                    self.settled.set()
                elif asked := self._asked.pop(directive.reply.id, None):
                    ports, own_port = asked
                    ports.set_result(own_port or list(directive.reply.source_ports))

    def _probe(self, probe: pb.Probe) -> None:
        send = send_raw_probe if probe.raw else send_probe
        result = send(FiveTuple.from_message(probe.connection), min(probe.ttl, MOST_HOPS))
        result.id = probe.id
        with self._lock:
            self._send(pb.ProberMessage(result=result))


def _ephemeral_port() -> list[int]:
    """A port that the kernel would give, unless it has none."""
    with suppress(OSError), socket.socket() as trial:
        trial.bind(("", 0))
        return [trial.getsockname()[1]]
    return []

"""A node's UDP sockets, which carry its circuits and the probes that trace them."""

import errno
import math
import select
import socket
import struct
from collections import deque
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

from hocket.agent.node.circuit import PACKET, Circuit
from hocket.agent.probes.sender import IP_RECVERR, IP_UNICAST_IF, MOST_HOPS, TIMEOUT_S, expired_at
from hocket.proto.echoes import MOST_CIRCUITS_A_NIC, PORTS
from hocket.proto.v1 import node_pb2 as pb

_SO_TIMESTAMPNS = 35
_TIMESTAMP = struct.Struct("@ll")
_ANCILLARY_BYTES = 256
# A probe's id and TTL. Routers need not quote them, so a reply is matched by its headers too.
_PROBE = struct.Struct("!QB")
_PROBES_A_TICK = 4
_MOST_TRACES = 4096
_READS_A_TICK = 4096
_OWN_PAUSE_S = 1.0
_SEND_ATTEMPTS = 4
_DROPPED_HERE = (errno.ENOBUFS, errno.EPERM)


@dataclass
class _Trace:
    """Its TTLs are probed in turn, so that only one reply is ever due for one set of headers."""

    order: pb.TraceOrder
    routers: list[str] = field(default_factory=list)
    give_up_at: float | None = None


class Echoer:
    """One thread calls it. It sends only to the addresses in the controller's orders."""

    def __init__(self, terms: pb.NodeTerms, now: float) -> None:
        self._first_port, self._dscp = terms.first_port, terms.dscp
        self._sockets: dict[tuple[str, int], socket.socket] = {}
        self._by_descriptor: dict[int, socket.socket] = {}
        self._poll = select.epoll()
        self._circuits: dict[int, Circuit] = {}
        self._by_key: dict[int, Circuit] = {}
        self._waiting: deque[pb.TraceOrder] = deque(maxlen=_MOST_TRACES)
        self._tracing: dict[tuple[socket.socket, tuple[str, int]], _Trace] = {}
        self._traced: list[pb.TraceResult] = []
        self._shortest_ns = math.inf
        self._ticked_at = now

    def listen(self, address: str, interface_index: int | None) -> None:
        """RDMA leaves by its own NIC whatever the routing table says, so echoes are made to."""
        with ExitStack() as on_error:
            opened = {}
            for port in range(PORTS):
                each = on_error.enter_context(socket.socket(type=socket.SOCK_DGRAM))
                each.setblocking(False)
                each.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
                each.setsockopt(socket.IPPROTO_IP, IP_RECVERR, 1)
                each.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, self._dscp << 2)
                if interface_index:
                    each.setsockopt(
                        socket.IPPROTO_IP, IP_UNICAST_IF, struct.pack("!I", interface_index)
                    )
                each.bind((address, self._first_port + port))
                opened[address, port] = each
            on_error.pop_all()
        self._sockets |= opened
        for each in opened.values():
            self._by_descriptor[each.fileno()] = each
            self._poll.register(each, select.EPOLLIN)

    def close(self) -> None:
        self._poll.close()
        for each in self._sockets.values():
            each.close()

    def obey(self, directive: pb.NodeDirective, now: float) -> None:
        for leg in directive.closed:
            self._end(leg)
        for order in directive.circuits:
            if (known := self._circuits.get(order.leg)) and known.key == order.key:
                known.change(order)
                continue
            self._end(order.leg)
            has_room = len(self._circuits) < MOST_CIRCUITS_A_NIC * len(self._sockets) // PORTS
            if has_room and (ends := self._ends(order.headers)):
                circuit = Circuit(order, partial(_send, *ends), now)
                self._circuits[order.leg] = self._by_key[order.key] = circuit
        self._waiting += directive.traces

    def tick(self, now: float) -> None:
        elapsed_s, self._ticked_at = now - self._ticked_at, now
        self._read(now)
        for circuit in self._circuits.values():
            if elapsed_s > _OWN_PAUSE_S:
                circuit.start_afresh(now)
            else:
                circuit.send_due(elapsed_s)
        if self._waiting or self._tracing:
            self._trace(now)

    def take_counts(self, now: float) -> bytes:
        return b"".join(circuit.take_counts(now) for circuit in self._circuits.values())

    def take_traces(self) -> list[pb.TraceResult]:
        traced, self._traced = self._traced, []
        return traced

    def _end(self, leg: int) -> None:
        if circuit := self._circuits.pop(leg, None):
            self._by_key.pop(circuit.key, None)

    def _ends(self, headers: pb.EchoHeaders) -> tuple[socket.socket, tuple[str, int]] | None:
        own = self._sockets.get((headers.address, headers.port))
        is_echo = own and headers.peer_port < PORTS
        return (
            (own, (headers.peer, self._first_port + headers.peer_port)) if own and is_echo else None
        )

    def _read(self, now: float) -> None:
        """The kernel has stamped each packet, so it does not matter how long it has waited."""
        reads = 0
        while reads < _READS_A_TICK and (events := self._poll.poll(0)):
            reads += len(events)
            for descriptor, event in events:
                own = self._by_descriptor[descriptor]
                try:
                    if event & select.EPOLLERR:
                        self._read_error(own)
                        continue
                    data, stamps, _, sender = own.recvmsg(PACKET.size, _ANCILLARY_BYTES)
                except OSError:  # An ICMP error is also raised once, by the next call.
                    continue
                if len(data) == PACKET.size and stamps:
                    fields = PACKET.unpack(data)
                    if (circuit := self._by_key.get(fields[0])) and circuit.peer == sender[0]:
                        seconds, nanoseconds = _TIMESTAMP.unpack(stamps[0][2])
                        arrived_ns = seconds * 1_000_000_000 + nanoseconds
                        self._shortest_ns = circuit.receive(
                            fields, arrived_ns, now, self._shortest_ns
                        )

    def _read_error(self, own: socket.socket) -> None:
        own.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        quoted, notes, _, target = own.recvmsg(_PROBE.size, _ANCILLARY_BYTES, socket.MSG_ERRQUEUE)
        trace = self._tracing.get((own, target))
        if trace and trace.give_up_at and quoted in (b"", _probe_of(trace)):
            for router in _routers_in(notes):
                trace.routers.append(router)
                trace.give_up_at = None

    def _trace(self, now: float) -> None:
        for _ in range(min(len(self._waiting), _PROBES_A_TICK)):
            order = self._waiting.popleft()
            if (ends := self._ends(order.headers)) in self._tracing:
                self._waiting.append(order)
            elif ends:
                self._tracing[ends] = _Trace(order)
        for ends, trace in list(self._tracing.items()):
            ttls = trace.order.ttls[:MOST_HOPS]
            if trace.give_up_at and now > trace.give_up_at:
                trace.routers += [""] * (len(ttls) - len(trace.routers))
            if len(trace.routers) >= len(ttls):
                self._traced.append(pb.TraceResult(id=trace.order.id, routers=trace.routers))
                del self._tracing[ends]
            elif not trace.give_up_at:
                trace.give_up_at = now + TIMEOUT_S
                _send(*ends, _probe_of(trace), min(ttls[len(trace.routers)], MOST_HOPS))


def _probe_of(trace: _Trace) -> bytes:
    return _PROBE.pack(trace.order.id, len(trace.routers))


def _routers_in(notes: Iterable[tuple[int, int, bytes]]) -> list[str]:
    reports = (note for *kind, note in notes if kind == [socket.IPPROTO_IP, IP_RECVERR])
    return list(filter(None, map(expired_at, reports)))


def _send(own: socket.socket, peer: tuple[str, int], packet: bytes, ttl: int = 0) -> bool:
    """A packet that the server drops or cannot route counts as sent. A job's would be lost too."""
    for _ in range(_SEND_ATTEMPTS):
        try:
            if ttl:
                limit = socket.IPPROTO_IP, socket.IP_TTL, struct.pack("@i", ttl)
                own.sendmsg([packet], [limit], 0, peer)
            else:
                own.sendto(packet, peer)
        except BlockingIOError:
            return False
        except OSError as error:
            # Any other error may be an earlier packet's, and then this one has not been sent.
            if error.errno not in _DROPPED_HERE:
                continue
        break
    return True

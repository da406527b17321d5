"""Asking which router a connection's packets reach, with no raw socket and no privilege.

A probe has the connection's own addresses and ports, so routers hash it as they will hash the
connection. Its TTL runs out at a router, whose ICMP reply Linux puts on the socket's error queue.
A TCP probe is a SYN, so it can be sent only while that connection is not open.

A RoCE probe is an RDMA write of no bytes, in the connection's class and to its queue pair, since
switches hash on that number and pick out RoCE by its opcode. Its CRC is left at zero, so a NIC that
it reached would drop it.
"""

import errno
import select
import socket
import struct
import time

from hocket.proto.five_tuple import ROCE_PORT, TCP, FiveTuple
from hocket.proto.framing import UNFRAMED, Framing
from hocket.proto.v1.probe_pb2 import ProbeResult

TIMEOUT_S = 0.5
MOST_HOPS = 16
TIME_EXCEEDED = 11

_ARRIVED, _PORT_IN_USE = ProbeResult.OUTCOME_ARRIVED, ProbeResult.OUTCOME_PORT_IN_USE
IP_RECVERR = 11
IP_UNICAST_IF = 50
_FROM_ICMP = 2
# The base transport header, with no sequence number, then an empty RDMA header and the CRC.
_ROCE = struct.Struct("!BxHI4x16x4x")
_WRITE_ONLY, _DEFAULT_PARTITION = 0x0A, 0xFFFF
_UNKNOWN_QUEUE_PAIR = 0xFF_FFFE
# This is `struct sock_extended_err`, followed by the `sockaddr_in` of the reply's sender.
_ERROR = struct.Struct("=IBB10x4x4s")


def send_probe(
    probe: FiveTuple, ttl: int, timeout_s: float = TIMEOUT_S, framing: Framing = UNFRAMED
) -> ProbeResult:
    """Send one packet, and wait for its answer."""
    is_tcp = probe.protocol == TCP
    try:
        with socket.socket(type=socket.SOCK_STREAM if is_tcp else socket.SOCK_DGRAM) as sender:
            sender.setblocking(False)
            sender.setsockopt(socket.IPPROTO_IP, socket.IP_TTL, ttl)
            sender.setsockopt(socket.IPPROTO_IP, IP_RECVERR, 1)
            sender.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, framing.traffic_class)
            if framing.device:
                # SO_BINDTODEVICE would also lose a reply that came back by another NIC.
                index = struct.pack("!I", socket.if_nametoindex(framing.device))
                sender.setsockopt(socket.IPPROTO_IP, IP_UNICAST_IF, index)
            if is_tcp:
                # The way back from a listener is probed from the port on which it listens.
                sender.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
                sender.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            sender.bind((probe.src_address, probe.src_port))
            peer = probe.dst_address, probe.dst_port
            if not is_tcp:
                # Before Linux 6.0, a connected socket ignores the interface that it was given.
                sender.sendto(_roce_packet(framing) if probe.dst_port == ROCE_PORT else b"", peer)
            elif sender.connect_ex(peer) == errno.EADDRNOTAVAIL:
                return ProbeResult(outcome=_PORT_IN_USE)
            return _await_answer(sender, is_tcp, timeout_s)
    except OSError as error:
        return ProbeResult(outcome=_PORT_IN_USE if error.errno == errno.EADDRINUSE else None)


def trace_route(probe: FiveTuple, replies_per_second: float = 10.0) -> list[str | None]:
    """The address of each router on the way, or None for one that does not answer.

    It ends at the destination, or after three silent hops. The last probe reaches the destination,
    so its port should be one on which nothing listens.
    """
    routers: list[str | None] = []
    while len(routers) < MOST_HOPS and routers[-3:] != [None] * 3:
        result = send_probe(probe, len(routers) + 1)
        if result.outcome == _PORT_IN_USE:
            raise OSError(errno.EADDRINUSE, f"source port {probe.src_port} is in use")
        time.sleep(1 / replies_per_second)
        if result.outcome == _ARRIVED:
            break
        routers.append(result.router or None)
    return routers


def _roce_packet(framing: Framing) -> bytes:
    number = _UNKNOWN_QUEUE_PAIR if framing.queue_pair is None else framing.queue_pair
    return _ROCE.pack(_WRITE_ONLY, _DEFAULT_PARTITION, number)


def _await_answer(sender: socket.socket, is_tcp: bool, timeout_s: float) -> ProbeResult:
    waiting = select.poll()
    waiting.register(sender, select.POLLOUT if is_tcp else select.POLLERR)
    if not (events := waiting.poll(1000 * timeout_s)):
        return ProbeResult()
    try:
        _, ((_, _, report),), _, _ = sender.recvmsg(0, 256, socket.MSG_ERRQUEUE)
    except BlockingIOError:
        code = sender.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        has_connected = is_tcp and events[0][1] == select.POLLOUT
        return ProbeResult(
            outcome=_ARRIVED if code == errno.ECONNREFUSED or has_connected else None
        )
    if router := expired_at(report):
        return ProbeResult(outcome=ProbeResult.OUTCOME_EXPIRED, router=router)
    code, *_ = _ERROR.unpack_from(report)
    return ProbeResult(outcome=_ARRIVED if code == errno.ECONNREFUSED else None)


def expired_at(report: bytes) -> str | None:
    """The router's address, if an entry of a socket's error queue says that a TTL ran out."""
    _, origin, kind, router = _ERROR.unpack_from(report)
    return socket.inet_ntoa(router) if (origin, kind) == (_FROM_ICMP, TIME_EXCEEDED) else None

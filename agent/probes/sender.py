"""Asking which router a connection's packets reach, with no raw socket and no privilege.

A probe has the connection's own addresses and ports, so routers hash it as they will hash the
connection. Its TTL runs out at a router, whose ICMP reply Linux puts on the socket's error queue.
A TCP probe is a SYN, so it can be sent only while that connection is not open.
"""

import errno
import select
import socket
import struct
import time
from typing import Literal, NamedTuple

ROCE_PORT = 4791
TIMEOUT_S = 0.5
MOST_HOPS = 16
TIME_EXCEEDED = 11

_IP_RECVERR = 11
_FROM_ICMP = 2
# This is `struct sock_extended_err`, followed by the `sockaddr_in` of the reply's sender.
_ERROR = struct.Struct("=IBB10x4x4s")


class FiveTuple(NamedTuple):
    """What routers hash. The transport is `tcp`, or `roce` for UDP."""

    transport: str
    source: str
    destination: str
    source_port: int
    destination_port: int


class Answer(NamedTuple):
    """What became of a probe. `router` is the address from which one that expired was answered."""

    outcome: Literal["expired", "arrived", "silent", "port_in_use"]
    router: str = ""


def send_probe(probe: FiveTuple, ttl: int, timeout_s: float = TIMEOUT_S) -> Answer:
    """Send one packet, and wait for its answer."""
    is_tcp = probe.transport == "tcp"
    try:
        with socket.socket(type=socket.SOCK_STREAM if is_tcp else socket.SOCK_DGRAM) as sender:
            sender.setblocking(False)
            sender.setsockopt(socket.IPPROTO_IP, socket.IP_TTL, ttl)
            sender.setsockopt(socket.IPPROTO_IP, _IP_RECVERR, 1)
            if is_tcp:
                # The way back from a listener is probed from the port on which it listens.
                sender.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
                sender.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            sender.bind((probe.source, probe.source_port))
            if (
                sender.connect_ex((probe.destination, probe.destination_port))
                == errno.EADDRNOTAVAIL
            ):
                return Answer("port_in_use")
            if not is_tcp:
                sender.send(b"")
            return _await_answer(sender, is_tcp, timeout_s)
    except OSError as error:
        return Answer("port_in_use" if error.errno == errno.EADDRINUSE else "silent")


def trace_route(probe: FiveTuple, replies_per_second: float = 10.0) -> list[str | None]:
    """The address of each router on the way, or None for one that does not answer.

    It ends at the destination, or after three silent hops. The last probe reaches the destination,
    so its port should be one on which nothing listens.
    """
    routers: list[str | None] = []
    while len(routers) < MOST_HOPS and routers[-3:] != [None] * 3:
        outcome, router = send_probe(probe, len(routers) + 1)
        if outcome == "port_in_use":
            raise OSError(errno.EADDRINUSE, f"source port {probe.source_port} is in use")
        time.sleep(1 / replies_per_second)
        if outcome == "arrived":
            break
        routers.append(router or None)
    return routers


def _await_answer(sender: socket.socket, is_tcp: bool, timeout_s: float) -> Answer:
    waiting = select.poll()
    waiting.register(sender, select.POLLOUT if is_tcp else select.POLLERR)
    if not waiting.poll(1000 * timeout_s):
        return Answer("silent")
    try:
        _, ((_, _, report),), _, _ = sender.recvmsg(0, 256, socket.MSG_ERRQUEUE)
    except BlockingIOError:
        code = sender.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        was_refused = code == errno.ECONNREFUSED
        return Answer("arrived" if was_refused or _is_connected(sender) else "silent")
    code, origin, kind, router = _ERROR.unpack_from(report)
    if (origin, kind) == (_FROM_ICMP, TIME_EXCEEDED):
        return Answer("expired", socket.inet_ntoa(router))
    return Answer("arrived" if code == errno.ECONNREFUSED else "silent")


def _is_connected(sender: socket.socket) -> bool:
    try:
        sender.getpeername()
    except OSError:
        return False
    return True

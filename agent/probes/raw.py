"""Probing a TCP connection that is open, which takes a raw socket, and so CAP_NET_RAW.

The probe is a bare acknowledgement with the connection's addresses and ports. Its checksum is left
at zero: routers do not look at it, and a host that the probe reached would drop it unread. Its
sequence number is random, so this host's TCP takes the router's reply for a stale one.
"""

import secrets
import select
import socket
import struct
import time
from contextlib import suppress
from functools import partial

from hocket.agent.probes.sender import TIME_EXCEEDED, TIMEOUT_S
from hocket.proto.five_tuple import FiveTuple
from hocket.proto.v1.probe_pb2 import ProbeResult

# An ICMP error quotes the IP header and at least this much: both ports and the sequence number.
_QUOTED = struct.Struct("!HHI")
# The rest is the acknowledged number, the length and the ACK flag, the window and the checksum.
_REST_OF_HEADER = struct.pack("!IBBHHH", 0, 5 << 4, 0x10, 0, 0, 0)
_ICMP_HEADER_BYTES = 8
_REPLY_BYTES = 256

_raw_socket = partial(socket.socket, type=socket.SOCK_RAW | socket.SOCK_NONBLOCK)


def has_raw_sockets() -> bool:
    with suppress(OSError), _raw_socket(proto=socket.IPPROTO_ICMP):
        return True
    return False


def send_raw_probe(probe: FiveTuple, ttl: int, timeout_s: float = TIMEOUT_S) -> ProbeResult:
    """Send one segment, and wait for the router at which it expires."""
    quoted = _QUOTED.pack(probe.src_port, probe.dst_port, secrets.randbits(32))
    give_up_at = time.monotonic() + timeout_s
    with suppress(OSError), _raw_socket(proto=socket.IPPROTO_ICMP) as replies:
        replies.bind((probe.src_address, 0))
        # This one is given a copy of all incoming TCP, so it is closed at once.
        with _raw_socket(proto=socket.IPPROTO_TCP) as sender:
            sender.bind((probe.src_address, 0))
            sender.setsockopt(socket.IPPROTO_IP, socket.IP_TTL, ttl)
            sender.sendto(quoted + _REST_OF_HEADER, (probe.dst_address, 0))
        waiting = select.poll()
        waiting.register(replies, select.POLLIN)
        while (left_s := give_up_at - time.monotonic()) > 0 and waiting.poll(1000 * left_s):
            packet, (router, _) = replies.recvfrom(_REPLY_BYTES)
            message = _payload(packet)
            is_ours = _payload(message[_ICMP_HEADER_BYTES:]).startswith(quoted)
            if is_ours and message[0] == TIME_EXCEEDED:
                return ProbeResult(outcome=ProbeResult.OUTCOME_EXPIRED, router=router)
    return ProbeResult()


def _payload(packet: bytes) -> bytes:
    """What follows an IPv4 header, whose length is in its first byte."""
    return packet[4 * (packet[0] & 0x0F) :] if packet else b""

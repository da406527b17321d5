"""Asking who has an address, in a way that teaches nobody anything.

A question has no sender's address, as in RFC 5227, so no neighbour table changes. Its answer is
sent to a MAC address of Hocket's own, so the rule that catches it matches nothing else.
"""

import struct
from ipaddress import IPv4Address

from hocket.controller.forwarding.openflow.rules import ARP, IPV4, Priority, RuleKey

ASKING_MAC = "02:68:6f:63:6b:74"
ANSWERS = RuleKey.of(Priority.HOST, eth_type=ARP, eth_dst=ASKING_MAC)

_FRAME = struct.Struct("!6s6sHHHBBH6s4s6s4s")
_ETHERNET, _REQUEST, _REPLY = 1, 1, 2
_SHORTEST_FRAME = 60
_ASKER = bytes.fromhex(ASKING_MAC.replace(":", ""))


def question(address: str) -> bytes:
    header = b"\xff" * 6, _ASKER, ARP, _ETHERNET, IPV4, 6, 4, _REQUEST
    frame = _FRAME.pack(*header, _ASKER, bytes(4), bytes(6), IPv4Address(address).packed)
    return frame.ljust(_SHORTEST_FRAME, b"\0")


def answer_in(frame: bytes) -> tuple[str, bytes] | None:
    """The address that a frame answers for, and its MAC address."""
    if len(frame) < _FRAME.size:
        return None
    to, _, kind, *_, operation, mac, address, _, _ = _FRAME.unpack_from(frame)
    is_answer = (to, kind, operation) == (_ASKER, ARP, _REPLY)
    return (str(IPv4Address(address)), mac) if is_answer else None

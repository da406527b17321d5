"""Asking who has an address, in a way that teaches nobody anything.

A question has no sender's address, as in RFC 5227, so no neighbour table changes. Its answer is
sent to a MAC address of Hocket's own, so the rule that catches it matches nothing else.
Each switch asks from another, or else the switch that answers would catch its own answer.
"""

import struct
from ipaddress import IPv4Address
from zlib import crc32

from hocket.controller.forwarding.openflow.rules import (
    ARP,
    CONTROLLER_PORT,
    IPV4,
    Priority,
    RuleKey,
    Table,
    output,
)

_FRAME = struct.Struct("!6s6sHHHBBH6s4s6s4s")
_ETHERNET, _REQUEST, _REPLY = 1, 1, 2
_SHORTEST_FRAME = 60
_OUR_MACS = b"\x02\x68"


def asking_mac(dpid: int) -> bytes:
    return _OUR_MACS + crc32(dpid.to_bytes(8, "big")).to_bytes(4, "big")


def catching_rule(dpid: int, priority: int = Priority.HOST) -> Table:
    """The rule that brings the answers to one switch's questions to the controller."""
    key = RuleKey.of(priority, eth_type=ARP, eth_dst=asking_mac(dpid).hex(":"))
    return {key: output(CONTROLLER_PORT)}


def question(dpid: int, address: str) -> bytes:
    asker = asking_mac(dpid)
    header = b"\xff" * 6, asker, ARP, _ETHERNET, IPV4, 6, 4, _REQUEST
    frame = _FRAME.pack(*header, asker, bytes(4), bytes(6), IPv4Address(address).packed)
    return frame.ljust(_SHORTEST_FRAME, b"\0")


def answer_in(frame: bytes) -> tuple[str, bytes] | None:
    """The address that a frame answers for, and its MAC address."""
    if len(frame) < _FRAME.size:
        return None
    to, _, kind, *_, operation, mac, address, _, _ = _FRAME.unpack_from(frame)
    is_answer = (to[:2], kind, operation) == (_OUR_MACS, ARP, _REPLY)
    return (str(IPv4Address(address)), mac) if is_answer else None

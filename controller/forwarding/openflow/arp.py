"""Asking who has an address, in a way that teaches nobody anything.

A question has no sender's address, as in RFC 5227, so no neighbour table changes. Its answer is
sent to a MAC address of Hocket's own, so the rule that catches it matches nothing else.
Each switch asks from another, or else the switch that answers would catch its own answer.
"""

from functools import lru_cache
from zlib import crc32

from os_ken.lib.packet import arp, packet

from hocket.controller.forwarding.openflow.codec import CACHED_FRAMES, ethernet_frame
from hocket.controller.forwarding.openflow.rules import (
    ARP,
    CONTROLLER_PORT,
    Priority,
    RuleKey,
    Table,
    output,
)

_ARP_BYTES = 42
_OUR_MACS = b"\x02\x68"


def asking_mac(dpid: int) -> str:
    return (_OUR_MACS + crc32(dpid.to_bytes(8, "big")).to_bytes(4, "big")).hex(":")


def catching_rule(dpid: int, priority: int = Priority.HOST) -> Table:
    """The rule that brings the answers to one switch's questions to the controller."""
    key = RuleKey.of(priority, eth_type=ARP, eth_dst=asking_mac(dpid))
    return {key: output(CONTROLLER_PORT)}


@lru_cache(CACHED_FRAMES)
def question(dpid: int, address: str) -> bytes:
    asked = arp.arp_ip(arp.ARP_REQUEST, asking_mac(dpid), "0.0.0.0", "00:00:00:00:00:00", address)
    return ethernet_frame("ff:ff:ff:ff:ff:ff", asking_mac(dpid), ARP, asked)


def answer_in(frame: bytes) -> tuple[str, bytes] | None:
    """The address that a frame answers for, and its MAC address."""
    is_for_us = frame.startswith(_OUR_MACS) and frame[12:14] == ARP.to_bytes(2, "big")
    return _answer_in(frame[:_ARP_BYTES]) if is_for_us else None


@lru_cache(CACHED_FRAMES)
def _answer_in(frame: bytes) -> tuple[str, bytes] | None:
    """os-ken takes 30 µs for a frame, and each neighbour gives the same answer every second."""
    said = packet.Packet(frame).get_protocol(arp.arp)
    is_answer = said is not None and said.opcode == arp.ARP_REPLY
    return (said.src_ip, bytes.fromhex(said.src_mac.replace(":", ""))) if is_answer else None

"""Rules as OpenFlow 1.3 messages and back.

os-ken takes 60 µs for a rule, so the messages that come by the thousand are put together from
pieces that it has encoded once. A change carries its own transaction id, which lets every switch
be sent the same bytes.
"""

import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from os_ken.lib.packet.ethernet import ethernet
from os_ken.lib.packet.packet import Packet
from os_ken.ofproto import nicira_ext, ofproto_common
from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as messages
from os_ken.ofproto.ofproto_protocol import ProtocolDesc

from hocket.controller.forwarding.openflow.matches import MalformedError, decode_match, encode_match
from hocket.controller.forwarding.openflow.rules import (
    DROP,
    ROUTES,
    UNKNOWN,
    Action,
    RuleKey,
    output,
)

DATAPATH = ProtocolDesc(ofp.OFP_VERSION)
HEADER = struct.Struct(ofp.OFP_HEADER_PACK_STR)
COOKIE = int.from_bytes(b"hocket\0\1", "big")
GROUP_IDS = range(0x48000000, 0x49000000)
CACHED_FRAMES = 1 << 16
"""Each probe is sent again every second, so it is built once."""

REQUEST_XIDS = range(1, GROUP_IDS.start)
"""The transaction ids that no change has: a group's is its number, and a rule's lies above."""

_FIRST_RULE_XID = 1 << 31
_ALL_BITS = 2**64 - 1
_GROUP_TYPES = {"hash": ofp.OFPGT_SELECT, "first": ofp.OFPGT_FF}
_FLOW_MOD = struct.Struct(ofp.OFP_FLOW_MOD_PACK_STR0)
_FLOW_STATS = struct.Struct(ofp.OFP_FLOW_STATS_0_PACK_STR)
_FLOW_REMOVED = struct.Struct(ofp.OFP_FLOW_REMOVED_PACK_STR0)
_GROUP_MOD = struct.Struct(ofp.OFP_GROUP_MOD_PACK_STR)
# The type, length, maker, subtype, algorithm, fields, basis, kind of member and count of members.
_BUNDLE = struct.Struct("!HHIHHHHIH10x")
_SYMMETRIC_L3L4_UDP = 3
_BUNDLE_KIND = (
    ofproto_common.NX_EXPERIMENTER_ID,
    nicira_ext.NXAST_BUNDLE,
    nicira_ext.NX_BD_ALG_HRW,
    _SYMMETRIC_L3L4_UDP,
)
_PORT_MEMBERS = 2
_SET_FIELD = ofp.OFPAT_SET_FIELD.to_bytes(2, "big")
_ETH_SRC, _ETH_DST = (each.to_bytes(4, "big") for each in (ofp.OXM_OF_ETH_SRC, ofp.OXM_OF_ETH_DST))
# Switches of a tier hold mostly the same rules, so each is encoded and decoded once.
_CACHED_RULES = 1 << 16
# Every pin is read again at each audit.
_CACHED_READINGS = 1 << 18


class Bundle(NamedTuple):
    """Open vSwitch's own way to hash over live ports. Unlike its groups, it reads UDP's ports."""

    ports: tuple[int, ...]
    basis: int


class NextHop(NamedTuple):
    """A fast-failover group that routes by its first port.

    Its other buckets hand the packet, unchanged, to the switch's own routing. A bucket must watch
    some port, so there is one for each other port that the routing could use.
    """

    ports: tuple[int, ...]
    src_mac: bytes
    dst_mac: bytes


Group = Action | NextHop
Target = Action | Bundle | int
"""What a rule does on the wire. A number refers to a group."""


def encode(message: Any) -> bytes:
    message.serialize()
    return bytes(message.buf)


def decode(frame: bytes) -> Any:
    """Not for a hello, flow or group dump: a zero length in one loops os-ken's parser for ever."""
    try:
        return messages.msg_parser(DATAPATH, *HEADER.unpack_from(frame), frame)
    except Exception as error:
        raise MalformedError(f"a malformed message of type {frame[1]}") from error


def xid_of(key: RuleKey) -> int:
    return _FIRST_RULE_XID + key.serial % _FIRST_RULE_XID


@lru_cache(_CACHED_RULES)
def add_rule(key: RuleKey, target: Target, lease_s: int = 0) -> bytes:
    """With a lease, the switch itself removes the rule that long after it was last written."""
    return _flow_mod(key, ofp.OFPFC_ADD, 0, ofp.OFPFF_SEND_FLOW_REM, _instructions(target), lease_s)


def delete_rule(key: RuleKey) -> bytes:
    return _flow_mod(key, ofp.OFPFC_DELETE_STRICT, _ALL_BITS, 0, b"")


def _frame(kind: int, xid: int, body: bytes) -> bytes:
    return HEADER.pack(ofp.OFP_VERSION, kind, HEADER.size + len(body), xid) + body


def _flow_mod(
    key: RuleKey, command: int, mask: int, flags: int, instructions: bytes, lease_s: int = 0
) -> bytes:
    anywhere = ofp.OFP_NO_BUFFER, ofp.OFPP_ANY, ofp.OFPG_ANY
    fixed = _FLOW_MOD.pack(COOKIE, mask, 0, command, 0, lease_s, key.priority, *anywhere, flags)
    return _frame(ofp.OFPT_FLOW_MOD, xid_of(key), fixed + encode_match(key.match) + instructions)


def _serialized(part: Any) -> bytes:
    encoded = bytearray()
    part.serialize(encoded, 0)
    return bytes(encoded)


@lru_cache(4096)
def _instructions(target: Target) -> bytes:
    if isinstance(target, Bundle):
        count = len(target.ports)
        members = struct.pack(f"!{count}H{-2 * count % 8}x", *target.ports)
        size, kind = _BUNDLE.size + len(members), ofp.OFPAT_EXPERIMENTER
        actions = _BUNDLE.pack(kind, size, *_BUNDLE_KIND, target.basis, _PORT_MEMBERS, count)
        actions += members
    elif isinstance(target, int):
        actions = _serialized(messages.OFPActionGroup(target))
    elif target.ports:
        actions = _serialized(messages.OFPActionOutput(target.ports[0], ofp.OFPCML_NO_BUFFER))
    else:
        return b""
    size = ofp.OFP_INSTRUCTION_ACTIONS_SIZE + len(actions)
    return (
        struct.pack(ofp.OFP_INSTRUCTION_ACTIONS_PACK_STR, ofp.OFPIT_APPLY_ACTIONS, size) + actions
    )


def add_group(number: int, group: Group, hashes_watch_ports: bool = True) -> bytes:
    if isinstance(group, NextHop):
        kind, buckets = ofp.OFPGT_FF, _routing_buckets(group)
    else:
        watches = hashes_watch_ports or group.choose != "hash"
        kind, buckets = _GROUP_TYPES[group.choose], _buckets(group, watches)
    fixed = _GROUP_MOD.pack(ofp.OFPGC_ADD, kind, number)
    return _frame(ofp.OFPT_GROUP_MOD, number, fixed + buckets)


def delete_group(number: int) -> bytes:
    return _frame(ofp.OFPT_GROUP_MOD, number, _GROUP_MOD.pack(ofp.OFPGC_DELETE, 0, number))


@lru_cache(1024)
def _buckets(action: Action, watches: bool) -> bytes:
    weight = int(action.choose == "hash")
    return b"".join(_bucket(weight, p if watches else ofp.OFPP_ANY, p) for p in action.ports)


@lru_cache(4096)
def _bucket(weight: int, watched: int, port: int) -> bytes:
    actions = [messages.OFPActionOutput(port)]
    return _serialized(messages.OFPBucket(weight, watched, actions=actions))


def _routing_buckets(group: NextHop) -> bytes:
    port, *others = group.ports
    actions = [
        messages.OFPActionSetField(eth_src=group.src_mac.hex(":")),
        messages.OFPActionSetField(eth_dst=group.dst_mac.hex(":")),
        messages.OFPActionDecNwTtl(),
        messages.OFPActionOutput(port),
    ]
    fall_through = (_bucket(0, other, ofp.OFPP_NORMAL) for other in others)
    return _serialized(messages.OFPBucket(0, port, actions=actions)) + b"".join(fall_through)


def ethernet_frame(dst_mac: str, src_mac: str, ethertype: int, *layers: object) -> bytes:
    frame = Packet(protocols=[ethernet(dst_mac, src_mac, ethertype), *layers])
    frame.serialize()
    return bytes(frame.data)


def packet_out(port: int, packet: bytes, in_port: int = ofp.OFPP_CONTROLLER) -> bytes:
    return _packet_out_header(port, len(packet), in_port) + packet


@lru_cache(4096)
def _packet_out_header(port: int, size: int, in_port: int) -> bytes:
    actions = [messages.OFPActionOutput(port)]
    unbuffered = ofp.OFP_NO_BUFFER, in_port
    return encode(messages.OFPPacketOut(DATAPATH, *unbuffered, actions, bytes(size)))[:-size]


def packet_in(frame: bytes) -> tuple[int, bytes]:
    """The port that a packet came in at, and the packet."""
    match, end = decode_match(frame, ofp.OFP_PACKET_IN_SIZE - ofp.OFP_MATCH_SIZE)
    port = dict(match).get("in_port")
    return port if isinstance(port, int) else 0, frame[end + 2 :]


def removed_rule(frame: bytes) -> RuleKey:
    match, _ = decode_match(frame, HEADER.size + _FLOW_REMOVED.size)
    return RuleKey(_FLOW_REMOVED.unpack_from(frame, HEADER.size)[1], match)


def port_entries(page: bytes, layout: str) -> Iterator[tuple[Any, ...]]:
    """The fields of each port, in one page of a dump whose entries have this layout."""
    try:
        return struct.iter_unpack(layout, page[ofp.OFP_MULTIPART_REPLY_SIZE :])
    except struct.error as error:
        raise MalformedError("a malformed list of ports") from error


def describe_error(frame: bytes) -> str:
    error = decode(frame)
    if error.type == ofp.OFPET_EXPERIMENTER:
        return "an error of the switch maker's own"
    if (error.type, error.code) == (ofp.OFPET_FLOW_MOD_FAILED, ofp.OFPFMFC_TABLE_FULL):
        return "its table is full"
    return str(ofp.ofp_error_code_to_str(error.type, error.code))


def flow_entries(page: bytes) -> Iterator[tuple[RuleKey, Target, bool, int]]:
    """Each rule in one page of a dump: its key and target, whether it is ours, and its bytes."""
    for entry in pieces(page, ofp.OFP_MULTIPART_REPLY_SIZE, 0, ofp.OFP_FLOW_STATS_SIZE):
        _, _, _, _, priority, _, _, _, cookie, _, bytes_seen = _FLOW_STATS.unpack_from(entry)
        key, target = _decode_rule(priority, entry[_FLOW_STATS.size :])
        yield key, target, cookie == COOKIE, bytes_seen


@lru_cache(_CACHED_READINGS)
def _decode_rule(priority: int, body: bytes) -> tuple[RuleKey, Target]:
    match, end = decode_match(body)
    return RuleKey(priority, match), _decode_instructions(body[end:])


@lru_cache(4096)
def _decode_instructions(instructions: bytes) -> Target:
    actions: list[bytes] = []
    for instruction in pieces(instructions, 0, 2, 8):
        if int.from_bytes(instruction[:2], "big") != ofp.OFPIT_APPLY_ACTIONS:
            return UNKNOWN
        actions += pieces(instruction, ofp.OFP_INSTRUCTION_ACTIONS_SIZE, 2, 8)
    return _target_of(actions)


def group_entries(page: bytes) -> Iterator[tuple[int, Group]]:
    """The groups in one page of a dump, by number."""
    for entry in pieces(page, ofp.OFP_MULTIPART_REPLY_SIZE, 0, ofp.OFP_GROUP_DESC_STATS_SIZE):
        yield _decode_group(entry)


@lru_cache(4096)
def _decode_group(entry: bytes) -> tuple[int, Group]:
    _, kind, number = struct.unpack_from(ofp.OFP_GROUP_DESC_STATS_PACK_STR, entry)
    hashes = kind == ofp.OFPGT_SELECT
    buckets = []
    for bucket in pieces(entry, ofp.OFP_GROUP_DESC_STATS_SIZE, 0, ofp.OFP_BUCKET_SIZE):
        _, weight, watched, _ = struct.unpack_from(ofp.OFP_BUCKET_PACK_STR, bucket)
        buckets.append((weight, watched, list(pieces(bucket, ofp.OFP_BUCKET_SIZE, 2, 8))))
    if buckets and _target_of(buckets[0][2]) is ROUTES:
        return number, _next_hop_of(buckets) if kind == ofp.OFPGT_FF else ROUTES
    ports = []
    for weight, watched, actions in buckets:
        target = _target_of(actions)
        port = target.ports[0] if isinstance(target, Action) and target.ports else None
        # Some switches read a select group's watched port back as ANY.
        is_watched = watched == port or (hashes and watched == ofp.OFPP_ANY)
        if port is None or not is_watched or (hashes and weight != 1):
            return number, UNKNOWN
        ports.append(port)
    known = kind in _GROUP_TYPES.values()
    return number, Action("hash" if hashes else "first", tuple(ports)) if known else UNKNOWN


def _next_hop_of(buckets: list[tuple[int, int, list[bytes]]]) -> Group:
    (_, port, actions), *others = buckets
    macs = {each[4:8]: each[8:14] for each in actions if each.startswith(_SET_FIELD)}
    src_mac, dst_mac = macs.get(_ETH_SRC), macs.get(_ETH_DST)
    falls_through = all(_target_of(each) is output(ofp.OFPP_NORMAL) for _, _, each in others)
    if src_mac and dst_mac and falls_through and _target_of(actions[3:]) is output(port):
        return NextHop(tuple(watched for _, watched, _ in buckets), src_mac, dst_mac)
    return ROUTES


def _target_of(actions: list[bytes]) -> Target:
    if any(int.from_bytes(each[:2], "big") == ofp.OFPAT_DEC_NW_TTL for each in actions):
        return ROUTES
    if len(actions) != 1:
        return UNKNOWN if actions else DROP
    kind, _, argument = struct.unpack_from("!HHI", actions[0])
    if kind == ofp.OFPAT_GROUP:
        return int(argument)
    if kind == ofp.OFPAT_EXPERIMENTER and len(actions[0]) >= _BUNDLE.size:
        _, _, *its_kind, basis, _, count = _BUNDLE.unpack_from(actions[0])
        if tuple(its_kind) == _BUNDLE_KIND and len(actions[0]) >= _BUNDLE.size + 2 * count:
            return Bundle(struct.unpack_from(f"!{count}H", actions[0], _BUNDLE.size), basis)
    return output(argument) if kind == ofp.OFPAT_OUTPUT else UNKNOWN


def pieces(data: bytes, start: int, length_at: int, shortest: int) -> Iterator[bytes]:
    """Split a list of items that each carry their own length."""
    while start < len(data):
        length = int.from_bytes(data[start + length_at : start + length_at + 2], "big")
        if length < shortest or start + length > len(data):
            raise MalformedError(f"a dump with an item of length {length}")
        yield data[start : start + length]
        start += length

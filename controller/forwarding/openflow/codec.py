"""Rules as OpenFlow 1.3 messages and back, through os-ken."""

import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as messages
from os_ken.ofproto.ofproto_protocol import ProtocolDesc

from hocket.controller.forwarding.openflow.rules import DROP, UNKNOWN, Action, RuleKey, output

DATAPATH = ProtocolDesc(ofp.OFP_VERSION)
HEADER = struct.Struct(ofp.OFP_HEADER_PACK_STR)
COOKIE = int.from_bytes(b"hocket\0\1", "big")
GROUP_IDS = range(0x48000000, 0x49000000)

_ALL_BITS = 2**64 - 1
_GROUP_TYPES = {"hash": ofp.OFPGT_SELECT, "first": ofp.OFPGT_FF}
_FLOW_STATS = struct.Struct(ofp.OFP_FLOW_STATS_0_PACK_STR)
# Switches of a tier hold mostly the same rules, so each is encoded and decoded once.
_CACHED_RULES = 1 << 15


class MalformedError(ConnectionError):
    """The peer sent something that is not OpenFlow 1.3."""


class GroupId(NamedTuple):
    """A rule's action, where that is a reference to a group."""

    number: int


class FlowEntry(NamedTuple):
    key: RuleKey
    target: Action | GroupId
    is_ours: bool
    bytes_seen: int


def encode(message: Any) -> bytes:
    message.serialize()
    return bytes(message.buf)


def decode(frame: bytes) -> Any:
    """Not for a hello, flow or group dump: a zero length in one loops os-ken's parser for ever."""
    try:
        return messages.msg_parser(DATAPATH, *HEADER.unpack_from(frame), frame)
    except Exception as error:
        raise MalformedError(f"a malformed message of type {frame[1]}") from error


@lru_cache(_CACHED_RULES)
def add_rule(key: RuleKey, target: Action | GroupId) -> bytes:
    if isinstance(target, GroupId):
        actions = [messages.OFPActionGroup(target.number)]
    else:
        actions = [messages.OFPActionOutput(port, ofp.OFPCML_NO_BUFFER) for port in target.ports]
    apply = [messages.OFPInstructionActions(ofp.OFPIT_APPLY_ACTIONS, actions)] if actions else []
    return _flow_mod(key, ofp.OFPFC_ADD, flags=ofp.OFPFF_SEND_FLOW_REM, instructions=apply)


def delete_rule(key: RuleKey) -> bytes:
    anywhere = {"out_port": ofp.OFPP_ANY, "out_group": ofp.OFPG_ANY}
    return _flow_mod(key, ofp.OFPFC_DELETE_STRICT, cookie_mask=_ALL_BITS, **anywhere)


def _flow_mod(key: RuleKey, command: int, **fields: Any) -> bytes:
    match = messages.OFPMatch(**dict(key.match))
    return encode(
        messages.OFPFlowMod(
            DATAPATH, cookie=COOKIE, command=command, priority=key.priority, match=match, **fields
        )
    )


@lru_cache(1024)
def add_group(number: int, action: Action) -> bytes:
    weight = int(action.choose == "hash")
    buckets = [
        messages.OFPBucket(weight, port, actions=[messages.OFPActionOutput(port)])
        for port in action.ports
    ]
    kind = _GROUP_TYPES[action.choose]
    return encode(messages.OFPGroupMod(DATAPATH, ofp.OFPGC_ADD, kind, number, buckets))


def delete_group(number: int) -> bytes:
    return encode(messages.OFPGroupMod(DATAPATH, ofp.OFPGC_DELETE, group_id=number))


def key_of(message: Any) -> RuleKey:
    return RuleKey.of(message.priority, **dict(message.match.items()))


def describe_error(frame: bytes) -> str:
    error = decode(frame)
    if error.type == ofp.OFPET_EXPERIMENTER:
        return "an error of the switch maker's own"
    if (error.type, error.code) == (ofp.OFPET_FLOW_MOD_FAILED, ofp.OFPFMFC_TABLE_FULL):
        return "its table is full"
    return str(ofp.ofp_error_code_to_str(error.type, error.code))


def flow_entries(page: bytes) -> Iterator[FlowEntry]:
    """The rules in one page of a dump of table 0."""
    for entry in _pieces(page, ofp.OFP_MULTIPART_REPLY_SIZE, 0, ofp.OFP_FLOW_STATS_SIZE):
        _, _, _, _, priority, _, _, _, cookie, _, bytes_seen = _FLOW_STATS.unpack_from(entry)
        key, target = _decode_rule(priority, entry[_FLOW_STATS.size :])
        yield FlowEntry(key, target, cookie == COOKIE, bytes_seen)


@lru_cache(_CACHED_RULES)
def _decode_rule(priority: int, body: bytes) -> tuple[RuleKey, Action | GroupId]:
    try:
        match = messages.OFPMatch.parser(body, 0)
        key = RuleKey.of(priority, **dict(match.items()))
    except Exception as error:
        raise MalformedError("a malformed match") from error
    actions: list[bytes] = []
    for instruction in _pieces(body, (match.length + 7) // 8 * 8, 2, 8):
        if int.from_bytes(instruction[:2], "big") != ofp.OFPIT_APPLY_ACTIONS:
            return key, UNKNOWN
        actions += _pieces(instruction, ofp.OFP_INSTRUCTION_ACTIONS_SIZE, 2, 8)
    return key, _target_of(actions)


def group_entries(page: bytes) -> Iterator[tuple[int, Action]]:
    """The groups in one page of a dump, by number."""
    for entry in _pieces(page, ofp.OFP_MULTIPART_REPLY_SIZE, 0, ofp.OFP_GROUP_DESC_STATS_SIZE):
        yield _decode_group(entry)


@lru_cache(1024)
def _decode_group(entry: bytes) -> tuple[int, Action]:
    _, kind, number = struct.unpack_from(ofp.OFP_GROUP_DESC_STATS_PACK_STR, entry)
    hashes = kind == ofp.OFPGT_SELECT
    ports = []
    for bucket in _pieces(entry, ofp.OFP_GROUP_DESC_STATS_SIZE, 0, ofp.OFP_BUCKET_SIZE):
        _, weight, watched, _ = struct.unpack_from(ofp.OFP_BUCKET_PACK_STR, bucket)
        target = _target_of(list(_pieces(bucket, ofp.OFP_BUCKET_SIZE, 2, 8)))
        if target != output(watched) or (hashes and weight != 1):
            return number, UNKNOWN
        ports.append(watched)
    known = kind in _GROUP_TYPES.values()
    return number, Action("hash" if hashes else "first", tuple(ports)) if known else UNKNOWN


def _target_of(actions: list[bytes]) -> Action | GroupId:
    if len(actions) != 1:
        return UNKNOWN if actions else DROP
    kind, _, argument = struct.unpack_from("!HHI", actions[0])
    if kind == ofp.OFPAT_GROUP:
        return GroupId(argument)
    return output(argument) if kind == ofp.OFPAT_OUTPUT else UNKNOWN


def _pieces(data: bytes, start: int, length_at: int, shortest: int) -> Iterator[bytes]:
    """Split a list of items that each carry their own length."""
    while start < len(data):
        length = int.from_bytes(data[start + length_at : start + length_at + 2], "big")
        if length < shortest or start + length > len(data):
            raise MalformedError(f"a dump with an item of length {length}")
        yield data[start : start + length]
        start += length

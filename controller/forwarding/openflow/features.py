"""What a switch says that it can do, and whether that is enough. What it does not say is None."""

import struct
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import NamedTuple

from os_ken.ofproto import ofproto_v1_3 as ofp

from hocket.controller.forwarding.openflow.codec import pieces
from hocket.controller.forwarding.openflow.matches import MalformedError
from hocket.controller.forwarding.openflow.rules import Action, Table

_FIELD_NAMES = {field.oxm_type: field.name for field in ofp.oxm_types if field.oxm_type < 1 << 23}
_EXPERIMENTER_CLASS = 0xFFFF
_PROPERTY = struct.Struct("!HH")
_GROUP_NAMES = {ofp.OFPGT_SELECT: "select", ofp.OFPGT_FF: "fast-failover"}
_ACTION_NAMES = {
    ofp.OFPAT_OUTPUT: "output",
    ofp.OFPAT_GROUP: "use a group",
    ofp.OFPAT_SET_FIELD: "set a MAC address",
    ofp.OFPAT_DEC_NW_TTL: "decrement the TTL",
}


class Make(NamedTuple):
    """How a switch describes itself."""

    hardware: str = ""
    software: str = ""
    name: str = ""

    @property
    def is_open_vswitch(self) -> bool:
        return self.hardware.startswith("Open vSwitch")


@dataclass(frozen=True)
class TableFeatures:
    """The features of table 0, which holds all of Hocket's rules."""

    most_rules: int | None = None
    instructions: frozenset[int] | None = None
    actions: frozenset[int] | None = None
    fields: frozenset[str] | None = None
    masked_fields: frozenset[str] | None = None


class GroupFeatures(NamedTuple):
    """The features of one type of group."""

    most_groups: int
    actions: frozenset[int]


@dataclass(frozen=True)
class GroupLimits:
    """What trial groups have shown, since OpenFlow 1.3 has no field for it."""

    most_buckets: int | None = None
    hashes_watch_ports: bool = True

    def fit(self, action: Action) -> Action:
        """Shorten a list of buckets. A hash keeps every port, with an equal share for each."""
        if self.most_buckets is None or len(action.ports) <= self.most_buckets:
            return action
        if action.choose != "hash":
            return Action(action.choose, action.ports[: self.most_buckets])
        ports = list(dict.fromkeys(action.ports))
        run = len(list(takewhile(ports[0].__eq__, action.ports)))
        run = max(1, min(run, self.most_buckets // len(ports)))
        return Action("hash", tuple(port for port in ports for _ in range(run)))


@dataclass(frozen=True)
class Needs:
    """What one switch must be able to do. `sample` is the widest group that it will be given."""

    rules: int
    fields: frozenset[str]
    masked_fields: frozenset[str]
    groups: dict[int, int]
    """How many it needs at least, by type."""
    bucket_actions: frozenset[int] = frozenset({ofp.OFPAT_OUTPUT})
    sample: Action | None = None

    @classmethod
    def of(cls, table: Table) -> "Needs":
        """The needs of a table, and of the pins that may join it."""
        matched = {(name, isinstance(value, tuple)) for key in table for name, value in key.match}
        actions = set(table.values())
        hashes = {Action("hash", each.ports) for each in actions if each.choose.startswith("hash")}
        failovers = Counter(each.choose for each in actions)["first"]
        groups = {ofp.OFPGT_SELECT: len(hashes), ofp.OFPGT_FF: max(1, failovers)}
        return cls(
            len(table),
            frozenset({"eth_type", "ipv4_src", "ipv4_dst", *(name for name, _ in matched)}),
            frozenset(name for name, masked in matched if masked),
            groups if hashes else {},
            sample=max(
                hashes, key=lambda each: (len(each.ports), len({*each.ports})), default=None
            ),
        )


def shortfalls(
    needs: Needs, table: TableFeatures, groups: dict[int, GroupFeatures] | None
) -> Iterator[str]:
    """Say each way in which a switch falls short, by its own account."""
    if table.instructions is not None and ofp.OFPIT_APPLY_ACTIONS not in table.instructions:
        yield "its table 0 cannot apply actions"
    elif table.actions is not None:
        wanted = {ofp.OFPAT_OUTPUT, ofp.OFPAT_GROUP} if needs.groups else {ofp.OFPAT_OUTPUT}
        if lacking := wanted - table.actions:
            yield f"its table 0 cannot {_actions(lacking)}"
    if table.fields is not None and table.masked_fields is not None:
        if unmatched := needs.fields - table.fields:
            yield f"its table 0 cannot match {', '.join(sorted(unmatched))}"
        if unmasked := needs.masked_fields - table.masked_fields - unmatched:
            yield f"its table 0 cannot mask {', '.join(sorted(unmasked))}"
    if table.most_rules is not None and table.most_rules < needs.rules:
        yield f"its table 0 holds {table.most_rules:,} rules, and needs {needs.rules:,}"
    for kind, count in needs.groups.items() if groups is not None else ():
        name, offered = _GROUP_NAMES[kind], (groups or {}).get(kind)
        if offered is None:
            yield f"it has no {name} groups"
        elif offered.most_groups < count:
            yield f"it holds {offered.most_groups:,} {name} groups, and needs {count:,}"
        elif lacking := set(needs.bucket_actions - offered.actions):
            yield f"its {name} groups cannot {_actions(lacking)}"


def _actions(kinds: Iterable[int]) -> str:
    return " or ".join(_ACTION_NAMES[kind] for kind in sorted(kinds))


def decode_make(pages: Sequence[bytes]) -> Make:
    body = pages[0][ofp.OFP_MULTIPART_REPLY_SIZE :] if pages else b""
    body = body[: ofp.OFP_DESC_SIZE].ljust(ofp.OFP_DESC_SIZE, b"\0")
    _, hardware, software, _, name = struct.unpack(ofp.OFP_DESC_PACK_STR, body)
    return Make(*map(text_of, (hardware, software, name)))


def text_of(padded: bytes) -> str:
    text = padded.partition(b"\0")[0].decode(errors="replace")
    return "".join(filter(str.isprintable, text))


def decode_group_features(pages: Sequence[bytes]) -> dict[int, GroupFeatures] | None:
    start = ofp.OFP_MULTIPART_REPLY_SIZE
    if not pages or len(pages[0]) < start + ofp.OFP_GROUP_FEATURES_SIZE:
        return None
    types, _, *by_type = struct.unpack_from(ofp.OFP_GROUP_FEATURES_PACK_STR, pages[0], start)
    return {
        kind: GroupFeatures(by_type[kind], _bits(by_type[4 + kind])) for kind in _bits(types & 0xF)
    }


def _bits(bitmap: int) -> frozenset[int]:
    return frozenset(bit for bit in range(32) if bitmap >> bit & 1)


def decode_table_features(pages: Sequence[bytes]) -> TableFeatures:
    for page in pages:
        for entry in pieces(page, ofp.OFP_MULTIPART_REPLY_SIZE, 0, ofp.OFP_TABLE_FEATURES_SIZE):
            _, number, *_, most_rules = struct.unpack_from(ofp.OFP_TABLE_FEATURES_PACK_STR, entry)
            if number == 0:
                return _with_properties(TableFeatures(most_rules or None), entry)
    return TableFeatures()


def _with_properties(table: TableFeatures, entry: bytes) -> TableFeatures:
    start = ofp.OFP_TABLE_FEATURES_SIZE
    while start + _PROPERTY.size <= len(entry):
        kind, length = _PROPERTY.unpack_from(entry, start)
        if length < _PROPERTY.size:
            raise MalformedError(f"a table's property of length {length}")
        body = entry[start + _PROPERTY.size : start + length]
        start += length + -length % 8
        if kind == ofp.OFPTFPT_INSTRUCTIONS:
            table = replace(table, instructions=_kinds(body))
        elif kind == ofp.OFPTFPT_APPLY_ACTIONS:
            table = replace(table, actions=_kinds(body))
        elif kind == ofp.OFPTFPT_MATCH:
            fields = dict(_fields(body))
            masked = frozenset(name for name, has_mask in fields.items() if has_mask)
            table = replace(table, fields=frozenset(fields), masked_fields=masked)
    return table


def _kinds(body: bytes) -> frozenset[int]:
    return frozenset(int.from_bytes(each[:2], "big") for each in pieces(body, 0, 2, 4))


def _fields(body: bytes) -> Iterator[tuple[str, bool]]:
    """Each field that can be matched, and whether it takes a mask."""
    start = 0
    while start + 4 <= len(body):
        header = int.from_bytes(body[start : start + 4], "big")
        start += 8 if header >> 16 == _EXPERIMENTER_CLASS else 4
        if name := _FIELD_NAMES.get(header >> 9):
            yield name, bool(header & 0x100)

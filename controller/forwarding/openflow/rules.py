"""Flow tables as plain values, which carry no switch-assigned id.

Equal keys are one object, and so are equal actions. Switches therefore share what they have in
common, and a million rules are compared by identity without being read.
"""

from enum import IntEnum
from itertools import count
from typing import ClassVar, Literal
from weakref import WeakValueDictionary

from hocket.proto.five_tuple import TCP, UDP, FiveTuple

IPV4 = 0x0800
ARP = 0x0806
LLDP = 0x88CC
SOURCE_PORT_FIELDS = {TCP: "tcp_src", UDP: "udp_src"}
DESTINATION_PORT_FIELDS = {TCP: "tcp_dst", UDP: "udp_dst"}
CONTROLLER_PORT = 0xFFFFFFFD

MatchValue = int | str | tuple[int, int] | tuple[str, str]
"""A value, or a value and its mask, as os-ken spells them."""


class Priority(IntEnum):
    """Rules between COUNTED and PAIR are left for operators to override the base layer with."""

    UPWARD = 100
    UPWARD_UDP = 150
    PORT_CLASS = 200
    NARROWED = 300
    NARROWED_UDP = 350
    NARROWED_PORT_CLASS = 400
    TURNED_FROM_ABOVE = 430
    TURNED_FROM_BELOW = 440
    DOWNWARD = 450
    DOWNWARD_UDP = 460
    HOST = 500
    HOST_UDP = 505
    OTHER_PORT = 510
    OTHER_PORT_UDP = 515
    OTHER_PORT_FROM_BELOW = 520
    BYPASS = 550
    COUNTED = 600
    PAIR = 1000
    PORT_RANGE = 1100
    CONNECTION = 1200


UDP_PRIORITIES = frozenset(int(each) for each in Priority if each.name.endswith("_UDP"))
"""The priorities of the rules that hash as `hash-udp`."""

Match = tuple[tuple[str, MatchValue], ...]
AddressPair = tuple[MatchValue | None, MatchValue | None]
"""The source and destination addresses that a rule matches."""
Pinned = AddressPair | FiveTuple
"""What a pin holds: a pair of hosts, or one connection."""


def match_of(connection: FiveTuple) -> dict[str, MatchValue]:
    return {
        "eth_type": IPV4,
        "ipv4_src": connection.src_address,
        "ipv4_dst": connection.dst_address,
        "ip_proto": connection.protocol,
        SOURCE_PORT_FIELDS[connection.protocol]: connection.src_port,
        DESTINATION_PORT_FIELDS[connection.protocol]: connection.dst_port,
    }


def _connection_in(fields: dict[str, MatchValue]) -> FiveTuple | None:
    for protocol, field in DESTINATION_PORT_FIELDS.items():
        ports = fields.get(SOURCE_PORT_FIELDS[protocol]), fields.get(field)
        match fields.get("ipv4_src"), fields.get("ipv4_dst"), *ports:
            case str(src), str(dst), int(src_port), int(dst_port):
                return FiveTuple(protocol, src, dst, src_port, dst_port)
    return None


class RuleKey:
    """What identifies a rule in a table. The fields of its match are sorted by name."""

    __slots__ = ("__weakref__", "match", "pair", "pinned", "priority", "serial")
    _known: ClassVar[WeakValueDictionary[tuple[int, Match], "RuleKey"]] = WeakValueDictionary()
    _serials = count()
    priority: int
    match: Match
    pair: AddressPair
    pinned: Pinned
    serial: int
    """A number that no other key has, by which a switch's error is traced to its rule."""

    def __new__(cls, priority: int, match: Match) -> "RuleKey":
        key = cls._known.get((priority, match))
        if key is None:
            key = cls._known[priority, match] = super().__new__(cls)
            key.priority, key.match, key.serial = int(priority), match, next(cls._serials)
            fields = dict(match)
            key.pair = fields.get("ipv4_src"), fields.get("ipv4_dst")
            key.pinned = ("ipv4_src" in fields and _connection_in(fields)) or key.pair
        return key

    @classmethod
    def of(cls, priority: int, **match: MatchValue) -> "RuleKey":
        return cls(priority, tuple(sorted(match.items())))

    def __repr__(self) -> str:
        def text(value: MatchValue) -> str:
            if isinstance(value, tuple):
                return "/".join(map(text, value))
            return hex(value) if isinstance(value, int) else value

        fields = (f"{field}={text(value)}" for field, value in self.match)
        return ",".join((f"priority={self.priority}", *fields))


Choice = Literal["only", "hash", "hash-udp", "first", "route", "unknown"]


class Action:
    """Send to one of `ports`, or drop where there are none.

    `hash` picks among the live ports by connection, and `first` takes the first live one.
    `hash-udp` is a hash that must read UDP's ports, which some switches have to be asked for.
    `route` routes by the first port, or else leaves the packet to the switch's own routing.
    `unknown` is something on a switch that Hocket would not have written.
    """

    __slots__ = ("__weakref__", "choose", "ports")
    _known: ClassVar[WeakValueDictionary[tuple[Choice, tuple[int, ...]], "Action"]] = (
        WeakValueDictionary()
    )
    choose: Choice
    ports: tuple[int, ...]

    def __new__(cls, choose: Choice, ports: tuple[int, ...] = ()) -> "Action":
        action = cls._known.get((choose, ports))
        if action is None:
            action = cls._known[choose, ports] = super().__new__(cls)
            action.choose, action.ports = choose, ports
        return action

    def __repr__(self) -> str:
        return f"{self.choose}{list(self.ports)}"


DROP = Action("only")
UNKNOWN = Action("unknown")
ROUTES = Action("route")
"""Stands for someone else's actions that decrement the TTL."""

Table = dict[RuleKey, Action]


def for_udp(action: Action) -> Action:
    return Action("hash-udp", action.ports) if action.choose == "hash" else action


def output(port: int) -> Action:
    return Action("only", (port,))


def prefer(port: int, ports: tuple[int, ...]) -> Action:
    """Use `port`, and fall back on the rest of `ports` without waiting for the controller."""
    if len(ports) == 1:
        return output(port)
    start = ports.index(port)
    return Action("first", ports[start:] + ports[:start])

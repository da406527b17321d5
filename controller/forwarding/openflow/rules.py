"""Flow tables as plain values, which compare by content and carry no switch-assigned id."""

from enum import IntEnum
from typing import Literal, NamedTuple

IPV4 = 0x0800
ARP = 0x0806
LLDP = 0x88CC
SOURCE_PORT_FIELDS = {6: "tcp_src", 17: "udp_src"}
CONTROLLER_PORT = 0xFFFFFFFD

MatchValue = int | str | tuple[int, int] | tuple[str, str]
"""A value, or a value and its mask, as os-ken spells them."""


class Priority(IntEnum):
    """Rules between COUNTED and PAIR are left for operators to override the base layer with."""

    UPWARD = 100
    PORT_CLASS = 200
    NARROWED = 300
    NARROWED_PORT_CLASS = 400
    TURNED_FROM_ABOVE = 430
    TURNED_FROM_BELOW = 440
    DOWNWARD = 450
    HOST = 500
    COUNTED = 600
    PAIR = 1000
    PORT_RANGE = 1100


class RuleKey(NamedTuple):
    """What identifies a rule in a table."""

    priority: int
    match: tuple[tuple[str, MatchValue], ...]

    @classmethod
    def of(cls, priority: int, **match: MatchValue) -> "RuleKey":
        return cls(int(priority), tuple(sorted(match.items())))

    def __str__(self) -> str:
        def text(value: MatchValue) -> str:
            if isinstance(value, tuple):
                return "/".join(map(text, value))
            return hex(value) if isinstance(value, int) else value

        fields = (f"{field}={text(value)}" for field, value in self.match)
        return ",".join((f"priority={self.priority}", *fields))

    @property
    def pair(self) -> tuple[MatchValue | None, MatchValue | None]:
        match = dict(self.match)
        return match.get("ipv4_src"), match.get("ipv4_dst")


class Action(NamedTuple):
    """Send to one of `ports`, or drop where there are none.

    `hash` picks among the live ports by connection, and `first` takes the first live one.
    `unknown` is something on a switch that Hocket would not have written.
    """

    choose: Literal["only", "hash", "first", "unknown"]
    ports: tuple[int, ...] = ()

    @property
    def needs_group(self) -> bool:
        return self.choose in ("hash", "first")


DROP = Action("only")
UNKNOWN = Action("unknown")

Table = dict[RuleKey, Action]


def output(port: int) -> Action:
    return Action("only", (port,))


def prefer(port: int, ports: tuple[int, ...]) -> Action:
    """Use `port`, and fall back on the rest of `ports` without waiting for the controller."""
    if len(ports) == 1:
        return output(port)
    start = ports.index(port)
    return Action("first", ports[start:] + ports[:start])

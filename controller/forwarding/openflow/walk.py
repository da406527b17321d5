"""Following a packet through flow tables, to see everywhere that it can end up."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from ipaddress import IPv4Address

from hocket.controller.forwarding.interface import Journey
from hocket.controller.forwarding.openflow.rules import (
    DESTINATION_PORT_FIELDS,
    IPV4,
    SOURCE_PORT_FIELDS,
    RuleKey,
    Table,
)
from hocket.topology.fabric import Fabric, Path, reverse

Headers = Mapping[str, int]


def ip_headers(src: str, dst: str, protocol: int, source_port: int, dst_port: int = 0) -> Headers:
    return {
        "eth_type": IPV4,
        "ipv4_src": _number(src),
        "ipv4_dst": _number(dst),
        "ip_proto": protocol,
        SOURCE_PORT_FIELDS[protocol]: source_port,
        DESTINATION_PORT_FIELDS[protocol]: dst_port,
    }


def walk(
    fabric: Fabric, tables: Mapping[str, Table], src: str, headers: Headers
) -> Iterator[Journey]:
    """Yield a journey for each choice that hashing could make, in the sender or a switch."""

    def follow(path: Path, rules: tuple[str, ...]) -> Iterator[Journey]:
        _, _, node, in_port, _ = fabric.channels[path[-1]]
        if node in fabric.hosts:
            yield Journey("delivered", path, rules)
        elif path[-1] in path[:-1]:
            yield Journey("looped", path, rules)
        elif node not in tables:
            yield Journey("unknown", path, rules)
        else:
            arriving = {**headers, "in_port": in_port}
            hits = (key for key in tables[node] if matches(key, arriving))
            key = max(hits, key=lambda hit: hit.priority, default=None)
            ways = _ways_out(fabric, node, tables[node], key) if key else []
            rules = (*rules, str(key)) if key else rules
            if (
                not ways or reverse(path[-1]) in ways
            ):  # A switch never sends a packet straight back.
                yield Journey("dropped", path, rules)
            for way in ways:
                if way != reverse(path[-1]):
                    yield from follow((*path, way), rules)

    ports = fabric.outgoing[src]
    for out in [out for out in ports if fabric.is_up(out)] or ports:
        yield from follow((out,), ())


def matches(key: RuleKey, headers: Headers) -> bool:
    for field, value, mask in _conditions(key):
        if field not in headers or headers[field] & mask != value:
            return False
    return True


def _ways_out(fabric: Fabric, switch: str, table: Table, key: RuleKey) -> list[int]:
    channels = (fabric.channel_at(switch, port) for port in dict.fromkeys(table[key].ports))
    live = [channel for channel in channels if channel is not None and fabric.is_up(channel)]
    return live[:1] if table[key].choose == "first" else live


@lru_cache(1 << 16)
def _conditions(key: RuleKey) -> list[tuple[str, int, int]]:
    masked = ((field, v if isinstance(v, tuple) else (v, -1)) for field, v in key.match)
    return [(field, _number(value), _number(mask)) for field, (value, mask) in masked]


def _number(value: int | str) -> int:
    return int(IPv4Address(value)) if isinstance(value, str) else value

"""Hosts that are plugged into the same switches, and the prefixes that stand for them."""

from bisect import bisect_left
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network

from hocket.controller.forwarding.openflow.rules import MatchValue
from hocket.topology.fabric import Fabric

Edges = frozenset[str]


@dataclass(frozen=True)
class Destination:
    """One edge switch, or the two of some two-port NICs."""

    edges: Edges
    prefixes: tuple[MatchValue, ...]
    """There are none for a switch that is a destination only when a NIC has lost its other port."""


def destinations_of(fabric: Fabric) -> list[Destination]:
    """Prefixes are disjoint. A destination has one if its hosts are numbered together."""
    edges_of = {name: frozenset(fabric.edges_of(name)) for name in fabric.hosts}
    hosts = sorted(
        (int(IPv4Address(address)), name)
        for name, host in fabric.hosts.items()
        for address in host.addresses
    )
    singles = (frozenset([edge]) for edge in fabric.hosts_at)
    prefixes: dict[Edges, list[MatchValue]] = {e: [] for e in (*singles, *edges_of.values())}

    def cover(start: int, end: int) -> None:
        first, edges = hosts[start][0], edges_of[hosts[start][1]]
        free_bits = (first ^ hosts[end - 1][0]).bit_length()
        network = IPv4Network((first, 32 - free_bits), strict=False)
        if free_bits == 32 or any(edges_of[other] != edges for _, other in hosts[start:end]):
            upper_half = int(network.network_address) | 1 << (free_bits - 1)
            middle = bisect_left(hosts, (upper_half, ""), start, end)
            cover(start, middle)
            cover(middle, end)
        else:
            address = str(network.network_address)
            prefixes[edges].append((address, str(network.netmask)) if free_bits else address)

    cover(0, len(hosts))
    return [Destination(edges, tuple(found)) for edges, found in prefixes.items()]

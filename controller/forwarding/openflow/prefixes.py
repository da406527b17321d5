"""The few address prefixes that tell each edge switch's hosts from all others."""

from bisect import bisect_left
from ipaddress import IPv4Address, IPv4Network

from hocket.controller.forwarding.openflow.rules import MatchValue
from hocket.topology.fabric import Fabric


def edge_prefixes(fabric: Fabric) -> dict[str, list[MatchValue]]:
    """Disjoint prefixes: one an edge switch where its hosts are numbered together."""
    hosts = sorted(
        (int(IPv4Address(host.address)), fabric.edge_of(name))
        for name, host in fabric.hosts.items()
    )
    prefixes: dict[str, list[MatchValue]] = {edge: [] for edge in fabric.hosts_at}

    def cover(start: int, end: int) -> None:
        first, edge = hosts[start]
        free_bits = (first ^ hosts[end - 1][0]).bit_length()
        network = IPv4Network((first, 32 - free_bits), strict=False)
        if free_bits == 32 or any(other != edge for _, other in hosts[start:end]):
            upper_half = int(network.network_address) | 1 << (free_bits - 1)
            middle = bisect_left(hosts, (upper_half, ""), start, end)
            cover(start, middle)
            cover(middle, end)
        else:
            address = str(network.network_address)
            prefixes[edge].append((address, str(network.netmask)) if free_bits else address)

    cover(0, len(hosts))
    return prefixes

"""The lab's own rules, which hold a pair of hosts to one path."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from hocket.emulation.network.emulated import Hop, Network
from hocket.emulation.network.shaping import ROUTE_METRICS
from hocket.topology.fabric import Path


@contextmanager
def pinned(network: Network, paths: Iterable[Path]) -> Iterator[None]:
    """Send everything from each path's first host to its last along that path."""
    fabric = network.fabric
    hops, host_routes = [], []
    for path in paths:
        host = fabric.channels[path[0]].src
        src = fabric.hosts[host].address
        dst = fabric.hosts[fabric.channels[path[-1]].dst].address
        if len(fabric.outgoing[host]) > 1:
            # The kernel prefers the route that was prepended, and the one under it stays.
            route = f"{dst} {network.next_hop(path[0])} src {src} {ROUTE_METRICS}"
            host_routes.append((host, route.split()))
        hops += [Hop(channel, src, dst) for channel in path[1:]]
    with network.holding(hops):
        for host, words in host_routes:
            network.run(["ip", "route", "prepend", *words], host)
        yield
        for host, words in host_routes:
            network.run(["ip", "route", "delete", *words], host)

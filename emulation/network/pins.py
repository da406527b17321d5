"""The lab's own rules, which hold a pair of hosts to one path.

They rank above the controller's base layer and below its engineered paths.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from hocket.emulation.network.emulated import Network
from hocket.emulation.network.shaping import ROUTE_METRICS
from hocket.topology.fabric import Path, reverse

PRIORITY = 900
_COOKIE = 0x1AB


@contextmanager
def pinned(network: Network, paths: Iterable[Path]) -> Iterator[None]:
    """Send IP and ARP from each path's first host to its last along that path."""
    fabric = network.fabric
    rules: defaultdict[str, str] = defaultdict(str)
    host_routes = []
    for path in paths:
        host, first_port, *_ = fabric.channels[path[0]]
        src = fabric.hosts[host].address
        dst = fabric.hosts[fabric.channels[path[-1]].dst].address
        if len(fabric.outgoing[host]) > 1:
            # The kernel prefers the route that was prepended, and the one under it stays.
            route = f"{dst} dev {network.interface(host, first_port)} src {src} {ROUTE_METRICS}"
            host_routes.append((host, route.split()))
        for switch, port, *_ in (fabric.channels[channel] for channel in path[1:]):
            for match in (f"ip,nw_src={src},nw_dst={dst}", f"arp,arp_spa={src},arp_tpa={dst}"):
                rules[switch] += f"cookie={_COOKIE},priority={PRIORITY},{match},actions={port}\n"
    for switch, text in rules.items():
        network.ofctl(switch, "add-flows", "-", stdin=text)
    for host, words in host_routes:
        network.run(["ip", "route", "prepend", *words], host)
    yield
    for host, words in host_routes:
        network.run(["ip", "route", "delete", *words], host)
    for switch in rules:
        network.ofctl(switch, "del-flows", f"cookie={_COOKIE}/-1")


def reversed_path(path: Path) -> Path:
    return tuple(reverse(channel) for channel in reversed(path))

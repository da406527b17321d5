"""Whether taking links out of use would part hosts that can reach each other."""

from collections.abc import Collection, Iterable
from itertools import permutations, product

from hocket.topology.fabric import Fabric
from hocket.topology.paths import Paths


def parting(
    before: Fabric, links: Iterable[int], busy: Collection[str] = (), idle: Collection[str] = ()
) -> str | None:
    """Say what losing these links would part. `busy` hosts run a job; `idle` ones need no path."""
    after = before.with_down(before.down.union(links))
    for host in sorted(before.hosts.keys() & busy):
        if before.is_plugged(host) and not after.is_plugged(host):
            return f"no path to {host}, which runs a job"

    def edges(fabric: Fabric, host: str) -> tuple[str, ...]:
        ports = filter(fabric.is_up, fabric.outgoing[host])
        return tuple(fabric.channels[out].dst for out in ports)

    def joins(paths: Paths, sources: Iterable[str], destinations: Iterable[str]) -> bool:
        return any(a == b or paths.next_channels(a, b) for a, b in product(sources, destinations))

    in_service = (host for host in before.hosts if host not in idle and after.is_plugged(host))
    groups = sorted({(edges(before, host), edges(after, host)) for host in in_service})
    was, will = Paths(before), Paths(after)
    for (src_was, src), (dst_was, dst) in permutations(groups, 2):
        if not joins(will, src, dst) and joins(was, src_was, dst_was):
            return f"no path from {src[0]} to {dst[0]}"
    return None

"""Whether taking links out of use would part hosts that can reach each other."""

from collections.abc import Collection, Iterable

import numpy as np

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

    # The hosts on the same switches are parted from the same others, so one stands for them all.
    in_service = (host for host in before.hosts if host not in idle and after.is_plugged(host))
    groups = sorted({(edges(before, h), edges(after, h)): h for h in in_service}.items())
    was = Paths(before)
    numbers = np.array([was.layout.host_number[host] for _, host in groups], np.int64)
    pairs = numbers[:, None], numbers[None, :]
    is_parted = (was.hops_between(*pairs) >= 0) & (Paths(after, was).hops_between(*pairs) < 0)
    if not is_parted.any():
        return None
    src, dst = (edges(after, groups[each][1])[0] for each in np.argwhere(is_parted)[0])
    return f"no path from {src} to {dst}"

"""Orders in which to take a fabric's spines or uplinks away, so that what is left stays even."""

from collections import Counter, defaultdict
from itertools import zip_longest
from typing import NamedTuple

from hocket.topology.fabric import Fabric, link_of
from hocket.topology.inspection import back_end_networks


class Removal(NamedTuple):
    """One spine with its links, or one uplink of each edge switch, where `switch` is None."""

    links: frozenset[int]
    switch: str | None = None


def spine_removals(fabric: Fabric) -> list[Removal]:
    """The back end's top switches that are in use. In a fat-tree those are the cores.

    Spines that serve the same switches are a group, such as a plane. Each removal takes from the
    group with the most left, and takes its weakest spine.
    """
    groups: defaultdict[frozenset[str], list[tuple[float, Removal]]] = defaultdict(list)
    for name in reversed(_back_end_switches(fabric)):
        live = [out for out in fabric.outgoing[name] if fabric.is_up(out)]
        if live and name not in fabric.hosts_at and not fabric.uplinks_of(name):
            peers = frozenset(fabric.channels[out].dst for out in fabric.outgoing[name])
            rate_bps = sum(fabric.channels[out].rate_bps for out in live)
            groups[peers].append((rate_bps, Removal(frozenset(map(link_of, live)), name)))
    ranked = [
        (-(len(spines) - taken), rate_bps, removal)
        for spines in groups.values()
        for taken, (rate_bps, removal) in enumerate(sorted(spines, key=lambda each: each[0]))
    ]
    return [removal for *_, removal in sorted(ranked, key=lambda each: each[:2])]


def uplink_removals(fabric: Fabric) -> list[Removal]:
    """Each removal takes the same uplink of every edge switch, and parallel cables go first."""
    place = {name: index for index, name in enumerate(fabric.switches)}
    columns = []
    for edge in _back_end_switches(fabric):
        if edge in fabric.hosts_at:
            cables: Counter[str] = Counter()
            ranked = []
            for channel in fabric.uplinks_of(edge):
                peer = fabric.channels[channel].dst
                cables[peer] += 1
                ranked.append((cables[peer], place[peer], link_of(channel)))
            columns.append([link for *_, link in sorted(ranked)])
    # An edge switch with fewer uplinks than the others loses none until they are level with it.
    rows = [frozenset(link for link in row if link is not None) for row in zip_longest(*columns)]
    return [Removal(row - fabric.down) for row in reversed(rows) if row - fabric.down]


def taper_of(fabric: Fabric) -> float | None:
    """The back-end hosts' rate over the rate that is up at the narrowest tier above them.

    It is None for a fabric with no uplink in use.
    """
    tiers, switches = fabric.tiers, set(_back_end_switches(fabric))
    above_bps: defaultdict[int, float] = defaultdict(float)
    for index, link in enumerate(fabric.links):
        low, high = sorted((link.a, link.b), key=tiers.__getitem__)
        if tiers[low] < tiers[high] and high in switches:
            above_bps[tiers[low]] += 0.0 if index in fabric.down else link.rate_bps
    hosts_bps = above_bps.pop(0, 0.0)
    narrowest_bps = min(above_bps.values(), default=0.0)
    return hosts_bps / narrowest_bps if narrowest_bps else None


def _back_end_switches(fabric: Fabric) -> list[str]:
    networks = back_end_networks(fabric)
    return [name for name in fabric.switches if fabric.network_of_switch[name] in networks]

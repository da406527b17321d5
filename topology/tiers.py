"""Which way is up in a fabric, from the wiring."""

from collections import deque
from collections.abc import Collection, Iterable, Mapping

Neighbours = Mapping[str, Collection[str]]
"""The switches that each switch is cabled to."""


def hops_from(sources: Iterable[str], neighbours: Neighbours) -> dict[str, int]:
    hops = dict.fromkeys(sources, 0)
    frontier = deque(hops)
    while frontier:
        switch = frontier.popleft()
        for neighbour in neighbours[switch]:
            if neighbour not in hops:
                hops[neighbour] = hops[switch] + 1
                frontier.append(neighbour)
    return hops


def switch_tiers(
    neighbours: Neighbours, hosts_at: Mapping[str, Collection[str]], declared: Mapping[str, int]
) -> dict[str, int]:
    """One more than the hops to the nearest leaf, unless the tier is declared."""
    leaves = [
        switch
        for switch in hosts_at
        if (declared[switch] == 1 if switch in declared else _is_leaf(switch, neighbours, hosts_at))
    ]
    hops = hops_from(leaves, neighbours)
    return {switch: declared.get(switch) or hops.get(switch, 0) + 1 for switch in neighbours}


def _is_leaf(switch: str, neighbours: Neighbours, hosts_at: Mapping[str, Collection[str]]) -> bool:
    """A spine stays a spine when a stray host, such as a login node, is plugged into it.

    It is known by joining leaves that all have more hosts than it has. To tell it from a switch in
    a ring or a chain, it must join all the leaves, or another switch must join the same ones.
    """
    below = {peer for peer in neighbours[switch] if peer in hosts_at}
    if len(below) < 2 or any(len(hosts_at[peer]) <= len(hosts_at[switch]) for peer in below):
        return True
    twins = set.intersection(*(set(neighbours[peer]) for peer in below)) - {switch}
    return not twins and len(below) < len(hosts_at) - 1

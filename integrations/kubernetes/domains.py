"""The fabric as the tree of domains that schedulers place by."""

from networkx.utils import UnionFind

from hocket.formats.natural_order import natural_key
from hocket.topology.fabric import Fabric


def domains_of(fabric: Fabric) -> dict[str, tuple[str, ...]]:
    """Each server's domain at each tier from the leaves up, named after its first top switch.

    A domain holds together without the switches above its tier. A server joins the leaves of all
    its rails into one. Links that are down count, since a label must hold still through a fault.
    """
    joined, tiers = UnionFind(fabric.switches), fabric.tiers
    leaves = {
        name: [leaf for nic in server.nics for leaf in fabric.edges_of(nic)]
        for name, server in fabric.servers.items()
    }
    for own in leaves.values():
        joined.union(*own)
    cables = [link for link in fabric.links if tiers[link.a] and tiers[link.b]]
    by_rank = sorted(fabric.switches, key=lambda name: (-tiers[name], natural_key(name)))
    domains: dict[str, tuple[str, ...]] = dict.fromkeys(leaves, ())
    # Where leaves are cabled only to each other, those cables make a second tier.
    for tier in range(1, max(2, *tiers.values()) + 1):
        for link in cables if tier > 1 else ():
            if max(tiers[link.a], tiers[link.b]) <= tier:
                joined.union(link.a, link.b)
        names: dict[str, str] = {}
        for switch in by_rank:
            names.setdefault(joined[switch], switch)
        domains = {name: (*domains[name], names[joined[own[0]]]) for name, own in leaves.items()}
    return domains

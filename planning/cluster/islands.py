"""The parts into which a fabric has fallen. A job runs inside one, so each has pools of its own."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from hocket.planning.cluster.inventory import Inventory
from hocket.topology.fabric import Fabric
from hocket.topology.paths import UNREACHABLE, Paths

_ISLANDS: WeakKeyDictionary[Fabric, Mapping[str, int]] = WeakKeyDictionary()
_PREFIX, _OF = "island ", " of "


@dataclass(frozen=True)
class Network:
    """What lies outside the planner. With no `fabric`, every node reaches every other."""

    withheld_hosts: frozenset[str] = frozenset()
    """The hosts that are out of service, or run an outside job."""
    fabric: Fabric | None = None


def usable_nodes(inventory: Inventory, network: Network) -> Mapping[str, str]:
    """The nodes that are in service and run no outside job, each with the name of its pool.

    A pool's largest island keeps the pool's name, and the others are numbered from 2 by size.
    """
    pool_of = inventory.pool_of
    if islands := network.fabric and islands_of(network.fabric):
        part_of = {
            name: (node.pool.name, islands.get(node.server.name, 0))
            for name, node in inventory.nodes.items()
        }
        names, ranks = {}, Counter[str]()
        for (pool, island), _ in Counter(part_of.values()).most_common():
            ranks[pool] += 1
            names[pool, island] = f"{_PREFIX}{ranks[pool]}{_OF}{pool}" if ranks[pool] > 1 else pool
        pool_of = {name: names[part] for name, part in part_of.items()}
    withheld = inventory.nodes_under(network.withheld_hosts)
    return {n: pool for n, pool in pool_of.items() if n not in withheld} if withheld else pool_of


def whole_pool(name: str) -> str:
    """The name of the pool that an island's nodes belong to."""
    return name.partition(_OF)[2] if name.startswith(_PREFIX) else name


def islands_of(fabric: Fabric) -> Mapping[str, int]:
    """A number for each server outside the first island. All servers of an island reach each other.

    Two servers reach each other if each NIC of either has a path to some NIC of the other. So rails
    that no switch joins are one island, but a rail that is cut in two makes two.
    """
    if fabric not in _ISLANDS:
        _ISLANDS[fabric] = _islands(Paths(fabric))
    return _ISLANDS[fabric]


def _islands(paths: Paths) -> dict[str, int]:
    layout, tables = paths.layout, paths.tables
    node = layout.head[layout.host_channel]
    # NICs that hang off the same switches reach the same others, so one stands for them all.
    _, first, kind_of = np.unique(tables.row[node], return_index=True, return_inverse=True)
    reaches = tables.hops[np.ix_(tables.row[node[first]], tables.column[node[first]])] < UNREACHABLE
    if reaches.all():
        return {}
    is_plugged = paths.is_up[layout.host_channel]
    alike: dict[frozenset[int], list[str]] = {}
    for name, server in layout.servers.items():
        nics = (layout.host_number[nic] for nic in server.nics)
        if kinds := frozenset(kind_of.item(nic) for nic in nics if is_plugged[nic]):
            alike.setdefault(kinds, []).append(name)
    has = np.zeros((len(alike), len(first)), np.float32)
    for row, kinds in zip(has, alike, strict=True):
        row[list(kinds)] = 1
    is_covered = has @ (has @ reaches == 0).T == 0
    joined, servers = is_covered & is_covered.T, list(alike.values())

    # Paths go up and then down, so two servers that reach a third may not reach each other.
    left = np.argsort(-(joined @ np.array([len(each) for each in servers])), kind="stable").tolist()
    islands: dict[str, int] = {}
    number = 0
    while left:
        may_join, rest = np.ones(len(servers), np.bool_), []
        for group in left:
            if may_join[group]:
                may_join &= joined[group]
                islands |= dict.fromkeys(servers[group] if number else (), number)
            else:
                rest.append(group)
        left, number = rest, number + 1
    return islands

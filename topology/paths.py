"""Candidate paths: the shortest that go up, then down.

Any other turn can deadlock a lossless fabric. A switch's choices depend only on the destination,
so the router and the switches' base layer share them, and any mix of the two is free of loops.
"""

from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import replace
from itertools import compress, count, pairwise
from operator import is_not
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from hocket.topology.fabric import Fabric, Path, reverse

UNREACHABLE = 10_000


class Layout:
    """A fabric's wiring as arrays, whichever links are down.

    Switches are numbered with the edge switches first, and hosts in the fabric's order. A channel
    leads from node `tail` to node `head`, where -1 stands for a host.

    So that every host has one channel, a two-port NIC hangs by a virtual link off a *bond*: a node
    of height 0, whose uplinks are the NIC's real links. Bonds are numbered from `real_switches`
    and named as their NICs, and virtual channels are numbered from `real_channels`.
    """

    def __init__(self, fabric: Fabric) -> None:
        self.links, self.hosts = fabric.links, fabric.hosts
        self.servers, self.storage = fabric.servers, fabric.storage
        self.edges = len(fabric.hosts_at)
        self.real_switches, self.real_channels = len(fabric.switches), 2 * len(fabric.links)
        bonds = [host for host in fabric.hosts if len(fabric.outgoing[host]) > 1]
        self.switch_names = list(dict.fromkeys((*fabric.hosts_at, *fabric.switches, *bonds)))
        self.switch_number = {name: number for number, name in enumerate(self.switch_names)}
        self.host_names = list(fabric.hosts)
        self.host_number = {name: number for number, name in enumerate(fabric.hosts)}
        ends = [self.switch_number.get(end, -1) for link in self.links for end in (link.a, link.b)]
        ends += [end for bond in bonds for end in (-1, self.switch_number[bond])]
        self.tail = np.array(ends, np.int32)
        self.head = self.tail[np.arange(len(ends)) ^ 1]
        rates_bps = [link.rate_bps for link in self.links] + list(map(fabric.rate_of, bonds))
        self.bytes_per_s = np.repeat(rates_bps, 2) / 8
        self.heights = np.array([fabric.heights[name] for name in self.switch_names])
        self.bond_ports = np.array([fabric.outgoing[b] for b in bonds], np.int32).reshape(-1, 2)
        """The two real channels that leave each bond."""
        virtual = dict(zip(bonds, count(self.real_channels, 2)))
        self.host_channel = np.array(
            [virtual.get(host) or fabric.outgoing[host][0] for host in fabric.hosts], np.int32
        )
        first_of_server: dict[str, int] = {}
        hosts = enumerate(fabric.hosts.values())
        self.server = np.array([first_of_server.setdefault(host.server, i) for i, host in hosts])
        on = map(fabric.networks_of, fabric.hosts)
        self.networks = np.array([(min(each), max(each)) for each in on], np.int32).reshape(-1, 2)
        """The networks of each host's two ports. A NIC with one port has its network twice."""
        self._original: Layout | None = None

    @property
    def original(self) -> "Layout":
        """The layout that this one was made from by `fitted_to`, or else itself."""
        return self._original or self

    def fitted_to(self, fabric: Fabric) -> "Layout | None":
        """This layout for a fabric that differs only in rates between switches, or else None."""
        if fabric.links is self.links:
            return self
        if fabric.hosts is not self.hosts or len(fabric.links) != len(self.links):
            return None
        fitted = copy(self)
        fitted.links, fitted.bytes_per_s = fabric.links, self.bytes_per_s.copy()
        fitted._original = self.original
        for link in compress(count(), map(is_not, fabric.links, self.links)):
            old, new = self.links[link], fabric.links[link]
            if replace(old, rate_bps=new.rate_bps) != new or self.hosts.keys() & {new.a, new.b}:
                return None
            fitted.bytes_per_s[2 * link : 2 * link + 2] = new.rate_bps / 8
        return fitted

    def reaches(self, src: NDArray[np.int64], dst: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Whether switches join hosts, by their numbers, with every link up."""
        shared = self.networks[src][..., :, None] == self.networks[dst][..., None, :]
        return np.asarray(shared.any(axis=(-1, -2)))

    def node_of(self, host: str) -> str:
        """The node that a host hangs off: its edge switch, or its own bond."""
        node: int = self.head.item(self.host_channel.item(self.host_number[host]))
        return self.switch_names[node]

    def whole_path(self, src: int, between: Iterable[int], dst: int) -> Path:
        """The real channels from host to host, given those between the nodes they hang off."""
        channels = (self.host_channel.item(src), *between, reverse(self.host_channel.item(dst)))
        return tuple(channel for channel in channels if channel < self.real_channels)

    def inner_path(self, path: Path) -> Path:
        """The inverse of `whole_path`: a path less the links of its one-port hosts."""
        first = int(self.tail.item(path[0]) < 0)
        return path[first : len(path) - (self.head.item(path[-1]) < 0)]


_LAYOUTS: WeakKeyDictionary[Fabric, Layout] = WeakKeyDictionary()


def layout_of(fabric: Fabric) -> Layout:
    """Built once for each fabric."""
    if fabric not in _LAYOUTS:
        _LAYOUTS[fabric] = Layout(fabric)
    return _LAYOUTS[fabric]


class Tables(NamedTuple):
    """The choices of every node, in a form that compiled code can read.

    Node s leads up by `exits[first[2s]:first[2s + 1]]`, and down by the next stretch. A goal is an
    edge switch or a bond. The hops from s to a goal g are 0 where s is g, and otherwise
    `hops[row[g], column[s]]`, or the same place in `descent` going only down.

    Bonds with live links to the same switches share a row and a column, which keeps the tables
    small. For a real switch, `row` and `column` are its own number.
    """

    first: NDArray[np.int64]
    exits: NDArray[np.int32]
    tail: NDArray[np.int32]
    head: NDArray[np.int32]
    descent: NDArray[np.int16]
    hops: NDArray[np.int16]
    row: NDArray[np.int32]
    column: NDArray[np.int32]


class Paths:
    """The ways through one fabric, over the links that are up.

    Passing the `Paths` of the same fabric before a link failed, slowed or came back saves most of
    the work.
    """

    def __init__(self, fabric: Fabric, earlier: "Paths | None" = None) -> None:
        self.fabric = fabric
        same = earlier and earlier.layout.fitted_to(fabric)
        if same:
            _LAYOUTS[fabric] = same
        self.layout: Layout = layout_of(fabric)
        links_up = np.ones(len(fabric.links), np.bool_)
        links_up[list(fabric.down)] = False
        bonds_up = links_up[self.layout.bond_ports // 2].any(axis=1)
        self.is_up = np.repeat(np.concatenate((links_up, bonds_up)), 2)
        self.tables: Tables = (
            earlier.tables
            if earlier and same and earlier.fabric.down == fabric.down
            else _tabulate(self.layout, self.is_up)
        )

    def next_channels(self, switch: str, edge: str) -> tuple[int, ...]:
        """The channels by which `switch` may send towards the edge switch `edge`.

        Either may also be a two-port NIC; `Layout.node_of` gives the right name for any host.
        """
        first, exits, _, head, descent, hops, row, column = self.tables
        here, goal = self.layout.switch_number[switch], self.layout.switch_number[edge]
        if here == goal:
            return ()
        down = descent.item(row.item(goal), column.item(here)) < UNREACHABLE
        distance = (descent if down else hops)[row.item(goal)]
        choices = exits[first.item(2 * here + down) : first.item(2 * here + down + 1)]
        ahead, nearer = head.take(choices), distance.item(column.item(here)) - 1
        is_nearer = distance.take(column.take(ahead)) == nearer if nearer else ahead == goal
        return tuple(choices[is_nearer].tolist())

    def hops_between(self, src: NDArray[np.int64], dst: NDArray[np.int64]) -> NDArray[np.int64]:
        """The hops between the nodes that hosts hang off, by hosts' numbers; -1 for no path."""
        layout, tables = self.layout, self.tables
        leaving, arriving = layout.host_channel[src], layout.host_channel[dst]
        start, goal = layout.head[leaving], layout.head[arriving]
        hops = np.where(start == goal, 0, tables.hops[tables.row[goal], tables.column[start]])
        works = self.is_up[leaving] & self.is_up[arriving] & (hops < UNREACHABLE)
        return np.where(works, hops, -1).astype(np.int64)

    def connected(self, src: str, dst: str) -> bool:
        return next(self.between(src, dst), None) is not None

    def between(self, src: str, dst: str) -> Iterator[Path]:
        """Every candidate path from one host to another, over either port of a two-port NIC."""
        layout = self.layout
        if self.fabric.is_plugged(src) and self.fabric.is_plugged(dst):
            for inner in self._walk(layout.node_of(src), layout.node_of(dst)):
                yield layout.whole_path(layout.host_number[src], inner, layout.host_number[dst])

    def allows(self, path: Path) -> bool:
        """Whether `path` is one of the candidates between its ends."""
        channels, layout = self.fabric.channels, self.layout
        if not {channels[path[0]].src, channels[path[-1]].dst} <= self.fabric.hosts.keys():
            return False
        goal = layout.node_of(channels[path[-1]].dst)
        return (
            all(map(self.fabric.is_up, path))
            and all(channels[a].dst == channels[b].src for a, b in pairwise(path))
            and all(
                channels[hop].src in layout.switch_number
                and hop in self.next_channels(channels[hop].src, goal)
                for hop in layout.inner_path(path)
            )
        )

    def _walk(self, node: str, goal: str) -> Iterator[Path]:
        if node == goal:
            yield ()
        for channel in self.next_channels(node, goal):
            for rest in self._walk(self.fabric.channels[channel].dst, goal):
                yield (channel, *rest)


def _tabulate(layout: Layout, is_up: NDArray[np.bool_]) -> Tables:
    tail, head, switches = layout.tail, layout.head, layout.real_switches
    # A dead port leads to -1, which is the last row of a table of distances, and unreachable.
    live_edges = np.sort(np.where(is_up[layout.bond_ports], head[layout.bond_ports], -1), axis=1)
    kinds, kind_of_bond = np.unique(live_edges, axis=0, return_inverse=True)
    inner = is_up & (tail >= 0) & (head >= 0)
    first, exits = _exits(layout, inner & (tail < switches) & (head < switches))
    descent, hops = _distances(layout, first, exits, kinds)
    if len(kinds):
        first, exits = _exits(layout, inner)
    from_bonds = np.minimum(hops[kinds].min(axis=1) + 1, UNREACHABLE)
    hops = np.concatenate((hops[:-1], from_bonds))
    descent = np.concatenate((descent[:-1], np.full_like(from_bonds, UNREACHABLE)))
    row, column = (
        np.concatenate((np.arange(switches), offset + kind_of_bond.ravel())).astype(np.int32)
        for offset in (layout.edges, switches)
    )
    return Tables(first, exits, tail, head, descent.T.copy(), hops.T.copy(), row, column)


def _exits(
    layout: Layout, usable: NDArray[np.bool_]
) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
    """`Tables.first` and `Tables.exits` over some channels."""
    channels = np.flatnonzero(usable).astype(np.int32)
    tail, head, heights = layout.tail[channels], layout.head[channels], layout.heights
    side = 2 * tail + (heights[head] <= heights[tail])
    first = np.concatenate(([0], np.cumsum(np.bincount(side, minlength=2 * len(heights)))))
    return first, channels[np.argsort(side, kind="stable")]


def _distances(
    layout: Layout, first: NDArray[np.int64], exits: NDArray[np.int32], kinds: NDArray[np.int32]
) -> tuple[NDArray[np.int16], NDArray[np.int16]]:
    """From each switch to each edge switch and kind of bond: only down, and up then down."""
    heights, goals = layout.heights[: layout.real_switches], layout.edges + len(kinds)

    def via_neighbours(distance: NDArray[np.int16], sides: NDArray[np.int64]) -> NDArray[np.int16]:
        # The last row of `distance` is unreachable, and pads the switches with fewer neighbours.
        nearest = np.full((len(sides), goals), UNREACHABLE - 1, np.int16)
        begin, end = first[sides], first[sides + 1]
        for nth in range((end - begin).max()):
            ahead = layout.head[exits.take(begin + nth, mode="clip")]
            np.minimum(nearest, distance[np.where(begin + nth < end, ahead, -1)], out=nearest)
        return nearest + np.int16(1)

    levels = [np.flatnonzero(heights == height) for height in sorted(set(heights.tolist()))]
    descent = np.full((len(heights) + 1, goals), UNREACHABLE, np.int16)
    np.fill_diagonal(descent[: layout.edges], 0)
    descent[kinds, np.arange(layout.edges, goals)[:, None]] = 1
    descent[-1] = UNREACHABLE
    for level in levels:
        descent[level] = np.minimum(descent[level], via_neighbours(descent, 2 * level + 1))
    hops = descent.copy()
    for level in reversed(levels):
        below = descent[level]
        hops[level] = np.where(below < UNREACHABLE, below, via_neighbours(hops, 2 * level))
    return descent, hops

"""Where packets between two NICs can go, and how to learn where they do."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from random import Random
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hocket.diagnosis.echoes.rounds import Flags, Numbers
from hocket.topology.fabric import Fabric, Path, reverse
from hocket.topology.paths import UNREACHABLE, Paths
from hocket.topology.replies import Replies

_CHOICES_KEPT = 1 << 18


class Forks(NamedTuple):
    """The hops at which some router has a choice."""

    ttls: tuple[int, ...]
    routers: tuple[frozenset[str], ...]
    """Those that may answer each TTL."""


class Walk(NamedTuple):
    path: Path
    choices: tuple[tuple[int, ...], ...]
    """The channels that each router with a choice had."""


class Terrain:
    """Routers know nothing of drains, so their choices are those of the fabric as declared."""

    def __init__(self, fabric: Fabric) -> None:
        self.fabric = fabric
        self.paths = Paths(fabric)
        self.layout = layout = self.paths.layout
        self.nodes = [layout.node_of(host) for host in layout.host_names]
        self.longest = 2 * max(fabric.heights.values(), default=1)
        self.twins: dict[int, tuple[int, ...]] = {}
        """Parallel links that answer probes alike. The first of them stands for them all."""
        self._next = lru_cache(_CHOICES_KEPT)(self.paths.next_channels)
        self._replies = Replies(fabric)
        self._forks: dict[tuple[object, object], Forks] = {}
        self._above = {
            node: frozenset(fabric.channels[out].dst for out in self.uplinks(node))
            for node in set(self.nodes)
        }
        self._below: dict[str, list[int]] = {}

    def uplinks(self, node: str) -> list[int]:
        fabric, heights = self.fabric, self.fabric.heights
        leaving = fabric.outgoing[node]
        return [out for out in leaving if heights[fabric.channels[out].dst] > heights[node]]

    def rising(self, link: int) -> int:
        """The direction of a link that leads up."""
        cable, heights = self.fabric.links[link], self.fabric.heights
        return 2 * link + (heights[cable.a] > heights[cable.b])

    def are_peers(self, src: int, dst: int) -> bool:
        """Packets between the NICs of one server never leave it."""
        layout = self.layout
        networks = set(layout.networks[src].tolist()) & set(layout.networks[dst].tolist())
        return layout.server[src] != layout.server[dst] and bool(networks)

    def forks(self, src: int, dst: int) -> Forks:
        start, goal = self.nodes[src], self.nodes[dst]
        if start == goal:
            return Forks((), ())
        # Leaves under the same switches have their choices at the same hops.
        key = self._above[start], self._above[goal]
        if key not in self._forks:
            self._forks[key] = self._find_forks(start, goal)
        return self._forks[key]

    def walk(self, src: int, dst: int, replies: Sequence[str] = ()) -> Walk | None:
        """Follow the replies to the TTLs of `forks`. It is None unless they show a whole path."""
        node, goal, channels = self.nodes[src], self.nodes[dst], self.fabric.channels
        by_ttl = dict(zip(self.forks(src, dst).ttls, replies, strict=False))
        ttl, inner, choices = self._first_ttl(node), [], []
        while node != goal:
            options = self._next(node, goal)
            if len(options) > 1:
                choices.append(options)
                options = tuple(sorted(self._replies.channels_named(options, by_ttl.get(ttl, ""))))
                if len(options) > 1:
                    self.twins[options[0] // 2] = tuple(each // 2 for each in options)
            if not options:
                return None
            inner.append(options[0])
            node, ttl = channels[options[0]].dst, ttl + 1
        return Walk(self.layout.whole_path(src, inner, dst), tuple(choices))

    def lightest_path(self, src: int, dst: int, load: Numbers, random: Random) -> Path | None:
        """At each switch, take the channel that has the least load."""
        node, goal, inner = self.nodes[src], self.nodes[dst], []
        while node != goal:
            if not (options := self._next(node, goal)):
                return None
            inner.append(min(random.sample(options, len(options)), key=load.item))
            node = self.fabric.channels[inner[-1]].dst
        return self.layout.whole_path(src, inner, dst)

    def set_nics(self, nics: Collection[int]) -> None:
        """Name the NICs at which a path from `path_over` may begin or end."""
        self._below = {}
        nodes = {self.layout.host_names[nic] for nic in nics}
        seen = set(nodes)
        while nodes:
            rising = [out for node in sorted(nodes) for out in self.uplinks(node)]
            for out in rising:
                self._below.setdefault(self.fabric.channels[out].dst, []).append(reverse(out))
            nodes = {self.fabric.channels[out].dst for out in rising} - seen
            seen |= nodes

    def within_reach(self) -> Flags:
        """The channels that lie above those NICs."""
        flags = np.zeros(len(self.fabric.channels), np.bool_)
        falling = np.array([out for each in self._below.values() for out in each], np.int64)
        flags[falling] = flags[falling ^ 1] = True
        return flags

    def path_over(self, channel: int, random: Random) -> tuple[int, int, Path] | None:
        """Try a random path that turns as soon as it can after the channel's link."""
        channels, rising = self.fabric.channels, self.rising(channel // 2)
        up = [*map(reverse, reversed(self._descent(channels[rising].src, random))), rising]
        while True:
            came_from, top = channels[up[-1]].src, channels[up[-1]].dst
            if ways := [out for out in self._below.get(top, ()) if channels[out].dst != came_from]:
                break
            if not (higher := self.uplinks(top)):
                return None
            up.append(random.choice(higher))
        turn = random.choice(ways)
        path = (*up, turn, *self._descent(channels[turn].dst, random))
        if rising != channel:
            path = tuple(map(reverse, reversed(path)))
        if not self.paths.allows(path):
            return None
        number = self.layout.host_number
        src, dst = number[channels[path[0]].src], number[channels[path[-1]].dst]
        return (src, dst, path) if self.are_peers(src, dst) else None

    def could_cross(self, channels: Numbers, src: Numbers, dst: Numbers) -> Flags:
        """Whether each channel is on a shortest path between its NICs. The arrays broadcast."""
        layout, tables = self.layout, self.paths.tables
        leaving, arriving = layout.host_channel[src], layout.host_channel[dst] ^ 1
        start, goal = layout.head[leaving], layout.tail[arriving]
        tail, head = layout.tail[channels], layout.head[channels]

        def hops(node: NDArray[np.int32], end: NDArray[np.int32]) -> Numbers:
            found = tables.hops[tables.row[end], tables.column[node]].astype(np.int64)
            return np.where(node == end, 0, found)

        whole = hops(start, goal)
        is_inner = (tail >= 0) & (head >= 0) & (whole < UNREACHABLE)
        is_between = is_inner & (hops(tail, start) + 1 + hops(head, goal) == whole)
        return np.asarray(is_between | (channels == leaving) | (channels == arriving))

    def _descent(self, node: str, random: Random) -> list[int]:
        falling = []
        while ways := self._below.get(node):
            falling.append(random.choice(ways))
            node = self.fabric.channels[falling[-1]].dst
        return falling

    def _first_ttl(self, node: str) -> int:
        """A NIC with two ports makes the first choice itself."""
        return 1 if node in self.fabric.hosts else 2

    def _find_forks(self, start: str, goal: str) -> Forks:
        ttls, routers = [], []
        level, ttl = {start}, self._first_ttl(start)
        while level := level - {goal}:
            options = [self._next(node, goal) for node in level]
            level = {self.fabric.channels[out].dst for each in options for out in each}
            if any(len(each) > 1 for each in options):
                ttls.append(ttl)
                routers.append(frozenset(level))
            ttl += 1
        return Forks(tuple(ttls), tuple(routers))

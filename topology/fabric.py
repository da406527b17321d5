"""Hosts, switches and the links between them."""

from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

Path = tuple[int, ...]
"""The channels from one host to another. Link i is channel 2i forwards and 2i + 1 backwards."""


def link_of(channel: int) -> int:
    """The link of which a channel is one direction."""
    return channel // 2


def reverse(channel: int) -> int:
    """The other direction of a channel's link."""
    return channel ^ 1


@dataclass(frozen=True)
class Host:
    """A network endpoint: one NIC, on one link. Traffic within a server stays off the fabric."""

    name: str
    address: str
    server: str


@dataclass(frozen=True)
class Switch:
    name: str
    dpid: int


@dataclass(frozen=True)
class Link:
    """A full-duplex cable. A host's end has port 0."""

    a: str
    a_port: int
    b: str
    b_port: int
    rate_bps: float

    def __str__(self) -> str:
        return f"{self.a}:{self.a_port} - {self.b}:{self.b_port}"


class Channel(NamedTuple):
    """One direction of a link."""

    src: str
    src_port: int
    dst: str
    dst_port: int
    rate_bps: float


@dataclass(frozen=True, eq=False)
class Fabric:
    """A fabric as declared, and which of its links are down. A failure renumbers nothing."""

    hosts: Mapping[str, Host]
    switches: Mapping[str, Switch]
    links: tuple[Link, ...]
    down: frozenset[int] = frozenset()

    def with_down(self, links: Iterable[int]) -> "Fabric":
        """This fabric with exactly these links down."""
        changed = replace(self, down=frozenset(links))
        # Nothing cached depends on `down`, and building it again would dominate a replan.
        changed.__dict__.update(self.__dict__ | changed.__dict__)
        return changed

    def with_rates(self, rates_bps: Mapping[int, float]) -> "Fabric":
        """This fabric with some links running at other rates."""
        links = list(self.links)
        for link, rate_bps in rates_bps.items():
            links[link] = replace(links[link], rate_bps=rate_bps)
        return replace(self, links=tuple(links))

    def is_up(self, channel: int) -> bool:
        return channel // 2 not in self.down

    def edge_of(self, host: str) -> str:
        """The switch that a host is plugged into."""
        return self.channels[self.outgoing[host][0]].dst

    def links_between(self, a: str, b: str) -> list[int]:
        return [out // 2 for out in self.outgoing.get(a, ()) if self.channels[out].dst == b]

    def links_above(self, hosts: Iterable[str]) -> set[int]:
        """The links on any way up from these hosts. A path between two of them uses no other."""
        links: set[int] = set()
        nodes = set(hosts)
        while nodes:
            ups = [
                out
                for node in nodes
                for out in self.outgoing[node]
                if self.heights[self.channels[out].dst] > self.heights[node]
            ]
            links.update(out // 2 for out in ups)
            nodes = {self.channels[out].dst for out in ups}
        return links

    def channel_at(self, node: str, port: int) -> int | None:
        """The channel that leaves `node` by `port`."""
        leaving = self.outgoing.get(node, ())
        return next((out for out in leaving if self.channels[out].src_port == port), None)

    def nodes_of(self, path: Path) -> list[str]:
        return [self.channels[path[0]].src, *(self.channels[channel].dst for channel in path)]

    @cached_property
    def channels(self) -> tuple[Channel, ...]:
        return tuple(
            channel
            for link in self.links
            for channel in (
                Channel(link.a, link.a_port, link.b, link.b_port, link.rate_bps),
                Channel(link.b, link.b_port, link.a, link.a_port, link.rate_bps),
            )
        )

    @cached_property
    def outgoing(self) -> Mapping[str, list[int]]:
        """The channels that leave each node, up or not."""
        leaving: dict[str, list[int]] = {node: [] for node in (*self.hosts, *self.switches)}
        for index, link in enumerate(self.links):
            leaving[link.a].append(2 * index)
            leaving[link.b].append(2 * index + 1)
        return leaving

    @cached_property
    def hosts_at(self) -> Mapping[str, list[str]]:
        """The edge switches, each with its hosts."""
        attached: dict[str, list[str]] = {}
        for host in self.hosts:
            attached.setdefault(self.edge_of(host), []).append(host)
        return attached

    @cached_property
    def host_by_address(self) -> Mapping[str, Host]:
        return {host.address: host for host in self.hosts.values()}

    @cached_property
    def tiers(self) -> Mapping[str, int]:
        """Hops from each node to the nearest host: 1 for an edge switch."""
        return dict.fromkeys(self.switches, 1) | self._hops_from(self.hosts)

    @cached_property
    def heights(self) -> Mapping[str, int]:
        """Each node's level, such that every link leads up or down.

        This is the tier, unless links join switches of one tier. Those lead up towards a root, as
        in up*/down* routing, which keeps dumbbells and rings connected and free of deadlock.
        """
        tiers = self.tiers
        if all(tiers[link.a] != tiers[link.b] for link in self.links):
            return tiers
        root = max(self.switches, key=lambda name: (tiers[name], len(self.outgoing[name])))
        hops = self._hops_from([root])
        heights: dict[str, int] = {}
        for node in sorted(tiers, key=lambda name: (tiers[name], -hops.get(name, 0))):
            neighbours = (self.channels[out].dst for out in self.outgoing[node])
            heights[node] = 1 + max((heights.get(name, -1) for name in neighbours), default=0)
        return heights

    def _hops_from(self, sources: Iterable[str]) -> dict[str, int]:
        hops = dict.fromkeys(sources, 0)
        frontier = deque(hops)
        while frontier:
            node = frontier.popleft()
            for out in self.outgoing[node]:
                neighbour = self.channels[out].dst
                if neighbour not in hops:
                    hops[neighbour] = hops[node] + 1
                    frontier.append(neighbour)
        return hops

"""Hosts, switches and the links between them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from ipaddress import ip_interface
from itertools import count
from typing import Literal, NamedTuple

from hocket.topology.server_entries import ServerEntry
from hocket.topology.servers import Attachment, Server, front_end_networks, servers_of
from hocket.topology.tiers import hops_from, switch_tiers

Path = tuple[int, ...]
"""The channels from one host to another. Link i is channel 2i forwards and 2i + 1 backwards."""

Role = Literal["back-end", "front-end", "storage"]
"""A NIC carries training traffic, or a server's other traffic, or belongs to a storage host."""

NO_DPID = -1
"""The datapath id of a switch that is still to be wired, and whose file gives none."""


def link_of(channel: int) -> int:
    """The link of which a channel is one direction."""
    return channel // 2


def reverse(channel: int) -> int:
    """The other direction of a channel's link."""
    return channel ^ 1


def reversed_path(path: Path) -> Path:
    """The way back over the same links."""
    return tuple(reverse(channel) for channel in reversed(path))


@dataclass(frozen=True)
class Host:
    """A network endpoint: one NIC, with a link for each of its one or two ports.

    Traffic within a server stays off the fabric. With no `role`, the wiring decides whether the NIC
    is on the back end. In a routed fabric, `address` lies in a subnet of `prefix_length` bits
    behind `gateway`, and `other_addresses` are written as `10.1.0.1/31`.
    """

    name: str
    address: str
    server: str
    role: Role | None = None
    prefix_length: int | None = None
    gateway: str | None = None
    other_addresses: tuple[str, ...] = ()

    @property
    def interface(self) -> str:
        """Its address as a file gives it, with the prefix length if there is one."""
        return self.address + ("" if self.prefix_length is None else f"/{self.prefix_length}")

    @property
    def addresses(self) -> tuple[str, ...]:
        """All its addresses, without their prefix lengths."""
        return (self.address, *(other.partition("/")[0] for other in self.other_addresses))


@dataclass(frozen=True)
class Switch:
    """A switch. Its `tier` is given only where the wiring would mislead.

    A switch that routes has a `loopback`, and `addresses` such as `10.1.0.1/24` on interfaces that
    are not one link's.
    """

    name: str
    dpid: int = NO_DPID
    tier: int | None = None
    loopback: str | None = None
    addresses: tuple[str, ...] = ()


@dataclass(frozen=True)
class Link:
    """A full-duplex cable. A host's ports are 0 and 1.

    An end that is a routed interface of a switch has an address, such as `10.1.0.0/31`. Ports
    have OpenFlow's numbers, and the operator's names, such as `swp17s0`, where a file has them.
    """

    a: str
    a_port: int
    b: str
    b_port: int
    rate_bps: float
    a_address: str | None = None
    b_address: str | None = None
    a_port_name: str | None = None
    b_port_name: str | None = None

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
    hardware: Mapping[str, ServerEntry] = field(default_factory=dict)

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
        changed = replace(self, links=tuple(links))
        # A slow link must not change which network is taken for the back end.
        changed.__dict__["servers"] = self.servers
        return changed

    def is_up(self, channel: int) -> bool:
        return link_of(channel) not in self.down

    def edge_of(self, host: str) -> str:
        """The switch that a host is plugged into, or the first of the two."""
        return self.edges_of(host)[0]

    def edges_of(self, host: str) -> tuple[str, ...]:
        """The switch at each of a host's ports."""
        return self._edges[host]

    def rate_of(self, host: str) -> float:
        """The sum of a host's ports' rates, in bits a second."""
        return sum(self.links[link_of(out)].rate_bps for out in self.outgoing[host])

    def is_plugged(self, host: str) -> bool:
        """Whether any of a host's links is up."""
        return any(map(self.is_up, self.outgoing[host]))

    def networks_of(self, host: str) -> frozenset[int]:
        """The networks that a host is on. A NIC of a dual-plane fabric is on two."""
        return self._networks[host]

    def links_between(self, a: str, b: str) -> list[int]:
        return [link_of(out) for out in self.outgoing.get(a, ()) if self.channels[out].dst == b]

    def uplinks_of(self, node: str) -> list[int]:
        """The channels from a node to a higher tier."""
        tiers = self.tiers
        return [out for out in self.outgoing[node] if tiers[self.channels[out].dst] > tiers[node]]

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
            links.update(link_of(out) for out in ups)
            nodes = {self.channels[out].dst for out in ups}
        return links

    def channel_at(self, node: str, port: int) -> int | None:
        """The channel that leaves `node` by `port`."""
        leaving = self.outgoing.get(node, ())
        return next((out for out in leaving if self.channels[out].src_port == port), None)

    def port_name(self, channel: int) -> str | None:
        """The operator's name for the port by which a channel leaves, where the file has one."""
        link = self.links[link_of(channel)]
        return link.b_port_name if channel % 2 else link.a_port_name

    def port_label(self, channel: int) -> str:
        """That port as people know it, such as `leaf1:swp17s0`, or else by its number."""
        node, number = self.channels[channel][:2]
        name = self.port_name(channel)
        return (
            f"{self.hosts[node].server if name and node in self.hosts else node}:{name or number}"
        )

    def link_label(self, link: int) -> str:
        """A link as people know it, such as `l0:swp17 to s1:swp3`."""
        return f"{self.port_label(2 * link)} to {self.port_label(2 * link + 1)}"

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
        for host, edges in self._edges.items():
            for edge in dict.fromkeys(edges):
                attached.setdefault(edge, []).append(host)
        return attached

    @cached_property
    def host_by_address(self) -> Mapping[str, Host]:
        return {address: host for host in self.hosts.values() for address in host.addresses}

    @cached_property
    def switch_by_address(self) -> Mapping[str, str]:
        """The switch that answers from each gateway, interface and loopback address."""
        gateways = [(host.gateway, self.edge_of(name)) for name, host in self.hosts.items()]
        own = [
            (address, name)
            for name, switch in self.switches.items()
            for address in (switch.loopback, *switch.addresses)
        ]
        ends = [
            end
            for each in self.links
            for end in ((each.a_address, each.a), (each.b_address, each.b))
        ]
        return {
            address.partition("/")[0]: name for address, name in gateways + own + ends if address
        }

    @cached_property
    def is_routed(self) -> bool:
        """Whether hosts reach each other through gateways, and not within one subnet."""
        subnets = {
            ip_interface(host.interface).network
            for host in self.hosts.values()
            if host.prefix_length is not None
        }
        return (
            len(subnets) > len(set(self.network_of_switch.values()))
            or any(host.gateway for host in self.hosts.values())
            or any(link.a_address or link.b_address for link in self.links)
        )

    @cached_property
    def has_two_port_nics(self) -> bool:
        return any(len(edges) > 1 for edges in self._edges.values())

    @cached_property
    def nics_by_server(self) -> Mapping[str, list[str]]:
        """Every machine's hosts, whether it has GPUs or not."""
        nics: dict[str, list[str]] = {}
        for name, host in self.hosts.items():
            nics.setdefault(host.server, []).append(name)
        return nics

    @cached_property
    def servers(self) -> Mapping[str, Server]:
        """The machines that have GPUs on the back end, in the hosts' order."""
        roles = {name: host.role for name, host in self.hosts.items()}
        rates_bps = {nic: self.rate_of(nic) for nic in roles if roles[nic] in (None, "back-end")}
        front_end = front_end_networks(
            [Attachment(self._networks[nic], rates_bps[nic]) for nic in nics if roles[nic] is None]
            for nics in self.nics_by_server.values()
            if len(nics) > 1
        )
        for nic in roles if front_end else ():
            if roles[nic] is None and self._networks[nic] <= front_end:
                del rates_bps[nic]
        return servers_of(self.nics_by_server, rates_bps, self.hardware)

    @cached_property
    def storage(self) -> tuple[str, ...]:
        """The storage hosts. They have no GPUs, and no rank is placed on one."""
        return tuple(name for name, host in self.hosts.items() if host.role == "storage")

    @cached_property
    def network_of_switch(self) -> Mapping[str, int]:
        """Switches that are cabled together make one network. They are numbered from 0."""
        networks: dict[str, int] = {}
        numbers = count()
        for switch in (*self.hosts_at, *self.switches):
            if switch not in networks:
                networks |= dict.fromkeys(hops_from([switch], self._neighbours), next(numbers))
        return networks

    @cached_property
    def tiers(self) -> Mapping[str, int]:
        """Each node's tier: 0 for a host, 1 for an edge switch, 2 for a switch above those."""
        declared = {name: switch.tier for name, switch in self.switches.items() if switch.tier}
        return switch_tiers(self._neighbours, self.hosts_at, declared) | dict.fromkeys(
            self.hosts, 0
        )

    @cached_property
    def heights(self) -> Mapping[str, int]:
        """Each node's level, such that every link leads up or down.

        This is the tier, unless links join switches of one tier. Those lead up towards a root, as
        in up*/down* routing, which keeps dumbbells and rings connected and free of deadlock.
        """
        tiers = self.tiers
        if all(tiers[link.a] != tiers[link.b] for link in self.links):
            return tiers
        roots: dict[int, str] = {}
        for name in sorted(self.switches, key=lambda s: (-tiers[s], -len(self.outgoing[s]))):
            roots.setdefault(self.network_of_switch[name], name)
        hops = hops_from(roots.values(), self._neighbours)
        heights = dict.fromkeys(self.hosts, 0)
        for name in sorted(self.switches, key=lambda s: (tiers[s], -hops[s])):
            peers = self._neighbours[name]
            heights[name] = 1 + max((heights.get(peer, 0) for peer in peers), default=0)
        return heights

    @cached_property
    def _edges(self) -> Mapping[str, tuple[str, ...]]:
        edges: dict[str, tuple[str, ...]] = dict.fromkeys(self.hosts, ())
        for link in self.links:
            if link.a in edges:
                edges[link.a] += (link.b,)
            elif link.b in edges:
                edges[link.b] += (link.a,)
        return edges

    @cached_property
    def _neighbours(self) -> Mapping[str, list[str]]:
        neighbours: dict[str, list[str]] = {name: [] for name in self.switches}
        for link in self.links:
            if link.a in neighbours and link.b in neighbours:
                neighbours[link.a].append(link.b)
                neighbours[link.b].append(link.a)
        return neighbours

    @cached_property
    def _networks(self) -> Mapping[str, frozenset[int]]:
        network = self.network_of_switch
        of_edges = {
            edges: frozenset(map(network.__getitem__, edges)) for edges in set(self._edges.values())
        }
        return {host: of_edges[edges] for host, edges in self._edges.items()}

"""Any fabric as a Mininet topology."""

import re
from collections.abc import Iterable, Mapping, Sequence
from ipaddress import IPv4Address
from itertools import combinations
from typing import Any

from mininet.node import Host, Switch
from mininet.topo import Topo

from hocket.emulation.addressing import bare, interface_address
from hocket.topology.fabric import Fabric, reverse

_LONGEST_INTERFACE_NAME = 15
# Mininet puts names into shell commands. The digit keeps them apart from `lo` and the like.
_PLAIN_NAME = re.compile(r"(?!.*-eth)(?=.*\d)[A-Za-z][\w-]*", re.ASCII)
# A NIC hashes by ports as well as addresses, and accepts a reply on either of its own ports.
_HASHING = ("net.ipv4.fib_multipath_hash_policy=1", "net.ipv4.conf.all.rp_filter=0")
_ROUTING = (
    "net.ipv4.ip_forward=1",
    # Replies may come back by another path than their requests took.
    "net.ipv4.conf.all.rp_filter=0",
    "net.ipv4.conf.default.rp_filter=0",
    # A probe's answer then names the link that it came by, if that link has an address.
    "net.ipv4.icmp_errors_use_inbound_ifaddr=1",
    "net.ipv6.conf.default.disable_ipv6=1",
)


def node_names(fabric: Fabric) -> dict[str, str]:
    """Each node's name in Mininet: the fabric's own, unless one cannot name an interface."""
    if all(
        _PLAIN_NAME.fullmatch(channel.src)
        and len(interface_name(channel.src, channel.src_port)) <= _LONGEST_INTERFACE_NAME
        for channel in fabric.channels
    ):
        return {name: name for name in fabric.outgoing}
    hosts = {name: f"h{index}" for index, name in enumerate(fabric.hosts)}
    return hosts | {name: f"s{index}" for index, name in enumerate(fabric.switches)}


def interface_name(node: str, port: int) -> str:
    return f"{node}-eth{port}"


def operators_name(fabric: Fabric, switch: str, port: int) -> str | None:
    """The fabric's name for a switch's port, such as `swp17s0`, if an interface can have it."""
    channel = fabric.channel_at(switch, port) if switch in fabric.switches else None
    name = None if channel is None else fabric.port_name(channel)
    fits = name and len(name) <= _LONGEST_INTERFACE_NAME and _PLAIN_NAME.fullmatch(name)
    return name if fits else None


def routing_commands(
    fabric: Fabric,
    host: str,
    interfaces: Mapping[int, str],
    metrics: str,
    gateways: Mapping[int, str],
) -> list[str]:
    """The `ip` commands that send a host's traffic out of these interfaces, by their channels.

    A two-port NIC hashes each connection onto a port that reaches the peer, as a bond would.
    """
    address = fabric.hosts[host].address
    via = {interfaces[out]: f" via {gateways[out]} onlink" for out in interfaces if gateways}

    def route(prefix: str, devices: Iterable[str]) -> str:
        hops = " ".join(f"nexthop dev {device}{via.get(device, '')}" for device in devices)
        return f"route replace {prefix} src {address} {metrics} {hops}"

    commands = [f"route flush dev {device}" for device in interfaces.values()]
    commands.append(route("default", interfaces.values()))
    if len(fabric.outgoing[host]) == 1:
        return commands
    for peer in (
        peer for peer in fabric.hosts.values() if peer.server != fabric.hosts[host].server
    ):
        reaching = [
            device
            for channel, device in interfaces.items()
            if fabric.network_of_switch[fabric.channels[channel].dst]
            in fabric.networks_of(peer.name)
        ]
        # An ARP reply could come back by the other port, where it would answer nothing.
        commands += [neighbour_entry(peer.address, device) for device in reaching if not gateways]
        if 0 < len(reaching) < len(interfaces):
            commands.append(route(peer.address, reaching))
    return commands


def neighbour_entry(address: str, device: str) -> str:
    """The `ip` command after which a host need not ask for a peer's Ethernet address."""
    return f"neighbour replace {address} lladdr {_mac_of(address)} dev {device}"


def _mac_of(address: str) -> str:
    return (b"\x02\x00" + IPv4Address(address).packed).hex(":")


class FabricHost(Host):  # type: ignore[misc]
    """A NIC, which reaches the other NICs of its server directly, and all else by its ports."""

    def config(
        self,
        siblings: Mapping[int, str] | None = None,
        ports: Sequence[int] = (0,),
        routing: Sequence[str] = (),
        **params: Any,
    ) -> Any:
        result = super().config(**params)
        for port in ports:
            self.intfs[port].setMAC(_mac_of(self.IP()))
            self.cmd("sysctl --ignore", f"net.ipv4.conf.{self.intfs[port]}.rp_filter=0", *_HASHING)
            self.cmd("ip address replace", params["ip"], "dev", self.intfs[port])
        for command in routing:
            self.cmd("ip", command)
        for port, address in (siblings or {}).items():
            self.cmd("ip route add", address, "dev", self.intfs[port], "src", self.IP())
        return result


class FabricTopo(Topo):  # type: ignore[misc]
    """`FabricTopo(fabric)` has the fabric's datapath ids, ports, addresses and rates.

    The NICs of one server are also joined to each other, as NVLink joins its GPUs.
    """

    _SWITCH: Mapping[str, Any] = {"protocols": "OpenFlow13"}

    @staticmethod
    def gateways(fabric: Fabric, host: str) -> dict[int, str]:
        """The router's address beyond each of a host's channels. Bridges have none."""
        return {}

    def build(self, fabric: Fabric) -> None:
        names = node_names(fabric)
        for host in fabric.hosts.values():
            ports = {out: fabric.channels[out].src_port for out in fabric.outgoing[host.name]}
            interfaces = {out: interface_name(names[host.name], ports[out]) for out in ports}
            gateways = self.gateways(fabric, host.name)
            device = next(iter(interfaces.values()))
            others = [f"address add {other} dev {device}" for other in host.other_addresses]
            self.addHost(
                names[host.name],
                cls=FabricHost,
                ip=f"{host.address}/{(host.prefix_length or 32) if gateways else 8}",
                siblings={},
                ports=list(ports.values()),
                routing=others + routing_commands(fabric, host.name, interfaces, "", gateways),
            )
        for switch in fabric.switches.values():
            self.addSwitch(names[switch.name], dpid=f"{switch.dpid:016x}", **self._SWITCH)
        for link in fabric.links:
            ends = names[link.a], names[link.b], link.a_port, link.b_port
            self.addLink(*ends, bw=link.rate_bps / 1e6)
        first_free_port = 1 + fabric.has_two_port_nics
        for nics in fabric.nics_by_server.values():
            for (a_place, a), (b_place, b) in combinations(enumerate(nics, first_free_port), 2):
                self.addLink(names[a], names[b], b_place, a_place)
                self.nodeInfo(names[a])["siblings"][b_place] = fabric.hosts[b].address
                self.nodeInfo(names[b])["siblings"][a_place] = fabric.hosts[a].address


class Router(Switch):  # type: ignore[misc]
    """A network namespace that forwards by its kernel's routes."""

    def __init__(self, name: str, **params: Any) -> None:
        super().__init__(name, **params | {"inNamespace": True})
        self.cmd("sysctl --ignore", *_ROUTING)

    def start(self, _controllers: object) -> None:
        """Mininet has nothing to start, since the routes come from a routing daemon."""


class RoutedTopo(FabricTopo):
    """A fabric that has all its routed addresses, with a router for each switch."""

    _SWITCH: Mapping[str, Any] = {"cls": Router}

    @staticmethod
    def gateways(fabric: Fabric, host: str) -> dict[int, str]:
        return {out: bare(interface_address(fabric, reverse(out))) for out in fabric.outgoing[host]}

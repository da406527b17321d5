"""A fabric running on routers: FRR speaks BGP, and the kernel forwards and hashes."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from hocket.emulation.addressing import (
    bare,
    interface_address,
    is_unnumbered,
    with_routed_addresses,
)
from hocket.emulation.network import frr
from hocket.emulation.network.emulated import Hop, Network
from hocket.emulation.network.limits import check_size
from hocket.emulation.network.machine import check_frr, check_machine
from hocket.emulation.network.sandbox import Sandbox
from hocket.emulation.topo import RoutedTopo, interface_name, operators_name
from hocket.emulation.waiting import wait_for
from hocket.topology.fabric import Fabric, link_of, reverse
from hocket.topology.paths import Paths

ICMP_REPLIES_PER_S = 100

_CONVERGENCE_TIMEOUT_S = 120
_FIVE_TUPLE, _WITHOUT_PROTOCOL = 0x37, 0x33
_HASH_SEED = Path("/proc/sys/net/ipv4/fib_multipath_hash_seed")
_FIRST_TABLE = 1000
# No advertisement is solicited: one that comes just as a link does can be lost to FRR 8.4's bgpd,
# whose session then stays down.
_LINK_LOCAL = ("forwarding=1", "accept_dad=0", "disable_ipv6=0")


@contextmanager
def open_routed_network(fabric: Fabric, terminal: bool = False) -> Iterator["RoutedNetwork"]:
    """Build `fabric` from routers, and wait until BGP has converged.

    The network's own `fabric` has the addresses that this one lacked.
    """
    check_size(fabric)
    check_machine()
    check_frr()
    with closing(Sandbox(terminal)) as sandbox:
        yield RoutedNetwork(with_routed_addresses(fabric), sandbox)


class RoutedNetwork(Network):
    """Each switch is a router in namespaces of its own, where `run` and `spawn` also work."""

    description = "FRR routers"
    _has_static_routes = False

    def __init__(self, fabric: Fabric, sandbox: Sandbox) -> None:
        super().__init__(fabric, sandbox, RoutedTopo)
        self._subnet_of = self._subnets(fabric)
        self._prepare_ports()
        for seed, router in enumerate(fabric.switches, 1):
            self._address(router)
            self.set_hash_seed(router, seed)
            configuration = frr.bgp_configuration(
                fabric, router, self.routed_interface, self._subnet_of
            )
            self.run(["sh", "-ec", frr.INSTALL_CONFIGURATION], router, stdin=configuration)
        self.limit_icmp(ICMP_REPLIES_PER_S)
        self._shape()
        start = (*frr.START, "staticd") if self._has_static_routes else frr.START
        self._daemons = {
            router: self.spawn(start, router, log=self._log(router)) for router in fabric.switches
        }
        self.await_routes()

    def interface(self, node: str, port: int = 0) -> str:
        return operators_name(self.fabric, node, port) or super().interface(node, port)

    def routed_interface(self, router: str, port: int) -> str:
        """The interface that has a port's address, and by which the router's kernel sends."""
        return self.interface(router, port)

    def _subnets(self, fabric: Fabric) -> dict[str, str]:
        """The hosts that are announced by their subnets. Any other is a host route."""
        return {}

    def _prepare_ports(self) -> None:
        """Ready the routed interfaces, which get their addresses next.

        The kernel can pass a few packets along as one, which takes a quarter of the time.
        """
        for router in self.fabric.switches:
            self._name_ports(router)
        script = 'for device; do ethtool -K "$device" tx on rx on tso on gso on; done'
        for node, channels in self.fabric.outgoing.items():
            devices = (self.interface(node, self.fabric.channels[out].src_port) for out in channels)
            self.run(["sh", "-ec", script, "sh", *devices], node)

    def _name_ports(self, router: str) -> None:
        """Mininet's name stays as a second one, so that its prompt still finds the interface."""
        script = ""
        for out in self.fabric.outgoing[router]:
            port = self.fabric.channels[out].src_port
            if name := operators_name(self.fabric, router, port):
                old = interface_name(self.names[router], port)
                script += f"link set dev {old} down\nlink set dev {old} name {name} up\n"
                script += f"link property add dev {name} altname {old}\n"
        if script:
            self.run(["ip", "-batch", "-"], router, stdin=script)

    def vtysh(self, router: str, command: str) -> str:
        return self.run(["vtysh", "-c", command], router).stdout

    def set_hash_seed(self, router: str, seed: int) -> None:
        """Have a router hash the five-tuple in a way of its own. A new seed moves flows.

        Kernels before 6.11 have one seed for all. There, neighbouring tiers hash different fields,
        since routers that hashed alike would leave half the cores idle.
        """
        differs = _HASH_SEED.exists() or self.fabric.heights[router] % 2
        self._set(
            router,
            fib_multipath_hash_policy=3,
            fib_multipath_hash_fields=_FIVE_TUPLE if differs else _WITHOUT_PROTOCOL,
            fib_multipath_hash_seed=seed,
        )

    def limit_icmp(self, replies_per_s: int, routers: Iterable[str] = ()) -> None:
        """Limit the ICMP errors of these routers, or of all. With 0 they answer no probe.

        Kernels before 6.12 apply the limit to each host apart, and cannot be silenced.
        """
        for router in routers or self.fabric.switches:
            self._set(
                router,
                icmp_ratelimit=1000 // max(replies_per_s, 1),
                icmp_msgs_per_sec=replies_per_s,
                icmp_msgs_burst=replies_per_s,
            )

    def await_routes(self) -> None:
        """Wait until every router has just the next hops that the fabric allows, less the cuts."""
        paths = Paths(self.fabric.with_down(self._cut))
        for router in self.fabric.switches:
            has_routes = partial(self._has_routes, router, paths)
            wait_for(has_routes, f"BGP to converge on {router}", _CONVERGENCE_TIMEOUT_S)

    def sent_bytes(self) -> dict[int, int]:
        counts = {}
        for router in self.fabric.switches:
            table = Path(self.sandbox.namespaces_of(self._pids[router])).parent / "net/dev"
            rows = (line.replace(":", " ").split() for line in table.read_text().splitlines()[2:])
            sent = {row[0]: int(row[9]) for row in rows}
            for out in self.fabric.outgoing[router]:
                counts[out] = sent[self.interface(router, self.fabric.channels[out].src_port)]
        return counts

    def next_hop(self, channel: int) -> str:
        src, port, *_ = self.fabric.channels[channel]
        name = self.interface if src in self.fabric.hosts else self.routed_interface
        peer = bare(interface_address(self.fabric, reverse(channel)))
        return f"via {peer} dev {name(src, port)} onlink"

    @contextmanager
    def holding(self, hops: Iterable[Hop]) -> Iterator[None]:
        entries: defaultdict[str, dict[str, None]] = defaultdict(dict)
        for channel, src, dst in hops:
            table = _FIRST_TABLE + channel
            own = entries[self.fabric.channels[channel].src]
            own[f"route {{}} default {self.next_hop(channel)} table {table}\n"] = None
            own[f"rule {{}} from {src} to {dst} table {table}\n"] = None
        self._change("add", entries)
        yield
        self._change("delete", entries)

    def _change(self, verb: str, entries: Mapping[str, Iterable[str]]) -> None:
        for router, templates in entries.items():
            script = "".join(template.format(verb) for template in templates)
            self.run(["ip", "-batch", "-"], router, stdin=script)

    def _address(self, router: str) -> None:
        """Each host is a peer on a port of its own, so a subnet may span ports and leaves."""
        fabric, switch = self.fabric, self.fabric.switches[router]
        local = [str(switch.loopback), *switch.addresses]
        commands, unnumbered = ["link set lo up"], []
        for out in fabric.outgoing[router]:
            _, port, neighbour, *_ = fabric.channels[out]
            own, far = (interface_address(fabric, end) for end in (out, reverse(out)))
            device = self.routed_interface(router, port)
            if is_unnumbered(fabric, link_of(out)):
                addresses = []
                unnumbered.append(device)
            elif host := fabric.hosts.get(neighbour):
                addresses = [f"{bare(own)} peer {address}" for address in host.addresses]
                local += [host.gateway or own]
            elif all("/" in end and not end.endswith("/32") for end in (own, far)):
                addresses = [own]
            else:
                addresses = [f"{bare(own)} peer {bare(far)}"]
            commands += [f"address add {address} dev {device}" for address in addresses]
        # The loopback comes first, so it is what an unnumbered interface answers from.
        commands += [f"address replace {bare(address)}/32 dev lo" for address in local]
        self.run(["ip", "-batch", "-"], router, stdin="\n".join([*commands, ""]))
        if unnumbered:
            # BGP runs between IPv6 link-local addresses there.
            words = (f"net/ipv6/conf/{d}/{each}" for d in unnumbered for each in _LINK_LOCAL)
            self.run(["sysctl", *words], router)

    def _has_routes(self, router: str, paths: Paths) -> bool:
        if self._daemons[router].poll() is not None:
            raise self.sandbox.failure(f"FRR stopped on {router}", self._log(router))
        listing = json.loads(self.run(["ip", "-json", "route", "show"], router).stdout)
        devices = {
            route["dst"]: {hop["dev"] for hop in route.get("nexthops", [route]) if _is_via(hop)}
            for route in listing
        }
        for name, host in self.fabric.hosts.items():
            plugged = paths.fabric.is_plugged(name)
            ahead = paths.next_channels(router, paths.layout.node_of(name)) if plugged else ()
            channels = (self.fabric.channels[channel] for channel in ahead)
            due = {self.routed_interface(router, c.src_port) for c in channels if c.dst != name}
            if name in self._subnet_of and not plugged:
                continue  # Its subnet may have other hosts.
            if devices.get(self._subnet_of.get(name, host.address), set()) != due:
                return False
        return True

    def _set(self, router: str, **settings: int) -> None:
        """In a router's namespace, the kernel shows only the settings that are that router's."""
        words = (f"net.ipv4.{name}={value}" for name, value in settings.items())
        self.run(["sysctl", "--ignore", *words], router)

    def _log(self, router: str) -> str:
        return f"frr-{self.names[router]}"


def _is_via(hop: Mapping[str, object]) -> bool:
    """Whether a next hop in `ip -json route` is a router, by an address of either family."""
    return "gateway" in hop or "via" in hop

"""A fabric running on hybrid switches: FRR routers, each behind a bridge that takes OpenFlow."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from hocket.emulation.addressing import with_routed_addresses
from hocket.emulation.network.emulated import OPENFLOW_ADDRESS, OnOpenVSwitch
from hocket.emulation.network.limits import check_fabric
from hocket.emulation.network.machine import check_frr, check_machine
from hocket.emulation.network.ovs import OpenVSwitch
from hocket.emulation.network.routed import RoutedNetwork
from hocket.emulation.network.sandbox import Sandbox
from hocket.emulation.network.shaping import MTU_BYTES
from hocket.emulation.topo import interface_name, operators_name
from hocket.topology.fabric import Fabric

_FIRST_INNER_PORT = 60_000
_NO_OFFLOADS = 'for device; do ethtool -K "$device" tx off rx off tso off gso off gro off; done'


@contextmanager
def open_hybrid_network(fabric: Fabric, terminal: bool = False) -> Iterator["HybridNetwork"]:
    """Build `fabric` from hybrid switches, and wait until BGP has converged."""
    check_fabric(fabric)
    check_machine()
    check_frr()
    with closing(Sandbox(terminal)) as sandbox:
        yield HybridNetwork(with_routed_addresses(fabric), sandbox)


class HybridNetwork(OnOpenVSwitch, RoutedNetwork):
    """Each cable ends at a bridge, in a VLAN that it shares with one interface of the router.

    The bridge's one rule, `NORMAL`, therefore hands every packet to the router. A rule above it
    can send a packet from cable to cable, as on a switch whose OpenFlow table comes first.
    """

    description = "hybrid switches"

    def __init__(self, fabric: Fabric, sandbox: Sandbox) -> None:
        self.ovs = OpenVSwitch(sandbox)
        super().__init__(fabric, sandbox)
        self._widen_buffers()

    def interface(self, node: str, port: int = 0) -> str:
        """The cables of all switches end in one namespace, where operators' names would clash."""
        return interface_name(self.names[node], port)

    def routed_interface(self, router: str, port: int) -> str:
        return operators_name(self.fabric, router, port) or f"{self.names[router]}-r{port}"

    def cut(self, *links: int) -> None:
        super().cut(*links)
        self._set_carriers(links, "down")

    def restore(self, *links: int) -> None:
        super().restore(*links)
        self._set_carriers(links, "up")

    def _set_carriers(self, links: tuple[int, ...], state: str) -> None:
        """A real switch's routing sees the carrier of the cable itself."""
        ends = (end for link in links for end in self.fabric.channels[2 * link : 2 * link + 2])
        inner = (self._inner(at, port) for at, port, *_ in ends if at in self.fabric.switches)
        self.run(["ip", "-batch", "-"], stdin="".join(f"link set {d} {state}\n" for d in inner))

    def _inner(self, router: str, port: int) -> str:
        """The bridge's end of the veth that leads to a routed interface."""
        return f"{self.names[router]}-i{port}"

    def _place_of(self, node: str) -> str | None:
        return node if node in self.fabric.hosts else None

    def _prepare_ports(self) -> None:
        for number, router in enumerate(self.fabric.switches):
            self._bridge(number, router)
        # Giving a bridge its first controller empties its table, so the rule comes after that.
        self.set_controllers([OPENFLOW_ADDRESS])
        for router in self.fabric.switches:
            self.ofctl(router, "add-flow", "priority=0,actions=NORMAL")

    def _bridge(self, number: int, router: str) -> None:
        fabric, bridge = self.fabric, self.names[router]
        inside, outside, devices = "", "", []
        settings = ["add-br", bridge, "--", "set", "Bridge", bridge, "datapath_type=netdev"]
        settings += ["fail_mode=secure", "protocols=OpenFlow13"]
        settings += [f"other-config:datapath-id={fabric.switches[router].dpid:016x}"]
        settings += ["other-config:disable-in-band=true", f"other-config:dp-desc={bridge}"]
        for index, out in enumerate(fabric.outgoing[router], 1):
            port = fabric.channels[out].src_port
            cable, inner = self.interface(router, port), self._inner(router, port)
            routed = self.routed_interface(router, port)
            mac = (b"\x06\x00" + (number << 16 | index).to_bytes(4, "big")).hex(":")
            inside += (
                f"link set {cable} address {mac} netns 1\n"
                f"link add {routed} address {mac} mtu {MTU_BYTES} type veth "
                f"peer name {inner} mtu {MTU_BYTES} netns 1\n"
                f"link set {routed} up\n"
            )
            outside += f"link set {cable} up\nlink set {inner} up\n"
            devices.append(routed)
            for device, wanted in ((cable, port), (inner, _FIRST_INNER_PORT + index)):
                settings += ["--", "add-port", bridge, device, f"tag={index}"]
                settings += ["--", "set", "Interface", device, f"ofport_request={wanted}"]
        self.run(["ip", "-batch", "-"], router, stdin=inside)
        self.run(["sh", "-ec", _NO_OFFLOADS, "sh", *devices], router)
        self.run(["ip", "-batch", "-"], stdin=outside)
        self.ovs.vsctl(*settings)

"""Routers that have the controller as one more BGP peer, by the lines that operators are given."""

import secrets
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from ipaddress import IPv4Address, ip_interface

from hocket.controller.forwarding.bgp.beacons import Beacons
from hocket.controller.forwarding.bgp.peering import find_gobgpd
from hocket.controller.forwarding.bgp.switch_lines import SwitchLines
from hocket.controller.settings import Settings
from hocket.emulation.addressing import bare, with_routed_addresses
from hocket.emulation.network.limits import check_size
from hocket.emulation.network.machine import check_frr, check_machine
from hocket.emulation.network.routed import RoutedNetwork
from hocket.emulation.network.sandbox import Sandbox
from hocket.topology.fabric import Fabric

CONTROLLER = IPv4Address("192.0.2.1")


@contextmanager
def open_peered_network(fabric: Fabric, terminal: bool = False) -> Iterator["PeeredNetwork"]:
    """Build `fabric` from routers that accept host routes, and wait until BGP has converged."""
    check_size(fabric)
    check_machine()
    check_frr()
    find_gobgpd()
    with closing(Sandbox(terminal)) as sandbox:
        yield PeeredNetwork(with_routed_addresses(fabric), sandbox)


class PeeredNetwork(RoutedNetwork):
    """Each router has a cable of its own to the controller, which no fault of the fabric cuts."""

    _has_static_routes = True

    def __init__(self, fabric: Fabric, sandbox: Sandbox) -> None:
        settings, password = Settings(), secrets.token_hex(16)
        beacons = Beacons(fabric, settings.bgp_beacons)
        self.lines = SwitchLines(beacons, settings, [CONTROLLER], password, self._interface_of)
        password_file = sandbox.folder / "bgp-password"
        password_file.write_text(password)
        self.controller_flags = ("--bgp-password-file", password_file)
        super().__init__(fabric, sandbox)
        for number, router in enumerate(fabric.switches):
            self._cable_to_controller(number, router)
            self.configure(router, self.lines.setup(router))

    def configure(self, router: str, lines: list[str]) -> None:
        """Enter lines as an operator would. One that FRR refuses raises a LabError."""
        words = (word for line in ("configure terminal", *lines) for word in ("-c", line))
        self.run(["vtysh", *words], router)

    def _subnets(self, fabric: Fabric) -> dict[str, str]:
        """Switches above the leaves steer only to hosts that the fabric knows by their subnets."""
        members = defaultdict(list)
        for name, host in fabric.hosts.items():
            members[ip_interface(host.interface).network].append(name)
        return {
            name: str(subnet)
            for subnet, names in members.items()
            if subnet.prefixlen < 32
            and (len(names) == 1 or len({e for n in names for e in fabric.edges_of(n)}) == 1)
            for name in names
        }

    def _interface_of(self, channel: int) -> str:
        return self.routed_interface(*self.fabric.channels[channel][:2])

    def _cable_to_controller(self, number: int, router: str) -> None:
        loopback, far = bare(str(self.fabric.switches[router].loopback)), f"peer{number}"
        inside = (
            f"link add hocket up type veth peer name {far} netns 1\n"
            f"address add {loopback} peer {CONTROLLER} dev hocket\n"
        )
        outside = f"link set {far} up\naddress add {CONTROLLER} peer {loopback} dev {far}\n"
        self.run(["ip", "-batch", "-"], router, stdin=inside)
        self.run(["ip", "-batch", "-"], stdin=outside)

"""A fabric, running: hosts in namespaces, shaped links, and Open vSwitch bridges or routers."""

import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from subprocess import CompletedProcess
from typing import Any, NamedTuple

from hocket.emulation.network import shaping
from hocket.emulation.network.limits import check_fabric
from hocket.emulation.network.loss import Hook, loss_rules
from hocket.emulation.network.machine import check_machine
from hocket.emulation.network.ovs import OpenVSwitch
from hocket.emulation.network.sandbox import Command, Process, Sandbox
from hocket.emulation.topo import (
    FabricTopo,
    interface_name,
    neighbour_entry,
    node_names,
    routing_commands,
)
from hocket.topology.fabric import Fabric, link_of

OPENFLOW_ADDRESS = "127.0.0.1:6653"
# An Ethernet frame of the type set aside for experiments, which every host ignores.
_INERT_FRAME = "020000000001" + "020000000002" + "88b5" + "00" * 46
# The lab's own rules rank above the controller's base layer and below its engineered paths.
_HOLDING_PRIORITY = 900
_HOLDING_COOKIE = 0x1AB
# So many hosts can all ask for each other, and still fit the table that all namespaces share.
_MOST_HOSTS_THAT_ASK = 24


class Hop(NamedTuple):
    """A channel by which a switch sends what goes from one address to another."""

    channel: int
    src: str
    dst: str


class Network(ABC):
    """A running fabric. Nodes go by their names in the fabric, and links by their index in it."""

    description: str
    """What its switches are, in the plural."""
    controller_flags: tuple[object, ...] = ()
    """What a controller must be told before these switches will talk to it."""

    def __init__(self, fabric: Fabric, sandbox: Sandbox, topo: type[FabricTopo]) -> None:
        self.fabric = fabric
        self.sandbox = sandbox
        self.folder = sandbox.folder
        self.names = node_names(fabric)
        self._topo = topo
        self._rates_bps = {index: link.rate_bps for index, link in enumerate(fabric.links)}
        self._cut: set[int] = set()
        pids = sandbox.ask_init((topo, fabric))
        self._pids: dict[str | None, int] = {
            node: pids[name] for node, name in self.names.items() if name in pids
        }
        self._pids[None] = 1
        for host in fabric.hosts:
            self._route(host)

    def spawn(self, command: Command, host: str | None = None, **options: Any) -> Process:
        """Start `command` on a host or beside the controller, with `Sandbox.spawn`'s options."""
        return self.sandbox.spawn(command, self._pids[host], **options)

    def run(
        self, command: Command, host: str | None = None, **options: Any
    ) -> CompletedProcess[str]:
        """Run `command` on a host or beside the controller, with `Sandbox.run`'s options."""
        return self.sandbox.run(command, self._pids[host], **options)

    def interface(self, node: str, port: int = 0) -> str:
        return interface_name(self.names[node], port)

    def namespace(self, host: str) -> str:
        """The file by which to enter a host's network namespace."""
        return f"{self.sandbox.namespaces_of(self._pids[host])}/net"

    def pid_of(self, host: str) -> int:
        """A process in a host's namespaces, by its number within the lab."""
        return self._pids[host]

    def cut(self, *links: int) -> None:
        """Take links down, as if their cables were pulled."""
        self._cut.update(links)
        self._batch("ip", dict.fromkeys(links, "link set dev {} down\n"))

    def restore(self, *links: int) -> None:
        """Bring links back up. Their rates stay as last set."""
        self._cut.difference_update(links)
        self._batch("ip", dict.fromkeys(links, "link set dev {} up\n"))
        for link in (self.fabric.links[index] for index in links):
            for host in {link.a, link.b} & self.fabric.hosts.keys():
                self._route(host)

    def set_rates(self, rates_bps: Mapping[int, float]) -> None:
        """Change links' rates, in both directions. No switch is told."""
        self._rates_bps.update(rates_bps)
        self._batch("tc", {link: shaping.rates("{0}", rate) for link, rate in rates_bps.items()})

    def set_losses(self, shares: Mapping[int, float]) -> None:
        """Have links drop these shares of the hosts' packets, both ways. No counter shows it."""
        hosts = [address for host in self.fabric.hosts.values() for address in host.addresses]
        scripts: defaultdict[str | None, str] = defaultdict(str)
        for link, share in shares.items():
            for channel in (2 * link, 2 * link + 1):
                src, src_port, dst, dst_port, _ = self.fabric.channels[channel]
                hook: Hook = "ingress" if self._place_of(dst) else "egress"
                node, port = (dst, dst_port) if hook == "ingress" else (src, src_port)
                rules = loss_rules(channel, hook, self.interface(node, port), share, hosts)
                scripts[self._place_of(node)] += rules
        for place, script in scripts.items():
            self.run(["nft", "--file", "-"], place, stdin=script)

    def fix_neighbours(self) -> None:  # noqa: B027
        """Make sure that every host can have many peers. Behind a router it has one neighbour."""

    def set_controllers(self, addresses: Iterable[str], switches: Iterable[str] = ()) -> None:  # noqa: B027
        """Point these switches, or all, at controllers given as HOST:PORT, if they take any."""

    def await_routes(self) -> None:  # noqa: B027
        """Wait until the switches' own routing, if they have any, has followed the links."""

    def switches_waited_s(self) -> float:
        """How long forwarding has waited for a processor. The kernel's goes ahead of all others."""
        return 0.0

    @abstractmethod
    def sent_bytes(self) -> dict[int, int]:
        """What the switches' port counters say has entered each channel that leaves a switch."""

    @abstractmethod
    def next_hop(self, channel: int) -> str:
        """The words by which `ip route` names a channel as a next hop."""

    @abstractmethod
    def holding(self, hops: Iterable[Hop]) -> AbstractContextManager[None]:
        """Have the switches take these hops during the block, whatever they would hash."""

    def _route(self, host: str) -> None:
        interfaces = {
            out: self.interface(host, self.fabric.channels[out].src_port)
            for out in self.fabric.outgoing[host]
            if link_of(out) not in self._cut
        }
        metrics, gateways = shaping.ROUTE_METRICS, self._topo.gateways(self.fabric, host)
        commands = routing_commands(self.fabric, host, interfaces, metrics, gateways)
        self.run(["ip", "-batch", "-"], host, stdin="\n".join([*commands, ""]))

    def _shape(self) -> None:
        rates_bps = self._rates_bps.items()
        self._batch("tc", {link: shaping.queues("{0}", rate) for link, rate in rates_bps})

    def _place_of(self, node: str) -> str | None:
        """The node in whose namespaces a node's cables end, or None for the controller's."""
        return node if node in self._pids else None

    def _batch(self, program: str, templates: Mapping[int, str]) -> None:
        """Fill in each link's template for both its interfaces, and run it where each one is."""
        scripts: defaultdict[str | None, str] = defaultdict(str)
        for link, template in templates.items():
            for node, port, *_ in self.fabric.channels[2 * link : 2 * link + 2]:
                scripts[self._place_of(node)] += template.format(self.interface(node, port))
        for place, script in scripts.items():
            self.run([program, "-batch", "-"], place, stdin=script)


@contextmanager
def open_network(fabric: Fabric, terminal: bool = False) -> Iterator["BridgedNetwork"]:
    """Build `fabric`, with its links at the rates that it gives, and with empty switch tables."""
    check_fabric(fabric)
    check_machine()
    with closing(Sandbox(terminal)) as sandbox:
        yield BridgedNetwork(fabric, sandbox)


class OnOpenVSwitch(Network):
    """A network whose cables end at the bridges of one Open vSwitch, beside the controller."""

    ovs: OpenVSwitch

    def ofctl(self, switch: str, action: str, *arguments: object, stdin: str = "") -> str:
        command = ["ovs-ofctl", "-O", "OpenFlow13", action, self.names[switch], *arguments]
        return self.run(command, stdin=stdin).stdout

    def set_controllers(self, addresses: Iterable[str], switches: Iterable[str] = ()) -> None:
        targets = list(addresses)
        arguments: list[str] = []
        for index, switch in enumerate(switches or self.fabric.switches):
            rows = [f"@c{index}_{number}" for number in range(len(targets))]
            for row, target in zip(rows, targets, strict=True):
                arguments += ["--", f"--id={row}", "create", "Controller"]
                arguments += [f'target="tcp:{target}"', "max_backoff=1000"]
            arguments += ["--", "set", "Bridge", self.names[switch]]
            arguments += [f"controller=[{','.join(rows)}]"]
        self.ovs.vsctl(*arguments)

    def switches_waited_s(self) -> float:
        return self.ovs.waited_s()

    def sent_bytes(self) -> dict[int, int]:
        counts = {}
        for switch in self.fabric.switches:
            report = self.ofctl(switch, "dump-ports")
            for port, sent in re.findall(r"port +(\d+):.*\n +tx pkts=\d+, bytes=(\d+)", report):
                if (channel := self.fabric.channel_at(switch, int(port))) is not None:
                    counts[channel] = int(sent)
        return counts

    def _widen_buffers(self) -> None:
        host = next(iter(self.fabric.hosts))
        _, _, edge, port, _ = self.fabric.channels[self.fabric.outgoing[host][0]]
        self.ofctl(edge, "packet-out", f"in_port=controller packet={_INERT_FRAME} actions={port}")
        self.ovs.widen_buffers()


class BridgedNetwork(OnOpenVSwitch):
    """Each switch is a bridge of one Open vSwitch, which runs beside the controller."""

    description = "Open vSwitch bridges"

    def __init__(self, fabric: Fabric, sandbox: Sandbox) -> None:
        self.ovs = OpenVSwitch(sandbox)
        super().__init__(fabric, sandbox, FabricTopo)
        self._tune()
        self.set_controllers([OPENFLOW_ADDRESS])

    def restart_switches(self) -> None:
        """Kill the switch daemon and start it again, which empties every table."""
        self.ovs.restart()
        self._tune()

    def fix_neighbours(self) -> None:
        """Permanent entries do not count against the kernel's limit."""
        hosts = self.fabric.hosts
        for host in hosts if len(hosts) > _MOST_HOSTS_THAT_ASK else ():
            device = self.interface(host, self.fabric.channels[self.fabric.outgoing[host][0]][1])
            script = "".join(
                f"{neighbour_entry(peer.address, device)}\n" for peer in hosts.values()
            )
            self.run(["ip", "-batch", "-"], host, stdin=script)

    def next_hop(self, channel: int) -> str:
        return f"dev {self.interface(*self.fabric.channels[channel][:2])}"

    @contextmanager
    def holding(self, hops: Iterable[Hop]) -> Iterator[None]:
        rules: defaultdict[str, str] = defaultdict(str)
        start = f"cookie={_HOLDING_COOKIE},priority={_HOLDING_PRIORITY}"
        for channel, src, dst in hops:
            switch, port, *_ = self.fabric.channels[channel]
            for match in (f"ip,nw_src={src},nw_dst={dst}", f"arp,arp_spa={src},arp_tpa={dst}"):
                rules[switch] += f"{start},{match},actions={port}\n"
        for switch, text in rules.items():
            self.ofctl(switch, "add-flows", "-", stdin=text)
        yield
        for switch in rules:
            self.ofctl(switch, "del-flows", f"cookie={_HOLDING_COOKIE}/-1")

    def _tune(self) -> None:
        """Shape the links. The switch resets a port's queues when it takes it, so this follows."""
        self._shape()
        self._widen_buffers()

"""A fabric, running: hosts in namespaces, Open vSwitch bridges, and shaped links."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from subprocess import CompletedProcess
from typing import Any

from hocket.emulation.network import shaping
from hocket.emulation.network.limits import check_fabric
from hocket.emulation.network.machine import check_machine
from hocket.emulation.network.ovs import OpenVSwitch
from hocket.emulation.network.sandbox import Command, Process, Sandbox
from hocket.emulation.topo import interface_name, node_names, routing_commands
from hocket.topology.fabric import Fabric, link_of

OPENFLOW_ADDRESS = "127.0.0.1:6653"
# An Ethernet frame of the type set aside for experiments, which every host ignores.
_INERT_FRAME = "020000000001" + "020000000002" + "88b5" + "00" * 46


@contextmanager
def open_network(fabric: Fabric, terminal: bool = False) -> Iterator["Network"]:
    """Build `fabric`, with its links at the rates that it gives, and with empty switch tables."""
    check_fabric(fabric)
    check_machine()
    with closing(Sandbox(terminal)) as sandbox:
        yield Network(fabric, sandbox)


class Network:
    """A running fabric. Nodes go by their names in the fabric, and links by their index in it."""

    def __init__(self, fabric: Fabric, sandbox: Sandbox) -> None:
        self.fabric = fabric
        self.sandbox = sandbox
        self.folder = sandbox.folder
        self.names = node_names(fabric)
        self._rates_bps = {index: link.rate_bps for index, link in enumerate(fabric.links)}
        self._cut: set[int] = set()
        self.ovs = OpenVSwitch(sandbox)
        pids = sandbox.ask_init(fabric)
        self._pids: dict[str | None, int] = {host: pids[self.names[host]] for host in fabric.hosts}
        self._pids[None] = 1
        for host in fabric.hosts:
            self._route(host)
        self._tune()
        self.set_controllers([OPENFLOW_ADDRESS])

    def spawn(self, command: Command, host: str | None = None, **options: Any) -> Process:
        """Start `command` on a host or beside the switches, with `Sandbox.spawn`'s options."""
        return self.sandbox.spawn(command, self._pids[host], **options)

    def run(
        self, command: Command, host: str | None = None, **options: Any
    ) -> CompletedProcess[str]:
        """Run `command` on a host or beside the switches, with `Sandbox.run`'s options."""
        return self.sandbox.run(command, self._pids[host], **options)

    def ofctl(self, switch: str, action: str, *arguments: object, stdin: str = "") -> str:
        command = ["ovs-ofctl", "-O", "OpenFlow13", action, self.names[switch], *arguments]
        return self.run(command, stdin=stdin).stdout

    def interface(self, node: str, port: int = 0) -> str:
        return interface_name(self.names[node], port)

    def namespace(self, host: str) -> str:
        """The file by which to enter a host's network namespace."""
        return f"{self.sandbox.namespaces_of(self._pids[host])}/net"

    def set_controllers(self, addresses: Iterable[str], switches: Iterable[str] = ()) -> None:
        """Point these switches, or all, at controllers given as HOST:PORT."""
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

    def restart_switches(self) -> None:
        """Kill the switch daemon and start it again, which empties every table."""
        self.ovs.restart()
        self._tune()

    def sent_bytes(self) -> dict[int, int]:
        """What the switches' port counters say has entered each channel that leaves a switch."""
        counts = {}
        for switch in self.fabric.switches:
            report = self.ofctl(switch, "dump-ports")
            for port, sent in re.findall(r"port +(\d+):.*\n +tx pkts=\d+, bytes=(\d+)", report):
                if (channel := self.fabric.channel_at(switch, int(port))) is not None:
                    counts[channel] = int(sent)
        return counts

    def _route(self, host: str) -> None:
        interfaces = {
            out: self.interface(host, self.fabric.channels[out].src_port)
            for out in self.fabric.outgoing[host]
            if link_of(out) not in self._cut
        }
        commands = routing_commands(self.fabric, host, interfaces, shaping.ROUTE_METRICS)
        self.run(["ip", "-batch", "-"], host, stdin="\n".join([*commands, ""]))

    def _tune(self) -> None:
        """Shape the links. The switch resets a port's queues when it takes it, so this follows."""
        rates_bps = self._rates_bps.items()
        self._batch("tc", {link: shaping.queues("{0}", rate) for link, rate in rates_bps})
        host = next(iter(self.fabric.hosts))
        _, _, edge, port, _ = self.fabric.channels[self.fabric.outgoing[host][0]]
        self.ofctl(edge, "packet-out", f"in_port=controller packet={_INERT_FRAME} actions={port}")
        self.ovs.widen_buffers()

    def _batch(self, program: str, templates: Mapping[int, str]) -> None:
        """Fill in each link's template for both its interfaces, and run it where each one is."""
        scripts: defaultdict[str | None, str] = defaultdict(str)
        for link, template in templates.items():
            for node, port, *_ in self.fabric.channels[2 * link : 2 * link + 2]:
                place = node if node in self.fabric.hosts else None
                scripts[place] += template.format(self.interface(node, port))
        for place, script in scripts.items():
            self.run([program, "-batch", "-"], place, stdin=script)

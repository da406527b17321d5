"""A fabric as text, in Hocket's own format or another tool's."""

import json
import re
from collections.abc import Callable

from hocket.formats.documents import as_yaml
from hocket.formats.errors import InputError
from hocket.formats.hostlists import fold
from hocket.topology.document import exact_rate, fabric_to_document, server_entry
from hocket.topology.readers.survey import Reading
from hocket.topology.server_entries import ServerEntry


def _as_dot(reading: Reading) -> str:
    fabric = reading.complete()

    def end(node: str, port: int, name: str | None) -> str:
        usual = f"eth{port + 1}" if node in fabric.hosts else f"swp{port}"
        return f"{_quoted(node)}:{_quoted(name or usual)}"

    has_names = any(link.a_port_name or link.b_port_name for link in fabric.links)
    lines = [] if has_names else ["hocket_ports=numbered"]
    for name, host in fabric.hosts.items():
        attributes = _attributes(
            function="host",
            server=host.server,
            network=host.role,
            address=host.interface,
            gateway=host.gateway,
            addresses=host.other_addresses,
            ports_per_nic=2 if len(fabric.edges_of(name)) > 1 else None,
            **server_entry(fabric.hardware.get(host.server, ServerEntry())),
        )
        lines.append(f"{_quoted(name)} [{attributes}]")
    for name, switch in fabric.switches.items():
        attributes = _attributes(
            function="switch",
            hocket_dpid=hex(switch.dpid),
            hocket_tier=switch.tier,
            loopback=switch.loopback,
            addresses=switch.addresses,
        )
        lines.append(f"{_quoted(name)} [{attributes}]")
    for link in fabric.links:
        attributes = _attributes(
            speed=exact_rate(link.rate_bps), tailaddress=link.a_address, headaddress=link.b_address
        )
        a, b = (
            end(link.a, link.a_port, link.a_port_name),
            end(link.b, link.b_port, link.b_port_name),
        )
        lines.append(f"{a} -- {b} [{attributes}]")
    return "graph fabric {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def _quoted(text: str) -> str:
    if "\\" in text:
        raise InputError(f"DOT cannot hold the name {text!r}")
    return '"' + text.replace('"', '\\"') + '"'


def _attributes(**values: object) -> str:
    said = {key: ",".join(v) if isinstance(v, list | tuple) else v for key, v in values.items()}
    return " ".join(f"{k}={_quoted(str(v))}" for k, v in said.items() if v not in (None, ""))


def _as_slurm(reading: Reading) -> str:
    """Slurm needs only the back end's shape, and knows servers and not their NICs."""
    fabric, lines = reading.fabric, []
    back_end = {nic: name for name, server in fabric.servers.items() for nic in server.nics}
    for name in (*fabric.switches, *fabric.servers):
        if re.search(r"""[\s,=#"\\\[\]]""", name):
            raise InputError(f"Slurm cannot hold the name {name!r}")
    written: set[str] = set()
    for switch in sorted(fabric.switches, key=fabric.tiers.__getitem__):
        peers = [fabric.channels[out].dst for out in fabric.outgoing[switch]]
        below = [p for p in peers if p in written and fabric.tiers[p] < fabric.tiers[switch]]
        nodes = [back_end[peer] for peer in peers if peer in back_end]
        if below or nodes:
            written.add(switch)
            listed = f"Switches={fold(below)}" if below else f"Nodes={fold(nodes)}"
            lines.append(f"SwitchName={switch} {listed}")
    return "\n".join(lines) + "\n"


WRITERS: dict[str, Callable[[Reading], str]] = {
    "yaml": lambda reading: as_yaml(fabric_to_document(reading.complete())),
    "json": lambda reading: json.dumps(fabric_to_document(reading.complete())) + "\n",
    "dot": _as_dot,
    "slurm": _as_slurm,
}

"""A fabric as text, in Hocket's own format or another tool's."""

import json
import re
from collections.abc import Callable
from typing import Any

from hocket.formats.documents import as_yaml
from hocket.formats.errors import InputError
from hocket.formats.hostlists import fold
from hocket.topology.document import fabric_to_document
from hocket.topology.readers.survey import Reading
from hocket.topology.server_entries import ServerEntry


def exact_rate(rate_bps: float) -> str | float:
    for unit, scale in (("Gbps", 1e9), ("Mbps", 1e6)):
        if (rate_bps / scale).is_integer():
            return f"{rate_bps / scale:.0f}{unit}"
    return rate_bps


def _document(reading: Reading) -> dict[str, Any]:
    document = fabric_to_document(reading.complete())
    for link in document["links"]:
        link["rate"] = exact_rate(link["rate"])
    for server in document.get("servers", ()):
        if "interconnect_rate" in server:
            server["interconnect_rate"] = exact_rate(server["interconnect_rate"])
    return document


def _as_json(reading: Reading) -> str:
    return json.dumps(_document(reading)) + "\n"


def _as_dot(reading: Reading) -> str:
    fabric = reading.complete()

    def end(node: str, port: int, name: str | None) -> str:
        usual = f"eth{port + 1}" if node in fabric.hosts else f"swp{port}"
        return f"{_quoted(node)}:{_quoted(name or usual)}"

    has_names = any(link.a_port_name or link.b_port_name for link in fabric.links)
    lines = [] if has_names else ["hocket_ports=numbered"]
    for name, host in fabric.hosts.items():
        inside = fabric.hardware.get(host.server, ServerEntry())
        attributes = _attributes(
            function="host",
            server=host.server,
            network=host.role,
            address=host.interface,
            gateway=host.gateway,
            addresses=",".join(host.other_addresses),
            ports_per_nic=2 if len(fabric.edges_of(name)) > 1 else None,
            gpus=inside.gpus,
            gpu=inside.gpu,
            gpu_nics=",".join(inside.gpu_nics or ()),
            nvlink_gpus=inside.nvlink_gpus,
            nvlink_domain=inside.nvlink_domain,
            interconnect_rate=inside.interconnect_rate and exact_rate(inside.interconnect_rate),
        )
        lines.append(f"{_quoted(name)} [{attributes}]")
    for name, switch in fabric.switches.items():
        addresses = ",".join(switch.addresses)
        attributes = _attributes(
            function="switch",
            hocket_dpid=hex(switch.dpid),
            hocket_tier=switch.tier,
            loopback=switch.loopback,
            addresses=addresses,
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
    said = ((key, value) for key, value in values.items() if value not in (None, ""))
    return " ".join(f"{key}={_quoted(str(value))}" for key, value in said)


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
    "yaml": lambda reading: as_yaml(_document(reading)),
    "json": _as_json,
    "dot": _as_dot,
    "slurm": _as_slurm,
}

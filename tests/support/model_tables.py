"""Model switches, and walking a packet through their tables to see where it can end up."""

from ipaddress import IPv4Address

from hocket.controller.forwarding.openflow.compiler import Compiler
from hocket.controller.forwarding.openflow.rules import ARP
from hocket.controller.forwarding.openflow.walk import ip_headers, walk
from hocket.topology.document import fabric_from_document
from support.fabrics import AWKWARD, generated

_MIXED_CABLES = (
    "h0-e0 h0-e1 h1-e1 h2-e2 h2-e2 h3-e2 h3-e3 e0-a0 e0-a1 e1-a0 e1-a1 e2-a2 e2-a3 e3-a2 e3-a3 "
    "a0-c0 a0-c1 a1-c2 a2-c0 a2-c1 a3-c2"
)
SEVERAL_PORTS = {
    "dual ToR": generated("leaf-spine", leaves=4, spines=2, hosts_per_leaf=2, dual_tor=True),
    "dual plane": generated("leaf-spine", leaves=2, spines=2, hosts_per_leaf=2, dual_plane=True),
    "mixed ports": fabric_from_document(
        {
            "link_rate": "10Mbps",
            "hosts": ["h0", "h1", "h2", "h3"],
            "links": [cable.split("-") for cable in _MIXED_CABLES.split()],
        }
    ),
}
EVERY_SHAPE = AWKWARD | SEVERAL_PORTS


def compile_all(compiler):
    compiler.compile_some(1)
    while compiler.queued_jobs or compiler.has_queued_counts:
        compiler.compile_some(1000)
    return compiler


def compiled(fabric, routes=(), down=(), choosing=(), counted=(), **options):
    """A new compiler that has been given all of this at once."""
    compiler = Compiler(fabric, down=frozenset(down), **options)
    compiler.set_choosing_ports(choosing)
    compiler.set_routes(dict(routes))
    compiler.set_counted(counted, True)
    return compile_all(compiler)


def tables_of(*arguments, **options):
    return compiled(*arguments, **options).desired.tables


class ModelSwitch:
    """Applies rules one at a time, and calls `after_change` on each state in between."""

    def __init__(self, name, after_change=lambda switch, key: None):
        self.name = name
        self.rules = {}
        self.capacity = None
        self.after_change = after_change

    async def write(self, rules):
        refused = {}
        for key, action in rules.items():
            if key not in self.rules and len(self.rules) == self.capacity:
                refused[key] = "its table is full"
            else:
                self.rules[key] = action
                self.after_change(self.name, key)
        return refused

    async def remove(self, keys):
        for key in keys:
            del self.rules[key]
            self.after_change(self.name, key)


def packet(fabric, src, dst, port=40000, protocol=6):
    address = fabric.hosts[dst].address if dst in fabric.hosts else dst
    return ip_headers(fabric.hosts[src].address, address, protocol, port)


def arp_request(fabric, dst):
    return {"eth_type": ARP, "arp_tpa": int(IPv4Address(fabric.hosts[dst].address))}


def journeys(fabric, tables, src, headers):
    """Every way that a packet can go, as (its last host, "dropped" or "looped", the channels)."""
    return [
        (fabric.channels[path[-1]].dst if ending == "delivered" else ending, path)
        for ending, path, _ in walk(fabric, tables, src, headers)
    ]


def endings(fabric, tables, src, headers):
    return {ending for ending, _ in journeys(fabric, tables, src, headers)}

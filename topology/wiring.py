"""From names and cables to a checked fabric, deriving the ports, ids and addresses not given."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from ipaddress import IPv4Address
from itertools import count
from typing import NamedTuple

from hocket.formats.errors import FieldError, suggest
from hocket.topology.addressing import check_addresses
from hocket.topology.fabric import NO_DPID, Fabric, Host, Link, Role, Switch
from hocket.topology.server_entries import ServerEntry

MAX_HOSTS = 131_072
MAX_LINKS = 500_000
MAX_PORTS = 2
MAX_TIER = 16
_FIRST_ADDRESS = int(IPv4Address("10.0.0.0"))


class Endpoint(NamedTuple):
    """A host as a file gives it. Addresses may have a prefix length, as in `10.1.0.1/31`."""

    name: str
    address: str | None = None
    server: str | None = None
    role: Role | None = None
    gateway: str | None = None
    other_addresses: tuple[str, ...] = ()


class Cable(NamedTuple):
    a: str
    b: str
    rate_bps: float
    a_port: int | None = None
    b_port: int | None = None
    a_address: str | None = None
    b_address: str | None = None
    a_port_name: str | None = None
    b_port_name: str | None = None


def wire(
    endpoints: Sequence[Endpoint],
    cables: Sequence[Cable],
    switches: Sequence[Switch] = (),
) -> Fabric:
    """Every name on a cable that is no endpoint is a switch."""
    edges = _edge_of_each(endpoints, cables)
    names = dict.fromkeys(end for cable in cables for end in cable[:2] if end not in edges)
    hosts = _address(endpoints, edges)
    fabric = Fabric(hosts, _identify(list(names), switches), _number_ports(cables, edges))
    check_addresses(fabric, [switch.name for switch in switches])
    return fabric


def with_hardware(fabric: Fabric, hardware: Mapping[str, ServerEntry]) -> Fabric:
    """Give the servers their inside, and raise a `FieldError` where it does not fit their NICs."""
    fabric = replace(fabric, hardware=hardware)
    if any(entry.gpu_nics or entry.nvlink_gpus for entry in hardware.values()):
        _ = fabric.servers
    return fabric


def _edge_of_each(endpoints: Sequence[Endpoint], cables: Sequence[Cable]) -> dict[str, str]:
    """The switch at each host's first port."""
    position: dict[str, int] = {}
    for index, endpoint in enumerate(endpoints):
        if position.setdefault(endpoint.name, index) != index:
            raise FieldError(("hosts", index), f"{endpoint.name!r} is listed twice")
    edges: dict[str, str] = {}
    ports: Counter[str] = Counter()
    for index, (a, b, *_) in enumerate(cables):
        if a == b or (a in position and b in position):
            raise FieldError(("links", index), f"{a!r} to {b!r}: one end must be another switch")
        host, switch = (a, b) if a in position else (b, a)
        if host in position:
            edges.setdefault(host, switch)
            ports[host] += 1
            if ports[host] > MAX_PORTS:
                cause = (
                    f"host {host!r} has a third link, and a NIC has at most two ports; "
                    "list each NIC as a host, with one `server`"
                )
                raise FieldError(("links", index), cause)
    for name, index in position.items():
        if name not in edges:
            others = {end for cable in cables for end in cable[:2]} - position.keys()
            raise FieldError(("hosts", index), f"{name!r} has no link{suggest(name, others)}")
    return edges


def _unused(taken: set[int], first: int = 1) -> Iterator[int]:
    return (number for number in count(first) if number not in taken)


def _address(endpoints: Sequence[Endpoint], edges: Mapping[str, str]) -> dict[str, Host]:
    """Each edge switch gets an aligned block, so that one rule can cover its hosts."""
    taken: set[int] = set()
    for index, endpoint in enumerate(endpoints):
        for written in filter(None, (endpoint.address, *endpoint.other_addresses)):
            address = IPv4Address(written.partition("/")[0])
            if int(address) in taken:
                raise FieldError(("hosts", index), f"{address} is given to two hosts")
            taken.add(int(address))
    sizes = Counter(edges[endpoint.name] for endpoint in endpoints)
    block = max(256, 1 << (max(sizes.values(), default=0) + 1).bit_length())
    free = {edge: _unused(taken, _FIRST_ADDRESS + i * block + 1) for i, edge in enumerate(sizes)}
    hosts = {}
    for name, given, server, role, gateway, others in endpoints:
        own, _, prefix = (given or str(IPv4Address(next(free[edges[name]])))).partition("/")
        length = int(prefix) if prefix else None
        hosts[name] = Host(name, own, server or name, role, length, gateway, others)
    return hosts


def _identify(names: Sequence[str], given: Sequence[Switch]) -> dict[str, Switch]:
    switches, listed, taken = {name: Switch(name) for name in names}, set[str](), set[int]()
    for index, switch in enumerate(given):
        name, place = switch.name, ("switches", index)
        if name not in switches:
            raise FieldError(place, f"no link reaches a switch {name!r}{suggest(name, names)}")
        if name in listed:
            raise FieldError(place, f"{name!r} is listed twice")
        if switch.dpid != NO_DPID and switch.dpid in taken:
            raise FieldError(place, f"datapath id {switch.dpid:#x} is given to two switches")
        switches[name] = switch
        listed.add(name)
        taken.add(switch.dpid)
    free = _unused(taken)
    return {n: replace(s, dpid=next(free)) if s.dpid == NO_DPID else s for n, s in switches.items()}


def _number_ports(cables: Sequence[Cable], hosts: Mapping[str, str]) -> tuple[Link, ...]:
    taken: defaultdict[str, set[int]] = defaultdict(set)
    named: set[tuple[str, str]] = set()
    for index, cable in enumerate(cables):
        for node, name in ((cable.a, cable.a_port_name), (cable.b, cable.b_port_name)):
            if (node, name) in named:
                raise FieldError(("links", index), f"port {name} of {node!r} has two links")
            if name:
                named.add((node, name))
        for node, port in ((cable.a, cable.a_port), (cable.b, cable.b_port)):
            if node in hosts:
                continue
            if port in taken[node]:
                raise FieldError(("links", index), f"port {port} of {node!r} has two links")
            if port:
                taken[node].add(port)
    free = {node: _unused(ports) for node, ports in taken.items()}
    free |= {host: count() for host in hosts}

    def port_of(node: str, given: int | None) -> int:
        return given if given and node not in hosts else next(free[node])

    return tuple(
        Link(a, port_of(a, a_port), b, port_of(b, b_port), rate_bps, *as_given)
        for a, b, rate_bps, a_port, b_port, *as_given in cables
    )

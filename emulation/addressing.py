"""The addresses that a fabric needs before the lab's routers can route it."""

from collections.abc import Iterator
from dataclasses import replace
from ipaddress import IPv4Network

from hocket.topology.fabric import Fabric, Link, link_of

_HOSTS = IPv4Network("10.1.0.0/16")
_LINKS = IPv4Network("10.254.0.0/16")
_LOOPBACKS = IPv4Network("10.255.0.0/16")


def with_routed_addresses(fabric: Fabric, numbered: bool = False) -> Fabric:
    """This fabric with a /31 for each NIC, and a loopback for each switch.

    A routed fabric keeps every address that it has, and is given only those that it lacks. A link
    between switches that has none stays unnumbered, unless all are to be `numbered`.
    """
    if not fabric.is_routed:
        free = _free_pairs(_HOSTS, fabric)
        hosts = {
            name: replace(host, address=address, prefix_length=31, gateway=gateway)
            for (name, host), (gateway, address) in zip(fabric.hosts.items(), free, strict=False)
        }
        fabric = replace(fabric, hosts=hosts)
    loopbacks, pairs = _free_pairs(_LOOPBACKS, fabric), _free_pairs(_LINKS, fabric)
    switches = {
        name: replace(switch, loopback=switch.loopback or next(loopbacks)[1])
        for name, switch in fabric.switches.items()
    }
    to_gateways = {
        link_of(fabric.outgoing[name][0]) for name, host in fabric.hosts.items() if host.gateway
    }
    links = tuple(
        link
        if index in to_gateways or (is_unnumbered(fabric, index) and not numbered)
        else _addressed(fabric, link, next(pairs))
        for index, link in enumerate(fabric.links)
    )
    return replace(fabric, switches=switches, links=links)


def is_unnumbered(fabric: Fabric, link: int) -> bool:
    """Whether a link joins two switches, and has an address at neither end."""
    cable = fabric.links[link]
    is_inner = cable.a in fabric.switches and cable.b in fabric.switches
    return is_inner and not (cable.a_address or cable.b_address)


def interface_address(fabric: Fabric, channel: int) -> str:
    """The address, as written, at the end of its link from which `channel` leaves.

    An unnumbered interface borrows its router's loopback.
    """
    src, _, dst, *_ = fabric.channels[channel]
    if src in fabric.hosts:
        return fabric.hosts[src].address
    if is_unnumbered(fabric, link_of(channel)):
        return str(fabric.switches[src].loopback)
    link = fabric.links[link_of(channel)]
    address = link.a_address if src == link.a else link.b_address
    return address or str(fabric.hosts[dst].gateway)


def bare(address: str) -> str:
    """An address without its prefix length."""
    return address.partition("/")[0]


def _addressed(fabric: Fabric, link: Link, pair: tuple[str, str]) -> Link:
    ends = (link.a, link.a_address), (link.b, link.b_address)
    lacking = [node in fabric.switches and not address for node, address in ends]
    prefix = "/31" if all(lacking) else ""
    return replace(
        link,
        a_address=pair[0] + prefix if lacking[0] else link.a_address,
        b_address=pair[1] + prefix if lacking[1] else link.b_address,
    )


def _free_pairs(pool: IPv4Network, fabric: Fabric) -> Iterator[tuple[str, str]]:
    taken = fabric.host_by_address.keys() | fabric.switch_by_address.keys()
    pairs = ((str(first), str(second)) for first, second in pool.subnets(new_prefix=31))
    return (pair for pair in pairs if taken.isdisjoint(pair))

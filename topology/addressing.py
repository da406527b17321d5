"""Checks of a routed fabric's addresses, since a wrong one would misname a probe's answer."""

from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Interface

from hocket.formats.errors import FieldError, InputError, Location
from hocket.topology.fabric import Fabric


def parse_address(text: str) -> str:
    """An address in its usual spelling, with its prefix length if it has one."""
    try:
        return str(IPv4Interface(text) if "/" in text else IPv4Address(text))
    except ValueError:
        cause = f"{text[:50]!r} is not an IPv4 address, such as 10.0.1.7 or 10.0.1.7/24"
        raise InputError(cause) from None


def check_addresses(fabric: Fabric, listed_switches: Sequence[str] = ()) -> None:
    """Raise a `FieldError` at the first address that cannot be right.

    Switches may share an address of their own, as an anycast gateway does, but not a loopback.
    """
    owners = {address: host.name for address, host in fabric.host_by_address.items()}

    def claim(location: Location, written: str, node: str, is_shared: bool = False) -> None:
        address = written.partition("/")[0]
        owner = owners.setdefault(address, node)
        if owner != node and not (is_shared and owner in fabric.switches):
            raise FieldError(location, f"{address} is also the address of {owner!r}")

    for index, link in enumerate(fabric.links):
        ends = [end for end in ((link.a, link.a_address), (link.b, link.b_address)) if end[1]]
        location = ("links", index, "addresses")
        for node, address in ends:
            if node in fabric.hosts:
                raise FieldError(location, f"give the address of {node!r} under `hosts`")
            claim(location, str(address), node)
        if len({IPv4Interface(each).network for _, each in ends if "/" in str(each)}) > 1:
            raise FieldError(location, "the two ends are in different subnets")
    for index, name in enumerate(listed_switches):
        if loopback := fabric.switches[name].loopback:
            claim(("switches", index, "loopback"), loopback, name)
    for index, name in enumerate(listed_switches):
        for address in fabric.switches[name].addresses:
            claim(("switches", index, "addresses"), address, name, is_shared=True)
    for index, host in enumerate(fabric.hosts.values()):
        if host.gateway:
            location = ("hosts", index, "gateway")
            claim(location, host.gateway, fabric.edge_of(host.name), is_shared=True)
            subnet = IPv4Interface(host.interface).network
            if subnet.prefixlen < 32 and IPv4Address(host.gateway) not in subnet:
                raise FieldError(location, f"{host.gateway} is outside the host's subnet {subnet}")

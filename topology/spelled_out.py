"""A fabric with every host and link spelled out."""

import re
from ipaddress import IPv4Address
from typing import Annotated, Any, get_args

from pydantic import AfterValidator, BeforeValidator, Field

from hocket.formats.errors import FieldError, InputError, suggest
from hocket.formats.hostlists import expand
from hocket.formats.schema import Name, Rate, Schema, Version, one_of
from hocket.topology.addressing import parse_address
from hocket.topology.fabric import Fabric, Role, Switch
from hocket.topology.rails import in_rail_order
from hocket.topology.server_entries import ServerEntry
from hocket.topology.wiring import (
    MAX_HOSTS,
    MAX_LINKS,
    MAX_TIER,
    Cable,
    Endpoint,
    wire,
    with_hardware,
)


def _parse_dpid(value: object) -> int:
    """Decimal, or hexadecimal as switches print it: after 0x, or as 16 digits."""
    text = str(value).strip().replace(":", "")
    padded = isinstance(value, str) and len(text) == 16
    if not re.fullmatch(r"\d{1,20}|0[xX][\da-fA-F]{1,16}|[\da-fA-F]{16}", text):
        raise InputError(f"{value!r} is not a datapath id, such as 7 or 0x1f")
    return int(text, 16 if padded or "x" in text.lower() else 10)


Port = Annotated[int, Field(ge=0, lt=0xFFFFFF00)]


Address = Annotated[str, AfterValidator(parse_address)]
Addresses = Annotated[tuple[Address, ...], Field(max_length=256)]


class HostEntry(Schema):
    """One NIC, with a link for each of its one or two ports. A bare name will do."""

    name: Name
    """The host is known by this name."""
    address: Address | None = None
    """It sends from this IPv4 address, which may have a prefix length. By default hosts are
    numbered in order."""
    server: Name | None = None
    """It is a NIC of this server."""
    role: Annotated[Role, one_of(*get_args(Role))] | None = None
    """This says whether training uses it. By default the wiring decides."""
    gateway: IPv4Address | None = None
    """It sends through this router, which must be in its subnet. A gateway makes the fabric a
    routed one."""
    addresses: Addresses = ()
    """It has these other IPv4 addresses too."""

    @classmethod
    def expand(cls, data: Any) -> Any:
        return {"name": data} if isinstance(data, str | int) else data

    def endpoint(self) -> Endpoint:
        addresses = tuple(dict.fromkeys(filter(None, (self.address, *self.addresses))))
        first = addresses[0] if addresses else None
        gateway = str(self.gateway) if self.gateway else None
        return Endpoint(self.name, first, self.server, self.role, gateway, addresses[1:])


class ServersEntry(ServerEntry):
    """One server, or a range of them."""

    name: Name
    """This is the server's name, or a range such as `gpu[1-8]`."""


class SwitchEntry(Schema):
    """What the links do not say of a switch."""

    name: Name
    """The links know the switch by this name."""
    dpid: Annotated[int, Field(lt=2**64), BeforeValidator(_parse_dpid)] | None = None
    """This is its OpenFlow datapath id, such as `0x1f`. By default switches are numbered in order,
    which suits only the simulator and the lab."""
    tier: Annotated[int, Field(ge=1, le=MAX_TIER)] | None = None
    """It is in this tier, where 1 is the edge. By default the tier follows from its distance to the
    hosts."""
    loopback: Address | None = None
    """This is the router's own IPv4 address."""
    addresses: Addresses = ()
    """It has these other IPv4 addresses too. Switches may share one, as with an anycast gateway."""


class LinkEntry(Schema):
    """A full-duplex link. `[a, b]` and `[a, b, rate]` are its short forms."""

    between: tuple[Name, Name]
    """The link joins these two hosts or switches."""
    rate: Rate | None = None
    """It runs at this rate, in place of the fabric's `link_rate`."""
    ports: tuple[Port, Port] = (0, 0)
    """Its two ends have these OpenFlow port numbers. By default ports are numbered in order."""
    addresses: tuple[Address | None, Address | None] = (None, None)
    """Its two ends have these IPv4 addresses, such as the halves of a /31. They make the fabric a
    routed one."""
    port_names: tuple[Name | None, Name | None] = (None, None)
    """Its two ends' ports have these names, so that a command takes `leaf1:swp17s0` as well as
    `leaf1:49`."""

    @classmethod
    def expand(cls, data: Any) -> Any:
        if not isinstance(data, list | tuple):
            return data
        if len(data) not in (2, 3):
            raise InputError("a link is [one end, the other end, rate]")
        return {"between": data[:2], "rate": data[2] if data[2:] else None}


class SpelledOut(Schema):
    """A fabric that lists its hosts and its links. Every name that is not a host is a switch."""

    version: Version = 1
    """The file is written in this version of the format."""
    hosts: Annotated[list[HostEntry], Field(min_length=1, max_length=MAX_HOSTS)]
    """The fabric has these NICs."""
    servers: Annotated[tuple[ServersEntry, ...], Field(max_length=MAX_HOSTS)] = ()
    """These describe the inside of the servers that the hosts name."""
    switches: Annotated[tuple[SwitchEntry, ...], Field(max_length=MAX_LINKS)] = ()
    """These describe switches further. A switch need not be listed."""
    links: Annotated[list[LinkEntry], Field(max_length=MAX_LINKS)]
    """The fabric has these cables."""
    link_rate: Rate | None = None
    """The links that give no rate run at this one."""

    def build(self) -> Fabric:
        cables = []
        for index, link in enumerate(self.links):
            rate_bps = link.rate or self.link_rate
            if rate_bps is None:
                raise FieldError(("links", index), "give this link a rate, or set `link_rate`")
            a, b = link.between
            cables.append(Cable(a, b, rate_bps, *link.ports, *link.addresses, *link.port_names))
        switches = [Switch(**each.model_dump(exclude_none=True)) for each in self.switches]
        fabric = wire([host.endpoint() for host in self.hosts], cables, switches)
        hardware = self._hardware()
        try:
            return with_hardware(in_rail_order(fabric), hardware)
        except FieldError as error:
            raise error.within("servers") from None

    def _hardware(self) -> dict[str, ServerEntry]:
        known = {host.server or host.name for host in self.hosts}
        hardware: dict[str, ServerEntry] = {}
        for index, entry in enumerate(self.servers):
            try:
                for name in [entry.name] if entry.name in known else expand(entry.name):
                    if name not in known:
                        raise InputError(f"no host has the server {name!r}{suggest(name, known)}")
                    if name in hardware:
                        raise InputError(f"{name!r} is listed twice")
                    hardware[name] = entry
            except InputError as error:
                raise FieldError(("servers", index), str(error)) from None
        return hardware

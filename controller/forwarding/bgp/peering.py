"""What the speaker needs in order to peer: its program, a password and the switches' addresses."""

import re
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from ipaddress import IPv4Address, ip_interface

from hocket.controller.forwarding.bgp.beacons import Beacons
from hocket.controller.settings import Settings
from hocket.formats.documents import read_bytes
from hocket.formats.errors import InputError, suggest
from hocket.topology.fabric import Fabric, link_of
from hocket.topology.readers.survey import some_of

_BGP_PORT = 179
_PASSWORD = re.compile(r"[A-Za-z0-9_+/=.,:@%-]{1,80}")

Endpoint = tuple[str, int]


@dataclass(frozen=True)
class Peering:
    """A fabric and settings that have been found fit for `bgp`."""

    program: str
    beacons: Beacons
    endpoints: dict[str, Endpoint]
    own_as: int
    hold_s: int
    password: str | None = field(repr=False)


def check_peering(settings: Settings, fabric: Fabric) -> Peering:
    """Raise an InputError for the first thing that `--forwarding bgp` lacks."""
    endpoints, password = _endpoints(settings, fabric), read_password(settings)
    beacons = Beacons(fabric, settings.bgp_beacons)
    return Peering(find_gobgpd(), beacons, endpoints, settings.bgp_as, settings.bgp_hold, password)


def caveats_of(peering: Peering) -> Iterator[str]:
    """A sentence for each thing that host routes will not do on this fabric."""
    beacons, fabric = peering.beacons, peering.beacons.fabric
    unnamed = [
        fabric.port_label(out)
        for out in beacons.slot
        if not (fabric.port_name(out) or far_address(fabric, out))
    ]
    if unnamed:
        yield (
            f"`hocket bgp-config` cannot name the BGP neighbours at {some_of(unnamed)}. Give those "
            "links `port_names` or `addresses`."
        )
    if beacons.unsteerable:
        yield (
            f"Traffic to {some_of(sorted(beacons.unsteerable))} is left to hashing: each has "
            "several addresses and two leaves, and a route could lead to the wrong one."
        )
    is_deep = max(fabric.tiers.values()) > 2
    leaves: defaultdict[object, set[str]] = defaultdict(set)
    for host in fabric.hosts.values() if is_deep else ():
        if host.prefix_length is not None:
            leaves[ip_interface(host.interface).network].update(fabric.edges_of(host.name))
    if spanning := [str(subnet) for subnet, edges in leaves.items() if len(edges) > 1]:
        yield (
            f"The hosts of {some_of(spanning)} are on several leaves. If the fabric carries them "
            "as /32 routes, only the leaves steer, and the switches above them hash."
        )
    inner = (c for c in fabric.channels[::2] if {c.src, c.dst} <= fabric.switches.keys())
    if level := [f"{c.src} - {c.dst}" for c in inner if fabric.tiers[c.src] == fabric.tiers[c.dst]]:
        yield f"No host route leads over a link within one tier, as are {some_of(level)}."


def far_address(fabric: Fabric, channel: int) -> str | None:
    """The address at the end of a channel, if its link has addresses."""
    link = fabric.links[link_of(channel)]
    written = link.a_address if channel % 2 else link.b_address
    return written and written.partition("/")[0]


def find_gobgpd() -> str:
    if not (program := shutil.which("gobgpd")):
        raise InputError("--forwarding bgp needs GoBGP 3 on the PATH: apt-get install gobgpd")
    said = subprocess.run([program, "--version"], capture_output=True, text=True, check=False)
    if not said.stdout.startswith("gobgpd version 3."):
        version = said.stdout.strip()[:50] or "of no known version"
        raise InputError(f"--forwarding bgp speaks the API of GoBGP 3, and {program} is {version}")
    return program


def read_password(settings: Settings) -> str | None:
    if (file := settings.bgp_password_file) is None:
        if settings.insecure:
            return None
        raise InputError(
            "switches should take routes only from Hocket: give --bgp-password-file, which "
            "`openssl rand -hex 16` can fill, or --insecure"
        )
    password = read_bytes(file).decode("utf-8-sig", "replace").strip()
    if not _PASSWORD.fullmatch(password):
        raise InputError(f"{file}: a BGP password is 1 to 80 letters, digits and _+/=.,:@%-")
    return password


def _endpoints(settings: Settings, fabric: Fabric) -> dict[str, Endpoint]:
    given = settings.bgp_switches or {}
    for name in given.keys() - fabric.switches.keys():
        hint = suggest(name, fabric.switches)
        raise InputError(f"--bgp-switches: the fabric has no switch {name!r}{hint}")
    # A switch that is cabled to no other has nothing to choose.
    joined = {
        end
        for link in fabric.links
        if link.a in fabric.switches and link.b in fabric.switches
        for end in (link.a, link.b)
    }
    written = {
        name: given.get(name) or (switch.loopback or "").partition("/")[0]
        for name, switch in fabric.switches.items()
        if name in joined
    }
    if lacking := [name for name, text in written.items() if not text]:
        raise InputError(
            f"{settings.fabric}: BGP needs an address for {some_of(lacking)}. Give each switch a "
            "`loopback`, or name it in --bgp-switches"
        )
    endpoints = {name: _endpoint(name, text) for name, text in written.items()}
    owners: dict[str, str] = {}
    for name, (address, _) in endpoints.items():
        if owners.setdefault(address, name) != name:
            raise InputError(f"--bgp-switches: {owners[address]} and {name} both have {address}")
    return endpoints


def _endpoint(switch: str, text: str) -> Endpoint:
    address, colon, port = text.partition(":")
    try:
        endpoint = str(IPv4Address(address)), int(port) if colon else _BGP_PORT
        if 0 < endpoint[1] < 65536:
            return endpoint
    except ValueError:
        pass
    raise InputError(f"--bgp-switches: {switch} has {text[:50]!r}, which is not IPV4 or IPV4:PORT")

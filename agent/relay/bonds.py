"""The interface by which a queue pair leaves, and its ports if it is a bond.

A NIC gives a bond's ports to queue pairs in turn. Once a queue pair has a flow label, Linux asks
the bond's hash instead, so steering decides the port as well as the path.
"""

from contextlib import suppress
from ipaddress import IPv6Address
from pathlib import Path
from typing import NamedTuple

from hocket.agent.nics import RDMA_DEVICES

INTERFACES = Path("/sys/class/net")


class Bond(NamedTuple):
    name: str
    ports: int
    hashes_source_port: bool


class Interface(NamedTuple):
    """`bond` is None unless it is a bond that hashes over several ports."""

    name: str = ""
    bond: Bond | None = None


def interface_of(address: str) -> Interface:
    """The interface of this address's GID. It has no name if no RDMA device has the address."""
    entries = RDMA_DEVICES.glob("*/ports/*/gid_attrs/ndevs/*")
    # A table has hundreds of entries, and the kernel fills it from the start.
    for entry in sorted(entries, key=lambda entry: (len(entry.name), entry.name)):
        with suppress(OSError, ValueError):  # An empty entry cannot be read.
            gid = IPv6Address((entry.parents[2] / "gids" / entry.name).read_text().strip())
            if str(gid.ipv4_mapped) == address:
                name = entry.read_text().strip()
                is_bond = (INTERFACES / name / "bonding").exists()
                return Interface(name, _read_bond(name) if is_bond else None)
    return Interface()


def _read_bond(name: str) -> Bond | None:
    mode, policy, ports = (
        (INTERFACES / name / "bonding" / setting).read_text().split()
        for setting in ("mode", "xmit_hash_policy", "slaves")
    )
    if mode[0] not in ("802.3ad", "balance-xor") or len(ports) < 2:
        return None
    return Bond(name, len(ports), policy[0] in ("layer3+4", "encap3+4"))

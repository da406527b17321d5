"""What discovery has seen, and the declared hosts from which it starts."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from hocket.formats.documents import keys_of, load_document
from hocket.formats.errors import FieldError
from hocket.formats.schema import Schema, Version, validate
from hocket.topology.document import fabric_from_document
from hocket.topology.fabric import Fabric
from hocket.topology.spelled_out import HostEntry, ServersEntry
from hocket.topology.wiring import MAX_HOSTS


class SeenSwitch(NamedTuple):
    """A switch with the name that it gives itself, and the addresses that are no link's."""

    own_name: str = ""
    dpid: int | None = None
    addresses: tuple[str, ...] = ()


class SeenLink(NamedTuple):
    """A cable. A host is always its end `a`. What was not seen is None."""

    a: str
    b: str
    a_port: int | None = None
    b_port: int | None = None
    a_address: str | None = None
    b_address: str | None = None


class Discovery(NamedTuple):
    """Switches go by labels of discovery's own until they are given names."""

    switches: dict[str, SeenSwitch]
    links: list[SeenLink]
    notes: list[str]


class _HostsAlone(Schema):
    version: Version = 1
    hosts: Annotated[list[HostEntry], Field(min_length=1, max_length=MAX_HOSTS)]
    servers: Annotated[tuple[ServersEntry, ...], Field(max_length=MAX_HOSTS)] = ()


@dataclass(frozen=True)
class Declared:
    """The hosts that may be probed, and the rest of the file in use, if there is one."""

    hosts: dict[str, HostEntry]
    addresses: dict[str, str]
    servers: tuple[ServersEntry, ...]
    fabric: Fabric | None


def read_declared(path: Path) -> Declared:
    """Addresses must be written out, since one that Hocket numbered may be a stranger's."""

    def build(data: Any) -> Declared:
        keys = keys_of(data)
        if "hosts" not in keys:
            raise FieldError((), "list the `hosts` that may be probed, each with its `address`")
        fabric = fabric_from_document(data) if "links" in keys else None
        listed = {key: keys[key] for key in ("hosts", "servers") if key in keys} if fabric else data
        alone, addresses = validate(_HostsAlone, listed), dict[str, str]()
        taken = set()
        for index, host in enumerate(alone.hosts):
            address = (host.endpoint().address or "").partition("/")[0]
            if not address:
                raise FieldError(("hosts", index), f"give {host.name!r} its `address`")
            if host.name in addresses or address in taken:
                raise FieldError(("hosts", index), f"{host.name!r} or {address} is listed twice")
            addresses[host.name] = address
            taken.add(address)
        return Declared({host.name: host for host in alone.hosts}, addresses, alone.servers, fabric)

    return load_document(path, build)

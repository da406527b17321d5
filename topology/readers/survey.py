"""What a foreign file says of a fabric, and what its user adds."""

import logging
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field

from hocket.formats.errors import InputError, suggest
from hocket.formats.hostlists import expand
from hocket.formats.schema import Name, Rate, Version, listed
from hocket.formats.units import parse_rate
from hocket.topology.addressing import parse_address
from hocket.topology.fabric import Fabric, Switch
from hocket.topology.server_entries import EveryServer
from hocket.topology.wiring import MAX_PORTS, Endpoint

_NAMES_SHOWN = 4
_log = logging.getLogger(__name__)


def _joined(value: Any) -> Any:
    return ",".join(map(str, value)) if isinstance(value, list) else value


Uplinks = Annotated[
    tuple[Annotated[int, Field(ge=1, le=4096)], ...],
    Field(min_length=1),
    BeforeValidator(listed, json_schema_input_type=int | str | list[int]),
]
Headings = Annotated[
    tuple[Name, ...],
    Field(min_length=1, max_length=8),
    BeforeValidator(
        lambda value: value.split(",") if isinstance(value, str) else value,
        json_schema_input_type=str | list[str],
    ),
]
HostList = Annotated[str, BeforeValidator(_joined, json_schema_input_type=str | list[str])]


class Supplement(EveryServer):
    """What a format may lack."""

    link_rate: Rate | None = None
    """The links that have no speed in the file run at this rate."""
    uplink_rate: Rate | None = None
    """Those of them that join two switches run at this rate, if it differs."""
    uplinks: Uplinks | None = None
    """For Slurm and tables, a switch has this many links to each switch above it. Give one number,
    or one for each tier from the edge up."""
    hosts: HostList | None = None
    """These nodes are hosts. Give a list, or a range such as `gpu[01-64]`."""
    ignore: HostList | None = None
    """These nodes are left out, with their links."""
    levels: Headings | None = None
    """For tables, these are the headings of the switches' columns, lowest first."""
    slurm_topology: Name | None = None
    """This topology of a `topology.yaml` is read, in place of the cluster's default."""
    ports_per_nic: Annotated[int, Field(ge=1, le=MAX_PORTS)] | None = None
    """Give 2 if a node's links pair up, in the order of their names, as the ports of one NIC."""
    storage: HostList | None = None
    """These nodes are storage hosts."""
    front_end: HostList | None = None
    """Training does not use these edge switches or nodes. This replaces the guess from their
    names."""


class ForeignFile(Supplement):
    """A fabric in another tool's format, with what that format lacks."""

    version: Version = 1
    """The file is written in this version of the format."""
    file: Annotated[str, Field(min_length=1, max_length=4096)]
    """The fabric is in this file: DOT, containerlab, an ns-3 or SimAI link list, a Slurm topology,
    a host table or a cable list."""


class Wire(NamedTuple):
    """A link, with ports as the file names them. `place` is where the file has it."""

    a: str
    b: str
    place: str
    rate_bps: float | None = None
    a_port: str = ""
    b_port: str = ""
    a_address: str | None = None
    b_address: str | None = None
    gateway: str | None = None
    """The gateway of the host at one end, where the file does not call it the switch's address."""

    def reversed(self) -> "Wire":
        a, b, place, rate_bps, a_port, b_port, a_address, b_address, gateway = self
        return Wire(b, a, place, rate_bps, b_port, a_port, b_address, a_address, gateway)


@dataclass
class Survey:
    """Every name on a wire that is not in `hosts` is a switch."""

    path: Path
    format: str
    wires: list[Wire] = field(default_factory=list)
    hosts: dict[str, str] = field(default_factory=dict)
    """Each host's server."""
    said: dict[str, Endpoint] = field(default_factory=dict)
    """The role and the addresses that the file gives a host."""
    two_port: set[str] = field(default_factory=set)
    """The hosts whose links come in pairs, as the ports of one NIC."""
    hardware: dict[str, dict[str, Any]] = field(default_factory=dict)
    """What the file says of each server, under the keys of a `ServerEntry`."""
    switches: dict[str, Switch] = field(default_factory=dict)
    roles: dict[str, str] = field(default_factory=dict)
    """The word that the file has for a node, such as `spine`."""
    management: set[str] = field(default_factory=set)
    front_end: set[str] = field(default_factory=set)
    """The places of the links that the file puts on a network that training does not use."""
    has_port_names: bool = True
    """False where Hocket wrote the file, and made the names up from the ports' numbers."""
    is_outline: bool = False
    """The file says which switch is above which, but not by how many links."""
    racks: dict[str, str] = field(default_factory=dict)
    """Each server's rack or Slurm block, which is its NVLink domain if its GPUs have one."""
    doubts: list[str] = field(default_factory=list)
    """The nodes of which nothing in the file says whether they are hosts."""
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """Notes on what may change a result. Every command that reads the file prints these."""
    unused: list[str] = field(default_factory=list)
    """Attributes and cells that did not parse. They are free text, which may be another tool's."""

    def error(self, place: str, cause: object) -> InputError:
        return InputError(f"{self.path}{', ' if place else ''}{place}: {cause}")

    def describe(self, place: str, server: str, **keys: object) -> None:
        """Note what the file says of a server. None stands for what it does not say."""
        for key, value in keys.items():
            if value is not None:
                before = self.hardware.setdefault(server, {}).setdefault(key, value)
                if before != value:
                    raise self.error(place, f"{server!r} has `{key}` {value}, but also {before}")

    def address_at(self, place: str, value: object) -> str | None:
        try:
            return parse_address(str(value).strip()) if value else None
        except InputError as error:
            self.unused.append(f"{place}: {error}")
            return None

    def count_at(self, place: str, key: str, value: object, most: int) -> int | None:
        whole = re.fullmatch(r"([0-9]{1,6})(\.0*)?", text := str(value).strip())
        if whole and int(whole[1]) <= most:
            return int(whole[1])
        if value:
            self.unused.append(f"{place}: `{key}` is {text[:40]!r}, not a number up to {most}")
        return None

    def named(self, key: str, host_list: str | None) -> list[str]:
        """The nodes of a list that the user gave."""
        if not host_list:
            return []
        nodes = {end for each in self.wires for end in each[:2]}
        names = expand(host_list)
        for name in names:
            if name not in nodes:
                raise self.error(
                    "", f"`{key}` has {name!r}, which is not here{suggest(name, nodes)}"
                )
        return names

    def rate_at(self, place: str, value: object) -> float | None:
        """Files write bare speeds in Mbit/s or Gbit/s, so a small number needs its unit."""
        if value is None:
            return None
        try:
            rate_bps = parse_rate(value)
        except InputError as error:
            raise self.error(place, error) from None
        if not 1 <= rate_bps <= 1e15 or (rate_bps < 1e6 and str(value).strip()[-1].isdigit()):
            raise self.error(place, f"give the rate {value!r} as a speed with its unit: 100Gbps")
        return rate_bps


@dataclass(frozen=True)
class Reading:
    """A fabric with how it was read. While it `lacks` anything, only its shape is true.

    `lacks` maps a key of `Supplement` to what is unknown, and `places` says where the file first
    has each server.
    """

    fabric: Fabric
    path: Path = Path()
    format: str = "hocket"
    lacks: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    has_jobs: bool = False
    places: dict[str, str] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()

    def complete(self) -> Fabric:
        if self.lacks:
            raise InputError(f"{self.path}: {self.request()}")
        for note in self.notes:
            _log.info("%s: %s", self.path, note)
        for warning in self.warnings:
            _log.warning("%s%s", f"{self.path}: " if self.path.name else "", warning)
        return self.fabric

    def request(self) -> str:
        """What routing still needs, and how to give it."""
        examples = {"link_rate": "200Gbps", "uplink_rate": "400Gbps", "uplinks": "4"}
        values = {key: examples.get(key, "'gpu[01-64]'") for key in self.lacks}
        keys = "".join(f", {key}: {value}" for key, value in values.items())
        flags = "".join(f" --{key.replace('_', '-')} {value}" for key, value in values.items())
        needs = " and ".join(f"{what} (`{key}`)" for key, what in self.lacks.items())
        return (
            f"routing needs {needs}, which this file does not give. With your own values, write "
            f"`fabric: {{file: {self.path.name}{keys}}}`, or run "
            f"`hocket fabric convert {self.path.name}{flags} -o fabric.yaml`"
        )


def some_of(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more

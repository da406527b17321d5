"""The cluster file: which GPUs each host has."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from hocket.formats.documents import load_document
from hocket.formats.errors import FieldError, InputError, suggest
from hocket.formats.hostlists import expand
from hocket.formats.schema import FORMAT_VERSION, Bytes, Name, Schema, Seconds, Version, validate
from hocket.planning.scheduling.jobs import RESCALE_S
from hocket.planning.sharing.gavel import load_interference
from hocket.planning.sharing.interference import Interference
from hocket.planning.sizing.hardware import GPU_TYPES
from hocket.topology.fabric import Fabric

MAX_POOLS = 16


@dataclass(frozen=True)
class Pool:
    """Hosts that are alike. A job runs on whole hosts of one pool."""

    gpu_type: str
    gpus_per_host: int

    @property
    def name(self) -> str:
        return f"{self.gpus_per_host} {self.gpu_type.upper()}"


@dataclass(frozen=True)
class HostGpus:
    pool: Pool
    devices: range
    """The hosts of one server number its GPUs in turn."""
    memory_bytes: float | None


@dataclass(frozen=True)
class Inventory:
    hosts: Mapping[str, HostGpus] = field(default_factory=dict)
    rescale_s: float = RESCALE_S
    checkpoint_s: float = RESCALE_S / 2
    profiles: Path | None = None
    interference: Interference | None = None

    @property
    def pools(self) -> Counter[Pool]:
        """How many hosts each has."""
        return Counter(host.pool for host in self.hosts.values())


class GroupEntry(Schema):
    hosts: Annotated[
        tuple[str, ...], BeforeValidator(lambda hosts: [hosts] if isinstance(hosts, str) else hosts)
    ]
    type: Name
    count: Annotated[int, Field(ge=1, le=128)]
    memory: Annotated[Bytes, Field(gt=0)] | None = None


class ClusterEntry(Schema):
    version: Version = FORMAT_VERSION
    gpus: Annotated[tuple[GroupEntry, ...], Field(min_length=1)]
    rescale: Annotated[Seconds, Field(le=86_400)] = RESCALE_S
    checkpoint: Seconds | None = None
    profiles: Path | None = None
    interference: Path | None = None


def load_inventory(path: Path, fabric: Fabric) -> Inventory:
    return load_document(path, lambda data: _inventory(data, fabric, path.parent))


def _inventory(data: Any, fabric: Fabric, folder: Path) -> Inventory:
    entry = validate(ClusterEntry, data)
    checkpoint_s = entry.rescale / 2 if entry.checkpoint is None else entry.checkpoint
    if checkpoint_s > entry.rescale:
        raise FieldError(("checkpoint",), "is a part of `rescale`, so it cannot be longer")
    profiles = entry.profiles and folder / entry.profiles.expanduser()
    if profiles and not profiles.is_dir():
        raise FieldError(("profiles",), f"{profiles} is not a folder")
    table = entry.interference
    pairs = load_interference(folder / table.expanduser()) if table else None
    inventory = Inventory(_hosts(entry, fabric), entry.rescale, checkpoint_s, profiles, pairs)
    if len(inventory.pools) > MAX_POOLS:
        raise FieldError(("gpus",), f"at most {MAX_POOLS} pairs of type and count")
    return inventory


def _hosts(entry: ClusterEntry, fabric: Fabric) -> dict[str, HostGpus]:
    groups: dict[str, GroupEntry] = {}
    for index, group in enumerate(entry.gpus):
        try:
            for name in (name for pattern in group.hosts for name in expand(pattern)):
                if name not in fabric.hosts:
                    raise InputError(
                        f"the fabric has no host {name!r}{suggest(name, fabric.hosts)}"
                    )
                if name in groups:
                    raise InputError(f"{name!r} is listed twice")
                groups[name] = group
        except InputError as error:
            raise FieldError(("gpus", index, "hosts"), str(error)) from None
    spelling = {name.upper(): name for name in GPU_TYPES}
    numbered: Counter[str] = Counter()
    hosts = {}
    for name in filter(groups.__contains__, fabric.hosts):
        group, server = groups[name], fabric.hosts[name].server
        gpu_type = spelling.setdefault(group.type.upper(), group.type)
        usual_bytes = GPU_TYPES[gpu_type].memory_bytes if gpu_type in GPU_TYPES else None
        devices = range(numbered[server], numbered[server] + group.count)
        hosts[name] = HostGpus(Pool(gpu_type, group.count), devices, group.memory or usual_bytes)
        numbered[server] = devices.stop
    return hosts

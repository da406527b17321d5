"""The cluster file: which GPUs the planner may grant, and in what units.

The unit is a *node*, which is whatever the file names: a whole server, or one host (a NIC) with the
GPUs behind it.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from statistics import mode
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from hocket.formats.documents import load_document
from hocket.formats.errors import FieldError, InputError
from hocket.formats.hostlists import expand
from hocket.formats.schema import FORMAT_VERSION, Bytes, Name, Schema, Seconds, Version, validate
from hocket.planning.scheduling.jobs import RESCALE_S
from hocket.planning.sharing.gavel import load_interference
from hocket.planning.sharing.interference import Interference
from hocket.topology.fabric import Fabric
from hocket.topology.naming import resolve_nics
from hocket.topology.servers import Server
from hocket.training.gpus import GPU_TYPES

MAX_POOLS = 16
MARGIN = 1.05


@dataclass(frozen=True)
class Pool:
    """Nodes that are alike. A job runs on whole nodes of one pool."""

    gpu_type: str
    gpus_per_node: int

    @cached_property
    def name(self) -> str:
        return f"{self.gpus_per_node} {self.gpu_type.upper()}"


@dataclass(frozen=True)
class ServerSlice:
    """The GPUs of a server that are granted together as one node."""

    server: Server
    devices: tuple[int, ...]
    memory_bytes: float | None = None

    @cached_property
    def pool(self) -> Pool:
        return Pool(self.server.gpu_type or "", len(self.devices))

    @cached_property
    def rank_hosts(self) -> tuple[str, ...]:
        return tuple(self.server.rank_hosts[gpu] for gpu in self.devices)

    @cached_property
    def hosts(self) -> frozenset[str]:
        """The NICs of its GPUs. It is granted only while every one is usable."""
        return frozenset(nic for gpu in self.devices for nic in self.server.nics_of(gpu))


def slices_by_nic(servers: Iterable[Server]) -> dict[str, ServerSlice]:
    """Each NIC as a node, with the GPUs that send from it, so that jobs can share a server."""
    return {
        nic: ServerSlice(server, server.gpus_at(nic))
        for server in servers
        for nic in dict.fromkeys(server.rank_hosts)
    }


@dataclass(frozen=True)
class Inventory:
    nodes: Mapping[str, ServerSlice] = field(default_factory=dict)
    rescale_s: float = RESCALE_S
    checkpoint_s: float = RESCALE_S / 2
    profiles: Path | None = None
    interference: Interference | None = None
    left_out: tuple[str, ...] = ()
    """The storage and front-end hosts that the file lists, which are never granted."""
    first_start_pauses: bool = True
    """Even a job's first nodes may have to be vacated, and its processes must start."""
    margin: float = MARGIN
    """Jobs are booked for this multiple of their steps, so that a small delay breaks no promise."""

    @cached_property
    def pools(self) -> Counter[Pool]:
        """How many nodes each pool has."""
        return Counter(node.pool for node in self.nodes.values())

    @cached_property
    def pool_of(self) -> Mapping[str, str]:
        """The name of each node's pool."""
        return {name: node.pool.name for name, node in self.nodes.items()}

    @cached_property
    def node_of(self) -> Mapping[str, str]:
        """The node that each host belongs to."""
        return {host: name for name, node in self.nodes.items() for host in node.hosts}

    def gpus_a_server(self, pool: Pool) -> int:
        """How many of a pool's GPUs most of its servers have."""
        return self._nodes_a_server[pool] * pool.gpus_per_node

    @cached_property
    def _nodes_a_server(self) -> Mapping[Pool, int]:
        counts = Counter((node.pool, node.server.name) for node in self.nodes.values())
        return {
            pool: mode(count for (own, _), count in counts.items() if own == pool)
            for pool in self.pools
        }

    def nodes_under(self, hosts: Iterable[str]) -> set[str]:
        """The nodes that these hosts belong to. Hosts outside the inventory belong to none."""
        return {self.node_of[host] for host in hosts if host in self.node_of}

    def devices_at(self, host: str) -> Iterator[int]:
        """The device numbers of the GPUs that send from a host."""
        return iter(self.nodes[self.node_of[host]].server.gpus_at(host))


class GroupEntry(Schema):
    """Nodes that have the same GPUs."""

    hosts: Annotated[
        tuple[str, ...], BeforeValidator(lambda hosts: [hosts] if isinstance(hosts, str) else hosts)
    ]
    """These servers or hosts of the fabric, as names or Slurm host lists, are each one node, which
    is the unit that is granted."""
    type: Name | None = None
    """Their GPUs are of this type. By default the fabric says."""
    count: Annotated[int, Field(ge=1, le=128)] | None = None
    """Each has this many GPUs. By default the fabric says."""
    memory: Annotated[Bytes, Field(gt=0)] | None = None
    """One GPU has this much memory. It is needed only to share a type that is not built in."""


class ClusterEntry(Schema):
    """The GPUs that the planner may grant, for `hocket serve --cluster`."""

    version: Version = FORMAT_VERSION
    """The file is written in this version of the format."""
    gpus: Annotated[tuple[GroupEntry, ...], Field(min_length=1)]
    """These groups of nodes may be granted. Others never are, and nor are storage and front-end
    hosts."""
    rescale: Annotated[Seconds, Field(le=86_400)] = RESCALE_S
    """A job makes no steps for this long when its GPUs change, and at its first start."""
    checkpoint: Seconds | None = None
    """A job has this part of `rescale` to vacate its hosts. By default it has half."""
    profiles: Path | None = None
    """This folder holds layer profiles, so that a model can be given by name."""
    interference: Path | None = None
    """This file holds Gavel's throughputs, for sharing GPUs."""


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
    groups = _groups_by_name(entry, fabric)
    nodes = _nodes(entry, groups, fabric)
    left_out = tuple(name for name in groups if name not in nodes)
    inventory = Inventory(nodes, entry.rescale, checkpoint_s, profiles, pairs, left_out)
    if len(inventory.pools) > MAX_POOLS:
        raise FieldError(("gpus",), f"at most {MAX_POOLS} pairs of type and count")
    return inventory


def _groups_by_name(entry: ClusterEntry, fabric: Fabric) -> dict[str, int]:
    """The index of the group that lists each host or server."""
    groups: dict[str, int] = {}
    listed: set[str] = set()
    for index, group in enumerate(entry.gpus):
        try:
            for name in (name for pattern in group.hosts for name in expand(pattern)):
                nics = resolve_nics(fabric, name)
                if twice := listed.intersection(nics):
                    raise InputError(f"{min(twice)!r} is listed twice")
                listed.update(nics)
                is_server = name in fabric.nics_by_server and name not in fabric.hosts
                groups[name if is_server else nics[0]] = index
        except InputError as error:
            raise FieldError(("gpus", index, "hosts"), str(error)) from None
    return groups


def _nodes(
    entry: ClusterEntry, groups: Mapping[str, int], fabric: Fabric
) -> dict[str, ServerSlice]:
    spelling = {name.upper(): name for name in GPU_TYPES}
    nodes = {}
    for server in fabric.servers.values():
        is_whole = server.name in groups and server.name not in fabric.hosts
        names = [server.name] if is_whole else [nic for nic in server.nics if nic in groups]
        counts = {name: entry.gpus[groups[name]].count for name in names}
        counted = _with_counts(server, counts, is_whole)
        declared = fabric.hardware.get(server.name)
        is_counted = server.gpu_nics or (declared and declared.gpus)
        for name in names:
            place, group = ("gpus", groups[name]), entry.gpus[groups[name]]
            if not (gpu_type := group.type or server.gpu_type):
                raise FieldError((*place, "type"), f"required: the fabric gives none for {name!r}")
            devices = tuple(range(counted.gpus)) if is_whole else counted.gpus_at(name)
            if devices and is_counted and devices[-1] >= server.gpus:
                cause = f"the fabric gives {server.name!r} only {server.gpus} GPUs"
                raise FieldError((*place, "count"), cause)
            gpu_type = spelling.setdefault(gpu_type.upper(), gpu_type)
            usual_bytes = GPU_TYPES[gpu_type].memory_bytes if gpu_type in GPU_TYPES else None
            if devices:
                typed = replace(counted, gpu_type=gpu_type)
                nodes[name] = ServerSlice(typed, devices, group.memory or usual_bytes)
    return nodes


def _with_counts(server: Server, counts: Mapping[str, int | None], is_whole: bool) -> Server:
    """The server with the GPUs that the file counts in it, or behind each NIC that it lists."""
    if is_whole:
        gpus = counts[server.name] or server.gpus
        return replace(server, gpus=gpus, gpu_nics=server.gpu_nics[:gpus])
    if all(count in (None, len(server.gpus_at(nic))) for nic, count in counts.items()):
        return server
    gpu_nics = tuple(
        (nic,) for nic, count in counts.items() for _ in range(count or len(server.gpus_at(nic)))
    )
    return replace(server, gpus=len(gpu_nics), gpu_nics=gpu_nics)

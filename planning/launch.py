"""A placement as the settings of the launchers that start its processes."""

import re
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from hocket.formats.errors import InputError
from hocket.formats.hostlists import fold
from hocket.topology.fabric import Fabric

FIRST_PORT = 29500

_HOST_NAME = re.compile(r"\w[\w.-]*", re.ASCII)


def check_server_name(name: str) -> str:
    """Slurm, Open MPI and shells give a meaning to other characters, such as `,`, `#` and `$`."""
    if not _HOST_NAME.fullmatch(name):
        raise InputError(
            f"a launcher would misread the server name {name!r}; a name needs a letter or digit "
            "first, and then only letters, digits, `.`, `-` and `_`"
        )
    return name


class Torchrun(NamedTuple):
    """What to run on one server, followed by the script."""

    server: str
    arguments: tuple[str, ...]

    def __str__(self) -> str:
        return shlex.join(("torchrun", *self.arguments))


@dataclass(frozen=True)
class Launch:
    """Rank i runs on `servers[i]`, and on its GPU number `gpus[i]` where that is known.

    `nics` has the addresses that the job may send from, on each server of which it has only a part.
    """

    servers: tuple[str, ...]
    gpus: tuple[int, ...] = ()
    nics: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def hostfile(self) -> str:
        """A line for each rank, for SLURM_HOSTFILE and for mpirun's sequential mapper."""
        return "".join(f"{check_server_name(server)}\n" for server in self.servers)

    @property
    def node_list(self) -> str:
        """For Slurm's --nodelist, which ignores order: the hostfile carries that."""
        return fold(map(check_server_name, self.servers))

    @property
    def port(self) -> int:
        """The rendezvous's port follows rank 0's GPU, so jobs that share a server differ in it."""
        return FIRST_PORT + (self.gpus[0] if self.gpus else 0)

    def variables_on(self, server: str) -> dict[str, str]:
        """What keeps the job to its own part of a server. `hocket run` reads HOCKET_NICS."""
        gpus = [gpu for name, gpu in zip(self.servers, self.gpus, strict=False) if name == server]
        variables = {}
        if gpus != list(range(len(gpus))):
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, gpus))
        if server in self.nics:
            variables["HOCKET_NICS"] = ",".join(self.nics[server])
        return variables

    def torchrun(self, port: int | None = None) -> list[Torchrun]:
        """The static rendezvous, since the elastic one numbers servers by its own rule."""
        runs = [
            (check_server_name(server), len(list(ranks))) for server, ranks in groupby(self.servers)
        ]
        if len(runs) > len(set(self.servers)):
            raise InputError("torchrun needs the ranks of each server to be consecutive")
        meeting = f"--master-addr={self.servers[0]}", f"--master-port={port or self.port}"
        return [
            Torchrun(
                server,
                (f"--nnodes={len(runs)}", f"--nproc-per-node={n}", f"--node-rank={i}", *meeting),
            )
            for i, (server, n) in enumerate(runs)
        ]


def launch_of(fabric: Fabric, hosts: Sequence[str]) -> Launch:
    """GPUs are numbered in rail order, and known where each rank has one of its own."""
    servers = tuple(fabric.hosts[host].server for host in hosts)
    gpus_at: defaultdict[str, list[int]] = defaultdict(list)
    for name in fabric.servers.keys() & servers:
        for gpu, nic in enumerate(fabric.servers[name].rank_hosts):
            gpus_at[nic].append(gpu)
    gpus = tuple(gpus_at[host].pop(0) for host in hosts if gpus_at[host])
    used, nics = set(hosts), {}
    for server in map(fabric.servers.get, dict.fromkeys(servers)):
        if server and not used.issuperset(server.rank_hosts):
            own = (gpu for gpu, nic in enumerate(server.rank_hosts) if nic in used)
            names = dict.fromkeys(nic for gpu in own for nic in server.nics_of(gpu))
            nics[server.name] = tuple(fabric.hosts[nic].address for nic in names)
    return Launch(servers, gpus if len(gpus) == len(hosts) else (), nics)

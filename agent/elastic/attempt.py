"""An attempt is a job's run on one grant. This says which processes it has, and their variables."""

import json
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from google.protobuf.json_format import MessageToDict, ParseDict

from hocket.proto.v1.planner_pb2 import Grant

STARTED = "hocket: starting"
"""The launcher learns from this that its processes no longer wait in Slurm's queue."""
KILLED, TERMINATED = 128 + signal.SIGKILL, 128 + signal.SIGTERM
_KILL_AHEAD_S = 1.0
"""The processes are killed up to this long before their hosts may be granted again."""


@dataclass(frozen=True)
class Attempt:
    """The command runs once for each GPU or, as torchrun does, once for each server."""

    command: list[str]
    per_server: bool
    checkpoint_signal: int
    master: str
    master_port: int
    servers: list[Grant.Server]
    hosts: list[str]
    """The NIC of each rank, where it cannot tell that from its machine."""
    environment: dict[str, str]

    def to_line(self) -> bytes:
        return json.dumps(vars(self), default=MessageToDict).encode() + b"\n"

    @classmethod
    def from_line(cls, line: bytes) -> "Attempt":
        fields = json.loads(line)
        return cls(
            **fields | {"servers": [ParseDict(each, Grant.Server()) for each in fields["servers"]]}
        )

    def ranks_on(self, server: Grant.Server) -> range:
        first = sum(len(each.devices) for each in self.servers[: self.servers.index(server)])
        return range(first, first + len(server.devices))

    def environments(self, server: Grant.Server, visible: list[str]) -> list[dict[str, str]]:
        """The variables of each process on a server, whose GPUs CUDA knows as `visible`."""
        node_rank, nodes, ranks = self.servers.index(server), len(self.servers), len(server.devices)
        shared = {
            "CUDA_VISIBLE_DEVICES": ",".join(visible),
            "HOCKET_NICS": ",".join(server.nic_addresses),
            "MASTER_ADDR": self.master,
            "MASTER_PORT": self.master_port,
            "NODE_RANK": node_rank,
            "NNODES": nodes,
        }
        each: list[dict[str, object]]
        if self.per_server:
            # torchrun takes the default of each of its flags from such a variable.
            names = "MASTER_ADDR", "MASTER_PORT", "NODE_RANK", "NNODES"
            each = [{f"PET_{name}": shared[name] for name in names} | {"PET_NPROC_PER_NODE": ranks}]
        else:
            world = self.ranks_on(self.servers[-1]).stop
            sizes = {"WORLD_SIZE": world, "LOCAL_WORLD_SIZE": ranks, "GROUP_RANK": node_rank}
            each = [
                {**sizes, "RANK": rank, "LOCAL_RANK": local_rank}
                | ({"HOCKET_ADDRESS": self.hosts[rank]} if self.hosts else {})
                for local_rank, rank in enumerate(self.ranks_on(server))
            ]
        return [self.environment | {k: str(v) for k, v in (shared | own).items()} for own in each]


def exit_status(code: int) -> int:
    """As a shell gives it, from a code that is negative for a signal."""
    return code if code >= 0 else 128 - code


def kill_time(grant: Grant, generation: int, now: float) -> float:
    """When the processes of a generation must be dead, if they are asked to save `now`."""
    # Once the job has ended or has another generation, the hosts may be another job's already.
    left_s = grant.checkpoint_seconds if grant.generation == generation else 0.0
    return now + left_s - min(_KILL_AHEAD_S, left_s / 10)


def slurm_devices(devices: Sequence[int], environ: Mapping[str, str]) -> list[str] | None:
    """What CUDA calls these GPUs within a Slurm step, or None if Slurm gave the step others.

    A step that is confined to some of a server's GPUs finds them numbered from 0.
    """
    given, visible = (
        environ.get(name, "").replace(",", " ").split()
        for name in ("SLURM_STEP_GPUS", "CUDA_VISIBLE_DEVICES")
    )
    names = dict(zip(given or visible, visible, strict=False))
    wanted = list(map(str, devices))
    if not visible:
        return wanted
    return [names[gpu] for gpu in wanted] if names.keys() >= set(wanted) else None

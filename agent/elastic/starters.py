"""The ways to start an attempt's supervisors: on this machine, or through Slurm."""

import os
import socket
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

from hocket.proto.names import GRANTED
from hocket.proto.v1.planner_pb2 import Grant

_SUPERVISOR = [sys.executable, "-m", "hocket.agent.elastic.supervisor"]


class StartError(Exception):
    pass


class Start(NamedTuple):
    """`command` runs the supervisors, whose ranks meet at `master` and `master_port`."""

    command: list[str]
    environment: dict[str, str]
    master: str
    master_port: int
    is_local: bool


Starter = Callable[[Grant], Start]


def locally(grant: Grant) -> Start:
    """Every server's processes run here. With several servers, that is only good for a trial."""
    # A grant's port is its own on its first server, and here all servers are one machine.
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address, port = probe.getsockname()
    return Start(_SUPERVISOR, _inherited(), address, port, is_local=True)


def through_slurm(options: Sequence[str], grant: Grant) -> Start:
    """Each attempt is a Slurm job. `options` are srun's, and override those made here."""
    if not grant.slurm_node_list:
        names = ", ".join(repr(server.name) for server in grant.servers[:8])
        raise StartError(f"Slurm would misread the name of one of these servers: {names}")
    command = [
        "srun",
        f"--job-name={grant.job}",
        f"--nodelist={grant.slurm_node_list}",
        f"--nodes={len(grant.servers)}",
        f"--ntasks={len(grant.servers)}",
        "--ntasks-per-node=1",
        f"--gres=gpu:{max(len(server.devices) for server in grant.servers)}",
        *(["--exclusive"] if all(server.whole for server in grant.servers) else []),
        *options,
        # The supervisors depend on these, whatever the user's or the site's defaults are.
        f"--comment={GRANTED}",
        "--input=all",
        "--kill-on-bad-exit=1",
        "--wait=0",
        "--export=ALL",
        *_SUPERVISOR,
        "--slurm",
    ]
    environment = _inherited()
    if "SLURM_JOB_ID" in environment:
        # The launcher is itself a job, and srun would make a step of that on the wrong nodes.
        environment = {
            name: text
            for name, text in environment.items()
            if not name.startswith("SLURM") or name.startswith("SLURM_CONF")
        }
    return Start(command, environment, grant.servers[0].name, grant.master_port, is_local=False)


def _inherited() -> dict[str, str]:
    """The operator's token stays with the launcher."""
    return {name: text for name, text in os.environ.items() if name != "HOCKET_TOKEN"}

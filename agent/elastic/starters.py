"""The ways to start an attempt on its servers: on this machine, or through Slurm."""

import logging
import os
import re
import socket
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

from hocket.agent.elastic.slurm import share_of
from hocket.proto.names import GRANTED
from hocket.proto.v1.planner_pb2 import Grant

_GUARD = [sys.executable, "-m", "hocket.agent.elastic.guard"]
_SETS_CPUS = re.compile(r"-c|--cpus-per-")
_SETS_MEMORY = re.compile(r"--mem($|=|-per-)")

log = logging.getLogger("hocket.launch")


class StartError(Exception):
    pass


class Start(NamedTuple):
    """`command` runs a guard for each server, whose ranks meet at `master` and `master_port`."""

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
    return Start(_GUARD, _inherited(), address, port, is_local=True)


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
        *_resources(options, grant),
        *options,
        # The guards depend on these, whatever the user's or the site's defaults are.
        f"--comment={GRANTED}",
        "--input=all",
        "--kill-on-bad-exit=1",
        "--wait=0",
        "--export=ALL",
        *_GUARD,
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


def _resources(options: Sequence[str], grant: Grant) -> list[str]:
    """Slurm's default is one CPU a node. It refuses two ways to ask for one thing."""
    gpus = max(len(server.devices) for server in grant.servers)
    share = share_of(gpus, grant.slurm_node_list)
    is_whole = all(server.whole for server in grant.servers)
    flags = [f"--gres=gpu:{gpus}", *["--exclusive"] * is_whole]
    if not share:
        log.warning("scontrol does not say what %s has to share out", grant.slurm_node_list)
    if not any(map(_SETS_CPUS.match, options)):
        flags.append(f"--cpus-per-task={share.cpus if share else gpus}")
    if not any(map(_SETS_MEMORY.match, options)) and share and share.memory_mb:
        flags.append(f"--mem={share.memory_mb}M")
    return flags + ["--segment=1"] * grant.splits_blocks


def _inherited() -> dict[str, str]:
    """The operator's token stays with the launcher."""
    return {name: text for name, text in os.environ.items() if name != "HOCKET_TOKEN"}

"""`hocket order`: runs a batch script's srun with the job's nodes in the best rank order.

It needs only the base install. Whatever goes wrong, the step runs as Slurm would have run it.
"""

import argparse
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from hocket.agent.settings import DEFAULT_CONTROLLER
from hocket.integrations.slurm.steps import UnknownLayoutError, tasks_per_node
from hocket.proto.names import order_token, series_of

_SCONTROL_S = 30.0
_IGNORES_ORDER = "SLURM_NODEID", "c10d"
"""Slurm numbers nodes in its own order whatever the tasks' is, and so does that rendezvous."""


class _NoOrderError(Exception):
    pass


def main(arguments: Sequence[str]) -> int:
    """With a command, this becomes it, and returns only on failure."""
    parser = _parser()
    options = parser.parse_args(arguments)
    command = options.command[options.command[:1] == ["--"] :]
    token = os.environ.get("HOCKET_TOKEN", "").strip()
    if options.print_token:
        if not token:
            parser.error("--print-token needs the operator's token in HOCKET_TOKEN")
        print(order_token(token))
        return 0
    if command and Path(command[0]).name != "srun":
        parser.error(f"the command must be srun, and not {command[0]!r}")
    if not 0 < options.wait <= 3600:
        parser.error("--wait: must be above 0, and at most 3600")
    if not os.environ.get("SLURM_JOB_NODELIST") and not command:
        parser.error("SLURM_JOB_NODELIST is not set: run this in a batch script")

    nodes: list[str] = []
    try:
        nodes = _allocated()
        each = tasks_per_node(command[1:], len(nodes), os.environ) if command else 1
        best = _ask(nodes, options, token) if len(nodes) > 2 else nodes
        if command and best != nodes:
            _use(best, each, command)
        nodes = best
    except (_NoOrderError, UnknownLayoutError) as why:
        _say(f"Slurm's order is kept: {why}")
    if not command:
        sys.stdout.writelines(f"{node}\n" for node in nodes)
        return 0 if nodes else 1
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        _say(f"cannot start {command[0]}: {error.strerror}")
        return 127 if isinstance(error, FileNotFoundError) else 126


def _allocated() -> list[str]:
    if not (node_list := os.environ.get("SLURM_JOB_NODELIST")):
        raise _NoOrderError("it is not within a Slurm job")
    command = "scontrol", "show", "hostnames", node_list
    try:
        listed = subprocess.check_output(command, stdin=subprocess.DEVNULL, timeout=_SCONTROL_S)
    except (OSError, subprocess.SubprocessError) as error:
        raise _NoOrderError(f"scontrol failed: {error}") from None
    return listed.decode(errors="replace").split()


def _ask(nodes: list[str], options: argparse.Namespace, token: str) -> list[str]:
    import grpc

    from hocket.proto.leader import LeaderChannel
    from hocket.proto.v1.batch_pb2 import OrderServersRequest
    from hocket.proto.v1.batch_pb2_grpc import BatchSchedulerStub

    name, index = (os.environ.get(f"SLURM_{key}", "") for key in ("JOB_NAME", "ARRAY_TASK_ID"))
    addresses = options.controller.replace(",", " ").split() or [DEFAULT_CONTROLLER]
    try:
        gpus = int(os.environ.get("SLURM_GPUS_ON_NODE") or 0)
        request = OrderServersRequest(
            series=series_of(name, index), servers=nodes, gpus_per_server=gpus
        )
        certificates = Path(options.ca_file).read_bytes() if options.ca_file else None
        with closing(LeaderChannel(addresses, token, certificates)) as channel:
            best = list(BatchSchedulerStub(channel).OrderServers(request, options.wait).servers)
    except grpc.RpcError as error:
        raise _NoOrderError(f"{error.code().name}: {error.details()}") from None
    except (OSError, ValueError) as error:
        raise _NoOrderError(str(error)) from None
    if sorted(best) != sorted(nodes):
        raise _NoOrderError("the controller named other nodes")
    return best


def _use(nodes: Sequence[str], each: int, command: Sequence[str]) -> None:
    """The hostfile is in memory and goes with srun, so there is nothing to clean up."""
    descriptor = os.memfd_create("hostfile", flags=0)
    with open(descriptor, "w", closefd=False) as file:
        file.writelines(f"{node}\n" * each for node in nodes)
    os.environ["SLURM_HOSTFILE"] = f"/proc/self/fd/{descriptor}"
    os.environ["SLURM_DISTRIBUTION"] = "arbitrary"
    _say(f"ranks go to {','.join(nodes)}")
    if any(sign in word for sign in _IGNORES_ORDER for word in command):
        _say("only SLURM_PROCID follows that order; SLURM_NODEID and a c10d rendezvous do not")


def _say(line: str) -> None:
    print(f"hocket order: {line}", file=sys.stderr, flush=True)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="hocket order",
        usage="%(prog)s [OPTIONS] [srun FLAGS... COMMAND...]",
        description="In a batch script, run srun with the job's nodes in the best rank order. "
        "With no srun, print the nodes in that order.",
        epilog="A token for the controller goes in HOCKET_TOKEN.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--controller",
        default=os.environ.get("HOCKET_CONTROLLER", ""),
        help="Reach the controller at this address, or its replicas at these, with commas "
        "between. [env: HOCKET_CONTROLLER]",
    )
    parser.add_argument(
        "--ca-file",
        default=os.environ.get("HOCKET_CA_FILE"),
        help="Use TLS, and trust only the certificates in this PEM file. [env: HOCKET_CA_FILE]",
    )
    parser.add_argument(
        "--wait",
        type=float,
        default=10.0,
        metavar="SECONDS",
        help="Keep Slurm's order if the controller takes longer than this. [default: 10]",
    )
    parser.add_argument(
        "--print-token",
        action="store_true",
        help="Given the operator's token, print one that serves only this command, and exit.",
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser

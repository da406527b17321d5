"""`hocket run`: starts a command so that any PyTorch in it reports to the controller.

With `--steering ports`, it also loads the shim, which reports any program's connections.
"""

import argparse
import os
import secrets
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from hocket.agent.nics import RDMA_DEVICES, confine_nccl
from hocket.agent.relay.client import announce
from hocket.agent.settings import DEFAULT_CONTROLLER, Settings, read_settings
from hocket.agent.shim.environment import with_shim, without_shim
from hocket.agent.shim.library import VERBS, ShimError, shim_folder

_STARTUP = str(Path(__file__).with_name("startup"))

_FLAGS = {
    "controller": "Report to the controller at this HOST:PORT or unix:PATH, or to its replicas, "
    f"with commas between. [default: {DEFAULT_CONTROLLER}]",
    "token": "Show the controller this token, the operator's or the job's. Other users can see a "
    "flag, but not a variable.",
    "ca-file": "Use TLS, and trust only the certificates in this PEM file.",
    "job": "Report under this job's name. [default: from torchrun's rendezvous or Slurm's step]",
    "rank": "This process has this rank. [default: PyTorch's, RANK, SLURM_PROCID or 0]",
    "ranks": "The job has this many ranks. [default: PyTorch's, WORLD_SIZE, SLURM_NTASKS or 1]",
    "address": "The rank sends from the NIC that has this IPv4 address, or this name in the "
    "fabric. [default: the nearest to its GPU of those that its backend may use]",
    "nics": "Narrow NCCL_IB_HCA to the RDMA ports that have these IPv4 addresses, with commas "
    "between. [default: all]",
    "steering": "Steer by address; by port-ranges, where a pair has many connections; or by ports, "
    "which loads a shim so that each queue pair and TCP connection is steered singly. "
    "[default: address]",
}


def main(argv: Sequence[str]) -> int:
    """Becomes the command, so its exit code and signals are its own. Returns only on failure."""
    parser = _parser()
    flags = vars(parser.parse_args(argv))
    command = flags.pop("command")
    command = command[1:] if command[:1] == ["--"] else command
    if not command:
        parser.error("give the command to run, as in: hocket run -- python train.py")

    environ = without_shim(os.environ)
    environ |= {f"HOCKET_{name.upper()}": text for name, text in flags.items() if text is not None}
    if environ.get("HOCKET_CA_FILE"):
        environ["HOCKET_CA_FILE"] = str(Path(environ["HOCKET_CA_FILE"]).absolute())
    environ.setdefault("HOCKET_LAUNCHER_PID", str(os.getpid()))
    is_rank = all(environ.get(name, "").strip() for name in ("HOCKET_RANK", "HOCKET_RANKS"))
    # The launcher's own rank variables may be incomplete: PyTorch's will stand in for them.
    stand_ins = {"RANK": "0", "WORLD_SIZE": "999999999"}
    try:
        settings = read_settings(environ | stand_ins, **flags)
    except ValueError as error:
        parser.error(str(error))
    if nics := environ.get("HOCKET_NICS", "").replace(",", " ").split():
        environ = _confined(environ, nics)
    if settings.steering == "ports":
        environ = _steered(environ, settings, is_rank)

    environ["PYTHONPATH"] = os.pathsep.join(filter(None, [_STARTUP, environ.get("PYTHONPATH")]))
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, environ)
    except OSError as error:
        print(f"hocket run: cannot start {command[0]}: {error.strerror}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126


def _confined(environ: dict[str, str], nics: list[str]) -> dict[str, str]:
    if ports := confine_nccl(environ, nics):
        return environ | {"NCCL_IB_HCA": ports}
    if any(RDMA_DEVICES.glob("*")):
        cause = f"no RDMA port that it may use has the address {' or '.join(nics)}"
        print(f"hocket: NCCL chooses its own NICs, since {cause}", file=sys.stderr)
    return environ


def _steered(environ: dict[str, str], settings: Settings, is_rank: bool) -> dict[str, str]:
    """The environment with the shim in it, or as it was if there is no shim or no relay."""
    try:
        folder = shim_folder(environ)
    except ShimError as error:
        print(f"hocket: the command runs unsteered: {error}; {error.remedy}", file=sys.stderr)
        return environ
    if not (folder / VERBS).exists() and any(RDMA_DEVICES.glob("*")):
        message = "queue pairs are not steered, since the shim was built without libibverbs-dev"
        print(f"hocket: {message}", file=sys.stderr)
    elif environ.get("NCCL_IBVERBS_LIB"):
        message = "NCCL's queue pairs are not steered, since NCCL_IBVERBS_LIB is already set"
        print(f"hocket: {message}", file=sys.stderr)
    launch = secrets.token_hex(8)
    if socket_name := announce(settings, launch, is_rank):
        return with_shim(environ | {"HOCKET_LAUNCH": launch}, folder, socket_name)
    return environ


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="hocket run",
        usage="%(prog)s [OPTIONS] -- COMMAND...",
        description="Run a training command, and report its collectives to the controller.",
        epilog="Each option can also be set as a variable: --ca-file is HOCKET_CA_FILE.",
        allow_abbrev=False,
    )
    for flag, meaning in _FLAGS.items():
        parser.add_argument(f"--{flag}", help=meaning)
    parser.add_argument(
        "--pace",
        action="store_const",
        const="1",
        help="Let the controller hold iterations for a slot.",
    )
    parser.add_argument(
        "--no-pace",
        action="store_const",
        const="0",
        dest="pace",
        help="Never hold an iteration, whatever HOCKET_PACE says.",
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser

"""Starts an attempt's processes on one server, and stops them when its standard input says so.

The first line of the input is the attempt, and a second asks for a checkpoint. The end of the input
kills the processes, so they outlive neither their time nor their launcher. srun copies its input to
every task, so this works alike on one machine and under Slurm, and no token is on a command line.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from threading import Thread

from hocket.agent.elastic.attempt import Attempt, slurm_devices
from hocket.proto.v1.planner_pb2 import Grant

STARTED = "hocket: starting"
"""The launcher learns from this that its processes no longer wait in Slurm's queue."""
KILLED = 128 + signal.SIGKILL

Process = subprocess.Popen[bytes]
_Event = Process | str


def main(under_slurm: bool) -> int:
    """Returns the status of the first process that fails before a checkpoint is asked for."""
    events: SimpleQueue[_Event] = SimpleQueue()
    signal.signal(signal.SIGTERM, lambda *_: events.put("terminated"))
    # A buffered reader would hold a lock at exit, and would read past the first line.
    requests = os.fdopen(0, "rb", buffering=0)
    line = requests.readline()
    if not line.endswith(b"\n"):
        return KILLED
    attempt = Attempt.from_line(line)

    def read_requests() -> None:
        while requests.readline():
            events.put("checkpoint")
        events.put("kill")

    def await_end(process: Process) -> None:
        process.wait()
        _kill_group(process.pid)  # Later on, its number may be another's.
        events.put(process)

    Thread(target=read_requests, daemon=True).start()
    names: dict[Process, str] = {}
    try:
        for name, process in _start(attempt, under_slurm):
            names[process] = name
            Thread(target=await_end, args=[process], daemon=True).start()
        return _supervise(dict(names), events, attempt.checkpoint_signal)
    finally:
        _kill([process for process in names if process.returncode is None])


def _start(attempt: Attempt, under_slurm: bool) -> Iterator[tuple[str, Process]]:
    command = [sys.executable, "-m", "hocket.cli", "run", "--", *attempt.command]
    defaults = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "PYTHONUNBUFFERED": "1"}
    for server in attempt.servers:
        if under_slurm and server.name != os.environ["SLURMD_NODENAME"]:
            continue
        visible = _visible_under_slurm(server) if under_slurm else list(map(str, server.devices))
        ranks = attempt.ranks_on(server)
        which = f"ranks {ranks[0]}-{ranks[-1]}" if len(ranks) > 1 else f"rank {ranks[0]}"
        _say(f"{STARTED} {which} on {server.name}")
        for rank, variables in enumerate(attempt.environments(server, visible), ranks[0]):
            process = subprocess.Popen(
                command,
                env=defaults | os.environ | variables,
                stdin=subprocess.DEVNULL,
                start_new_session=True,
            )
            yield f"{which if attempt.per_server else f'rank {rank}'} on {server.name}", process


def _visible_under_slurm(server: Grant.Server) -> list[str]:
    if visible := slurm_devices(server.devices, os.environ):
        return visible
    _say(f"hocket: on {server.name}, Slurm gave other GPUs than those granted; using Slurm's")
    return os.environ["CUDA_VISIBLE_DEVICES"].split(",")[: len(server.devices)]


def _supervise(running: dict[Process, str], events: SimpleQueue[_Event], number: int) -> int:
    asked, status = False, 0
    while running:
        event = events.get()
        if event == "kill":
            return KILLED
        if isinstance(event, str):
            # A job that Slurm cancels may save and exit 0, and must not pass for finished.
            status = 128 + signal.SIGTERM if event == "terminated" else status
            for process in () if asked else running:
                process.send_signal(number)
            asked = True
            continue
        name, code = running.pop(event), event.returncode
        if code:
            how = f"was ended by signal {-code}" if code < 0 else f"exited with status {code}"
            _say(f"hocket: {name} {how}")
        # Once they are asked to save, one that leaves must not cut short another that writes.
        if code and not asked:
            return code if code > 0 else 128 - code
    return status


def _kill(processes: list[Process]) -> None:
    """torchrun gives each worker a process group of its own, so the tree is walked for those."""
    children: dict[int, list[tuple[int, int]]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, ValueError):
            _, parent, group = stat.read_bytes().rpartition(b")")[2].split()[:3]
            children.setdefault(int(parent), []).append((int(stat.parent.name), int(group)))
    tree = [(process.pid, process.pid) for process in processes]
    for pid, _ in tree:
        tree += children.pop(pid, ())
    for group_id in {group_id for _, group_id in tree}:
        _kill_group(group_id)
    for process in processes:
        process.wait()


def _kill_group(group_id: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group_id, signal.SIGKILL)


def _say(line: str) -> None:
    with suppress(OSError):  # The launcher may be gone, and the processes must still be ended.
        os.write(2, f"{line}\n".encode())


if __name__ == "__main__":
    sys.exit(main(under_slurm="--slurm" in sys.argv[1:]))

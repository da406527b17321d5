"""Starts an attempt's processes on one server, and stops them when its standard input says so.

The first line of the input is the attempt, and a second asks for a checkpoint. The end of the input
kills the processes, so they outlive neither their guard nor their launcher. srun copies its input
to every task, so this works alike on one machine and under Slurm, with no token on a command line.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread

from hocket.agent.elastic.attempt import (
    KILLED,
    STARTED,
    TERMINATED,
    Attempt,
    exit_status,
    slurm_devices,
)
from hocket.agent.elastic.descendants import adopt_orphans, die_with_parent, kill_descendants, reap
from hocket.proto.v1.planner_pb2 import Grant

Process = subprocess.Popen[bytes]
_Event = tuple[int, int] | str
"""The id and exit code of a process that has ended, or a request."""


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
        kill_descendants(os.getpid())  # The main thread may be stuck on a full pipe.

    def await_ends() -> None:
        for pid, code in reap():
            if pid in names:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(pid, signal.SIGKILL)  # Later on, its number may be another's.
                events.put((pid, code))

    adopt_orphans()
    try:
        # There is no other thread yet, so code may run between fork and exec.
        started = list(_start(attempt, under_slurm))
        names = {process.pid: name for name, process in started}
        for work in (read_requests, await_ends):
            Thread(target=work, daemon=True).start()
        return _supervise(dict(names), events, attempt.checkpoint_signal)
    finally:
        kill_descendants(os.getpid())


def _start(attempt: Attempt, under_slurm: bool) -> Iterator[tuple[str, Process]]:
    command = [sys.executable, "-m", "hocket.cli", "run", "--", *attempt.command]
    defaults = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "PYTHONUNBUFFERED": "1"}
    for server in attempt.servers:
        if under_slurm and server.name != os.environ["SLURMD_NODENAME"]:
            continue
        visible = _visible_under_slurm(server) if under_slurm else list(map(str, server.devices))
        ranks = attempt.ranks_on(server)
        which = f"ranks {ranks[0]}-{ranks[-1]}" if len(ranks) > 1 else f"rank {ranks[0]}"
        within = f" in Slurm job {os.environ['SLURM_JOB_ID']}" if under_slurm else ""
        _say(f"{STARTED} {which} on {server.name}{within}")
        for rank, variables in enumerate(attempt.environments(server, visible), ranks[0]):
            process = subprocess.Popen(
                command,
                env=defaults | os.environ | variables,
                stdin=subprocess.DEVNULL,
                start_new_session=True,
                preexec_fn=die_with_parent,
            )
            yield f"{which if attempt.per_server else f'rank {rank}'} on {server.name}", process


def _visible_under_slurm(server: Grant.Server) -> list[str]:
    if visible := slurm_devices(server.devices, os.environ):
        return visible
    _say(f"hocket: on {server.name}, Slurm gave other GPUs than those granted; using Slurm's")
    return os.environ["CUDA_VISIBLE_DEVICES"].split(",")[: len(server.devices)]


def _supervise(running: dict[int, str], events: SimpleQueue[_Event], number: int) -> int:
    asked, status = False, 0
    while running:
        event = events.get()
        if event == "kill":
            return KILLED
        if isinstance(event, str):
            # A job that Slurm cancels may save and exit 0, and must not pass for finished.
            status = TERMINATED if event == "terminated" else status
            for pid in () if asked else running:
                with suppress(ProcessLookupError):
                    os.kill(pid, number)
            asked = True
            continue
        pid, code = event
        name = running.pop(pid)
        if code:
            how = f"was ended by signal {-code}" if code < 0 else f"exited with status {code}"
            _say(f"hocket: {name} {how}")
        # Once they are asked to save, one that leaves must not cut short another that writes.
        if code and not asked:
            return exit_status(code)
    return status


def _say(line: str) -> None:
    with suppress(OSError):  # The launcher may be gone, and the processes must still be ended.
        os.write(2, f"{line}\n".encode())


if __name__ == "__main__":
    sys.exit(main(under_slurm="--slurm" in sys.argv[1:]))

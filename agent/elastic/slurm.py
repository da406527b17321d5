"""What a launcher asks of Slurm: its share of the nodes, and what becomes of its job there."""

import math
import os
import re
import subprocess
import time
from collections.abc import Callable
from threading import Event, Thread
from typing import NamedTuple

from hocket.proto.gres import gpus_by_type

TIME_LIMIT = "reached its time limit"
_COMMAND_S = 30.0
_TELL_EVERY_S = 10.0
"""A new leader knows nothing of the Slurm job until it is told again."""
_JOB_ID = re.compile(r"^srun: job (\d+) queued|hocket: starting .* in Slurm job (\d+)$")
_FIELD = re.compile(r"(?:^| )(\w+)=(\S*)")


class Share(NamedTuple):
    """A job's part of a node. The memory is 0 where Slurm was not told how much a node has."""

    cpus: int
    memory_mb: int


def share_of(gpus: int, node_list: str = "") -> Share | None:
    """The CPUs and memory that go with so many GPUs, on the poorest of these nodes or of all.

    It is None if Slurm does not answer, or knows no node with that many GPUs.
    """
    return share_in(_ask("scontrol", "--oneliner", "--all", "show", "node", node_list), gpus)


def share_in(nodes: str, gpus: int) -> Share | None:
    shares = []
    for line in nodes.splitlines():
        # Free text, such as a reason, comes last and must not replace a field.
        fields = dict(reversed(_FIELD.findall(line)))
        counts = {name: int(text) for name, text in fields.items() if text.isdecimal()}
        if (total := sum(gpus_by_type(fields.get("Gres", "")).values())) >= gpus:
            threads = counts.get("ThreadsPerCore") or 1
            cpus = counts.get("CPUEfctv", counts.get("CPUTot", 1)) * gpus // total
            memory_mb = counts.get("RealMemory", 0) - counts.get("MemSpecLimit", 0)
            # Slurm hands out whole cores, so half of one would come out of a neighbour's share.
            whole_cores = cpus - cpus % threads if gpus < total else cpus
            shares.append(Share(max(whole_cores, 1), memory_mb * gpus // total * (memory_mb > 1)))
    return Share(*map(min, zip(*shares, strict=True))) if shares else None


class SlurmJob:
    """The Slurm job of one attempt. The controller is told its id, to tell it from others."""

    def __init__(self, tell: Callable[[str], None]) -> None:
        self.id = ""
        self._started_at, self._ends_at = 0.0, math.inf
        self._tell = tell
        self._has_started = self._closed = False
        self._changed = Event()
        Thread(target=self._keep_told, daemon=True).start()

    def read(self, line: str) -> None:
        """Take a line of srun's output. Only those before the command's own are believed."""
        if not self._has_started and (found := _JOB_ID.search(line)):
            self.id, self._has_started = found[1] or found[2], bool(found[2])
            self._changed.set()

    def close(self) -> None:
        self._closed = True
        self._changed.set()

    def is_ending(self, checkpoint_s: float) -> bool:
        """Whether it must save now, since Slurm may allow less time for that at its limit."""
        return self._ends_at - time.time() < min(
            checkpoint_s, (self._ends_at - self._started_at) / 2
        )

    def interruption(self) -> str:
        """Why Slurm ended the job, if that was no fault of the job's and nobody's wish."""
        state, reason, preempted_at = self._fields("State", "Reason", "PreemptTime")
        # The state is COMPLETING at first, and COMPLETED after a preemption with a grace time.
        if state == "PREEMPTED" or preempted_at.isdecimal():
            return "was preempted"
        return TIME_LIMIT if state == "TIMEOUT" or reason == "TimeLimit" else ""

    def _keep_told(self) -> None:
        knows_limit = False
        while not self._closed:
            self._tell(self.id)
            if self._has_started and not knows_limit:
                (end,) = self._fields("EndTime")
                knows_limit = bool(end)
                if end.isdecimal():
                    self._started_at, self._ends_at = time.time(), int(end)
            self._changed.wait(_TELL_EVERY_S)
            self._changed.clear()

    def _fields(self, *names: str) -> list[str]:
        layout = ",".join(f"{name}:|" for name in names)
        flags = "--noheader", "--states=all", f"--jobs={self.id}", f"--Format={layout}"
        cells = _ask("squeue", *flags).split("|")[:-1] if self.id else []
        return [cell.strip() for cell in cells] if len(cells) == len(names) else [""] * len(names)


def _ask(*command: str) -> str:
    """What a command prints, or nothing if it fails."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("SQUEUE_")}
    try:
        return subprocess.run(
            list(filter(None, command)),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            env=environment | {"SLURM_TIME_FORMAT": "%s"},
            timeout=_COMMAND_S,
            start_new_session=True,  # A Ctrl-C is for the launcher.
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""

"""What Slurm's own commands say, and the changes that are made through them.

Their formatted output is read, since their JSON differs with each release and needs a plugin.
"""

import os
import re
import secrets
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass

from hocket.formats.hostlists import expand

_COMMAND_S = 30.0
_EMPTY = ("(null)", "N/A")
_GPUS = re.compile(r"(?:^|[,:/])gpu(?::([^:,(=]*[^\d:,(=][^:,(=]*))?(?:[:=](\d+))?(?=$|[,(])")
_ON_NODES = re.compile(r"^ +Nodes=([\w.,\[\]-]+) CPU_IDs=\S* Mem=\S* GRES=(\S*)$", re.MULTILINE)
_GPU_INDEXES = re.compile(r"(?:^|,)gpu[^(,]*\(IDX:([\d,-]+)\)")
_USABLE_STATES = ("idle", "planned", "allocated", "mixed", "completing", "reserved")


class SlurmError(Exception):
    pass


@dataclass(frozen=True)
class Job:
    """A line of squeue. What a job has not set is empty."""

    id: str
    state: str
    nodes: str
    started: str
    name: str
    array_index: str
    comment: str
    reason: str
    partitions: str
    node_count: str
    per_node: str
    required: str
    excluded: str
    features: str
    reservation: str

    @property
    def is_pending(self) -> bool:
        return self.state == "PENDING"

    @property
    def gpus_per_node(self) -> tuple[str, int]:
        """The type, which may be empty, and the count, which is 0 if it asks for none by node."""
        found = _GPUS.search(self.per_node)
        return (found[1] or "", int(found[2] or 1)) if found else ("", 0)


@dataclass(frozen=True)
class Node:
    """A line of sinfo. A node has one for each of its partitions."""

    name: str
    partition: str
    state: str
    resources: str

    @property
    def is_usable(self) -> bool:
        """`*` marks a node that does not respond, and `$` one that is under maintenance."""
        return self.state.startswith(_USABLE_STATES) and not self.state.endswith(("*", "$"))

    @property
    def gpu_types(self) -> set[str]:
        """GPUs that have no type have the empty one."""
        return {found[1] or "" for found in _GPUS.finditer(self.resources)}


def jobs() -> list[Job]:
    command = ["squeue", "--states=PENDING,CONFIGURING,RUNNING,SUSPENDED"]
    return [Job(*row) for row in _table(command, "ATNSjKkrPDbnxfv")]


def nodes() -> list[Node]:
    return [Node(*row) for row in _table(["sinfo", "--Node"], "NRTG")]


def gpus_of(job_id: str) -> dict[str, list[int]]:
    """The numbers of a running job's GPUs on each of its nodes."""
    return gpus_in(_run(["scontrol", "--details", "show", "job", job_id]))


def gpus_in(details: str) -> dict[str, list[int]]:
    gpus: dict[str, list[int]] = {}
    for names, resources in _ON_NODES.findall(details):
        spans = ",".join(_GPU_INDEXES.findall(resources))
        numbers = [int(name[1:]) for name in expand(f"g[{spans}]")] if spans else []
        gpus |= dict.fromkeys(expand(names), numbers)
    return gpus


def update(job_id: str, **fields: str) -> None:
    _run(["scontrol", "update", f"JobId={job_id}", *(f"{k}={v}" for k, v in fields.items())])


def release(job_id: str) -> None:
    _run(["scontrol", "release", job_id])


def _table(command: Sequence[str], letters: str) -> list[list[str]]:
    """A job's name and comment may hold any text, so the fields are parted by a random word."""
    mark = f"|{secrets.token_hex(4)}|"
    layout = "".join(f"%{letter}{mark}" for letter in letters)
    cells = _run([*command, "--all", "--noheader", f"--format={layout}"]).split(mark)[:-1]
    cells = ["" if cell in _EMPTY else cell for cell in map(str.strip, cells)]
    if len(cells) % (width := len(letters)):
        raise SlurmError(f"{command[0]} printed {len(cells)} fields, in rows of {width}")
    return [cells[start : start + width] for start in range(0, len(cells), width)]


def _run(command: Sequence[str]) -> str:
    # Such variables would filter the lists, and a job that is not listed is finished.
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SINFO_"))}
    try:
        result = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
            env=environment,
            timeout=_COMMAND_S,
        )
    except OSError as error:
        raise SlurmError(f"cannot run {command[0]}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise SlurmError(f"{command[0]} did not answer within {_COMMAND_S:.0f} s") from None
    if result.returncode:
        raise SlurmError(f"{command[0]} failed: {result.stderr.strip()}")
    return result.stdout

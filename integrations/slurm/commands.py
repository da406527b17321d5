"""What Slurm's own commands say, and the changes that are made through them.

Their formatted output is read, since their JSON differs with each release and needs a plugin.
"""

import math
import os
import re
import secrets
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass

from hocket.formats.errors import InputError
from hocket.formats.hostlists import expand
from hocket.integrations.scheduler import SchedulerError
from hocket.proto.gres import gpus_by_type
from hocket.proto.v1.batch_pb2 import SyncJobsRequest

_COMMAND_S = 30.0
_EMPTY = ("(null)", "N/A")
_HOLDING_STATES = "CONFIGURING,RUNNING,SIGNALING,STOPPED,SUSPENDED"
_USABLE_STATES = ("idle", "planned", "allocated", "mixed", "completing", "reserved")
_RECORD = re.compile(r"(?:\A|\n\n)JobId=([0-9]+) ")
_ON_NODES = re.compile(r"^ +Nodes=([\w.,\[\]-]+) CPU_IDs=\S* Mem=\S* GRES=(\S*)$", re.MULTILINE)
_GPU_INDEXES = re.compile(r"(?:^|,)gpu(?::[^(,]*)?\(IDX:([0-9,-]+)\)")
_MOST_GPUS = 1024
_FIELD = re.compile(r"(\w+)=(\S*)")
_TIME_LIMIT = re.compile(r"(?:([0-9]{1,6})-)?(?:([0-9]{1,2}):)?([0-9]{1,2}):([0-9]{2})")


class SlurmError(SchedulerError):
    pass


@dataclass(frozen=True)
class Job:
    """A line of squeue. What a job has not set is empty."""

    id: str
    full_id: str
    """It is `12_3` for a task of an array, and `12+1` for a component of a heterogeneous job."""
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
    time_limit: str

    @property
    def is_pending(self) -> bool:
        return self.state == "PENDING"

    @property
    def is_heterogeneous(self) -> bool:
        return "+" in self.full_id

    @property
    def leader(self) -> str:
        """The id by which its processes know it, which all components of one job share."""
        return self.full_id.partition("+")[0] if self.is_heterogeneous else self.id

    @property
    def gpus_per_node(self) -> tuple[str, int]:
        """The type, which may be empty, and the count, which is 0 if it asks for none by node."""
        gpus = gpus_by_type(self.per_node)
        return next(iter(gpus), ""), gpus.total()

    @property
    def time_limit_s(self) -> float:
        if not (found := _TIME_LIMIT.fullmatch(self.time_limit)):
            return math.inf
        days, hours, minutes, seconds = (int(part or 0) for part in found.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


@dataclass(frozen=True)
class Node:
    """A line of sinfo. A node has one for each of its partitions."""

    name: str
    partition: str
    state: str
    resources: str
    reason: str = "none"

    @property
    def is_usable(self) -> bool:
        """`*` marks a node that does not respond, and `$` one that is under maintenance."""
        return self.state.startswith(_USABLE_STATES) and not self.state.endswith(("*", "$"))

    @property
    def gpu_types(self) -> set[str]:
        """GPUs that have no type have the empty one."""
        return set(gpus_by_type(self.resources))

    @property
    def gpus(self) -> int:
        return gpus_by_type(self.resources).total()


@dataclass(frozen=True)
class Reservation:
    name: str
    nodes: frozenset[str]
    start_unix_s: float
    is_active: bool


def jobs() -> list[Job]:
    command = ["squeue", f"--states=PENDING,{_HOLDING_STATES}"]
    return [Job(*row) for row in _table(command, "AiTNSjKkrPDbnxfvl")]


def nodes() -> list[Node]:
    return [Node(*row) for row in _table(["sinfo", "--Node"], "NRTGE")]


def reservations() -> list[Reservation]:
    return reservations_in(_run(["scontrol", "--oneliner", "show", "reservation"]))


def reservations_in(listing: str) -> list[Reservation]:
    """One that has only licenses, or only some cores of its nodes, keeps no job off them."""
    found = []
    for fields in _lines_of_fields(listing):
        start, names = fields.get("StartTime", ""), fields.get("Nodes", "")
        if start.isdecimal() and names not in _EMPTY and "CoreIDs" not in fields:
            name, is_active = fields.get("ReservationName", ""), fields.get("State") == "ACTIVE"
            found.append(Reservation(name, frozenset(_names(names)), int(start), is_active))
    return found


def blocks() -> SyncJobsRequest.Blocks:
    """Slurm says that it has no topology by printing nothing, or an error with status 0."""
    return blocks_in(_run(["scontrol", "show", "topology"]))


def blocks_in(listing: str) -> SyncJobsRequest.Blocks:
    """Releases that print no sizes plan with the smallest block's."""
    rows = _lines_of_fields(listing)
    bases = [_names(row.get("Nodes", "")) for row in rows if "BlockName" in row]
    sizes = {int(size) for row in rows if (size := row.get("BlockSize", "")).isdecimal()}
    return SyncJobsRequest.Blocks(
        blocks=[{"servers": servers} for servers in bases],
        sizes=sorted(sizes) or sorted(filter(None, map(len, bases)))[:1],
    )


def gpus_of(job_id: str) -> dict[str, list[int]]:
    """The numbers of a running job's GPUs on each of its nodes."""
    return gpus_in(_run(["scontrol", "--details", "show", "job", job_id]), job_id)


def gpus_in(details: str, job_id: str) -> dict[str, list[int]]:
    """The id of an array or of a heterogeneous job brings the records of all its parts."""
    _, *parts = _RECORD.split(details)
    own = (text for each, text in zip(parts[::2], parts[1::2], strict=True) if each == job_id)
    gpus: dict[str, list[int]] = {}
    for names, resources in _ON_NODES.findall(next(own, "")):
        spans = ",".join(_GPU_INDEXES.findall(resources))
        numbers = [int(name[1:]) for name in _names(f"g[{spans}]")] if spans else []
        if max(numbers, default=0) >= _MOST_GPUS:
            raise SlurmError(f"job {job_id} has a GPU numbered {max(numbers)}")
        gpus = dict.fromkeys(_names(names), numbers) | gpus  # A comment comes after the true line.
    return gpus


def update(job_id: str, **fields: str) -> None:
    _run(["scontrol", "update", f"JobId={job_id}", *(f"{k}={v}" for k, v in fields.items())])


def release(job_id: str) -> None:
    _run(["scontrol", "release", job_id])


def drain(node: str, reason: str) -> None:
    _run(["scontrol", "update", f"NodeName={node}", "State=DRAIN", f"Reason={reason}"])


def undrain(node_list: str) -> None:
    """Unlike RESUME, this leaves down a node that has also gone down."""
    _run(["scontrol", "update", f"NodeName={node_list}", "State=UNDRAIN"])


def _names(host_list: str) -> list[str]:
    try:
        return expand(host_list)
    except InputError as error:
        raise SlurmError(f"scontrol's output cannot be read: {error}") from None


def _lines_of_fields(listing: str) -> list[dict[str, str]]:
    """Where a name comes twice, the second is in free text."""
    return [dict(reversed(_FIELD.findall(line))) for line in listing.splitlines()]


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
    filters = "SQUEUE_", "SINFO_", "SCONTROL_", "SLURM_TOPO_LEN"
    environment = {k: v for k, v in os.environ.items() if not k.startswith(filters)}
    try:
        result = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
            env=environment | {"SLURM_TIME_FORMAT": "%s"},
            timeout=_COMMAND_S,
        )
    except OSError as error:
        raise SlurmError(f"cannot run {command[0]}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise SlurmError(f"{command[0]} did not answer within {_COMMAND_S:.0f} s") from None
    if result.returncode:
        raise SlurmError(f"{command[0]} failed: {result.stderr.strip()}")
    return result.stdout

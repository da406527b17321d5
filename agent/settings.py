"""Who a rank is and where its controller is, from the variables that launchers set."""

import os
import re
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from hocket.proto.names import fit_for_a_name, series_of

DEFAULT_CONTROLLER = "127.0.0.1:6650"
STEERINGS = ("address", "port-ranges", "ports")

_SWITCHES = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(
    ("", "0", "false", "no", "off"), False
)


@dataclass(frozen=True)
class RunIdentity:
    """What all the ranks of one run of a job have in common. An empty field is not known."""

    scheduler_job: str
    rendezvous: str


@dataclass(frozen=True)
class Settings:
    """`run` is None where the user named the job, and so said which ranks belong together."""

    job: str
    rank: int
    ranks: int
    address: str
    controllers: tuple[str, ...]
    token: str = field(repr=False)
    ca_certificates: bytes | None = field(repr=False)
    steering: str
    pace: bool
    run: RunIdentity | None = None
    launch: str = ""
    """The `hocket run` that loaded the shim into this process, if one did."""
    series: str = ""
    """The name by which the job's profile is remembered, if its own changes at each run."""


def read_settings(environ: Mapping[str, str], **given: object) -> Settings:
    """What is `given` wins, then HOCKET_*, then torchrun's variables, then Slurm's."""

    def lookup(name: str, *others: str) -> tuple[str, str]:
        """The value, and where it came from."""
        if given.get(name) is not None:
            return str(given[name]).strip(), name
        sources = (f"HOCKET_{name.upper()}", *others)
        found = ((environ.get(source, "").strip(), source) for source in sources)
        return next((pair for pair in found if pair[0]), ("", name))

    rank = _whole_number(*lookup("rank", "RANK", "SLURM_PROCID"), default=0)
    ranks = _whole_number(*lookup("ranks", "WORLD_SIZE", "SLURM_NTASKS"), default=1)
    if rank >= ranks:
        raise ValueError(f"there is no rank {rank} in a job of {ranks}")
    steering, source = lookup("steering")
    if steering and steering not in STEERINGS:
        raise ValueError(f"{source} must be one of {', '.join(STEERINGS)}, not {steering!r}")
    pace, source = lookup("pace")
    if pace.lower() not in _SWITCHES:
        raise ValueError(f"{source} must be 1 or 0, not {pace!r}")
    token, source = lookup("token")
    if not (token.isascii() and token.isprintable()):
        raise ValueError(f"{source} must be printable ASCII")
    return Settings(
        job=lookup("job")[0] or _job_name(environ),
        rank=rank,
        ranks=ranks,
        address=lookup("address")[0],
        controllers=tuple(
            lookup("controller")[0].replace(",", " ").split() or [DEFAULT_CONTROLLER]
        ),
        token=token,
        ca_certificates=_certificates(*lookup("ca_file")),
        steering=steering or "address",
        pace=_SWITCHES[pace.lower()],
        run=None if lookup("job")[0] else _run(environ, ranks),
        launch=environ.get("HOCKET_LAUNCH", "") if environ.get("HOCKET_SHIM_SOCKET") else "",
        series=_series(environ, lookup("job")[0]),
    )


def _whole_number(text: str, source: str, default: int) -> int:
    if text and not re.fullmatch("[0-9]{1,9}", text):
        raise ValueError(f"{source} must be a whole number, not {text!r}")
    return int(text or default)


def _certificates(path: str, source: str) -> bytes | None:
    try:
        return Path(path).read_bytes() if path else None
    except OSError as error:
        raise ValueError(f"{source}: cannot read {path}: {error.strerror}") from None


def _job_name(environ: Mapping[str, str]) -> str:
    """A name that all ranks arrive at. The controller tells namesakes apart by their run."""
    run_id = environ.get("TORCHELASTIC_RUN_ID", "")
    master = environ.get("MASTER_ADDR", "")
    # Every torchrun that was given no id is called "none".
    if run_id not in ("", "none"):
        name = run_id
    elif master:
        master = socket.gethostname() if _is_loopback(master) else master
        name = f"torch-{master}-{environ.get('MASTER_PORT', '')}"
    elif "SLURM_JOB_ID" in environ:
        name = f"slurm-{environ['SLURM_JOB_ID']}.{environ.get('SLURM_STEP_ID', '0')}"
    else:
        name = f"job-{socket.gethostname()}-{environ.get('HOCKET_LAUNCHER_PID', os.getpid())}"
    return fit_for_a_name(name)


def _series(environ: Mapping[str, str], given_name: str) -> str:
    """Slurm's ids and servers change at each run, but the name in the batch script does not."""
    is_users_name = given_name not in ("", f"slurm-{environ.get('SLURM_JOB_ID')}")
    if is_users_name or not environ.get("SLURM_JOB_NAME"):
        return ""
    return series_of(environ["SLURM_JOB_NAME"], environ.get("SLURM_ARRAY_TASK_ID", ""))


def _run(environ: Mapping[str, str], ranks: int) -> RunIdentity:
    master, port = environ.get("MASTER_ADDR", ""), environ.get("MASTER_PORT", "")
    if not master:
        rendezvous = environ.get("SLURM_STEP_ID", "")
    elif not _is_loopback(master):
        rendezvous = f"{master}:{port}"
    elif environ.get("LOCAL_WORLD_SIZE") == str(ranks):
        rendezvous = f"{socket.gethostname()}:{port}"
    else:
        rendezvous = ""  # The job's other servers know this one by a name that it cannot guess.
    return RunIdentity(environ.get("SLURM_JOB_ID", ""), rendezvous)


def _is_loopback(host: str) -> bool:
    return host in ("localhost", "::1") or host.startswith("127.")

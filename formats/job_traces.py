"""What a cluster has run: a table of jobs with their GPUs and times, or what `sacct -P` prints."""

import re
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple

from hocket.formats.errors import InputError
from hocket.formats.tables import Row, read_table

SACCT = "sacct -P -X --format=JobID,Submit,Elapsed,AllocTRES"

_SUBMITTED = {"submission_time": ("submit", "submit_time", "arrival")}
_OTHERS = {
    "job_id": ("job", "name"),
    "model_name": ("model",),
    "duration": ("elapsed",),
    "elapsed_raw": (),
    "gpus": ("gpu", "num_gpu", "num_gpus", "gpu_num"),
    "alloc_tres": (),
}
_CLOCK = re.compile(r"(?:(\d{1,5})-)?(?:(\d{1,5}):)?(\d{1,2}):(\d\d(?:\.\d+)?)", re.ASCII)
_GPUS = re.compile(r"(?:^|,)gres/gpu(:[^=,]+)?=(\d{1,9})(?=,|$)", re.ASCII)
_STEP = re.compile(r"\d[\d_+]*\.\w+", re.ASCII)


class RecordedJob(NamedTuple):
    """`submitted_s` counts from the first job's submission."""

    name: str
    submitted_s: float
    duration_s: float
    gpus: int
    model: str
    line: int


def read_recorded_jobs(path: Path) -> list[RecordedJob]:
    """The jobs that held GPUs for any time, in order of submission. Slurm's steps are not jobs."""
    try:
        rows = read_table(path, _SUBMITTED, _OTHERS)
    except InputError as error:
        hint = f"; from Slurm, use `{SACCT}`" * ("no header row" in str(error))
        raise InputError(f"{error}{hint}") from None
    jobs: dict[str, RecordedJob] = {}
    for row in rows:
        name = row.cells.get("job_id") or f"line-{row.line}"
        if "alloc_tres" in row.cells and _STEP.fullmatch(name):
            continue
        if not (gpus := _gpus(row)) or not (duration_s := _duration_s(row)):
            continue
        if name in jobs:
            raise row.error("job_id", f"{name[:40]!r} is also on line {jobs[name].line}")
        model = row.cells.get("model_name", "")
        jobs[name] = RecordedJob(name, _submitted_s(row), duration_s, gpus, model, row.line)
    if not jobs:
        raise InputError(f"{path}: no job in it held a GPU for any time")
    ordered = sorted(jobs.values(), key=lambda job: job.submitted_s)
    return [job._replace(submitted_s=job.submitted_s - ordered[0].submitted_s) for job in ordered]


def _column(row: Row, *names: str) -> str:
    if column := next((name for name in names if name in row.cells), None):
        return column
    raise InputError(f"{row.path}: there is no column {names[0]}; from Slurm, use `{SACCT}`")


def _gpus(row: Row) -> int:
    if _column(row, "gpus", "alloc_tres") == "gpus":
        return row.count("gpus") if row.number("gpus") else 0
    # Slurm lists the total, and then the count of each type that it is set to track.
    counts = {kind: int(count) for kind, count in _GPUS.findall(row.cells["alloc_tres"])}
    return counts.get("", sum(counts.values()))


def _duration_s(row: Row) -> float:
    column = _column(row, "duration", "elapsed_raw")
    if clock := _CLOCK.fullmatch(row.text(column)):
        days, hours, minutes, seconds = (float(part or 0) for part in clock.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    if (seconds := row.number(column)) < 0:
        raise row.error(column, "cannot be negative")
    return seconds


def _submitted_s(row: Row) -> float:
    text = row.text("submission_time")
    if ":" not in text:
        return row.number("submission_time")
    try:
        moment = datetime.fromisoformat(text.replace("Z", "+00:00"))
    except ValueError:
        cause = f"{text[:40]!r} is neither seconds nor a time such as 2025-03-01T08:00:00"
        raise row.error("submission_time", cause) from None
    return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()

"""What a cluster has run: a table of jobs with their GPUs and times, or what `sacct -P` prints."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import timezone
from pathlib import Path
from typing import NamedTuple

from dateutil import parser

from hocket.formats.errors import InputError
from hocket.formats.hostlists import expand
from hocket.formats.natural_order import natural_key
from hocket.formats.tables import Row, read_table
from hocket.formats.timestamps import offset_of_zone
from hocket.formats.units import parse_seconds

SACCT = "sacct -P -X -D --format=JobID,Submit,Start,Elapsed,AllocTRES,NodeList"

_SUBMITTED = {"submission_time": ("submit", "submit_time", "submit_seconds", "arrival")}
_PLACES = {"start_time": ("start", "start_seconds"), "node_list": ("servers", "hosts")}
_OTHERS = {
    "job_id": ("job",),
    "name": (),
    "model_name": ("model",),
    "duration": ("elapsed", "duration_seconds"),
    "elapsed_raw": (),
    "gpus": ("gpu", "num_gpu", "num_gpus", "gpu_num"),
    "alloc_tres": (),
    "start_time": _PLACES["start_time"],
}
_CLOCK = re.compile(
    r"(?:(\d{1,5})(?:-| days?,? ))?(?:(\d{1,5}):)?(\d{1,2}):(\d\d(?:\.\d+)?)", re.ASCII
)
_GPUS = re.compile(r"(?:^|,)gres/gpu(:[^=,]+)?=(\d{1,9})(?=,|$)", re.ASCII)
_STEP = re.compile(r"(\d[\d_+]*)\.(\w+)", re.ASCII)
_DATE = re.compile(r"\d{4}([-/.]\d\d?){2}|(\d\d?[-/.]){2}\d{4}\b", re.ASCII)
_WITH_MONTH = re.compile(r"(\d\d?[ -][a-z]{3,9}|[a-z]{3,9} \d\d?),?[ -]\d{4}\b", re.IGNORECASE)
_SERIAL_DAYS = 36_526, 73_051
"""The numbers that spreadsheets have for the years 2000 to 2099."""
_LATEST_S = 1e11


class RecordedJob(NamedTuple):
    """One run of a job. Its times count from the trace's first submission.

    A job that was requeued has several, named `500`, `500.2` and so on.
    """

    name: str
    submitted_s: float
    duration_s: float
    gpus: int
    model: str
    line: int
    started_s: float = 0.0
    nodes: tuple[str, ...] = ()


def read_recorded_jobs(path: Path, with_places: bool = False) -> list[RecordedJob]:
    """The runs that held GPUs for any time, in order of submission. Slurm's steps are not runs.

    `with_places` also asks when each run started, and on which nodes.
    """
    try:
        rows = read_table(path, _SUBMITTED | (_PLACES if with_places else {}), _OTHERS)
    except InputError as error:
        hint = f"; from Slurm, use `{SACCT}`" * ("no header row" in str(error))
        raise InputError(f"{error}{hint}") from None
    ids = {row.cells.get("job_id") for row in rows}
    rows = [row for row in rows if not _is_step(row, ids) and _gpus(row) and _duration_s(row)]
    if not rows:
        raise InputError(f"{path}: no job in it held a GPU for any time")
    _refuse_fractions_of_days(rows)
    submitted_s = _times_s(rows, "submission_time")
    started_s = _times_s(rows, "start_time") if with_places else submitted_s
    first_s, runs = min(submitted_s), dict[tuple[object, ...], RecordedJob]()
    for row, submit_s, start_s in zip(rows, submitted_s, started_s, strict=True):
        run = RecordedJob(
            name=row.cells.get("job_id") or row.cells.get("name") or f"line-{row.line}",
            submitted_s=submit_s - first_s,
            duration_s=_duration_s(row),
            gpus=_gpus(row),
            model=row.cells.get("model_name", ""),
            line=row.line,
            started_s=start_s - first_s,
            nodes=_nodes(row) if with_places else (),
        )
        # Two exports both have a run that was under way in between, and the first has only part.
        mark = row.cells.get("start_time") or run.duration_s
        key = (run.name, submit_s, run.gpus, mark if row.cells.get("job_id") else row.line)
        runs[key] = max(runs.get(key, run), run, key=lambda each: each.duration_s)
    ordered = sorted(runs.values(), key=lambda r: (r.submitted_s, natural_key(r.name), r[2:5]))
    return _named_apart(ordered)


def _named_apart(runs: Sequence[RecordedJob]) -> list[RecordedJob]:
    taken, counts, named = {run.name for run in runs}, Counter[str](), []
    for run in runs:
        counts[run.name] += 1
        name = run.name
        while counts[run.name] > 1 and (name := f"{run.name}.{counts[run.name]}") in taken:
            counts[run.name] += 1
        named.append(run._replace(name=name))
    return named


def _is_step(row: Row, ids: Collection[str | None]) -> bool:
    """A step follows its job. Alone, 7.0 is job 7 as a spreadsheet has saved it."""
    step = "alloc_tres" in row.cells and _STEP.fullmatch(row.cells.get("job_id", ""))
    return bool(step and (step[2] != "0" or step[1] in ids))


def _nodes(row: Row) -> tuple[str, ...]:
    # Without -P, sacct cuts a long cell short and ends it with a plus.
    if (text := row.text("node_list")).endswith("+"):
        raise row.error("node_list", f"this list is cut short; use `{SACCT}`")
    try:
        return tuple(expand(text))
    except InputError as error:
        raise row.error("node_list", str(error)) from None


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
    # A spreadsheet may have rewritten a clock, but leaves a number of seconds alone.
    column = (
        "elapsed_raw" if row.cells.get("elapsed_raw") else _column(row, "duration", "elapsed_raw")
    )
    text = row.text(column)
    if clock := _CLOCK.fullmatch(text):
        days, hours, minutes, seconds = (float(part or 0) for part in clock.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    if text[-1].isalpha():
        with suppress(InputError):
            return parse_seconds(text)
    if (seconds := row.number(column)) < 0:
        raise row.error(column, "cannot be negative")
    return seconds


def _says_seconds(row: Row, column: str) -> bool:
    return "second" in row.headings[column].lower()


def _refuse_fractions_of_days(rows: Sequence[Row]) -> None:
    """A spreadsheet keeps an hour as 0.041667."""
    column = _column(rows[0], "elapsed_raw", "duration")
    fine = [row for row in rows if re.fullmatch(r"\d+[.,]\d{4,}", row.cells[column])]
    if fine and max(map(_duration_s, rows)) < 30 and not _says_seconds(fine[0], column):
        doubt = f"{fine[0].cells[column]} could be a spreadsheet's days, or seconds"
        raise fine[0].error(column, f"{doubt}; write HH:MM:SS, or head it duration_seconds")


def _times_s(rows: Sequence[Row], column: str) -> list[float]:
    """A column of seconds or of dates. It is read as a whole, since one cell may be ambiguous."""
    first = rows[0]
    if any(":" in row.text(column) or _DATE.match(row.text(column)) for row in rows):
        return _dates_s(rows, column)
    times_s = [row.number(column) for row in rows]
    least, most = min(times_s), max(times_s)
    # A trace in seconds seldom starts after ten hours and ends within twenty.
    is_like_days = _SERIAL_DAYS[0] <= least < most < _SERIAL_DAYS[1] and most - least < 3660
    if (is_like_days or least > _LATEST_S) and not _says_seconds(first, column):
        unit = "a spreadsheet's days" if is_like_days else "milliseconds"
        heading = "submit_seconds" if column == "submission_time" else "start_seconds"
        fix = f"write times such as 2025-03-01T08:00:00, or head the column {heading}"
        raise first.error(column, f"{first.cells[column]} could be {unit}, or seconds; {fix}")
    return times_s


def _dates_s(rows: Sequence[Row], column: str) -> list[float]:
    """Day and month are told apart by a date in the column that allows only one order."""
    both = [(_date_s(row, column, False), _date_s(row, column, True)) for row in rows]
    orders = [
        [times[day_first][0] for times in both]
        for day_first in (False, True)
        if all(times[day_first][1] for times in both)
    ]
    if not orders or orders[0] != orders[-1]:
        row = next(row for row, times in zip(rows, both, strict=True) if times[0] != times[1])
        doubt = f"{row.cells[column][:40]!r} could have its day or its month first"
        raise row.error(column, f"{doubt}; write times such as 2025-03-01T08:00:00")
    return orders[0]


def _date_s(row: Row, column: str, day_first: bool) -> tuple[float, bool]:
    """Unix seconds, and whether the date can be in that order. A time with no zone is UTC."""
    text = row.cells[column]
    with suppress(ValueError, OverflowError):
        if _DATE.match(text) or _WITH_MONTH.match(text):
            is_clear = text[:4].isdigit() or bool(_WITH_MONTH.match(text))
            when = parser.parse(text, dayfirst=day_first and not is_clear, tzinfos=offset_of_zone)
            leading = when.day if day_first else when.month
            fits = is_clear or leading == int(re.split(r"\D", text)[0])
            return when.replace(tzinfo=when.tzinfo or timezone.utc).timestamp(), fits
    cause = f"{text[:40]!r} is neither seconds nor a time such as 2025-03-01T08:00:00"
    raise row.error(column, cause)

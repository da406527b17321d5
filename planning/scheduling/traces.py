"""Job traces and throughput tables, in ElasticFlow's CSV forms."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from hocket.formats.errors import InputError, suggest
from hocket.formats.tables import Columns, Row, read_table
from hocket.planning.scheduling.jobs import Request, Size
from hocket.planning.scheduling.replay import Submission

MAX_TIME_S = 1e10
MAX_SIZES = 64
_LEAST, _MOST = 1e-9, 1e15
_NOT_MEASURED = ("", "nan", "na", "n/a", "#n/a", "-", "null", "none")
_GPU_COUNT = re.compile(r"[1-9][0-9]{0,5}")
_ARRIVAL = {"submission_time": ("submit_time", "arrival")}
_OPTIONAL = {"job_id": ("job",), "name": (), "deadline": ()}
_WORK = {
    "num_iteration": ("num_iterations", "iterations"),
    "model_name": ("model",),
    "batch_size": ("global_batch_size",),
}

Table = dict[int, dict[int, float]]
"""Steps a second, by global batch and then by GPU count."""


def read_trace(path: Path, throughputs: Mapping[str, Path]) -> list[Submission]:
    """`throughputs` has a folder of MODEL.csv for each GPU type. A type may lack some jobs."""
    files = {gpu_type: _tables_in(folder) for gpu_type, folder in throughputs.items()}
    tables: dict[str, dict[str, Table]] = {}
    trace = []
    for row, name, time, deadline in timed_rows(path, _WORK):
        model, batch = row.text("model_name").casefold(), row.count("batch_size")
        if model not in tables:
            tables[model] = {
                t: read_throughputs(of[model]) for t, of in files.items() if model in of
            }
        if not tables[model]:
            hint = suggest(model, [known for of in files.values() for known in of])
            folders = ", ".join(map(str, throughputs.values()))
            raise row.error("model_name", f"no table for {model[:40]!r} in {folders}{hint}")
        if not any(batch in table for table in tables[model].values()):
            known = sorted({each for table in tables[model].values() for each in table})
            raise row.error(
                "batch_size", f"the tables of {model} have batches {known}, not {batch}"
            )
        sizes = tuple(
            Size(gpu_type, gpus, steps_per_s)
            for gpu_type, table in tables[model].items()
            for gpus, steps_per_s in table.get(batch, {}).items()
        )
        trace.append(
            Submission(time, Request(name, positive(row, "num_iteration"), sizes, deadline))
        )
    return trace


def timed_rows(path: Path, columns: Columns) -> Iterator[tuple[Row, str, float, float | None]]:
    """Each row, with its job's name, arrival and deadline. A job with none is best-effort."""
    lines: dict[str, int] = {}
    for row in read_table(path, {**_ARRIVAL, **columns}, _OPTIONAL):
        column = "job_id" if "job_id" in row.cells else "name"
        name = row.cells.get(column) or f"line {row.line}"
        if lines.setdefault(name, row.line) != row.line:
            raise row.error(column, f"{name[:40]!r} is also on line {lines[name]}")
        time = _time(row, "submission_time")
        deadline = _time(row, "deadline") if _is_given(row, "deadline") else None
        if deadline is not None and deadline < time:
            raise row.error("deadline", "is before submission_time; both are times on one clock")
        yield row, name, time, deadline


def read_throughputs(path: Path) -> Table:
    """A size that was not measured, or does not run, is empty, 0 or nan."""
    table: Table = {}
    for row in read_table(path, {"global_batch_size": ("batch_size", "batch")}):
        batch = row.count("global_batch_size")
        if batch in table:
            raise row.error("global_batch_size", f"{batch} is given twice")
        counts = _gpu_counts(row)
        table[batch] = {
            gpus: positive(row, heading)
            for heading, gpus in counts.items()
            if _is_given(row, heading) and row.number(heading) != 0
        }
    return table


def _gpu_counts(row: Row) -> dict[str, int]:
    """By heading. Other columns, such as notes, may stand beside them, but not among them."""
    headings = list(row.cells)
    counts = {heading: int(heading) for heading in headings if _GPU_COUNT.fullmatch(heading)}
    if not 0 < len(counts) <= MAX_SIZES:
        raise InputError(f"{row.path}: needs 1 to {MAX_SIZES} columns headed by GPU counts")
    among = headings[headings.index("global_batch_size") + 1 : headings.index([*counts][-1])]
    for heading in headings:
        if heading not in counts and (heading in among or heading[0].isdecimal()):
            raise InputError(f"{row.path}: the heading {heading[:40]!r} is not a GPU count")
    return counts


def positive(row: Row, column: str) -> float:
    number = row.number(column)
    if not _LEAST <= number <= _MOST:
        raise row.error(column, f"must be from {_LEAST:g} to {_MOST:g}, not {number:g}")
    return number


def _is_given(row: Row, column: str) -> bool:
    return row.cells.get(column, "").casefold() not in _NOT_MEASURED


def _time(row: Row, column: str) -> float:
    seconds = row.number(column)
    if not 0 <= seconds <= MAX_TIME_S:
        raise row.error(column, f"must be in seconds, from 0 to {MAX_TIME_S:g}")
    return seconds


def _tables_in(folder: Path) -> dict[str, Path]:
    try:
        files = sorted(folder.iterdir())
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}; name a folder of MODEL.csv") from None
    return {file.stem.casefold(): file for file in files if file.suffix.lower() == ".csv"}

"""Printing results. Names come from users, so nothing in them is read as markup."""

import json
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

_QUIET_S = 3.0
_REDRAW_S = 0.25
_BETWEEN_LINES_S = 10.0
_ERASE_LINE = "\r\x1b[K"


def print_json(document: object) -> None:
    sys.stdout.write(json.dumps(document, allow_nan=False) + "\n")


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(Text(heading), overflow="fold")
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    # Piped output is for grep, so its rows are not wrapped.
    Console(width=None if sys.stdout.isatty() else 400).print(table)


@contextmanager
def progress_on_stderr(
    first: str = "loading", quiet_s: float = _QUIET_S
) -> Iterator[Callable[[str, float], None]]:
    """Give a function that is told what is being done, and which part of that is finished.

    Nothing shows for `quiet_s`. A terminal then gets one line that is redrawn, and a log a new line
    now and then. A thread does the writing, so a long step that reports nothing still shows.
    """
    latest, finished, redraws = first, threading.Event(), sys.stderr.isatty()

    def report(doing: str, part: float) -> None:
        nonlocal latest
        latest = f"{doing}, {part:.0%}" if part else doing

    def write() -> None:
        wait_s, began = quiet_s, time.monotonic()
        while not finished.wait(wait_s):
            text = f"hocket: {latest} ({time.monotonic() - began:.0f} s)"
            line = _ERASE_LINE + text if redraws else f"{text}\n"
            print(line, end="", file=sys.stderr, flush=True)
            wait_s = _REDRAW_S if redraws else _BETWEEN_LINES_S
        print(_ERASE_LINE * redraws, end="", file=sys.stderr, flush=True)

    writer = threading.Thread(target=write)
    writer.start()
    try:
        yield report
    finally:
        finished.set()
        writer.join()

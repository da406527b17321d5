"""Finished runs, kept so that an interrupted sweep resumes.

A run is filed under a digest of all that decides it: the code, the scenario with the files that
it names, the policy and the seed. So a run is never taken for one of a changed experiment.
"""

import hashlib
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from uuid import uuid4

from pydantic import TypeAdapter

from hocket.experiments.plugin_code import plugin_files
from hocket.experiments.runs import RunResult
from hocket.formats.errors import InputError
from hocket.routing.options import POLICIES, RoutingOptions

_DECIDING_PACKAGES = (
    "emulation",
    "experiments",
    "planning",
    "routing",
    "simulation",
    "topology",
    "traffic",
    "training",
)
_RUNS = TypeAdapter(list[RunResult])


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


@cache
def source_digest() -> str:
    """A version number would miss the edits of someone who is changing the router."""
    folders = (Path(import_module(f"hocket.{name}").__path__[0]) for name in _DECIDING_PACKAGES)
    return digest(*(file.read_bytes() for each in folders for file in sorted(each.rglob("*.py"))))


def policy_digest(options: RoutingOptions | None, for_reuse: bool = True) -> str:
    """A plug-in whose code cannot all be found gets a new digest each time, if `for_reuse`."""
    if options is None or options.policy in POLICIES:
        return digest(options)
    files, is_all = plugin_files(options.policy)
    salt = uuid4() if for_reuse and not is_all else None
    return digest(options, salt, *(hashlib.sha256(file.read_bytes()).digest() for file in files))


class Journal:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.execute("CREATE TABLE IF NOT EXISTS runs (key TEXT PRIMARY KEY, runs TEXT)")

    def get(self, key: str) -> list[RunResult] | None:
        row = self._database.execute("SELECT runs FROM runs WHERE key = ?", (key,)).fetchone()
        return _RUNS.validate_json(row[0]) if row else None

    def put(self, key: str, runs: list[RunResult]) -> None:
        self._database.execute("REPLACE INTO runs VALUES (?, ?)", (key, _RUNS.dump_json(runs)))

    def forget(self, keys: Iterable[str]) -> None:
        self._database.executemany("DELETE FROM runs WHERE key = ?", ((key,) for key in keys))


@contextmanager
def open_journal(path: Path) -> Iterator[Journal]:
    try:
        with closing(sqlite3.connect(path, isolation_level=None)) as database:
            yield Journal(database)
    except sqlite3.Error as error:
        raise InputError(f"{path}: {error}; remove it to start the sweep afresh") from None

"""Finished runs, kept so that an interrupted sweep resumes.

A run is filed under a digest of all that decides it: the code, the scenario with the files that
it names, the policy and the seed. So a run is never taken for one of a changed experiment.
"""

import hashlib
import inspect
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path

from pydantic import TypeAdapter

from hocket.experiments.runs import Run
from hocket.formats.errors import InputError
from hocket.routing.options import POLICIES, RoutingOptions
from hocket.routing.plugins import load_plugin

_DECIDING_PACKAGES = (
    "emulation",
    "planning",
    "routing",
    "simulation",
    "topology",
    "traffic",
    "training",
)
_RUNS = TypeAdapter(list[Run])


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


@cache
def source_digest() -> str:
    """A version number would miss the edits of someone who is changing the router."""
    folders = (Path(import_module(f"hocket.{name}").__path__[0]) for name in _DECIDING_PACKAGES)
    return digest(*(file.read_bytes() for each in folders for file in sorted(each.rglob("*.py"))))


def policy_digest(options: RoutingOptions | None) -> str:
    """For a plug-in, this covers the module that defines it, but not those that it imports."""
    if options is None or options.policy in POLICIES:
        return digest(options)
    file = getattr(inspect.getmodule(load_plugin(options.policy)), "__file__", None)
    return digest(options, file and Path(file).read_bytes())


class Journal:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.execute("CREATE TABLE IF NOT EXISTS runs (key TEXT PRIMARY KEY, runs TEXT)")

    def get(self, key: str) -> list[Run] | None:
        row = self._database.execute("SELECT runs FROM runs WHERE key = ?", (key,)).fetchone()
        return _RUNS.validate_json(row[0]) if row else None

    def put(self, key: str, runs: list[Run]) -> None:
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

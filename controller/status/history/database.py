"""The history's SQLite file: its tables, and keeping it within its age and size.

A *spell* is a time of unbroken recording on one fabric, whose numbers its rows use for links and
channels. A row holds from `since` up to `until`, which is `OPEN` for as long as it still does.
`incidents` says which jobs were harmed when, and `reports` has the last word on each incident.
"""

import sqlite3
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from hocket.controller.store.database import HISTORY_MARK, Layout, is_blank, open_read_only, pragma
from hocket.formats.errors import InputError

OPEN = 1e18
CHANNELS_A_BLOCK = 1024
"""Loads are stored in blocks, so that one link's chart does not read the whole fabric's."""

_LOG_BYTES = 2_000_000
_PAGE_BYTES = 8192
_PART_DROPPED = 0.02
_SHORTEST_DROP_S = 1.0

_TABLES = {
    "spells": "interval_s, caveat",
    "runs": """nonce UNIQUE, name, gpus, ended DEFAULT 0, gpu_s DEFAULT 0, judged_gpu_s DEFAULT 0,
        lost_gpu_s DEFAULT 0, stalled_gpu_s DEFAULT 0, worst_slowdown, worst_at""",
    "plans": "spell, run, ideal_s, channels, body",
    "paces": "spell, run, measured_s, stalled_since, lateness",
    "faults": "spell, link, why, usable_bps, slow_bps",
    "loads": "spell, block, background, percents",
    "events": "spell, kind, run, link, text, moves",
    "accounts": "spell, run, gpus, judged, lost, stalled",
    "incidents": "spell, body",
    "reports": "spell, key UNIQUE, body",
}
_ADDED_TABLES = ("accounts", "incidents"), ("reports",)
"""Those that came with version 2, and with version 3."""
# A spell's row changes with every write, so its fabric is kept apart from it.
_FABRICS = "CREATE TABLE fabrics (spell INTEGER PRIMARY KEY, body);"
_INDEXES = {
    "runs": "name",
    "plans": "run, since",
    "paces": "run, since",
    "loads": "block, until",
    "accounts": "run, since",
}


def _table(name: str, kind: str = "TABLE") -> str:
    return (
        f"CREATE {kind} {name} (id INTEGER PRIMARY KEY, since REAL, until REAL, {_TABLES[name]});"
    )


def _indexed_table(name: str) -> str:
    lookup = f"CREATE INDEX {name}_lookup ON {name} ({_INDEXES[name]});" if name in _INDEXES else ""
    return f"{_table(name)} CREATE INDEX {name}_until ON {name} (until); {lookup}"


_LAYOUT = Layout(
    "history",
    HISTORY_MARK,
    version=3,
    tables=_FABRICS + "".join(map(_indexed_table, _TABLES)),
    pragmas=f"PRAGMA page_size = {_PAGE_BYTES}; PRAGMA auto_vacuum = FULL;",
    migrations=["".join(map(_indexed_table, added)) for added in _ADDED_TABLES],
)


class NotRecordedError(InputError):
    """The history holds nothing of the time that was asked for."""


@dataclass(frozen=True)
class Retention:
    path: Path
    keep_s: float
    size_bytes: float


def open_to_write(path: Path) -> sqlite3.Connection:
    database = _LAYOUT.open(path)
    # A power cut may lose the last writes, but leaves the file whole.
    database.execute("PRAGMA synchronous = NORMAL")
    database.execute(f"PRAGMA wal_autocheckpoint = {_LOG_BYTES // _PAGE_BYTES}")
    database.execute(f"PRAGMA journal_size_limit = {_LOG_BYTES}")
    return database


def open_to_read(path: Path) -> sqlite3.Connection:
    """Open the file as it is at this moment, whatever is written meanwhile."""
    database = open_read_only(path) if path.is_file() else None
    if database is None or is_blank(database):
        raise NotRecordedError(f"{path}: no history has been written there")
    database.execute("BEGIN")
    _LAYOUT.check(database, path)
    # A reader never changes the file, so it makes the tables that an older one lacks in memory.
    for name in chain(*_ADDED_TABLES[pragma(database, "user_version") - 1 :]):
        database.execute(_table(name, "TEMP TABLE"))
    return database


def close_open_rows(database: sqlite3.Connection) -> None:
    """What held when the last spell ended is known only up to then."""
    if last := database.execute("SELECT until FROM spells ORDER BY id DESC").fetchone():
        for table in _TABLES:
            database.execute(f"UPDATE {table} SET until = ? WHERE until = ?", (*last, OPEN))


def prune(database: sqlite3.Connection, retention: Retention, now: float) -> bool:
    """Drop what is too old, and then the oldest until the rest fits. Says whether it does."""
    _drop_before(database, now - retention.keep_s)
    while _used_bytes(database) > retention.size_bytes:
        (oldest,) = database.execute("SELECT min(since) FROM spells").fetchone()
        if oldest >= now:
            return False
        step_s = max(_PART_DROPPED * (now - oldest), _SHORTEST_DROP_S)
        _drop_before(database, min(oldest + step_s, now))
    return True


def _used_bytes(database: sqlite3.Connection) -> int:
    return _PAGE_BYTES * (pragma(database, "page_count") - pragma(database, "freelist_count"))


def _drop_before(database: sqlite3.Connection, cutoff: float) -> None:
    for table in _TABLES:
        database.execute(f"DELETE FROM {table} WHERE until < ?", (cutoff,))
    database.execute("DELETE FROM fabrics WHERE spell NOT IN (SELECT id FROM spells)")
    database.execute("UPDATE spells SET since = ? WHERE since < ?", (cutoff, cutoff))

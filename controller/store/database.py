"""What the store's SQLite file and the history's share: their marks, and a journal that is safe."""

import os
import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from hocket.controller.store.base import check_version
from hocket.formats.errors import InputError

HISTORY_MARK = b"hokh"

_BUSY_S = 10.0
_LOCAL = {"apfs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs"}


@dataclass(frozen=True)
class Layout:
    """One kind of file. Its header holds `mark` as the application id, and `version`."""

    name: str
    mark: bytes
    version: int
    tables: str
    pragmas: str = ""
    migrations: Sequence[str] = ()
    """The statements that lead from version 1 to 2, from 2 to 3, and so on."""

    def open(self, path: Path) -> sqlite3.Connection:
        """Open a file to write, and make it if it is missing."""
        path.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as on_error:
            database = sqlite3.connect(path, _BUSY_S, check_same_thread=False)
            on_error.callback(database.close)
            if not (local := is_local(path)):
                # Under this lock, even a file that was left in WAL mode needs no shared memory.
                database.execute("PRAGMA locking_mode = EXCLUSIVE")
            if is_blank(database):
                database.executescript(f"""
                    {self.pragmas} BEGIN; {self.tables}
                    PRAGMA application_id = {int.from_bytes(self.mark, "big")};
                    PRAGMA user_version = {self.version};
                    COMMIT;
                """)
            self.check(database, path)
            for version in range(pragma(database, "user_version"), len(self.migrations) + 1):
                database.executescript(f"""
                    BEGIN; {self.migrations[version - 1]}
                    PRAGMA user_version = {version + 1};
                    COMMIT;
                """)
            database.execute(f"PRAGMA journal_mode = {'WAL' if local else 'DELETE'}")
            database.execute("PRAGMA locking_mode = NORMAL")
            is_blank(database)  # A read lets go of that lock, or opens the log.
            on_error.pop_all()
        return database

    def check(self, database: sqlite3.Connection, path: Path) -> None:
        if pragma(database, "application_id") != int.from_bytes(self.mark, "big"):
            raise InputError(f"{path}: this database is not a Hocket {self.name}")
        check_version(path, pragma(database, "user_version"), self.version)


def open_read_only(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", _BUSY_S, uri=True)


def is_local(path: Path) -> bool:
    """WAL mode needs memory that all users of a file share, which only local file systems give."""
    kinds = {Path(each.mountpoint): each.fstype for each in psutil.disk_partitions(all=True)}
    return next((kinds[up] for up in path.resolve().parents if up in kinds), None) in _LOCAL


def is_blank(database: sqlite3.Connection) -> bool:
    return not database.execute("SELECT 1 FROM sqlite_master").fetchall()


def pragma(database: sqlite3.Connection, name: str) -> int:
    return int(database.execute(f"PRAGMA {name}").fetchone()[0])


def remove_journals(path: Path) -> None:
    """SQLite would apply a journal that outlives its file to the next file of that name."""
    for suffix in ("-wal", "-shm", "-journal"):
        Path(f"{path}{suffix}").unlink(missing_ok=True)


@contextmanager
def drafting(target: Path) -> Iterator[Path]:
    """Give a private file, which takes the target's place durably if the block ends well."""
    with tempfile.TemporaryDirectory(prefix=".hocket-", dir=target.parent) as scratch:
        draft = Path(scratch, target.name)
        draft.touch(0o600)
        yield draft
        _sync(draft)
        draft.replace(target)
    _sync(target.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

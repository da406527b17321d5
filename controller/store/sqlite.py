"""The default store: one SQLite file."""

import asyncio
import fcntl
import sqlite3
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TextIO, TypeVar

from hocket.controller.store.base import (
    SCHEMA_VERSION,
    InUseError,
    StoreError,
    Term,
    check_schema_version,
)
from hocket.formats.errors import InputError

_APPLICATION_ID = int.from_bytes(b"hokt", "big")

T = TypeVar("T")


class SqliteStore:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._leading = False
        # One thread keeps writes in order, and their wait for the disk off the event loop.
        self._thread = ThreadPoolExecutor(1, "store")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(path, check_same_thread=False)
            # One record with damaged bytes must not keep the others from loading.
            self._database.text_factory = lambda raw: raw.decode(errors="backslashreplace")
            self._prepare()
        except (sqlite3.Error, OSError) as error:
            raise InputError(f"{path}: cannot be used as a store: {error}") from None

    def _prepare(self) -> None:
        execute = self._database.execute
        if not execute("SELECT 1 FROM sqlite_master").fetchone():
            self._database.executescript(f"""
                PRAGMA journal_mode = WAL;
                BEGIN;
                PRAGMA application_id = {_APPLICATION_ID};
                PRAGMA user_version = {SCHEMA_VERSION};
                CREATE TABLE state (key TEXT PRIMARY KEY, value TEXT NOT NULL);
                COMMIT;
            """)
        if execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise InputError(f"{self._path}: this database is not a Hocket store")
        check_schema_version(self._path, execute("PRAGMA user_version").fetchone()[0])
        execute("PRAGMA synchronous = FULL")

    @asynccontextmanager
    async def lead(self, wait: bool = True) -> AsyncIterator[Term]:
        """Never waits: a second daemon on one file is a mistake, not a replica."""
        with await self._call(self._open_lock) as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InUseError(self._path) from None
            self._leading = True
            term = Term()
            try:
                yield term
            finally:
                term.lost.set()
                self._leading = False
                await self._call(lambda: None)  # Writes under way end before the lock is let go.

    def _open_lock(self) -> TextIO:
        path = Path(f"{self._path.resolve()}.lock")
        try:
            return path.open("w")
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None

    async def load(self) -> dict[str, str]:
        query = "SELECT CAST(key AS TEXT), CAST(value AS TEXT) FROM state"
        try:
            return await self._call(lambda: dict(self._database.execute(query)))
        except StoreError as error:  # A damaged file does not mend by waiting.
            raise InputError(str(error)) from None

    async def write(self, changes: Mapping[str, str | None]) -> None:
        def transact() -> None:
            with self._database:
                for key, value in changes.items():
                    if value is None:
                        self._database.execute("DELETE FROM state WHERE key = ?", (key,))
                    else:
                        self._database.execute("REPLACE INTO state VALUES (?, ?)", (key, value))

        if not self._leading:
            raise StoreError(f"{self._path}: this daemon does not hold the store")
        await self._call(transact)

    async def close(self) -> None:
        await self._call(self._database.close)
        self._thread.shutdown()

    async def _call(self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)
        except sqlite3.Error as error:
            raise StoreError(f"{self._path}: {error}") from None

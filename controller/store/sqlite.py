"""The default store: one SQLite file."""

import asyncio
import fcntl
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from pathlib import Path
from typing import TypeVar

from hocket.controller.store.base import SCHEMA_VERSION, InUseError, StoreError, Term
from hocket.controller.store.database import Layout, drafting, remove_journals
from hocket.diagnosis.incidents import Incident
from hocket.formats.errors import InputError

_LAYOUT = Layout(
    "store",
    b"hokt",
    SCHEMA_VERSION,
    "CREATE TABLE state (key TEXT PRIMARY KEY, value TEXT NOT NULL);",
)

T = TypeVar("T")


class SqliteStore:
    """Implements `Store`, which documents its methods."""

    def __init__(self, path: Path) -> None:
        self._path = path.resolve()
        self._writer: _Writer | None = None
        # One thread keeps writes in order, and their wait for the disk off the event loop.
        self._thread = ThreadPoolExecutor(1, "store")

    @asynccontextmanager
    async def lead(self, wait: bool = True) -> AsyncIterator[Term]:
        """It never waits, since a second daemon on one file is a mistake and not a replica."""
        self._writer = writer = await self._call(lambda: _Writer(self._path), InputError)
        term = Term()
        try:
            yield term
        finally:
            term.lost.set()
            self._writer = None
            await self._call(writer.close)

    async def load(self) -> dict[str, str]:
        def read() -> dict[str, str]:
            with closing(_LAYOUT.open(self._path)) as database:
                return _read(database)

        # A damaged file does not mend by waiting, so it is not a StoreError.
        return await self._call(read, InputError)

    async def write(self, changes: Mapping[str, str | None]) -> None:
        writer = self._held()
        await self._call(lambda: writer.write(changes))

    async def inspect(self) -> list[Incident]:
        writer = self._held()
        await self._call(writer.mend)
        return [Incident("store_rewritten", "store", writer.mended)] if writer.mended else []

    async def close(self) -> None:
        self._thread.shutdown(wait=False)

    def _held(self) -> "_Writer":
        if self._writer is None:
            raise StoreError(f"{self._path}: this daemon does not hold the store")
        return self._writer

    async def _call(self, work: Callable[[], T], failure: type[Exception] = StoreError) -> T:
        try:
            return await asyncio.wrap_future(self._thread.submit(work))
        except (sqlite3.Error, OSError) as error:
            raise failure(f"{self._path}: cannot be used as a store: {error}") from None


class _Writer:
    """One term's hold on the file. Its methods block.

    SQLite goes on writing to a file that has been deleted or replaced. So the writer keeps a copy
    of all that it has acknowledged, and makes the file again if anything else has changed it.
    """

    def __init__(self, path: Path) -> None:
        self.mended = ""
        self._path = path
        self._files = [Path(f"{path}{suffix}") for suffix in (".lock", "", "-wal")]
        with ExitStack() as self._held:
            self._lock()
            self._open()
            self._state = _read(self._database)
            self._held = self._held.pop_all()

    def write(self, changes: Mapping[str, str | None]) -> None:
        self.mend()
        try:
            _apply(self._database, changes)
        finally:
            if self._inodes != list(map(_inode, self._files)):
                raise StoreError(f"{self._path}: it was deleted or replaced during a write")
            self._modified_ns = self._path.stat().st_mtime_ns
        for key, text in changes.items():
            if text is None:
                self._state.pop(key, None)
            else:
                self._state[key] = text

    def mend(self) -> None:
        path, inodes = self._path, list(map(_inode, self._files))
        if inodes == self._inodes:
            if path.stat().st_mtime_ns == self._modified_ns:
                return
            if self._is_whole():
                self._database.close()  # Its cached pages may lie elsewhere in the file now.
                self._inodes[1] = -1  # If it does not open, it is written again.
                self._open()
                return
        if inodes[0] != self._inodes[0]:
            try:
                self._lock()
            except InUseError as error:
                raise StoreError(f"{error}, whose lock file was deleted") from None
            self._inodes[:2] = _inode(self._files[0]), -1  # The rest is still to be mended.
        mended = f"{path} was deleted or changed under the daemon, which has written it again"
        with drafting(path) as draft:
            with closing(_LAYOUT.open(draft)) as database:
                _apply(database, self._state)
            if path.exists():
                mended += f"; what stood there is now {path.rename(f'{path}.{time.time_ns()}')}"
            self._database.close()
            remove_journals(path)
        self._open()
        self.mended = mended

    def close(self) -> None:
        with self._held, suppress(StoreError):
            self.mend()

    def _is_whole(self) -> bool:
        """A file server or another program's checkpoint changes the file's time, and no record.

        The file is also read without its log, which could hide that it has been overwritten.
        """
        for options in ("mode=ro&immutable=1", "mode=ro"):
            try:
                with closing(sqlite3.connect(f"{self._path.as_uri()}?{options}", uri=True)) as file:
                    is_sound = file.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
                    if not is_sound or _read(file) != self._state:
                        return False
            except sqlite3.Error:
                return False
        return True

    def _lock(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as opened:
            lock = opened.enter_context(self._files[0].open("w"))
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InUseError(self._path) from None
            self._held.push(opened.pop_all())

    def _open(self) -> None:
        self._database = self._held.enter_context(closing(_LAYOUT.open(self._path)))
        self._database.execute("PRAGMA synchronous = FULL")
        self._inodes = list(map(_inode, self._files))
        self._modified_ns = self._path.stat().st_mtime_ns


def _inode(path: Path) -> int | None:
    return path.stat().st_ino if path.exists() else None


def _read(database: sqlite3.Connection) -> dict[str, str]:
    # One record with damaged bytes must not keep the others from loading.
    database.text_factory = lambda raw: raw.decode(errors="backslashreplace")
    return dict(database.execute("SELECT CAST(key AS TEXT), CAST(value AS TEXT) FROM state"))


def _apply(database: sqlite3.Connection, changes: Mapping[str, str | None]) -> None:
    with database:
        for key, value in changes.items():
            if value is None:
                database.execute("DELETE FROM state WHERE key = ?", (key,))
            else:
                database.execute("REPLACE INTO state VALUES (?, ?)", (key, value))

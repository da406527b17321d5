"""A store's whole state and its history as one JSON file, and putting that into any store."""

import asyncio
import base64
import codecs
import json
import os
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO, NamedTuple

import ijson

from hocket.controller.store.base import SCHEMA_VERSION, check_version
from hocket.controller.store.database import HISTORY_MARK, drafting, open_read_only, remove_journals
from hocket.controller.store.location import EtcdLocation
from hocket.controller.store.opening import store_at
from hocket.formats.errors import InputError

BACKUP_VERSION = 1
MAX_STATE_BYTES = 2_000_000_000
_FORMAT = "hocket-backup"
_CHUNK_BYTES = 3 << 18
# The parser reads a long string again with each buffer that it spans.
_BUFFER_BYTES = 1 << 22


class Copied(NamedTuple):
    """What went into a backup, or came out of one."""

    state: dict[str, str]
    history: str
    """What became of the history, in a few words."""

    @property
    def jobs(self) -> int:
        return sum(key.startswith("jobs/") for key in self.state)


async def back_up(location: Path | EtcdLocation, file: Path, history: Path | None = None) -> Copied:
    """Copy the state as of one moment, and then the history. A daemon may be using both."""
    if isinstance(location, Path) and not await asyncio.to_thread(location.is_file):
        raise InputError(f"{location}: there is no store here")
    store = store_at(location)
    try:
        state = await store.load()
    finally:
        await store.close()
    found = history if history and _start_of(history) else None
    write_backup(file, state, found)
    return Copied(state, "included" if found else f"none at {history}" if history else "off")


async def restore(
    location: Path | EtcdLocation, file: Path, replace: bool, history: Path | None = None
) -> Copied:
    """Restore in one write, and as the store's leader, so that no daemon can be using it."""
    with _naming(history or file), tempfile.TemporaryDirectory(dir=_folder(history)) as scratch:
        unpacked = Path(scratch, "history")
        state = read_backup(file, unpacked)
        store = store_at(location)
        try:
            async with store.lead(wait=False):
                present = await store.load()
                if present and not replace:
                    raise InputError(f"{location}: not empty; --replace discards what it holds")
                await store.write({**dict.fromkeys(present), **state})
                return Copied(state, _put_history(unpacked, history, replace))
        finally:
            await store.close()


def _folder(history: Path | None) -> Path | None:
    """A history is unpacked near its place, since that is where there is room for it."""
    return next(up for up in history.resolve().parents if up.is_dir()) if history else None


def _put_history(unpacked: Path, history: Path | None, replace: bool) -> str:
    """A history that outlived its store is later than the backup's, so it stays unless asked."""
    if not _start_of(unpacked):
        return "none in the backup"
    if history is None:
        return "off"
    if (start := _start_of(history)) and not (replace and start[68:72] == HISTORY_MARK):
        return f"not restored, since {history} exists"
    target = history.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with drafting(target) as draft:
        unpacked.replace(draft)
        remove_journals(target)
    return f"restored to {history}"


def write_backup(file: Path, state: Mapping[str, str], history: Path | None = None) -> None:
    """The file is always whole: the old backup, or the new one."""
    document = {
        "format": _FORMAT,
        "version": BACKUP_VERSION,
        "schema": SCHEMA_VERSION,
        "sha256": _digest(state),
        "state": dict(sorted(state.items())),
    }
    # A slip of the hand must not put the backup in the place of the store itself.
    if (start := _start_of(file)) and _FORMAT.encode() not in start:
        raise InputError(f"{file}: exists and is not a backup, so it is left alone")
    with _naming(file), drafting(file.resolve()) as draft, draft.open("w") as output:
        output.write(json.dumps(document, indent=1).removesuffix("\n}"))
        if history:
            output.writelines(_history_members(history, draft.with_name(f"{draft.name}.history")))
        output.write("\n}")


def _history_members(history: Path, snapshot: Path) -> Iterator[str]:
    """A history may be larger than the memory, so it is written in chunks of Base64."""
    try:
        with closing(open_read_only(history)) as database:
            database.execute("VACUUM INTO ?", (str(snapshot),))
    except sqlite3.Error as error:
        hint = "--history off backs up the store alone"
        raise InputError(f"{history}: cannot be copied: {error}; {hint}") from None
    digest, lead = sha256(), ',\n "history": ['
    with snapshot.open("rb") as source:
        while chunk := source.read(_CHUNK_BYTES):
            digest.update(chunk)
            yield f'{lead}\n  "{base64.b64encode(chunk).decode()}"'
            lead = ","
    yield f'\n ],\n "history_sha256": "{digest.hexdigest()}"'


def read_backup(file: Path, history: Path = Path(os.devnull)) -> dict[str, str]:
    """Check the whole file and give its state. Any history in it is unpacked to `history`."""
    if (start := _start_of(file)) is None:
        raise InputError(f"{file}: no such file")
    encoding = json.detect_encoding(start)
    if _FORMAT not in start.decode(encoding, "ignore"):
        raise InputError(f"{file}: not a backup made by `hocket store backup`")
    with _naming(file), file.open("rb") as source, history.open("wb") as unpacked:
        # ijson would go round the recoder if it saw the file's `readinto`.
        in_utf8 = SimpleNamespace(read=codecs.EncodedFile(source, "utf-8", encoding).read)
        try:
            document = _parse(ijson.basic_parse(in_utf8, _BUFFER_BYTES), unpacked)
        except ijson.JSONError:
            raise InputError(f"{file}: damaged or cut short: it is not valid JSON") from None
        except (ValueError, TypeError) as error:
            raise InputError(f"{file}: damaged: {error}") from None
    version, schema, state = map(document.get, ("version", "schema", "state"))
    if not (isinstance(version, int) and isinstance(schema, int) and isinstance(state, dict)):
        raise InputError(f"{file}: damaged: it lacks its version, schema or state")
    check_version(file, version, BACKUP_VERSION)
    check_version(file, schema)
    texts = all(isinstance(value, str) for value in state.values())
    if not texts or document.get("sha256") != _digest(state):
        raise InputError(f"{file}: damaged: its state does not match its checksum")
    if document.get("history", [None]) != [document.get("history_sha256")]:
        raise InputError(f"{file}: damaged: its history does not match its checksum")
    return state


def _parse(events: Iterable[tuple[str, Any]], unpacked: BinaryIO) -> dict[str, Any]:
    """Build the document, but write the history's chunks to a file and keep only their digest."""
    builder, digest, room, depth, key = ijson.ObjectBuilder(), sha256(), MAX_STATE_BYTES, 0, None
    for event, value in events:
        depth += event.startswith("start") - event.startswith("end")
        if (depth, event) == (1, "map_key"):
            key = value
        if (key, event) == ("history", "string"):
            digest.update(chunk := base64.b64decode(value))
            unpacked.write(chunk)
            continue
        if (key, event) == ("history", "end_array"):
            builder.event("string", digest.hexdigest())
        room -= len(value) if isinstance(value, str) else 1
        if room < 0 or depth > 2:
            raise ValueError(f"it is nested too deeply, or holds over {MAX_STATE_BYTES:,} bytes")
        builder.event(event, value)
    return dict(builder.value)


def _digest(state: Mapping[str, str]) -> str:
    return sha256(json.dumps(sorted(state.items())).encode()).hexdigest()


def _start_of(file: Path) -> bytes | None:
    """Read enough of a file to tell its kind. It is None if there is no such file."""
    with _naming(file), suppress(FileNotFoundError):
        if file.exists() and not file.is_file():
            raise InputError(f"{file}: not a regular file")
        with file.open("rb") as opened:
            return opened.read(200)
    return None


@contextmanager
def _naming(file: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from None

"""Which of the connections that shims have reported are still held by their processes."""

from collections.abc import Collection
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path
from typing import NamedTuple

from hocket.proto.five_tuple import TCP


class Opener(NamedTuple):
    """The process that opens a connection, and the `hocket run` that it is part of."""

    launch: str
    pid: int


class Key(NamedTuple):
    """`id` is a queue pair's address in its process, or a socket's inode."""

    opener: Opener
    protocol: int
    id: int


def is_alive(pid: int) -> bool:
    return Path(f"/proc/{pid}").exists()


def missing_of(keys: Collection[Key]) -> set[Key]:
    """The queue pairs whose process has gone, and the sockets that their process has closed."""
    alive = set(filter(is_alive, {key.opener.pid for key in keys}))
    held = {pid: _files_of(pid) for pid in {key.opener.pid for key in keys if key.protocol == TCP}}

    def is_open(key: Key) -> bool:
        files = held[key.opener.pid] if key.protocol == TCP else None
        return key.opener.pid in alive and (files is None or f"socket:[{key.id}]" in files)

    return set(filterfalse(is_open, keys))


def _files_of(pid: int) -> set[str] | None:
    """None if they cannot be seen. /proc/net/tcp would also list a minute of closed sockets."""
    files = set()
    try:
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(FileNotFoundError):
                files.add(str(descriptor.readlink()))
    except OSError:
        return None
    return files

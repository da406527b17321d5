"""The relay's end of the shim: it answers with source ports, and notices when connections end.

Each request is one datagram. TUPLE is `PROTOCOL SOURCE DESTINATION SOURCE_PORT DESTINATION_PORT`,
and then a queue pair's traffic class and its peer's number, which are 0 for TCP.

    choose LAUNCH TUPLE WITHIN_MS  ->  PORT, and perhaps a cause for the shim to print
    listen LAUNCH                  ->  1 if the launch's paths are probed, or else 0
    opened LAUNCH TUPLE ID
    closed LAUNCH ID

PORT 0 leaves the choice to the kernel or the NIC. Before it, the answer `wait` may come many times.
"""

import asyncio
import os
import re
import socket
import struct
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path
from typing import NamedTuple, Protocol

from hocket.proto.five_tuple import TCP, UDP, FiveTuple
from hocket.proto.framing import UNFRAMED, Framing

REMIND_EVERY_S = 0.15
"""The shim takes a relay for frozen after three times this."""
SWEEP_EVERY_S = 0.5

_TUPLE = r"(6|17) ([\d.]{7,15}) ([\d.]{7,15}) (\d{1,5}) (\d{1,5}) (\d{1,3}) (\d{1,10})"
_OPENING = re.compile(rf"(choose|opened) (\S+) {_TUPLE} (-?\d+)", re.ASCII)
_OTHER = re.compile(r"(listen|closed) (\S+)(?: (-?\d+))?", re.ASCII)
_CREDENTIALS = struct.Struct("iII")
_REQUEST_BYTES = 256
_REQUESTS_A_TURN = 64
# An answer must be back with the shim before its time is up.
_ANSWER_S = 0.05
# While no connection is new, only one sweep in this many is made.
_QUIET_SWEEPS = 4
_CAUSES_REMEMBERED = 1024


class Opener(NamedTuple):
    """The process that opens a connection, and the `hocket run` that it is part of."""

    launch: str
    pid: int


class Choice(NamedTuple):
    """`cause` says why the connection is not steered, if it ought to be."""

    port: int
    cause: str = ""


class Steering(Protocol):
    """What decides which connections are steered, and is told of them."""

    async def choose(
        self, opener: Opener, connection: FiveTuple, within_s: float, framing: Framing
    ) -> Choice:
        """Choose the source port of a connection that is about to open."""

    def follows(self, opener: Opener, connection: FiveTuple) -> bool:
        """Whether it wants to be told of this connection."""

    def listening(self, opener: Opener) -> bool:
        """A process has begun to listen. Returns whether probes may have to leave from its port."""

    def set_open(
        self, opener: Opener, connection: FiveTuple, is_open: bool, framing: Framing = UNFRAMED
    ) -> None:
        """A connection has opened, or one that had has ended."""


class _Key(NamedTuple):
    """`id` is a queue pair's address in its process, or a socket's inode."""

    opener: Opener
    protocol: int
    id: int


class ShimServer:
    """Answers the shims of this user and this network namespace, on the running event loop.

    A TCP connection is passed on once a sweep has found it open, so a short one goes no further.
    """

    def __init__(self, name: str, steering: Steering) -> None:
        self._steering = steering
        self._open: dict[_Key, FiveTuple] = {}
        self._new: dict[_Key, FiveTuple] = {}
        self._said: set[tuple[str, str]] = set()
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        # Answers that a stopped program has not read count against this buffer.
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 24)
        self._socket.bind(f"\0{name}")
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._socket, self._receive)
        self._tasks = {self._loop.create_task(self._sweep())}

    def close(self) -> None:
        self._loop.remove_reader(self._socket)
        self._socket.close()
        for task in self._tasks:
            task.cancel()

    def _receive(self) -> None:
        room = socket.CMSG_SPACE(_CREDENTIALS.size)
        with suppress(BlockingIOError):
            for _ in range(_REQUESTS_A_TURN):
                data, ((_, _, credentials),), _, sender = self._socket.recvmsg(_REQUEST_BYTES, room)
                pid, uid, _ = _CREDENTIALS.unpack(credentials)
                if uid == os.getuid() and sender:
                    self._take(data.decode("ascii", "replace"), pid, sender)

    def _take(self, request: str, pid: int, sender: bytes) -> None:
        if opening := _OPENING.fullmatch(request):
            verb, launch, protocol, src, dst, src_port, dst_port, *marks, number = opening.groups()
            connection = FiveTuple(int(protocol), src, dst, int(src_port), int(dst_port))
            opener = Opener(launch, pid)
            framing = Framing("", *map(int, marks)) if connection.protocol == UDP else UNFRAMED
            if verb == "choose":
                within_s = int(number) / 1000 - _ANSWER_S
                answer = self._answer(opener, connection, within_s, framing, sender)
                self._tasks.add(task := self._loop.create_task(answer))
                task.add_done_callback(self._tasks.discard)
            elif self._steering.follows(opener, connection):
                self._forget(key := _Key(opener, connection.protocol, int(number)))
                self._new[key] = connection
                if connection.protocol == UDP:
                    self._pass_on(key, framing)
        elif other := _OTHER.fullmatch(request):
            if other[1] == "listen":
                self._tell(sender, str(int(self._steering.listening(Opener(other[2], pid)))))
            elif other[3]:
                self._forget(_Key(Opener(other[2], pid), UDP, int(other[3])))

    async def _answer(
        self,
        opener: Opener,
        connection: FiveTuple,
        within_s: float,
        framing: Framing,
        sender: bytes,
    ) -> None:
        reminder: asyncio.Handle

        def remind() -> None:
            nonlocal reminder
            self._tell(sender, "wait")
            reminder = self._loop.call_later(REMIND_EVERY_S, remind)

        reminder = self._loop.call_soon(remind)
        try:
            port, cause = await self._steering.choose(opener, connection, within_s, framing)
        finally:
            reminder.cancel()
        if not cause or (opener.launch, cause) in self._said:
            self._tell(sender, str(port))
        elif self._tell(sender, f"{port} {cause}"):
            if len(self._said) >= _CAUSES_REMEMBERED:
                self._said.clear()
            self._said.add((opener.launch, cause))

    def _tell(self, sender: bytes, answer: str) -> bool:
        with suppress(OSError):
            return bool(self._socket.sendto(answer.encode(), sender))
        return False

    def _pass_on(self, key: _Key, framing: Framing = UNFRAMED) -> None:
        self._open[key] = self._new.pop(key)
        self._steering.set_open(key.opener, self._open[key], True, framing)

    def _forget(self, key: _Key) -> None:
        self._new.pop(key, None)
        if connection := self._open.pop(key, None):
            self._steering.set_open(key.opener, connection, False)

    async def _sweep(self) -> None:
        """One look proves nothing, since a socket can move to another descriptor meanwhile."""
        suspects: set[_Key] = set()
        while True:
            for _ in range(_QUIET_SWEEPS):
                await asyncio.sleep(SWEEP_EVERY_S)
                if self._new:
                    break
            new = set(self._new)
            missing = await asyncio.to_thread(_missing, [*new, *self._open])
            for key in missing & suspects:
                self._forget(key)
            for key in (new - missing) & self._new.keys():
                self._pass_on(key)
            suspects = missing


def _missing(keys: list[_Key]) -> set[_Key]:
    """The queue pairs whose process has gone, and the sockets that their process has closed."""
    pids = {key.opener.pid for key in keys}
    alive = {pid for pid in pids if Path(f"/proc/{pid}").exists()}
    held = {pid: _files_of(pid) for pid in {key.opener.pid for key in keys if key.protocol == TCP}}

    def is_open(key: _Key) -> bool:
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

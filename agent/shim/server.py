"""The relay's end of the shim: it answers with source ports, and notices when connections end.

Each request is one datagram, and only the last kind is not answered:

    open LAUNCH tcp|roce ID SOURCE DESTINATION DESTINATION_PORT SOURCE_PORT  ->  PORT
    listen LAUNCH  ->  1 if the launch's paths are probed, or else 0
    close LAUNCH ID

SOURCE_PORT is 0 unless the program has chosen its own, and PORT 0 leaves a connection alone.
Before PORT, the answer `wait` may come many times, and each starts the shim's wait again.
"""

import asyncio
import os
import re
import socket
import struct
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Protocol

from hocket.agent.nics import source_towards
from hocket.proto.five_tuple import ROCE_SOURCE_PORTS, TCP, UDP, FiveTuple

ANSWER_WITHIN_S = 0.25
"""The shim waits a little longer than this, unless it is told to wait again."""
SWEEP_EVERY_S = 2.0

_OPEN = re.compile(r"open (\S+) (tcp|roce) (\d+) ([\d.]+) ([\d.]+) (\d{1,5}) (\d{1,5})", re.ASCII)
_LISTEN = re.compile(r"listen (\S+)", re.ASCII)
_CLOSE = re.compile(r"close (\S+) (\d+)", re.ASCII)
_CREDENTIALS = struct.Struct("iII")
_REQUEST_BYTES = 256


class Opener(NamedTuple):
    """The process that opens a connection, and the `hocket run` that it is part of."""

    launch: str
    pid: int


class Steering(Protocol):
    """What decides which connections are steered, and is told of them."""

    @property
    def answer_within_s(self) -> float:
        """How long `ports_for` may take. The shim gives up after 30 s, whatever this says."""

    async def ports_for(self, opener: Opener, connection: FiveTuple) -> Iterable[int] | None:
        """The ports that would do, best first, or None to leave the connection alone.

        If none of them is free, or this takes longer than `answer_within_s`, any port is given.
        """

    def listening(self, opener: Opener) -> bool:
        """A process has begun to listen. Returns whether probes may have to leave from its port."""

    def opened(self, opener: Opener, connection: FiveTuple) -> None:
        """The program has been told the source port."""

    def closed(self, opener: Opener, connection: FiveTuple) -> None:
        """A connection that was opened has ended."""


class _Key(NamedTuple):
    """`id` is a queue pair's address in its process, or a socket's inode."""

    opener: Opener
    protocol: int
    id: int


class ShimServer:
    """Answers the shims of this user and this network namespace, on the running event loop."""

    def __init__(self, name: str, steering: Steering) -> None:
        self._steering = steering
        self._open: dict[_Key, FiveTuple] = {}
        self._taken: Counter[Hashable] = Counter()
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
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
        data, ((_, _, credentials),), _, sender = self._socket.recvmsg(_REQUEST_BYTES, room)
        pid, uid, _ = _CREDENTIALS.unpack(credentials)
        if uid != os.getuid():
            return
        request = data.decode("ascii", "replace")
        if closing := _CLOSE.fullmatch(request):
            self._forget(_Key(Opener(closing[1], pid), UDP, int(closing[2])))
        elif sender and (listening := _LISTEN.fullmatch(request)):
            self._tell(sender, int(self._steering.listening(Opener(listening[1], pid))))
        elif sender and (opening := _OPEN.fullmatch(request)):
            launch, kind, number, source, destination, dst_port, src_port = opening.groups()
            protocol = TCP if kind == "tcp" else UDP
            connection = FiveTuple(protocol, source, destination, int(src_port), int(dst_port))
            key = _Key(Opener(launch, pid), protocol, int(number))
            task = self._loop.create_task(self._answer(key, connection, sender))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _answer(self, key: _Key, asked: FiveTuple, sender: bytes) -> None:
        known = self._open.get(key)
        if not asked.src_port:
            self._forget(key)
        connection = await self._choose(key.opener, asked, sender)
        if not self._tell(sender, connection.src_port if connection else 0):
            return  # The shim has stopped waiting, so the port is not in use.
        # A program may call connect again, to retry or to learn how the first call went.
        if connection and not (asked.src_port and connection == known):
            self._forget(key)
            self._open[key] = connection
            self._taken[_claim(connection, connection.src_port)] += 1
            self._steering.opened(key.opener, connection)

    def _tell(self, sender: bytes, answer: int | str) -> bool:
        with suppress(OSError):
            return bool(self._socket.sendto(str(answer).encode(), sender))
        return False

    async def _wanted_ports(
        self, opener: Opener, asked: FiveTuple, sender: bytes
    ) -> Iterable[int] | None:
        choosing = self._loop.create_task(self._steering.ports_for(opener, asked))
        give_up_at = self._loop.time() + self._steering.answer_within_s
        try:
            while True:
                await asyncio.wait([choosing], timeout=ANSWER_WITHIN_S)
                if choosing.done():
                    return choosing.result()
                if self._loop.time() >= give_up_at or not self._tell(sender, "wait"):
                    return ()
        finally:
            choosing.cancel()

    async def _choose(self, opener: Opener, asked: FiveTuple, sender: bytes) -> FiveTuple | None:
        """The connection with its source address and port, or None to leave it alone."""
        if asked.src_address == "0.0.0.0":
            try:
                asked = asked._replace(src_address=source_towards(asked.dst_address))
            except OSError:
                return None
        if asked.src_address == asked.dst_address:
            return None
        wanted = await self._wanted_ports(opener, asked, sender)
        if wanted is None:
            return None
        if asked.src_port:
            return asked
        for port in chain(wanted, asked.ports_in_turn()):
            if _claim(asked, port) not in self._taken and _is_usable(asked.protocol, port):
                return asked._replace(src_port=port)
        return None

    def _forget(self, key: _Key) -> None:
        if connection := self._open.pop(key, None):
            claim = _claim(connection, connection.src_port)
            self._taken[claim] -= 1
            if not self._taken[claim]:
                del self._taken[claim]
            self._steering.closed(key.opener, connection)

    async def _sweep(self) -> None:
        """One look proves nothing: a socket may be about to connect, or move as it is listed."""
        suspects: set[_Key] = set()
        while True:
            await asyncio.sleep(SWEEP_EVERY_S)
            missing = await asyncio.to_thread(_missing, dict(self._open))
            for key in missing & suspects:
                self._forget(key)
            suspects = missing


def _claim(connection: FiveTuple, port: int) -> Hashable:
    """A bound TCP port is taken for the whole server, and a queue pair's only for its two NICs."""
    return (
        port
        if connection.protocol == TCP
        else (connection.src_address, connection.dst_address, port)
    )


def _is_usable(protocol: int, port: int) -> bool:
    if protocol == UDP:
        return port in ROCE_SOURCE_PORTS
    with suppress(OSError), socket.socket() as trial:
        trial.bind(("", port))
        return True
    return False


def _missing(connections: dict[_Key, FiveTuple]) -> set[_Key]:
    """Queue pairs whose process has gone, and sockets that are not open on their given ports."""
    sockets = set(_tcp_sockets()) if any(key.protocol == TCP for key in connections) else set()
    alive = {pid for pid in {key.opener.pid for key in connections} if _is_alive(pid)}
    return {
        key
        for key, connection in connections.items()
        if (
            (key.id, connection.src_port) not in sockets
            if key.protocol == TCP
            else key.opener.pid not in alive
        )
    }


def _tcp_sockets() -> Iterator[tuple[int, int]]:
    """The inode and the local port of each TCP socket in this network namespace."""
    for table in Path("/proc/net").glob("tcp*"):
        for row in map(str.split, table.read_text().splitlines()[1:]):
            yield int(row[9]), int(row[1].partition(":")[2], 16)


def _is_alive(pid: int) -> bool:
    """The kernel gives pid 0 for a process in a container that this one cannot see into."""
    return not pid or Path(f"/proc/{pid}").exists()

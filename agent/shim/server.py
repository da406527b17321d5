"""The relay's end of the shim: it answers with source ports, and notices when connections end.

Each message is one datagram. CONNECTION is `PROTOCOL SOURCE DESTINATION SOURCE_PORT
DESTINATION_PORT`, and then a queue pair's `CLASS PEER_NUMBER IS_MOVABLE IS_LIGHT`, or zeros.

    choose LAUNCH CONNECTION WITHIN_MS  ->  PORT, and perhaps a cause for the shim to print
    opened LAUNCH CONNECTION ID             It is said again when the port has changed
    closed LAUNCH ID 0
    listen LAUNCH 0 0                   ->  1 if the launch's paths are probed, or else 0
    moves LAUNCH 0 0                    ->  1 if its queue pairs would be moved, or else 0
    attend LAUNCH 0 0                   ->  `retell` the first time, and `move ID FROM TO` at will
    refused LAUNCH ID ERRNO                 The move failed

PORT 0 leaves the choice to the kernel or the NIC. Before it, the answer `wait` may come many times.
"""

import asyncio
import errno
import os
import re
import socket
import struct
from contextlib import suppress
from typing import NamedTuple, Protocol

from hocket.agent.shim.processes import Key, Opener, is_alive, missing_of
from hocket.proto.five_tuple import UDP, FiveTuple
from hocket.proto.framing import PLAIN, Framing, Traits

REMIND_EVERY_S = 0.15
"""The shim takes a relay for frozen after three times this."""
SWEEP_EVERY_S = 0.5

_TUPLE = r"(6|17) ([\d.]{7,15}) ([\d.]{7,15}) (\d{1,5}) (\d{1,5}) (\d{1,3}) (\d{1,10})"
_OPENING = re.compile(rf"(choose|opened) (\S+) {_TUPLE} ([01]) ([01]) (-?\d+)", re.ASCII)
_BRIEF = re.compile(r"(closed|listen|moves|attend|refused) (\S+) (-?\d+) (-?\d{1,4})", re.ASCII)
_CREDENTIALS = struct.Struct("iII")
_REQUEST_BYTES = 256
_REQUESTS_A_TURN = 64
# An answer must be back with the shim before its time is up.
_ANSWER_S = 0.05
# While no connection is new, only one sweep in this many is made.
_QUIET_SWEEPS = 4
_CAUSES_REMEMBERED = 1024
_REFUSALS = {
    errno.ENOENT: "it has ended",
    errno.EBUSY: "its program was changing it",
    errno.ESTALE: "its port had changed meanwhile",
    errno.EOPNOTSUPP: "it is not ready to send",
}


class Choice(NamedTuple):
    """`cause` says why the connection is not steered, if it ought to be."""

    port: int
    cause: str = ""


class Steering(Protocol):
    """What decides which connections are steered, and is told of them."""

    async def choose(
        self, opener: Opener, connection: FiveTuple, within_s: float, traits: Traits
    ) -> Choice:
        """Choose the source port of a connection that is about to open."""

    def follows(self, opener: Opener, connection: FiveTuple) -> bool:
        """Whether it wants to be told of this connection."""

    def listening(self, opener: Opener) -> bool:
        """A process has begun to listen. Returns whether probes may have to leave from its port."""

    def set_open(
        self, opener: Opener, connection: FiveTuple, is_open: bool, traits: Traits = PLAIN
    ) -> None:
        """A connection has opened, or one that had has ended."""

    def wants_moves(self, opener: Opener) -> bool:
        """Whether this process's queue pairs would be moved, if they could be."""

    def is_free(self, connection: FiveTuple) -> bool:
        """Whether no queue pair on this server has these headers."""

    def moved(self, opener: Opener, connection: FiveTuple, port: int, cause: str = "") -> None:
        """An open queue pair now has this source port. With port 0 it has kept its own."""


class _Movable(NamedTuple):
    key: Key
    traits: Traits


class ShimServer:
    """Answers the shims of this user and this network namespace, on the running event loop.

    A TCP connection is passed on once a sweep has found it open, so a short one goes no further.
    """

    def __init__(self, name: str, steering: Steering) -> None:
        self._steering = steering
        self._open: dict[Key, FiveTuple] = {}
        self._new: dict[Key, FiveTuple] = {}
        self._movable: dict[FiveTuple, _Movable] = {}
        self._movers: dict[Opener, bytes] = {}
        """The address at which each process takes orders to move its queue pairs."""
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

    def move(self, opener: Opener, connection: FiveTuple, port: int) -> None:
        """Have a queue pair's process change its port. The steering is told how that ends."""
        movable, mover = self._movable.get(connection), self._movers.get(opener)
        if not (movable and movable.key.opener == opener):
            self._steering.moved(opener, connection, 0, "it cannot be moved")
        elif not self._steering.is_free(connection._replace(src_port=port)):
            self._steering.moved(opener, connection, 0, "the port was not free")
        elif not (
            mover and self._tell(mover, f"move {movable.key.id} {connection.src_port} {port}")
        ):
            self._steering.moved(opener, connection, 0, "its process takes no orders")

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
            verb, launch, protocol, src, dst, *numbers = opening.groups()
            src_port, dst_port, traffic_class, peer, movable, light, number = map(int, numbers)
            connection = FiveTuple(int(protocol), src, dst, src_port, dst_port)
            opener, traits = Opener(launch, pid), PLAIN
            if connection.protocol == UDP:
                traits = Traits(Framing("", traffic_class, peer), bool(movable), bool(light))
            if verb == "choose":
                answer = self._answer(opener, connection, number / 1000 - _ANSWER_S, traits, sender)
                self._tasks.add(task := self._loop.create_task(answer))
                task.add_done_callback(self._tasks.discard)
            elif self._steering.follows(opener, connection):
                self._opened(Key(opener, connection.protocol, number), connection, traits)
        elif brief := _BRIEF.fullmatch(request):
            key = Key(Opener(brief[2], pid), UDP, int(brief[3]))
            self._take_brief(brief[1], key, int(brief[4]), sender)

    def _take_brief(self, verb: str, key: Key, error: int, sender: bytes) -> None:
        opener = key.opener
        if verb == "listen":
            self._tell(sender, str(int(self._steering.listening(opener))))
        elif verb == "moves":
            self._tell(sender, str(int(self._steering.wants_moves(opener))))
        elif verb == "attend":
            is_new = self._movers.get(opener) != sender and self._steering.wants_moves(opener)
            if is_new and self._tell(sender, "retell"):
                self._movers[opener] = sender
        elif verb == "closed":
            self._forget(key)
        elif self._movable_traits(key):
            cause = f"the NIC refused: {os.strerror(error)}"
            self._steering.moved(opener, self._open[key], 0, _REFUSALS.get(error, cause))
            if error == errno.ENOENT:  # The news of its end was lost.
                self._forget(key)

    def _movable_traits(self, key: Key) -> Traits | None:
        known = self._movable.get(self._open[key]) if key in self._open else None
        return known.traits if known and known.key == key else None

    def _opened(self, key: Key, connection: FiveTuple, traits: Traits) -> None:
        was = self._open[key] if self._movable_traits(key) == traits else None
        if was == connection:
            return
        if was and was._replace(src_port=connection.src_port) == connection:
            self._open[key], self._movable[connection] = connection, self._movable.pop(was)
            self._steering.moved(key.opener, was, connection.src_port)
            return
        self._forget(key)
        self._new[key] = connection
        if traits.movable:
            self._movable[connection] = _Movable(key, traits)
        if connection.protocol == UDP:
            self._pass_on(key, traits)

    async def _answer(
        self,
        opener: Opener,
        connection: FiveTuple,
        within_s: float,
        traits: Traits,
        sender: bytes,
    ) -> None:
        reminder: asyncio.Handle

        def remind() -> None:
            nonlocal reminder
            self._tell(sender, "wait")
            reminder = self._loop.call_later(REMIND_EVERY_S, remind)

        reminder = self._loop.call_soon(remind)
        try:
            port, cause = await self._steering.choose(opener, connection, within_s, traits)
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

    def _pass_on(self, key: Key, traits: Traits = PLAIN) -> None:
        self._open[key] = self._new.pop(key)
        self._steering.set_open(key.opener, self._open[key], True, traits)

    def _forget(self, key: Key) -> None:
        self._new.pop(key, None)
        if self._movable_traits(key):
            del self._movable[self._open[key]]
        if connection := self._open.pop(key, None):
            self._steering.set_open(key.opener, connection, False)

    async def _sweep(self) -> None:
        """One look proves nothing, since a socket can move to another descriptor meanwhile."""
        suspects: set[Key] = set()
        while True:
            for _ in range(_QUIET_SWEEPS):
                await asyncio.sleep(SWEEP_EVERY_S)
                if self._new:
                    break
            new = set(self._new)
            missing = await asyncio.to_thread(missing_of, [*new, *self._open])
            for key in missing & suspects:
                self._forget(key)
            for key in (new - missing) & self._new.keys():
                self._pass_on(key)
            suspects = missing
            self._movers = {each: at for each, at in self._movers.items() if is_alive(each.pid)}

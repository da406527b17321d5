"""What a relay and its ranks say to each other, over a Unix socket that serves one user."""

import hashlib
import io
import os
import pickle
import select
import socket
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from hocket.agent.nics import Place
from hocket.agent.rank.connector import PortClass
from hocket.agent.rank.pacing import Slot
from hocket.agent.rank.standstills import CallState, Failure, Standstill
from hocket.agent.rank.steps import Step
from hocket.agent.settings import RunIdentity, Settings
from hocket.proto.five_tuple import FiveTuple

VERSION = 3
"""Raise this when a message changes, so that ranks of different releases get different relays."""
PATIENCE_S = 10.0

_LENGTH = struct.Struct("!I")
_CREDENTIALS = struct.Struct("iII")


@dataclass(frozen=True)
class Announce:
    """From `hocket run`, whose process then becomes the command. With a `place`, it is a rank."""

    settings: Settings
    place: Place | None


@dataclass(frozen=True)
class Join:
    """A rank's first message. `connections` are those that an earlier relay told it of."""

    settings: Settings
    place: Place
    life: int
    connections: frozenset[FiveTuple]
    stack_descriptor: int | None = None
    """Where the rank writes its stack when it is asked by a signal."""
    ras_address: str = ""
    """Where NCCL's RAS listens, if this rank is the one to speak for it."""


@dataclass(frozen=True)
class Report:
    steps: list[Step]
    is_last: bool
    standstill: Standstill | None = None
    failure: Failure | None = None


@dataclass(frozen=True)
class Answer:
    """The answer to any message. `connections` is None while they are unchanged."""

    warnings: list[str]
    ports: dict[str, tuple[PortClass, ...]] | None = None
    """None until the controller has given the rank orders."""
    slot: Slot | None = None
    connections: frozenset[FiveTuple] | None = None


_MESSAGES = Announce, Answer, Join, Report
_PARTS = FiveTuple, Place, PortClass, RunIdentity, Settings, Slot, Step, range
_OF_TROUBLE = CallState, Failure, Standstill
_CLASSES = {(c.__module__, c.__name__): c for c in (*_MESSAGES, *_PARTS, *_OF_TROUBLE)}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if (module, name) not in _CLASSES:
            raise pickle.UnpicklingError(f"{module}.{name} is no part of a message")
        return _CLASSES[module, name]


def relay_name(settings: Settings) -> str:
    """The name of an abstract socket, which belongs to a network namespace and leaves no file.

    Ranks share a relay only if it can see their processes, and trusts the same controllers.
    """
    processes = Path("/proc/self/ns/pid").stat().st_ino
    key = VERSION, processes, sorted(settings.controllers), settings.ca_certificates
    return f"hocket-{os.geteuid()}-{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}"


def shim_name(relay: str) -> str:
    return f"{relay}-shim"


class ProcessStatus(NamedTuple):
    """`started` tells a process from a later one with the same id."""

    state: str
    started: str


def status_of(pid: int) -> ProcessStatus | None:
    """None if the process has ended, even if it has not been reaped."""
    fields = _stat_of(pid)
    return ProcessStatus(fields[0], fields[19]) if fields and fields[0] not in "ZX" else None


def fatal_signal(pid: int) -> int:
    """The signal that is ending a process. It is 0 for none, or once its parent has reaped it."""
    fields = _stat_of(pid)
    return int(fields[49]) & 0x7F if len(fields) > 49 else 0


def _stat_of(pid: int) -> list[str]:
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
    except OSError:
        return []


class Peer:
    """The process at the other end of a connected socket.

    Anyone may open an abstract socket, so the peer's user is checked before a byte is exchanged.
    """

    def __init__(self, connected: socket.socket) -> None:
        credentials = connected.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        self.pid, uid, _ = _CREDENTIALS.unpack(credentials)
        if uid != os.geteuid():
            connected.close()
            raise PermissionError(f"the relay's socket is held by user {uid}")
        self.socket = connected
        self.socket.settimeout(PATIENCE_S)
        self._first_status = status_of(self.pid)

    @property
    def state(self) -> str | None:
        """The kernel's letter for what the process is doing, or None if it has ended."""
        first, now = self._first_status, status_of(self.pid)
        return now.state if first and now and first.started == now.started else None

    def send(self, message: Announce | Join | Report | Answer) -> None:
        data = pickle.dumps(message, protocol=5)
        self.socket.sendall(_LENGTH.pack(len(data)) + data, socket.MSG_NOSIGNAL)

    def has_spoken(self, within_s: float, or_else: socket.socket | None = None) -> bool:
        """Waits for a message or the end of the stream, or until `or_else` can be read."""
        sockets = select.poll()
        for each in filter(None, (self.socket, or_else)):
            sockets.register(each, select.POLLIN)
        return self.socket.fileno() in dict(sockets.poll(max(within_s, 0) * 1000))

    def receive(self) -> Any:
        (length,) = _LENGTH.unpack(self._read(_LENGTH.size))
        try:
            return _Unpickler(io.BytesIO(self._read(length))).load()
        except (pickle.UnpicklingError, EOFError) as error:
            raise ConnectionError(f"a message cannot be read: {error}") from None

    def _read(self, length: int) -> bytearray:
        data = bytearray()
        while len(data) < length:
            if not (more := self.socket.recv(length - len(data))):
                raise ConnectionError("it has gone")
            data += more
        return data

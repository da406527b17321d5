"""Connections from the source ports that the controller orders."""

import errno
import random
import socket
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

MAX_CONNECTIONS = 16

_FIRST_PORT = 1024
_ATTEMPTS = 64


class PortClass(NamedTuple):
    value: int
    mask: int
    connections: int


def open_connections(
    peer: tuple[str, int], classes: Sequence[PortClass], timeout_s: float
) -> list[socket.socket]:
    """All of them or none. With no classes, one connection from any port."""
    with ExitStack() as opened:
        connections = [
            opened.enter_context(_connect(peer, port_class, timeout_s))
            for port_class in interleaved(classes)[:MAX_CONNECTIONS] or [PortClass(0, 0, 1)]
        ]
        opened.pop_all()
    return connections


def interleaved(classes: Sequence[PortClass]) -> list[PortClass]:
    """A sender that writes to each connection in turn then loads all the paths at once."""
    turns = [
        ((turn + 0.5) / each.connections, each)
        for each in classes
        for turn in range(min(each.connections, MAX_CONNECTIONS))
    ]
    return [each for _, each in sorted(turns)]


def _connect(peer: tuple[str, int], port_class: PortClass, timeout_s: float) -> socket.socket:
    value, mask, _ = port_class
    # Not the global generator, whose draws belong to the training script.
    draw = random.SystemRandom().getrandbits
    for _ in range(_ATTEMPTS):
        port = (draw(16) | 0x8000) & ~mask | value & 0xFFFF
        if port < _FIRST_PORT:
            continue
        connection = socket.socket()
        try:
            # A class can have few ports, so each serves several peers.
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            connection.settimeout(timeout_s)
            if mask:
                connection.bind(("", port))
            connection.connect(peer)
        except OSError as error:
            connection.close()
            if error.errno not in (errno.EADDRINUSE, errno.EADDRNOTAVAIL):
                raise
        else:
            connection.settimeout(None)
            return connection
    raise OSError(errno.EADDRINUSE, f"no free source port matches {value:#x}/{mask:#x}")

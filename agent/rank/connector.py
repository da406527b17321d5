"""The TCP connections that `Agent.connect` opens, from the source ports that are ordered."""

import errno
import logging
import os
import random
import socket
from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, NamedTuple
from weakref import ref

from hocket.agent.ephemeral_ports import ephemeral_ports, unreserved
from hocket.agent.nics import source_towards
from hocket.agent.settings import Settings
from hocket.proto.five_tuple import TCP, FiveTuple
from hocket.proto.framing import Traits

if TYPE_CHECKING:
    from hocket.agent.probes.prober import Prober

MAX_CONNECTIONS = 16

_FIRST_PORT = 1024
_ATTEMPTS = 64
_HELLO_WAIT_S = 1.0
_MOVABLE = Traits(movable=True)

log = logging.getLogger("hocket.agent")


class PortClass(NamedTuple):
    value: int
    mask: int
    connections: int


class Connector:
    """Takes the ports that probes have found, or else those of the ordered classes."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._pid = os.getpid()
        self._prober: Prober | None = None
        self._warned_of: set[str] = set()
        self._classes: dict[str, Sequence[PortClass]] = {}
        self._open: dict[str, dict[FiveTuple, ref[socket.socket]]] = {}

    def connect(
        self, peer: tuple[str, int], classes: Sequence[PortClass], timeout_s: float
    ) -> list[socket.socket]:
        address, prober = peer[0], self._own_prober()
        sockets = self._from_probed_ports(prober, peer, timeout_s) if prober else []
        sockets = sockets or _open_all(peer, classes, timeout_s)
        self._classes[address] = classes
        if prober:
            prober.reopen.discard(address)
            for each in sockets:
                source, source_port = each.getsockname()
                connection = FiveTuple(TCP, source, address, source_port, peer[1])
                self._open.setdefault(address, {})[connection] = ref(each)
                prober.opened(connection, _MOVABLE)
        return sockets

    def should_reopen(self, address: str, classes: Sequence[PortClass]) -> bool:
        if self._prober and (prober := self._own_prober()):
            self._report_closed(prober, address)
            if address in prober.reopen:
                return True
        return classes != self._classes.get(address, ())

    def close(self) -> None:
        if self._prober:
            self._prober.close()

    def _own_prober(self) -> "Prober | None":
        """A forked child lacks the prober's threads, and would wait for ever for their answer."""
        if self._pid != os.getpid():
            return None
        # Under the shim, it is the relay that asks for the ports.
        if not self._prober and self._settings.steering == "ports" and not self._settings.launch:
            from hocket.agent.probes.prober import Prober

            self._prober = Prober(self._settings)
            self._prober.settled.wait(_HELLO_WAIT_S)
        return self._prober

    def _report_closed(self, prober: "Prober", address: str, all_of_them: bool = False) -> None:
        for connection, held in list(self._open.get(address, {}).items()):
            if all_of_them or (each := held()) is None or each.fileno() < 0:
                self._open[address].pop(connection, None)
                prober.closed(connection)

    def _from_probed_ports(
        self, prober: "Prober", peer: tuple[str, int], timeout_s: float
    ) -> list[socket.socket]:
        # Connections that are being replaced must not repel the new ones.
        self._report_closed(prober, peer[0], all_of_them=peer[0] in prober.reopen)
        wanted = FiveTuple(TCP, source_towards(peer[0]), peer[0], 0, peer[1])
        reply = prober.ask(wanted, traits=_MOVABLE).result()
        if reply.cause and reply.cause not in self._warned_of:
            self._warned_of.add(reply.cause)
            log.warning("hocket: some connections are not steered, since %s", reply.cause)
        try:
            exact = [PortClass(port, 0xFFFF, 1) for port in reply.source_ports]
            return _open_all(peer, exact, timeout_s) if exact else []
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            return []


def _open_all(
    peer: tuple[str, int], classes: Sequence[PortClass], timeout_s: float
) -> list[socket.socket]:
    """Opens all the connections or none. With no classes, there is one from any port."""
    # The classes alternate, so a sender that writes to each in turn loads all the paths at once.
    turns = sorted(
        ((turn + 0.5) / each.connections, each)
        for each in classes or [PortClass(0, 0, 1)]
        for turn in range(min(each.connections, MAX_CONNECTIONS))
    )
    with ExitStack() as opened:
        sockets = [
            opened.enter_context(_connect(peer, port_class, timeout_s))
            for _, port_class in turns[:MAX_CONNECTIONS]
        ]
        opened.pop_all()
    return sockets


def _connect(peer: tuple[str, int], port_class: PortClass, timeout_s: float) -> socket.socket:
    value, mask, _ = port_class
    # The switches' classes lie above the kernel's range, so that no other connection is in one.
    for ranges in ephemeral_ports(), unreserved(_FIRST_PORT, 0xFFFF):
        if fitting := [port for ports in ranges for port in ports if port & mask == value]:
            break
    # The global generator's draws belong to the training script.
    for port in random.SystemRandom().sample(fitting, min(_ATTEMPTS, len(fitting))):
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

"""The connections that `Agent.connect` opens from ports which probes have found."""

import errno
import socket
from concurrent.futures import TimeoutError as NoReplyError
from contextlib import suppress
from weakref import ref

from hocket.agent.nics import local_addresses, source_towards
from hocket.agent.probes.prober import Prober
from hocket.agent.probes.sender import FiveTuple
from hocket.agent.rank.ports import PortClass, open_connections
from hocket.agent.settings import Settings

_HELLO_WAIT_S = 1.0


class ProbedConnections:
    """Where the controller wants no probes, `connect` only opens what the classes order."""

    def __init__(self, settings: Settings) -> None:
        self._prober = Prober(settings, local_addresses())
        self._prober.settled.wait(_HELLO_WAIT_S)
        self._open: dict[str, dict[FiveTuple, ref[socket.socket]]] = {}

    def connect(
        self, peer: tuple[str, int], classes: tuple[PortClass, ...], timeout_s: float
    ) -> list[socket.socket]:
        address = peer[0]
        if self.should_reopen(address):  # The old connections must not repel the new.
            for connection in self._open.pop(address, ()):
                self._prober.closed(connection)
        connections = self._from_probed_ports(peer, timeout_s)
        connections = connections or open_connections(peer, classes, timeout_s)
        self._prober.reopen.discard(address)
        for each in connections:
            source, source_port = each.getsockname()
            connection = FiveTuple("tcp", source, address, source_port, peer[1])
            self._open.setdefault(address, {})[connection] = ref(each)
            self._prober.opened(connection, movable=True)
        return connections

    def should_reopen(self, address: str) -> bool:
        """This is asked often, so it also notices the connections that the script has closed."""
        for connection, held in list(self._open.get(address, {}).items()):
            if (each := held()) is None or each.fileno() < 0:
                self._open[address].pop(connection, None)
                self._prober.closed(connection)
        return address in self._prober.reopen

    def close(self) -> None:
        self._prober.close()

    def _from_probed_ports(self, peer: tuple[str, int], timeout_s: float) -> list[socket.socket]:
        ports = []
        if wait_s := self._prober.wait_s:
            wanted = FiveTuple("tcp", source_towards(peer[0]), peer[0], 0, peer[1])
            with suppress(NoReplyError):
                ports = self._prober.ask(wanted, movable=True).result(wait_s)
        try:
            exact = [PortClass(port, 0xFFFF, 1) for port in ports]
            return open_connections(peer, exact, timeout_s) if exact else []
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            return []

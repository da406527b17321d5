"""The OpenFlow port. A follower keeps switches connected and idle, to use them when it leads.

A switch that was refused would redial ever more slowly, and a takeover would wait for that.
"""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from hocket.controller.forwarding.openflow.connection import Connection
from hocket.controller.settings import split_address
from hocket.controller.store.base import StoreError
from hocket.controller.tasks import run_together
from hocket.formats.errors import InputError

_BACKLOG = 2048
_SPARE_CONNECTIONS = 256
_CLOSING_S = 1.0

Attend = Callable[[Connection], Awaitable[None]]

log = logging.getLogger(__name__)


class SwitchListener:
    """Lasts for one term, and for the wait before it."""

    def __init__(self, address: str, tls: ssl.SSLContext | None, switches: int) -> None:
        self._address, self._tls = address, tls
        self._most_connections = switches + _SPARE_CONNECTIONS
        self._connections: dict[Connection, asyncio.Task[object] | None] = {}
        self._leader: tuple[Callable[[], bool], Attend] | None = None
        self._leading = asyncio.Event()

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        address = self._address
        try:
            server = await asyncio.start_server(
                self._accept, *split_address(address), ssl=self._tls, backlog=_BACKLOG
            )
        except OSError as error:
            raise InputError(f"--openflow {address}: {error.strerror}") from None
        try:
            yield
        finally:
            server.close()
            self.hang_up()
            # Python 3.11 prints a traceback for each one that is cancelled as the loop ends.
            if handlers := [task for task in self._connections.values() if task]:
                await asyncio.wait(handlers, timeout=_CLOSING_S)

    def hand_over(self, leads: Callable[[], bool], attend: Attend) -> None:
        """Give `attend` each connection that is waiting, and each that comes."""
        self._leader = leads, attend
        self._leading.set()

    def hang_up(self) -> None:
        for connection in self._connections:
            connection.close()

    async def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = Connection(reader, writer, self._may_speak)
        if len(self._connections) >= self._most_connections:
            connection.close()
            return
        self._connections[connection] = asyncio.current_task()
        try:
            await run_together(
                connection.receive_forever(),
                connection.keep_alive_forever(),
                self._attend_once_leading(connection),
            )
        except (ConnectionError, StoreError) as error:
            log.info("OpenFlow connection from %s ended: %s", connection.peer, error)
        except Exception:
            log.exception("dropped the OpenFlow connection from %s", connection.peer)
        finally:
            connection.close()
            del self._connections[connection]

    def _may_speak(self) -> bool:
        """Before the term, only hellos and echoes are sent."""
        return self._leader is None or self._leader[0]()

    async def _attend_once_leading(self, connection: Connection) -> None:
        await self._leading.wait()
        assert self._leader
        await self._leader[1](connection)

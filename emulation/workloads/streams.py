"""TCP connections between two hosts of the lab, with both ends held by one process."""

import asyncio
import socket
import struct
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from hocket.controller.tasks import all_of, running
from hocket.emulation.network.emulated import Network
from hocket.emulation.network.namespaces import enter_namespace

CONNECT_TIMEOUT_S = 5
PATIENCE_S = 30.0
_BLOCK = memoryview(bytearray(1 << 16))

Dial = Callable[[str, int], Sequence[socket.socket]]
"""Opens the connections that one sender should have to an address and port."""


def dial_plainly(address: str, port: int, connections: int = 1) -> list[socket.socket]:
    peer = (address, port)
    return [socket.create_connection(peer, CONNECT_TIMEOUT_S) for _ in range(connections)]


class Stream:
    """Carries bytes from host `src` to host `dst`, spread evenly over its connections."""

    def __init__(self, network: Network, src: str, dst: str, dial: Dial = dial_plainly) -> None:
        # A socket belongs for life to the namespace of the thread that made it.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(self._connect, network, src, dst, dial).result()

    def _connect(self, network: Network, src: str, dst: str, dial: Dial) -> None:
        enter_namespace(network.namespace(dst))
        address = network.fabric.hosts[dst].address
        with socket.create_server((address, 0)) as listener, ExitStack() as ends:
            listener.settimeout(CONNECT_TIMEOUT_S)
            enter_namespace(network.namespace(src))
            self._senders = [ends.enter_context(end) for end in dial(*listener.getsockname())]
            self._receivers = [ends.enter_context(listener.accept()[0]) for _ in self._senders]
            self._ends = ends.pop_all()
        for end in (*self._senders, *self._receivers):
            end.setblocking(False)
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # Closing then drops what is unsent, which would otherwise load the next measurement.
            end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    async def carry(self, size_bytes: float, patience_s: float = PATIENCE_S) -> None:
        """Returns when the last byte has arrived; times out if none does for `patience_s`."""
        each = max(round(size_bytes / len(self._senders)), 1)
        await all_of(
            *(_send(end, each) for end in self._senders),
            *(_receive(end, each, patience_s) for end in self._receivers),
        )

    def close(self) -> None:
        self._ends.close()


async def _send(end: socket.socket, size_bytes: int) -> None:
    for sent in range(0, size_bytes, len(_BLOCK)):
        await asyncio.get_running_loop().sock_sendall(end, _BLOCK[: size_bytes - sent])


async def _receive(end: socket.socket, size_bytes: int, patience_s: float) -> None:
    while size_bytes:
        # Waking for each packet would take processor time that the switch needs.
        end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, min(size_bytes, len(_BLOCK)))
        receiving = asyncio.get_running_loop().sock_recv_into(end, _BLOCK[:size_bytes])
        async with running(receiving) as tasks:
            done, _ = await asyncio.wait(tasks, timeout=patience_s)
        if not done or not (received := tasks[0].result()):
            raise TimeoutError(f"nothing arrived for {patience_s:.0f} s")
        size_bytes -= received

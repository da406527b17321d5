"""TCP connections between two hosts of the lab, with both ends held by one process."""

import asyncio
import socket
import struct
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

from hocket.emulation.network.emulated import Network
from hocket.emulation.network.namespaces import enter_namespace

CONNECT_TIMEOUT_S = 5
PATIENCE_S = 30.0
_SO_MAX_PACING_RATE = 47
_BLOCK = memoryview(bytearray(1 << 16))

Dial = Callable[[str, int], Sequence[socket.socket]]
"""A function that opens one sender's connections to an address and port."""


def dial_plainly(address: str, port: int, connections: int = 1) -> list[socket.socket]:
    """Connect from whichever source ports the kernel chooses."""
    peer = (address, port)
    return [socket.create_connection(peer, CONNECT_TIMEOUT_S) for _ in range(connections)]


class Connection:
    """Both ends of one connection. Transfers that overlap in time share it evenly.

    Bytes have no identity, so each one that arrives is credited to all the open transfers alike.
    The event loop calls back directly, since a task for each end would cost several times more.
    """

    def __init__(self, sender: socket.socket, receiver: socket.socket) -> None:
        self.heard_at = 0.0
        self._sender, self._receiver = sender, receiver
        self._unsent_bytes = 0
        self._left_bytes: dict[asyncio.Future[None], float] = {}
        for end in (sender, receiver):
            end.setblocking(False)
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # Closing then drops what is unsent, which would otherwise load the next measurement.
            end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    def start(self, size_bytes: int) -> asyncio.Future[None]:
        """Begin a transfer. The future is done when it has arrived, or the connection is broken."""
        loop = asyncio.get_running_loop()
        if self._left_bytes:
            self._attempt(self._receive)
        if not self._left_bytes:
            self.heard_at = time.monotonic()
            loop.add_reader(self._receiver.fileno(), self._attempt, self._receive)
        arrived = loop.create_future()
        self._left_bytes[arrived] = size_bytes
        self._unsent_bytes += size_bytes
        self._wake_for_the_next_to_end()
        self._attempt(self._send)
        return arrived

    def is_stuck(self, for_s: float) -> bool:
        return bool(self._left_bytes) and time.monotonic() - self.heard_at >= for_s

    def take_ends_of(self, other: "Connection") -> None:
        """Go on over another's sockets, and send again whatever has not arrived."""
        loop = asyncio.get_running_loop()
        loop.remove_reader(self._receiver.fileno())
        loop.remove_writer(self._sender.fileno())
        self._sender, self._receiver = other._sender, other._receiver
        self._unsent_bytes = round(sum(self._left_bytes.values()))
        if self._left_bytes:
            self.heard_at = time.monotonic()
            loop.add_reader(self._receiver.fileno(), self._attempt, self._receive)
            self._wake_for_the_next_to_end()
            self._attempt(self._send)

    def limit(self, rate_bps: float) -> None:
        self._sender.setsockopt(socket.SOL_SOCKET, _SO_MAX_PACING_RATE, max(int(rate_bps / 8), 1))

    def abandon(self) -> None:
        """Stop sending and receiving, and cancel the open transfers."""
        loop = asyncio.get_running_loop()
        loop.remove_reader(self._receiver.fileno())
        loop.remove_writer(self._sender.fileno())
        while self._left_bytes:
            self._left_bytes.popitem()[0].cancel()

    def _attempt(self, work: Callable[[], None]) -> None:
        try:
            work()
        except OSError as error:
            while self._left_bytes:
                self._left_bytes.popitem()[0].set_exception(error)
            self.abandon()

    def _send(self) -> None:
        with suppress(BlockingIOError):
            while self._unsent_bytes:
                self._unsent_bytes -= self._sender.send(_BLOCK[: self._unsent_bytes])
        loop = asyncio.get_running_loop()
        if self._unsent_bytes:
            loop.add_writer(self._sender.fileno(), self._attempt, self._send)
        else:
            loop.remove_writer(self._sender.fileno())

    def _receive(self) -> None:
        with suppress(BlockingIOError):
            while self._left_bytes:
                if not (received := self._receiver.recv_into(_BLOCK)):
                    raise ConnectionResetError("the connection was closed")
                self.heard_at = time.monotonic()
                self._credit(received)
        if self._left_bytes:
            self._wake_for_the_next_to_end()
        else:
            self.abandon()

    def _credit(self, size_bytes: float) -> None:
        left = self._left_bytes
        while left and size_bytes > 0:
            least = min(left.values())
            share = min(least, size_bytes / len(left))
            size_bytes = size_bytes - share * len(left) if share == least else 0
            for arrived in list(left):
                left[arrived] -= share
                # Shares are fractions of bytes, and rounding must not leave a transfer waiting.
                if left[arrived] < 0.5:
                    del left[arrived]
                    arrived.set_result(None)

    def _wake_for_the_next_to_end(self) -> None:
        """Waking for each packet would take processor time that the switch needs."""
        due_bytes = int(min(self._left_bytes.values()) * len(self._left_bytes))
        self._receiver.setsockopt(
            socket.SOL_SOCKET, socket.SO_RCVLOWAT, min(due_bytes, len(_BLOCK))
        )


class Stream:
    """Carries bytes from host `src` to host `dst`, spread evenly over its connections."""

    def __init__(self, network: Network, src: str, dst: str, dial: Dial = dial_plainly) -> None:
        # A socket belongs for life to the namespace of the thread that made it.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(self._connect, network, src, dst, dial).result()

    def _connect(self, network: Network, src: str, dst: str, dial: Dial) -> None:
        enter_namespace(network.namespace(dst))
        address = network.fabric.hosts[dst].address
        # The way back is probed from the listener's own port, so it must let that be shared.
        with socket.create_server((address, 0), reuse_port=True) as listener, ExitStack() as ends:
            listener.settimeout(CONNECT_TIMEOUT_S)
            enter_namespace(network.namespace(src))
            senders = [ends.enter_context(end) for end in dial(*listener.getsockname())]
            # Handshakes that take different paths can end in another order than they began.
            accepted = (listener.accept() for _ in senders)
            receivers = {peer: ends.enter_context(end) for end, peer in accepted}
            self.connections = [Connection(end, receivers[end.getsockname()]) for end in senders]
            self._ends = ends.pop_all()

    async def carry(self, size_bytes: float, patience_s: float = PATIENCE_S) -> None:
        """Return when the last byte has arrived, or time out if none does for `patience_s`."""
        each = max(round(size_bytes / len(self.connections)), 1)
        pending = {connection.start(each): connection for connection in self.connections}
        try:
            while pending:
                silent_s = time.monotonic() - min(each.heard_at for each in pending.values())
                if silent_s >= patience_s:
                    raise TimeoutError(f"nothing arrived for {patience_s:.0f} s")
                done, _ = await asyncio.wait(pending, timeout=patience_s - silent_s)
                for arrived in done:
                    del pending[arrived]
                await asyncio.gather(*done)
        finally:
            for connection in pending.values():
                connection.abandon()

    def is_stuck(self, for_s: float) -> bool:
        """Whether some transfer has made no progress for that long."""
        return any(connection.is_stuck(for_s) for connection in self.connections)

    def move_to(self, other: "Stream") -> None:
        """Carry on over the connections of a new stream, which must have no fewer."""
        for old, new in zip(self.connections, other.connections, strict=False):
            old.take_ends_of(new)
        self.connections += other.connections[len(self.connections) :]
        self.close()
        self._ends = other._ends

    def limit(self, rate_bps: float) -> None:
        """Have the kernel space the packets, so that all the connections send this much."""
        for connection in self.connections:
            connection.limit(rate_bps / len(self.connections))

    def close(self) -> None:
        self._ends.close()

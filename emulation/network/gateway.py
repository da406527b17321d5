"""A port on this machine's loopback that leads to a port beside the lab's controller."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

from hocket.controller.settings import is_loopback, split_address
from hocket.controller.tasks import run_together
from hocket.emulation.network.namespaces import enter_namespace
from hocket.emulation.network.sandbox import Sandbox
from hocket.formats.errors import InputError

_CHUNK_BYTES = 1 << 16


def listen_on_loopback(address: str) -> socket.socket:
    """Take the address before the lab is built, so that a bad one is refused at once."""
    try:
        host, port = split_address(address)
    except InputError:
        raise InputError(f"--http {address} is not HOST:PORT, such as 127.0.0.1:6680") from None
    if not is_loopback(address):
        raise InputError(
            f"--http {address} is not loopback, and the lab's page has no password; "
            f"to see it from elsewhere, use ssh -L {port}:127.0.0.1:{port}"
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError:
        raise InputError(
            f"--http {address}: in use, or not an address here; give another with --http"
        ) from None


async def forward(listener: socket.socket, sandbox: Sandbox, inner_address: str) -> None:
    """Pass each connection on, byte for byte, until cancelled."""
    serving: set[asyncio.StreamWriter] = set()

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        serving.add(writer)
        with closing(writer), suppress(OSError, asyncio.CancelledError):
            inner = await asyncio.to_thread(_connect_inside, sandbox, inner_address)
            inner_reader, inner_writer = await asyncio.open_connection(sock=inner)
            with closing(inner_writer):
                await run_together(_copy(reader, inner_writer), _copy(inner_reader, writer))
        serving.discard(writer)

    with closing(await asyncio.start_server(serve, sock=listener)):
        try:
            await asyncio.Future()
        finally:
            for writer in serving:
                writer.close()


def _connect_inside(sandbox: Sandbox, address: str) -> socket.socket:
    def connect() -> socket.socket:
        enter_namespace(f"{sandbox.namespaces_of(1)}/net")
        return socket.create_connection(split_address(address))

    # The thread stays in the lab's namespace, so it is used for nothing else.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(connect).result()


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while chunk := await reader.read(_CHUNK_BYTES):
        writer.write(chunk)
        await writer.drain()

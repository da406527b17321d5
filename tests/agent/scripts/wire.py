"""Counts the bytes that a rank's TCP connections have received, as the kernel has them."""

import json
import socket
import stat
import struct
from contextlib import suppress
from pathlib import Path

# The offset of tcpi_bytes_received in Linux's struct tcp_info.
BYTES_RECEIVED = struct.Struct("128xQ")


def received():
    """The bytes of each connection, by its own port and its peer's."""
    counts = {}
    for path in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            if stat.S_ISSOCK(path.stat().st_mode):
                with socket.socket(fileno=socket.dup(int(path.name))) as each:
                    info = each.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 256)
                    ports = f"{each.getsockname()[1]} {each.getpeername()[1]}"
                    (counts[ports],) = BYTES_RECEIVED.unpack_from(info)
    return counts


def print_step(loss):
    """One line for each step, which the test reads."""
    print("STEP", json.dumps({"loss": float(loss), "received": received()}), flush=True)

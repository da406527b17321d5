"""Starting a daemon on loopback, and reading what a process has used."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import grpc


def cpu_s(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def memory_mb(pid, field="VmRSS"):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1000


def family(pid):
    """A process and all its descendants."""
    children = []
    with suppress(OSError):
        for listed in Path(f"/proc/{pid}/task").glob("*/children"):
            children += map(int, listed.read_text().split())
    return [pid, *(each for child in children for each in family(child))]


def total(measure, pid):
    amount = 0.0
    for each in family(pid):
        with suppress(OSError, StopIteration):  # A worker may end while it is read.
            amount += measure(each)
    return amount


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


@contextmanager
def server(arguments, address):
    """Yields the id of a Python process, once it serves gRPC at `address`."""
    with subprocess.Popen([sys.executable, *arguments], stderr=subprocess.DEVNULL) as process:
        try:
            with grpc.insecure_channel(
                address, [("grpc.max_reconnect_backoff_ms", 200)]
            ) as channel:
                grpc.channel_ready_future(channel).result(60)
            yield process.pid
        finally:
            process.kill()


@contextmanager
def daemon(fabric, address, *flags):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "fabric.json").write_text(json.dumps(fabric))
        arguments = ["-m", "hocket.cli", "serve", f"{folder}/fabric.json", "--listen", address]
        arguments += [
            "--openflow",
            free_address(),
            "--store",
            f"{folder}/hocket.db",
            "--http",
            "off",
            *flags,
        ]
        with server(arguments, address) as pid:
            yield pid

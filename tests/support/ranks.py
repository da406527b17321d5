"""Starting the ranks of a PyTorch job on loopback, as torchrun does."""

import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from support.commands import HOCKET

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1", "OMP_NUM_THREADS": "1"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def watched(controller, *flags):
    return [*HOCKET, "run", "--controller", controller, *flags, "--"]


@contextmanager
def started_ranks(ranks, *command, **variables):
    environ = os.environ | LOOPBACK | {"MASTER_PORT": free_port(), "WORLD_SIZE": str(ranks)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    processes = [
        subprocess.Popen(
            command, env=environ | variables | {"RANK": rank, "LOCAL_RANK": rank}, **pipes
        )
        for rank in map(str, range(ranks))
    ]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


def run_ranks(ranks, *command, timeout_s=120, **variables):
    """Returns each rank's output and errors."""
    with ThreadPoolExecutor(ranks) as pool, started_ranks(ranks, *command, **variables) as started:
        outputs = list(pool.map(lambda process: process.communicate(timeout=timeout_s), started))
        assert [process.returncode for process in started] == [0] * ranks, outputs
    return outputs

"""A program with the real shim, under the address and undefined-behaviour sanitizers."""

import socket
import subprocess
import sys
from ast import literal_eval
from contextlib import closing
from pathlib import Path

import pytest

from hocket.agent.shim import library, server
from hocket.agent.shim.environment import with_shim
from support import shimmed
from support.shim import ScriptedSteering, build_model_verbs, private_network

SANITIZERS = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all")
EVALUATE_EACH_LINE = """
import select, sys, time
from concurrent.futures import ThreadPoolExecutor
from shimmed import *
for line in sys.stdin:
    print(repr(eval(line)), flush=True)
"""


@pytest.fixture(scope="session")
def environ(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shim")
    library.build(folder / "shim", ["cc", *SANITIZERS])
    build_model_verbs(folder, SANITIZERS)
    runtime = subprocess.check_output(["cc", "-print-file-name=libasan.so"], text=True).strip()
    plain = {
        "LD_PRELOAD": runtime,
        "LD_LIBRARY_PATH": str(folder),
        "ASAN_OPTIONS": "detect_leaks=0",
        "PYTHONPATH": str(Path(shimmed.__file__).parent),
        "HOCKET_LAUNCH": "cafe",
    }
    return with_shim(plain, folder / "shim", "relay")


@pytest.fixture
def network():
    with private_network():
        options = {"family": socket.AF_INET6, "dualstack_ipv6": True, "backlog": 2048}
        with socket.create_server(("", 5000), **options):
            yield


@pytest.fixture
def steering(network, monkeypatch):
    monkeypatch.setattr(server, "SWEEP_EVERY_S", 0.03)
    with closing(ScriptedSteering("relay")) as steering:
        yield steering


@pytest.fixture
def program(network, environ, tmp_path):
    """Evaluates Python in a process that has the shim loaded."""
    command = [sys.executable, "-S", "-c", EVALUATE_EACH_LINE]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        (log := tmp_path / "stderr").open("w") as errors,
        subprocess.Popen(command, env=environ, text=True, stderr=errors, **pipes) as process,
    ):

        def evaluate(expression):
            print(expression, file=process.stdin, flush=True)
            return literal_eval(process.stdout.readline() or pytest.fail(log.read_text()))

        evaluate.process = process
        evaluate.causes = lambda: [line.split("since ")[1] for line in log.read_text().splitlines()]
        yield evaluate
    assert process.returncode == 0, log.read_text()


@pytest.fixture
def frozen_relay(network):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as relay:
        relay.bind("\0relay")
        relay.settimeout(10)
        yield relay

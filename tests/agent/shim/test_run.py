"""`hocket run --steering ports`, with the real shim and relay, on a program that has no agent."""

import json
import os
import signal
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import pytest

from hocket.agent.relay.wire import Peer, relay_name
from hocket.agent.settings import read_settings
from hocket.agent.shim.library import shim_folder
from hocket.emulation.waiting import wait_for
from hocket.topology.document import fabric_to_document
from support.commands import HOCKET, hocket
from support.daemons import LocalDaemon
from support.jobs import ring_request
from support.lab import leaf_spine
from support.reports import eventually
from support.shim import private_network

pytestmark = pytest.mark.shim

RANK = ("--steering", "ports", "--job", "gpt", "--rank", "0", "--ranks", "2", "--address", "h0")
# For each address that it reads, it opens a connection and leaves it open.
PROGRAM = """
echo ready
while read -r address; do exec {fd}<>"/dev/tcp/$address/5000" && echo "to $address" >&$fd; done
exit 7
"""


@pytest.fixture(scope="module")
def prebuilt(tmp_path_factory):
    return shim_folder({"XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache"))})


@contextmanager
def running(prebuilt, controller):
    """Gives a function that has the program connect, and returns the source port that it used."""
    command = [*HOCKET, "run", *RANK, "--controller", controller, "--", "bash", "-c", PROGRAM]
    environ = os.environ | {"HOCKET_SHIM_DIR": str(prebuilt)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("", 5000)))
        listener.settimeout(20)
        program = stack.enter_context(subprocess.Popen(command, env=environ, text=True, **pipes))
        assert program.stdout.readline() == "ready\n"

        def connect(address):
            print(address, file=program.stdin, flush=True)
            connection, (_, port) = listener.accept()
            assert stack.enter_context(connection).recv(99) == f"to {address}\n".encode()
            return port

        yield connect
    assert program.returncode == 7


def reported_ports(daemon):
    known = daemon.pipeline.connections.by_job.get("gpt")
    pair = known and known.by_pair.get(("h0", "h1"))
    return pair and sorted(each.src_port for each in (*pair.busy, *pair.idle))


def test_connections_to_the_fabric_reach_the_controller_with_their_real_ports(prebuilt, tmp_path):
    fabric, address = leaf_spine(), f"unix:{tmp_path}/c"
    with LocalDaemon(tmp_path, fabric, listen=address) as daemon:
        daemon.call("SubmitJob", ring_request("gpt", "h0 h1", steering="ports"))
        with private_network(), running(prebuilt, address) as connect:
            ports = sorted(connect(fabric.hosts["h1"].address) for _ in range(3))
            eventually(lambda: reported_ports(daemon) == ports)


@pytest.mark.parametrize("fault", ["absent", "frozen", "relay killed", "relay frozen"])
def test_a_program_runs_on_whatever_befalls_the_controller_or_the_relay(prebuilt, tmp_path, fault):
    address = f"unix:{tmp_path}/c"
    with private_network(), socket.socket(socket.AF_UNIX) as controller, ExitStack() as thaw:
        if fault == "frozen":
            controller.bind(address.removeprefix("unix:"))
            controller.listen()
        with running(prebuilt, address) as connect:
            connect("10.0.0.2")
            if fault.startswith("relay"):
                pid = relay_pid(address)
                os.kill(pid, signal.SIGKILL if fault == "relay killed" else signal.SIGSTOP)
                thaw.enter_context(suppress(ProcessLookupError))
                thaw.callback(os.kill, pid, signal.SIGCONT)
            assert len({connect("10.0.0.2") for _ in range(20)}) == 20


@pytest.mark.slow
def test_a_program_runs_on_when_its_controller_is_frozen_and_then_killed(prebuilt, tmp_path):
    fabric, address = leaf_spine(), f"unix:{tmp_path}/c"
    (tmp_path / "fabric.json").write_text(json.dumps(fabric_to_document(fabric)))
    serve = [*HOCKET, "serve", "fabric.json", "--listen", address, "--store", "db", "--http", "off"]
    environ = os.environ | {"TMPDIR": str(tmp_path)}
    with private_network(), ExitStack() as stack:
        controller = stack.enter_context(subprocess.Popen(serve, cwd=tmp_path, env=environ))
        stack.callback(controller.kill)
        wait_for(lambda: hocket("status", "--controller", address).returncode == 0, "it", 120)
        connect = stack.enter_context(running(prebuilt, address))
        for fault in (signal.SIGSTOP, signal.SIGKILL):
            controller.send_signal(fault)
            assert len({connect(fabric.hosts["h1"].address) for _ in range(20)}) == 20


def relay_pid(controller):
    with socket.socket(socket.AF_UNIX) as relay:
        relay.connect(f"\0{relay_name(read_settings({}, controller=controller))}")
        return Peer(relay).pid


def test_without_a_compiler_the_command_runs_unsteered_after_one_line(tmp_path):
    environ = os.environ | {"CC": "absent", "XDG_CACHE_HOME": str(tmp_path), "LD_PRELOAD": ""}
    result = hocket("run", *RANK, "--", "sh", "-c", 'echo "[$LD_PRELOAD]"', env=environ)
    assert (result.returncode, result.stdout) == (0, "[]\n")
    (line,) = result.stderr.splitlines()
    assert "runs unsteered: no C compiler named absent; apt-get install gcc" in line

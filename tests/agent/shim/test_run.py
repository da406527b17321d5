"""`hocket run --steering ports`, with the real shim and relay, on a program that has no agent."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from hocket.agent.relay.wire import Peer, relay_name
from hocket.agent.settings import read_settings
from hocket.agent.shim.library import shim_folder
from hocket.emulation.addressing import with_routed_addresses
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
            # These settings belong to the private network alone.
            Path("/proc/sys/net/ipv4/ip_local_port_range").write_text("50000 50099")
            Path("/proc/sys/net/ipv4/ip_local_reserved_ports").write_text("50000-50089")
            ports = sorted(connect(fabric.hosts["h1"].address) for _ in range(3))
            eventually(lambda: reported_ports(daemon) == ports)
            assert set(ports) < set(range(50090, 50100))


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


ASYNC_CLIENT = """
import asyncio, socket, sys

async def connect():
    opening = (asyncio.open_connection(sys.argv[1], 5000) for _ in range(30))
    print(len(await asyncio.wait_for(asyncio.gather(*opening), 10)))

print("ready", flush=True), input()
asyncio.run(connect())
print(len([socket.create_connection((sys.argv[1], 5000)) for _ in range(30)]))
"""


@pytest.mark.slow
def test_a_frozen_controller_that_probes_holds_up_no_client_for_long(prebuilt, tmp_path):
    fabric, address = with_routed_addresses(leaf_spine()), f"unix:{tmp_path}/c"
    peer, thaw = fabric.hosts["h1"].address, threading.Event()
    command = [*HOCKET, "run", *RANK, "--controller", address, "--"]
    command += [sys.executable, "-c", ASYNC_CLIENT, peer]
    options = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    options |= {"env": os.environ | {"HOCKET_SHIM_DIR": str(prebuilt)}, "text": True}
    with ExitStack() as stack:
        daemon = LocalDaemon(tmp_path, fabric, listen=address, forwarding="hosts")
        stack.enter_context(daemon)
        stack.enter_context(private_network())
        subprocess.run(["ip", "address", "add", peer, "dev", "lo"], check=True)
        subprocess.run(
            ["ip", "route", "replace", "local", peer, "dev", "lo", "src", "10.0.0.1"], check=True
        )
        stack.enter_context(socket.create_server(("", 5000)))
        program = stack.enter_context(subprocess.Popen(command, **options))
        stack.callback(program.kill)
        assert program.stdout.readline() == "ready\n"
        eventually(lambda: daemon.pipeline.forwarding.steering._legs)
        stack.callback(thaw.set)
        daemon.loop.call_soon_threadsafe(thaw.wait)
        output, errors = program.communicate("\n", timeout=60)
    assert output == "30\n30\n", errors
    assert errors.count("not steered, since the controller does not answer") == 1


def relay_pid(controller):
    with socket.socket(socket.AF_UNIX) as relay:
        relay.connect(f"\0{relay_name(read_settings({}, controller=controller))}")
        return Peer(relay).pid


def test_a_verbs_library_of_the_users_own_is_said_to_leave_nccl_unsteered(prebuilt, nobody):
    environ = os.environ | {"HOCKET_SHIM_DIR": str(prebuilt), "NCCL_IBVERBS_LIB": "/theirs.so"}
    result = hocket("run", *RANK, "--controller", nobody, "--", "true", env=environ)
    assert "not steered, since NCCL_IBVERBS_LIB is already set" in result.stderr


def test_without_a_compiler_the_command_runs_unsteered_after_one_line(tmp_path):
    environ = os.environ | {"CC": "absent", "XDG_CACHE_HOME": str(tmp_path), "LD_PRELOAD": ""}
    result = hocket("run", *RANK, "--", "sh", "-c", 'echo "[$LD_PRELOAD]"', env=environ)
    assert (result.returncode, result.stdout) == (0, "[]\n")
    (line,) = result.stderr.splitlines()
    assert "runs unsteered: no C compiler named absent; apt-get install gcc" in line

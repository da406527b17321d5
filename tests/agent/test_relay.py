"""Real ranks, relays and a real daemon. The shim's datagrams are sent by hand."""

import asyncio
import os
import pickle
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from hocket.agent import Agent
from hocket.agent.nics import locate
from hocket.agent.rank.steps import Step
from hocket.agent.relay import attachment, client, wire
from hocket.agent.relay.attachment import Attachment
from hocket.agent.relay.link import Link
from hocket.agent.relay.server import FIRST_ORDERS_S
from hocket.agent.settings import read_settings
from hocket.controller.api.agents_service import AgentsService
from support.daemons import LocalDaemon
from support.fabrics import generated
from support.reports import eventually

FABRIC = generated("leaf-spine", leaves=2, spines=2, hosts_per_leaf=2)
H0, H2 = FABRIC.hosts["h0"].address, FABRIC.hosts["h2"].address

RANK = """
import os, socket, sys, time
from hocket.agent.nics import locate
from hocket.agent.relay import wire
from hocket.agent.relay.client import RelayedLink, announce
from hocket.agent.rank.reporter import Reporter
from hocket.agent.settings import read_settings

def launch(is_rank=False):
    name = announce(read_settings(os.environ), "L", is_rank)
    os.environ.update(HOCKET_LAUNCH="L", HOCKET_SHIM_SOCKET=name)

def join():
    global link, reporter
    settings = read_settings(os.environ)
    link = RelayedLink(settings, lambda: locate(os.environ, settings.address, False))
    reporter = Reporter(link, pace=False)

def shim(request):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as ours:
        ours.bind("")
        ours.settimeout(20)
        ours.sendto(request.encode(), "\\0" + os.environ["HOCKET_SHIM_SOCKET"])
        while request.startswith("choose"):
            if (answer := ours.recv(256).decode()) != "wait":
                return answer

for line in sys.stdin:
    print(repr(eval(line)), flush=True)
"""


class Rank(subprocess.Popen):
    """A process that evaluates the lines sent to it."""

    def __init__(self, controller, prefix=(), **settings):
        settings = {"job": "gpt", "address": "h0", "controller": controller} | settings
        environ = os.environ | {f"HOCKET_{k.upper()}": str(v) for k, v in settings.items()}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [*prefix, sys.executable, "-c", RANK]
        super().__init__(command, env=environ, text=True, bufsize=1, **pipes)

    def tell(self, line):
        self.stdin.write(f"{line}\n")

    def __call__(self, line):
        self.tell(line)
        return eval(self.stdout.readline() or pytest.fail(self.stderr.read()))

    def opens(self, number, destination=H2):
        answer = self(f"shim('choose L 17 {H0} {destination} 0 4791 0 7 0 0 9000')")
        port, _, self.cause = answer.partition(" ")
        if int(port):
            self(f"shim('opened L 17 {H0} {destination} {port} 4791 0 7 0 0 {number}')")
        return int(port)


@pytest.fixture
def start():
    with ExitStack() as stack:

        def start(*arguments, **settings):
            rank = stack.enter_context(Rank(*arguments, **settings))
            stack.callback(rank.kill)
            return rank

        yield start


@pytest.fixture
def daemon(tmp_path):
    with LocalDaemon(tmp_path, FABRIC) as daemon:
        yield daemon


def socket_name(controller):
    return "\0" + wire.relay_name(read_settings({}, controller=controller))


def relay_of(controller):
    """The relay's process id, or None."""
    with socket.socket(socket.AF_UNIX) as probe:
        return None if probe.connect_ex(socket_name(controller)) else wire.Peer(probe).pid


def connected(daemon):
    return {job.name: job.agents_connected for job in daemon.state().jobs}


def source_ports(daemon):
    session = daemon.pipeline.sessions.by_job.get("gpt")
    return {each.src_port for each in session.connections.get(0, ())} if session else None


def test_racing_ranks_of_two_jobs_share_one_stream_and_the_relay_leaves_after_them(
    start, tmp_path, monkeypatch
):
    streams, relay_rpc = [], AgentsService.Relay

    async def counted(*arguments):
        streams.append(arguments)
        await relay_rpc(*arguments)

    monkeypatch.setattr(AgentsService, "Relay", counted)
    with LocalDaemon(tmp_path, FABRIC) as daemon:
        ranks = [start(daemon.address, job=j, rank=r, ranks=2) for j in "ab" for r in (0, 1)]
        for rank in ranks:
            rank.tell("join()")
        eventually(lambda: connected(daemon) == {"a": 2, "b": 2})
        relay = relay_of(daemon.address)
        assert len(streams) == 1

        # The first job finishes. The second is killed, so it is kept for a restart.
        for rank in ranks[:2]:
            assert rank.communicate("reporter.close()\n", timeout=20)[1] == ""
        ranks[2].stdout.readline()
        assert ranks[2]("os.fork() or time.sleep(5) or os._exit(0)")
        for rank in ranks[2:]:
            rank.kill()
        eventually(lambda: connected(daemon) == {"b": 0}, 4)
        eventually(lambda: not wire.status_of(relay))


def test_a_script_that_reaps_its_children_finds_none(start, listener):
    rank = start(listener.address)
    assert rank("join() or link.ordered.wait(20) and 'grpc' not in sys.modules")
    _, errors = rank.communicate("os.wait()\n", timeout=20)
    assert "ChildProcessError" in errors


def test_the_last_steps_and_a_goodbye_reach_the_controller(start, listener):
    rank = start(listener.address)
    lines = "join()\n" + "reporter.next_iteration()\n" * 4 + "reporter.close()\n"
    assert rank.communicate(lines, timeout=20)[1] == ""
    eventually(lambda: listener.goodbyes)
    assert (listener.steps(), listener.goodbyes) == ([1, 2, 3], [0])


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_killed_or_frozen_relay_is_replaced_and_no_connection_is_forgotten(
    start, daemon, signal_number
):
    rank = start(daemon.address)
    rank("launch()")
    first = rank.opens(1)
    rank("join()")
    eventually(lambda: rank("bool(link._connections)"))
    relay = relay_of(daemon.address)
    os.kill(relay, signal_number)
    rank("setattr(wire, 'PATIENCE_S', 1)")
    assert rank("len([reporter.next_iteration() for _ in range(10_000)])") == 10_000
    assert "lost its relay" in rank.stderr.readline()
    rank("setattr(wire, 'PATIENCE_S', 10)")
    eventually(lambda: not wire.status_of(relay) and relay_of(daemon.address))
    session = daemon.pipeline.sessions.by_job["gpt"]
    eventually(lambda: rank("reporter.next_iteration()") or session.last_step_at)
    second = eventually(lambda: rank.opens(2))
    assert second != first
    eventually(lambda: source_ports(daemon) == {first, second})


def test_a_frozen_relay_does_not_hold_up_the_exit(start, listener):
    rank = start(listener.address)
    assert rank("join() or link.ordered.wait(20)")
    relay = relay_of(listener.address)
    os.kill(relay, signal.SIGSTOP)
    try:
        rank.communicate("reporter.close()\n", timeout=8)
    finally:
        os.kill(relay, signal.SIGKILL)
    assert rank.returncode == 0


def test_a_rank_without_an_agent_is_registered_and_steered_across_a_restart(start, tmp_path):
    h3 = FABRIC.hosts["h3"].address
    address = f"unix:{tmp_path}/c"
    with LocalDaemon(tmp_path, FABRIC, listen=address) as daemon:
        rank = start(address, steering="ports")
        rank("launch(is_rank=True)")
        eventually(lambda: connected(daemon) == {"gpt": 1})
        first = eventually(lambda: rank.opens(1))
        ports = [first, rank.opens(2), rank.opens(3), rank.opens(4, h3), rank.opens(5, h3)]
        assert len(set(ports[:3])) == 3
        assert rank.opens(6, "192.0.2.1") == 0
        assert rank.cause == "a queue pair leads out of the fabric"
        eventually(lambda: source_ports(daemon) == set(ports))
        rank("shim('closed L 1 0')")
        eventually(lambda: source_ports(daemon) == set(ports[1:]))
    with LocalDaemon(tmp_path, FABRIC, listen=address) as daemon:
        eventually(lambda: source_ports(daemon) == set(ports[1:]))
        rank.kill()
        eventually(lambda: not daemon.state().jobs)


def test_an_agent_takes_over_from_its_stand_in(start, daemon):
    rank = start(daemon.address)
    rank("launch(is_rank=True)")
    port = eventually(lambda: rank.opens(1))
    assert rank("join() or link.ordered.wait(20)")
    assert (connected(daemon), source_ports(daemon)) == ({"gpt": 1}, {port})
    assert rank.communicate("reporter.close()\n", timeout=20)[1] == ""
    eventually(lambda: not daemon.state().jobs)


def test_with_no_controller_connections_are_left_alone_and_the_rank_says_why(start, nobody):
    rank = start(nobody)
    rank("launch()")
    assert rank.opens(1) == 0
    assert rank.cause.startswith("the controller does not answer")
    assert (rank.opens(2), rank.cause) == (0, "")
    rank("join()")
    assert "cannot report" in rank.stderr.readline()


def test_another_user_is_refused_at_either_end(monkeypatch):
    ours, theirs = socket.socketpair()
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with ours, theirs, pytest.raises(PermissionError, match="held by user"):
        wire.Peer(ours)


def test_only_messages_are_unpickled():
    ours, theirs = socket.socketpair()
    data = pickle.dumps(Path("a"))
    theirs.sendall(struct.pack("!I", len(data)) + data)
    with ours, theirs, pytest.raises(ConnectionError, match="no part of a message"):
        wire.Peer(ours).receive()


def test_steps_wait_for_a_controller_that_is_behind_and_then_go_together(
    tmp_path, monkeypatch, quick_reports
):
    batches, caught_up, take = [], threading.Event(), AgentsService._take

    async def slowly(service, stream, said):
        batches.append([step.step for step in said.batch.steps])
        if said.batch.steps:
            await asyncio.to_thread(caught_up.wait, 20)
        await take(service, stream, said)

    monkeypatch.setattr(AgentsService, "_take", slowly)
    with LocalDaemon(tmp_path, FABRIC) as daemon:
        settings = read_settings({}, controller=daemon.address)
        rank, link = Attachment(settings, 1, print), Link(settings)
        rank.place = locate({}, "h0", uses_nccl=False)
        link.add(rank)
        link.start()
        assert rank.ordered.wait(20)
        for number in range(1, 6):
            rank.report(Step(number, 1, (), [1], [], [], None))
            eventually(lambda: [1] in batches)
            time.sleep(0.05)
        caught_up.set()
        eventually(lambda: rank.acknowledged_step == 5)
        link.close()
    assert batches[1:] == [[1], [2, 3, 4, 5]]


def test_steps_that_do_not_fit_one_message_follow_in_order_and_before_the_goodbye(
    listener, monkeypatch
):
    monkeypatch.setattr(attachment, "MESSAGE_BYTES", 100)
    sizes, speak = [], Attachment.speak

    def measured(rank, message, *arguments):
        speak(rank, message, *arguments)
        sizes.append(message.ByteSize())

    monkeypatch.setattr(Attachment, "speak", measured)
    with Agent(controller=listener.address) as agent:
        assert agent.wait_for_orders(20)
        sizes.clear()
        for _ in range(40):
            with agent.iteration():
                pass
    eventually(lambda: listener.goodbyes)
    assert listener.steps() == list(range(1, 41))
    assert max(sizes) < 130


def test_a_relay_that_was_slow_to_load_is_not_killed_while_it_awaits_the_controller(monkeypatch):
    peer, killed = SimpleNamespace(state="R", pid=None), []
    monkeypatch.setattr(client, "_connect", lambda name: peer)
    monkeypatch.setattr(client.os, "kill", lambda *arguments: killed.append(arguments))
    relay = client._Relay("slow")
    relay.note_silence(3 * wire.PATIENCE_S)
    peer.state = "S"
    relay.note_silence(FIRST_ORDERS_S)
    assert not killed
    with pytest.raises(ConnectionError, match="does not answer"):
        relay.note_silence(wire.PATIENCE_S)
    assert killed

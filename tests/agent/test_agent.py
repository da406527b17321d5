import socket
import subprocess
import sys

import grpc
import numpy as np
import pytest

from hocket.agent import Agent
from hocket.agent.rank.steps import MAX_STEPS
from hocket.agent.relay import link
from hocket.proto.v1 import agent_pb2, profile_pb2
from hocket.traffic.profile import Collective, Compute
from support.reports import Listener, eventually

pytestmark = pytest.mark.usefixtures("quick_reports")


def iterate(agent, count):
    for _ in range(count):
        with agent.iteration(), agent.phase("all_reduce", 1000):
            pass


class Clock:
    """Stands in for the `time` module. It moves only in `sleep`, however busy the machine is."""

    def __init__(self):
        self.now_s = 1000.1

    def monotonic(self):
        return self.now_s

    def sleep(self, seconds):
        self.now_s += seconds


@pytest.fixture
def clock(monkeypatch, listener):
    """The agent and the listener share it, and the listener's readings are far ahead."""
    clock = Clock()
    for module in ("agent", "relay.link", "rank.reporter"):
        monkeypatch.setattr(f"hocket.agent.{module}.time", clock)
    listener.clock_s = lambda: clock.now_s + listener.ahead_s
    return clock


def test_a_profile_is_learned_without_the_waits(listener, clock):
    options = {"job": "j", "ranks": 2, "controller": listener.address, "backend": "nccl"}
    for rank in range(2):
        with Agent(rank=rank, address="10.0.0.1", steering="ports", **options) as agent:
            for _ in range(6):
                with agent.iteration():
                    with agent.phase("all_gather", 10, wait=False):
                        pass
                    clock.sleep(0.01)
                    with agent.phase("send", 20, group=[1, 0]):
                        clock.sleep(0.04)
                    with agent.waiting():
                        clock.sleep(0.04)

    hello = listener.hellos[1]
    assert (hello.job, hello.rank, hello.ranks, hello.address) == ("j", 1, 2, "10.0.0.1")
    assert hello.steering == profile_pb2.STEERING_PORTS
    assert listener.goodbyes == [0, 1]
    profile = listener.profile()
    assert profile.backend == "nccl"
    assert [phase for phase in profile.phases if not isinstance(phase, Compute)] == [
        Collective("all_gather", 10, wait=False),
        Collective("send", 20, ((1, 0),)),
    ]
    assert sum(getattr(phase, "seconds", 0) for phase in profile.phases) == pytest.approx(0.01)
    assert listener.learners["j"].period_s == pytest.approx(0.09)


def test_nested_sends_run_at_once_and_consecutive_ones_in_turn(listener):
    options = {"ranks": 2, "controller": listener.address}
    with Agent(rank=0, **options) as first, Agent(rank=1, **options) as second:
        for agent in [first, second] * 6:
            with agent.iteration():
                with agent.phase("send", 1, [0, 1]), agent.phase("send", 1, [1, 0]):
                    pass
                with agent.phase("send", 2, [0, 1]):
                    pass
    assert [phase for phase in listener.profile().phases if not isinstance(phase, Compute)] == [
        Collective("send", 1, ((0, 1), (1, 0))),
        Collective("send", 2),
    ]


def test_an_iteration_that_fails_is_not_reported(listener):
    with Agent(controller=listener.address) as agent:
        with pytest.raises(KeyError), agent.iteration(), agent.phase("send", 5):
            raise KeyError
        iterate(agent, 2)
    assert [record.size_bytes[0] for record in listener.records[0]] == [1000, 1000]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("allreduce", 1), "kind must be one of"),
        (("send", -1), "size_bytes"),
        (("send", float("nan")), "size_bytes"),
        (("send", 1, [0, 2]), "from 0 to 1"),
        (("send", 1, [1, 1]), "at most once"),
        (("send", 1, []), "a group must"),
    ],
)
def test_a_wrong_phase_is_refused(listener, arguments, cause):
    agent = Agent(ranks=2, controller=listener.address)
    with agent, pytest.raises(ValueError, match=cause), agent.phase(*arguments):
        pass


def test_the_latest_steps_wait_for_a_late_controller(nobody):
    with Agent(controller=nobody) as agent:
        iterate(agent, 1001)
        with Listener(nobody) as listener:
            eventually(listener.steps)
    assert listener.steps()[0] == 1001 - MAX_STEPS


def test_only_unacknowledged_steps_go_to_a_restarted_controller(nobody):
    with Agent(controller=nobody) as agent:
        with Listener(nobody) as first:
            iterate(agent, 3)
            eventually(lambda: agent._link.acknowledged_step == 2)
            first.mute_from_step = 3
            iterate(agent, 2)
            eventually(lambda: 3 in first.steps())
        with Listener(nobody) as second:
            assert eventually(second.steps) == [3, 4]


def test_it_passes_over_absent_follower_and_frozen_controllers(nobody, listener, monkeypatch):
    monkeypatch.setattr(link, "SILENCE_S", 0.5)
    not_leader = grpc.StatusCode.UNAVAILABLE, "not the leader"
    with Listener(refusal=not_leader) as follower, Listener(mute=True) as frozen:
        addresses = f"{nobody}, {follower.address},{frozen.address},{listener.address},"
        with Agent(controller=addresses) as agent:
            iterate(agent, 3)
            assert eventually(listener.steps) == [1, 2]
        assert follower.hellos
        assert frozen.hellos


def test_a_refused_batch_is_not_sent_again(listener):
    with Agent(controller=listener.address) as agent:
        with agent.iteration(), agent.phase("send", 1e300):
            pass
        iterate(agent, 1)
        eventually(lambda: len(listener.hellos) == 2)
        iterate(agent, 1)
    assert listener.steps() == [2, 3]


def test_closing_gives_up_on_a_frozen_controller():
    with Listener(mute=True) as frozen:
        agent = Agent(controller=frozen.address)
        assert not agent.wait_for_orders(0.05)
        agent.close()
        iterate(agent, 3)
        assert frozen.steps() == []


def test_the_token_is_sent_and_never_logged(caplog):
    refusal = grpc.StatusCode.UNAUTHENTICATED, "unknown token s3cret"
    with Listener(refusal=refusal) as listener:
        with Agent(controller=listener.address, token="s3cret") as agent:
            eventually(lambda: len(listener.hellos) >= 3)
        assert listener.tokens[0] == "s3cret"
    assert caplog.text.count("unknown token") == 1
    assert "s3cret" not in caplog.text + repr(vars(agent))


def certificate(folder, name):
    key, public = folder / f"{name}.key", folder / f"{name}.pem"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", public]
    subprocess.run(command, check=True, capture_output=True)
    return key, public


def test_tls_trusts_only_the_given_authority(tmp_path, monkeypatch, caplog):
    key, public = certificate(tmp_path, "controller")
    credentials = grpc.ssl_server_credentials([(key.read_bytes(), public.read_bytes())])
    with Listener(credentials=credentials) as listener:
        monkeypatch.setenv("HOCKET_CA_FILE", str(certificate(tmp_path, "other")[1]))
        with Agent(controller=listener.address):
            eventually(lambda: "cannot report" in caplog.text)
        assert not listener.hellos
        monkeypatch.setenv("HOCKET_CA_FILE", str(public))
        with Agent(controller=listener.address) as agent:
            assert agent.wait_for_orders(10)


def test_forked_children_stay_silent_and_leave_the_stream_alone(listener):
    script = """
import os, sys
from hocket.agent import Agent
agent = Agent(controller=sys.argv[1])
agent.wait_for_orders(10)
for _ in range(10):
    with agent.iteration(), agent.phase("send", 1):
        if not os.fork():
            with agent.iteration(), agent.phase("send", 2):
                sys.exit()
        assert os.wait()[1] == 0
"""
    command = [sys.executable, "-c", script, listener.address]
    subprocess.run(command, check=True, timeout=60)
    assert (len(listener.hellos), listener.goodbyes) == (1, [0])
    assert [list(record.size_bytes) for record in listener.records[0]] == [[1]] * 10


def test_a_forked_child_connects_without_its_parents_prober(listener):
    script = """
import os, signal, socket, sys
from concurrent.futures import Future
from hocket.agent import Agent
from hocket.agent.probes.prober import Prober
peer = socket.create_server(("127.0.0.1", 0))
agent = Agent(controller=sys.argv[1], steering="ports")
agent.connect(*peer.getsockname())
# Only the prober's threads settle a request, and a child has none of them.
Prober.ask = lambda *arguments, **options: Future()
if not os.fork():
    signal.alarm(10)
    os._exit(len(agent.connect(*peer.getsockname())) - 1)
assert os.wait()[1] == 0
"""
    subprocess.run([sys.executable, "-c", script, listener.address], check=True, timeout=60)


def port_orders(*classes):
    classes = [agent_pb2.PortClass(value=v, mask=m, connections=n) for v, m, n in classes]
    return agent_pb2.Orders(peers=[agent_pb2.PeerPorts(address="127.0.0.1", classes=classes)])


def test_connections_follow_the_ordered_port_classes(listener):
    def source_ports():
        connections = agent.connect(*peer.getsockname())
        ports = [connection.getsockname()[1] for connection in connections]
        for connection in connections:
            connection.close()
        return ports

    with (
        socket.create_server(("127.0.0.1", 0)) as peer,
        Agent(controller=listener.address) as agent,
    ):
        assert agent.wait_for_orders(10)
        assert len(source_ports()) == 1
        assert not agent.ports_changed("127.0.0.1")

        listener.orders = port_orders((1, 0xF, 3), (6, 0xF, 1))
        eventually(lambda: agent.ports_changed("127.0.0.1"))
        assert [port & 0xF for port in source_ports()] == [1, 1, 6, 1]
        assert not agent.ports_changed("127.0.0.1")

        listener.orders = port_orders((peer.getsockname()[1], 0xFFFF, 1))
        eventually(lambda: agent.ports_changed("127.0.0.1"))
        with pytest.raises(OSError, match="no free source port"):
            source_ports()


@pytest.mark.parametrize("pace", [True, False])
def test_iterations_start_in_their_slots_on_the_controllers_clock(listener, clock, pace):
    listener.orders = agent_pb2.Orders(slot=agent_pb2.Slot(period_seconds=0.2, offset_seconds=0.07))
    starts = []
    with Agent(controller=listener.address, pace=pace) as agent:
        assert agent.wait_for_orders(10)
        for _ in range(7):
            with agent.iteration():
                starts.append(listener.clock_s())
                clock.sleep(0.05)
    assert listener.hellos[0].can_pace == pace
    assert np.diff(starts) == pytest.approx([0.2 if pace else 0.05] * 6)
    assert (starts[0] % 0.2 == pytest.approx(0.07)) == pace
    assert listener.profile().phases == (Compute(pytest.approx(0.05)),)


@pytest.mark.parametrize(
    ("period_s", "offset_s"), [(float("nan"), 0), (float("inf"), 0), (-1, 0), (1, float("inf"))]
)
def test_a_senseless_slot_is_ignored(listener, clock, period_s, offset_s):
    slot = agent_pb2.Slot(period_seconds=period_s, offset_seconds=offset_s)
    listener.orders = agent_pb2.Orders(slot=slot)
    with Agent(controller=listener.address, pace=True) as agent:
        assert agent.wait_for_orders(10)
        iterate(agent, 3)
    assert max(record.seconds for record in listener.records[0]) == 0


def test_the_documented_example(pytestconfig, listener, monkeypatch):
    page = (pytestconfig.rootpath / "docs/running-jobs/agent.md").read_text()
    monkeypatch.setenv("HOCKET_CONTROLLER", listener.address)
    exec(page.split("```python")[1].split("```")[0], {})
    assert listener.steps() == list(range(1, 11))
    assert list(listener.records[0][-1].size_bytes) == [25e6, 4e6]

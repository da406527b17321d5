import queue
import time
from contextlib import contextmanager
from functools import partial

import grpc
import pytest

from hocket.agent import Agent
from hocket.controller.api.agents_service import MESSAGE_BURST
from hocket.emulation.waiting import wait_for
from hocket.proto.v1 import agent_pb2 as pb
from hocket.proto.v1.agent_pb2_grpc import AgentsStub
from hocket.proto.v1.controller_pb2 import (
    AwaitInstalledRequest,
    DeclareProfileRequest,
    FinishJobRequest,
    JobState,
)
from hocket.traffic import learning
from support.daemons import LocalDaemon, refused
from support.fabrics import generated
from support.jobs import ring_request
from support.web import counting_switches

FABRIC = generated("leaf-spine", leaves=2, spines=2, hosts_per_leaf=2, uplink_rate="5Mbps")
TOKEN = "the-operators-own-token"


@contextmanager
def attached(daemon, token="", **hello):
    """Yields a queue for further messages, and the directives."""
    outbox = queue.Queue()
    fields = {"job": "gpt", "rank": 0, "ranks": 2, "address": "h0"} | hello
    outbox.put(pb.AgentMessage(sequence=1, hello=pb.Hello(**fields)))
    metadata = [("authorization", f"Bearer {token}")]
    with grpc.insecure_channel(daemon.address) as channel:
        directives = AgentsStub(channel).Attach(iter(outbox.get, None), 60, metadata)
        try:
            assert next(directives).acknowledged == 1
            yield outbox, directives
        finally:
            outbox.put(None)


@contextmanager
def two_agents(daemon):
    agent = partial(Agent, job="gpt", ranks=2, controller=daemon.address)
    with agent(rank=0, address="10.0.0.1") as first, agent(rank=1, address="10.0.1.2") as second:
        yield first, second


def step_together(agents):
    with agents[0].iteration(), agents[1].iteration():
        time.sleep(0.02)
        with agents[0].phase("all_reduce", 4e4), agents[1].phase("all_reduce", 4e4):
            pass


def test_agents_register_a_job_teach_its_profile_and_end_it(tmp_path):
    with LocalDaemon(tmp_path, FABRIC) as daemon:
        with two_agents(daemon) as agents:

            def step():
                step_together(agents)
                return any(job.flows for job in daemon.state().jobs)

            wait_for(step, "a learned profile", 120)
            job = daemon.job("gpt")
            assert (list(job.hosts), job.agents_connected) == (["h0", "h3"], 2)
            assert job.profile_source == JobState.PROFILE_SOURCE_LEARNED
            assert sum(phase.collective.size_bytes for phase in job.profile.phases) == 4e4
        wait_for(lambda: not daemon.state().jobs, "the job to end with its last rank", 5)


def test_a_job_past_the_limits_of_a_profile_raises_an_alarm_until_it_is_declared(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(learning, "MAX_FLOWS", 1)
    with LocalDaemon(tmp_path, FABRIC) as daemon, two_agents(daemon) as agents:

        def alarms():
            return [alarm for alarm in daemon.state().alarms if "cannot be learned" in alarm]

        def step():
            step_together(agents)
            return alarms()

        wait_for(step, "an alarm", 120)
        assert "2 flows, and the limit is 1" in alarms()[0]
        profile = ring_request("gpt", "h0 h3").profile
        daemon.call("DeclareProfile", DeclareProfileRequest(job="gpt", profile=profile))
        assert not alarms()


def test_a_job_whose_agents_vanish_expires_even_across_a_restart(tmp_path):
    with LocalDaemon(tmp_path, FABRIC) as daemon:
        daemon.call("SubmitJob", ring_request("gpt", "h0 h2"))
        daemon.call("SubmitJob", ring_request("agentless", "h1 h3"))
        with attached(daemon):
            pass
    with LocalDaemon(tmp_path, FABRIC, expire_after=1) as daemon:
        wait_for(lambda: [job.name for job in daemon.state().jobs] == ["agentless"], "expiry")
        assert daemon.pipeline.registry.busy_hosts() == {"h1", "h3"}


def test_a_rank_is_told_its_ports_unasked_once_the_switches_have_confirmed_them(tmp_path):
    with (
        LocalDaemon(tmp_path, FABRIC, max_paths=2) as daemon,
        attached(daemon, steering="STEERING_PORTS") as (outbox, directives),
        attached(daemon, steering="STEERING_PORTS", rank=1, address="h2"),
    ):
        declaration = {"job": "gpt", "profile": ring_request("gpt", "h0 h2").profile}
        daemon.call("DeclareProfile", DeclareProfileRequest(**declaration))
        wait_for(lambda: daemon.job("gpt").flows, "a plan", 120)
        daemon.call("AwaitInstalled", AwaitInstalledRequest(wait_seconds=0.2))
        outbox.put(pb.AgentMessage(sequence=2, batch=pb.Batch()))
        assert not next(directives).orders.peers
        with counting_switches(daemon, {}):
            (peer,) = next(directives).orders.peers
        assert peer.address == FABRIC.hosts["h2"].address
        classes = {(each.value, each.mask, each.connections) for each in peer.classes}
        assert classes == {(0xF000, 0xF001, 1), (0xF001, 0xF001, 1)}


def test_a_wrong_hello_is_refused(tmp_path):
    with LocalDaemon(tmp_path, FABRIC) as daemon, attached(daemon):
        for hello, code in (
            ({"rank": 2}, "INVALID_ARGUMENT"),
            ({"ranks": 10**9}, "INVALID_ARGUMENT"),
            ({"job": ""}, "INVALID_ARGUMENT"),
            ({"ranks": 3}, "FAILED_PRECONDITION"),
        ):
            with refused(code), attached(daemon, **hello):
                pass
        assert daemon.job("gpt").agents_connected == 1


def test_a_flooding_agent_is_cut_off_and_its_peer_is_not(tmp_path):
    heartbeat = pb.AgentMessage(sequence=2, batch=pb.Batch())
    with LocalDaemon(tmp_path, FABRIC) as daemon, attached(daemon, rank=1) as (calm, answers):
        with refused("RESOURCE_EXHAUSTED", "a second"), attached(daemon) as (flood, directives):
            for _ in range(4 * MESSAGE_BURST):
                flood.put(heartbeat)
            list(directives)
        calm.put(heartbeat)
        assert next(answers).acknowledged == 2


@pytest.fixture
def guarded(tmp_path):
    (tmp_path / "token").write_text(f"{TOKEN}\r\n", "utf-8-sig")
    with LocalDaemon(tmp_path, FABRIC, token_file=tmp_path / "token") as daemon:
        yield daemon


def test_a_jobs_token_serves_that_job_and_its_hosts_only(guarded, caplog, tmp_path):
    caplog.set_level("DEBUG")
    token = guarded.call("SubmitJob", ring_request("gpt", "h0 h2"), TOKEN).token
    guarded.call("SubmitJob", ring_request("other", "h1 h3"), TOKEN)
    with attached(guarded, token):
        pass
    for hello in ({"address": "h1"}, {"job": "other", "address": "h1"}, {"job": "new"}):
        with refused("PERMISSION_DENIED"), attached(guarded, token, **hello):
            pass
    with refused("PERMISSION_DENIED"):
        guarded.call("SubmitJob", ring_request("more", "h1 h3"), token)
    with refused("PERMISSION_DENIED"):
        guarded.call("FinishJob", FinishJobRequest(job="other"), token)

    guarded.call("FinishJob", FinishJobRequest(job="gpt"), token)
    guarded.call("SubmitJob", ring_request("gpt", "h0 h2"), TOKEN)
    with refused("PERMISSION_DENIED"), attached(guarded, token):
        pass
    kept = caplog.text.encode() + b"".join(
        path.read_bytes() for path in tmp_path.glob("hocket.db*")
    )
    assert b"gpt" in kept
    assert TOKEN.encode() not in kept
    assert token.encode() not in kept


def test_no_token_gets_nothing(guarded):
    with refused("UNAUTHENTICATED"):
        guarded.state()
    with refused("UNAUTHENTICATED"), attached(guarded, TOKEN + "x"):
        pass

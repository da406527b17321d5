"""The daemon under `observe` and `hosts`, with probers that speak gRPC and modelled routers."""

import asyncio
import socket
import threading
from contextlib import ExitStack, closing

import pytest

from hocket.agent.probes import prober
from hocket.agent.probes.sender import send_probe
from hocket.agent.settings import read_settings
from hocket.controller.configuration import configure
from hocket.controller.forwarding.hosts.steering import PortSteering
from hocket.emulation.addressing import interface_address, with_routed_addresses
from hocket.emulation.waiting import wait_for
from hocket.formats.errors import InputError
from hocket.proto.five_tuple import TCP, UDP, FiveTuple
from hocket.proto.v1.probe_pb2 import ProbeResult
from hocket.routing.plan import Flow
from hocket.topology.fabric import link_of, reverse
from support.daemons import LocalDaemon
from support.fabrics import generated
from support.hashing_routers import HashingRouters
from support.jobs import ring_request
from support.live import explanation

FABRIC = with_routed_addresses(generated("leaf-spine", leaves=2, spines=2, hosts_per_leaf=2))
ROUTERS = HashingRouters(FABRIC, seed=0)
JOBS = {"a": ("h0", "h2"), "b": ("h1", "h3")}


path_of = ROUTERS.path_of


@pytest.fixture
def probes(monkeypatch):
    """The probes that were asked for. The model answers them, so no packet is sent."""
    sent = []

    def answer(probe, ttl, framing):
        sent.append(probe)
        address = interface_address(FABRIC, reverse(path_of(probe)[ttl - 1]))
        return ProbeResult(outcome=ProbeResult.OUTCOME_EXPIRED, router=address.partition("/")[0])

    monkeypatch.setattr(prober, "send_probe", answer)
    monkeypatch.setattr(prober, "local_addresses", lambda: list(FABRIC.host_by_address))
    return sent


def serving(folder, **flags):
    """The model's routers have no limits, and real ones' would only make these tests slow."""
    limits = {"probe_replies_per_second": 100, "probe_replies_per_host": 100}
    return LocalDaemon(folder, FABRIC, **limits, **flags)


def queue_pair(src, dst, port=0):
    return FiveTuple(UDP, FABRIC.hosts[src].address, FABRIC.hosts[dst].address, port, 4791)


def start_prober(stack, daemon, job, **given):
    settings = read_settings({}, job=job, controller=daemon.address, **given)
    started = stack.enter_context(closing(prober.Prober(settings)))
    assert started.settled.wait(20)
    return started


def submit_jobs(daemon):
    for job, hosts in JOBS.items():
        request = ring_request(job, " ".join(hosts), size_bytes=1e10, steering="ports")
        request.wait_seconds = 60
        assert not daemon.call("SubmitJob", request).receipt.installed


def assessed(daemon, flows_known):
    def state():
        seen = (state := daemon.state()).observation
        return state if len(seen.gains) == 2 and seen.flows_known == flows_known else None

    return wait_for(state, "the assessment", 120)


def test_observe_names_a_collision_only_once_probes_have_shown_it(tmp_path, probes):
    with serving(tmp_path, forwarding="observe", probes=True) as daemon:
        submit_jobs(daemon)
        blind = assessed(daemon, 0)
        assert not blind.observation.collisions
        assert all(gain.modelled for gain in blind.observation.gains)
        assert not any(job.flows for job in blind.jobs)
        with ExitStack() as stack:
            for job, hosts in JOBS.items():
                agent = start_prober(stack, daemon, job)
                for ends in hosts, hosts[::-1]:
                    assert agent.ask(queue_pair(*ends)).result(10).source_ports == []
                    any_port = (queue_pair(*ends, port) for port in range(50000, 50100))
                    agent.opened(next(q for q in any_port if "s0" in FABRIC.nodes_of(path_of(q))))
            state = assessed(daemon, 4)
            findings = [each.summary for each in explanation(daemon, "a").findings]
        links = {(each.src, each.dst) for each in state.observation.collisions}
        assert links == {("l0", "s0"), ("s0", "l1"), ("l1", "s0"), ("s0", "l0")}
        for gain in state.observation.gains:
            assert not gain.modelled
            assert gain.current_seconds > 1.1 * gain.steered_seconds
        assert any("s0" in each and "job 'b'" in each for each in findings)
        assert not any(job.installed for job in state.jobs)
        assessed(daemon, 0)


def test_without_probes_nothing_is_sent_and_paths_are_called_unknown(tmp_path, probes):
    with serving(tmp_path, forwarding="observe") as daemon, ExitStack() as stack:
        agent = start_prober(stack, daemon, "a")
        agent.opened(queue_pair("h0", "h2", 50000))
        submit_jobs(daemon)
        wait_for(lambda: "since probes are off" in daemon.job("a").note, "the note")
        assert (agent.probes, probes) == (False, [])
        with socket.create_server(("127.0.0.1", int(daemon.openflow.split(":")[1]))):
            pass  # Nothing listens for switches.


def test_hosts_steers_queue_pairs_and_probes_only_between_a_jobs_own_hosts(tmp_path, probes):
    token = "t" * 16
    (tmp_path / "token").write_text(token)
    flags = {"forwarding": "hosts", "token_file": tmp_path / "token"}
    with serving(tmp_path, **flags) as daemon, ExitStack() as stack:
        request = ring_request("a", "h0 h2", steering="ports")
        request.wait_seconds = 60
        agent = start_prober(
            stack, daemon, "a", token=daemon.call("SubmitJob", request, token).token
        )
        undeclared = queue_pair("h0", "h2")._replace(dst_address="127.0.0.1")
        for refused in undeclared, queue_pair("h0", "h3"), queue_pair("h1", "h2"):
            assert agent.ask(refused).result(10).source_ports == []
        assert not start_prober(stack, daemon, "a", token="w" * 16).probes
        assert probes == []

        rollout = daemon.pipeline.rollout
        for flow, route in daemon.pipeline.replanner.outcome.routes_of("a").items():
            assert not rollout.is_installed("a")
            (port,) = agent.ask(queue_pair(flow.src, flow.dst)).result(10).source_ports
            agent.opened(opened := queue_pair(flow.src, flow.dst, port))
            assert path_of(opened) == route[0].path
        wait_for(lambda: rollout.is_installed("a"), "the job to be installed")


def test_the_router_plans_round_a_link_that_no_port_reaches(tmp_path, probes):
    with serving(tmp_path, forwarding="hosts") as daemon, ExitStack() as stack:

        def planned():
            return daemon.pipeline.replanner.outcome.routes_of("a")[Flow("a", "h0", "h2")][0].path

        submit_jobs(daemon)
        ROUTERS.set_down([cut := link_of(planned()[1])])
        stack.callback(ROUTERS.set_down, [])
        assert start_prober(stack, daemon, "a").ask(queue_pair("h0", "h2")).result(30).source_ports
        (down,) = wait_for(lambda: daemon.state().links_down, "the link to be named")
        assert {down.a, down.b} == {FABRIC.links[cut].a, FABRIC.links[cut].b}
        assert down.reason.startswith("unreached")
        wait_for(lambda: cut not in map(link_of, planned()), "a new plan", 60)


def test_a_reload_takes_a_running_agent_through_the_rollout_and_back(tmp_path, probes):
    with serving(tmp_path, forwarding="observe") as daemon, ExitStack() as stack:

        def reload(**flags):
            before = daemon.pipeline
            daemon.flags |= flags
            daemon.loop.call_soon_threadsafe(daemon.daemon.reload)
            wait_for(lambda: daemon.pipeline not in (None, before), "the reload")

        agent = start_prober(stack, daemon, "a")
        reload(forwarding="hosts")
        wait_for(lambda: agent.probes, "the agent to be told of probes")
        assert agent.ask(queue_pair("h0", "h2")).result(30).source_ports
        reload(forwarding="observe")
        wait_for(lambda: not agent.probes, "probing to stop")
        assert agent.ask(queue_pair("h0", "h2")).result(0).source_ports == []


def test_a_frozen_controller_is_waited_for_once_and_asked_again_when_it_thaws(tmp_path, probes):
    with serving(tmp_path, forwarding="hosts") as daemon, ExitStack() as stack:
        agent, thaw = start_prober(stack, daemon, "a"), threading.Event()
        stack.callback(thaw.set)
        daemon.loop.call_soon_threadsafe(thaw.wait)
        # The terms allow a request 15 s, so only the silence can end this one in time.
        assert agent.ask(queue_pair("h0", "h2")).result(10).cause == prober.SILENT_CONTROLLER
        assert agent.ask(queue_pair("h0", "h2")).result(0).cause == prober.SILENT_CONTROLLER
        thaw.set()
        wait_for(lambda: not agent.is_silent, "the controller to be heard")
        assert agent.ask(queue_pair("h0", "h2")).result(30).source_ports


def test_a_controller_that_is_slow_to_find_a_port_is_not_taken_for_frozen(
    tmp_path, probes, monkeypatch
):
    async def slowly(*arguments):
        await asyncio.sleep(prober.SILENCE_S + 0.3)
        return await ports_for(*arguments)

    ports_for = PortSteering.ports_for
    monkeypatch.setattr(PortSteering, "ports_for", slowly)
    with serving(tmp_path, forwarding="hosts") as daemon, ExitStack() as stack:
        agent = start_prober(stack, daemon, "a")
        hasty, patient = (agent.ask(queue_pair("h0", "h2"), within_s) for within_s in (0.3, 20))
        assert (hasty.result(10).source_ports, patient.done()) == ([], False)
        assert patient.result(30).source_ports


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"forwarding": "hosts", "probes": False}, "cannot be off"),
        ({"forwarding": "openflow", "probes": True}, "is for --forwarding observe and hosts"),
        ({"forwarding": "host"}, "--forwarding"),
    ],
)
def test_settings_that_contradict_each_other_are_refused(tmp_path, flags, cause):
    with pytest.raises(InputError, match=cause):
        configure(None, LocalDaemon(tmp_path, FABRIC, **flags).flags)


def test_a_probe_says_when_it_arrives_and_when_its_port_is_taken():
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        ports = listener.getsockname()[1], closed.getsockname()[1]
        probe = FiveTuple(TCP, "127.0.0.1", "127.0.0.1", *ports)
        assert send_probe(probe, 2).outcome == ProbeResult.OUTCOME_PORT_IN_USE
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        assert send_probe(probe, 2).outcome == ProbeResult.OUTCOME_ARRIVED

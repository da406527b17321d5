import time
from contextlib import ExitStack
from dataclasses import replace
from statistics import mean

import numpy as np
import pytest

from hocket.agent import Agent
from hocket.controller.api.client import connect
from hocket.controller.telemetry.load import WINDOW_S
from hocket.emulation.network.daemon import Daemon
from hocket.emulation.network.emulated import open_network
from hocket.emulation.network.pins import pinned
from hocket.emulation.waiting import wait_for
from hocket.emulation.workloads.datagrams import Pattern, numbered_traffic
from hocket.proto.v1.controller_pb2 import JobState
from hocket.proto.v1.operations_pb2 import GetLoadRequest
from hocket.topology.paths import Paths
from hocket.traffic.profile import Profile
from support.commands import hocket
from support.jobs import ring
from support.lab import leaf_spine, link_between
from support.live import explanation, links_down, path_of, training, wait_for_alarm

pytestmark = [pytest.mark.lab, pytest.mark.alone]

SIZE_BYTES = 3e5


@pytest.fixture(scope="module")
def network():
    with open_network(leaf_spine()) as network:
        yield network


@pytest.fixture
def daemon(network, request):
    with Daemon(network, name=request.node.name[-24:]) as daemon:
        daemon.submit(ring("warm-up", "h0 h2"))
        daemon.finish("warm-up")
        yield daemon


def route(fabric, src, dst, spine):
    return next(p for p in Paths(fabric).between(src, dst) if spine in fabric.nodes_of(p))


def undeclared(job):
    return replace(job, profile=Profile(job.profile.ranks, ()))


@pytest.mark.slow
def test_a_job_with_no_agent_has_its_period_found_and_is_moved_off_a_collision(network, daemon):
    fabric = network.fabric
    known = ring("known", "h0 h2", size_bytes=SIZE_BYTES)
    silent = ring("silent", "h1 h3", size_bytes=SIZE_BYTES)
    daemon.submit(known)
    daemon.submit(undeclared(silent))
    out, back = path_of(daemon, "known", "h0")[2], path_of(daemon, "known", "h2")[2]
    collision = [route(fabric, "h1", "h3", out), route(fabric, "h3", "h1", back)]
    with pinned(network, collision), training(network, known), training(network, silent) as worker:
        found_s = wait_for(lambda: daemon.job("silent").measured_seconds, "a period")
        before = np.diff(worker.marks)
        wait_for(lambda: daemon.job("silent").installed, "its paths")
        moved_at = len(worker.marks)
        wait_for(lambda: len(worker.marks) > moved_at + 5, "more iterations")
        after = np.diff(worker.marks[moved_at:])
    assert len(before) <= 10
    assert found_s == pytest.approx(mean(before[-4:]), rel=0.05)
    assert daemon.job("silent").profile_source == JobState.PROFILE_SOURCE_COUNTERS
    assert path_of(daemon, "silent", "h1")[2] != path_of(daemon, "known", "h0")[2]
    assert np.median(after) < 0.85 * np.median(before)


def report_iterations(agents, late_s=0.0):
    """One iteration of each agent. The last computes for longer, and the others wait for it."""
    with ExitStack() as iteration:
        for agent in agents:
            iteration.enter_context(agent.iteration())
        time.sleep(0.1)
        for agent in agents[:-1]:
            iteration.enter_context(agent.phase("all_reduce", 2e4))
        time.sleep(late_s)
        iteration.enter_context(agents[-1].phase("all_reduce", 2e4))
        time.sleep(0.02)


def agents_of(stack, daemon, job, **options):
    common = {"job": job.name, "ranks": len(job.hosts), "controller": daemon.address} | options
    return [
        stack.enter_context(Agent(rank=rank, address=host, **common))
        for rank, host in enumerate(job.hosts)
    ]


@pytest.mark.slow
def test_the_edges_that_the_switches_see_replace_nccls_assumed_ring(network, daemon):
    real = ring("gpt", "h0 h2 h1 h3")
    with ExitStack() as stack, training(network, real):
        agents = agents_of(stack, daemon, ring("gpt", "h0 h1 h2 h3"), backend="nccl")
        assert agents[0].wait_for_orders(10)

        def corrected():
            report_iterations(agents)
            pairs = {(flow.src, flow.dst) for flow in daemon.job("gpt").flows}
            return pairs == {("h0", "h2"), ("h2", "h1"), ("h1", "h3"), ("h3", "h0")}

        wait_for(corrected, "the real ring")


def test_explain_names_a_late_rank(daemon):
    with ExitStack() as stack:
        agents = agents_of(stack, daemon, ring("gpt", "h0 h1 h2 h3"))
        assert agents[0].wait_for_orders(10)
        wait_for(lambda: report_iterations(agents, 0.1) or daemon.job("gpt").flows, "a profile")
        finding, *_ = explanation(daemon, "gpt").findings
    assert (finding.cause, finding.rank) == ("late_rank", 3)
    assert finding.cost_seconds == pytest.approx(0.1, rel=0.3)
    assert "the network is not at fault" in finding.summary


def await_a_window_of_steady_traffic(daemon, workers):
    """Measured load is a mean over a window, and predicted load needs each job's own period."""

    def has_filled_it(worker):
        timed_s = worker.marks[1:]
        return timed_s and timed_s[-1] - timed_s[0] > WINDOW_S

    wait_for(lambda: all(map(has_filled_it, workers)), "a window of traffic")
    wait_for(lambda: all(daemon.job(w.job.name).measured_seconds for w in workers), "the periods")


def test_explain_names_a_colliding_neighbour_and_load_is_as_predicted(network, daemon):
    cut = link_between(network, "l0", "s1")
    jobs = [
        ring(name, hosts, size_bytes=SIZE_BYTES) for name, hosts in (("a", "h0 h2"), ("b", "h1 h3"))
    ]
    network.cut(cut)
    try:
        wait_for(lambda: links_down(daemon), "the cut to be seen")
        with ExitStack() as stack:
            for job in jobs:
                daemon.submit(job)
            workers = [stack.enter_context(training(network, j, daemon.address)) for j in jobs]
            await_a_window_of_steady_traffic(daemon, workers)
            with connect(daemon.address) as stub:
                load = {(c.src, c.dst): c for c in stub.GetLoad(GetLoadRequest()).channels}
            finding, *_ = explanation(daemon, "a").findings
            text = hocket("explain", "a", "--controller", daemon.address).stdout
    finally:
        network.restore(cut)
    assert (finding.cause, finding.neighbour, finding.phase) == ("neighbour", "b", 1)
    assert "s0" in finding.link
    assert finding.summary in text
    assert list(load["l0", "s0"].jobs) == ["a", "b"]
    assert load["l0", "s0"].measured_bps == pytest.approx(load["l0", "s0"].predicted_bps, rel=0.25)


@pytest.mark.parametrize("hop", [1, 2])
@pytest.mark.slow
def test_a_link_that_silently_runs_slow_is_named_and_routed_around(network, daemon, hop):
    job = ring("gpt", "h0 h2", size_bytes=SIZE_BYTES)
    daemon.submit(job)
    ends = path_of(daemon, "gpt", "h0")[hop : hop + 2]
    link = link_between(network, *ends)
    network.set_rates({link: 2.5e6})
    try:
        with training(network, job, daemon.address):
            wait_for_alarm(daemon, "runs slow")
            daemon.await_installed()
            slow = [f for f in explanation(daemon, "gpt").findings if f.cause == "slow_link"]
            assert [set(finding.link) for finding in slow] == [set(ends)]
            assert not set(ends) <= set(path_of(daemon, "gpt", "h0"))
    finally:
        network.set_rates({link: network.fabric.links[link].rate_bps})


@pytest.mark.slow
def test_background_traffic_is_noticed_and_avoided(network, daemon):
    daemon.submit(ring("gpt", "h0 h2"))
    spine = path_of(daemon, "gpt", "h0")[2]
    storage = Pattern(burst=2, period_s=0.02, size_bytes=8000)
    with (
        pinned(network, [route(network.fabric, "h1", "h3", spine)]),
        numbered_traffic(network, "h1", "h3", storage),
    ):
        wait_for(lambda: path_of(daemon, "gpt", "h0")[2] != spine, "the job to move", 40)
        assert spine in wait_for_alarm(daemon, "other traffic")

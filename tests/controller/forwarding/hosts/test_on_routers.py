"""`observe` and `hosts` on FRR routers, judged by the bytes that the links carry."""

import sys
import time
from contextlib import ExitStack, contextmanager

import pytest

from hocket.emulation.network.daemon import Daemon
from hocket.emulation.network.routed import open_routed_network
from hocket.emulation.waiting import wait_for
from support.commands import hocket
from support.jobs import ring
from support.lab import fat_tree, link_between
from support.live import training

pytestmark = [pytest.mark.lab, pytest.mark.frr, pytest.mark.slow]

SIZE_BYTES = 2e5
JOBS = [
    ring(name, f"h{n} h{n + 4}", size_bytes=SIZE_BYTES, steering="ports")
    for n, name in enumerate("abcd")
]


@pytest.fixture(scope="module")
def network():
    with open_routed_network(fat_tree()) as network:
        yield network


@contextmanager
def jobs_under(network, *flags):
    with (
        Daemon(network, *flags, name=f"daemon{time.monotonic_ns()}") as daemon,
        ExitStack() as stack,
    ):
        for job in JOBS:
            daemon.submit(job)
        for job in JOBS:
            stack.enter_context(training(network, job, daemon.address))
        yield daemon


def reported(state):
    """The flows on each link between switches."""
    hops = [
        hop
        for job in state.jobs
        for flow in job.flows
        for path in flow.paths
        for hop in zip(path.nodes[1:-2], path.nodes[2:-1], strict=True)
    ]
    return {hop: hops.count(hop) for hop in hops}


def carrying(network):
    before = network.sent_bytes()
    time.sleep(2)
    after, fabric = network.sent_bytes(), network.fabric
    return {
        (channel.src, channel.dst)
        for index, channel in enumerate(fabric.channels)
        if {channel.src, channel.dst} <= fabric.switches.keys()
        and after[index] - before[index] > SIZE_BYTES / 2
    }


def all_known(daemon):
    state = daemon.state()
    return state if state.observation.flows_known == 8 and state.observation.gains else None


def test_hosts_puts_flows_on_paths_of_their_own_and_follows_a_cut_link(network):
    with jobs_under(network, "--forwarding", "hosts") as daemon:
        wait_for(lambda: all(job.installed for job in daemon.state().jobs), "the paths", 60)
        state = wait_for(lambda: all_known(daemon), "the paths")
        assert reported(state) == dict.fromkeys(carrying(network), 1)
        assert not state.observation.collisions

        cut = tuple(state.jobs[0].flows[0].paths[0].nodes[2:4])
        network.cut(link := link_between(network, *cut))
        try:

            def is_right():
                state = all_known(daemon)
                return state and reported(state).keys() == carrying(network)

            network.await_routes()
            wait_for(is_right, "the new paths", 40)
            assert any("routing has changed" in alarm for alarm in daemon.state().alarms)
        finally:
            network.restore(link)
            network.await_routes()


def test_observe_names_the_links_that_flows_share(network):
    with jobs_under(network, "--forwarding", "observe", "--probes") as daemon:
        state = wait_for(lambda: all_known(daemon), "the paths", 60)
        assert reported(state).keys() == carrying(network)
        shared = {hop for hop, flows in reported(state).items() if flows > 1}
        assert {(each.src, each.dst) for each in state.observation.collisions} == shared
        assert not any(job.installed for job in state.jobs)
        printed = hocket("status", "--controller", daemon.address).stdout
        assert "8 flows known and 0 unknown" in printed
        assert "probed paths" in printed


BOTH_WAYS = """
import socket, sys, time
if sys.argv[1] == "listen":
    peer, _ = socket.create_server(("", 5000)).accept()
else:
    peer = socket.create_connection((sys.argv[1], 5000))
for _ in range(300):
    peer.sendall(bytes(20_000))
    peer.recv(20_000, socket.MSG_WAITALL)
    time.sleep(0.1)
"""


def test_an_unmodified_program_is_steered_in_both_directions_of_one_connection(network):
    with Daemon(network, "--forwarding", "hosts", "--probe-wait", "20s") as daemon:
        daemon.submit(JOBS[0])
        env = {"HOCKET_CONTROLLER": daemon.address, "HOCKET_JOB": "a"}
        run = [sys.executable, "-m", "hocket.cli", "run", "--steering", "ports", "--"]
        run += [sys.executable, "-c", BOTH_WAYS]
        programs = [network.spawn([*run, "listen"], "h0", log="listener", env=env)]
        wait_for(lambda: ":5000" in network.run(["ss", "-ltn"], "h0").stdout, "the listener", 60)
        address = network.fabric.hosts["h0"].address
        programs.append(network.spawn([*run, address], "h4", log="opener", env=env))
        try:
            wait_for(lambda: daemon.state().observation.flows_known == 2, "both paths", 60)
            assert daemon.job("a").installed
            assert reported(daemon.state()).keys() == carrying(network)
        finally:
            for program in programs:
                program.kill()

"""`observe` and `hosts` on FRR routers, judged by the bytes that the links carry."""

import sys
import time
from contextlib import ExitStack, contextmanager

import pytest

from hocket.emulation.network.daemon import Daemon
from hocket.emulation.network.routed import open_routed_network
from hocket.emulation.waiting import wait_for
from hocket.emulation.workloads.command import CommandJob
from hocket.emulation.workloads.ddp import SCRIPT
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
port, host = sys.argv[1:]
if host == "listen":
    peer, _ = socket.create_server(("", int(port))).accept()
else:
    peer = socket.create_connection((host, int(port)))
for _ in range(3000):
    peer.sendall(bytes(20_000))
    peer.recv(20_000, socket.MSG_WAITALL)
    time.sleep(0.1)
"""


@pytest.mark.parametrize("raw_sockets", [True, False])
def test_an_unmodified_program_is_steered_both_ways_and_outlives_a_cut(network, raw_sockets):
    flags = "--forwarding", "hosts", "--probe-wait", "20s"
    with Daemon(network, *flags, name=f"daemon-{raw_sockets}") as daemon, ExitStack() as stack:
        daemon.submit(JOBS[0])
        env = {"HOCKET_CONTROLLER": daemon.address, "HOCKET_JOB": "a"}
        run = [] if raw_sockets else ["setpriv", "--bounding-set", "-net_raw"]
        run += [sys.executable, "-m", "hocket.cli", "run", "--steering", "ports", "--"]
        run += [sys.executable, "-c", BOTH_WAYS, port := str(5000 + raw_sockets)]
        # Each kind of launch needs a relay of its own, since a relay keeps its first one's rights.
        stack.callback(wait_for, lambda: not relays(network), "the relays to leave", 60)
        stack.callback(network.spawn([*run, "listen"], "h0", log="listener", env=env).kill)
        wait_for(lambda: f":{port}" in network.run(["ss", "-ltn"], "h0").stdout, "the listener", 60)
        opener = network.spawn(
            [*run, network.fabric.hosts["h0"].address], "h4", log="opener", env=env
        )
        stack.callback(opener.kill)
        wait_for(lambda: daemon.state().observation.flows_known == 2, "both paths", 60)
        assert daemon.job("a").installed
        before = reported(daemon.state())
        assert before.keys() == carrying(network)

        network.cut(link := link_between(network, *max(before)))
        stack.callback(network.await_routes)
        stack.callback(network.restore, link)
        network.await_routes()

        def is_right():
            hops, counted = reported(daemon.state()).keys(), carrying(network)
            assert counted
            return hops == counted if raw_sockets else hops < counted

        wait_for(is_right, "the paths to be corrected, or else called unknown", 40)
        assert opener.poll() is None
        assert any("routing has changed" in alarm for alarm in daemon.state().alarms)


def relays(network):
    return [host for host in ("h0", "h4") if "@hocket" in network.run(["ss", "-xl"], host).stdout]


@pytest.mark.torch
def test_unmodified_ddp_jobs_with_nothing_declared_share_no_link(network):
    jobs = [ring(f"ddp{n}", f"h{n} h{n + 4} h{n + 8} h{n + 12}", steering="ports") for n in (0, 1)]
    command, before = (*SCRIPT, "--width", "200", "--steps", "4"), network.sent_bytes()
    with Daemon(network, "--forwarding", "hosts", name="ddp") as daemon, ExitStack() as stack:
        started = [
            stack.enter_context(CommandJob(network, job, command, daemon.address, number))
            for number, job in enumerate(jobs)
        ]
        wait_for(lambda: not any(each.is_running() for each in started), "the jobs to end", 300)
    sent = {out: count - before[out] for out, count in network.sent_bytes().items()}
    to_hosts = [
        sent[out] for out in sent if network.fabric.channels[out].dst in network.fabric.hosts
    ]
    assert max(to_hosts) > 500_000
    assert max(sent.values()) < 1.5 * max(to_hosts)

"""The lab on servers of several NICs, NICs with two ports, and storage hosts."""

import asyncio
from contextlib import closing

import pytest

from hocket.emulation.network.daemon import Daemon
from hocket.emulation.network.emulated import open_network
from hocket.emulation.trials.calibration import calibrate
from hocket.emulation.workloads.worker import Worker
from hocket.routing.flows import job_flows
from hocket.routing.predict import ideal_seconds
from hocket.topology.fabric import link_of, reverse
from hocket.traffic.job import Job
from hocket.traffic.profile import Block, Checkpoint, Collective, Compute, Join, Profile
from support.lab import leaf_spine, unreachable_pairs

pytestmark = pytest.mark.lab


def train(network, job, iterations):
    """Returns the worker, the bytes that each channel carried, and h0's open connections."""
    before = network.sent_bytes()
    with closing(Worker(network, job)) as worker:
        worker.connect()
        sockets = network.run(["ss", "--tcp", "--no-header"], "h0").stdout.splitlines()
        asyncio.run(worker.run(iterations))
    sent = {channel: count - before[channel] for channel, count in network.sent_bytes().items()}
    return worker, sent, len(sockets)


def test_workers_send_nccls_flows_and_play_every_kind_of_phase():
    fabric = leaf_spine(rails=2, storage_hosts=1)
    layer = (Collective("all_to_all", 2e5, wait=False), Compute(0.01), Join())
    phases = (
        Block(layer, repeat=3),
        Collective("all_reduce", 1e5, min_seconds=0.3),
        Block((Checkpoint(4e5),), every=2),
    )
    job = Job("moe", ("h0", "h1", "h2", "h3"), Profile(4, phases, "nccl", jitter=0), connections=3)
    with open_network(fabric) as network, Daemon(network, "--policy", "ecmp"):
        worker, sent, connections = train(network, job, iterations=2)

    flows = job_flows(fabric, job)
    # PXN keeps the all-to-all on the rails, so h0 meets only h2 and the storage host.
    assert {flow.dst for flow in flows if flow.src == "h0"} == {"h2", "storage0"}
    assert connections == 3 * 3
    for host in fabric.hosts:
        due_bytes = 2 * sum(size for flow, size in flows.items() if flow.dst == host)
        assert due_bytes < sent[reverse(fabric.outgoing[host][0])] < 1.05 * due_bytes
    assert worker.marks[-1] - worker.marks[0] > 0.9 * 2 * ideal_seconds(fabric, job)


@pytest.mark.alone
@pytest.mark.parametrize("wiring", ["dual_tor", pytest.param("dual_plane", marks=pytest.mark.slow)])
def test_a_nic_with_two_ports_uses_both(wiring):
    fabric = leaf_spine(hosts_per_leaf=2, spines=1, **{wiring: True})
    job = Job("ring", ("h0", "h2"), Profile(2, (Collective("all_reduce", 5e5),)), connections=16)
    first, second = fabric.outgoing["h0"]
    with open_network(fabric) as network:
        assert calibrate(network, fabric, fabric.hosts).free_share > 0.8
        with Daemon(network, "--policy", "ecmp"):
            network.cut(link_of(first))
            network.restore(link_of(first))
            assert unreachable_pairs(network) == []
            _, sent, _ = train(network, job, iterations=1)
    # All 16 connections hash alike once in 30,000 times.
    uplinks = (fabric.outgoing[fabric.channels[port].dst][-1] for port in (first, second))
    assert all(sent[uplink] > 5e5 / 16 for uplink in uplinks)

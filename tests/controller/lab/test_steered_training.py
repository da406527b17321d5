"""Unmodified PyTorch jobs, of which the controller is told nothing, steered by connection."""

import re
from collections import Counter
from itertools import pairwise

import pytest

from hocket.controller.forwarding.openflow.rules import Priority
from hocket.emulation.network.daemon import Daemon
from hocket.emulation.network.emulated import open_network
from support.steered_training import FABRIC, HOSTS, await_steered, losses, next_steps, training

pytestmark = [
    pytest.mark.lab,
    pytest.mark.shim,
    pytest.mark.torch,
    pytest.mark.alone,
    pytest.mark.slow,
]

STEPS = 5
# Gloo's all-reduce and reduce-scatter send to the rank before, and its all-gather to the next.
BETWEEN_SERVERS = {
    "ddp": {("h0", "h5"), ("h4", "h1")},
    "fsdp": {("h2", "h7"), ("h6", "h3"), ("h3", "h6"), ("h7", "h2")},
}


def pinned_bytes(network):
    """What the leaves' rules for single connections have counted, by the two TCP ports."""
    rule = re.compile(
        rf"n_bytes=(\d+).*priority={Priority.CONNECTION:d},.*tp_src=(\d+),tp_dst=(\d+)"
    )
    return Counter(
        {
            (leaf, int(source), int(destination)): int(size)
            for leaf in ("l0", "l1", "l2", "l3")
            for size, source, destination in rule.findall(network.ofctl(leaf, "dump-flows"))
        }
    )


def test_ddp_and_fsdp_get_links_of_their_own_and_learn_as_without_hocket(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with open_network(FABRIC) as network, Daemon(network) as daemon:
        with training(network, HOSTS) as jobs:
            next_steps(jobs, STEPS)
            plain_losses = {name: losses(jobs[name])[:STEPS] for name in jobs}
        with training(network, HOSTS, daemon.address) as jobs:
            await_steered(daemon, jobs)
            next_steps(jobs, 1)
            states = await_steered(daemon, jobs)
            sent_before, pinned_before = network.sent_bytes(), pinned_bytes(network)
            next_steps(jobs, STEPS)
            sent = Counter(network.sent_bytes()) - Counter(sent_before)
            pinned = pinned_bytes(network) - pinned_before
            assert not daemon.state().alarms
            assert {name: losses(jobs[name])[:STEPS] for name in jobs} == plain_losses

    for name, state in states.items():
        assert tuple(state.hosts) == HOSTS[name]
        assert {(flow.src, flow.dst) for flow in state.flows} == BETWEEN_SERVERS[name]
        assert len(set(plain_losses[name])) == STEPS

    paths = [path for state in states.values() for flow in state.flows for path in flow.paths]
    assert max(Counter(hop for path in paths for hop in pairwise(path.nodes)).values()) == 1
    planned = set()
    for path in paths:
        ports = [
            (path.nodes[1], each.source_port, each.destination_port) for each in path.connections
        ]
        assert sum(pinned[each] for each in ports) > STEPS * 5e5, (path, pinned)
        planned |= {FABRIC.channel_at(*hop) for hop in zip(path.nodes, path.ports, strict=False)}
    # Acknowledgements have no planned path.
    assert sum(sent[channel] for channel in planned) > 0.97 * sent.total()

"""A job of over 5,000 calls a step, from its ranks through the real controller to its routes."""

from contextlib import ExitStack

import pytest

from hocket.agent import Agent
from hocket.emulation.waiting import wait_for
from support.daemons import LocalDaemon
from support.fabrics import generated
from support.three_dimensional import Layout

pytestmark = pytest.mark.slow


def test_the_gradients_that_end_a_long_step_are_routed(tmp_path):
    layout = Layout(tensor=2, stages=2, replicas=2, layers=40, microbatches=16)
    fabric = generated("leaf-spine", leaves=8, spines=2, hosts_per_leaf=1)
    with LocalDaemon(tmp_path, fabric) as daemon, ExitStack() as agents:
        for rank in range(layout.ranks):
            options = {"job": "gpt", "ranks": layout.ranks, "controller": daemon.address}
            agent = agents.enter_context(Agent(rank=rank, address=f"h{rank}", **options))
            work = layout.work(rank)
            for _ in range(7):
                with agent.iteration():
                    for _, kind, size_bytes, group in work:
                        with agent.phase(kind, size_bytes, group):
                            pass
        flows = wait_for(lambda: daemon.job("gpt").flows, "its routes", 120)
    pairs = {(int(flow.src[1:]), int(flow.dst[1:])) for flow in flows}
    # A rank's peers in its tensor, data and pipeline groups differ from it in one bit each.
    assert pairs == {(rank, rank ^ bit) for rank in range(8) for bit in (1, 2, 4)}

import random
import time

import pytest

from hocket.emulation.network.daemon import Daemon
from hocket.emulation.network.emulated import open_network
from hocket.emulation.workloads.datagrams import Pattern, numbered_traffic
from support.jobs import ring
from support.lab import leaf_spine
from support.plugins import PLUGINS

pytestmark = [pytest.mark.lab, pytest.mark.alone, pytest.mark.slow]

# The real daemon, with a router that moves one flow whenever a second job comes or goes.
RESTLESS = """
import sys
from hocket.cli.main import main
from hocket.controller.pipeline import Pipeline

sys.path.append({plugins!r})
sys.argv += ["--policy", "restless"]
if {hasty}:
    Pipeline._patience_s = lambda *_: 0
main()
"""
BURSTS = Pattern(burst=80, period_s=0.17, size_bytes=1400)


@pytest.fixture(scope="module")
def network():
    # The uplinks are slower than the host, so a move in mid-burst overtakes a queue.
    with open_network(leaf_spine(link_rate=40e6, uplink_rate=20e6)) as network:
        yield network


def move(network, monkeypatch, times, hasty):
    spawn, script = network.spawn, RESTLESS.format(plugins=str(PLUGINS), hasty=hasty)
    daemon, rng = Daemon(network, name=f"hasty-{hasty}"), random.Random(0)
    with monkeypatch.context() as patch:
        patch.setattr(network, "spawn", lambda c, **k: spawn([c[0], "-c", script, *c[3:]], **k))
        daemon.start_and_connect()
    try:
        daemon.submit(ring("gpt", "h0 h2"))
        before = network.sent_bytes()
        with numbered_traffic(network, "h0", "h2", BURSTS) as tally:
            for _ in range(times // 2):
                time.sleep(rng.uniform(0, 0.05))
                daemon.submit(ring("other", "h1 h3"))
                time.sleep(rng.uniform(0, 0.05))
                daemon.finish("other")
                daemon.await_installed()
    finally:
        daemon.kill()
    after, fabric = network.sent_bytes(), network.fabric
    for spine in ("s0", "s1"):
        channel = 2 * fabric.links_between("l0", spine)[0]
        assert after[channel] - before[channel] > 0.2 * tally.sent * BURSTS.size_bytes
    return tally


def test_a_hundred_moves_lose_and_reorder_nothing(network, monkeypatch):
    tally = move(network, monkeypatch, 100, hasty=False)
    assert tally.sent >= 90 * BURSTS.burst
    assert (tally.lost, tally.reordered) == (0, 0)


def test_moves_that_do_not_wait_for_quiet_do_reorder(network, monkeypatch):
    tally = move(network, monkeypatch, 150, hasty=True)
    assert tally.lost == 0
    assert tally.reordered > 0

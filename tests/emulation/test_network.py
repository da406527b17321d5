import asyncio
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from hocket.emulation.errors import LabError
from hocket.emulation.network.daemon import Daemon
from hocket.emulation.network.emulated import open_network
from hocket.emulation.trials import lab, scaling
from hocket.emulation.trials.calibration import calibrate
from hocket.emulation.workloads.streams import Stream, dial_plainly
from hocket.simulation.document import load_scenario
from support.lab import EXAMPLES, RATE_BPS, fat_tree

pytestmark = [pytest.mark.lab, pytest.mark.alone]


@pytest.fixture(scope="module")
def network():
    with open_network(fat_tree()) as built:
        yield built


def test_ecmp_uses_every_core_evenly(network):
    fabric = network.fabric
    own_namespace = Path("/proc/thread-self/ns/net").readlink()
    with Daemon(network, "--policy", "ecmp"):
        before = network.sent_bytes()
        for index in range(16):
            ends = f"h{index}", f"h{(index + 4 * (1 + index % 3)) % 16}"
            with closing(Stream(network, *ends, partial(dial_plainly, connections=64))) as stream:
                asyncio.run(stream.carry(64 * 1000))
        after = network.sent_bytes()

    cores = [f"c{index}" for index in range(4)]
    sent = [sum(after[out] - before[out] for out in fabric.outgoing[core]) for core in cores]
    assert sum(sent) > 1024 * 1000
    # Over 1,024 connections, a fair share has a standard deviation of 0.014.
    assert [each / sum(sent) for each in sent] == pytest.approx([0.25] * 4, abs=0.065)
    assert Path("/proc/thread-self/ns/net").readlink() == own_namespace


def test_calibration_notices_flows_that_fall_short(network):
    network.set_rates({network.fabric.outgoing["h5"][0] // 2: RATE_BPS * 0.8})
    found = calibrate(network, network.fabric, network.fabric.hosts)
    assert not found.passed
    assert 0.6 < found.free_share < 0.82


@pytest.fixture
def beyond_any_machine(monkeypatch):
    monkeypatch.setattr(scaling, "TOTAL_RATE_BPS", 400e9)
    monkeypatch.setattr(scaling, "HIGHEST_RATE_BPS", 100e9)
    return load_scenario(EXAMPLES / "pacing.yaml")


def test_the_rate_is_lowered_until_calibration_passes(beyond_any_machine, monkeypatch):
    monkeypatch.setattr(lab, "_RATE_STEPS", (1, 1e-4, 1e-4))
    with lab.open_lab(beyond_any_machine) as opened:
        assert opened.rate_bps == pytest.approx(10e6)
        assert 0.9 <= opened.calibration.worst_share < 1.05


def test_a_machine_that_cannot_measure_says_so(beyond_any_machine, monkeypatch):
    monkeypatch.setattr(lab, "_RATE_STEPS", (1,))
    with pytest.raises(LabError, match="even at 100 Gbps"), lab.open_lab(beyond_any_machine):
        pass

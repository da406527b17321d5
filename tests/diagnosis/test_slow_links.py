import numpy as np
import pytest

from hocket.diagnosis.slow_links import slow_links
from hocket.topology.paths import Paths
from support.fabrics import generated

FABRIC = generated("leaf-spine", leaves=2, spines=1, hosts_per_leaf=1, link_rate="100Gbps")
(PATH,) = Paths(FABRIC).between("h0", "h1")
TIMES_S = np.arange(0, 3, 0.015)


def burst(gbps, gigabits=20.0):
    return np.clip((TIMES_S - 0.2) * gbps, 0, gigabits) * 1e9 / 8


def found(*columns):
    return slow_links(FABRIC, [PATH], PATH, TIMES_S, np.column_stack(columns))


def test_the_first_link_that_falls_behind_is_the_slow_one():
    held_back = np.minimum(burst(100), burst(25) + 5e8)
    for before in (burst(100), held_back):
        assert found(before, before, burst(25), burst(25)) == {PATH[2] // 2: pytest.approx(25e9)}


def test_a_slow_sender_a_fan_out_and_silence_blame_no_link():
    assert found(*[burst(25)] * 4) == {}
    assert found(burst(100, 80), *[burst(25)] * 3) == {}
    assert found(*[burst(0)] * 4) == {}

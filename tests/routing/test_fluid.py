"""The fluid model, on cases that can be worked out by hand."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hocket.routing.fluid.links import Usage
from hocket.routing.fluid.run import FluidRun
from hocket.routing.plan import Flow, PathShare, Plan, Slot
from hocket.routing.predict import ideal_seconds, predict_seconds
from hocket.routing.problem import Problem
from hocket.routing.router import RoutingOptions, route
from hocket.topology.paths import Paths
from hocket.traffic.profile import Block, Collective, Compute, Join
from support.routing import RATE_BPS, SECOND, fat_tree, job, leaf_spine, sender, sends


def send(seconds, **options):
    return Collective("send", seconds * SECOND, **options)


@pytest.mark.parametrize(
    ("hosts", "phases", "seconds"),
    [
        ((0, 4, 8, 12), [Compute(0.3), Collective("all_reduce", SECOND)], 1.8),
        ((0, 4, 8, 12), [Collective("all_to_all", SECOND)], 0.75),
        ((0, 4, 8), [sends(1, (0, 2), (1, 2))], 2),
        ((0, 0, 4, 4), [Collective("all_to_all", SECOND)], 1),
        ((0, 0), [Compute(0.3), sends(9)], 0.3),
        ((0, 4), [sends(1, wait=False), Compute(3)], 3),
        ((0, 4), [Compute(1), sends(3, wait=False), Compute(1)], 4),
        ((0, 4), [sends(1, wait=False), sends(1), Compute(1)], 3),
        ((0, 4), [sends(2, wait=False), sends(1, (1, 0)), Compute(0.5)], 2),
        ((0, 4), [], 0),
        ((0, 4), [send(1, min_seconds=3), send(2, min_seconds=1)], 5),
        ((0, 4), [send(1, min_seconds=3, wait=False), Compute(2)], 3),
        ((0, 0), [send(9, min_seconds=3, wait=False), Compute(1), Join(), Compute(1)], 4),
        ((0, 4), [sends(3, wait=False), Compute(1), Join(), Compute(1)], 4),
        ((0, 4), [Block((sends(2, wait=False), Compute(1)), repeat=3)], 6),
        ((0, 4), [Block((sends(2, wait=False), Compute(1), Join(), sends(1)), repeat=3)], 9),
        ((0, 4), [Compute(1), Block((sends(500),), every=1000)], 1.5),
        ((0, 4), [Block((sends(501, wait=False),), every=1000), Compute(1)], 1.5),
        ((0, 4), [sends(2, wait=False), Block((Join(),), every=4), Compute(3)], 3.5),
        ((0, 4), [*(Block((sends(2, wait=False),), every=n) for n in (2, 3)), Compute(1)], 2),
    ],
)
def test_ideal_time(hosts, phases, seconds):
    fabric, alone = fat_tree(4), job("a", hosts, *phases, jitter=0)
    assert ideal_seconds(fabric, alone) == pytest.approx(seconds)
    plan = route(fabric, [alone], RoutingOptions("least-loaded"))
    assert predict_seconds(fabric, [alone], plan)["a"] == pytest.approx(seconds, rel=2e-3)


def test_traffic_within_a_server_takes_no_time():
    assert ideal_seconds(leaf_spine(2, 1, 2, rails=2), sender("a", 0, 1)) == 0.5


def test_a_phase_ends_with_its_slowest_flow():
    both = job("a", (0, 1, 2, 3), Compute(1), sends(1, (0, 2), (1, 3), (2, 0)), jitter=0)
    assert predict_seconds(leaf_spine(2, 1, 2), [both], Plan()) == pytest.approx({"a": 3})


def test_a_flow_held_back_elsewhere_leaves_its_share_to_others():
    fabric = leaf_spine(2, 1, 2)
    fabric = fabric.with_rates({fabric.links_between("h0", "l0")[0]: RATE_BPS / 4})
    jobs = [job("slow", (0, 2), sends(1)), job("fast", (1, 3), sends(3))]
    assert predict_seconds(fabric, jobs, Plan()) == pytest.approx({"slow": 4, "fast": 4}, rel=2e-3)


def test_a_split_flow_is_held_to_its_most_loaded_path():
    fabric = leaf_spine(2, 2, 1, uplink_rate=RATE_BPS / 2)
    first, second = Paths(fabric).between("h0", "h1")
    plan = Plan({Flow("a", "h0", "h1"): (PathShare(first, 0.75), PathShare(second, 0.25))})
    assert predict_seconds(fabric, [job("a", (0, 1), sends(1))], plan) == pytest.approx({"a": 1.5})


def test_slots_hold_jobs_apart_and_a_late_job_starts_at_once():
    fabric, jobs = leaf_spine(2, 1, 2), [sender("a", 0, 2, jitter=0), sender("b", 1, 3, jitter=0)]

    def seconds(period_s, offset_s):
        pacing = {"a": Slot(period_s, 0.0), "b": Slot(period_s, offset_s)}
        return predict_seconds(fabric, jobs, Plan({}, pacing))["b"]

    assert seconds(1.1, 0.55) == pytest.approx(1.1)
    assert seconds(1.1, 0.0) == pytest.approx(1.5)


def test_a_job_that_is_cut_off_never_ends_and_the_others_run():
    fabric = leaf_spine(2, 1, 2)
    fabric = fabric.with_down(fabric.links_between("h0", "l0"))
    jobs = [sender("cut", 0, 2), sender("whole", 1, 3), job("idle", (1,))]
    expected = {"cut": math.inf, "whole": 1, "idle": 0}
    assert predict_seconds(fabric, jobs, Plan()) == pytest.approx(expected, rel=0.01)


def test_jobs_of_very_different_speeds_slow_each_other():
    jobs = [sender("quick", 0, 2, 1e-6, 1e-6), sender("slow", 1, 3, 1e4, 1e4)]
    seconds = predict_seconds(leaf_spine(2, 1, 2), jobs, Plan())
    # Each sends for half of its time, and then meets the other half of the time.
    assert seconds == pytest.approx({"slow": 2.5e4, "quick": 2.5e-6}, rel=0.02)


@given(
    st.lists(
        st.dictionaries(st.integers(0, 5), st.sampled_from([0.25, 1.0]), min_size=1),
        min_size=1,
        max_size=8,
    ),
    st.lists(st.sampled_from([1.0, 2.0, 7.0]), min_size=6, max_size=6),
    st.floats(0.1, 6),
)
def test_rates_stay_max_min_fair_as_transfers_come_and_go(shares, capacities, until_s):
    jobs = [sender(f"j{i}", 0, 1, 0.1 + i / 7, 0.3 + i / 5) for i in range(len(shares))]
    workload = Problem(leaf_spine(2, 1, 1), jobs).workload
    rows = [(pair, link, share) for pair, of in enumerate(shares) for link, share in of.items()]
    usage, capacity = Usage(*map(np.array, zip(*rows, strict=True))), SECOND * np.array(capacities)
    run = FluidRun(workload, workload.links(usage, capacity), seed=0)
    for index in range(len(jobs)):
        run.start(index, 0.0)
    run.advance(until_s)

    rate = run.shares.rate
    load = np.bincount(usage.channel, usage.share * rate[usage.pair], 6)
    assert (load <= capacity * (1 + 1e-6)).all()
    fastest = np.zeros(6)
    np.maximum.at(fastest, usage.channel, rate[usage.pair])
    for pair in np.flatnonzero(run.shares.left > 0):
        full = [link for link in shares[pair] if load[link] > capacity[link] * (1 - 2e-3)]
        assert any(rate[pair] > fastest[link] * (1 - 2e-3) for link in full)

import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hocket.formats.errors import InputError
from hocket.routing.baselines.bound import lower_bound
from hocket.routing.baselines.spray import sprayed
from hocket.routing.problem import Problem
from hocket.routing.temporal.colouring import colour_edges
from hocket.traffic.profile import Collective, Compute
from support.routing import (
    RATE_BPS,
    SECOND,
    checked_route,
    fat_tree,
    job,
    leaf_spine,
    mean_slowdown,
    sender,
    sends,
    slowdowns,
)


def everyone(fabric):
    return [job("all", range(len(fabric.hosts)), Collective("all_to_all", SECOND))]


def test_ecmp_uses_every_core_evenly_and_differently_for_each_seed():
    fabric = fat_tree(4, hosts_per_edge=8)
    plans = [checked_route(fabric, everyone(fabric), policy="ecmp", seed=seed) for seed in (0, 1)]
    paths = [ways[0].path for ways in plans[0].routes.values()]
    cores = Counter(fabric.nodes_of(path)[3] for path in paths if len(path) == 6)
    assert list(cores.values()) == pytest.approx([cores.total() / 4] * 4, rel=0.1)
    assert plans[0] != plans[1]


def test_more_connections_help_ecmp():
    fabric = fat_tree(4)
    jobs = [sender(f"j{i}", i, (i + 5) % 16, 0.3 + i / 40) for i in range(16)]
    one, four = (mean_slowdown(fabric, jobs, policy="ecmp", max_paths=n) for n in (1, 4))
    assert four < one - 0.05


def test_least_loaded_weighs_links_by_their_rates():
    fabric = leaf_spine(2, 2, 4)
    fast = [fabric.links_between(leaf, "s1")[0] for leaf in ("l0", "l1")]
    fabric = fabric.with_rates(dict.fromkeys(fast, 3 * RATE_BPS))
    plan = checked_route(
        fabric, [sender(f"j{i}", i, 4 + i) for i in range(4)], policy="least-loaded"
    )
    spines = Counter(fabric.nodes_of(ways[0].path)[2] for ways in plan.routes.values())
    assert spines == {"s0": 1, "s1": 3}


def test_crux_lets_the_most_intense_job_choose_first():
    fabric = leaf_spine(2, 2, 2)
    fabric = fabric.with_rates({fabric.links_between("l0", "s0")[0]: 0.9 * RATE_BPS})
    jobs = [sender("intense", 0, 2, 0.7, 0.3), sender("chatty", 1, 3, 0.3, 0.7)]
    for policy, first in (("crux", "intense"), ("least-loaded", "chatty")):
        found = slowdowns(fabric, jobs, checked_route(fabric, jobs, policy=policy))
        assert min(found, key=found.get) == first


def test_cassini_shifts_jobs_on_least_loaded_routes():
    fabric, jobs = leaf_spine(2, 1, 2), [sender("a", 0, 2, 0.6, 0.4), sender("b", 1, 3, 0.6, 0.4)]
    plan = checked_route(fabric, jobs, policy="cassini")
    assert plan.routes == checked_route(fabric, jobs, policy="least-loaded").routes
    assert mean_slowdown(fabric, jobs, plan) < 1.04


def test_spraying_gives_each_path_the_same_share():
    fabric = fat_tree(4, missing=[["a0-0", "c0"]])
    usage = sprayed(Problem(fabric, [sender("a", 0, 4)]))
    # Of the links that carry one share, one stands for all. The other two rows are host links.
    assert sorted(usage.share) == pytest.approx([1 / 3, 2 / 3, 1, 1])
    into = {fabric.channels[channel].dst for channel in usage.channel[usage.share == 2 / 3]}
    assert into <= {"a0-1", "e1-0"}
    assert len(into) == 1


@pytest.mark.parametrize("seed", range(4))
def test_temporal_is_near_the_optimum_which_is_above_the_bound(seed):
    fabric, rng = leaf_spine(3, 2, 3), random.Random(seed)
    hosts = rng.sample(range(9), 9)
    ring = Collective("all_gather", SECOND)
    jobs = [job(f"j{i}", hosts[i::3], Compute(rng.uniform(0.2, 1)), ring) for i in range(3)]
    optimum = mean_slowdown(fabric, jobs, policy="optimal")
    assert lower_bound(fabric, jobs) - 0.005 <= optimum
    assert mean_slowdown(fabric, jobs) == pytest.approx(optimum, abs=0.01)
    assert optimum <= mean_slowdown(fabric, jobs, policy="least-loaded") + 0.005


def test_the_optimum_of_a_large_case_is_refused():
    with pytest.raises(InputError, match="over 4,096"):
        checked_route(fat_tree(4), everyone(fat_tree(4)), policy="optimal")


def test_the_bound_is_met_where_a_cut_is_the_only_limit():
    fabric = leaf_spine(2, 1, 3)
    alone = [job("a", range(6), Compute(1), sends(1, (0, 3), (1, 4), (2, 5)))]
    assert lower_bound(fabric, alone) == pytest.approx(2)
    together = [job(f"j{i}", (i, 3 + i), sends(1)) for i in range(3)]
    assert lower_bound(fabric, together) == pytest.approx(3, rel=1e-3)
    assert mean_slowdown(fabric, together) == pytest.approx(3, rel=0.01)


@given(st.integers(1, 5), st.integers(1, 12), st.integers(0, 2**32))
def test_k_colours_suffice_for_degree_k(colours, vertices, seed):
    rng = np.random.default_rng(seed)
    left, right = (rng.permutation(colours * vertices) % vertices for _ in range(2))
    edges = [(("left", a), ("right", b), colours) for a, b in zip(left, right, strict=True)]
    found = colour_edges(edges)
    assert set(found) == set(range(colours))
    ends = {(end, colour) for edge, colour in zip(edges, found, strict=True) for end in edge[:2]}
    assert len(ends) == 2 * len(edges)

"""What routing in time gains, lever by lever."""

import random

import pytest

from hocket.routing.plan import Flow
from hocket.routing.router import left_out
from hocket.traffic.profile import Block, Collective, Compute, Join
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

IDEAL = pytest.approx(1, abs=0.005)


def test_phases_that_take_turns_share_a_link():
    fabric = leaf_spine(2, 2, 3)
    turns = job("turns", (0, 1, 3, 4), sends(0.45, (0, 2)), sends(0.45, (1, 3)), Compute(0.1))
    jobs = [turns, sender("other", 2, 5, 0.8, 0.5)]
    assert mean_slowdown(fabric, jobs) == IDEAL
    assert mean_slowdown(fabric, jobs, policy="least-loaded") > 1.1


def test_phases_that_overlap_do_not():
    phases = (sends(1, (0, 2), wait=False), sends(1, (1, 3)))
    jobs = [job("both", (0, 1, 3, 4), *phases), sender("rare", 2, 5, 9, 0.1)]
    assert mean_slowdown(leaf_spine(2, 2, 3), jobs) < 1.02


def test_traffic_that_compute_hides_takes_the_collision():
    hidden = job("hidden", (0, 3), sends(0.45, wait=False), Compute(1))
    also = job("also", (1, 4), sends(0.5, wait=False), Compute(1.1))
    jobs = [hidden, also, sender("exposed", 2, 5, 0.7, 0.2)]
    assert mean_slowdown(leaf_spine(2, 2, 3), jobs) == IDEAL


@pytest.mark.parametrize("favoured", range(3))
def test_the_heaviest_job_gets_the_free_link(favoured):
    fabric = leaf_spine(2, 2, 3)
    jobs = [
        sender(f"j{i}", i, 3 + i, 0.5 + i / 20, weight=8.0 if i == favoured else None)
        for i in range(3)
    ]
    assert slowdowns(fabric, jobs, checked_route(fabric, jobs))[f"j{favoured}"] == IDEAL


@pytest.mark.parametrize(
    "fabric",
    [
        fat_tree(8),
        fat_tree(16),
        leaf_spine(24, 12, 12),
        leaf_spine(12, 4, 8, parallel_links=2),
        leaf_spine(24, 4, 8, uplink_rate=2 * RATE_BPS),
    ],
    ids=["k=8", "k=16", "leaf-spine", "parallel", "fast uplinks"],
)
def test_permutations_on_a_full_fabric_never_collide(fabric):
    hosts, rng = range(len(fabric.hosts)), random.Random(1)
    shuffle = sends(1, *enumerate(rng.sample(hosts, len(hosts))))
    jobs = [job("shuffle", hosts, shuffle, jitter=0)]
    assert mean_slowdown(fabric, jobs) == pytest.approx(1)
    assert mean_slowdown(fabric, jobs, policy="least-loaded") > 1.2


def test_a_job_with_hundreds_of_different_phases_is_routed_well():
    rng = random.Random(1)
    phases = [sends(0.01, (rng.randrange(8), rng.randrange(8, 16)), (16, 17)) for _ in range(300)]
    jobs = [job("many", (*range(8), *range(9, 17), 8, 17), *phases)]
    assert mean_slowdown(leaf_spine(2, 2, 9), jobs) == IDEAL


def test_flows_that_could_go_anywhere_are_scattered():
    fabric = fat_tree(8)
    plan = checked_route(fabric, [sender(f"j{i}", 16 * i, (16 * i + 17) % 128) for i in range(8)])
    assert len({fabric.nodes_of(ways[0].path)[3] for ways in plan.routes.values()}) > 4


def test_shares_follow_unequal_capacity():
    fabric = leaf_spine(2, 2, 1)
    rates = {"s0": RATE_BPS * 0.75, "s1": RATE_BPS * 0.25}
    fabric = fabric.with_rates({fabric.links_between("l0", s)[0]: r for s, r in rates.items()})
    (ways,) = checked_route(fabric, [sender("a", 0, 1)], max_paths=4).routes.values()
    assert {fabric.nodes_of(path)[2]: share for path, share in ways} == {"s0": 0.75, "s1": 0.25}


@pytest.mark.parametrize(
    ("steering", "connections", "paths"),
    [("ports", None, 3), ("ports", 2, 2), ("port-ranges", None, 3), ("address", 1, 1)],
)
def test_a_pair_is_split_only_as_its_steering_allows(steering, connections, paths):
    fabric = leaf_spine(2, 3, 1, uplink_rate=RATE_BPS / 3)
    (ways,) = checked_route(
        fabric, [sender("a", 0, 1, steering=steering, connections=connections)], max_paths=4
    ).routes.values()
    assert len(ways) == paths


def test_a_pair_is_not_split_for_nothing():
    jobs = [sender("a", 0, 2), sender("b", 1, 3)]
    plan = checked_route(leaf_spine(2, 4, 2), jobs, max_paths=4)
    assert [len(ways) for ways in plan.routes.values()] == [1, 1]


def test_pacing_interleaves_periods_in_simple_ratios():
    fabric = leaf_spine(2, 1, 2)
    jobs = [sender("short", 0, 2, 0.6, 0.4), sender("long", 1, 3, 1.45, 0.5)]
    plan = checked_route(fabric, jobs, pace=True)
    assert plan.pacing["long"].period_s == pytest.approx(2 * plan.pacing["short"].period_s)
    # The slack grows in steps of 0.5% and rests on three runs, so their luck moves it a few steps.
    assert mean_slowdown(fabric, jobs, plan) < min(1.05, mean_slowdown(fabric, jobs) - 0.02)


def test_routes_and_slots_are_chosen_together():
    fabric = leaf_spine(2, 2, 4)
    jobs = [sender(f"j{i}", i, 4 + i, 0.58, 0.42) for i in range(4)]
    assert mean_slowdown(fabric, jobs, pace=True) < 1.04
    assert mean_slowdown(fabric, jobs) > 1.1


@pytest.mark.parametrize(
    ("spines", "other"),
    [
        (2, sender("no collision", 1, 3, 0.6, 0.4)),
        (1, sender("cannot", 1, 3, 0.6, 0.4, can_pace=False)),
        (1, sender("awkward period", 1, 3, 1.12, 0.03)),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_jobs_are_paced_only_where_that_wins(spines, other):
    jobs = [sender("a", 0, 2, 0.6, 0.4), other]
    assert checked_route(leaf_spine(2, spines, 2), jobs, pace=True).pacing == {}


def test_a_tight_budget_goes_to_the_heaviest_flows():
    jobs = [sender(f"j{i}", i, 3 + i, 1, send_s) for i, send_s in enumerate((0.5, 0.01, 0.7))]
    plan = checked_route(leaf_spine(2, 4, 3), jobs, rule_budget=2)
    assert left_out(plan) == ([], [Flow("j1", "h1", "h4")])


def test_jobs_that_choose_their_ports_take_no_budget():
    jobs = [sender("ports", 0, 2), sender("address", 1, 3, steering="address")]
    plan = checked_route(leaf_spine(2, 2, 2), jobs, rule_budget=0, max_paths=2)
    assert [flow.job for flow in plan.routes] == ["ports"]


def test_a_budget_steers_flows_away_from_full_switches():
    fabric = fat_tree(4)
    jobs = [job("a", range(0, 16), Collective("send", SECOND, ((0, 4), (2, 8), (1, 12), (3, 6))))]
    assert len(checked_route(fabric, jobs, rule_budget=2).routes) == 4


def test_collectives_that_share_a_floor_count_at_their_joint_rate():
    hidden = Collective("send", 0.45 * SECOND, wait=False, min_seconds=1.0)
    layer = Block((hidden, hidden, Compute(1.0), Join()), repeat=3)
    fabric = leaf_spine(2, 8, 8)
    jobs = [job(f"j{i}", (i, 8 + i), layer, Compute(i / 50)) for i in range(8)]
    assert mean_slowdown(fabric, jobs) == pytest.approx(1, abs=0.02)


def test_a_checkpoint_now_and_then_counts_for_less_than_traffic_in_every_iteration():
    rare = job("rare", (0, 3), Compute(1), Block((sends(2),), every=50))
    jobs = [rare, sender("a", 1, 4), sender("b", 2, 5, 0.4)]
    routes = checked_route(leaf_spine(2, 2, 3), jobs).routes
    spine = {flow.job: ways[0].path[1] for flow, ways in routes.items()}
    assert spine["a"] != spine["b"]

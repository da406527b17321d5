"""Routes hold still, and move when that pays."""

import random
from itertools import permutations

import pytest

from hocket.routing.table import table_of
from hocket.routing.temporal import policy
from hocket.simulation.loading import load_placed
from hocket.traffic.profile import Collective, Compute
from support.routing import (
    SECOND,
    as_stored,
    checked_route,
    fat_tree,
    job,
    leaf_spine,
    mean_slowdown,
    moved,
    sender,
    sends,
)


@pytest.fixture(scope="module", params=[(4, 4), (12, 16)], ids=["small", "large"])
def cluster(request):
    k, size = request.param
    fabric, rng = fat_tree(k, hosts_per_edge=k), random.Random(1)
    hosts = rng.sample(range(len(fabric.hosts)), len(fabric.hosts))
    ring = Collective("all_reduce", 0.2 * SECOND)
    jobs = [
        job(f"j{at}", hosts[at : at + size], Compute(rng.uniform(0.4, 1.2)), ring)
        for at in range(0, len(hosts), size)
    ]
    return fabric, jobs, checked_route(fabric, jobs)


def test_nothing_changed_moves_nothing(cluster):
    fabric, jobs, plan = cluster
    assert checked_route(fabric, jobs, plan) is plan
    assert checked_route(fabric, jobs, as_stored(plan)) == plan


@pytest.mark.parametrize("restore", [as_stored, lambda plan: plan], ids=["stored", "live"])
def test_a_failure_moves_its_own_flows_and_few_others(cluster, restore):
    fabric, jobs, plan = cluster
    link = next(ways[0].path[2] for ways in plan.routes.values() if len(ways[0].path) == 6) // 2
    hit = {flow for flow, ways in plan.routes.items() if link in [c // 2 for c in ways[0].path]}
    changed = moved(plan, checked_route(fabric.with_down([link]), jobs, restore(plan)))
    assert hit <= changed
    assert len(changed - hit) <= len(plan.routes) / 4


def test_a_newcomer_moves_few_flows_and_does_about_as_well(cluster):
    fabric, jobs, afresh = cluster
    before = checked_route(fabric, jobs[1:], afresh)
    after = checked_route(fabric, jobs, before)
    assert len(moved(before, after)) <= len(before.routes) / 4
    assert mean_slowdown(fabric, jobs, after) < 1.03 * mean_slowdown(fabric, jobs, afresh)


def test_a_bad_plan_is_improved(cluster):
    fabric, jobs, _ = cluster
    hashed = checked_route(fabric, jobs, policy="ecmp")
    better = checked_route(fabric, jobs, as_stored(hashed))
    assert mean_slowdown(fabric, jobs, better) < mean_slowdown(fabric, jobs, hashed) - 0.05


@pytest.mark.parametrize(("send_s", "moves"), [(0.02, 0), (0.5, 1)])
def test_a_repaired_link_is_used_again_only_for_a_real_gain(send_s, moves):
    fabric = leaf_spine(2, 2, 2)
    jobs = [sender("a", 0, 2, 0.5, send_s), sender("b", 1, 3, 0.7, send_s)]
    crowded = checked_route(fabric.with_down(fabric.links_between("l0", "s1")), jobs)
    assert len(moved(crowded, checked_route(fabric, jobs, crowded))) == moves


def test_earlier_jobs_make_room_in_any_order_of_arrival():
    fabric = leaf_spine(2, 3, 6)
    jobs = [
        job(f"j{i}", (i, 3 + i, 6 + i, 9 + i), sends(0.4, (0, 2)), sends(0.4 + i / 9, (1, 3)))
        for i in range(3)
    ]
    for order in permutations(jobs):
        plan = None
        for count in (1, 2, 3):
            plan = checked_route(fabric, order[:count], plan)
        assert mean_slowdown(fabric, jobs, plan) == pytest.approx(1, abs=0.005)


def test_the_demos_jobs_are_routed_as_well_one_by_one_as_together(pytestconfig):
    demo = load_placed(pytestconfig.rootpath / "examples/demo.yaml")
    for order in permutations(demo.jobs):
        plan = None
        for count in (1, 2, 3):
            plan = checked_route(demo.fabric, order[:count], plan)
        assert mean_slowdown(demo.fabric, demo.jobs, plan) == pytest.approx(1, abs=0.005)


def test_slots_come_with_a_neighbour_stay_and_go_with_it():
    fabric, a, b = leaf_spine(2, 1, 2), sender("a", 0, 2, 0.6, 0.4), sender("b", 1, 3, 0.6, 0.4)
    together = checked_route(fabric, [a, b], checked_route(fabric, [a], pace=True), pace=True)
    assert together.pacing.keys() == {"a", "b"}
    bystander = sender("c", 2, 3, 0.9, 0.001)
    assert checked_route(fabric, [a, b, bystander], together, pace=True).pacing == together.pacing
    assert checked_route(fabric, [a], together, pace=True).pacing == {}


@pytest.mark.parametrize("seed", range(3))
def test_a_job_that_meets_no_other_stays_while_a_crowd_is_planned_afresh(seed):
    fabric, rng = fat_tree(4), random.Random(seed)
    phases = Compute(0.2), Collective("all_reduce", 0.04 * SECOND)
    jobs = [job("z", [0, 15], *phases)]
    plan = checked_route(fabric, jobs)
    for number in range(14):
        jobs.append(job(f"j{number}", [rng.randrange(4, 8), rng.randrange(8, 12)], *phases))
        old, plan = plan, checked_route(fabric, jobs, plan)
        assert not [flow for flow in moved(old, plan) if flow.job == "z"]


@pytest.mark.parametrize("way", ["openflow", "bgp"])
def test_a_very_large_plan_is_repaired_without_testing_the_rest_again(monkeypatch, way):
    fabric, phases = leaf_spine(24, 26, 24), (Compute(0.1), Collective("all_reduce", 4e8))
    rings = [job(f"j{first}", range(first, 576, 24), *phases) for first in range(24)]
    before = checked_route(fabric, rings, forwarding=way)
    flow, (on_it,) = next(iter(before.routes.items()))
    link = on_it.path[1] // 2
    crossing = {f for f, (part,) in before.routes.items() if link in {c // 2 for c in part.path}}
    monkeypatch.setattr(policy, "_MOST_PAIRS_TO_TEST_AGAIN", 500)
    monkeypatch.setattr(policy, "_settled", None)
    for damaged in (fabric.with_down([link]), fabric.with_rates({link: 1e6})):
        after = checked_route(damaged, rings, before, forwarding=way)
        assert flow in moved(before, after) == crossing
        assert table_of(after).problem.models == table_of(before).problem.models

"""Queue pairs: how they are hashed and split, and when hashing is left to do the routing."""

import tracemalloc
from dataclasses import replace

import pytest

from hocket.routing.demand import demand_of
from hocket.routing.evaluator import PlanEvaluator
from hocket.routing.granularity import too_fine
from hocket.routing.plan import Plan
from hocket.routing.router import RoutingOptions, left_out, plan_notes, route
from hocket.routing.validate import plan_faults
from hocket.topology.paths import layout_of
from hocket.traffic.profile import Collective, Compute
from support.routing import (
    SECOND,
    as_stored,
    checked_route,
    job,
    leaf_spine,
    mean_slowdown,
    sender,
    sends,
)


def shares(plan):
    return [[way.share for way in route] for route in plan.routes.values()]


def across(count, leaf_size, **keys):
    """A job in which `count` hosts of the first leaf send to as many of the second."""
    hosts = [*range(count), *range(leaf_size, leaf_size + count)]
    return job("a", hosts, Compute(0.2), sends(1, *((i, count + i) for i in range(count))), **keys)


@pytest.mark.parametrize("steering", ["ports", "port-ranges", "address"])
@pytest.mark.parametrize(
    ("connections", "max_paths", "hashed"), [(None, 3, 3), (4, 1, 4), (1, 4, 1)]
)
def test_ecmp_hashes_each_queue_pair(steering, connections, max_paths, hashed):
    fabric, jobs = leaf_spine(2, 32, 8), [across(8, 8, steering=steering, connections=connections)]
    plan = checked_route(fabric, jobs, policy="ecmp", max_paths=max_paths)
    assert max(map(len, shares(plan))) == hashed
    assert min(map(min, shares(plan))) == pytest.approx(1 / hashed)
    assert checked_route(fabric, jobs, as_stored(plan), policy="ecmp", max_paths=max_paths) == plan


def test_the_pairs_that_a_plan_leaves_out_are_hashed_by_queue_pair():
    fabric = leaf_spine(2, 4, 4)
    one, many = (mean_slowdown(fabric, [across(4, 4, connections=n)], Plan()) for n in (1, 16))
    assert many < 1.35 < 1.6 < one


@pytest.mark.parametrize("policy", ["temporal", "least-loaded"])
def test_a_pair_is_split_in_whole_connections(policy):
    fabric, jobs = leaf_spine(2, 3, 2), [across(2, 2, connections=3)]
    fabric = fabric.with_rates({link: 6e9 for link in fabric.links_above(["h0"]) if link > 3})
    plan = checked_route(fabric, jobs, policy=policy, max_paths=2)
    assert [sorted(each) for each in shares(plan)] == [pytest.approx([1 / 3, 2 / 3])] * 2
    halves = Plan({f: tuple(w._replace(share=0.5) for w in r) for f, r in plan.routes.items()})
    assert "cannot give" in plan_faults(fabric, jobs, RoutingOptions(max_paths=2), halves)[0]


@pytest.mark.parametrize("is_small", [True, False])
@pytest.mark.parametrize(("steering", "max_paths"), [("address", 4), ("ports", 1)])
def test_queue_pairs_are_pinned_together_only_where_that_beats_hashing(
    monkeypatch, is_small, steering, max_paths
):
    monkeypatch.setattr(PlanEvaluator, "is_cheap", is_small)
    jobs = [across(5, 5, steering=steering, connections=16)]

    def routed(spines):
        fabric = leaf_spine(2, spines, 5)
        plan = checked_route(fabric, jobs, max_paths=max_paths)
        assert checked_route(fabric, jobs, as_stored(plan), max_paths=max_paths) == plan
        return plan

    # Five flows pinned to four links leave one link with two, which hashing seldom does.
    assert "better hashed than on one path" in plan_notes(routed(4))["a"]
    assert len(left_out(routed(4))[1]) == 5
    assert plan_notes(routed(5)) == {}


def test_a_hashed_job_is_pinned_once_there_is_room():
    whole, jobs = leaf_spine(2, 5, 5), [across(5, 5, steering="address", connections=16)]
    damaged = whole.with_down(whole.links_between("l0", "s0"))
    plan = checked_route(whole, [*jobs, sender("b", 5, 0)])
    assert len(plan.routes) == 6
    plan = checked_route(damaged, [*jobs, sender("b", 5, 0)], plan)
    assert [flow.job for flow in plan.routes] == ["b"]
    assert len(checked_route(whole, [*jobs, sender("b", 5, 0)], plan).routes) == 6


def test_a_note_names_the_rule_budget():
    plan = checked_route(leaf_spine(2, 4, 4), [across(4, 4)], rule_budget=3)
    assert "1 of its pairs left to hashing, within a budget of 3" in plan_notes(plan)["a"]


def test_traffic_too_fine_to_pin_costs_nothing_and_stops_no_other_job():
    fabric, options = leaf_spine(65, 4, 32), RoutingOptions()
    small = sender("small", 2047, 2048)
    route(fabric, [small], options)
    jobs = [job("all", range(2048), Collective("all_to_all", SECOND)), small]
    tracemalloc.start()
    plan = route(fabric, jobs, options)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 10e6
    assert [flow.job for flow in plan.routes] == ["small"]
    assert "too fine to pin" in plan_notes(plan)["all"]
    assert plan_notes(route(fabric, [small], options, plan)) == {}


@pytest.mark.parametrize(("backend", "pxn"), [(None, True), ("nccl", True), ("nccl", False)])
@pytest.mark.parametrize("groups", [None, (tuple(range(8)), tuple(range(8, 16)))])
def test_the_count_of_pairs_is_that_of_the_flows(backend, pxn, groups):
    fabric = leaf_spine(4, 2, 4, rails=4)
    every = job("a", range(16), Collective("all_to_all", SECOND, groups))
    profile = replace(every.profile, backend=backend, pxn=pxn)
    every = replace(every, hosts=tuple(fabric.hosts), profile=profile)
    pairs = len(demand_of(layout_of(fabric), every).src)
    assert too_fine(fabric, every, pairs - 1)
    assert not too_fine(fabric, every, pairs)

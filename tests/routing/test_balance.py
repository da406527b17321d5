"""Splitting on problems that are too large to anneal."""

import random
from dataclasses import replace
from typing import get_args

import pytest

from hocket.routing.evaluator import PlanEvaluator
from hocket.routing.plan import Plan
from hocket.routing.router import RoutingOptions, route
from hocket.topology.fabric import link_of
from hocket.traffic.job import Steering
from hocket.traffic.profile import Collective, Compute, Join
from support.routing import (
    SECOND,
    as_stored,
    checked_route,
    fat_tree,
    job,
    leaf_spine,
    mean_slowdown,
    moved,
    sends,
    slowdowns,
)


@pytest.fixture(autouse=True)
def every_problem_is_large(monkeypatch):
    monkeypatch.setattr(PlanEvaluator, "is_cheap", False)


def rings(fabric, size):
    rng = random.Random(1)
    hosts = rng.sample(range(len(fabric.hosts)), len(fabric.hosts))
    ring = Collective("all_gather", SECOND / 4)
    return [
        job(f"j{at}", hosts[at : at + size], Compute(rng.uniform(0.5, 2)), ring, connections=4)
        for at in range(0, len(hosts), size)
    ]


@pytest.mark.parametrize("fabric", [leaf_spine(6, 7, 12), fat_tree(6, hosts_per_edge=4)])
def test_it_removes_most_of_what_hashing_loses_and_beats_least_loaded(fabric):
    jobs = rings(fabric, 12)
    hashed = mean_slowdown(fabric, jobs, Plan()) - 1
    blind, ours = (
        mean_slowdown(fabric, jobs, policy=policy, max_paths=4) - 1
        for policy in ("least-loaded", "temporal")
    )
    assert ours < min(blind, hashed / 2)


def test_jobs_that_come_one_by_one_are_routed_nearly_as_well_as_together():
    fabric, plan = leaf_spine(6, 7, 12), Plan()
    jobs = rings(fabric, 12)
    for count in range(1, len(jobs) + 1):
        plan = route(fabric, jobs[:count], RoutingOptions(), plan)
    assert mean_slowdown(fabric, jobs, plan) - 1 < (mean_slowdown(fabric, jobs, Plan()) - 1) / 3


def test_traffic_that_compute_hides_gives_way():
    fabric, pairs = leaf_spine(2, 4, 6), [(0, 3), (1, 4), (2, 5)]
    hidden = job("hidden", (0, 1, 2, 6, 7, 8), sends(0.3, *pairs, wait=False), Compute(1), Join())
    exposed = job("exposed", (3, 4, 5, 9, 10, 11), sends(1, *pairs))
    jobs = [hidden, exposed]
    assert max(slowdowns(fabric, jobs, checked_route(fabric, jobs, max_paths=4)).values()) < 1.03


def test_an_arrival_and_a_failure_move_only_what_they_must():
    whole = leaf_spine(6, 7, 12)
    jobs = rings(whole, 12)
    before = checked_route(whole, jobs[:-1], max_paths=4)
    plan = checked_route(whole, jobs, before, max_paths=4)
    assert not moved(before, plan)
    fresh = mean_slowdown(whole, jobs, max_paths=4)
    assert mean_slowdown(whole, jobs, plan) == pytest.approx(fresh, abs=0.01)

    (link,) = whole.links_between("l0", "s0")
    damaged = whole.with_down([link])
    after = checked_route(damaged, jobs, plan, max_paths=4)
    hit = {f for f, ways in plan.routes.items() for w in ways if link in map(link_of, w.path)}
    assert moved(plan, after) == hit != set()
    assert checked_route(damaged, jobs, as_stored(after), max_paths=4) == after


@pytest.mark.parametrize("rule_budget", [None, 3])
def test_mixed_steering_and_a_link_that_hardly_works(rule_budget):
    fabric = leaf_spine(3, 2, 8)
    fabric = fabric.with_rates({fabric.links_between("l0", s)[0]: 1e3 for s in ("s0", "s1")})
    jobs = [
        replace(each, steering=steering, connections=None)
        for each, steering in zip(rings(fabric, 8), get_args(Steering), strict=True)
    ]
    plan = checked_route(fabric, jobs, max_paths=4, rule_budget=rule_budget)
    assert sum(flow.job == "j0" for flow in plan.routes) == 8


def test_host_routes_beat_hashing_and_hold_still_together_or_one_by_one():
    fabric = leaf_spine(6, 12, 12)
    jobs, plan = rings(fabric, 12), Plan()
    hashed = mean_slowdown(fabric, jobs, Plan()) - 1
    for count in (3, len(jobs)):
        plan = checked_route(fabric, jobs[:count], plan, forwarding="bgp")
    for found in (plan, checked_route(fabric, jobs, forwarding="bgp")):
        assert mean_slowdown(fabric, jobs, found) - 1 < hashed / 3
        assert not moved(found, checked_route(fabric, jobs, as_stored(found), forwarding="bgp"))

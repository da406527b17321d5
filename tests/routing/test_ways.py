"""The router plans only what the way of forwarding can carry out."""

import random
from collections import defaultdict
from itertools import pairwise

import pytest

from hocket.routing.plan import Flow, PathShare, Plan
from hocket.routing.router import RoutingOptions, plan_notes, route
from hocket.routing.validate import plan_faults
from hocket.topology.paths import Paths
from hocket.traffic.profile import Collective, Compute
from support.routing import (
    as_stored,
    checked_route,
    fat_tree,
    job,
    leaf_spine,
    mean_slowdown,
    moved,
    sender,
    slowdowns,
)

BGP = RoutingOptions(forwarding="bgp")


def host_routes(fabric, plan):
    next_hops = defaultdict(set)
    for flow, paths in plan.routes.items():
        for path, _ in paths:
            for switch, ahead in pairwise(fabric.nodes_of(path)[1:]):
                next_hops[switch, flow.dst].add(ahead)
    return next_hops


def exchanges(hosts, seed):
    """Jobs that send from everywhere to everywhere, some of them to the same NICs."""
    rng = random.Random(seed)
    phases = Compute(0.3), Collective("all_to_all", 4e8)
    return [job(name, rng.sample(range(hosts), 6), *phases) for name in "ab"]


@pytest.mark.parametrize("policy", ["temporal", "least-loaded", "crux", "cassini"])
@pytest.mark.parametrize("fabric", [leaf_spine(4, 3, 4), fat_tree(4)], ids=["2", "3"])
def test_a_switch_has_one_next_hop_for_a_nic(policy, fabric):
    jobs = exchanges(16, seed=1)
    by_pair = checked_route(fabric, jobs, policy=policy)
    assert "unlike others" in " ".join(plan_faults(fabric, jobs, BGP, by_pair))
    plan = checked_route(fabric, jobs, policy=policy, forwarding="bgp")
    assert {len(ahead) for ahead in host_routes(fabric, plan).values()} == {1}
    assert checked_route(fabric, jobs, as_stored(plan), policy=policy, forwarding="bgp") == plan


def sprays(fabric, jobs):
    paths, routes = Paths(fabric), {}
    for each in jobs:
        both = list(paths.between(*each.hosts))
        routes[Flow(each.name, *each.hosts)] = tuple(map(PathShare, both, (0.75, 0.25)))
    return Plan(routes)


def test_a_plug_in_is_cut_down_to_host_routes():
    fabric, jobs = leaf_spine(2, 2, 2), [sender("a", 0, 2, connections=4)]
    plan = checked_route(fabric, jobs, policy=f"{__name__}:sprays", forwarding="bgp")
    assert [fabric.nodes_of(path)[2] for path, _ in plan.routes["a", "h0", "h2"]] == ["s0"]


def test_colliding_rings_on_a_fat_tree_are_parted():
    phases = Compute(0.3), Collective("all_reduce", 4e8)
    jobs = [job(f"j{first}", range(first, 16, 4), *phases) for first in range(4)]
    assert mean_slowdown(fat_tree(4), jobs, policy="ecmp") > 1.2
    assert mean_slowdown(fat_tree(4), jobs, forwarding="bgp") < 1.02


def test_a_cut_moves_only_the_flows_that_crossed_it():
    fabric = leaf_spine(2, 4, 3)
    jobs = [sender(f"j{host}", host, host + 3) for host in range(3)]
    before = checked_route(fabric, jobs, forwarding="bgp")
    cut = fabric.with_down([before.routes["j0", "h0", "h3"][0].path[1] // 2])
    assert moved(before, checked_route(cut, jobs, before, forwarding="bgp")) == {("j0", "h0", "h3")}


def test_pairs_that_share_a_host_route_count_once_in_the_budget():
    fabric = leaf_spine(2, 2, 3)
    jobs = [job("a", range(6), Collective("all_to_all", 1e9))]
    plan = checked_route(fabric, jobs, policy="least-loaded", forwarding="bgp", rule_budget=2)
    assert sum(len(paths[0].path) == 4 for paths in plan.routes.values()) == 12
    assert "2 host routes a switch" in plan_notes(plan)["a"]


def test_no_route_is_installed_where_hashing_does_better():
    fabric = leaf_spine(2, 4, 1)
    fabric = fabric.with_rates({n: 2e9 for n, link in enumerate(fabric.links) if link.b[0] == "s"})
    jobs = [sender("a", 0, 1, connections=16)]
    assert len(route(fabric, jobs, RoutingOptions()).routes["a", "h0", "h1"]) == 4
    plan = checked_route(fabric, jobs, forwarding="bgp")
    assert not plan.routes
    assert "left to hashing" in plan_notes(plan)["a"]


def test_a_host_route_also_moves_flows_that_were_left_to_hashing():
    fabric = leaf_spine(2, 2, 2)
    fabric = fabric.with_rates(dict.fromkeys(fabric.links_between("l0", "s1"), 1e9))
    jobs = [sender("routed", 0, 2, 9.0, 0.01), sender("hashed", 1, 2)]
    by_pair, by_nic = (
        slowdowns(fabric, jobs, route(fabric, jobs[:1], RoutingOptions(forwarding=way)))["hashed"]
        for way in ("openflow", "bgp")
    )
    assert by_pair > 2
    assert by_nic < 1.05


@pytest.mark.parametrize("way", ["bgp", "hosts"])
def test_parallel_cables_are_steered_as_far_as_the_spine(way):
    jobs = [sender(name, host, host + 2, 0.0, 1.0) for host, name in enumerate("ab")]
    one_spine, two_spines = (leaf_spine(2, spines, 2, parallel_links=2) for spines in (1, 2))
    assert mean_slowdown(one_spine, jobs) < 1.02
    assert mean_slowdown(one_spine, jobs, forwarding=way) > 1.4
    assert mean_slowdown(two_spines, jobs, forwarding=way) < 1.02


def test_hosts_steer_only_the_jobs_that_choose_their_ports_and_need_no_rules():
    jobs = [sender("shim", 0, 2, connections=2), sender("plain", 1, 3, steering="address")]
    plan = checked_route(leaf_spine(2, 2, 2), jobs, forwarding="hosts", rule_budget=0)
    assert {flow.job for flow in plan.routes} == {"shim"}
    assert "chooses its source ports" in plan_notes(plan)["plain"]


@pytest.mark.parametrize(
    ("way", "budget", "paths"), [("openflow", 0, 4), ("hybrid", 4, 4), ("hybrid", 3, 1)]
)
def test_hybrid_takes_a_rule_for_each_connection_that_it_parts(way, budget, paths):
    fabric, jobs = leaf_spine(2, 4, 1), [sender("a", 0, 1, connections=4)]
    plan = checked_route(fabric, jobs, policy="least-loaded", forwarding=way, rule_budget=budget)
    assert len(plan.routes["a", "h0", "h1"]) == paths


def test_observing_still_plans_what_steering_would_gain():
    fabric, jobs = fat_tree(4), exchanges(16, seed=2)[:1]
    watched, steered = (
        checked_route(fabric, jobs, policy="least-loaded", forwarding=way)
        for way in ("observe", "openflow")
    )
    assert watched == steered

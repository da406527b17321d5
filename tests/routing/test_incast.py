"""A ring beside another job's incast, with both on every leaf."""

import random
from itertools import chain

import pytest

from hocket.routing.options import RoutingOptions
from hocket.routing.plan_document import plan_from_document, plan_to_document
from hocket.routing.predict import ideal_seconds, predict_seconds
from hocket.routing.problem import Problem
from hocket.routing.router import plan_notes, route
from hocket.routing.validate import plan_faults
from hocket.simulation.document import load_scenario, scenario_from_document

LEAF_SPINE = {"kind": "leaf-spine", "leaves": 4, "spines": 8, "hosts_per_leaf": 8}
INCAST = {"flows": [[rank, rank % 2, 4e6] for rank in range(2, 16)]}


def scenario(fabric=LEAF_SPINE, phase=INCAST, seed=0, **keys):
    hosts = [f"h{host}" for host in random.Random(seed).sample(range(32), 32)]
    ring = {"collective": "all_gather", "size": 4e6}
    jobs = [
        {"name": "ring", "hosts": hosts[:16], "phases": [ring], **keys},
        {"name": "incast", "hosts": hosts[16:], "phases": [phase], **keys},
    ]
    return scenario_from_document({"fabric": fabric, "jobs": jobs})


def shared_links(plan):
    used = {"ring": set(), "incast": set()}
    for flow, ways in plan.routes.items():
        used[flow.job].update(chain.from_iterable(way.path for way in ways))
    return used["ring"] & used["incast"]


@pytest.mark.parametrize(
    ("fabric", "keys"),
    [
        (LEAF_SPINE, {"connections": 4}),
        (LEAF_SPINE, {}),
        ({"kind": "fat-tree", "k": 8, "hosts_per_edge": 1}, {}),
    ],
)
def test_the_two_jobs_are_kept_apart_and_stay_so(fabric, keys):
    built, options = scenario(fabric, **keys), RoutingOptions()
    plan = route(built.fabric, built.jobs, options)
    assert not shared_links(plan)
    assert not plan_notes(plan)
    assert not plan_faults(built.fabric, built.jobs, options, plan)
    seconds = predict_seconds(built.fabric, built.jobs, plan)
    assert all(seconds[job.name] < 1.05 * ideal_seconds(built.fabric, job) for job in built.jobs)
    stored = plan_from_document(built.fabric, plan_to_document(built.fabric, plan))
    assert dict(route(built.fabric, built.jobs, options, stored).routes) == dict(plan.routes)


@pytest.mark.parametrize("first", [0, 1])
def test_they_are_kept_apart_whichever_comes_first(first):
    built, options = scenario(seed=1, connections=4), RoutingOptions()
    alone = route(built.fabric, [built.jobs[first]], options)
    assert not shared_links(route(built.fabric, built.jobs, options, alone))


def test_the_plan_says_where_they_cannot_be_kept_apart():
    built = scenario(LEAF_SPINE | {"spines": 1})
    notes = plan_notes(route(built.fabric, built.jobs, RoutingOptions()))
    assert list(notes) == ["ring"]
    assert "shares links with an incast of 'incast'" in notes["ring"]


@pytest.mark.parametrize(
    "phase",
    [
        {"collective": "all_to_all", "size": 1e9},
        {"collective": "all_reduce", "size": 1e9, "algorithm": "tree"},
        {"collective": "all_gather", "size": 1e9, "algorithm": "pat"},
        {"phases": [{"compute": 1}, INCAST]},
    ],
)
def test_even_traffic_and_a_brief_burst_are_no_incast(phase):
    built = scenario(phase=phase, backend="nccl")
    assert not Problem(built.fabric, built.jobs).incasts


def test_the_packet_simulators_scenario_is_kept_apart(shared):
    built = load_scenario(shared / "data/packet-level/ring-beside-incast-4qp.yaml")
    assert not shared_links(route(built.fabric, built.jobs, RoutingOptions()))

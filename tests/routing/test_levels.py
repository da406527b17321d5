"""The quick routes that a vast problem starts from, tried on small fabrics."""

import random

import numpy as np
import pytest

from hocket.routing.options import RoutingOptions
from hocket.routing.problem import Problem
from hocket.routing.router import left_out, route
from hocket.routing.temporal import fresh
from hocket.routing.temporal.levels import route_by_levels
from hocket.routing.validate import plan_faults
from hocket.simulation.document import scenario_from_document


def ring(fabric, hosts, **keys):
    names = [f"h{host}" for host in random.Random(0).sample(range(hosts), hosts)]
    job = {"name": "j", "hosts": names, "phases": [{"collective": "all_reduce", "size": 1e9}]}
    return scenario_from_document({"fabric": fabric, "jobs": [job | keys]})


@pytest.mark.parametrize(("connections", "fullest"), [(1, 2), (4, 1.25)])
def test_a_whole_fat_tree_is_loaded_evenly(connections, fullest):
    built = ring({"kind": "fat-tree", "k": 8}, 128)
    problem = Problem(built.fabric, built.jobs)
    routing = route_by_levels(problem, connections, np.full(problem.pairs, connections))
    usage = problem.usage(routing)
    assert routing.placed.all()
    assert np.bincount(usage.channel, usage.share).max() <= fullest


@pytest.mark.parametrize("connections", [1, 4])
def test_a_damaged_fabric_still_gets_a_whole_valid_plan(monkeypatch, connections):
    monkeypatch.setattr(fresh, "_MOST_LINKS_SEARCHED", 0)
    monkeypatch.setattr(fresh, "_MOST_JOBS", 0)
    monkeypatch.setattr(fresh, "_MOST_TURNS_AT_SCALE", 1000)
    monkeypatch.setattr(fresh, "_MOST_PAIRS_FOR_RIVALS", 0)
    built = ring({"kind": "fat-tree", "k": 8, "hosts_per_edge": 16}, 512, connections=connections)
    ends = enumerate((link.a, link.b) for link in built.fabric.links)
    inner = [number for number, pair in ends if not built.fabric.hosts.keys() & pair]
    fabric = built.fabric.with_down(random.Random(1).sample(inner, 25))
    plan = route(fabric, built.jobs, RoutingOptions())
    cut_off, hashed = left_out(plan)
    assert (len(plan.routes), hashed) == (512 - len(cut_off), [])
    assert not plan_faults(fabric, built.jobs, RoutingOptions(), plan)

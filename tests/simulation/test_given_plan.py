"""`simulate --plan`."""

import json
import random
import sys

import pytest

from hocket.formats.errors import InputError
from hocket.routing.options import RoutingOptions
from hocket.simulation.document import scenario_from_document
from hocket.simulation.given_plan import load_plan
from hocket.simulation.margins import Effort
from hocket.simulation.simulator import simulation_of
from support.commands import hocket_json
from support.routing import referee_module

FABRIC = {"kind": "leaf-spine", "leaves": 2, "spines": 2, "hosts_per_leaf": 2, "link_rate": 8e9}
SEND = [{"collective": "send", "size": "1GB"}]
JOBS = [{"name": f"j{n}", "hosts": [f"h{n}", f"h{n + 2}"], "phases": SEND} for n in (0, 1)]
DOCUMENT = {"fabric": FABRIC, "jobs": JOBS}


def flow(job, **shares):
    src, dst = JOBS[job]["hosts"]
    paths = [{"nodes": [src, "l0", s, "l1", dst], "share": share} for s, share in shares.items()]
    return {"job": f"j{job}", "src": src, "dst": dst, "paths": paths}


def score(folder, document, plan, runs=16):
    (path := folder / "plan.json").write_text(json.dumps(plan))
    scenario = scenario_from_document(document)
    simulation = simulation_of(scenario, Effort(runs), 0)
    return simulation.under(RoutingOptions("ecmp"), pinned=load_plan(path, scenario)).mean_slowdown


@pytest.mark.parametrize(
    ("plan", "slowdown"),
    [
        ({"flows": [flow(0, s0=1), flow(1, s1=1)]}, 1),
        ({"flows": [flow(0, s0=1), flow(1, s0=1)]}, 2),
        ({"flows": [flow(0, s0=1), flow(1, s0=0.3, s1=0.7)]}, 1.3),
        ({"flows": [flow(0, s0=1), flow(1, s1=1)], "pacing": {"j0": {"period": 2}}}, 1.5),
    ],
)
def test_a_plan_is_scored_as_it_stands(tmp_path, plan, slowdown):
    assert score(tmp_path, DOCUMENT, plan) == pytest.approx(slowdown, rel=0.01)


def test_a_flow_whose_path_is_cut_is_hashed(tmp_path):
    document = DOCUMENT | {"faults": [{"at": 0, "link": ["l0", "s0"]}]}
    plan = {"flows": [flow(0, s0=1), flow(1, s1=1)]}
    assert score(tmp_path, document, plan) == pytest.approx(2, rel=0.03)


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ({"flows": [flow(0, s9=1)]}, "h0 l0 s9 l1 h2 is no shortest path"),
        ({"flows": [flow(0, s0=1), flow(0, s1=1)]}, "h0 to h2 is listed twice"),
        ({"flows": [flow(0, s0=1) | {"job": "j1"}]}, "carries none of that job's traffic"),
        ({"flows": [flow(0, s0=1) | {"job": "j00"}]}, "no job 'j00'"),
        ({"flows": [], "pacing": {"gpt": {"period": 1}}}, "no such job"),
    ],
)
def test_a_plan_that_does_not_fit_the_scenario_is_refused(tmp_path, plan, message):
    with pytest.raises(InputError, match=rf"plan\.json.*{message}"):
        score(tmp_path, DOCUMENT, plan)


def test_the_command_says_which_flows_the_plan_leaves_to_hashing(tmp_path):
    (tmp_path / "s.json").write_text(json.dumps(DOCUMENT))
    (tmp_path / "p.json").write_text(json.dumps({"flows": [flow(0, s0=1)]}))
    found = hocket_json("simulate", "s.json", "--plan", "p.json", cwd=tmp_path)
    assert found["mean_slowdown"] == pytest.approx(1.5, abs=0.02)
    assert [job["note"] for job in found["jobs"]] == [
        None,
        "the plan leaves 1 of its pairs to hashing",
    ]


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info < (3, 11), reason="the referee needs Python 3.11")
@pytest.mark.parametrize("family", ["tapered", "damaged"])
def test_the_referee_scores_a_plan_alike(shared, tmp_path, family):
    referee = referee_module(shared, "referee")
    document = referee_module(shared, "scenarios").FAMILIES[family](random.Random(1))
    world = referee.World(document)
    routes = referee.ecmp(world, 5)
    flows = [
        {"job": job, "src": src, "dst": dst, "paths": [{"nodes": n, "share": s} for n, s in ways]}
        for (job, src, dst), ways in routes.items()
    ]
    theirs = referee.score(world, routes, seeds=range(4))
    assert score(tmp_path, document, {"flows": flows}) == pytest.approx(theirs, rel=0.02)

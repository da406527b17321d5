import json

import pytest

from hocket.emulation.waiting import wait_for
from hocket.routing.plan_document import plan_from_document
from hocket.routing.router import RoutingOptions
from hocket.routing.validate import plan_faults
from hocket.simulation.document import load_scenario
from support.commands import hocket, hocket_json
from support.daemons import LocalDaemon

PHASES = [{"compute": "300ms"}, {"collective": "all_to_all", "size": "2GB"}]


def write(folder, fabric, **job):
    path = folder / "scenario.json"
    path.write_text(json.dumps({"fabric": fabric, "jobs": [{"name": "a", "phases": PHASES} | job]}))
    return path


def test_a_plan_of_thousands_of_flows_is_one_valid_document(tmp_path):
    path = write(tmp_path, {"kind": "fat-tree", "k": 6}, hosts=[f"h{i}" for i in range(54)])
    scenario = load_scenario(path)
    plan = plan_from_document(scenario.fabric, hocket_json("route", path, "--policy", "crux"))
    assert len(plan.routes) == 54 * 53
    assert plan_faults(scenario.fabric, scenario.jobs, RoutingOptions(), plan) == []


def test_a_job_without_hosts_is_placed_and_its_paths_are_listed(tmp_path):
    result = hocket("route", write(tmp_path, {"kind": "fat-tree", "k": 4}, ranks=4))
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("100%") == 12


def test_flows_left_out_are_reported_with_their_reason(tmp_path):
    fabric = {"kind": "leaf-spine", "leaves": 3, "spines": 2, "hosts_per_leaf": 1}
    fabric["missing"] = [["l0", "s0"], ["l2", "s1"]]
    result = hocket("route", write(tmp_path, fabric, hosts=["h0", "h2"]), "--json")
    assert "job 'a' cannot run: no path leads from 'h0' to 'h2'" in result.stderr
    document = json.loads(result.stdout)
    assert (document["flows"], len(document["unreachable"])) == ([], 2)


def test_a_misspelt_policy_exits_2(tmp_path):
    result = hocket("route", tmp_path / "unread.yaml", "--policy", "ecpm")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr == "hocket: there is no routing policy 'ecpm'; did you mean 'ecmp'?\n"


def test_a_job_left_to_hashing_is_named_and_still_listed(tmp_path):
    fabric = {"kind": "leaf-spine", "leaves": 2, "spines": 4, "hosts_per_leaf": 5}
    hosts = [f"h{leaf * 5 + i}" for i in range(5) for leaf in (0, 1)]
    ring = {"collective": "all_reduce", "size": "2GB"}
    path = write(
        tmp_path, fabric, hosts=hosts, connections=16, steering="address", phases=[PHASES[0], ring]
    )
    result = hocket("route", path, "--json")
    assert "better hashed than on one path" in result.stderr
    document = json.loads(result.stdout)
    assert [flow["pinned"] for flow in document["flows"]] == [False] * 10
    assert {sum(path["share"] for path in flow["paths"]) for flow in document["flows"]} == {1}
    assert not plan_from_document(load_scenario(path).fabric, document).routes


def test_pairs_past_the_rule_budget_are_still_listed(tmp_path):
    path = write(tmp_path, {"kind": "fat-tree", "k": 4}, hosts=["h0", "h4", "h8", "h12"])
    document = hocket_json("route", path, "--rule-budget", 1)
    hashed = [(flow["src"], flow["dst"]) for flow in document["flows"] if "pinned" in flow]
    assert len(document["flows"]) == 12
    assert hashed == [(flow["src"], flow["dst"]) for flow in document["unpinned"]] != []


@pytest.mark.parametrize(
    ("keys", "splits"),
    [
        ({"connections": 4, "backend": "nccl"}, True),
        ({"connections": 4, "steering": "address"}, False),
        ({}, False),
    ],
)
def test_route_and_serve_plan_one_file_alike(tmp_path, keys, splits):
    """Three rings' worth of pairs cross two spines, which only a split shares evenly."""
    fabric = {"kind": "leaf-spine", "leaves": 2, "spines": 2, "hosts_per_leaf": 3}
    job = keys | {"hosts": ["h0", "h3", "h1", "h4", "h2", "h5"]}
    job["phases"] = [PHASES[0], {"collective": "all_gather", "size": "20GB"}]
    scenario = write(tmp_path, fabric, **job)
    (tmp_path / "a.json").write_text(json.dumps(job))
    plan = hocket_json("route", scenario)
    routed = {
        (flow["src"], flow["dst"], tuple(path["nodes"]), path["share"])
        for flow in plan["flows"]
        for path in flow["paths"]
        if flow.get("pinned", True)
    }
    with LocalDaemon(tmp_path, load_scenario(scenario).fabric) as daemon:
        at = ("--wait", 0, "--controller", daemon.address)
        reply = hocket_json("job", "submit", tmp_path / "a.json", *at)
        wait_for(lambda: "a" in daemon.pipeline.replanner.outcome.ideal_s, "a plan", 120)
        flows = daemon.job("a").flows
    served = {(f.src, f.dst, tuple(path.nodes), path.share) for f in flows for path in f.paths}
    assert served == routed
    assert any(share < 1 for *_, share in served) == splits
    for notes in (plan["notes"], reply.get("notes", ())):
        assert any("shim" in note for note in notes) == splits

import json

from hocket.routing.plan_document import plan_from_document
from hocket.routing.router import RoutingOptions
from hocket.routing.validate import plan_faults
from hocket.simulation.document import load_scenario
from support.commands import hocket, hocket_json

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
    path = write(tmp_path, fabric, hosts=hosts, connections=16, phases=[PHASES[0], ring])
    result = hocket("route", path, "--json")
    assert "better hashed than on one path" in result.stderr
    document = json.loads(result.stdout)
    assert [flow["pinned"] for flow in document["flows"]] == [False] * 10
    assert {sum(path["share"] for path in flow["paths"]) for flow in document["flows"]} == {1}
    assert not plan_from_document(load_scenario(path).fabric, document).routes

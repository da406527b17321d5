import json
import re
import time

import pytest

from hocket.cli.output import progress_on_stderr
from hocket.cli.simulate import simulate
from hocket.experiments.comparison import Comparison
from hocket.formats.errors import InputError
from hocket.simulation.result import JobResult, Result
from support.commands import hocket, hocket_json

SCENARIO = """
fabric: {kind: leaf-spine, leaves: 2, spines: 2, hosts_per_leaf: 2}
jobs:
  - {name: $a^$, hosts: [h0, h2], phases: [compute: 100ms, {collective: all_reduce, size: 5GB}]}
  - {name: b, hosts: [h1, h3], phases: [compute: 170ms, {collective: all_reduce, size: 5GB}]}
"""


@pytest.fixture
def scenario(tmp_path):
    path = tmp_path / "scenario.yaml"
    path.write_text(SCENARIO)
    return path


def test_json_compares_policies_on_request(scenario):
    found = hocket_json("simulate", scenario, "--compare", "--margin", "0.02")
    assert 0 < found["policies"]["ecmp"]["mean_slowdown_margin"] <= 0.02
    assert found["mean_slowdown"] == pytest.approx(found["lower_bound"], abs=0.005)
    assert found["policies"]["ecmp"]["mean_slowdown"] > 1.1
    assert [job["ideal_seconds"] for job in found["jobs"]] == pytest.approx([0.5, 0.57])


def test_the_table_says_when_there_is_nothing_to_gain(scenario, tmp_path):
    scenario.write_text(SCENARIO.replace("[h0, h2]", "[h0, h0]"))
    chart, table = tmp_path / "chart.svg", tmp_path / "jobs.csv"
    result = hocket("simulate", scenario, "--chart", chart, "--csv", table)
    assert result.returncode == 0, result.stderr
    assert "would gain nothing" in result.stdout
    assert "$a^$" in chart.read_text()
    assert table.read_text().count("\nspray,") == 2


def test_a_job_that_is_cut_off_is_named_and_null(scenario):
    scenario.write_text(SCENARIO + "faults: [{at: 1s, link: [h1, l0]}]")
    result = hocket("simulate", scenario, "--policy", "spray", "--json")
    assert "job 'b' is not in the mean" in result.stderr
    assert [job["slowdown"] is None for job in json.loads(result.stdout)["jobs"]] == [False, True]


def test_no_figure_is_given_when_every_job_is_cut_off(scenario, tmp_path):
    scenario.write_text(SCENARIO + "faults: [{at: 0s, switch: l0}]")
    result = hocket("simulate", scenario, "--runs", 2, "--chart", tmp_path / "chart.svg")
    assert "job 'b' is not in the mean: no path leads from h1 to h3" in result.stderr
    assert "every job is cut off" in result.stdout
    assert not re.search("inf|nan|gain", result.stdout)


def test_a_gain_is_claimed_against_ecmp_with_as_many_queue_pairs(scenario):
    scenario.write_text("""
fabric: {kind: leaf-spine, leaves: 2, spines: 4, hosts_per_leaf: 4}
jobs:
  - name: ring
    backend: nccl
    hosts: [h0, h4, h1, h5, h2, h6, h3, h7]
    phases: [compute: 100ms, {collective: all_reduce, size: 4GB}]
""")
    table = hocket("simulate", scenario, "--max-paths", 4, "--margin", 0.04).stdout
    row = re.search(r"ecmp --max-paths 4 +(\S+) ± ", table)
    assert float(row[1]) == pytest.approx(1.58, abs=0.06)
    claim = re.search(r"4 saves (\S+)% ± \S+ of the time that ecmp --max-paths 4 takes", table)
    assert float(claim[1]) == pytest.approx(100 - 100 / float(row[1]), abs=0.1)


def test_it_says_when_the_work_limit_came_before_the_margin(scenario, monkeypatch, capsys):
    monkeypatch.setattr("hocket.simulation.simulator.WORK_LIMIT", 10**6)
    simulate(scenario, policy="ecmp", as_json=True)
    printed = capsys.readouterr()
    assert json.loads(printed.out)["mean_slowdown_margin"] > 0.005
    assert "ecmp reached the work limit after" in printed.err


def test_a_difference_within_the_margin_is_not_called_a_gain():
    def result(slowdown):
        return Result((JobResult("a", 1, slowdown, False, None),), 9, None, 0, 0.02)

    results = {"ecmp": result(1.21), "temporal": result(1.2)}
    (verdict,) = Comparison("temporal", results, {"temporal": "ecmp"}).verdict()
    assert "differs from ecmp by 0.8% ± 2.3%, which is within the margin" in verdict


def test_progress_goes_to_stderr_in_lines_when_that_is_no_terminal(capsys):
    printed = []
    with progress_on_stderr(quiet_s=0.05) as report:
        report("simulating", 0.4)
        for _ in range(2000):
            if any(printed := capsys.readouterr()):
                break
            time.sleep(0.01)
    assert printed.out == ""
    assert re.fullmatch(r"hocket: (simulating, 40%|loading) \(\d+ s\)\n", printed.err)


@pytest.mark.parametrize("margin", ["0", "-1", "nan"])
def test_a_margin_that_cannot_be_reached_is_refused(scenario, margin):
    result = hocket("simulate", scenario, "--margin", margin)
    assert result.returncode == 2
    assert "margin must be a number above 0" in result.stderr


@pytest.mark.parametrize(
    ("flag", "name", "cause"),
    [
        ("--chart", "chart.doc", "ends in .png"),
        ("--csv", "absent/jobs.csv", "no folder"),
        ("--csv", "scenario.yaml", "would replace the scenario"),
    ],
)
def test_a_bad_output_is_refused_before_anything_runs(scenario, flag, name, cause):
    result = hocket("simulate", scenario, flag, scenario.parent / name)
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr
    assert scenario.read_text() == SCENARIO


def test_each_way_of_forwarding_is_routed_simulated_and_explained(scenario, tmp_path, capsys):
    scenario.write_text(SCENARIO.replace("phases:", "connections: 2, phases:"))

    def printed(command, **keys):
        command(scenario, as_json=True, **keys)
        return json.loads(capsys.readouterr().out)

    by_hash = printed(simulate, policy="ecmp", runs=8)["mean_slowdown"]
    assert printed(simulate, forwarding="observe", runs=8)["mean_slowdown"] == by_hash > 1.1
    found = printed(simulate, forwarding="BGP", runs=8)
    assert found["mean_slowdown"] == pytest.approx(1, abs=0.01)
    assert (found["forwarding"], found["assumes"]) == ("bgp", None)
    assert "host route" in found["notes"][0]

    plan = tmp_path / "plan.json"
    routes = hocket_json("route", scenario, "--forwarding", "bgp")
    plan.write_text(json.dumps(routes))
    scored = printed(simulate, forwarding="bgp", plan=plan, runs=8)
    assert scored["mean_slowdown"] == pytest.approx(found["mean_slowdown"])
    ends = routes["flows"][0]["paths"][0]["nodes"]
    routes["flows"][0]["paths"] = [
        {"nodes": [*ends[:2], spine, *ends[3:]], "share": 0.5} for spine in ("s0", "s1")
    ]
    plan.write_text(json.dumps(routes))
    with pytest.raises(InputError, match=r"plan.json.*is split, which host routes cannot do"):
        simulate(scenario, forwarding="bgp", plan=plan)
    with pytest.raises(InputError, match="did you mean 'hosts'"):
        simulate(scenario, forwarding="host")

"""Jobs that queue in the lab, on the real controller's planner."""

import json

import pytest

from support.commands import hocket

TURNS = """
fabric: {kind: leaf-spine, leaves: 2, spines: 1, hosts_per_leaf: 2, link_rate: 100Gbps}
jobs:
  - {name: first, ranks: 3, iterations: 14, phases: &ring [compute: 400ms, {collective: all_reduce, size: 2GB}]}
  - {name: second, ranks: 2, iterations: 4, phases: *ring}
  - {name: urgent, ranks: 4, start: 3s, iterations: 3, deadline: 60s, phases: *ring}
"""  # noqa: E501


@pytest.mark.lab
@pytest.mark.alone
@pytest.mark.slow
def test_jobs_take_their_turns_in_the_lab_as_in_the_simulator(tmp_path):
    (path := tmp_path / "turns.yaml").write_text(TURNS)
    measured, simulated = hocket("emulate", path, "--json"), hocket("simulate", path, "--json")
    assert measured.returncode == 0, measured.stderr

    def order(result):
        jobs = json.loads(result.stdout)["jobs"]
        return [job["name"] for job in sorted(jobs, key=lambda job: job["finished_seconds"])]

    assert order(measured) == order(simulated) == ["urgent", "first", "second"]
    first, second, urgent = jobs = json.loads(measured.stdout)["jobs"]
    assert [len(job["iterations"][0]) for job in jobs] == [14, 4, 3]
    assert second["started_seconds"] > first["finished_seconds"]
    assert (urgent["promised"], len(set(urgent["hosts"]))) == (True, 4)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (("iterations: 4, ", ""), "job 'second': where jobs take turns, the lab needs each one's"),
        (("ranks: 2,", "hosts: [h0, h1], start: 1s,"), "only from a job that starts at 0"),
    ],
)
def test_what_the_lab_cannot_queue_is_refused_before_it_is_built(tmp_path, change, cause):
    (path := tmp_path / "turns.yaml").write_text(TURNS.replace(*change))
    result = hocket("emulate", path)
    assert (result.returncode, cause in result.stderr) == (2, True), result.stderr

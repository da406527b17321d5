import json

import pytest

from support.commands import hocket
from support.lab import EXAMPLES

pytestmark = [pytest.mark.lab, pytest.mark.alone]

CUTS = """
fabric: {kind: fat-tree, k: 4, link_rate: 100Gbps}
jobs:
  - name: a $(job); "quoted"
    hosts: [h0, h4, h8, h12]
    iterations: 12
    phases: &phases [compute: 100ms, {collective: all_reduce, size: 3.4GB}]
  - {name: late, hosts: [h1, h5, h9, h13], start: 500ms, iterations: 10, phases: *phases}
faults:
  # One after the other, so whichever uplink a flow is on gets cut under it.
  - {at: 1300ms, until: 2300ms, link: [e0-0, a0-0]}
  - {at: 4300ms, link: [e0-0, a0-1]}
"""

COMMANDS = """
fabric:
  link_rate: 10Mbps
  hosts: [first host, second-host-of-the-rack]
  links: [[first host, top of rack], [second-host-of-the-rack, top of rack]]
jobs:
  - name: mine
    hosts: [first host, second-host-of-the-rack]
    command: [sh, job.sh]
"""


@pytest.mark.slow
def test_jobs_finish_when_links_in_use_are_cut(tmp_path):
    (tmp_path / "cuts.yaml").write_text(CUTS)
    result = hocket("emulate", tmp_path / "cuts.yaml", "--json")

    assert result.returncode == 0, result.stderr
    assert result.stderr.index("Calibration") < result.stderr.index("is cut")
    assert result.stderr.count("is cut") == 2
    report = json.loads(result.stdout)
    assert [len(job["iterations"][0]) for job in report["jobs"]] == [12, 10]
    # The two jobs had an uplink each, and now share one.
    assert report["mean_slowdown"] > 1.15
    assert report["predicted_slowdown"] > 1.15
    cuts = [each for each in report["incidents"] if each["kind"] == "link_down"]
    assert [sorted(each["link"]) for each in cuts] == [["a0-0", "e0-0"], ["a0-1", "e0-0"]]
    assert 1.3 < cuts[0]["raised_seconds"] < 4.3 < cuts[1]["raised_seconds"]


def test_a_command_runs_on_its_hosts_from_the_scenarios_folder(tmp_path):
    (tmp_path / "mine.yaml").write_text(COMMANDS)
    script = 'ping -q -c 1 "$MASTER_ADDR" > "$RANK.txt" && echo "rank $RANK of $WORLD_SIZE"'
    (tmp_path / "job.sh").write_text(script)
    result = hocket("emulate", tmp_path / "mine.yaml", "--policy", "ecmp")

    assert result.returncode == 0, result.stderr
    assert "rank 0 of 2" in result.stdout
    assert "1 received" in (tmp_path / "1.txt").read_text()


def test_a_command_that_fails_is_quoted(tmp_path):
    (tmp_path / "mine.yaml").write_text(COMMANDS)
    (tmp_path / "job.sh").write_text('[ "$RANK" = 0 ] && sleep 600; echo out of memory; exit 3')
    result = hocket("emulate", tmp_path / "mine.yaml", "--policy", "ecmp", "--json")

    assert (result.returncode, result.stdout) == (1, "")
    assert "rank 1 of job 'mine' exited with status 3:\n  out of memory" in result.stderr


@pytest.mark.slow
def test_the_shell_is_mininets_with_the_controller_in_reach():
    typed = "pingall\nsh hocket status\nexit\n"
    result = hocket("emulate", EXAMPLES / "pacing.yaml", "--shell", "--policy", "ecmp", input=typed)

    assert result.returncode == 0, result.stderr
    assert "0% dropped (12/12 received)" in result.stderr
    assert "second" in result.stdout

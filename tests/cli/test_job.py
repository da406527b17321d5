import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from hocket.controller.api.job_files import read_submission
from hocket.controller.api.messages import job_from
from hocket.emulation.waiting import wait_for
from hocket.formats.errors import InputError
from hocket.proto.v1.controller_pb2 import SubmitJobRequest
from support.commands import hocket, hocket_json
from support.daemons import LocalDaemon
from support.fabrics import generated

EXAMPLES = Path(__file__).parents[2] / "examples"
SCENARIO = """\
fabric: not-read.yaml
jobs:
  - {name: placed, ranks: 2, phases: &loop [compute: 1s, {collective: all_reduce, size: 1MB}]}
  - {name: fixed, hosts: [h0, h1], phases: *loop, start: 5s}
  - {name: lost, hosts: [h2, h99], phases: *loop}
faults: [{at: 1s, switch: c0}]
"""


def test_jobs_are_submitted_listed_and_finished(tmp_path):
    profile = tmp_path / "profile.yaml"
    profile.write_text("ranks: 2\nphases: [{compute: 1s}, {collective: all_reduce, size: 1MB}]")
    with LocalDaemon(tmp_path, generated("fat-tree", k=4), policy="ecmp") as daemon:
        at = ("--controller", daemon.address)
        fixed = hocket("job", "submit", "fixed", "--hosts", "h[0-2]", "--wait", 0, *at)
        assert "hosts, in rank order: h0 h1 h2" in fixed.stdout
        placed = hocket_json("job", "submit", "placed", "--profile", profile, "--wait", 0, *at)
        assert placed["hosts"] == ["h4", "h5"]
        assert hocket("job", "finish", "fixed", "--wait", 0, *at).returncode == 0
        (job,) = hocket_json("job", "list", *at)["jobs"]
        assert (job["name"], job["profile_source"]) == ("placed", "PROFILE_SOURCE_DECLARED")

        again = hocket("job", "finish", "fixed", *at)
        assert (again.returncode, again.stderr) == (2, "hocket: no job is named 'fixed'\n")


def test_a_job_file_is_sized_for_the_daemons_servers_and_routed_at_once(tmp_path):
    shutil.copy(EXAMPLES / "models/dense-8b.json", tmp_path / "config.json")
    job = tmp_path / "llama.yaml"
    job.write_text(
        "model: config.json\ngpu: H100-80\nparallel: {dp: 16, zero: 3}\nconnections: 4\n"
        "training: {sequence: 4096, global_batch: 32}\nservers: server[3,0]\n"
        "phases: [{checkpoint: 100GB, every: 500}]"
    )
    shape = {"leaves": 16, "spines": 2, "hosts_per_leaf": 2, "rails": 8, "storage_hosts": 1}
    fabric = generated("leaf-spine", **shape)
    with LocalDaemon(tmp_path, fabric, policy="least-loaded") as daemon:
        at = ("--wait", 0, "--controller", daemon.address)
        reply = hocket_json("job", "submit", job, *at)
        assert reply["hosts"] == [*fabric.servers["server3"].nics, *fabric.servers["server0"].nics]
        flows = wait_for(lambda: daemon.job("llama").flows or None, "its routes")
        assert len(flows) == 16 + 16  # A ring on each rail, and each NIC to storage.

        job.write_text(job.read_text().replace("dp: 16, zero: 3", "dp: 8"))
        other = hocket("job", "submit", "big", "--file", job, "--hosts", "server1", *at)
        assert "Job 'big' would not fit in memory" in other.stdout
        short = hocket("job", "submit", "wide", "--file", job, *at)
        assert short.returncode == 2
        assert "servers: these have 16 GPUs, but the job has 8 ranks" in short.stderr


def test_a_scenarios_jobs_are_submitted_and_a_refusal_says_what_was_done(tmp_path):
    (file := tmp_path / "s.yaml").write_text(SCENARIO)
    with LocalDaemon(tmp_path, generated("fat-tree", k=4), policy="ecmp") as daemon:
        at = ("--wait", 0, "--controller", daemon.address)
        stopped = hocket("job", "submit", file, "--json", *at)
        assert stopped.returncode == 2
        assert "stopped at job 'lost', with 1 of 3 submitted" in stopped.stderr
        assert "h99" in stopped.stderr
        found = json.loads(stopped.stdout)
        assert [(job["name"], job["hosts"]) for job in found["jobs"]] == [("fixed", ["h0", "h1"])]
        assert found["not_submitted"] == ["lost", "placed"]

        file.write_text(SCENARIO.replace("h99", "h3"))
        again = hocket("job", "submit", file, *at)
        assert again.returncode == 0, again.stderr
        assert "`faults`, `start`" in again.stderr
        assert daemon.job("lost").hosts == ["h2", "h3"]
        assert f"in rank order: {' '.join(daemon.job('placed').hosts)}" in again.stdout


def test_a_scenarios_jobs_are_chosen_by_name_and_flags_override_them(tmp_path):
    (file := tmp_path / "s.yaml").write_text(SCENARIO)
    both = read_submission(file, ["placed", "lost", "lost"], {"weight": 7})
    assert [(each.name, each.weight) for each in both.requests] == [("lost", 7), ("placed", 7)]
    assert both.ignored == ["faults"]
    (one,) = read_submission(file, [], {"name": "fixed", "hosts": ["h4", "h5"]}).requests
    assert (one.name, one.hosts, len(one.profile.phases)) == ("fixed", ["h4", "h5"], 2)


@pytest.mark.parametrize(
    ("text", "chosen", "flags", "error"),
    [
        (SCENARIO, ["fixd"], {}, "no job is named 'fixd'; did you mean 'fixed'"),
        (SCENARIO, [], {"ranks": 2}, "--ranks is for one job"),
        (SCENARIO.replace("lost", "fixed"), [], {}, "line 5: .*two jobs are named 'fixed'"),
        (SCENARIO.replace("start", "deadline"), [], {}, r"line 4: jobs\[1\].deadline"),
        (SCENARIO.replace("start", "strat"), [], {}, "line 4: .*did you mean 'start'"),
        ("fabric: f.yaml", [], {}, "lists no job"),
        ("", [], {"ranks": 2}, "expected a job's keys or a scenario"),
        ("ranks: 2", ["a"], {}, "--job chooses among a scenario's"),
    ],
    ids=["name", "flag", "twins", "deadline", "key", "no jobs", "empty", "job file"],
)
def test_a_fault_in_a_scenario_is_found_before_any_request(tmp_path, text, chosen, flags, error):
    (file := tmp_path / "s.yaml").write_text(text)
    with pytest.raises(InputError, match=error):
        read_submission(file, chosen, flags)


@pytest.mark.parametrize(
    "config", ['"config.json"', "{", "[" * 100_000], ids=["path", "cut", "deep"]
)
def test_a_model_in_a_request_is_only_ever_its_keys(config):
    request = SubmitJobRequest(name="j", model={"config_json": config})
    with pytest.raises(InputError, match="config_json"):
        job_from(request, generated("fat-tree", k=4))


def test_help_loads_no_heavy_library():
    script = "import sys, hocket.cli.app; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    heavy = {"grpc", "matplotlib", "networkx", "numba", "numpy", "os_ken", "pydantic", "scipy"}
    assert "typer" in loaded.split()
    assert not heavy & set(loaded.split())

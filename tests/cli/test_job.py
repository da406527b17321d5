import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from hocket.controller.api.messages import job_from
from hocket.emulation.waiting import wait_for
from hocket.formats.errors import InputError
from hocket.proto.v1.controller_pb2 import SubmitJobRequest
from support.commands import hocket, hocket_json
from support.daemons import LocalDaemon
from support.fabrics import generated

EXAMPLES = Path(__file__).parents[2] / "examples"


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

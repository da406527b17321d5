import csv
import hashlib
import html
import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean

import pytest
from distributed import Client

from hocket.emulation.waiting import wait_for
from support.commands import HOCKET, hocket, hocket_json

SCENARIO = """\
fabric: {kind: leaf-spine, leaves: 2, spines: 2, hosts_per_leaf: 2}
jobs:
  - name: "=1+1<script>"
    hosts: [h0, h2]
    phases: &loop [compute: 50ms, {collective: all_reduce, size: 2GB}]
  - {name: other, hosts: [h1, h3], phases: *loop}
"""
PLUGIN = Path(__file__).parents[2] / "examples" / "plugin" / "fewest_bytes.py"
# The fifth plan of all marks its process and hangs there, until the test acts.
HANGS_ONCE = """
import itertools, os, pathlib, time
from fewest_bytes import policy as plain

def policy(fabric, jobs):
    for number in itertools.count(1):
        try:
            pathlib.Path(f"plan-{number}").touch(exist_ok=False)
            break
        except FileExistsError:
            pass
    if number == 5:
        pathlib.Path("pid").write_text(str(os.getpid()))
        os.rename("pid", "hanging")
        time.sleep(120)
    return plain(fabric, jobs)
"""


def run(tmp_path, text, *flags):
    (tmp_path / "scenario.yaml").write_text(text)
    found = hocket_json("experiment", "scenario.yaml", *flags, cwd=tmp_path, timeout=300)
    with (tmp_path / found["csv"]).open() as table:
        return (
            found["policies"],
            list(csv.DictReader(table)),
            (tmp_path / found["report"]).read_text(),
        )


def test_policies_and_seeds_give_a_table_and_a_self_contained_report(tmp_path):
    faulty = SCENARIO + "faults: [{at: 1s, until: 2s, link: [l0, s0]}]"
    policies, rows, page = run(tmp_path, faulty, "--seeds", 12, "--policies", "ecmp, temporal")
    assert len(rows) == 2 * 12 * 2
    assert {row["job"] for row in rows} == {"'=1+1<script>", "other"}
    slowdown = fmean(float(row["slowdown"]) for row in rows if row["policy"] == "temporal")
    assert policies["temporal"]["slowdown"]["mean"] == pytest.approx(slowdown)
    assert slowdown > 1.01
    saving = policies["temporal"]["saving"]
    assert saving["mean"] > saving["margin"] > 0
    assert f"{slowdown:.3f}" in page
    assert "l0:3 to s0:1" in page
    assert "<script>" not in page
    assert not re.search(r"""(src|href)=["'][^#]""", page)


def test_each_job_that_the_means_leave_out_is_named_with_the_reason(tmp_path):
    (tmp_path / "cut.yaml").write_text(
        """
fabric: {kind: fat-tree, k: 4}
jobs:
  - {name: gpt, hosts: [h0, h4], phases: &loop [compute: 300ms, {collective: send, size: 2GB}]}
  - {name: t5, hosts: [h2, h6], phases: *loop}
  - {name: ddp, hosts: [h3, h7], command: python train.py}
faults: [{at: 2s, switch: e0-0}]
"""
    )
    result = hocket("experiment", "cut.yaml", "--seeds", 2, "--policies", "ecmp", cwd=tmp_path)
    folder = tmp_path / "hocket-experiment"
    cut_off, command = "no path leads from h0 to h4", "only the lab can run"
    for text in (result.stdout, html.unescape((folder / "report.html").read_text())):
        assert "mean slowdown of 1 of 3 jobs" in text
        assert re.search(f"'gpt' is left out .*{cut_off}", text)
        assert re.search(f"'ddp' is left out .*{command}", text)
    gpt, t5, ddp, *_ = csv.DictReader((folder / "results.csv").read_text().splitlines())
    assert (cut_off in gpt["note"], t5["note"], command in ddp["note"]) == (True, "", True)


@pytest.mark.slow
def test_a_sweep_varies_keys_and_makes_only_the_runs_that_it_lacks(tmp_path):
    shutil.copy(PLUGIN, tmp_path / "Mine.py")
    (tmp_path / "s.yaml").write_text(SCENARIO)
    flags = "s.yaml", "--policies", "ecmp --max-paths 4, Mine:policy, spray", "--workers", 1
    flags += "--vary", "fabric.spines=1,2", "--figures", "pdf", "-o", "out"

    found = hocket_json("experiment", *flags, "--seeds", 2, cwd=tmp_path)
    one, two = (point["policies"]["Mine:policy"]["slowdown"]["mean"] for point in found["points"])
    assert two == pytest.approx(1, abs=0.001)
    assert one > 1.2
    first = list(csv.DictReader((tmp_path / "out/results.csv").read_text().splitlines()))
    assert {row["fabric.spines"] for row in first} == {"1", "2"}
    assert (tmp_path / "out/figures/curve-1-fabric-spines.pdf").read_bytes().startswith(b"%PDF")
    page = html.unescape((tmp_path / "out/report.html").read_text())
    for part in (SCENARIO, "--vary fabric.spines=1,2", "seeds 0 to 1", found["verdict"]):
        assert part in page
    sha256 = hashlib.sha256(PLUGIN.read_bytes()).hexdigest()
    assert [each["file_sha256"] for each in found["plugins"]] == [sha256]
    assert f"Mine.py, whose SHA-256 is {sha256}" in page
    assert hocket("--version").stdout == f"hocket {found['version']}\n"

    with (tmp_path / "Mine.py").open("a") as plugin:
        plugin.write("# An edit may change its plans.\n")
    assert hocket_json("experiment", *flags, "--seeds", 3, cwd=tmp_path)["reused"] == 2 * 2 * 2
    again = csv.DictReader((tmp_path / "out/results.csv").read_text().splitlines())
    assert [row for row in again if row["seed"] != "2"] == first


@pytest.mark.slow
def test_a_killed_worker_and_an_interruption_change_no_result(tmp_path):
    flags = "--seeds", "8", "--policies", "hangs:policy,ecmp", "-o"
    tables = []
    for name, sweep in (("cluster", on_a_cluster_that_loses_a_worker), ("local", interrupted)):
        (folder := tmp_path / name).mkdir()
        shutil.copy(PLUGIN, folder)
        (folder / "hangs.py").write_text(HANGS_ONCE)
        (folder / "s.yaml").write_text(SCENARIO)
        with ExitStack() as processes:
            sweep(folder, [*HOCKET, "experiment", "s.yaml", *flags, "."], processes)
        tables.append((folder / "results.csv").read_text())
    assert tables[0] == tables[1]
    assert len(tables[0].splitlines()) == 1 + 2 * 8 * 2


def started(command, folder, processes):
    process = processes.enter_context(subprocess.Popen(command, cwd=folder))
    processes.callback(process.kill)
    return process


def on_a_cluster_that_loses_a_worker(folder, command, processes):
    dask = [sys.executable, "-m", "dask"]
    local = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    local += "--scheduler-file", "dask.json"
    started([*dask, "scheduler", "--port", "0", *local], folder, processes)
    worker = [*dask, "worker", "--no-nanny", "--nthreads", "1", *local]
    workers = {each.pid: each for each in (started(worker, folder, processes) for _ in range(2))}
    with Client(scheduler_file=folder / "dask.json", timeout=120) as client:
        client.wait_for_workers(2, timeout=120)
        sweep = started([*command, "--scheduler", client.scheduler.address], folder, processes)
    wait_for((folder / "hanging").exists, "the plan that hangs", 120)
    workers[int((folder / "hanging").read_text())].kill()
    assert sweep.wait(120) == 0


def interrupted(folder, command, processes):
    # Tests started in the background inherit an ignored Ctrl-C.
    sweep = started(["env", "--default-signal=INT", *command, "--workers", "1"], folder, processes)
    wait_for((folder / "hanging").exists, "the plan that hangs", 120)
    sweep.send_signal(signal.SIGINT)
    assert sweep.wait(120) != 0
    resumed = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)
    assert "runs were already in" in resumed.stdout


@pytest.mark.lab
@pytest.mark.alone
@pytest.mark.slow
def test_the_same_in_the_lab(tmp_path):
    flags = "--lab", "--seeds", 2, "--iterations", 2, "--policies", "temporal"
    policies, rows, page = run(tmp_path, SCENARIO, *flags)
    assert [row["seed"] for row in rows] == ["0", "0", "1", "1"]
    assert policies["temporal"]["slowdown"]["mean"] == pytest.approx(1, abs=0.15)
    assert "Emulated in Mininet" in page

"""`hocket job launch` with real processes on this machine, against the real daemon."""

import json
import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

from hocket.agent.elastic.attempt import slurm_devices
from hocket.emulation.waiting import wait_for
from hocket.proto.v1.controller_pb2 import FinishJobRequest
from hocket.proto.v1.operations_pb2 import DrainRequest
from support.cluster import cluster_file, grant_of, job_request, listing
from support.commands import hocket, hocket_json
from support.daemons import LocalDaemon
from support.lab import leaf_spine
from support.launches import STAND_IN, Launched

TOKEN = "the-operators-own-token"


def local(folder, checkpoint="60s", **flags):
    """Two servers of two GPUs."""
    cluster = cluster_file(folder, ("h[0-1]", "A100-40", 2), rescale="60s", checkpoint=checkpoint)
    return LocalDaemon(folder, leaf_spine(2, 1, 1), cluster=cluster, policy="ecmp", **flags)


def launch(folder, daemon, *flags, sizes="2=1", modes=(), **options):
    usual = "--steps", 1000, "--sizes", sizes, "--controller", daemon.address
    return Launched(folder, "gpt", *usual, *flags, "--", *STAND_IN, *modes, **options)


def told(folder, generation="*"):
    return [json.loads(p.read_text()) for p in sorted(folder.glob(f"gpt.{generation}.*.json"))]


def alive(ranks):
    stats = [Path(f"/proc/{pid}/stat") for rank in ranks for pid in rank["pids"]]
    states = []
    for stat in stats:
        try:
            states.append(stat.read_text().rpartition(")")[2].split()[0])
        except OSError:
            states.append("Z")
    return [state for state in states if state != "Z"]


def test_a_job_makes_room_for_an_urgent_one_and_resumes_from_its_checkpoint(tmp_path):
    with (
        local(tmp_path) as daemon,
        launch(tmp_path, daemon, "--deadline", "2h", sizes="2=1,4=2") as job,
    ):
        job.wait_for("step: 10.* is ready", 4)
        first = grant_of(daemon, "gpt")
        ranks = told(tmp_path, first.generation)
        assert [(r["RANK"], r["LOCAL_RANK"], r["NODE_RANK"]) for r in ranks] == [
            ("0", "0", "0"),
            ("1", "1", "0"),
            ("2", "0", "1"),
            ("3", "1", "1"),
        ]
        assert {(r["WORLD_SIZE"], r["CUDA_VISIBLE_DEVICES"]) for r in ranks} == {("4", "0,1")}
        assert [r["HOCKET_NICS"] for r in ranks] == list(first.addresses)

        assert daemon.call("ScheduleJob", job_request("urgent", 900, 1100, {2: 1})).grant.promised
        job.wait_for("step: 20.* is ready", 2)
        assert not alive(ranks)
        second = grant_of(daemon, "gpt")
        assert second.steps_done >= 10
        assert [r["WORLD_SIZE"] for r in told(tmp_path, second.generation)] == ["2", "2"]

        (tmp_path / "gpt.done").touch()
        assert job.status() == 0
        assert [grant.job for grant in listing(daemon).grants] == ["urgent"]


def test_a_job_that_ignores_the_request_is_killed_with_all_its_children_and_moved(tmp_path):
    with local(tmp_path, "1s") as daemon, launch(tmp_path, daemon, modes=["deaf"]) as job:
        job.wait_for("is ready", 2)
        before, ranks = grant_of(daemon, "gpt"), told(tmp_path)
        assert len(alive(ranks)) == 4
        daemon.call("Drain", DrainRequest(target=before.hosts[:1]))
        job.wait_for("is ready", 4)
        assert "killing it" in job.output
        assert not alive(ranks)
        assert not set(grant_of(daemon, "gpt").hosts) & set(before.hosts)

        job.process.kill()
        wait_for(lambda: not alive(told(tmp_path)), "the ranks to die with their launcher")


def test_an_interrupt_saves_and_frees_the_gpus_and_ranks_have_only_the_jobs_token(tmp_path):
    (tmp_path / "token").write_text(TOKEN)
    env = os.environ | {"HOCKET_TOKEN": TOKEN}
    with (
        local(tmp_path, token_file=tmp_path / "token") as daemon,
        launch(tmp_path, daemon, env=env) as job,
    ):
        job.wait_for("is ready", 2)
        assert all(rank["HOCKET_TOKEN"].startswith("job-") for rank in told(tmp_path))
        assert TOKEN not in json.dumps(told(tmp_path))
        flags = "--steps", 1000, "--sizes", "2=1", "--controller", daemon.address
        twin = hocket("job", "launch", "gpt", *flags, "--", "true", env=env)
        assert (twin.returncode, "another job is named" in twin.stderr) == (2, True)

        job.process.terminate()
        assert job.status() == 128 + signal.SIGTERM
        assert (tmp_path / "gpt.saved").read_text() == "10"
        assert not daemon.pipeline.registry.records


def test_a_failure_ends_the_job_unless_it_may_restart(tmp_path):
    with local(tmp_path) as daemon:
        with launch(tmp_path, daemon, modes=["fail-once"]) as job:
            assert job.status() == 7
            assert "rank 0 on h" in job.output
        (tmp_path / "gpt.failed").unlink()
        with launch(tmp_path, daemon, "--restarts", 1, "--per-server", modes=["fail-once"]) as job:
            job.wait_for("is ready")
            (only,) = told(tmp_path, grant_of(daemon, "gpt").generation)
            assert (only["PET_NNODES"], only["PET_NPROC_PER_NODE"]) == ("1", "2")
            finish = "job", "finish", "gpt", "--wait", 0, "--controller", daemon.address
            assert not hocket(*finish).returncode
            assert ((tmp_path / "gpt.saved").read_text(), alive([only])) == ("10", [])
            assert job.status() == 1
            assert "the controller has ended the job" in job.output


@pytest.mark.slow
def test_ranks_keep_to_their_grant_while_the_launcher_is_stopped(tmp_path):
    with local(tmp_path, "2s") as daemon, launch(tmp_path, daemon, modes=["deaf"]) as job:
        job.wait_for("is ready", 2)
        before, ranks = grant_of(daemon, "gpt"), told(tmp_path)
        job.process.send_signal(signal.SIGSTOP)
        daemon.call("Drain", DrainRequest(target=before.hosts[:1]))
        assert len(alive(ranks)) == 4
        wait_for(
            lambda: grant_of(daemon, "gpt").generation != before.generation, "the grant to end"
        )
        assert not alive(ranks)

        job.process.send_signal(signal.SIGCONT)
        job.wait_for("is ready", 4)
        job.process.send_signal(signal.SIGSTOP)
        daemon.call("FinishJob", FinishJobRequest(job="gpt"))
        wait_for(lambda: not alive(told(tmp_path)), "the ranks to end with their job")


@pytest.mark.slow
def test_no_process_outlives_a_supervisor_or_a_guard_that_is_killed(tmp_path):
    with (
        local(tmp_path) as daemon,
        launch(tmp_path, daemon, "--restarts", 1, modes=["deaf", "orphan"]) as job,
    ):
        for attempt, victim in enumerate(("supervisor", "guard"), 1):
            job.wait_for("is ready", 2 * attempt)
            ranks, tree = told(tmp_path), psutil.Process(job.process.pid).children(recursive=True)
            assert len(alive(ranks)) == 6
            next(each for each in tree if f"hocket.agent.elastic.{victim}" in each.cmdline()).kill()
            job.wait_for("restart 1 follows" if attempt == 1 else "ended with status 137")
            assert not alive(ranks)


SLOW = """
import sys, time
for step in range(1, 37):
    time.sleep(1 / 3)
    sys.stderr.write(f"\\r{step / 0.36:3.0f}%|##  | {step}/36 [00:{step // 3:02}<00:01, 3.00it/s]")
"""


@pytest.mark.slow
def test_a_slow_job_is_booked_as_measured_warned_early_and_reported_late(tmp_path):
    cluster = cluster_file(tmp_path, ("h0", "A100-40", 1), rescale="1s")
    with LocalDaemon(tmp_path, leaf_spine(2, 1, 1), cluster=cluster, policy="ecmp") as daemon:
        terms = "--steps", 36, "--sizes", "1=9", "--deadline", "12s", "--no-standby"
        command = "--controller", daemon.address, "--", sys.executable, "-c", SLOW
        with Launched(tmp_path, "gpt", *terms, *command) as job:
            job.wait_for("3/36")
            wait_for(lambda: grant_of(daemon, "gpt").steps_per_second < 9, "a measured speed")
            assert not grant_of(daemon, "gpt").promised
            assert grant_of(daemon, "gpt").steps_per_second < 4.5
            assert "of the speed that it was booked at" in str(daemon.state().alarms)
            job.wait_for("its deadline is no longer promised")
            assert job.status() == 3
            assert "finished at step 36, but missed its deadline by" in job.output


def test_a_model_is_sized_and_its_plan_reaches_the_command(tmp_path):
    sizes = {"num_hidden_layers": 4, "hidden_size": 512, "intermediate_size": 2048}
    config = sizes | {"model_type": "llama", "num_attention_heads": 8, "vocab_size": 1000}
    (tmp_path / "config.json").write_text("\ufeff" + json.dumps(config))
    flags = "--model", "config.json", "--global-batch", 16, "--sequence", 512, "--steps", 10**7
    with local(tmp_path) as daemon:
        flags += "--framework", "megatron", "--controller", daemon.address
        with Launched(tmp_path, "gpt", *flags, "--", *STAND_IN, "--mine") as job:
            job.wait_for("is ready", int(job.wait_for(r"granted (\d+)")[0]))
    rank = told(tmp_path)[0]
    (plan := tmp_path / "plan.json").write_text(rank["HOCKET_PLAN"])
    report = hocket_json("plan", "estimate", plan, "--launch", "megatron")
    assert rank["arguments"] == ["--mine", *report["launch"]]
    assert int(rank["WORLD_SIZE"]) == report["gpus"]


def test_a_deadline_that_cannot_be_met_is_refused_with_one_that_can(tmp_path):
    with local(tmp_path) as daemon, launch(tmp_path, daemon, "--deadline", "5min") as job:
        assert job.status() == 1
        (offer,) = job.wait_for(r"--deadline (\d+)s could be. No size could meet it")
        assert not told(tmp_path)
        assert daemon.call("ScheduleJob", job_request("gpt", 1000, int(offer), {2: 1})).accepted


def test_a_job_stands_by_unless_it_is_told_not_to(tmp_path):
    with local(tmp_path) as daemon:
        assert daemon.call("ScheduleJob", job_request("first", 9000, 9600, {4: 1})).grant.promised
        with launch(tmp_path, daemon, "--deadline", "30min", "--no-standby") as job:
            assert job.status() == 1
            assert "told not to stand by" in job.output
        with launch(tmp_path, daemon, "--deadline", "30min") as job:
            job.wait_for("It stands by")
            daemon.call("FinishJob", FinishJobRequest(job="first"))
            job.wait_for("is ready", 2)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--sizes 8x2 -- true", "--sizes: '8x2' is not GPUS=STEPS_A_SECOND"),
        ("--sizes 8=2 --progress step -- true", "--progress: needs one group"),
        ("--sizes 8=2 -- ./absent.py", "cannot start ./absent.py"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_booked(flags, message, nobody):
    result = hocket("job", "launch", "gpt", "--steps", 9, "--controller", nobody, *flags.split())
    assert (result.returncode, message in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize(
    ("given", "visible", "expected"),
    [
        ("", "", ["3", "2"]),
        ("0,1,2,3", "0,1,2,3", ["3", "2"]),
        ("2,3", "0,1", ["1", "0"]),
        ("2,3", "GPU-a,GPU-b", ["GPU-b", "GPU-a"]),
        ("0,1", "0,1", None),
    ],
)
def test_granted_gpus_are_found_where_slurm_renumbers_them(given, visible, expected):
    environ = {"SLURM_STEP_GPUS": given, "CUDA_VISIBLE_DEVICES": visible}
    assert slurm_devices([3, 2], environ) == expected

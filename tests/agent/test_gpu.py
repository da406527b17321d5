"""The agent with real NCCL, on one GPU or two: `make test-gpu`.

Where Gloo can stand in, a test also runs on it, which keeps the test itself working.
"""

import json
import re
import sys
from pathlib import Path
from statistics import median

import pytest

from hocket.agent.rank.reporter import FIRST_TIMED_STEPS, SAMPLE_EVERY_STEPS
from hocket.agent.shim.library import PRELOADED, VERBS
from support.gpus import count_gpus
from support.ranks import run_ranks, started_ranks, watched
from support.reports import eventually

pytestmark = [pytest.mark.slow, pytest.mark.alone]

SCRIPT = Path(__file__).parent / "scripts" / "gpu_workloads.py"
ON_NCCL = pytest.param("cuda", marks=pytest.mark.gpu)
on_nccl = pytest.mark.parametrize("device", [ON_NCCL])
on_both = pytest.mark.parametrize("device", [ON_NCCL, pytest.param("cpu", marks=pytest.mark.torch)])


def ranks_on(device):
    return min(count_gpus(), 2) if device == "cuda" else 2


def facts_in(output):
    return [json.loads(line[6:]) for line in output.splitlines() if line.startswith("FACTS ")]


def run(workload, device, launcher=(), **variables):
    """What the first rank told."""
    command = *launcher, sys.executable, SCRIPT, workload, device
    outputs = run_ranks(ranks_on(device), *command, timeout_s=300, **variables)
    assert not [errors for _, errors in outputs if "no longer watching" in errors]
    assert not [errors for _, errors in outputs if "cannot watch" in errors]
    return facts_in(outputs[0][0])[0]


@on_nccl
@pytest.mark.parametrize("is_watched", [False, True])
def test_the_process_group_keeps_the_rules_of_its_model(listener, device, is_watched):
    assert run("rules", device, watched(listener.address) if is_watched else ()) == {}


@on_both
def test_compute_and_overlap_are_the_devices_and_leave_out_a_late_peer(listener, device):
    layer_s = run("timing", device, watched(listener.address))["layer_s"]
    steps = listener.records[0][4:]
    assert {tuple(step.size_bytes) for step in steps} == {(4000, 8000)}
    assert median(sum(step.compute_s) for step in steps) == pytest.approx(3 * layer_s, rel=0.15)
    overlaps_s = [median(step.overlap_s[index] for step in steps) for index in range(2)]
    assert overlaps_s == pytest.approx([0, layer_s], abs=0.15 * layer_s)
    whole_s = (3 if ranks_on(device) == 1 else 6) * layer_s
    assert median(step.seconds for step in steps) == pytest.approx(whole_s, rel=0.15)

    profile = listener.profile()
    assert (profile.backend, profile.host_timed) == ({"cuda": "nccl", "cpu": "gloo"}[device], False)
    if device == "cuda":
        assert {"version", "compute_capability"} <= dict(profile.nccl.items).keys()
        assert len({hello.gpu for hello in listener.hellos}) == ranks_on(device)


@on_nccl
def test_with_one_queue_to_the_gpu_only_samples_are_timed(listener, device):
    facts = run("timing", device, watched(listener.address), CUDA_DEVICE_MAX_CONNECTIONS="1")
    timed = [step for step in listener.records[0] if not step.length_only]
    assert [step.step for step in timed] == [*range(1, FIRST_TIMED_STEPS + 1), SAMPLE_EVERY_STEPS]
    assert sum(timed[-1].compute_s) == pytest.approx(3 * facts["layer_s"], rel=0.15)
    assert listener.steps()[-1] > SAMPLE_EVERY_STEPS


@on_nccl
def test_a_graphs_collectives_count_at_each_replay_and_their_results_hold(listener, device):
    ranks = ranks_on(device)
    assert run("graphs", device, watched(listener.address))["sums"] == [ranks, 2 * ranks]
    assert {tuple(step.size_bytes) for step in listener.records[0]} == {(4000, 8000) * 2}
    assert listener.profile().host_timed


@on_both
def test_the_shim_loads_and_leaves_the_sums_right(listener, device):
    launcher = watched(listener.address, "--steering", "ports")
    facts = run("libraries", device, launcher, NCCL_NET_PLUGIN="none", NCCL_IB_DISABLE="0")
    assert facts["total"] == ranks_on(device)
    (shim,) = (Path(path) for path in facts["libraries"] if path.endswith(PRELOADED))
    if device == "cuda" and shim.with_name(VERBS).exists():
        assert str(shim.with_name(VERBS)) in facts["libraries"]
    assert [hello.reports_connections for hello in listener.hellos] == [True] * ranks_on(device)


@on_both
def test_a_hang_holds_no_host_in_the_hooks_and_still_ends_the_job(listener, device):
    command = *watched(listener.address), sys.executable, SCRIPT, "hang", device
    with started_ranks(ranks_on(device), *command) as (first, *_):
        output, errors = first.communicate(timeout=300)
    assert first.returncode
    assert re.search("timeout|timed out", errors, re.IGNORECASE), errors
    assert "no longer watching" not in errors
    # The first of the eight steps only opens the record, and no step after them ever ends.
    assert eventually(lambda: len(listener.steps()) >= 7)
    assert listener.steps() == list(range(1, 8))
    if device == "cuda":
        assert facts_in(output)[0]["queued_in_s"] < 5


@on_nccl
def test_the_agent_costs_under_a_hundredth_of_a_step(listener, device):
    launchers = [(), watched(listener.address)] * 2
    steps_s = [run("cost", device, launcher)["step_s"] for launcher in launchers]
    assert len(listener.records[0][-1].operations) == 5
    assert min(steps_s[1::2]) < 1.01 * min(steps_s[::2]), steps_s

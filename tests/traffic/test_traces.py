import gzip
import json
import os
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path

import pytest

from hocket.controller.api.messages import job_from, submit_request
from hocket.formats.errors import InputError
from hocket.routing.flows import job_flows
from hocket.simulation.document import load_scenario
from hocket.traffic.flows import flows_of
from hocket.traffic.job import Job
from hocket.traffic.profile import Collective, Compute
from hocket.traffic.traces.nccl_log import Ring, read_nccl_log
from hocket.traffic.traces.profiling import profile_traces
from support.commands import hocket, hocket_json
from support.traces import compute, event, new_call, old_call, step, trace_of

EXAMPLES = Path(__file__).parents[2] / "examples/traces"


@pytest.fixture
def profiled(tmp_path):
    def profiled(*traces, **options):
        for index, trace in enumerate(traces):
            (tmp_path / f"{index}.json").write_text(json.dumps(trace))
        return profile_traces([tmp_path], **options)

    return profiled


def sizes(traced, kind):
    phases = traced.profile.phases
    return [each.size_bytes for each in phases if getattr(each, "kind", None) == kind]


@pytest.mark.parametrize("pattern", ["worker0*", "worker[037]*", "*"])
def test_the_public_dlrm_step_from_some_ranks_or_all(shared, pattern):
    traced = profile_traces(sorted((shared / "data/kineto/dlrm-8-ranks").glob(pattern)))
    reduced = sizes(traced, "all_reduce")
    assert (len(reduced), sum(reduced), len(sizes(traced, "all_to_all"))) == (3, 2_485_252, 5)
    assert traced.profile.ranks == 8


def test_the_public_ddp_steps(shared):
    traced = profile_traces([shared / "data/kineto/nccl_data.json.gz"])
    reduced = sizes(traced, "all_reduce")
    assert (len(reduced), sum(reduced), len(sizes(traced, "broadcast"))) == (5, 102_228_128, 2)
    assert traced.period_s == pytest.approx(0.222, abs=0.001)


def test_waiting_is_not_compute_and_a_hidden_call_is_not_waited_for():
    assert profile_traces([EXAMPLES / "rank0.json"]).profile.phases == (
        Compute(0.05),
        Collective("all_reduce", 100e6, wait=False),
        Compute(0.03),
        Collective("all_reduce", 160e6),
        Compute(0.005),
    )


def test_an_old_trace_takes_sizes_from_the_cpu_and_times_from_kernels_that_lag(profiled):
    events = [step(0, 100), compute(0, 40), compute(60, 70), compute(90, 100)]
    events += old_call("_all_gather_base", 40, 60, 10, called=1)
    events += old_call("all_reduce_barrier", 60, 60, 1, called=2)
    events += old_call("_reduce_scatter_base", 70, 90, 80, called=3)
    assert profiled(trace_of(events)).profile.phases == (
        Compute(0.04),
        Collective("all_gather", 160),
        Compute(0.01),
        Collective("reduce_scatter", 320),
        Compute(0.01),
    )


def test_time_spent_waiting_for_a_late_rank_is_that_ranks_compute(profiled):
    def arriving(rank, at):
        return trace_of([step(0, 50), compute(0, at), *old_call("all_reduce", at, 50, 1)], rank)

    assert profiled(arriving(0, 10), arriving(3, 45)).profile.phases[0] == Compute(0.045)


def test_an_odd_step_is_passed_over(profiled):
    events = [step(0, 10), step(10, 20), step(20, 90), *old_call("broadcast", 50, 51, 9)]
    events += [each for at in (5, 15, 25) for each in old_call("all_reduce", at, at + 1, 1)]
    traced = profiled(trace_of(events))
    assert (traced.period_s, sizes(traced, "broadcast")) == (pytest.approx(0.01), [])
    assert "2 of 3 steps" in traced.notes[0]


def test_the_optimizer_marks_steps_where_the_profiler_does_not(profiled):
    events = [event("user_annotation", "Optimizer.step#SGD.step", at, at + 1) for at in (9, 29, 49)]
    events += [each for at in (5, 25, 45) for each in old_call("all_reduce", at, at + 1, 1)]
    traced = profiled(trace_of(events))
    assert (traced.period_s, sizes(traced, "all_reduce")) == (pytest.approx(0.02), [4])


def test_the_groups_of_absent_ranks_follow_the_traced_stride(profiled):
    events = [step(0, 9), *new_call("allreduce", 1, 2, 8, [1, 3])]
    traced = profiled(trace_of(events, rank=1, ranks=8))
    assert traced.profile.phases[1].groups == ((0, 2), (1, 3), (4, 6), (5, 7))
    assert "not traced" in traced.notes[0]


def test_a_pipelines_sends_are_joined_with_their_receives(profiled):
    first = [step(0, 60), compute(0, 20), *new_call("send", 20, 30, 5, [0, 1], **{"Dst Rank": 1})]
    second = [step(0, 60), *new_call("recv", 1, 30, 5, [0, 1], **{"Src Rank": 0}), compute(30, 60)]
    phases = profiled(trace_of(first, 0, 2), trace_of(second, 1, 2)).profile.phases
    assert phases == (Compute(0.02), Collective("send", 20), Compute(0.03))


def test_a_gzipped_trace_with_a_byte_order_mark_is_streamed(tmp_path):
    filler = json.dumps(event("python_function", "f" * 2000, 1, 2)) + ","
    text = (EXAMPLES / "rank0.json").read_text().replace("[\n", "[" + filler * 10_000, 1)
    (tmp_path / "trace").write_bytes(gzip.compress(text.encode("utf-8-sig"), compresslevel=1))
    tracemalloc.start()
    traced = profile_traces([tmp_path / "trace"])
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sizes(traced, "all_reduce") == [100e6, 160e6]
    assert peak_bytes < len(text) / 10


@pytest.mark.parametrize(
    ("traces", "message"),
    [
        ([trace_of([step(0, 9), event("cpu_op", "nccl:all_reduce", 1, 2)])], "record_shapes=True"),
        ([trace_of([step(0, 9), compute(1, 2)])], "no step of it holds a collective"),
        ([old_call("all_reduce", 1, 2, 1)], "give --ranks"),
        ([trace_of(old_call("all_reduce", 1, 2, 1))] * 2, "1.json: rank 0 is also in .*0.json"),
        (
            [trace_of(old_call("all_reduce", 1, 2, 1), r, 4 + r) for r in (0, 1)],
            "5 ranks, not of 4",
        ),
        ([{"jobs": []}], "it is no trace"),
    ],
)
def test_a_trace_that_cannot_give_a_profile_says_why(profiled, traces, message):
    with pytest.raises(InputError, match=message):
        profiled(*traces)


def test_an_uneven_all_to_all_gets_a_note(profiled):
    def trace(rank, floats):
        return trace_of(
            [step(0, 100), compute(0, 60), *old_call("all_to_all", 60, 90, floats)], rank
        )

    assert "from 40 to 4,000 bytes" in " ".join(profiled(trace(0, 1000), trace(1, 10)).notes)
    assert "uneven" not in " ".join(profiled(trace(0, 1000), trace(1, 1000)).notes)


def test_logged_rings_share_a_collectives_bytes():
    profile = profile_traces([EXAMPLES / "rank0.json"], nccl_logs=[EXAMPLES / "nccl.txt"]).profile
    flows = flows_of(profile.phases[1], profile)
    from_rank_0 = flows.src == 0
    assert list(flows.dst[from_rank_0]) == [1, 3]
    assert flows.size_bytes[from_rank_0].sum() == 2 * 100e6 * 3 / 4


def test_connections_give_a_ring_whose_listing_is_cut_short(tmp_path):
    ring = [0, *range(23, 0, -1)]
    lines = ["n:1:9 [0] NCCL INFO Channel 00/01 : " + " ".join(map(str, ring[:20]))]
    for a, b in zip(ring, [*ring[1:], 0], strict=True):
        said = f"[rank{a}]: n:{a + 1}:9 [0] NCCL INFO"
        lines += [
            f"{said} Channel 00/0 : {a}[3b000] -> {b}[5e000] [send] via NET/IB/0",
            f"{said} Connected all rings",
            f"{said} Channel 00/0 : {b}[0] -> {a}[1] via P2P/IPC",
        ]
    (tmp_path / "log").write_text("\r\n".join(lines))
    assert read_nccl_log([tmp_path / "log"]).rings == {24: [Ring(tuple(ring), ((0, 0),) * 24)]}


def test_a_log_names_the_nics_of_each_channel(tmp_path):
    lines = [
        "a:1:9 [0] NCCL INFO Channel 00/02 : 0 1 2 3",
        "a:1:9 [0] NCCL INFO Channel 01/02 : 0 3 2 1",
        "a:2:9 [1] NCCL INFO Channel 00/0 : 1[1] -> 2[0] [send] via NET/IB/0(0)/GDRDMA",
        "a:1:9 [0] NCCL INFO Channel 01/0 : 0[0] -> 3[1] [send] via NET/IB/1(1)/GDRDMA",
        "b:4:9 [1] NCCL INFO Channel 01/0 : 0[0] -> 3[1] [receive] via NET/IB/0/GDRDMA",
    ]
    (tmp_path / "log").write_text("\n".join(lines))
    profile = profile_traces([EXAMPLES / "rank0.json"], nccl_logs=[tmp_path / "log"]).profile
    fabric = load_scenario(EXAMPLES.parent / "rails.yaml").fabric
    a, b = (server.nics[:2] for server in list(fabric.servers.values())[:2])
    flows = job_flows(fabric, Job("j", a + b, replace(profile, phases=profile.phases[1:2])))
    assert {flow[1:]: size for flow, size in flows.items()} == {
        (a[0], b[0]): 75e6,
        (a[1], b[0]): 75e6,
        (b[0], a[0]): 75e6,
        (b[1], a[1]): 75e6,
    }


def test_a_scenario_and_the_controller_take_the_output(tmp_path):
    printed = hocket_json("profile", EXAMPLES / "rank0.json", "-o", tmp_path / "ddp.yaml")
    hosts = ["h0", "h2", "h4", "h6"]
    jobs = [{"name": "file", "profile": "ddp.yaml"}, {"name": "pasted", "hosts": hosts} | printed]
    path = tmp_path / "scenario.json"
    path.write_text(json.dumps({"fabric": {"kind": "fat-tree", "k": 4}, "jobs": jobs}))
    scenario = load_scenario(path)
    by_file, pasted = scenario.jobs
    assert by_file.profile == pasted.profile == profile_traces([EXAMPLES / "rank0.json"]).profile
    assert job_from(submit_request(pasted), scenario.fabric).job.profile == pasted.profile


TRAINING = """
import sys, torch, torch.distributed as dist
from torch.profiler import profile, schedule
rank, folder = int(sys.argv[1]), sys.argv[2]
dist.init_process_group("gloo", init_method=f"file://{folder}/meeting", rank=rank, world_size=2)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
with profile(
    record_shapes=True,
    schedule=schedule(wait=1, warmup=1, active=3),
    on_trace_ready=lambda done: done.export_chrome_trace(f"{folder}/rank{rank}.json.gz"),
) as profiler:
    for _ in range(5):
        model(torch.ones(8, 64)).sum().backward()
        dist.all_gather([torch.ones(10), torch.ones(10)], torch.ones(10))
        dist.broadcast(torch.ones(14, dtype=torch.bfloat16), 0)
        dist.recv(torch.ones(15), 1) if rank == 0 else dist.send(torch.ones(15), 0)
        dist.barrier()
        profiler.step()
dist.destroy_process_group()
"""


@pytest.mark.torch
def test_traces_that_pytorch_writes(tmp_path):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    commands = ([sys.executable, "-c", TRAINING, str(rank), tmp_path] for rank in range(2))
    processes = [subprocess.Popen(command, env=environment) for command in commands]
    try:
        assert [process.wait(180) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    printed = hocket_json("profile", tmp_path)
    sent = {each["collective"]: each for each in printed["phases"] if "collective" in each}
    assert {kind: each["size"] for kind, each in sent.items()} == {
        "all_reduce": 4 * (64 * 64 + 64),
        "all_gather": 4 * 20,
        "broadcast": 2 * 14,
        "send": 4 * 15,
    }
    assert (sent["send"]["groups"], printed["backend"]) == ([[1, 0]], "gloo")
    assert "only 1 of 2" in hocket("profile", tmp_path / "rank0.json.gz").stderr

import pytest

from hocket.routing.predict import ideal_seconds
from hocket.simulation.document import scenario_from_document
from hocket.traffic.profile import Collective, occurrences, unrolled
from hocket.training.document import job_to_document
from hocket.training.estimate import estimate
from hocket.training.phases import profile_of
from support.models import DENSE, EXPERTS, job_of

ODD = DENSE | {"num_attention_heads": 24, "num_key_value_heads": 24, "hidden_size": 3072}


def bytes_of(job, kind):
    phases = occurrences(profile_of(job).phases)
    return sum(
        n * p.size_bytes for p, n, _ in phases if isinstance(p, Collective) and p.kind == kind
    )


@pytest.mark.parametrize("rate", [400e9, 5e9])
@pytest.mark.parametrize(
    ("model", "rails", "settings"),
    [
        (DENSE, 8, {"dp": 32}),
        (DENSE, 8, {"dp": 32, "zero": 3, "recompute": "full"}),
        (DENSE, 2, {"dp": 16, "tp": 2, "zero": 2}),
        (DENSE, 8, {"tp": 4, "pp": 4, "dp": 4, "interleave": 2, "zero": 1}),
        (DENSE, 4, {"pp": 8, "dp": 2, "interleave": 1}),
        (DENSE, 8, {"tp": 16, "dp": 2}),
        (DENSE, 8, {"tp": 4, "cp": 8, "zero": 1}),
        (ODD, 8, {"tp": 3, "dp": 4, "pp": 2, "zero": 1}),
        (ODD, 8, {"dp": 12, "pp": 2, "global_batch": 48}),
        (EXPERTS, 8, {"dp": 32, "ep": 16, "zero": 1}),
        (EXPERTS, 4, {"tp": 2, "pp": 2, "dp": 16, "ep": 8, "cp": 2, "zero": 3}),
    ],
)
def test_the_estimate_is_the_routers_ideal_time(model, rails, settings, rate):
    job = job_of(model, server={"gpus": 8, "network_rate": rails * rate}, **settings)
    servers = job.gpus // 8
    fabric = {"kind": "leaf-spine", "leaves": rails, "spines": 2, "hosts_per_leaf": servers}
    fabric |= {"rails": rails, "gpus_per_server": 8, "link_rate": rate}
    entry = job_to_document(job, model) | {"name": "job", "servers": f"server[0-{servers - 1}]"}
    del entry["server"]
    scenario = scenario_from_document({"fabric": fabric, "jobs": [entry]})
    ideal_s = ideal_seconds(scenario.fabric, scenario.jobs[0])
    assert ideal_s == pytest.approx(estimate(job).iteration_s, rel=0.02)


@pytest.mark.parametrize("rate", [400e9, 5e9])
@pytest.mark.parametrize(
    ("servers", "settings"),
    [(16, {"tp": 8, "dp": 8, "zero": 3}), (36, {"pp": 2, "dp": 72, "ep": 8, "zero": 1})],
)
def test_traffic_inside_an_nvlink_domain_takes_the_estimates_time_and_no_more(
    servers, settings, rate
):
    settings |= {"global_batch": 288, "precision": "mxfp8"}
    job = job_of(EXPERTS, "GB200", {"network_rate": 4 * rate}, **settings)
    fabric = {"kind": "leaf-spine", "leaves": 4, "spines": 2, "hosts_per_leaf": 36, "rails": 4}
    fabric |= {"gpu": "GB200", "link_rate": rate}
    entry = job_to_document(job, EXPERTS) | {"name": "job", "servers": f"server[0-{servers - 1}]"}
    del entry["server"]
    scenario = scenario_from_document({"fabric": fabric, "jobs": [entry]})
    ideal_s = ideal_seconds(scenario.fabric, scenario.jobs[0])
    assert ideal_s == pytest.approx(estimate(job).iteration_s, rel=0.02)


@pytest.mark.parametrize(("zero", "gathers", "scatters"), [(1, 1, 1), (2, 1, 4), (3, 8, 4)])
def test_merged_bursts_keep_the_bytes_of_four_microbatches(zero, gathers, scatters):
    job = job_of(dp=16, zero=zero, precision="fp16")
    weights = 2 * job.model.parameters
    assert bytes_of(job, "all_gather") == pytest.approx(gathers * weights, rel=1e-3)
    assert bytes_of(job, "reduce_scatter") == pytest.approx(scatters * weights, rel=1e-3)


def test_every_microbatch_crosses_each_stage_boundary_both_ways():
    job = job_of(tp=8, pp=2)
    assert bytes_of(job, "send") == pytest.approx(2 * 64 * 4096 * 2048 * 2 / 8)
    sends = [p for p, _ in unrolled(profile_of(job).phases) if isinstance(p, Collective)]
    assert {send.groups[0] for send in sends} == {(0, 8), (8, 0)}


@pytest.mark.parametrize(("framework", "each"), [("megatron", 2), ("torchtitan", 4)])
def test_torchtitan_sends_its_gradients_in_fp32(framework, each):
    job = job_of(dp=64, zero=3, framework=framework)
    parameters = job.model.parameters
    assert bytes_of(job, "reduce_scatter") == pytest.approx(each * parameters, rel=1e-3)
    assert bytes_of(job, "all_gather") == pytest.approx(2 * 2 * parameters, rel=1e-3)
    assert estimate(job).memory.gradients == pytest.approx(each * parameters / 64, rel=1e-3)


def test_deepep_sends_a_token_once_to_each_server():
    model = EXPERTS | {"num_experts_per_tok": 8}
    once, each = (
        bytes_of(job_of(model, dp=16, ep=16, dispatcher=way), "all_to_all")
        for way in ("deepep", "all_to_all")
    )
    assert once == pytest.approx(each * 2 / 8, rel=0.01)


def test_nccl_is_told_the_size_of_one_call_and_the_gpu():
    job = job_of(gpu="A100-80", dp=64, zero=3, global_batch=512)
    profile = profile_of(job)
    calls = {p.call_bytes for p, _ in unrolled(profile.phases) if isinstance(p, Collective)}
    assert list(calls) == pytest.approx([2 * job.model.parameters / 9] * len(calls), rel=1e-3)
    assert profile.nccl.compute_capability == 8.0


def test_a_job_inside_one_server_only_computes():
    job = job_of(EXPERTS, tp=2, dp=4, ep=4, zero=3)
    (phase,) = profile_of(job).phases
    assert phase.seconds == pytest.approx(estimate(job).iteration_s)


def test_a_huge_job_has_few_phases():
    degrees = {"tp": 2, "pp": 4, "dp": 256, "cp": 8, "ep": 16, "zero": 3, "interleave": 2}
    profile = profile_of(job_of(EXPERTS, global_batch=2**15, **degrees))
    assert profile.ranks == 16384
    assert len(list(unrolled(profile.phases))) <= 120

import json
from itertools import pairwise
from statistics import mean

import pytest

from hocket.formats.errors import InputError
from hocket.formats.schema import validate
from hocket.training.document import TrainingEntry, job_to_document
from hocket.training.estimate import estimate
from support.models import DENSE, EXPERTS, job_of

EXPERT_LAYOUTS = {"ep": 2}, {"ep": 8, "etp": 1}


def measured_runs(shared, name):
    folder = shared / "data/llm-runs"
    for line in (folder / f"{name}.jsonl").read_text().splitlines():
        run = json.loads(line)
        yield run, estimate(validate(TrainingEntry, run["job"]).training_job(folder))


@pytest.mark.parametrize(
    ("runs", "has_experts", "limit"),
    [
        ("fsdp", False, 0.04),
        ("megatron", False, 0.04),
        ("current", False, 0.06),
        ("current", True, 0.1),
    ],
)
def test_measured_runs_are_predicted_within_their_range(shared, runs, has_experts, limit):
    errors, held = [], []
    for run, result in measured_runs(shared, runs):
        if (result.timed.model.experts > 1) == has_experts:
            least_s, most_s = result.iteration_range_s
            assert most_s < 2 * least_s
            held.append(least_s <= run["seconds"] <= most_s)
            errors.append(abs(result.iteration_s / run["seconds"] - 1))
    assert mean(errors) < limit
    assert mean(held) >= 0.9


@pytest.mark.parametrize("runs", ["fsdp", "megatron", "current"])
def test_a_run_that_ran_fits_unless_it_saved_activations_without_saying(shared, runs):
    too_large = [(run, result) for run, result in measured_runs(shared, runs) if not result.fits]
    assert len(too_large) <= 6
    for run, result in too_large:
        assert run["recompute_stated"] is False
        assert estimate(result.timed).fits


def test_narrower_formats_are_faster_and_keep_less():
    formats = ("bf16", "mxfp8", "nvfp4")
    results = [estimate(job_of("dense-8b.json", "GB200", precision=each)) for each in formats]
    for wide, narrow in pairwise(results):
        assert wide.iteration_s / 2 < narrow.iteration_s < wide.iteration_s / 1.1
        assert narrow.memory.activations < wide.memory.activations
        assert narrow.mfu < wide.mfu < 1


def test_states_are_narrowed_only_where_that_is_open_and_needed():
    def states(**settings):
        result = estimate(job_of("dense-8b.json", zero=1, **settings))
        training = result.timed.training
        return result.fits, training.gradient_precision, training.moment_precision

    assert states(dp=16, sequence=2048) == (True, None, None)
    assert states(dp=8) == (True, "bf16", None)
    assert states(dp=4, sequence=5120) == (True, "bf16", "bf16")
    assert states(dp=8, gradient_precision="fp32", moment_precision="fp32")[0] is False


@pytest.mark.parametrize(
    ("gpu", "sequence", "saving"),
    [
        ("H100", 13312, {"recompute": "selective", "framework": "megatron"}),
        ("H100", 16384, {"recompute": "selective"}),
        ("H100", 65536, {"recompute": "full"}),
        ("GB200", 40960, {"offload": 0.25}),
    ],
)
def test_a_job_that_does_not_fit_says_so_and_takes_the_time_of_one_that_does(gpu, sequence, saving):
    settings = {"model": "dense-8b.json", "gpu": gpu, "dp": 8, "zero": 3, "sequence": sequence}
    written, saved = estimate(job_of(**settings)), estimate(job_of(**settings | saving))
    assert (written.fits, saved.fits) == (False, True)
    assert written.iteration_s == saved.iteration_s


def test_offloading_over_pcie_costs_time():
    def slowdown(gpu):
        plain, offloaded = (estimate(job_of(gpu=gpu, offload=share)) for share in (0, 0.3))
        assert offloaded.memory.activations < 0.9 * plain.memory.activations
        return offloaded.iteration_s / plain.iteration_s

    assert slowdown("B200") > 1.5 * slowdown("GB200")


def test_experts_with_a_tensor_degree_of_their_own_skip_its_traffic():
    shared, own = (estimate(job_of(EXPERTS, tp=4, dp=2, **each)) for each in EXPERT_LAYOUTS)
    assert own.memory.weights == pytest.approx(shared.memory.weights)
    assert own.breakdown_s["tensor"] < shared.breakdown_s["tensor"] / 3


@pytest.mark.parametrize(("dp", "is_slowed"), [(64, False), (72, False), (128, True)])
def test_the_network_matters_only_beyond_an_nvlink_domain(dp, is_slowed):
    fast, slow = (
        estimate(job_of(gpu="GB200", server={"network_rate": rate}, dp=dp, global_batch=dp))
        for rate in ("1600Gbps", "10Gbps")
    )
    assert (slow.iteration_s > fast.iteration_s) == is_slowed


@pytest.mark.parametrize(
    ("dp", "ep", "is_whole"),
    [(256, 16, True), (96, 16, True), (576, 16, True), (144, 8, True), (144, 16, False)],
)
def test_groups_are_kept_whole_in_domains_of_72_where_there_is_room(dp, ep, is_whole):
    fast, slow = (
        estimate(job_of(EXPERTS, "GB300", {"network_rate": rate}, dp=dp, ep=ep, global_batch=dp))
        for rate in ("3200Gbps", "1Gbps")
    )
    assert (slow.breakdown_s["expert"] == fast.breakdown_s["expert"]) == is_whole


def test_one_measured_iteration_calibrates_the_job_and_its_other_plans():
    plain = estimate(job_of(dp=16))
    job = job_of(dp=16, measured=1.5 * plain.iteration_s)
    result = estimate(job)
    assert result.iteration_s == pytest.approx(1.5 * plain.iteration_s, rel=1e-5)
    assert result.iteration_range_s[1] / result.iteration_s < 1.15

    entry = job_to_document(job, DENSE)
    entry["parallel"]["dp"] = 8
    other = estimate(validate(TrainingEntry, entry).training_job())
    assert other.iteration_s == pytest.approx(1.5 * estimate(job_of(dp=8)).iteration_s, rel=0.1)


def test_the_breakdown_adds_up_even_where_hidden_traffic_overruns():
    slow = {"network_rate": "10Gbps"}
    result = estimate(job_of(EXPERTS, server=slow, tp=2, cp=2, pp=2, dp=8, ep=4, zero=3))
    assert sum(result.breakdown_s.values()) == pytest.approx(result.iteration_s)
    assert all(result.breakdown_s.values())
    assert max(result.breakdown_s, key=result.breakdown_s.get) == "data"


@pytest.mark.parametrize(
    ("zero", "each"), [(0, 16), (1, 4 + 12 / 16), (2, 2 + 14 / 16), (3, 16 / 16)]
)
def test_each_zero_stage_shards_more_of_the_state(zero, each):
    result = estimate(job_of(dp=16, zero=zero, precision="fp16"))
    assert sum(result.memory[:3]) == pytest.approx(each * result.parameters, rel=1e-3)


def test_expert_parallelism_divides_only_the_experts():
    whole, divided = (estimate(job_of(EXPERTS, dp=16, ep=ep)).memory.weights for ep in (1, 16))
    experts = 2 * 8 * 16 * 3 * 2048 * 5632
    assert whole - divided == pytest.approx(experts * 15 / 16)


def test_recomputation_trades_time_for_memory():
    none, selective, full = (
        estimate(job_of(flash_attention=False, recompute=way))
        for way in ("none", "selective", "full")
    )
    assert none.iteration_s < selective.iteration_s < full.iteration_s
    assert none.memory.activations > selective.memory.activations > full.memory.activations


@pytest.mark.parametrize(
    "saving", [{"cp": 2}, {"sequence_parallel": True}, {"flash_attention": True}]
)
def test_activations_shrink_with(saving):
    plain = {"tp": 4, "sequence_parallel": False, "flash_attention": False}
    before, after = (estimate(job_of(**each)).memory for each in (plain, plain | saving))
    assert after.activations < 0.97 * before.activations


def test_interleaving_shortens_the_bubble_only_in_whole_rounds():
    def bubble_s(interleave, batch):
        job = job_of("dense-8b.json", pp=4, interleave=interleave, global_batch=batch)
        return estimate(job).breakdown_s["bubble"]

    assert bubble_s(4, 8) == pytest.approx(bubble_s(1, 8) / 4, rel=0.02)
    assert bubble_s(4, 6) >= bubble_s(1, 6)


def test_the_slowest_stage_sets_the_pace_on_mixed_gpus():
    mixed = {"gpu": ["H100-80", "A100-80"], "pp": 2}
    even, suited = estimate(job_of(**mixed)), estimate(job_of(**mixed, layers=[6, 2]))
    slow = estimate(job_of(gpu="A100-80", pp=2))
    assert even.iteration_s == pytest.approx(slow.iteration_s, rel=0.02)
    assert suited.iteration_s < 0.7 * even.iteration_s


def test_a_job_survives_being_written_and_read():
    job = job_of(gpu=["H200", "A100-80"], pp=2, layers=[5, 3], server={"interconnect_rate": 1e12})
    assert validate(TrainingEntry, job_to_document(job, DENSE)).training_job() == job


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tp": 3}, "parallel.tp: 3 does not divide the model's 16 attention heads"),
        ({"pp": 9}, "parallel.pp: 9 stages are more"),
        ({"interleave": 2}, "parallel.interleave: interleaving needs a pipeline"),
        ({"pp": 2, "layers": [4, 5]}, "parallel.layers: expected 2 counts"),
        ({"dp": 2, "ep": 2}, "parallel.ep: the model has no experts"),
        ({"model": EXPERTS, "dp": 2, "ep": 4}, "parallel.ep: `ep` times `etp` is 4, and must"),
        ({"cp": 3}, "parallel.cp: 3 does not divide the sequence"),
        ({"dp": 48}, "training.global_batch: 64 is not a multiple"),
        ({"dp": 2**17, "tp": 2}, "past the limit"),
        ({"model": EXPERTS, "etp": 2}, "parallel.etp: `ep` times `etp` is 2"),
        ({"precision": "fp6"}, "training.precision: 'fp6' is not one of"),
        ({"precision": "fp8", "gpu": "A100-80"}, "training.precision: fp8 needs GPUs"),
        ({"precision": "nvfp4"}, "training.precision: nvfp4 needs Blackwell"),
        ({"precision": "fp32", "moment_precision": "bf16"}, "fp32 leaves no choice"),
        ({"measured": "3ms"}, "measured_iteration: 3 ms is too far from the estimate"),
        ({"gpu": "H101"}, "gpu: unknown GPU type"),
        ({"gpu": ["H100", "H100"]}, "gpu: give one GPU type"),
        ({"model": "nowhere.json"}, "model: .*nowhere.json: No such file"),
        ({"model": 7}, "model: expected the path"),
    ],
)
def test_a_job_that_would_not_start_is_told_where_and_why(settings, message):
    with pytest.raises(InputError, match=message):
        job_of(**settings)

import json

import pytest

from hocket.formats.errors import InputError
from hocket.formats.schema import validate
from hocket.training.document import TrainingEntry, job_to_document
from hocket.training.estimate import estimate
from support.models import DENSE, EXPERTS, job_of


@pytest.mark.parametrize(("runs", "limit"), [("fsdp", 0.04), ("megatron", 0.04)])
def test_measured_runs_are_predicted_and_fit(shared, runs, limit):
    errors = []
    for line in (shared / f"data/llm-runs/{runs}.jsonl").read_text().splitlines():
        run = json.loads(line)
        result = estimate(validate(TrainingEntry, run["job"]).training_job())
        assert result.fits
        errors.append(abs(result.iteration_s / run["seconds"] - 1))
    assert sum(errors) / len(errors) < limit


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
        ({"model": EXPERTS, "dp": 2, "ep": 4}, "parallel.ep: 4 does not divide `dp`"),
        ({"cp": 3}, "parallel.cp: 3 does not divide the sequence"),
        ({"dp": 48}, "training.global_batch: 64 is not a multiple"),
        ({"dp": 2**17, "tp": 2}, "past the limit"),
        ({"precision": "fp8"}, "training.precision: 'fp8' is not one of"),
        ({"gpu": "H101"}, "gpu: unknown GPU type"),
        ({"gpu": ["H100", "H100"]}, "gpu: give one GPU type"),
        ({"model": "nowhere.json"}, "model: .*nowhere.json: No such file"),
        ({"model": 7}, "model: expected the path"),
    ],
)
def test_a_job_that_would_not_start_is_told_where_and_why(settings, message):
    with pytest.raises(InputError, match=message):
        job_of(**settings)

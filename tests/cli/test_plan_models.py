"""`hocket plan estimate` and `search` for jobs given by their model."""

import json

import pytest
from typer.testing import CliRunner

from hocket.cli.plan import app
from hocket.formats.errors import InputError
from support.models import DENSE, MODELS

JOB = MODELS / "llama.yaml"
SMALL = {"num_hidden_layers": 6, "hidden_size": 512, "num_attention_heads": 8, "vocab_size": 30000}


def plan(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def plan_json(*arguments):
    return json.loads(plan(*arguments, "--json"))


@pytest.fixture
def search(tmp_path):
    """The start of a search for a config."""

    def arguments(config, gpus):
        (tmp_path / "config.json").write_text(json.dumps(config))
        return "search", "--model", tmp_path / "config.json", "--gpus", gpus, "--global-batch", 64

    return arguments


def test_a_job_file_gives_time_memory_parameters_and_utilisation():
    report = plan_json("estimate", JOB)
    assert report["parameters"] == 70_553_706_496
    assert 0.45 < report["mfu"] < 0.55
    least_s, most_s = report["iteration_seconds_range"]
    assert least_s < report["iteration_seconds"] < most_s < 2 * least_s
    assert report["peak_memory_bytes"] < 80e9
    assert "256 H100-80: tp 8, pp 4, dp 8, zero 1" in plan("estimate", JOB)


@pytest.mark.parametrize("gpus", ["H100-80=16", "H100=2,A100-40=4"])
def test_estimate_reads_whatever_search_prints(search, tmp_path, gpus):
    arguments = *search(DENSE, gpus), "--sequence", 2048, "--precision", "FP16"
    found = plan_json(*arguments)
    outputs = json.dumps(found["job"]), json.dumps(found), plan(*arguments, "--job", "mine")
    for output in outputs:
        (tmp_path / "job.yaml").write_text(output)
        again = plan_json("estimate", tmp_path / "job.yaml")
        for key in ("iteration_seconds", "peak_memory_bytes", "parameters", "mfu"):
            assert again[key] == found[key]
    (tmp_path / "plan.json").write_text(json.dumps(found["plan"]))
    assert plan_json("estimate", tmp_path / "plan.json", "--model", tmp_path / "config.json")


def test_experts_count_towards_memory(search):
    config = {"model_type": "mixtral", "num_hidden_layers": 16, "hidden_size": 2048}
    config |= {"num_attention_heads": 16, "intermediate_size": 8192, "vocab_size": 32000}
    config |= {"num_local_experts": 32, "num_experts_per_tok": 2}
    with pytest.raises(InputError, match=r"26\.2 B parameters take 314 GB.*fit on 8 H100-80"):
        plan(*search(config, "H100-80=1"))


def test_the_longest_context_is_not_the_training_sequence(search):
    found = plan_json(*search(DENSE | {"max_position_embeddings": 131072}, "H100-80=64"))
    assert found["job"]["training"]["sequence"] == 4096
    assert "taken as 4,096 tokens" in found["assumptions"][0]


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "gpt2", "n_layer": 6, "n_embd": 512, "n_head": 8, "vocab_size": 30000},
        {"model_type": "made_up_vl", "text_config": SMALL},
    ],
)
def test_other_keys_and_nested_configs_get_a_plan(search, config):
    assert plan_json(*search(config, "H100-80=4"))["parameters"] == pytest.approx(34.2e6, rel=0.01)


def test_a_slower_network_slows_the_best_plan(search):
    fast, slow = (
        plan_json(*search(DENSE, "H100=16"), "--network-rate", rate)["iteration_seconds"]
        for rate in ("3.2Tbps", "10Gbps")
    )
    assert slow > 1.1 * fast


def test_a_zone_changes_neither_the_estimator_nor_the_precision(search):
    plain, zoned, split = (
        plan_json(*search(DENSE, gpus)) for gpus in ("H100=16", "H100@a=16", "H100@a=8,H100@b=16")
    )
    assert plain["job"] == zoned["job"] == split["job"]
    assert plain["iteration_seconds"] == zoned["iteration_seconds"]
    assert (split["job"]["training"]["precision"], split["zone"]) == ("bf16", "b")
    assert "only --estimator sailor spans zones" in split["assumptions"][-1]


def test_a_running_job_changes_only_where_that_pays(search, tmp_path):
    (tmp_path / "now.json").write_text(plan(*search(DENSE, "H100=4"), "--json"))
    running = "--current", tmp_path / "now.json"
    assert "none: no other plan" in plan(*search(DENSE, "H100=8"), *running, "--iterations", 1)
    grown = plan_json(*search(DENSE, "H100=8"), *running)
    assert (grown["gpus"], grown["forced"]) == (8, False)
    assert grown["change"]["seconds"] > 30
    assert plan_json(*search(DENSE, "H100=2"), *running)["forced"]


def test_a_plan_is_printed_for_a_framework():
    *report, flags = plan("estimate", JOB, "--launch", "megatron").splitlines()
    assert "--pipeline-model-parallel-size 4" in flags
    assert {"iteration", "memory"} < {line.removeprefix("# ").split()[0] for line in report}
    settings = plan_json("estimate", JOB, "--launch", "torchtitan")["launch"]
    assert settings["parallelism"]["data_parallel_shard_degree"] == 8


def test_a_launch_under_torchtitan_is_estimated_with_its_fp32_gradients(tmp_path):
    job = {"model": DENSE, "gpu": "H100", "parallel": {"dp": 16, "zero": 3}}
    (path := tmp_path / "job.json").write_text(json.dumps(job | {"training": {"global_batch": 16}}))
    plain, titan = (plan_json("estimate", path, *each) for each in ([], ["--launch", "torchtitan"]))
    assert any("sharded in bf16" in note for note in plain["assumptions"])
    assert titan["memory_bytes"]["gradients"] == 2 * plain["memory_bytes"]["gradients"]
    assert titan["job"]["training"]["framework"] == "torchtitan"


@pytest.mark.parametrize(
    ("gpus", "flags", "message"),
    [
        ("H100=8", ["--precision", "fp6"], "--precision: 'fp6' is not one of"),
        ("H100=8", ["--precision", "mxfp8"], "--precision: mxfp8 needs Blackwell"),
        ("H100=8", ["--network-rate", "quick"], "--network-rate: "),
        ("H100=8", ["--launch", "deepspeed"], "megatron or torchtitan"),
        ("H100=8", ["--objective", "cost"], "H100-80 has no price"),
        ("H100=8", ["--estimator", "sailor", "--precision", "bf16"], "--precision: does not go"),
    ],
)
def test_bad_flags_are_refused(search, gpus, flags, message):
    with pytest.raises(InputError, match=message):
        plan(*search(DENSE, gpus), *flags)


def test_a_scenarios_job_is_estimated_as_it_stands(tmp_path):
    text = JOB.read_text().replace("dense-70b.json", str(MODELS / "dense-70b.json"))
    (tmp_path / "job.yaml").write_text(text + "weight: 2\nnccl: {NCCL_ALGO: ring}\n")
    assert plan_json("estimate", tmp_path / "job.yaml")["mfu"] == plan_json("estimate", JOB)["mfu"]


def test_a_bad_job_names_its_line(tmp_path):
    text = JOB.read_text().replace("dense-70b.json", str(MODELS / "dense-70b.json"))
    (tmp_path / "job.yaml").write_text(text.replace("parallel:", "paralel:"))
    with pytest.raises(InputError, match="line 5: paralel: unknown key; did you mean 'parallel'"):
        plan("estimate", tmp_path / "job.yaml")

"""`hocket plan estimate`, `search` and `share`, in this process: each start-up takes a second."""

import json
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from hocket.cli.plan import app
from hocket.formats.errors import InputError
from hocket.simulation.document import scenario_from_document
from support.commands import hocket

EXAMPLES = Path(__file__).parents[2] / "examples"
MODEL, PLAN = EXAMPLES / "sizing/model.yaml", EXAMPLES / "sizing/plan.yaml"
FUNCTIONS, PAIRS = EXAMPLES / "sharing/functions.yaml", EXAMPLES / "sharing/pairs.json"


def plan(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def plan_json(*arguments):
    return json.loads(plan(*arguments, "--json"))


def edited(source, folder, old, new):
    text = source.read_text()
    assert old in text
    (folder / source.name).write_text(text.replace(old, new, 1))
    return folder / source.name


def test_estimate_agrees_with_search_on_its_plan(shared, tmp_path):
    inputs = "--profiles", shared / "data/sailor", "--model", "OPT-350"
    found = plan_json("search", *inputs, "--gpus", "A100-40=32,V100-16=96")
    (tmp_path / "plan.json").write_text(json.dumps(found["plan"]))
    again = plan_json("estimate", tmp_path / "plan.json", *inputs)
    for key in ("iteration_seconds", "peak_memory_bytes", "dollars"):
        assert again[key] == found[key] > 0
    assert again["assumptions"] == []


def test_a_plans_measurements_are_never_read(shared, tmp_path):
    inputs = "--profiles", shared / "data/sailor", "--model", "opt-350"
    path = shared / "data/sailor/measured/opt350-gh200/plan_config_N4_D2.json"
    spoiled = json.loads(path.read_text()) | dict.fromkeys(("real", "max_mem", "red_grads"), "x")
    (tmp_path / "plan.json").write_text(json.dumps(spoiled), encoding="utf-8-sig")
    assert plan("estimate", tmp_path / "plan.json", *inputs) == plan("estimate", path, *inputs)


def test_dimensions_alone_give_an_estimate_that_says_it_is_rough():
    output = plan("estimate", PLAN, "--model", MODEL)
    assert "7-25" in output
    assert "A100-40 at degree 2 and microbatch 1 has no measured profile" in output


def test_a_hugging_face_config_gives_the_same_dimensions(tmp_path):
    config = {"num_hidden_layers": 24, "hidden_size": 2048, "num_attention_heads": 16}
    config |= {"max_position_embeddings": 2048, "vocab_size": 50304, "architectures": ["X"]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    ours, theirs = (plan("estimate", PLAN, "--model", m) for m in (MODEL, tmp_path / "config.json"))
    assert ours == theirs


def test_a_folder_can_add_gpu_types_and_prices(tmp_path):
    new = {"memory": "48GB", "tflops": 180, "memory_rate": "864GB/s", "peer_rate": "25GB/s"}
    gpus = {"L40S": new | {"dollars_per_hour": 1}, "a100-40": {"dollars_per_hour": 1000}}
    (tmp_path / "gpus.yaml").write_text(yaml.safe_dump({"gpus": gpus}))
    inputs = "--model", MODEL, "--profiles", tmp_path, "--gpus", "l40s = 2, A100-40=2,"
    assert plan_json("search", *inputs, "--objective", "Cost")["job"]["gpu"] == "L40S"
    found = plan_json("search", *inputs, "--objective", "Cost", "--estimator", "Sailor")
    assert {node["gpu"] for stage in found["memory"] for node in stage} == {"L40S"}


def test_a_plan_is_a_job_for_a_scenario(tmp_path):
    (job,) = yaml.safe_load(plan("estimate", PLAN, "--model", MODEL, "--job", "gpt"))
    fabric = {"kind": "fat-tree", "k": 4, "link_rate": "100Gbps"}
    scenario = scenario_from_document({"fabric": fabric, "jobs": [job]}, tmp_path)
    assert scenario.jobs[0].profile.ranks == 4


@pytest.mark.parametrize("estimator", ["hocket", "sailor"])
def test_search_and_estimate_keep_to_the_estimator_of_a_search_s_output(tmp_path, estimator):
    inputs = "search", "--model", MODEL, "--gpus"
    found = plan_json(*inputs, "A100-40=4", "--estimator", estimator)
    (tmp_path / "now.json").write_text(json.dumps(found))
    again = plan_json("estimate", tmp_path / "now.json", "--model", MODEL)
    assert again["iteration_seconds"] == found["iteration_seconds"]
    running = "--current", tmp_path / "now.json"
    assert "none: no other plan" in plan(*inputs, "A100-40=8", *running, "--iterations", 1)
    assert plan_json(*inputs, "A100-40=8", *running)["change"]["seconds"] > 30
    assert plan_json(*inputs, "A100-40=3", *running, "--restart", "1min")["forced"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[7, 8,", "[8,", r"plan.yaml, line 8: .*layers_per_stage\[1\]: expected layers 7"),
        (", 25]", "]", "line 6: .*the plan has 25 layers, and small-gpt has 26"),
        ("V100-16", "V100-61", "line 10: .*did you mean 'V100-16'"),
        ("4, east]], 4", "2, east]], 4", "degree 4 needs 4 GPUs"),
        ("        - [[[A100-40, 2, west]], 2]\n", "", "1 replicas, and the stage before has 2"),
        ("gbs: 512", "gbs: 1", "line 3: gbs: too small"),
        ("mbs: 1", "mbs: 0", "line 4: mbs: expected at least 1; found"),
    ],
)
def test_a_bad_plan_is_told_where_and_why(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        plan("estimate", edited(PLAN, tmp_path, old, new), "--model", MODEL)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--gpus", "A100-40"], "not of the form A100-40=32"),
        (["--gpus", "A100-40=1,a100-40=2"], "given twice"),
        (["--gpus", "A100-40=0"], "1 to 131,072 GPUs"),
        (["--gpus", "A100-40=999999"], "1 to 131,072 GPUs"),
        (["--gpus", "A100-40=2", "--budget", "nan"], "must be finite"),
        (["--gpus", "A100-40=2", "--objective", "speed"], "throughput or cost"),
        (["--gpus", "A100-40=2", "--profiles", "nowhere"], "not a folder"),
        (["--gpus", "A100-40=2", "--estimator", "guess"], "--estimator: must be hocket or sailor"),
    ],
)
def test_bad_flags_are_refused(flags, message):
    with pytest.raises(InputError, match=message):
        plan("search", "--model", MODEL, *flags)


def test_a_bad_profile_names_its_file_and_place(tmp_path):
    sizes = {"params_bytes": 1, "act_mem_bytes": 1, "act_output_bytes": 1}
    (tmp_path / "llm_info.json").write_text(json.dumps({"tiny": {"1": {"0": sizes}}}))
    times = {"tiny": {"A100-40": {"1": {"1": {"0": [1, -1, 0]}}}}}
    (tmp_path / "profiles_tmp.json").write_text(json.dumps(times))
    inputs = "search", "--profiles", tmp_path, "--gpus", "A100-40=1", "--model"
    with pytest.raises(InputError, match=r"profiles_tmp.json, line 1: tiny.A100-40.1.1.0\[1\]"):
        plan(*inputs, "tiny")
    result = hocket("plan", *inputs, "tiyn")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.endswith("did you mean 'tiny'?\n")


def test_share_saves_gpus_and_keeps_interfering_steps_apart():
    result = plan_json("share", FUNCTIONS, "--interference", PAIRS)
    grants = {grant["name"]: grant for grant in result["grants"]}
    assert result["peak_gpus"] < result["whole_gpus"]["peak_gpus"]
    assert grants["embed"]["host"] == grants["score"]["host"]
    assert grants["embed"]["gpu"] != grants["score"]["gpu"]
    assert grants["score"]["environment"]["CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"] == "40"
    assert 1 < max(grant["slowdown"] for grant in grants.values()) <= 1.25


def test_share_warns_of_a_workload_that_was_not_measured(tmp_path):
    path = edited(FUNCTIONS, tmp_path, "workload: score", "workload: scores")
    assert "no workload 'scores'; did you mean" in plan("share", path, "--interference", PAIRS)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("25%", "25", r"line 6: functions\[0\].compute: a share of a GPU is above 0 and at most 1"),
        ("12GB", "20GB", "no GPU has 20 GB"),
        ("12GB", "12", "a bare number is bytes"),
        ("[decode]", "[decoder]", "did you mean 'decode'"),
        ("name: rerank", "name: score", "another function is named"),
        ("node1", "node0", "listed twice"),
        ("kind: V100-16", "kind: T4", r"gpus\[0\].memory: required"),
    ],
)
def test_bad_functions_are_told_where_and_why(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        plan("share", edited(FUNCTIONS, tmp_path, old, new))

import pytest

from hocket.formats.errors import InputError
from hocket.training.frameworks import FRAMEWORKS, framework_named
from support.models import EXPERTS, job_of

MEGATRON, TORCHTITAN = FRAMEWORKS["megatron"], FRAMEWORKS["torchtitan"]


def test_megatron_gets_the_degrees_and_the_batch():
    job = job_of(tp=2, pp=2, dp=4, interleave=2, zero=1, recompute="full")
    assert framework_named("Megatron-LM").text_of(MEGATRON.settings(job)) == (
        "--tensor-model-parallel-size 2 --pipeline-model-parallel-size 2 "
        "--num-layers-per-virtual-pipeline-stage 2 --context-parallel-size 1 --sequence-parallel "
        "--tp-comm-overlap --seq-length 4096 --micro-batch-size 1 --global-batch-size 64 --bf16 "
        "--recompute-granularity full --recompute-method uniform --recompute-num-layers 1 "
        "--overlap-grad-reduce --use-distributed-optimizer --overlap-param-gather"
    )


def test_the_settings_are_also_a_command_line():
    words = " ".join(TORCHTITAN.arguments(job_of(pp=2, layers=[7, 1])))
    assert "--training.max_context_length 4096 " in words
    assert "--training.disable_cuda_graphs --parallelism" in words
    assert words.endswith(",layers.6 layers.7,norm,lm_head activation-checkpoint:none")
    assert MEGATRON.variables(job_of(tp=2)) == {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}
    assert not MEGATRON.variables(job_of(tp=2, dp=2, zero=3))


def test_megatron_gets_the_format_the_experts_and_the_states_that_fit():
    job = job_of(EXPERTS, "GB200", tp=2, dp=8, ep=16, etp=1, zero=1, precision="mxfp8")
    words = " ".join(MEGATRON.arguments(job))
    assert "--expert-model-parallel-size 16 --expert-tensor-parallel-size 1 " in words
    assert "--moe-flex-dispatcher-backend hybridep " in words
    assert "--bf16 --fp8-format e4m3 --fp8-recipe mxfp8 " in words
    assert "--grad-reduce-in-bf16" not in words
    assert not MEGATRON.variables(job)
    assert "--grad-reduce-in-bf16" in MEGATRON.arguments(job_of("dense-8b.json", dp=8, zero=1))


def test_torchtitan_counts_its_batches_in_tokens():
    job = job_of(dp=8, zero=3, microbatch=2, recompute="selective")
    settings = TORCHTITAN.settings(job)
    assert settings["training"]["num_tokens_per_microbatch_per_dp_rank"] == 2 * 4096
    assert settings["training"]["num_tokens_per_train_step"] == 64 * 4096
    assert settings["training"]["disable_cuda_graphs"] is False
    assert TORCHTITAN.text_of(settings).endswith("activation_checkpoint = SelectiveAC.Config()")


def test_uneven_stages_are_spelled_out_for_both():
    job = job_of(pp=2, interleave=2, layers=[5, 3])
    assert "Et*2|t*2|t*3|t*1L" in MEGATRON.settings(job)
    tables = TORCHTITAN.settings(job)
    parts = tables["parallelism"]["module_fqns_per_model_part"]
    assert parts[0] == ["tok_embeddings", "layers.0", "layers.1"]
    assert parts[3] == ["layers.7", "norm", "lm_head"]
    assert tables["parallelism"]["num_pp_microbatches"] == 64
    assert "pipeline_parallel_schedule = 'Interleaved1F1B'" in TORCHTITAN.text_of(tables)


@pytest.mark.parametrize(
    ("framework", "settings", "message"),
    [
        (MEGATRON, {"pp": 2, "dp": 2, "zero": 3}, "Megatron-LM cannot run ZeRO 2 or 3"),
        (MEGATRON, {"tp": 16}, "does not divide the key heads"),
        (MEGATRON, {"pp": 2, "offload": 0.5}, "offloaded layers in a pipeline"),
        (TORCHTITAN, {"gradient_precision": "bf16"}, "gradients in bf16"),
        (TORCHTITAN, {"model": EXPERTS, "tp": 2, "dp": 2, "ep": 2, "zero": 3}, "`etp` is 1"),
        (TORCHTITAN, {"precision": "fp16"}, "torchtitan cannot run fp16"),
        (TORCHTITAN, {"dp": 2, "zero": 1}, "ZeRO 1 without a pipeline"),
    ],
)
def test_a_plan_that_a_framework_cannot_run_is_refused(framework, settings, message):
    with pytest.raises(InputError, match=message):
        framework.settings(job_of(**settings))

import pytest

from hocket.formats.errors import InputError
from hocket.training.frameworks import FRAMEWORKS, framework_named
from support.models import job_of

MEGATRON, TORCHTITAN = FRAMEWORKS["megatron"], FRAMEWORKS["torchtitan"]


def test_megatron_gets_the_degrees_and_the_batch():
    job = job_of(tp=2, pp=2, dp=4, interleave=2, zero=1, recompute="full")
    assert framework_named("Megatron-LM").text_of(MEGATRON.settings(job)) == (
        "--tensor-model-parallel-size 2 --pipeline-model-parallel-size 2 "
        "--num-layers-per-virtual-pipeline-stage 2 --context-parallel-size 1 --sequence-parallel "
        "--seq-length 4096 --micro-batch-size 1 --global-batch-size 64 --bf16 "
        "--recompute-granularity full --recompute-method uniform --recompute-num-layers 1 "
        "--overlap-grad-reduce --use-distributed-optimizer --overlap-param-gather"
    )


def test_the_settings_are_also_a_command_line():
    words = " ".join(TORCHTITAN.arguments(job_of(pp=2, layers=[7, 1])))
    assert "--training.seq_len 4096 " in words
    assert ",layers.6 layers.7,norm,output --activation_checkpoint.mode none" in words
    assert MEGATRON.variables(job_of(tp=2)) == {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}
    assert not MEGATRON.variables(job_of(tp=2, dp=2, zero=3))


def test_uneven_stages_are_spelled_out_for_both():
    job = job_of(pp=2, interleave=2, layers=[5, 3])
    assert "Et*2|t*2|t*3|t*1L" in MEGATRON.settings(job)
    tables = TORCHTITAN.settings(job)
    parts = tables["parallelism"]["module_fqns_per_model_part"]
    assert parts[0] == ["tok_embeddings", "layers.0", "layers.1"]
    assert parts[3] == ["layers.7", "norm", "output"]
    assert tables["training"]["local_batch_size"] == 64
    assert 'pipeline_parallel_schedule = "Interleaved1F1B"' in TORCHTITAN.text_of(tables)


@pytest.mark.parametrize(
    ("framework", "settings", "message"),
    [
        (MEGATRON, {"pp": 2, "dp": 2, "zero": 3}, "Megatron-LM cannot run ZeRO 2 or 3"),
        (MEGATRON, {"tp": 16}, "does not divide the key heads"),
        (TORCHTITAN, {"precision": "fp16"}, "torchtitan cannot run fp16"),
        (TORCHTITAN, {"dp": 2, "zero": 1}, "ZeRO 1 without a pipeline"),
    ],
)
def test_a_plan_that_a_framework_cannot_run_is_refused(framework, settings, message):
    with pytest.raises(InputError, match=message):
        framework.settings(job_of(**settings))

"""What torchtitan can run, and a job's plan as the fields of its `Trainer.Config`."""

from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import Any

from hocket.training.job import TrainingJob
from hocket.training.stages import layers_by_chunk

# A narrow format is part of the model's specification, which no flag or field can change.
CONVERTERS = {
    "fp8": "Float8LinearConverter",
    "mxfp8": "MXFP8LinearConverter",
    "nvfp4": "NVFP4LinearConverter",
}
_CHECKPOINTING = {"selective": "SelectiveAC", "full": "FullAC"}


def fault(job: TrainingJob) -> str | None:
    parallel, training = job.parallel, job.training
    replicated, pipelined = parallel.replicas > 1, parallel.pp > 1
    expected_etp = 1 if parallel.ep > 1 else parallel.tp
    limits = {
        "fp16": training.precision == "fp16",
        "without flash attention": not training.flash_attention,
        "gradients in bf16": training.gradient_precision == "bf16",
        "moments in bf16": training.moment_precision == "bf16",
        "DeepEP from these settings": training.dispatcher == "deepep",
        "offloaded activations": training.offload > 0,
        "a pipeline with tied embeddings": pipelined and job.model.tied,
        "a pipeline with fewer microbatches than stages": job.microbatches < parallel.pp,
        "experts unless `etp` is 1 beside `ep`, or else is `tp`": (
            job.model.experts > 1 and parallel.expert_tp != expected_etp
        ),
        # Its pipelines hold whole weights and gradients until the last microbatch.
        "a pipeline at any ZeRO stage but 1": replicated and pipelined and parallel.zero != 1,
        "ZeRO 1 without a pipeline": replicated and not pipelined and parallel.zero == 1,
        "ZeRO 0 beside any other parallelism": (
            replicated and parallel.zero == 0 and (job.gpus > parallel.dp or parallel.ep > 1)
        ),
    }
    return next((what for what, is_asked in limits.items() if is_asked), None)


def fields(job: TrainingJob) -> dict[str, Any]:
    """It counts batches in tokens. `activation_checkpoint` is the name of one of its policies."""
    parallel, training = job.parallel, job.training
    degrees: dict[str, object] = {
        "data_parallel_replicate_degree": 1 if parallel.zero else parallel.dp,
        "data_parallel_shard_degree": parallel.dp if parallel.zero else 1,
        "fsdp_reshard_after_forward": "always" if parallel.zero == 3 else "never",
        "tensor_parallel_degree": parallel.tp,
        "enable_sequence_parallel": training.sequence_parallel,
        "context_parallel_degree": parallel.cp,
        "pipeline_parallel_degree": parallel.pp,
        "expert_parallel_degree": parallel.ep,
    }
    if parallel.pp > 1:
        cuts = pairwise(accumulate(layers_by_chunk(job), initial=0))
        parts = [[f"layers.{layer}" for layer in range(*cut)] for cut in cuts]
        parts[0].insert(0, "tok_embeddings")
        parts[-1] += ["norm", "lm_head"]
        degrees |= {
            "pipeline_parallel_schedule": "Interleaved" * (parallel.interleave > 1) + "1F1B",
            "num_pp_microbatches": job.microbatches,
            "module_fqns_per_model_part": parts,
        }
    return {
        "training": {
            "max_context_length": training.sequence,
            "num_tokens_per_microbatch_per_dp_rank": training.microbatch * training.sequence,
            "num_tokens_per_train_step": training.global_batch * training.sequence,
            "mixed_precision_param": "float32" if training.precision == "fp32" else "bfloat16",
            "mixed_precision_reduce": "float32",
            # It cannot capture a pipeline, nor a dispatch of tokens that waits for the CPU.
            "disable_cuda_graphs": parallel.pp > 1 or parallel.ep > 1,
        },
        "parallelism": degrees,
        "activation_checkpoint": training.recompute,
    }


def as_recipe(settings: Mapping[str, Any]) -> str:
    """The lines for a recipe, which is a function that changes a `config` and returns it."""
    lines = [f"config.{name} = {value!r}" for name, value in _dotted(settings).items()]
    if policy := _CHECKPOINTING.get(settings["activation_checkpoint"]):
        lines.insert(0, f"from torchtitan.distributed.activation_checkpoint import {policy}")
    lines.append(f"config.activation_checkpoint = {policy and f'{policy}.Config()'}")
    return "\n".join(lines)


def as_flags(settings: Mapping[str, Any]) -> list[str]:
    """A list of lists is a word for each, with commas within. The policy must come last."""
    words = []
    for name, value in _dotted(settings).items():
        if isinstance(value, bool):
            words.append(f"--{name if value else name.replace('.', '.no_')}")
        else:
            values = map(",".join, value) if isinstance(value, list) else [str(value)]
            words += [f"--{name}", *values]
    return [*words, f"activation-checkpoint:{settings['activation_checkpoint']}"]


def _dotted(settings: Mapping[str, Any]) -> dict[str, Any]:
    sections = ("training", "parallelism")
    return {f"{name}.{key}": value for name in sections for key, value in settings[name].items()}

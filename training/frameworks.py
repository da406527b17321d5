"""A job's plan as the settings of Megatron-LM and of torchtitan.

The model, the data and the optimiser's rates are left to the user's own script.
"""

import json
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

from hocket.formats.errors import InputError
from hocket.training.job import TrainingJob
from hocket.training.stages import layers_by_chunk

_Rules = list[tuple[bool, str]]


@dataclass(frozen=True)
class Framework:
    """`limits` pairs each thing that the framework cannot do with whether a job asks for it."""

    name: str
    limits: Callable[[TrainingJob], _Rules]
    settings_of: Callable[[TrainingJob], Any]
    text_of: Callable[[Any], str]
    words_of: Callable[[Any], list[str]]
    variables: Callable[[TrainingJob], dict[str, str]]

    def fault(self, job: TrainingJob) -> str | None:
        parallel = job.parallel
        is_sequence_split = job.training.sequence_parallel and parallel.tp > 1
        pieces = parallel.tp * (2 * parallel.cp if parallel.cp > 1 else 1)
        widths = [mlp.width for kind in job.model.kinds for mlp in (kind.dense, kind.routed) if mlp]
        shared = [
            (
                any(width % parallel.tp for width in widths),
                "a tensor degree that does not divide the width of the MLPs",
            ),
            (
                job.model.kinds[0].attention.kv_heads % parallel.tp != 0,
                "a tensor degree that does not divide the key heads",
            ),
            (
                parallel.interleave > 1 and job.microbatches % parallel.pp != 0,
                "interleaving unless `pp` divides the count of microbatches",
            ),
            (
                parallel.cp > 1 and job.training.sequence % (2 * parallel.cp) != 0,
                "context parallelism unless twice `cp` divides the sequence",
            ),
            (
                is_sequence_split and job.training.sequence % pieces != 0,
                "sequence parallelism unless `tp` divides each GPU's piece of the sequence",
            ),
        ]
        return next((what for asked, what in shared + self.limits(job) if asked), None)

    def settings(self, job: TrainingJob) -> Any:
        if fault := self.fault(job):
            raise InputError(f"{self.name} cannot run {fault}")
        return self.settings_of(job)

    def arguments(self, job: TrainingJob) -> list[str]:
        """The settings as the end of a command line, where they override the script's own."""
        return self.words_of(self.settings(job))


def _megatron_limits(job: TrainingJob) -> _Rules:
    parallel, training = job.parallel, job.training
    return [
        (parallel.zero >= 2 and parallel.pp > 1, "ZeRO 2 or 3 in a pipeline"),
        (
            job.model.experts > 1 and parallel.tp > 1 and not training.sequence_parallel,
            "experts with tensor parallelism but without sequence parallelism",
        ),
        (
            parallel.cp > 1 and not training.flash_attention,
            "context parallelism without flash attention",
        ),
    ]


def _megatron_arguments(job: TrainingJob) -> list[str]:
    parallel, training = job.parallel, job.training
    chunks = layers_by_chunk(job)
    even = len(set(chunks)) == 1
    # True is a flag without a value, and False leaves the flag out.
    flags: dict[str, object] = {
        "tensor-model-parallel-size": parallel.tp,
        "pipeline-model-parallel-size": parallel.pp,
        "num-layers-per-virtual-pipeline-stage": even and parallel.interleave > 1 and chunks[0],
        "pipeline-model-parallel-layout": not even and _megatron_layout(chunks),
        "context-parallel-size": parallel.cp,
        "expert-model-parallel-size": job.model.experts > 1 and parallel.ep,
        "moe-token-dispatcher-type": job.model.experts > 1 and "alltoall",
        "moe-grouped-gemm": job.model.experts > 1 and training.precision == "bf16",
        "sequence-parallel": training.sequence_parallel and parallel.tp > 1,
        "seq-length": training.sequence,
        "micro-batch-size": training.microbatch,
        "global-batch-size": training.global_batch,
        training.precision: training.precision != "fp32",
        "attention-backend": not training.flash_attention and "unfused",
        "recompute-granularity": training.recompute != "none" and training.recompute,
        "recompute-method": training.recompute == "full" and "uniform",
        "recompute-num-layers": training.recompute == "full" and 1,
        "overlap-grad-reduce": True,
        "use-distributed-optimizer": parallel.zero > 0,
        "overlap-param-gather": parallel.zero > 0,
    }
    if parallel.zero >= 2:
        flags |= {
            "use-megatron-fsdp": True,
            "data-parallel-sharding-strategy": "optim_grads" + "_params" * (parallel.zero == 3),
            "grad-reduce-in-bf16": training.precision == "bf16",
            "no-gradient-accumulation-fusion": True,
            "ckpt-format": "fsdp_dtensor",
        }
    arguments = []
    for flag, value in flags.items():
        if value is not False:
            arguments += [f"--{flag}"] if value is True else [f"--{flag}", str(value)]
    return arguments


def _megatron_variables(job: TrainingJob) -> dict[str, str]:
    """It refuses these degrees on more than one stream, and its FSDP on only one."""
    parallel = job.parallel
    is_ordered = max(parallel.tp, parallel.cp) > 1 and parallel.zero < 2
    return {"CUDA_DEVICE_MAX_CONNECTIONS": "1"} if is_ordered else {}


def _megatron_layout(chunks: list[int]) -> str:
    """Bars part the chunks. E is the embedding, t a layer, and L the loss."""
    return "E" + "|".join(f"t*{count}" if count else "" for count in chunks) + "L"


def _torchtitan_limits(job: TrainingJob) -> _Rules:
    parallel, training = job.parallel, job.training
    replicated, pipelined = parallel.replicas > 1, parallel.pp > 1
    return [
        (training.precision == "fp16", "fp16"),
        (not training.flash_attention, "without flash attention"),
        (parallel.tp > 1 and not training.sequence_parallel, "without sequence parallelism"),
        (pipelined and job.model.tied, "a pipeline with tied embeddings"),
        (job.microbatches < parallel.pp, "a pipeline with fewer microbatches than stages"),
        # Its pipelines hold whole weights and gradients until the last microbatch.
        (replicated and pipelined and parallel.zero != 1, "a pipeline at any ZeRO stage but 1"),
        (replicated and not pipelined and parallel.zero == 1, "ZeRO 1 without a pipeline"),
        (
            replicated and parallel.zero == 0 and (job.gpus > parallel.dp or parallel.ep > 1),
            "ZeRO 0 beside any other parallelism",
        ),
    ]


def _torchtitan_tables(job: TrainingJob) -> dict[str, dict[str, object]]:
    parallel, training = job.parallel, job.training
    degrees: dict[str, object] = {
        "data_parallel_replicate_degree": 1 if parallel.zero else parallel.dp,
        "data_parallel_shard_degree": parallel.dp if parallel.zero else 1,
        "fsdp_reshard_after_forward": "always" if parallel.zero == 3 else "never",
        "tensor_parallel_degree": parallel.tp,
        "context_parallel_degree": parallel.cp,
        "pipeline_parallel_degree": parallel.pp,
    }
    if job.model.experts > 1:
        degrees["expert_parallel_degree"] = parallel.ep
        degrees["expert_tensor_parallel_degree"] = parallel.tp
    if parallel.pp > 1:
        cuts = pairwise(accumulate(layers_by_chunk(job), initial=0))
        parts = [[f"layers.{layer}" for layer in range(*cut)] for cut in cuts]
        parts[0].insert(0, "tok_embeddings")
        parts[-1] += ["norm", "output"]
        degrees |= {
            "pipeline_parallel_schedule": "Interleaved" * (parallel.interleave > 1) + "1F1B",
            "pipeline_parallel_microbatch_size": training.microbatch,
            "module_fqns_per_model_part": parts,
        }
    # Without a pipeline, the local batch is one microbatch and gradients accumulate.
    local_batch = training.microbatch * (job.microbatches if parallel.pp > 1 else 1)
    return {
        "training": {
            "seq_len": training.sequence,
            "global_batch_size": training.global_batch,
            "local_batch_size": local_batch,
            "mixed_precision_param": "bfloat16" if training.precision == "bf16" else "float32",
        },
        "parallelism": degrees,
        "activation_checkpoint": {"mode": "full" if training.recompute == "full" else "none"},
    }


def _as_toml(tables: Mapping[str, Mapping[str, object]]) -> str:
    """JSON spells whole numbers, plain strings and lists as TOML does."""
    return "\n\n".join(
        "\n".join([f"[{name}]", *(f"{key} = {json.dumps(value)}" for key, value in table.items())])
        for name, table in tables.items()
    )


def _as_flags(tables: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """torchtitan reads a list of lists as a word for each, with commas within."""
    words = []
    for name, table in tables.items():
        for key, value in table.items():
            values = map(",".join, value) if isinstance(value, list) else [str(value)]
            words += [f"--{name}.{key}", *values]
    return words


FRAMEWORKS: Mapping[str, Framework] = {
    "megatron": Framework(
        "Megatron-LM", _megatron_limits, _megatron_arguments, shlex.join, list, _megatron_variables
    ),
    "torchtitan": Framework(
        "torchtitan", _torchtitan_limits, _torchtitan_tables, _as_toml, _as_flags, lambda job: {}
    ),
}


def is_runnable(job: TrainingJob, framework: Framework | None) -> bool:
    """Whether that framework can run the job, or without one, whether any can."""
    return any(not each.fault(job) for each in ([framework] if framework else FRAMEWORKS.values()))


def framework_named(name: str) -> Framework:
    framework = FRAMEWORKS.get(name.strip().lower().removesuffix("-lm"))
    if framework is None:
        raise InputError(f"the framework is {' or '.join(FRAMEWORKS)}, not {name[:40]!r}")
    return framework

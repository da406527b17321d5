"""What Megatron-LM can run, and a job's plan as its arguments."""

import math

from hocket.training.job import TrainingJob
from hocket.training.segments import overlaps_expert_traffic, overlaps_tensor_traffic
from hocket.training.stages import layers_by_chunk

# True is a flag without a value, False leaves the flag out, and a list is several values.
_Flags = dict[str, object]

_RECIPES: dict[str, _Flags] = {
    "fp8": {"fp8-format": "hybrid", "fp8-recipe": "tensorwise"},
    "mxfp8": {"fp8-format": "e4m3", "fp8-recipe": "mxfp8"},
    "nvfp4": {"fp4-format": "e2m1", "fp4-recipe": "nvfp4"},
}


def fault(job: TrainingJob) -> str | None:
    parallel, training = job.parallel, job.training
    if parallel.zero >= 2 and parallel.pp > 1:
        return "ZeRO 2 or 3 in a pipeline"
    if job.model.experts > 1 and parallel.tp > 1 and not training.sequence_parallel:
        return "experts with tensor parallelism but without sequence parallelism"
    if parallel.cp > 1 and not training.flash_attention:
        return "context parallelism without flash attention"
    if training.offload and (parallel.pp > 1 or training.recompute != "none"):
        return "offloaded layers in a pipeline or beside recomputation"
    if training.moment_precision == "bf16" and not parallel.zero and parallel.replicas > 1:
        return "bf16 moments at ZeRO 0"
    return None


def arguments(job: TrainingJob) -> list[str]:
    flags = _degrees(job) | _experts(job) | _batch(job) | _activations(job) | _states(job)
    words = []
    for flag, value in flags.items():
        if value is not False:
            values = [] if value is True else value if isinstance(value, list) else [value]
            words += [f"--{flag}", *map(str, values)]
    return words


def variables(job: TrainingJob) -> dict[str, str]:
    """Before Blackwell it refuses these degrees on several streams, and its FSDP always on one."""
    parallel = job.parallel
    is_older = any(gpu.generation in ("ampere", "hopper") for gpu in job.gpu_types)
    is_ordered = is_older and max(parallel.tp, parallel.cp) > 1 and parallel.zero < 2
    return {"CUDA_DEVICE_MAX_CONNECTIONS": "1"} if is_ordered else {}


def _degrees(job: TrainingJob) -> _Flags:
    parallel, chunks = job.parallel, layers_by_chunk(job)
    even = len(set(chunks)) == 1
    # Bars part the chunks. E is the embedding, t a layer, and L the loss.
    layout = "E" + "|".join(f"t*{count}" if count else "" for count in chunks) + "L"
    return {
        "tensor-model-parallel-size": parallel.tp,
        "pipeline-model-parallel-size": parallel.pp,
        "num-layers-per-virtual-pipeline-stage": even and parallel.interleave > 1 and chunks[0],
        "pipeline-model-parallel-layout": not even and layout,
        "context-parallel-size": parallel.cp,
        "sequence-parallel": job.training.sequence_parallel and parallel.tp > 1,
        "tp-comm-overlap": overlaps_tensor_traffic(job),
    }


def _experts(job: TrainingJob) -> _Flags:
    if job.model.experts == 1:
        return {}
    is_flex = job.dispatcher == "deepep" and job.parallel.ep > 1
    backend = "hybridep" if job.nvlink_gpus > job.server.gpus else "deepep"
    return {
        "expert-model-parallel-size": job.parallel.ep,
        "expert-tensor-parallel-size": job.parallel.expert_tp,
        "moe-token-dispatcher-type": "flex" if is_flex else "alltoall",
        "moe-flex-dispatcher-backend": is_flex and backend,
        "moe-router-dtype": is_flex and "fp32",
        "moe-grouped-gemm": job.training.precision not in ("fp32", "fp16"),
        "moe-permute-fusion": True,
        "overlap-moe-expert-parallel-comm": overlaps_expert_traffic(job),
    }


def _batch(job: TrainingJob) -> _Flags:
    training = job.training
    return {
        "seq-length": training.sequence,
        "micro-batch-size": training.microbatch,
        "global-batch-size": training.global_batch,
        "fp16" if training.precision == "fp16" else "bf16": training.precision != "fp32",
        **_RECIPES.get(training.precision, {}),
    }


def _activations(job: TrainingJob) -> _Flags:
    model, training = job.model, job.training
    modules = ["layernorm"]
    if model.experts > 1 and training.precision not in ("fp32", "fp16"):
        modules.append("moe_act")
    if model.kinds[0].attention.kv_rank:
        modules.append("mla_up_proj")
    offloaded = min(model.layers - 1, math.ceil(training.offload * model.layers))
    is_selective, is_full = training.recompute == "selective", training.recompute == "full"
    return {
        "attention-backend": not training.flash_attention and "unfused",
        "recompute-granularity": training.recompute != "none" and training.recompute,
        "recompute-modules": is_selective and training.flash_attention and modules,
        "recompute-method": is_full and "uniform",
        "recompute-num-layers": is_full and 1,
        "cpu-offloading-num-layers": offloaded > 0 and offloaded,
    }


def _states(job: TrainingJob) -> _Flags:
    zero, training = job.parallel.zero, job.training
    narrow_moments = training.moment_precision == "bf16"
    return {
        "overlap-grad-reduce": True,
        "use-distributed-optimizer": zero > 0 or narrow_moments,
        "overlap-param-gather": zero > 0,
        "fp8-param-gather": zero > 0 and training.operand_bytes == 1,
        "reuse-grad-buf-for-mxfp8-param-ag": zero == 1 and training.precision == "mxfp8",
        "fp4-param-gather": zero > 0 and training.precision == "nvfp4",
        "grad-reduce-in-bf16": job.gradient_bytes == 2 and training.precision != "fp16",
        "use-precision-aware-optimizer": narrow_moments,
        "exp-avg-dtype": narrow_moments and "bf16",
        "exp-avg-sq-dtype": narrow_moments and "bf16",
        "use-megatron-fsdp": zero >= 2,
        "data-parallel-sharding-strategy": zero >= 2 and "optim_grads" + "_params" * (zero == 3),
        "no-gradient-accumulation-fusion": zero >= 2,
        "ckpt-format": zero >= 2 and "fsdp_dtensor",
    }

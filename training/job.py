"""A training job: a model, the GPUs that it runs on, and how it is divided among them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from hocket.formats.errors import FieldError
from hocket.topology.servers import ServerShape as ServerShape
from hocket.training.gpus import GpuType
from hocket.training.transformer import Transformer

Precision = Literal["fp32", "fp16", "bf16", "fp8", "mxfp8", "nvfp4"]
StatePrecision = Literal["fp32", "bf16"]
Dispatcher = Literal["deepep", "all_to_all"]
FrameworkName = Literal["megatron", "torchtitan"]
Recompute = Literal["none", "selective", "full"]
AttentionKernel = Literal["flash1", "flash2", "flash3"]

MAX_GPUS = 131_072
USUAL_SEQUENCE = 4096
OPERAND_BYTES = {"fp32": 4, "fp16": 2, "bf16": 2, "fp8": 1, "mxfp8": 1, "nvfp4": 0.5}


@dataclass(frozen=True)
class Parallel:
    """Ranks are in Megatron's order: tensor innermost, then context, data and pipeline.

    `layers` gives each pipeline stage's count of layers; without it they are spread evenly.
    The experts divide the ranks of a stage afresh: `etp` innermost, then `ep`, then their replicas.
    Without `etp`, their tensor degree is `tp`.
    """

    tp: int = 1
    pp: int = 1
    dp: int = 1
    cp: int = 1
    ep: int = 1
    interleave: int = 1
    zero: int = 0
    layers: tuple[int, ...] = ()
    etp: int | None = None

    @property
    def gpus(self) -> int:
        return self.tp * self.pp * self.replicas

    @property
    def replicas(self) -> int:
        """How many GPUs hold each weight outside the experts."""
        return self.dp * self.cp

    @property
    def expert_tp(self) -> int:
        return self.etp or self.tp

    @property
    def expert_replicas(self) -> int:
        """How many GPUs hold each weight of an expert."""
        return self.tp * self.replicas // (self.ep * self.expert_tp)


@dataclass(frozen=True)
class Training:
    """`sequence` is in tokens, and the two batch sizes are in sequences.

    Gradients and Adam's moments that have no precision are in fp32 if that fits, and else in bf16.
    `offload` is the share of the activations that wait in the CPU's memory. `compute_scale`
    multiplies the time of every kernel, and comes from a measured iteration.
    """

    sequence: int
    global_batch: int
    microbatch: int = 1
    precision: Precision = "bf16"
    recompute: Recompute = "none"
    flash_attention: bool = True
    sequence_parallel: bool = True
    attention_kernel: AttentionKernel | None = None
    framework: FrameworkName | None = None
    dispatcher: Dispatcher | None = None
    gradient_precision: StatePrecision | None = None
    moment_precision: StatePrecision | None = None
    offload: float = 0.0
    compute_scale: float = 1.0

    @property
    def value_bytes(self) -> int:
        """The size of a weight or an activation outside the matrix products."""
        return 4 if self.precision == "fp32" else 2

    @property
    def operand_bytes(self) -> float:
        """The size of a value as the layers' matrix products read it."""
        return OPERAND_BYTES[self.precision]

    @property
    def gathered_bytes(self) -> int:
        """The size of a weight or a product's input as it is gathered.

        Formats that scale blocks have a copy for each orientation, and are gathered in bf16.
        """
        return 1 if self.precision == "fp8" else self.value_bytes


def usual_server(gpus: Iterable[GpuType]) -> ServerShape:
    """The server that such GPUs come in; of several types, the least that all of them have."""
    types = set(gpus)
    count = min(gpu.per_node for gpu in types)
    return ServerShape(count, count * min(g.nic_bps or g.network_bps / g.per_node for g in types))


def usual_sequence(model: Transformer) -> int:
    """Models are trained on sequences far shorter than the longest context that they take."""
    return min(model.context or USUAL_SEQUENCE, USUAL_SEQUENCE)


@dataclass(frozen=True)
class TrainingJob:
    """`gpu_types` has one type for the whole job, or one for each pipeline stage.

    `is_measured` means that its `compute_scale` comes from an iteration of this very plan.
    """

    model: Transformer
    gpu_types: tuple[GpuType, ...]
    parallel: Parallel
    training: Training
    server: ServerShape
    is_measured: bool = False

    @property
    def gpus(self) -> int:
        return self.parallel.gpus

    @property
    def microbatches(self) -> int:
        """How many microbatches pass through each pipeline in an iteration."""
        return self.training.global_batch // (self.training.microbatch * self.parallel.dp)

    @property
    def tokens(self) -> float:
        """The tokens of one microbatch on one GPU."""
        return self.training.microbatch * self.training.sequence / self.parallel.cp

    @cached_property
    def attention_kernel(self) -> AttentionKernel:
        """By default it is the GPU's best, unless the model and its settings are those of 2022."""
        training = self.training
        if training.attention_kernel:
            return training.attention_kernel
        generations = {gpu.generation for gpu in self.gpu_types}
        is_recent = self.model.rotary or training.operand_bytes < 2 or training.framework
        if not is_recent and generations <= {"ampere", "hopper"}:
            return "flash1"
        return "flash2" if generations == {"ampere"} else "flash3"

    @property
    def fused(self) -> bool:
        """Whether it runs on today's software, which fuses small kernels and hides more traffic."""
        return self.attention_kernel != "flash1"

    @property
    def dispatcher(self) -> Dispatcher:
        """How tokens reach their experts. DeepEP needs bf16, on Hopper or a later GPU."""
        training = self.training
        has_deepep = all(gpu.generation != "ampere" for gpu in self.gpu_types)
        is_usual = training.framework != "torchtitan" and training.precision not in ("fp32", "fp16")
        return training.dispatcher or ("deepep" if has_deepep and is_usual else "all_to_all")

    @property
    def gradient_bytes(self) -> int:
        """The size of a gradient as it is kept and sent. Only torchtitan shards fp32 ones."""
        training = self.training
        if training.precision in ("fp32", "fp16"):
            return training.value_bytes
        if training.gradient_precision:
            return 4 if training.gradient_precision == "fp32" else 2
        is_sharded = self.parallel.zero >= 2 and self.parallel.replicas > 1
        return 2 if is_sharded and training.framework != "torchtitan" else 4

    @property
    def nvlink_gpus(self) -> int:
        """The size of an NVLink domain, which is never less than a server."""
        usual = min(gpu.nvlink_gpus or 1 for gpu in self.gpu_types)
        return max(self.server.gpus, self.server.nvlink_gpus or usual)

    @property
    def fsdp(self) -> bool:
        return self.parallel.zero == 3 and self.parallel.replicas > 1

    @property
    def dollars_per_hour(self) -> float | None:
        """None where a GPU type has no price."""
        prices = [gpu.dollars_per_hour for gpu in self.gpu_types]
        if None in prices:
            return None
        return self.gpus * sum(filter(None, prices)) / len(prices)

    def gpu_of(self, stage: int) -> GpuType:
        return self.gpu_types[stage % len(self.gpu_types)]


def precision_fault(training: Training, gpus: Iterable[GpuType]) -> str | None:
    """Why these GPUs cannot train in this precision, if they cannot."""
    precision = training.precision
    if precision == "fp8" and not all(gpu.fp8_flops for gpu in gpus):
        return "fp8 needs GPUs that have it, such as the H100 and later ones"
    if precision in ("mxfp8", "nvfp4") and not all(gpu.fp4_flops for gpu in gpus):
        return f"{precision} needs Blackwell GPUs, such as the B200 and later ones"
    if precision in ("fp32", "fp16") and (training.gradient_precision or training.moment_precision):
        return f"{precision} leaves no choice of `gradient_precision` or `moment_precision`"
    return None


def check(job: TrainingJob) -> None:
    """Raise a `FieldError` for a job that no framework would start."""
    model, parallel, training = job.model, job.parallel, job.training
    tp, pp, dp, kv_heads = parallel.tp, parallel.pp, parallel.dp, model.kinds[0].attention.kv_heads

    def refuse(key: str, cause: str) -> None:
        raise FieldError(("parallel", key), cause)

    if job.gpus > MAX_GPUS:
        raise FieldError(("parallel",), f"{job.gpus:,} GPUs are past the limit of {MAX_GPUS:,}")
    if model.heads % tp:
        refuse("tp", f"{tp} does not divide the model's {model.heads} attention heads")
    if kv_heads % tp and tp % kv_heads:
        refuse("tp", f"{tp} neither divides nor is a multiple of the {kv_heads} key heads")
    if pp > model.layers:
        refuse("pp", f"{pp} stages are more than the model's {model.layers} layers")
    if parallel.interleave > 1 and pp == 1:
        refuse("interleave", "interleaving needs a pipeline: give `pp` above 1")
    # The embedding, the head and a layer that predicts further tokens may each fill a chunk.
    if pp * parallel.interleave > model.layers + 3:
        chunks = f"{pp} stages of {parallel.interleave} chunks"
        refuse("interleave", f"{chunks} are more than the model's {model.layers} layers")
    if parallel.layers and (len(parallel.layers), sum(parallel.layers)) != (pp, model.layers):
        refuse("layers", f"expected {pp} counts, one for each stage, adding up to {model.layers}")
    _check_experts(model, parallel)
    if training.sequence % parallel.cp:
        refuse("cp", f"{parallel.cp} does not divide the sequence of {training.sequence} tokens")
    if training.global_batch % (dp * training.microbatch):
        each = f"`dp` times `microbatch`, which is {dp * training.microbatch}"
        cause = f"{training.global_batch} is not a multiple of {each}"
        raise FieldError(("training", "global_batch"), cause)
    if len(job.gpu_types) not in (1, pp):
        raise FieldError(("gpu",), f"give one GPU type, or one for each of the {pp} stages")
    if fault := precision_fault(training, job.gpu_types):
        raise FieldError(("training", "precision"), fault)


def _check_experts(model: Transformer, parallel: Parallel) -> None:
    ep, etp, width = parallel.ep, parallel.expert_tp, parallel.tp * parallel.replicas
    if ep > 1 and model.experts == 1:
        raise FieldError(("parallel", "ep"), "the model has no experts")
    if model.experts % ep:
        cause = f"{ep} does not divide the model's {model.experts} experts"
        raise FieldError(("parallel", "ep"), cause)
    if model.experts > 1 and width % (ep * etp):
        cause = f"`ep` times `etp` is {ep * etp}, and must divide `tp` times `cp` times `dp`"
        raise FieldError(("parallel", "ep" if ep > 1 else "etp"), f"{cause}, which is {width}")

"""A training job: a model, the GPUs that it runs on, and how it is divided among them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from hocket.formats.errors import FieldError
from hocket.topology.servers import ServerShape as ServerShape
from hocket.training.gpus import GpuType
from hocket.training.transformer import Transformer

Precision = Literal["fp32", "fp16", "bf16"]
Recompute = Literal["none", "selective", "full"]
AttentionKernel = Literal["flash1", "flash2", "flash3"]

MAX_GPUS = 131_072
USUAL_SEQUENCE = 4096


@dataclass(frozen=True)
class Parallel:
    """Ranks are in Megatron's order: tensor innermost, then context, data and pipeline.

    `layers` gives each pipeline stage's count of layers; without it they are spread evenly.
    """

    tp: int = 1
    pp: int = 1
    dp: int = 1
    cp: int = 1
    ep: int = 1
    interleave: int = 1
    zero: int = 0
    layers: tuple[int, ...] = ()

    @property
    def gpus(self) -> int:
        return self.tp * self.pp * self.replicas

    @property
    def replicas(self) -> int:
        """How many GPUs hold each weight outside the experts."""
        return self.dp * self.cp


@dataclass(frozen=True)
class Training:
    """`sequence` is in tokens, and the two batch sizes are in sequences."""

    sequence: int
    global_batch: int
    microbatch: int = 1
    precision: Precision = "bf16"
    recompute: Recompute = "none"
    flash_attention: bool = True
    sequence_parallel: bool = True
    attention_kernel: AttentionKernel | None = None

    @property
    def value_bytes(self) -> int:
        """The size of a weight or an activation, as the GPU computes with it."""
        return 4 if self.precision == "fp32" else 2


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
    """`gpu_types` has one type for the whole job, or one for each pipeline stage."""

    model: Transformer
    gpu_types: tuple[GpuType, ...]
    parallel: Parallel
    training: Training
    server: ServerShape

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

    @property
    def gradient_bytes(self) -> int:
        """Whole bf16 gradients are kept in fp32, as Megatron does; sharded ones are not."""
        whole = self.parallel.zero <= 1 or self.parallel.replicas == 1
        return 4 if whole and self.training.precision == "bf16" else self.training.value_bytes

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


def tensor_degree_fault(model: Transformer, tp: int) -> str | None:
    """Why the model cannot be split `tp` ways, if it cannot."""
    attention = model.kinds[0].attention
    if attention.heads % tp:
        return f"{tp} does not divide the model's {attention.heads} attention heads"
    if attention.kv_heads % tp and tp % attention.kv_heads:
        return f"{tp} neither divides nor is a multiple of the {attention.kv_heads} key heads"
    return None


def check(job: TrainingJob) -> None:
    """Raise a `FieldError` for a job that no framework would start."""
    model, parallel, training = job.model, job.parallel, job.training
    pp, dp, ep = parallel.pp, parallel.dp, parallel.ep

    def refuse(key: str, cause: str) -> None:
        raise FieldError(("parallel", key), cause)

    if job.gpus > MAX_GPUS:
        raise FieldError(("parallel",), f"{job.gpus:,} GPUs are past the limit of {MAX_GPUS:,}")
    if fault := tensor_degree_fault(model, parallel.tp):
        refuse("tp", fault)
    if pp > model.layers:
        refuse("pp", f"{pp} stages are more than the model's {model.layers} layers")
    if parallel.interleave > 1 and pp == 1:
        refuse("interleave", "interleaving needs a pipeline: give `pp` above 1")
    # The embedding and the head may each fill a chunk of their own.
    if pp * parallel.interleave > model.layers + 2:
        chunks = f"{pp} stages of {parallel.interleave} chunks"
        refuse("interleave", f"{chunks} are more than the model's {model.layers} layers")
    if parallel.layers and (len(parallel.layers), sum(parallel.layers)) != (pp, model.layers):
        refuse("layers", f"expected {pp} counts, one for each stage, adding up to {model.layers}")
    if ep > 1 and model.experts == 1:
        refuse("ep", "the model has no experts")
    if model.experts % ep:
        refuse("ep", f"{ep} does not divide the model's {model.experts} experts")
    if dp % ep:
        refuse("ep", f"{ep} does not divide `dp`, which is {dp}")
    if training.sequence % parallel.cp:
        refuse("cp", f"{parallel.cp} does not divide the sequence of {training.sequence} tokens")
    if training.global_batch % (dp * training.microbatch):
        each = f"`dp` times `microbatch`, which is {dp * training.microbatch}"
        cause = f"{training.global_batch} is not a multiple of {each}"
        raise FieldError(("training", "global_batch"), cause)
    if len(job.gpu_types) not in (1, pp):
        raise FieldError(("gpu",), f"give one GPU type, or one for each of the {pp} stages")

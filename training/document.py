"""A job given by its model, alone in a file or as part of a scenario's job."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import BeforeValidator, Field

from hocket.formats.documents import path_from
from hocket.formats.errors import FieldError, InputError
from hocket.formats.schema import Name, Rate, Schema, Seconds, one_of
from hocket.training.calibration import MAX_COMPUTE_SCALE, MIN_COMPUTE_SCALE, calibrated
from hocket.training.gpus import GPU_TYPES, GpuType, gpu_named, name_of
from hocket.training.huggingface import MAX_LAYERS, load_transformer, transformer_from_config
from hocket.training.job import (
    MAX_GPUS,
    AttentionKernel,
    Dispatcher,
    FrameworkName,
    Parallel,
    Precision,
    Recompute,
    ServerShape,
    StatePrecision,
    Training,
    TrainingJob,
    check,
    usual_sequence,
    usual_server,
)
from hocket.training.transformer import Transformer

MAX_SEQUENCE = 2**24
MAX_BATCH = 2**24
MAX_SERVER_GPUS = 576

Degree = Annotated[int, Field(ge=1, le=MAX_GPUS)]
Batch = Annotated[int, Field(ge=1, le=MAX_BATCH)]
StateType = Annotated[StatePrecision, one_of(*get_args(StatePrecision))]


def _path_or_keys(value: object) -> object:
    if not isinstance(value, str | dict):
        raise InputError("expected the path of a config.json, or its keys")
    return value


class ParallelEntry(Schema):
    """How the model is split.

    The product of `tp`, `cp`, `dp` and `pp` is the count of GPUs. Ranks are in that order, with
    `tp` innermost, and fill servers in order.
    """

    tp: Degree = 1
    """Each tensor is split over this many GPUs."""
    pp: Degree = 1
    """The pipeline has this many stages."""
    dp: Degree = 1
    """The model has this many data-parallel replicas."""
    cp: Degree = 1
    """Each sequence is split over this many GPUs."""
    ep: Degree = 1
    """The experts are spread over this many groups of GPUs. It divides their count, and `ep` times
    `etp` divides the product of `tp`, `cp` and `dp`."""
    etp: Degree | None = None
    """Each expert's tensors are split over this many GPUs. The default is `tp`."""
    interleave: Degree = 1
    """A stage has this many chunks. That shortens the bubble only if `pp` divides the count of
    microbatches."""
    zero: Annotated[int, Field(ge=0, le=3)] = 0
    """At 1 the optimiser's state is sharded, at 2 the gradients too, and at 3 (FSDP) the weights
    too."""
    layers: tuple[Annotated[int, Field(ge=1, le=MAX_LAYERS)], ...] = ()
    """The stages have these counts of layers. By default they are even, with the last stage
    shortened first, and then the first."""


class SettingsEntry(Schema):
    """How the model is trained."""

    sequence: Annotated[int, Field(ge=1, le=MAX_SEQUENCE)] | None = None
    """A sequence has this many tokens. The default is 4,096, or the model's longest context where
    that is shorter."""
    global_batch: Batch
    """An iteration trains on this many sequences, a multiple of `dp` times `microbatch`."""
    microbatch: Batch = 1
    """One pass takes this many sequences."""
    precision: Annotated[Precision, one_of(*get_args(Precision))] = "bf16"
    """The job computes in this precision, and all but `fp32` are mixed. `fp8` needs Hopper or
    later, and `mxfp8` and `nvfp4` need Blackwell."""
    recompute: Annotated[Recompute, one_of(*get_args(Recompute))] = "none"
    """`full` recomputes whole layers. `selective` recomputes norms, the experts' activation
    function and latent attention's up-projections; under torchtitan, or FSDP with no framework
    named, also every second product; and without flash attention, only the scores."""
    flash_attention: bool = True
    """Attention runs fused, and keeps no matrix of scores."""
    sequence_parallel: bool = True
    """The tensor-parallel GPUs also split the activations between layers along the sequence."""
    attention_kernel: Annotated[AttentionKernel, one_of(*get_args(AttentionKernel))] | None = None
    """Attention uses this kernel, by default the GPU's best. `flash3` also stands for cuDNN's.
    `flash1` means the unfused software of 2022, and is the default for a model without rotary
    positions, in 16 or 32 bits, before Blackwell, with no framework named."""
    framework: Annotated[FrameworkName, one_of(*get_args(FrameworkName))] | None = None
    """The job runs on this framework, and by default behaves as on `megatron`. `torchtitan` has
    fp32 gradients, and overlaps no tensor or expert traffic."""
    dispatcher: Annotated[Dispatcher, one_of(*get_args(Dispatcher))] | None = None
    """`deepep` sends a token once to each NVLink domain that wants it, and `all_to_all` once for
    each expert. The default is `deepep`, except under torchtitan, in `fp32` or `fp16`, and before
    Hopper."""
    gradient_precision: StateType | None = None
    """Gradients are kept in this precision. The default is `fp32` where that fits, but `bf16` for
    sharded gradients except under torchtitan."""
    moment_precision: StateType | None = None
    """Adam's moments are kept in this precision. The default is `fp32` where that fits."""
    offload: Annotated[float, Field(ge=0, le=1)] = 0.0
    """This share of the activations waits in the CPU's memory."""
    compute_scale: Annotated[float, Field(ge=MIN_COMPUTE_SCALE, le=MAX_COMPUTE_SCALE)] = 1.0
    """Every kernel's time is multiplied by this factor, which `measured_iteration` finds."""

    def build(self, model: Transformer) -> Training:
        values: dict[str, Any] = dict(self) | {"sequence": self.sequence or usual_sequence(model)}
        return Training(**values)


class ShapeEntry(Schema):
    """The servers that the job is sized for.

    The defaults go by the type of GPU, and in a scenario the fabric says these.
    """

    gpus: Annotated[int, Field(ge=1, le=MAX_SERVER_GPUS)] | None = None
    """A server has this many GPUs."""
    network_rate: Rate | None = None
    """A server's back-end NICs have this rate in all."""
    interconnect_rate: Rate | None = None
    """One GPU sends to its peers at this rate, in one direction."""
    nvlink_gpus: Annotated[int, Field(ge=1, le=MAX_SERVER_GPUS)] | None = None
    """An NVLink domain has this many GPUs."""

    def build(self, usual: ServerShape) -> ServerShape:
        gpus = self.gpus or usual.gpus
        network_bps = self.network_rate or usual.network_bps * gpus / usual.gpus
        return ServerShape(gpus, network_bps, self.interconnect_rate, self.nvlink_gpus)


class TrainingEntry(Schema):
    """The keys that give a job by its model. All are optional, for other entries to inherit."""

    model: Annotated[str | dict[str, Any], BeforeValidator(_path_or_keys)] | None = None
    """Give the path of a Hugging Face `config.json`, or its keys in place. With `gpu`, `parallel`
    and `training`, it gives the job its ranks and its phases."""
    gpu: (
        Annotated[
            tuple[Name, ...],
            Field(min_length=1, max_length=MAX_LAYERS),
            BeforeValidator(
                lambda value: value if isinstance(value, list | tuple) else [value],
                json_schema_input_type=str | list[str],
            ),
        ]
        | None
    ) = None
    """The job runs on this type of GPU, such as `H100-80`, or on one type for each pipeline stage.
    A job on a fabric takes its servers' type by default."""
    parallel: ParallelEntry | None = None
    """This says how the model is split over the GPUs."""
    training: SettingsEntry | None = None
    """This says how the model is trained."""
    server: ShapeEntry | None = None
    """This describes the servers that the job is sized for."""
    measured_iteration: Annotated[Seconds, Field(gt=0)] | None = None
    """An iteration really took this long. Every kernel's time is scaled until the estimate
    agrees."""

    def training_job(
        self,
        folder: Path = Path(),
        server: ServerShape | None = None,
        gpu_types: Mapping[str, GpuType] = GPU_TYPES,
    ) -> TrainingJob | None:
        """None where the entry has no `model`. The model's path starts from `folder`.

        `server` is the shape of a fabric's servers, which overrides the entry's own.
        """
        if self.model is None:
            for key in ("gpu", "parallel", "training", "server", "measured_iteration"):
                if getattr(self, key) is not None:
                    raise FieldError((key,), "this needs a `model`")
            return None
        model = self.transformer(folder)
        if self.gpu is None:
            raise FieldError(("gpu",), "a job given by its model needs a GPU type, such as H100-80")
        if self.training is None:
            raise FieldError(("training",), "give at least its `global_batch` and `sequence`")
        try:
            gpus = tuple(gpu_types[gpu_named(name, gpu_types)] for name in self.gpu)
        except InputError as error:
            raise FieldError(("gpu",), str(error)) from None
        job = TrainingJob(
            model,
            gpus,
            Parallel(**dict(self.parallel or ParallelEntry())),
            self.training.build(model),
            server or (self.server or ShapeEntry()).build(usual_server(gpus)),
        )
        check(job)
        if self.measured_iteration is None:
            return job
        try:
            return calibrated(job, self.measured_iteration)
        except InputError as error:
            raise FieldError(("measured_iteration",), str(error)) from None

    def transformer(self, folder: Path = Path()) -> Transformer:
        try:
            if isinstance(self.model, str):
                return load_transformer(path_from(folder, self.model))
            return transformer_from_config(self.model)
        except FieldError as error:
            raise error.within("model") from None
        except InputError as error:
            raise FieldError(("model",), str(error)) from None


def job_to_document(
    job: TrainingJob, model: object, gpu_types: Mapping[str, GpuType] = GPU_TYPES
) -> dict[str, Any]:
    """The keys of a `TrainingEntry`. `model` is the path or the keys of the job's config."""
    names = [name_of(gpu, gpu_types) for gpu in job.gpu_types]
    server = {
        "gpus": job.server.gpus,
        "network_rate": job.server.network_bps,
        "interconnect_rate": job.server.interconnect_bps,
        "nvlink_gpus": job.server.nvlink_gpus,
    }
    training = asdict(job.training) | {
        "offload": job.training.offload or None,
        "compute_scale": job.training.compute_scale if job.training.compute_scale != 1 else None,
    }
    parallel = asdict(job.parallel) | {"layers": list(job.parallel.layers) or None}
    return {
        "model": model,
        "gpu": names if len(names) > 1 else names[0],
        "parallel": _given(parallel),
        "training": _given(training),
        "server": _given(server),
    }


def _given(keys: Mapping[str, object]) -> dict[str, object]:
    return {key: value for key, value in keys.items() if value is not None}

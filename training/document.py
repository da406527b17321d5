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
    tp: Degree = 1
    pp: Degree = 1
    dp: Degree = 1
    cp: Degree = 1
    ep: Degree = 1
    etp: Degree | None = None
    interleave: Degree = 1
    zero: Annotated[int, Field(ge=0, le=3)] = 0
    layers: tuple[Annotated[int, Field(ge=1, le=MAX_LAYERS)], ...] = ()


class SettingsEntry(Schema):
    sequence: Annotated[int, Field(ge=1, le=MAX_SEQUENCE)] | None = None
    global_batch: Batch
    microbatch: Batch = 1
    precision: Annotated[Precision, one_of(*get_args(Precision))] = "bf16"
    recompute: Annotated[Recompute, one_of(*get_args(Recompute))] = "none"
    flash_attention: bool = True
    sequence_parallel: bool = True
    attention_kernel: Annotated[AttentionKernel, one_of(*get_args(AttentionKernel))] | None = None
    framework: Annotated[FrameworkName, one_of(*get_args(FrameworkName))] | None = None
    dispatcher: Annotated[Dispatcher, one_of(*get_args(Dispatcher))] | None = None
    gradient_precision: StateType | None = None
    moment_precision: StateType | None = None
    offload: Annotated[float, Field(ge=0, le=1)] = 0.0
    compute_scale: Annotated[float, Field(ge=MIN_COMPUTE_SCALE, le=MAX_COMPUTE_SCALE)] = 1.0

    def build(self, model: Transformer) -> Training:
        values: dict[str, Any] = dict(self) | {"sequence": self.sequence or usual_sequence(model)}
        return Training(**values)


class ShapeEntry(Schema):
    gpus: Annotated[int, Field(ge=1, le=MAX_SERVER_GPUS)] | None = None
    network_rate: Rate | None = None
    interconnect_rate: Rate | None = None
    nvlink_gpus: Annotated[int, Field(ge=1, le=MAX_SERVER_GPUS)] | None = None

    def build(self, usual: ServerShape) -> ServerShape:
        gpus = self.gpus or usual.gpus
        network_bps = self.network_rate or usual.network_bps * gpus / usual.gpus
        return ServerShape(gpus, network_bps, self.interconnect_rate, self.nvlink_gpus)


class TrainingEntry(Schema):
    """The keys that give a job by its model. All are optional, for other entries to inherit."""

    model: Annotated[str | dict[str, Any], BeforeValidator(_path_or_keys)] | None = None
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
    parallel: ParallelEntry | None = None
    training: SettingsEntry | None = None
    server: ShapeEntry | None = None
    measured_iteration: Annotated[Seconds, Field(gt=0)] | None = None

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

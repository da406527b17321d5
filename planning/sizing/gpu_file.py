"""`gpus.yaml`, which adds GPU types and changes the built-in ones."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import Field

from hocket.formats.documents import load_document
from hocket.formats.errors import FieldError, InputError
from hocket.formats.schema import (
    FORMAT_VERSION,
    Bytes,
    Name,
    Rate,
    Schema,
    Version,
    one_of,
    validate,
)
from hocket.planning.sizing.external_schemas import Amount, Count, Positive
from hocket.training.gpus import GPU_TYPES, Generation, GpuType


class GpuEntry(Schema):
    memory: Annotated[Bytes, Field(gt=0)] | None = None
    tflops: Positive | None = None
    half_tflops: Positive | None = None
    fp8_tflops: Positive | None = None
    fp4_tflops: Positive | None = None
    generation: Annotated[Generation, one_of(*get_args(Generation))] | None = None
    memory_rate: Rate | None = None
    peer_rate: Rate | None = None
    network_rate: Rate | None = None
    per_node: Count | None = None
    nvlink_gpus: Count | None = None
    dollars_per_hour: Amount | None = None

    def build(self, name: str) -> GpuType:
        for key in () if name in GPU_TYPES else ("memory", "tflops", "memory_rate", "peer_rate"):
            if getattr(self, key) is None:
                raise FieldError(("gpus", name, key), "this is required for a new GPU type")
        values: dict[str, Any] = {
            "memory_bytes": self.memory,
            "flops": self.tflops and self.tflops * 1e12,
            "half_flops": self.half_tflops and self.half_tflops * 1e12,
            "fp8_flops": self.fp8_tflops and self.fp8_tflops * 1e12,
            "fp4_flops": self.fp4_tflops and self.fp4_tflops * 1e12,
            "generation": self.generation,
            "memory_bps": self.memory_rate,
            "peer_bps": self.peer_rate,
            "network_bps": self.network_rate,
            "per_node": self.per_node,
            "nvlink_gpus": self.nvlink_gpus,
            "dollars_per_hour": self.dollars_per_hour,
        }
        given = {key: value for key, value in values.items() if value is not None}
        if self.network_rate:
            given["nic_bps"] = None
        return replace(GPU_TYPES[name], **given) if name in GPU_TYPES else GpuType(**given)


class GpusEntry(Schema):
    version: Version = FORMAT_VERSION
    gpus: dict[Name, GpuEntry]


def load_gpu_types(folder: Path | None) -> Mapping[str, GpuType]:
    """The built-in types, with those of the folder's `gpus.yaml` if it has one."""
    if folder and not folder.is_dir():
        raise InputError(f"{folder}: not a folder")
    if folder and (path := folder / "gpus.yaml").exists():
        return {**GPU_TYPES, **load_document(path, _gpu_types)}
    return GPU_TYPES


def _gpu_types(data: Any) -> dict[str, GpuType]:
    spelling = {name.lower(): name for name in GPU_TYPES}
    entries = validate(GpusEntry, data).gpus
    named = {spelling.get(name.lower(), name): entry for name, entry in entries.items()}
    return {name: entry.build(name) for name, entry in named.items()}

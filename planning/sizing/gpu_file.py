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
    """A type of GPU.

    A new one needs `memory`, `tflops`, `memory_rate` and `peer_rate`. For a built-in one, give only
    what differs.
    """

    memory: Annotated[Bytes, Field(gt=0)] | None = None
    """One GPU has this much memory."""
    tflops: Positive | None = None
    """This is its peak for fp32 matrices, in TFLOPS."""
    half_tflops: Positive | None = None
    """This is its peak for 16-bit matrices. For a new type it defaults to twice `tflops`."""
    fp8_tflops: Positive | None = None
    """This is its peak for 8-bit matrices."""
    fp4_tflops: Positive | None = None
    """This is its peak for 4-bit matrices."""
    generation: Annotated[Generation, one_of(*get_args(Generation))] | None = None
    """Its kernels have the efficiencies of this generation."""
    memory_rate: Rate | None = None
    """It reads its own memory at this rate, such as `864GB/s`."""
    peer_rate: Rate | None = None
    """It sends to the other GPUs of its node at this rate."""
    network_rate: Rate | None = None
    """A whole node sends to the network at this rate."""
    per_node: Count | None = None
    """A node has this many GPUs."""
    nvlink_gpus: Count | None = None
    """An NVLink domain has this many GPUs."""
    dollars_per_hour: Amount | None = None
    """One GPU costs this much."""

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
    """New types of GPU and changes to built-in ones, as `gpus.yaml` in `--profiles`."""

    version: Version = FORMAT_VERSION
    """The file is written in this version of the format."""
    gpus: dict[Name, GpuEntry]
    """Each type stands under its name, such as `A100-80`."""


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

"""The file that `hocket plan share` reads: GPUs, and the functions that will ask for them."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from hocket.formats.errors import FieldError, InputError, suggest
from hocket.formats.schema import FORMAT_VERSION, Bytes, Name, Schema, Seconds, Version, validate
from hocket.formats.units import format_bytes
from hocket.planning.sharing.model import Gpu, Request
from hocket.planning.sharing.replay import Function
from hocket.training.gpus import GPU_TYPES, gpu_named

MAX_HOSTS = 64
MAX_GPUS_A_HOST = 16
MAX_FUNCTIONS = 1000


class HostEntry(Schema):
    """A host and its GPUs."""

    host: Name
    """The host is known by this name."""
    kind: Name
    """Its GPUs are of this type, such as `A100-40`."""
    count: Annotated[int, Field(ge=1, le=MAX_GPUS_A_HOST)] = 1
    """It has this many GPUs."""
    memory: Bytes | None = None
    """One GPU has this much memory. Only a type that is not built in needs it."""

    def gpus(self) -> list[Gpu]:
        kind, memory = self.kind, self.memory
        if memory is None:
            try:
                kind = gpu_named(kind)
            except InputError:
                cause = f"required, since {kind!r} is not a known type{suggest(kind, GPU_TYPES)}"
                raise FieldError(("memory",), cause) from None
            memory = GPU_TYPES[kind].memory_bytes
        return [Gpu(self.host, index, kind, memory) for index in range(self.count)]


def _parse_share(value: object) -> float:
    text = str(value).strip()
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        raise InputError(f"{text[:40]!r} is not a share, such as 0.25 or 25%") from None


Share = Annotated[float, BeforeValidator(_parse_share, json_schema_input_type=float | str)]


class FunctionEntry(Schema):
    """A short function that asks for part of a GPU."""

    name: str
    """The function is known by this name, which is unique in the file."""
    compute: Share
    """It needs this share of a GPU, as `0.25` or `25%`, rounded up to a whole percent."""
    memory: Bytes
    """It needs this much of the GPU's memory, with its CUDA context."""
    lease: Seconds = Request.lease_s
    """Its grant lasts this long without renewal. Simulated functions always renew."""
    workload: str | None = None
    """The table of interference knows it by this name."""
    workflow: str | None = None
    """It is a step of this workflow, whose steps are kept close."""
    kinds: tuple[str, ...] = ()
    """It may use these types of GPU. By default it may use any."""
    duration: Annotated[Seconds, Field(ge=1e-3)] = 60.0
    """In the simulation, it takes this long when it has a GPU to itself."""
    start: Seconds = 0.0
    """In the simulation, it arrives at this time."""
    after: tuple[Name, ...] = ()
    """In the simulation, it waits for these functions, which stand above it in the file."""

    def function(self, gpus: list[Gpu], earlier: dict[str, Function]) -> Function:
        needs = self.compute, self.memory, self.lease
        request = Request(self.name, *needs, self.workload, self.workflow, self.kinds)
        if self.name in earlier:
            raise FieldError(("name",), f"another function is named {self.name!r}")
        for index, name in enumerate(self.after):
            if name not in earlier:
                cause = f"no function above is named {name!r}{suggest(name, earlier)}"
                raise FieldError(("after", index), cause)
        if not any(map(request.suits, gpus)):
            kinds = f" of type {' or '.join(self.kinds)}" if self.kinds else ""
            raise FieldError(("memory",), f"no GPU{kinds} has {format_bytes(self.memory)}")
        return Function(request, self.duration, self.start, self.after)


class SharingEntry(Schema):
    """GPUs, and the functions that ask for them, for `hocket plan share`."""

    version: Version = FORMAT_VERSION
    """The file is written in this version of the format."""
    gpus: Annotated[tuple[HostEntry, ...], Field(min_length=1, max_length=MAX_HOSTS)]
    """These hosts have GPUs to share."""
    functions: Annotated[tuple[FunctionEntry, ...], Field(min_length=1, max_length=MAX_FUNCTIONS)]
    """These functions ask for shares."""


def functions_from_document(data: Any) -> tuple[list[Gpu], list[Function]]:
    entry = validate(SharingEntry, data)
    gpus: list[Gpu] = []
    for index, host in enumerate(entry.gpus):
        try:
            if any(gpu.host == host.host for gpu in gpus):
                raise FieldError(("host",), f"{host.host!r} is listed twice")
            gpus += host.gpus()
        except FieldError as error:
            raise error.within("gpus", index) from None
    functions: dict[str, Function] = {}
    for index, function in enumerate(entry.functions):
        try:
            functions[function.name] = function.function(gpus, functions)
        except FieldError as error:
            raise error.within("functions", index) from None
    return gpus, list(functions.values())

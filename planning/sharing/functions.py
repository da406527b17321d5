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
    host: Name
    kind: Name
    count: Annotated[int, Field(ge=1, le=MAX_GPUS_A_HOST)] = 1
    memory: Bytes | None = None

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
    name: str
    compute: Share
    memory: Bytes
    lease: Seconds = Request.lease_s
    workload: str | None = None
    workflow: str | None = None
    kinds: tuple[str, ...] = ()
    duration: Annotated[Seconds, Field(ge=1e-3)] = 60.0
    start: Seconds = 0.0
    after: tuple[Name, ...] = ()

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
    version: Version = FORMAT_VERSION
    gpus: Annotated[tuple[HostEntry, ...], Field(min_length=1, max_length=MAX_HOSTS)]
    functions: Annotated[tuple[FunctionEntry, ...], Field(min_length=1, max_length=MAX_FUNCTIONS)]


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

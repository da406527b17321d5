"""grpc.md, from the comments in the protos, as protoc attaches them."""

import subprocess
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    EnumDescriptorProto,
    FieldDescriptorProto,
    FileDescriptorProto,
    FileDescriptorSet,
    ServiceDescriptorProto,
)

from .pages import ROOT, Page, link

_PACKAGE = ".hocket.v1."
# The files that operators' programs use come first, and any others follow by name.
_FIRST = ("controller", "operations", "history", "planner", "batch", "profile")

Place = tuple[int, ...]
"""Where a definition is in its file, as field numbers and indexes in the file's descriptor."""


def write() -> Page:
    page, files = Page("gRPC", "the comments in proto/v1"), _compile()
    page.add(
        """The package is `hocket.v1`, and its files are in [`proto/v1`](../../proto/v1). The
        controller also serves the standard health and reflection services, so `grpcurl` needs no
        files. A token goes in the metadata, as `authorization: Bearer TOKEN`. A field that is not
        set reads as 0, false or empty, but an `optional` one can be told from that."""
    )
    writers = [_File(page, file) for file in files]
    page.table(("service", "what it is for"), (row for w in writers for row in w.services()))
    for writer in writers:
        writer.add()
    return page


def _compile() -> list[FileDescriptorProto]:
    stems = [*_FIRST, *sorted({p.stem for p in ROOT.glob("proto/v1/*.proto")} - set(_FIRST))]
    names = [f"hocket/proto/v1/{stem}.proto" for stem in stems]
    with TemporaryDirectory() as folder:
        output = Path(folder, "descriptors")
        protoc = ["build/protoc/bin/python", "-m", "grpc_tools.protoc", "-Ibuild/links"]
        flags = ["--include_source_info", f"--descriptor_set_out={output}"]
        subprocess.run([*protoc, *flags, *names], cwd=ROOT, check=True)
        files = FileDescriptorSet.FromString(output.read_bytes()).file
    return sorted(files, key=lambda file: names.index(file.name))


def _within(parent: Any, field: str, place: Place) -> Iterator[tuple[Any, Place]]:
    number = parent.DESCRIPTOR.fields_by_name[field].number
    return ((each, (*place, number, index)) for index, each in enumerate(getattr(parent, field)))


def _link(type_name: str) -> str:
    name = type_name.removeprefix(_PACKAGE)
    return link(name, name)


class _File:
    def __init__(self, page: Page, file: FileDescriptorProto) -> None:
        self._page, self._file = page, file
        self._comments = {tuple(s.path): s.leading_comments for s in file.source_code_info.location}

    def services(self) -> Iterator[tuple[str, str]]:
        for service, place in _within(self._file, "service", ()):
            purpose = " ".join(self._comments[place].split()).split(". ")[0].removesuffix(".")
            yield link(service.name, f"{service.name} service"), f"{purpose}."

    def add(self) -> None:
        self._page.add(f"## {Path(self._file.name).name}")
        for service, place in _within(self._file, "service", ()):
            self._add_service(service, place)
        for message, place in _within(self._file, "message_type", ()):
            self._add_message(message.name, message, place)
        for enum, place in _within(self._file, "enum_type", ()):
            self._add_enum(enum.name, enum, place)

    def _about(self, name: str, place: Place) -> str:
        return self._page.described(name, self._comments[place])

    def _add_service(self, service: ServiceDescriptorProto, place: Place) -> None:
        self._page.add(f"### {service.name} service", self._about(service.name, place))
        rows = (
            (
                f"`{call.name}`",
                "stream of " * call.client_streaming + _link(call.input_type),
                "stream of " * call.server_streaming + _link(call.output_type),
                self._about(f"{service.name}.{call.name}", at),
            )
            for call, at in _within(service, "method", place)
        )
        self._page.table(("call", "request", "reply", "what it does"), rows)

    def _add_message(self, name: str, message: DescriptorProto, place: Place) -> None:
        self._page.add(f"### {name}", self._about(name, place))
        rows = (
            (f"`{field.name}`", _type(field, message), self._about(f"{name}.{field.name}", at))
            for field, at in _within(message, "field", place)
        )
        self._page.table(("field", "type", "meaning"), rows)
        for nested, at in _within(message, "nested_type", place):
            if not nested.options.map_entry:
                self._add_message(f"{name}.{nested.name}", nested, at)
        for enum, at in _within(message, "enum_type", place):
            self._add_enum(f"{name}.{enum.name}", enum, at)

    def _add_enum(self, name: str, enum: EnumDescriptorProto, place: Place) -> None:
        self._page.add(f"### {name}", self._about(name, place))
        rows = (
            (f"`{value.name}`", self._about(f"{name}.{value.name}", at))
            for value, at in _within(enum, "value", place)
        )
        self._page.table(("value", "meaning"), rows)


def _type(field: FieldDescriptorProto, message: DescriptorProto) -> str:
    for nested in message.nested_type:
        if nested.options.map_entry and field.type_name.endswith(f".{nested.name}"):
            return "map of " + " to ".join(_type(each, nested) for each in nested.field)
    scalar = FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
    name = _link(field.type_name) if field.type_name else scalar
    if field.proto3_optional:
        return f"optional {name}"
    if field.HasField("oneof_index"):
        return f"{name}, one of `{message.oneof_decl[field.oneof_index].name}`"
    return f"repeated {name}" if field.label == field.LABEL_REPEATED else name

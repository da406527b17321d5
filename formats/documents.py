"""Reading YAML and JSON files, so that every error in one names its line."""

import io
import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import yaml

from hocket.formats.errors import FieldError, InputError, Location
from hocket.formats.yaml_text import MAX_DEPTH, parse_yaml

MAX_FILE_BYTES = 64_000_000

T = TypeVar("T")

_NOT_TEXT = "an unknown kind of file, not readable as text; if it is text, save it as UTF-8"
_SLIPS = {
    b"\t": " (YAML is indented with spaces, not tabs)",
    "\N{NO-BREAK SPACE}".encode(): " (there is a no-break space here; type a plain one)",
    b"```": " (remove the Markdown fence)",
}


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except ValueError:
        raise InputError(f"{str(path)!r} cannot be the name of a file") from None
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_FILE_BYTES // 10**6} MB")
    return content


def text_of(path: Path, content: bytes) -> str:
    """With every line ending as a newline."""
    try:
        return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise InputError(f"{path}: {_NOT_TEXT}") from None


def path_from(folder: Path, name: str) -> Path:
    """A file that another in `folder` names."""
    # Path.expanduser raises for a name that only looks like a user's.
    return folder / os.path.expanduser(name)  # noqa: PTH111


def load_document(path: Path, build: Callable[[Any], T], content: bytes | None = None) -> T:
    """Pass a file's content to `build`, and give any `FieldError` from it a file and a line."""
    content = read_bytes(path) if content is None else content
    try:
        return build(_parse(path, content))
    except FieldError as error:
        line = _line_of(content, error.location)
        raise InputError(f"{path}{f', line {line}' if line else ''}: {error}") from None


def _parse(path: Path, content: bytes) -> Any:
    try:
        if path.suffix.lower() == ".json":
            return json.loads(content, object_pairs_hook=_without_repeats)
        return parse_yaml(content)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}") from None
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        place = f"{path}, line {mark.line + 1}" if mark else path
        lines = content.splitlines()[max(mark.line - 1, 0) : mark.line + 1] if mark else []
        hint = next((hint for slip, hint in _SLIPS.items() if slip in b"".join(lines)), "")
        raise InputError(f"{place}: {error.problem}{hint}") from None
    except (yaml.YAMLError, UnicodeDecodeError):
        raise InputError(f"{path}: {_NOT_TEXT}") from None
    except RecursionError:
        raise InputError(f"{path}: nested deeper than {MAX_DEPTH} levels") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key {key!r} is given twice")
        mapping[key] = value
    return mapping


def as_yaml(document: dict[str, Any]) -> str:
    """With a line for each item of a list, to be read and edited by hand."""

    def flow(value: Any) -> str:
        text = yaml.dump(
            [value], Dumper=yaml.CSafeDumper, default_flow_style=True, sort_keys=False, width=2**30
        )
        return text.strip()[1:-1]

    lines = []
    for key, value in document.items():
        if isinstance(value, list) and value:
            lines += [f"{key}:", *(f"  - {flow(item)}" for item in value)]
        else:
            lines.append(f"{key}: {flow(value)}")
    return "\n".join(lines) + "\n"


def plain_key(key: object) -> str:
    """A key or keyword as the schemas spell it, whatever its case and separators."""
    return re.sub(r"[-\s]+", "_", str(key).strip().lower())


def keys_of(data: Any) -> dict[str, Any]:
    """A mapping under its plain keys; empty for anything else."""
    return {plain_key(key): value for key, value in data.items()} if isinstance(data, dict) else {}


def _line_of(content: bytes, location: Location) -> int | None:
    try:
        node = yaml.compose(content, yaml.CBaseLoader)
    except yaml.YAMLError:
        return None
    line = None
    for step in location:
        if isinstance(node, yaml.MappingNode):
            entries = {plain_key(key.value): (key, value) for key, value in node.value}
        elif isinstance(node, yaml.SequenceNode):
            entries = {str(index): (item, item) for index, item in enumerate(node.value)}
        else:
            break
        if plain_key(step) not in entries:
            break
        marked, node = entries[plain_key(step)]
        line = marked.start_mark.line + 1
    return line

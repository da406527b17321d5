"""Writing what a command made to a file."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hocket.formats.errors import InputError


def save_document(path: Path, document: dict[str, Any], inputs: Iterable[Path] = ()) -> None:
    """Write JSON to a file whose name says so, and otherwise YAML."""
    from hocket.formats.documents import as_yaml

    is_json = path.suffix.lower() == ".json"
    save(path, json.dumps(document) + "\n" if is_json else as_yaml(document), inputs)


def save(path: Path, content: str | bytes, inputs: Iterable[Path] = ()) -> None:
    """Refuses to replace one of the command's own inputs."""
    try:
        if path.exists() and any(each.exists() and path.samefile(each) for each in inputs):
            raise InputError(f"{path}: this is an input; write to another file")
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None

"""`hocket schema`."""

import json
from typing import Annotated

import typer

from hocket.formats.errors import InputError, suggest

FORMATS = (
    *("fabric", "scenario", "profile", "plan", "config", "cluster"),
    *("functions", "gpus", "job", "model", "parallel-plan"),
)


def schema(
    name: Annotated[
        str, typer.Argument(metavar="FORMAT", help=f"Give one of {', '.join(FORMATS)}.")
    ],
) -> None:
    """Print the JSON Schema of one of Hocket's formats, for editors and other tools."""
    if name.lower() not in FORMATS:
        hint = suggest(name, FORMATS) or f"; the formats are {', '.join(FORMATS)}"
        raise InputError(f"there is no format {name!r}{hint}")

    from hocket.cli.json_schemas import json_schema

    print(json.dumps(json_schema(name.lower()), indent=1))

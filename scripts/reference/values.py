"""A JSON Schema's types, limits and defaults, in words."""

import json
import re
from collections.abc import Callable
from typing import Any

from hocket.formats.units import format_bytes, format_rate, format_seconds

from .pages import bounds, codes, number

Schema = dict[str, Any]

_QUANTITIES = {
    "time": lambda seconds: format_seconds(seconds) if seconds < 1 else f"{number(seconds)} s",
    "size": format_bytes,
    "rate": format_rate,
}
_WORDS = {"string": "text", "integer": "whole number", "boolean": "true or false"}
_COUNTABLE = re.compile(r"^(list|whole number|number|text)\b")
_FORMATS = {"path": "path", "ipv4": "IPv4 address"}


def value_of(schema: Schema, link_to: Callable[[str], str]) -> str:
    """`link_to` gives the link to the table of a definition, by its name."""
    if "$ref" in schema:
        return link_to(schema["$ref"].rpartition("/")[2])
    if "enum" in schema or "const" in schema:
        return codes(schema.get("enum") or [schema["const"]])
    return ", ".join(filter(None, (_kind(schema, link_to), _limits(schema))))


def default_of(schema: Schema) -> str:
    default = schema.get("default")
    if default in (None, "", [], (), {}):
        return ""
    if isinstance(default, str):
        return f"`{default}`"
    if isinstance(default, bool):
        return json.dumps(default)
    return _amount(schema, default) if isinstance(default, int | float) else ""


def _kind(schema: Schema, link_to: Callable[[str], str]) -> str:
    if schema.get("title") in _QUANTITIES:
        return str(schema["title"])
    if "anyOf" in schema:
        return " or ".join(dict.fromkeys(value_of(each, link_to) for each in schema["anyOf"]))
    kind: str | list[str] = schema.get("type", "any value")
    if isinstance(kind, list):
        return " or ".join(_WORDS.get(each, each) for each in kind)
    if "prefixItems" in schema:
        return f"[{', '.join(_plain(each, link_to) for each in schema['prefixItems'])}]"
    if kind == "array":
        return "list of " + _COUNTABLE.sub(r"\g<0>s", _plain(schema["items"], link_to))
    if kind == "object":
        values = schema.get("additionalProperties")
        return f"mapping to {_plain(values, link_to)}" if isinstance(values, dict) else "mapping"
    return _FORMATS.get(schema.get("format", ""), _WORDS.get(kind, kind))


def _plain(item: Schema, link_to: Callable[[str], str]) -> str:
    """An item's limits are left out, since they would read as those of its list."""
    is_simple = not item.keys() & {"$ref", "enum", "const"}
    return _kind(item, link_to) if is_simple else value_of(item, link_to)


def _limits(schema: Schema) -> str:
    def end(*keys: str) -> str | None:
        return next((_amount(schema, schema[key]) for key in keys if key in schema), None)

    if "prefixItems" in schema:
        return ""
    if items := bounds(end("minItems"), end("maxItems", "maxProperties")):
        return f"{items} item{'s' * (not items.endswith(' 1'))}"
    # pydantic keeps its own names for the limits of a value that has a unit.
    above, below = end("exclusiveMinimum", "gt"), end("exclusiveMaximum", "lt")
    within = bounds(end("minimum", "ge"), end("maximum", "le"))
    step = end("multipleOf")
    parts = (above and f"above {above}", within, below and f"below {below}")
    return ", ".join(filter(None, (*parts, step and f"a multiple of {step}")))


def _amount(schema: Schema, amount: float) -> str:
    return _QUANTITIES.get(schema.get("title", ""), number)(amount)

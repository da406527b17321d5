"""The keys of a scenario that a sweep varies, and every combination of their values."""

import math
import re
from collections.abc import Sequence
from itertools import accumulate, product
from typing import Any, NamedTuple

import yaml

from hocket.formats.documents import keys_of, plain_key
from hocket.formats.errors import InputError, suggest
from hocket.formats.yaml_text import parse_yaml

MAX_POINTS = 1000

Point = tuple[tuple[str, str], ...]
"""Each varied key with one of its values, as the user typed them. Empty where nothing varies."""

_EVERY_ITEM = "*"
_NESTING = {"[": 1, "{": 1, "]": -1, "}": -1}


class Axis(NamedTuple):
    key: str
    values: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> "Axis":
        """Read `KEY=A,B`."""
        key, _, listed = (part.strip() for part in text.partition("="))
        values = split_at_commas(listed)
        if not key or not values:
            raise InputError(f"--vary {text}: write KEY=A,B, as in fabric.spines=4,8")
        for value in values:
            try:
                parse_yaml(value.encode())
            except yaml.YAMLError:
                raise InputError(f"--vary {key}: {value!r} is not a YAML value") from None
        return cls(key, tuple(dict.fromkeys(values)))


def split_at_commas(text: str) -> list[str]:
    """Commas within brackets belong to their value, as in `[h0, h4]` or `gpu[1,3]`."""
    depths = accumulate(_NESTING.get(letter, 0) for letter in text)
    cuts = [place for place, depth in enumerate(depths) if text[place] == "," and not depth]
    parts = (text[a + 1 : b].strip() for a, b in zip([-1, *cuts], [*cuts, len(text)], strict=True))
    return [part for part in parts if part]


def points_of(axes: Sequence[Axis]) -> list[Point]:
    seen = set()
    for axis in axes:
        if plain_key(axis.key) in seen:
            raise InputError(f"--vary {axis.key} is given twice; list its values in one")
        seen.add(plain_key(axis.key))
    if (count := math.prod(len(axis.values) for axis in axes)) > MAX_POINTS:
        raise InputError(f"--vary makes {count:,} combinations, and the limit is {MAX_POINTS:,}")
    return list(product(*([(axis.key, value) for value in axis.values] for axis in axes)))


def name_of(point: Point) -> str:
    return ", ".join(f"{key}={value}" for key, value in point)


def varied(document: Any, point: Point) -> Any:
    """A copy of a scenario's document with the point's values in it."""
    for key, value in point:
        steps = re.sub(r"\[(\d+|\*)\]", r".\1", key).split(".")
        document = _with_value(document, steps, parse_yaml(value.encode()), "the scenario")
    return document


def _with_value(node: Any, steps: Sequence[str], value: Any, place: str) -> Any:
    """Nothing is changed in place, since YAML's anchors let several jobs share one list."""
    if not steps:
        return value
    if isinstance(node, list):
        chosen, rest = _items(node, steps, place)
        return [
            _with_value(item, rest, value, f"`{steps[0]}`") if index in chosen else item
            for index, item in enumerate(node)
        ]
    if node is None or isinstance(node, dict):
        mapping = node or {}
        key = next((key for key in mapping if plain_key(key) == plain_key(steps[0])), steps[0])
        return mapping | {key: _with_value(mapping.get(key), steps[1:], value, f"`{key}`")}
    raise InputError(
        f"{place} is {node!r}, which has no key {steps[0]!r}; "
        "write it out in the scenario, or vary it as a whole"
    )


def _items(items: list[Any], steps: Sequence[str], place: str) -> tuple[range, Sequence[str]]:
    """The items that the first steps choose, by name, number or `*`, and the steps left over."""
    names = [str(keys_of(item).get("name", "")) for item in items]
    for length in range(len(steps), 0, -1):  # A job's name may hold dots.
        if (name := ".".join(steps[:length])) and name in names:
            return range(names.index(name), names.index(name) + 1), steps[length:]
    if steps[0] == _EVERY_ITEM:
        return range(len(items)), steps[1:]
    if steps[0] in map(str, range(len(items))):
        return range(int(steps[0]), int(steps[0]) + 1), steps[1:]
    hint = suggest(steps[0], names) or f"; give a name, a number from 0 to {len(items) - 1}, or *"
    raise InputError(f"{place} has no item {steps[0]!r}{hint}")

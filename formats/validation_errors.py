"""What is wrong with a value, in the words of someone who writes files and not Python."""

import re
from typing import Any

from pydantic import ValidationError

from hocket.formats.errors import FieldError

_MOST_LETTERS = 40
_TYPE_NAME = re.compile(
    r"(constrained-)?(bool|float|int|str)|(dict|function-\w+|list|tuple)?\[.*\]"
)
_A_LIST, _KEYS = "a list, such as [a, b]", "keys and values"
_EXPECTED = {
    "bool": "true or false",
    "dict": _KEYS,
    "finite": "a finite number",
    "float": "a number",
    "frozen": _A_LIST,
    "int": "a whole number",
    "list": _A_LIST,
    "mapping": _KEYS,
    "model": _KEYS,
    "set": _A_LIST,
    "string": "text",
    "tuple": _A_LIST,
}
_BOUNDS = {
    "gt": "more than {}",
    "ge": "at least {}",
    "lt": "less than {}",
    "le": "at most {}",
    "multiple_of": "a multiple of {}",
}


def described(value: Any) -> str:
    """A value from a file, short enough for a message."""
    if value is None:
        return "nothing"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return repr(value[:_MOST_LETTERS]) + "..." * (len(value) > _MOST_LETTERS)
    if isinstance(value, int | float):
        return str(value)[:_MOST_LETTERS]
    if isinstance(value, list | tuple | dict):
        return _KEYS if isinstance(value, dict) else "a list"
    return "something that is not text"


def field_error(errors: ValidationError) -> FieldError:
    """The first of pydantic's errors."""
    error = errors.errors(include_url=False)[0]
    context, kind = error.get("ctx", {}), error["type"]
    # Pydantic puts the branch of a union, and a mark for a mapping's key, among the steps.
    place = tuple(step for step in error["loc"] if not _is_a_types_name(step))
    if isinstance(cause := context.get("error"), FieldError):
        return cause.within(*place)
    if isinstance(cause, Exception):
        return FieldError(place, str(cause))
    if kind == "missing":
        return FieldError(place, "this is required")
    if length := _length_wanted(context):
        counted = "characters" if kind.startswith("string") else "items"
        return FieldError(place, f"the number of {counted} must be {length}")
    expected, found = _expected(kind, context), described(error["input"])
    cause = f"expected {expected}; found {found}" if expected else f"{found} cannot stand here"
    return FieldError(place, cause)


def _is_a_types_name(step: str | int) -> bool:
    return _TYPE_NAME.fullmatch(str(step)) is not None


def _length_wanted(context: dict[str, Any]) -> str | None:
    actual = context.get("actual_length")
    but = "" if actual is None else f", not {actual:,}"
    if "min_length" in context:
        return f"at least {context['min_length']:,}{but}"
    return f"at most {context['max_length']:,}{but}" if "max_length" in context else None


def _expected(kind: str, context: dict[str, Any]) -> str | None:
    for key, wording in _BOUNDS.items():
        if key in context:
            return wording.format(f"{context[key]:,.12g}")
    if "expected" in context:
        return str(context["expected"])
    return _EXPECTED.get(kind.partition("_")[0])

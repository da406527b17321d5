"""What the schemas of Hocket's own files share."""

from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from hocket.formats.documents import plain_key
from hocket.formats.errors import FieldError, InputError, suggest
from hocket.formats.units import parse_bytes, parse_rate, parse_seconds
from hocket.formats.validation_errors import described, field_error

FORMAT_VERSION = 1
MAX_NAME_LENGTH = 200
MAX_SECONDS = 1e9
MAX_BYTES = 1e15
MAX_RATE_BPS = 1e15


def check_name(name: str) -> str:
    if not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable():
        raise InputError(f"a name needs 1 to {MAX_NAME_LENGTH} printable characters")
    return name


def _check_version(version: int) -> int:
    if not 1 <= version <= FORMAT_VERSION:
        raise InputError(f"this Hocket reads formats up to version {FORMAT_VERSION}, not {version}")
    return version


def one_of(*choices: str) -> BeforeValidator:
    """Accept a keyword in any case, with or without its hyphens and underscores."""
    by_letters = {plain_key(choice).replace("_", ""): choice for choice in choices}

    def choose(value: object) -> str:
        choice = by_letters.get(plain_key(value).replace("_", ""))
        if choice is None:
            hint = suggest(str(value), choices)
            raise InputError(f"{value!r} is not one of {', '.join(choices)}{hint}")
        return choice

    return BeforeValidator(choose)


def listed(value: Any) -> Any:
    """A list may also be written as one number, or as text with commas or spaces."""
    if isinstance(value, str):
        return value.replace(",", " ").split()
    return [value] if isinstance(value, int) else value


def _quantity(parse: Callable[[object], float]) -> BeforeValidator:
    return BeforeValidator(parse, json_schema_input_type=float | str)


Name = Annotated[str, AfterValidator(check_name)]
Version = Annotated[int, AfterValidator(_check_version)]
Seconds = Annotated[float, Field(le=MAX_SECONDS), _quantity(parse_seconds)]
Bytes = Annotated[float, Field(le=MAX_BYTES), _quantity(parse_bytes)]
Rate = Annotated[float, Field(ge=1, le=MAX_RATE_BPS), _quantity(parse_rate)]


class Schema(BaseModel):
    """A mapping in a file. Keys take any letter case, and a misspelt one gets a suggestion."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        str_strip_whitespace=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _tidy_keys(cls, data: Any) -> Any:
        data = cls.expand(data)
        if not isinstance(data, dict):
            found = described(data)
            raise InputError(f"expected keys such as {', '.join(cls.model_fields)}; found {found}")
        known = cls.model_fields
        if data.keys() <= known.keys():
            return {name: value for name, value in data.items() if value is not None}
        tidy = {}
        for key, value in data.items():
            name = key if key in known else plain_key(key)
            if name not in known:
                hint = suggest(name, known) or f"; the keys here are {', '.join(known)}"
                raise FieldError((str(key),), f"unknown key{hint}")
            if name in tidy:
                raise FieldError((str(key),), "this key is given twice")
            tidy[name] = value
        return {name: value for name, value in tidy.items() if value is not None}

    @classmethod
    def expand(cls, data: Any) -> Any:
        """Turn a short form, such as a bare name, into the full mapping."""
        return data


S = TypeVar("S", bound=Schema)

_adapter = cache(TypeAdapter)


def validate(schema: type[S], data: Any) -> S:
    """`data` as `schema`, or a `FieldError` for the first thing wrong with it."""
    try:
        return schema.model_validate(data)
    except ValidationError as errors:
        raise field_error(errors) from None


def typed(shape: Any, data: Any, *place: str) -> Any:
    """As `validate`, for any type. `place` is where `data` stands in its document."""
    try:
        return _adapter(shape).validate_python(data)
    except ValidationError as errors:
        raise field_error(errors).within(*place) from None

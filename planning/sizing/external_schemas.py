"""Checking files that other tools wrote."""

from typing import Annotated, Any

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from hocket.formats.documents import plain_key
from hocket.formats.errors import FieldError
from hocket.formats.schema import Schema

Amount = Annotated[float, Field(ge=0, le=1e18)]
Positive = Annotated[float, Field(gt=0, le=1e18)]


class Excerpt(Schema):
    """A mapping whose other keys are never read."""

    model_config = ConfigDict(extra="ignore")

    @classmethod
    def expand(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if plain_key(key) in cls.model_fields}


def typed(shape: Any, data: Any, *place: str) -> Any:
    """`data` as nested mappings of `shape`, whose keys are data and not a schema's."""
    try:
        return TypeAdapter(shape).validate_python(data)
    except ValidationError as errors:
        error = errors.errors()[0]
        raise FieldError((*place, *error["loc"]), error["msg"].removeprefix("Input ")) from None

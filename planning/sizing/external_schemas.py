"""Checking files that other tools wrote."""

from typing import Annotated, Any

from pydantic import ConfigDict, Field

from hocket.formats.documents import plain_key
from hocket.formats.schema import Schema
from hocket.training.job import MAX_GPUS

Count = Annotated[int, Field(ge=1, le=MAX_GPUS)]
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

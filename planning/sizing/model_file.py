"""A model as it is given to a search: a Hugging Face config, or a transformer's five dimensions."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from hocket.formats.documents import keys_of, load_document, plain_key
from hocket.formats.schema import Name, validate
from hocket.planning.sizing.external_schemas import Excerpt
from hocket.training.document import Batch
from hocket.training.huggingface import MAX_LAYERS, transformer_from_config
from hocket.training.job import usual_sequence
from hocket.training.transformer import Transformer

_Size = Annotated[int, Field(ge=1, le=10**8)]
_HUGGING_FACE_NAMES = {
    "num_hidden_layers": "num_layers",
    "num_attention_heads": "heads",
    "max_position_embeddings": "sequence_length",
}


@dataclass(frozen=True)
class ModelFile:
    """`config` describes the model as a job's `model` does."""

    name: str
    transformer: Transformer
    config: dict[str, Any]
    sequence: int
    is_sequence_given: bool
    global_batch: int | None


class _ConfigExtras(Excerpt):
    """What a user may have added to a Hugging Face config."""

    model: Name | None = None
    """The model is known by this name."""
    global_batch_size: Batch | None = None
    """An iteration trains on this many sequences."""
    sequence_length: _Size | None = None


class ModelEntry(_ConfigExtras):
    """A transformer given by its dimensions. Keys that are not listed here are never read."""

    sequence_length: _Size
    """A sequence has this many tokens."""
    num_layers: Annotated[int, Field(ge=1, le=MAX_LAYERS)]
    """The model has this many transformer layers."""
    hidden_size: _Size
    """A token's hidden state has this many elements."""
    heads: _Size
    """A layer has this many attention heads."""
    vocab_size: _Size
    """The vocabulary has this many tokens."""

    @classmethod
    def expand(cls, data: Any) -> Any:
        """Three of the dimensions may go by their Hugging Face names."""
        if isinstance(data, dict):
            given = {plain_key(key) for key in data}
            missing = {old: new for old, new in _HUGGING_FACE_NAMES.items() if new not in given}
            data = {missing.get(key, key): value for key, value in data.items()}
        return super().expand(data)

    def build(self, name: str) -> ModelFile:
        """Five dimensions describe a transformer of GPT-2's form."""
        config = {"model_type": "gpt2", "n_positions": self.sequence_length}
        return model_from(config | self.model_dump(exclude_none=True), name)


def model_from(data: Any, name: str) -> ModelFile:
    """`name` serves if the keys give none."""
    keys = keys_of(data)
    if "model_type" not in keys and keys.keys() & {"num_layers", "heads", "sequence_length"}:
        return validate(ModelEntry, data).build(name)
    extras, transformer = validate(_ConfigExtras, data), transformer_from_config(data)
    sequence, is_given = (
        extras.sequence_length or usual_sequence(transformer),
        "sequence_length" in keys,
    )
    batch = extras.global_batch_size
    return ModelFile(extras.model or name, transformer, data, sequence, is_given, batch)


def load_model(model: str) -> ModelFile | str:
    """The model in a file. Any other text is the name of a model with measured profiles."""
    if (path := Path(model)).suffix.lower() not in (".json", ".yaml", ".yml"):
        return model
    return load_document(path, lambda data: model_from(data, path.stem))

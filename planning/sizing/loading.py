"""Reading a workload from a folder of profiles in Sailor's layout, or from its dimensions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import Field

from hocket.formats.documents import keys_of, load_document, plain_key
from hocket.formats.errors import FieldError, InputError, suggest
from hocket.formats.schema import (
    FORMAT_VERSION,
    Bytes,
    Name,
    Rate,
    Schema,
    Version,
    typed,
    validate,
)
from hocket.planning.sizing.document import Batch, Count, plan_from_document
from hocket.planning.sizing.estimate import estimate
from hocket.planning.sizing.external_schemas import Amount, Excerpt, Positive
from hocket.planning.sizing.hardware import Curve, Floats, Hardware, Node
from hocket.planning.sizing.layers import layer_sizes
from hocket.planning.sizing.model import (
    MAX_LAYERS,
    Dimensions,
    LayerSizes,
    LayerTimes,
    Plan,
    Workload,
)
from hocket.training.gpus import GPU_TYPES, GpuType
from hocket.training.huggingface import transformer_from_config
from hocket.training.job import usual_sequence
from hocket.training.transformer import gpt

TIMES_FILE = "profiles_tmp.json"
SIZES_FILE = "llm_info.json"
LINKS_FILE = "multizone_bandwidths_het.json"
TRAFFIC_PRICES_FILE = "communication_cost.json"
GPUS_FILE = "gpus.yaml"
MODEL_FILES = "training_config_*.json"

T = TypeVar("T")
Size = Annotated[int, Field(ge=1, le=10**8)]
Polynomial = Annotated[list[Annotated[float, Field(allow_inf_nan=False)]], Field(min_length=1)]
Times = dict[str, dict[Count, dict[Count, dict[int, tuple[Amount, Amount, Amount]]]]]
Sizes = dict[Count, dict[int, dict[str, Amount]]]
Links = dict[
    str, dict[str, dict[Count, dict[str, dict[str, dict[Count, tuple[Polynomial, Positive]]]]]]
]


class ModelEntry(Excerpt):
    model: Name | None = None
    global_batch_size: Batch | None = None
    num_layers: Annotated[int, Field(ge=1, le=MAX_LAYERS - 2)]
    hidden_size: Size
    heads: Size
    sequence_length: Size
    vocab_size: Size

    @classmethod
    def expand(cls, data: Any) -> Any:
        """Three of these may go by their Hugging Face names."""
        if isinstance(data, dict):
            synonyms = {
                "num_hidden_layers": "num_layers",
                "num_attention_heads": "heads",
                "max_position_embeddings": "sequence_length",
            }
            given = {plain_key(key) for key in data}
            missing = {old: new for old, new in synonyms.items() if new not in given}
            data = {missing.get(key, key): value for key, value in data.items()}
        return super().expand(data)

    def dimensions(self) -> Dimensions:
        sizes = self.num_layers, self.hidden_size, self.heads, self.sequence_length, self.vocab_size
        return Dimensions(gpt(*sizes), self.sequence_length)


class _ModelExtras(Excerpt):
    """What a user may have added to a Hugging Face config."""

    model: Name | None = None
    global_batch_size: Batch | None = None
    sequence_length: Size | None = None


@dataclass(frozen=True)
class ModelFile:
    """`is_config` tells a Hugging Face config from a file of five dimensions.

    `keys` describe the model as a job's `model` does.
    """

    name: str
    dimensions: Dimensions
    global_batch: int | None
    is_config: bool
    keys: dict[str, Any]


def load_model_file(path: Path) -> ModelFile:
    def build(data: Any) -> ModelFile:
        keys, extras = keys_of(data), validate(_ModelExtras, data)
        name, batch = extras.model or path.stem, extras.global_batch_size
        if "model_type" not in keys and keys.keys() & {"num_layers", "heads", "sequence_length"}:
            entry = validate(ModelEntry, data)
            config = {"model_type": "gpt2", "n_positions": entry.sequence_length}
            config |= entry.model_dump(include={"num_layers", "hidden_size", "heads", "vocab_size"})
            return ModelFile(name, entry.dimensions(), batch, False, config)
        model = transformer_from_config(data)
        sequence = extras.sequence_length or usual_sequence(model)
        return ModelFile(name, Dimensions(model, sequence), batch, True, data)

    return load_document(path, build)


def is_model_file(model: str) -> bool:
    return Path(model).suffix.lower() in (".json", ".yaml", ".yml")


class GpuEntry(Schema):
    memory: Annotated[Bytes, Field(gt=0)] | None = None
    tflops: Positive | None = None
    half_tflops: Positive | None = None
    memory_rate: Rate | None = None
    peer_rate: Rate | None = None
    network_rate: Rate | None = None
    per_node: Count | None = None
    dollars_per_hour: Amount | None = None

    def build(self, name: str) -> GpuType:
        for key in () if name in GPU_TYPES else ("memory", "tflops", "memory_rate", "peer_rate"):
            if getattr(self, key) is None:
                raise FieldError(("gpus", name, key), "this is required for a new GPU type")
        values: dict[str, Any] = {
            "memory_bytes": self.memory,
            "flops": self.tflops and self.tflops * 1e12,
            "half_flops": self.half_tflops and self.half_tflops * 1e12,
            "memory_bps": self.memory_rate,
            "peer_bps": self.peer_rate,
            "network_bps": self.network_rate,
            "per_node": self.per_node,
            "dollars_per_hour": self.dollars_per_hour,
        }
        given = {key: value for key, value in values.items() if value is not None}
        if self.network_rate:
            given["nic_bps"] = None
        return replace(GPU_TYPES[name], **given) if name in GPU_TYPES else GpuType(**given)


class GpusEntry(Schema):
    version: Version = FORMAT_VERSION
    gpus: dict[Name, GpuEntry]


def rough_workload(dimensions: Dimensions, global_batch: int | None) -> Workload:
    return Workload(
        "the model", dimensions.transformer.layers + 2, global_batch, dimensions=dimensions
    )


def load_workload(
    model: str, profiles: Path | None, global_batch: int | None = None, sequence: int | None = None
) -> Workload:
    """`model` is a name that the profiles know, or a file, whose `sequence` can be changed."""
    hardware = load_hardware(profiles)
    if is_model_file(model):
        given = load_model_file(Path(model))
        if given.dimensions.transformer.layers > MAX_LAYERS - 2:
            raise InputError(f"{model}: a staged plan takes up to {MAX_LAYERS - 2} layers")
        trained = replace(given.dimensions, sequence=sequence or given.dimensions.sequence)
        workload = rough_workload(trained, global_batch or given.global_batch)
        return replace(workload, name=given.name, hardware=hardware)
    if profiles is None:
        raise InputError(f"{model!r} is not a .json or .yaml file of dimensions: give --profiles")

    paths = sorted(profiles.glob(MODEL_FILES))
    entries = [load_document(path, partial(validate, ModelEntry)) for path in paths]
    entry = next((e for e in entries if (e.model or "").lower() == model.lower()), None)
    names = [entry.model for entry in entries if entry.model]
    sizes = _optional(profiles / SIZES_FILE, partial(_sizes, model, names)) or {}
    if sizes:
        layers = len(next(iter(sizes.values())).parameters)
    elif entry:
        layers = entry.num_layers + 2
    else:
        known = f"; it has {', '.join(dict.fromkeys(names))}" if names else ""
        cause = f"no model {model!r} in {SIZES_FILE} or {MODEL_FILES}"
        raise InputError(f"{profiles}: {cause}{suggest(model, names) or known}")
    dimensions = entry.dimensions() if entry and entry.num_layers + 2 == layers else None
    batch = global_batch or (entry.global_batch_size if entry else None)
    workload = Workload(model, layers, batch, hardware, dimensions, sizes)
    return replace(
        workload, times=_optional(profiles / TIMES_FILE, partial(_times, workload)) or {}
    )


def load_plan(path: Path, workload: Workload) -> Plan:
    def build(data: Any) -> Plan:
        plan = plan_from_document(data, workload.hardware)
        estimate(workload, plan)  # A plan that does not suit the model gets its file and line.
        return plan

    return load_document(path, build)


def _optional(path: Path, build: Callable[[Any], T]) -> T | None:
    return load_document(path, build) if path.exists() else None


def _section(data: Any, model: str) -> tuple[str, Any]:
    sections = typed(dict[str, Any], data).items()
    return next((item for item in sections if item[0].lower() == model.lower()), (model, {}))


def _in_order(by_layer: dict[int, T], layers: int, *place: str | int) -> list[T]:
    if not 0 < layers <= MAX_LAYERS:
        raise FieldError(place, f"a model has 1 to {MAX_LAYERS} layers, not {layers}")
    if sorted(by_layer) != list(range(layers)):
        raise FieldError(place, f"expected layers 0 to {layers - 1}")
    return [by_layer[layer] for layer in range(layers)]


def _sizes(model: str, names: list[str], data: Any) -> dict[int, LayerSizes]:
    """Also adds the file's models to `names`, for the message if none is the one wanted."""
    name, section = _section(data, model)
    names.extend(data)
    by_degree = typed(Sizes, section, name)
    layers = max(map(len, by_degree.values()), default=0)
    sizes = {}
    for degree, by_layer in by_degree.items():
        rows = _in_order(by_layer, layers, name, str(degree))
        keys = ("params_bytes", "act_mem_bytes", "act_output_bytes")
        try:
            sizes[degree] = LayerSizes(*(np.array([row[key] for row in rows]) for key in keys))
        except KeyError as error:
            raise FieldError((name, str(degree)), f"every layer needs {error}") from None
    return sizes


def _times(workload: Workload, data: Any) -> dict[tuple[str, int, int], LayerTimes]:
    name, section = _section(data, workload.name)
    times = {}
    for gpu, by_microbatch in typed(Times, section, name).items():
        for microbatch, by_degree in by_microbatch.items():
            for degree, by_layer in by_degree.items():
                place = name, gpu, str(microbatch), str(degree)
                forward, backward, update = np.array(_in_order(by_layer, workload.layers, *place)).T
                if not (forward + backward).any():
                    raise FieldError(place, "every time is zero")
                if workload.dimensions or degree in workload.sizes:
                    update = _update_by_layer(update, layer_sizes(workload, degree).parameters)
                    times[gpu, degree, microbatch] = LayerTimes(forward + backward, update)
    return times


def _update_by_layer(update: Floats, parameters: Floats) -> Floats:
    """Sailor profiles one layer of each size, and writes that model's whole step on every layer."""
    distinct = np.unique(parameters)
    if len(distinct) > 1 and np.ptp(update) == 0:
        return np.asarray(update * parameters / distinct.sum())
    return update


def load_hardware(folder: Path | None) -> Hardware:
    if folder is None:
        return Hardware()
    if not folder.is_dir():
        raise InputError(f"{folder}: not a folder")
    curves = _optional(folder / LINKS_FILE, _curves) or {}
    shape = dict[str, dict[str, Amount]]
    by_zone = _optional(folder / TRAFFIC_PRICES_FILE, lambda data: typed(shape, data)) or {}
    prices = {(a, b): price for a, row in by_zone.items() for b, price in row.items()}
    zones = [node.zone for ends in curves for node in ends] + [z for ends in prices for z in ends]
    gpus = {**GPU_TYPES, **(_optional(folder / GPUS_FILE, _gpus) or {})}
    return Hardware(gpus, curves, prices, tuple(dict.fromkeys(zones)))


def _gpus(data: Any) -> dict[str, GpuType]:
    spelling = {name.lower(): name for name in GPU_TYPES}
    entries = validate(GpusEntry, data).gpus
    named = {spelling.get(name.lower(), name): entry for name, entry in entries.items()}
    return {name: entry.build(name) for name, entry in named.items()}


def _curves(data: Any) -> dict[tuple[Node, Node], Curve]:
    return {
        (Node(gpu, zone, count), Node(far_gpu, far_zone, far_count)): Curve(tuple(terms), peak)
        for zone, gpus in typed(Links, data).items()
        for gpu, counts in gpus.items()
        for count, far_zones in counts.items()
        for far_zone, far_gpus in far_zones.items()
        for far_gpu, far_counts in far_gpus.items()
        for far_count, (terms, peak) in far_counts.items()
    }

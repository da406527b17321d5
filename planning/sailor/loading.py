"""Reading a workload from a folder of profiles in Sailor's layout, or from its dimensions."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import Field

from hocket.formats.documents import load_document
from hocket.formats.errors import FieldError, InputError, suggest
from hocket.formats.schema import (
    typed,
    validate,
)
from hocket.planning.sailor.document import plan_from_document
from hocket.planning.sailor.estimate import estimate
from hocket.planning.sailor.hardware import Curve, Floats, Hardware, Replica
from hocket.planning.sailor.layers import layer_sizes
from hocket.planning.sailor.model import (
    MAX_LAYERS,
    LayerSizes,
    LayerTimes,
    Plan,
    Workload,
)
from hocket.planning.sizing.external_schemas import Amount, Count, Positive
from hocket.planning.sizing.gpu_file import load_gpu_types
from hocket.planning.sizing.model_file import ModelEntry, ModelFile

TIMES_FILE = "profiles_tmp.json"
SIZES_FILE = "llm_info.json"
LINKS_FILE = "multizone_bandwidths_het.json"
TRAFFIC_PRICES_FILE = "communication_cost.json"
MODEL_FILES = "training_config_*.json"

T = TypeVar("T")
Polynomial = Annotated[list[Annotated[float, Field(allow_inf_nan=False)]], Field(min_length=1)]
Times = dict[str, dict[Count, dict[Count, dict[int, tuple[Amount, Amount, Amount]]]]]
Sizes = dict[Count, dict[int, dict[str, Amount]]]
Links = dict[
    str, dict[str, dict[Count, dict[str, dict[str, dict[Count, tuple[Polynomial, Positive]]]]]]
]


def load_workload(
    model: ModelFile | str,
    profiles: Path | None,
    global_batch: int | None = None,
    sequence: int | None = None,
) -> Workload:
    """`model` is a name that the profiles know, or a file, whose `sequence` can be changed."""
    hardware = load_hardware(profiles)
    if isinstance(model, ModelFile):
        if (layers := model.transformer.layers + 2) > MAX_LAYERS:
            raise InputError(f"{model.name}: a staged plan takes up to {MAX_LAYERS - 2} layers")
        trained = replace(model, sequence=sequence or model.sequence)
        return Workload(model.name, layers, global_batch or model.global_batch, hardware, trained)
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
    dimensions = entry.build(model) if entry and entry.num_layers + 2 == layers else None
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
    gpus = load_gpu_types(folder)
    curves = _optional(folder / LINKS_FILE, _curves) or {}
    shape = dict[str, dict[str, Amount]]
    by_zone = _optional(folder / TRAFFIC_PRICES_FILE, lambda data: typed(shape, data)) or {}
    prices = {(a, b): price for a, row in by_zone.items() for b, price in row.items()}
    zones = [node.zone for ends in curves for node in ends] + [z for ends in prices for z in ends]
    return Hardware(gpus, curves, prices, tuple(dict.fromkeys(zones)))


def _curves(data: Any) -> dict[tuple[Replica, Replica], Curve]:
    return {
        (Replica(gpu, zone, count), Replica(far_gpu, far_zone, far_count)): Curve(
            tuple(terms), peak
        )
        for zone, gpus in typed(Links, data).items()
        for gpu, counts in gpus.items()
        for count, far_zones in counts.items()
        for far_zone, far_gpus in far_zones.items()
        for far_gpu, far_counts in far_gpus.items()
        for far_count, (terms, peak) in far_counts.items()
    }

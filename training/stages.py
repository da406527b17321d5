"""The pipeline stages of a job: the layers that each holds, and what they add up to on one GPU."""

from collections import Counter
from functools import lru_cache
from itertools import cycle, islice
from typing import NamedTuple

from hocket.training.constants import Constants
from hocket.training.gpus import GpuType
from hocket.training.job import TrainingJob
from hocket.training.kernels import Passes, kernels_for
from hocket.training.transformer import Transformer


class Stage(NamedTuple):
    """`copies` stages are alike, and `position` is the earliest of them, which needs most memory.

    Seconds and activations are for one microbatch. `counts` has the layers of each kind.
    """

    position: int
    copies: int
    gpu: GpuType
    counts: tuple[int, ...]
    seconds: Passes
    attention: Passes
    dense_parameters: float
    routed_parameters: float
    largest_layer_parameters: float
    kept_bytes: float
    scratch_bytes: float

    @property
    def layers(self) -> int:
        return sum(self.counts)

    @property
    def parameters(self) -> float:
        return self.dense_parameters + self.routed_parameters


@lru_cache(maxsize=4096)
def spread(total: int, parts: int) -> tuple[int, ...]:
    """Even shares. The last part, which has the head, and then the first are the ones cut short."""
    each, extra = divmod(total, parts)
    first = 1 if extra < parts - 1 else 0
    return tuple(each + (first <= part < first + extra) for part in range(parts))


def layers_by_stage(job: TrainingJob) -> tuple[int, ...]:
    return job.parallel.layers or spread(job.model.layers, job.parallel.pp)


def layers_by_chunk(job: TrainingJob) -> list[int]:
    """The model's chunks in order. They are dealt out to the stages in turn."""
    return _chunks(layers_by_stage(job), job.parallel.interleave)


def _chunks(layers: tuple[int, ...], interleave: int) -> list[int]:
    # Short chunks come first, beside the embedding, but in the last stage beside the head.
    chunks = [sorted(spread(count, interleave)) for count in layers]
    chunks[-1].reverse()
    return [sizes[turn] for turn in range(interleave) for sizes in chunks]


@lru_cache(maxsize=4096)
def _kinds_by_stage(
    order: tuple[int, ...], layers: tuple[int, ...], interleave: int
) -> tuple[tuple[int, ...], ...]:
    held = [[0] * (max(order) + 1) for _ in layers]
    kinds = iter(order)
    for counts, size in zip(cycle(held), _chunks(layers, interleave)):
        for kind in islice(kinds, size):
            counts[kind] += 1
    return tuple(map(tuple, held))


@lru_cache(maxsize=1024)
def _parameters(model: Transformer, tp: int, ep: int, etp: int) -> list[tuple[float, float]]:
    """For each kind of layer, the dense and the routed parameters on one GPU."""
    return [
        (kind.dense_parameters(model.hidden, tp), kind.routed_parameters(model.hidden, etp) / ep)
        for kind in model.kinds
    ]


def stages_of(job: TrainingJob, constants: Constants) -> list[Stage]:
    """The job's distinct stages, in order."""
    held = _kinds_by_stage(job.model.order, layers_by_stage(job), job.parallel.interleave)
    last = len(held) - 1
    types = job.gpu_types * (len(held) // len(job.gpu_types))
    keys = [(id(types[i]), counts, i == 0, i == last) for i, counts in enumerate(held)]
    return [
        _stage(job, keys.index(key), copies, key[1], constants)
        for key, copies in Counter(keys).items()
    ]


def first_stage(job: TrainingJob, constants: Constants) -> Stage:
    held = _kinds_by_stage(job.model.order, layers_by_stage(job), job.parallel.interleave)
    return _stage(job, 0, 1, held[0], constants)


def _stage(
    job: TrainingJob, index: int, copies: int, counts: tuple[int, ...], constants: Constants
) -> Stage:
    model, parallel, gpu = job.model, job.parallel, job.gpu_of(index)
    kernels = kernels_for(job, gpu, constants)
    parameters = _parameters(model, parallel.tp, parallel.ep, parallel.expert_tp)
    table = model.table_parameters / parallel.tp
    parts = [part for part in zip(counts, kernels.layers, parameters, strict=True) if part[0]]
    dense = table + model.positions * model.hidden if index == 0 else 0.0
    if index == parallel.pp - 1:
        # Across a pipeline, the head needs its own copy of a tied embedding.
        parts.append((1, kernels.head, (0.0 if model.tied and index == 0 else table, 0.0)))
    forward = backward = attention_forward = attention_backward = 0.0
    routed = largest = kept = scratch = 0.0
    for count, cost, (layer_dense, layer_routed) in parts:
        forward += count * cost.seconds.forward
        backward += count * cost.seconds.backward
        attention_forward += count * cost.attention.forward
        attention_backward += count * cost.attention.backward
        dense += count * layer_dense
        routed += count * layer_routed
        largest = max(largest, layer_dense + layer_routed)
        kept += count * cost.kept_bytes
        scratch = max(scratch, cost.scratch_bytes)
    seconds = Passes(forward, backward), Passes(attention_forward, attention_backward)
    return Stage(index, copies, gpu, counts, *seconds, dense, routed, largest, kept, scratch)

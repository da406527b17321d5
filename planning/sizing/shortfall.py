"""Why no plan fits in memory, and what would."""

import math
from collections.abc import Mapping
from dataclasses import replace

from hocket.formats.units import format_bytes
from hocket.planning.sizing import degrees
from hocket.training.constants import FITTED
from hocket.training.frameworks import is_runnable
from hocket.training.gpus import GpuType, name_of
from hocket.training.job import MAX_GPUS, Training, TrainingJob, precision_fault, usual_server
from hocket.training.memory import fullest, least_state_bytes
from hocket.training.savings import narrowest
from hocket.training.stages import stages_of
from hocket.training.transformer import Transformer

SHORTEST_SEQUENCE = 512


def shortfall(
    model: Transformer,
    training: Training,
    stock: Mapping[GpuType, int],
    gpu_types: Mapping[str, GpuType],
) -> str | None:
    """None where some plan fits."""
    if _fits(model, training, stock):
        return None
    state = least_state_bytes(training) * model.parameters
    total = sum(gpu.memory_bytes * count for gpu, count in stock.items())
    if state > total:
        cause = (
            f"the weights, gradients and optimiser state of {model.parameters / 1e9:.3g} B "
            f"parameters take {format_bytes(state)}, and these GPUs have {format_bytes(total)}"
        )
    else:
        job = _leanest(model, training, stock)
        memory, capacity = fullest(job, stages_of(job, FITTED))
        cause = (
            f"the leanest needs {format_bytes(sum(memory))} on a GPU of {format_bytes(capacity)}, "
            f"of which {format_bytes(memory.activations)} is activations"
        )
    remedies = _remedies(model, training, stock, gpu_types)
    advice = f". It would fit {', or '.join(remedies)}" if remedies else ""
    return f"no plan fits in memory: {cause}{advice}"


def _remedies(
    model: Transformer,
    training: Training,
    stock: Mapping[GpuType, int],
    gpu_types: Mapping[str, GpuType],
) -> list[str]:
    remedies = []
    roomiest = max(stock, key=lambda gpu: gpu.memory_bytes)
    counts = (2**power for power in range(MAX_GPUS.bit_length()) if 2**power > stock[roomiest])
    if count := next((n for n in counts if _fits(model, training, {roomiest: n})), None):
        remedies.append(f"on {count:,} {name_of(roomiest, gpu_types)}")
    total = sum(stock.values())
    for name, gpu in sorted(gpu_types.items(), key=lambda item: item[1].memory_bytes):
        suits = gpu.memory_bytes > roomiest.memory_bytes and not precision_fault(training, [gpu])
        if suits and _fits(model, training, {gpu: total}):
            remedies.append(f"on {total:,} {name}")
            break
    sequence = training.sequence
    while (sequence := sequence // 2) >= SHORTEST_SEQUENCE:
        if _fits(model, replace(training, sequence=sequence), stock):
            remedies.append(f"with a sequence of {sequence:,} tokens")
            break
    if training.precision == "fp32" and _fits(model, replace(training, precision="bf16"), stock):
        remedies.append("in bf16")
    return remedies


def _fits(model: Transformer, training: Training, stock: Mapping[GpuType, int]) -> bool:
    total = sum(gpu.memory_bytes * count for gpu, count in stock.items())
    enough = total > least_state_bytes(training) * model.parameters
    return enough and _fullness(_leanest(model, training, stock)) <= 1


def _fullness(job: TrainingJob) -> float:
    memory, capacity = fullest(job, stages_of(job, FITTED))
    return sum(memory) / capacity


def _leanest(model: Transformer, training: Training, stock: Mapping[GpuType, int]) -> TrainingJob:
    """The first job that fits, or else the one that comes nearest."""
    training = replace(training, microbatch=1, recompute="full", offload=0.0)
    server = usual_server(stock)
    # More replicas never need more memory, so only the most that a grid can have are tried.
    widest = {(grid.tp, grid.cp, grid.mix): grid for grid in degrees.grids(model, training, stock)}
    nearest: list[TrainingJob] = []
    least = math.inf
    for grid in sorted(widest.values(), key=lambda grid: -grid.width * grid.pp):
        plain = grid.job(model, training, degrees.expert_degrees(model, grid)[-1], server)
        for zero in degrees.zero_stages(plain)[-3:]:
            job = degrees.balanced(narrowest(degrees.with_zero(plain, zero)))
            if not is_runnable(job):
                continue
            if (fullness := _fullness(job)) <= 1:
                return job
            if fullness < least:
                nearest, least = [job], fullness
    return nearest[0]

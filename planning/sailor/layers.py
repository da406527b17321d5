"""The best profile that a workload has for a GPU type, a degree and a microbatch."""

import numpy as np

from hocket.formats.errors import InputError
from hocket.planning.sailor.hardware import Floats
from hocket.planning.sailor.model import LayerSizes, LayerTimes, Workload
from hocket.planning.sailor.rough import rough_sizes, rough_times

ROUGH_MICROBATCHES = (1, 2, 4, 8, 16)
ROUGH_DEGREES = (1, 2, 4, 8)


def layer_sizes(workload: Workload, degree: int) -> LayerSizes:
    if degree in workload.sizes:
        return workload.sizes[degree]
    if workload.dimensions is None:
        raise InputError(f"{workload.name} has no layer sizes at degree {degree}, nor dimensions")
    return rough_sizes(workload.dimensions, degree)


def layer_times(workload: Workload, gpu: str, degree: int, microbatch: int) -> LayerTimes:
    """Measured; else scaled from the nearest microbatch that was; else from the dimensions."""
    if times := workload.times.get((gpu, degree, microbatch)):
        return times
    if measured := [key[2] for key in workload.times if key[:2] == (gpu, degree)]:
        nearest = min(measured, key=lambda size: max(size / microbatch, microbatch / size))
        times = workload.times[gpu, degree, nearest]
        return LayerTimes(times.passes * microbatch / nearest, times.update)
    if workload.dimensions is None:
        raise InputError(
            f"{workload.name} has no profile on {gpu} at degree {degree}, nor dimensions"
        )
    return rough_times(workload.dimensions, workload.hardware.gpus[gpu], degree, microbatch)


def launch_seconds(workload: Workload, gpu: str, degree: int, microbatch: int) -> Floats:
    """The part of each layer's measured time that does not grow with the microbatch."""
    times = workload.times.get((gpu, degree, microbatch))
    doubled = workload.times.get((gpu, degree, 2 * microbatch))
    if times is None or doubled is None:
        return np.zeros(workload.layers)
    return np.asarray(np.clip(2 * times.passes - doubled.passes, 0, times.passes))


def settings_to_try(workload: Workload, gpu: str) -> set[tuple[int, int]]:
    """(degree, microbatch) pairs. A guess never competes with a measurement of the same GPU."""
    model = workload.dimensions
    measured = {
        (degree, microbatch)
        for kind, degree, microbatch in workload.times
        if kind == gpu and (model or degree in workload.sizes)
    }
    if measured:
        return measured
    if model is None:
        raise InputError(f"{workload.name} has no profile on {gpu}, nor dimensions")
    most = workload.hardware.gpus[gpu].per_node
    heads = model.transformer.heads
    degrees = [degree for degree in ROUGH_DEGREES if degree <= most and heads % degree == 0]
    return {(degree, microbatch) for degree in degrees for microbatch in ROUGH_MICROBATCHES}

"""Fitting a job's estimate to one measured iteration."""

from dataclasses import replace

from hocket.formats.errors import InputError
from hocket.formats.units import format_seconds
from hocket.training.estimate import estimate
from hocket.training.job import TrainingJob

# A measurement further from the estimate than this is of another job, or in another unit.
MIN_COMPUTE_SCALE, MAX_COMPUTE_SCALE = 0.25, 10.0


def calibrated(job: TrainingJob, measured_s: float) -> TrainingJob:
    """The job with the `compute_scale` at which its estimate is the measured time.

    Traffic keeps its bytes and rates, so the scale carries over to other plans on the same GPUs.
    """
    # SciPy takes longer to import than an estimate takes to make.
    from scipy.optimize import brentq

    def scaled(scale: float) -> TrainingJob:
        return replace(job, training=replace(job.training, compute_scale=scale))

    def seconds(scale: float) -> float:
        return estimate(scaled(scale)).iteration_s

    if not seconds(MIN_COMPUTE_SCALE) <= measured_s <= seconds(MAX_COMPUTE_SCALE):
        raise InputError(
            f"{format_seconds(measured_s)} is too far from the estimate of "
            f"{format_seconds(seconds(1))} to be an iteration of this job: check its unit, the "
            "batch, the GPUs and the network's rate"
        )
    scale = brentq(lambda each: seconds(each) - measured_s, MIN_COMPUTE_SCALE, MAX_COMPUTE_SCALE)
    return replace(scaled(round(scale, 6)), is_measured=True)

"""A job's iteration time and memory, on a fabric that limits it only by its NICs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from hocket.training.constants import FITTED, Constants
from hocket.training.gpus import GPU_TYPES
from hocket.training.job import TrainingJob
from hocket.training.memory import Memory, fullest
from hocket.training.savings import nearest_that_fits, with_states_that_fit
from hocket.training.schedule import Stretch, schedule_of
from hocket.training.stages import Stage, stages_of

PARTS = ("compute", "tensor", "context", "expert", "pipeline", "bubble", "data", "optimizer")
# Nine real iterations in ten lie within such a factor of the estimate, either way.
MEASURED_RANGE, DENSE_RANGE, WIDE_RANGE = 1.1, 1.25, 1.4


@dataclass(frozen=True)
class Estimate:
    """`breakdown_s` adds up to `iteration_s`, and counts only the traffic that is waited for.

    `iteration_range_s` holds nine real runs in ten. `memory` is that of the GPU which is nearest to
    its `capacity_bytes`. The times are those of `timed`, which is the job as it would have to run.
    """

    iteration_s: float
    breakdown_s: Mapping[str, float]
    memory: Memory
    capacity_bytes: float
    parameters: int
    mfu: float
    iteration_range_s: tuple[float, float]
    timed: TrainingJob

    @property
    def peak_memory_bytes(self) -> float:
        return sum(self.memory)

    @property
    def fits(self) -> bool:
        return self.peak_memory_bytes <= self.capacity_bytes


class Timed(NamedTuple):
    """A job as it would have to run, with its stages, and its memory as it was written."""

    job: TrainingJob
    stages: list[Stage]
    memory: Memory
    capacity_bytes: float


def as_it_would_run(job: TrainingJob, constants: Constants = FITTED) -> Timed:
    """A job that does not fit has no time, so it takes that of the nearest one that does."""
    stages = stages_of(job, constants)
    if fitting := with_states_that_fit(job, stages):
        return Timed(fitting, stages, *fullest(fitting, stages))
    nearest = nearest_that_fits(job, constants) or job
    return Timed(nearest, stages_of(nearest, constants), *fullest(job, stages))


def estimate(job: TrainingJob, constants: Constants = FITTED) -> Estimate:
    job, stages, memory, capacity_bytes = as_it_would_run(job, constants)
    schedule = schedule_of(job, stages, constants)
    seconds = sum(stretch.seconds for stretch in schedule)
    training = job.training
    tokens = training.global_batch * training.sequence
    peak_flops = (job.gpus // job.parallel.pp) * sum(
        stage.copies * stage.gpu.peak_flops(training.operand_bytes) for stage in stages
    )
    factor = _range_factor(job, sum(memory) <= capacity_bytes)
    return Estimate(
        iteration_s=seconds,
        breakdown_s=_breakdown(schedule),
        memory=memory,
        capacity_bytes=capacity_bytes,
        parameters=job.model.parameters,
        mfu=tokens * job.model.flops_per_token(training.sequence) / (seconds * peak_flops),
        iteration_range_s=(seconds / factor, seconds * factor),
        timed=job,
    )


def is_checked(job: TrainingJob) -> bool:
    """Whether the constants were fitted on runs with such GPUs and software."""
    if job.training.precision == "fp32":
        return False
    a100 = GPU_TYPES["A100-80"]
    return all(
        gpu.generation != "ampere" or (gpu.half_flops == a100.half_flops and not job.fused)
        for gpu in job.gpu_types
    )


def _range_factor(job: TrainingJob, fits: bool) -> float:
    if job.is_measured:
        return MEASURED_RANGE
    return DENSE_RANGE if fits and is_checked(job) and job.model.experts == 1 else WIDE_RANGE


def _breakdown(schedule: list[Stretch]) -> dict[str, float]:
    parts = dict.fromkeys(PARTS, 0.0)
    for segments, count, _ in schedule:
        for segment in segments:
            parts[segment.name] += count * segment.compute_s
            for traffic in segment.exposed:
                parts[traffic.groups.purpose] += count * traffic.seconds
            overrun = max(0.0, 1 - segment.busy_s / segment.hidden_s) if segment.hidden else 0.0
            for traffic in segment.hidden:
                parts[traffic.groups.purpose] += count * overrun * traffic.seconds
    return parts

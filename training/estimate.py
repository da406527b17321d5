"""A job's iteration time and memory, on a fabric that limits it only by its NICs."""

from collections.abc import Mapping
from dataclasses import dataclass

from hocket.training.constants import FITTED, Constants
from hocket.training.job import TrainingJob
from hocket.training.memory import Memory, fullest
from hocket.training.schedule import Stretch, schedule_of
from hocket.training.stages import stages_of

PARTS = ("compute", "tensor", "context", "expert", "pipeline", "bubble", "data", "optimizer")


@dataclass(frozen=True)
class Estimate:
    """`breakdown_s` adds up to `iteration_s`, and counts only the traffic that is waited for.

    `memory` is that of the GPU which is nearest to its `capacity_bytes`.
    """

    iteration_s: float
    breakdown_s: Mapping[str, float]
    memory: Memory
    capacity_bytes: float
    parameters: int
    mfu: float

    @property
    def peak_memory_bytes(self) -> float:
        return sum(self.memory)

    @property
    def fits(self) -> bool:
        return self.peak_memory_bytes <= self.capacity_bytes


def estimate(job: TrainingJob, constants: Constants = FITTED) -> Estimate:
    stages = stages_of(job, constants)
    schedule = schedule_of(job, stages, constants)
    seconds = sum(stretch.seconds for stretch in schedule)
    training = job.training
    tokens = training.global_batch * training.sequence
    peak_flops = (job.gpus // job.parallel.pp) * sum(
        stage.copies * stage.gpu.peak_flops(training.value_bytes) for stage in stages
    )
    mfu = tokens * job.model.flops_per_token(training.sequence) / (seconds * peak_flops)
    return Estimate(seconds, _breakdown(schedule), *fullest(job, stages), job.model.parameters, mfu)


def _breakdown(schedule: list[Stretch]) -> dict[str, float]:
    parts = dict.fromkeys(PARTS, 0.0)
    for steps, count, _ in schedule:
        for step in steps:
            parts[step.name] += count * step.compute_s
            for traffic in step.exposed:
                parts[traffic.groups.purpose] += count * traffic.seconds
            overrun = max(0.0, 1 - step.busy_s / step.hidden_s) if step.hidden else 0.0
            for traffic in step.hidden:
                parts[traffic.groups.purpose] += count * overrun * traffic.seconds
    return parts

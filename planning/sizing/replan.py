"""Whether to change a running job's plan when its GPUs change, counting what the change costs."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from hocket.formats.errors import InputError
from hocket.planning.sizing.goal import Goal
from hocket.training.estimate import estimate
from hocket.training.gpus import GpuType
from hocket.training.job import TrainingJob

DEFAULT_RESTART_S = 30.0


@dataclass(frozen=True)
class Change:
    """`dollars` counts the new plan's GPUs while they wait; it is None without prices."""

    seconds: float
    moved_bytes: float
    dollars: float | None


def check_horizon(iterations: int, restart_s: float) -> None:
    if iterations < 1 or not 0 <= restart_s < math.inf:
        raise InputError("replanning needs at least 1 iteration, and a finite restart time")


def replan_job(
    current: TrainingJob,
    best: TrainingJob,
    stocks: Iterable[Mapping[GpuType, int]],
    iterations: int,
    goal: Goal,
    restart_s: float,
) -> tuple[Change | None, bool]:
    """The change from `current` to `best` if it pays, and whether the current GPUs are gone.

    `stocks` has the GPUs of each zone. Each of the new job's GPUs reads the weights and the
    optimiser state that it will hold.
    """
    check_horizon(iterations, restart_s)
    stages = [current.gpu_of(stage) for stage in range(current.parallel.pp)]
    needed = Counter(stages * (current.gpus // len(stages)))
    forced = not any(needed <= Counter(stock) for stock in stocks)
    old, new = estimate(current), estimate(best)
    each_bytes = new.memory.weights + new.memory.optimizer
    seconds = restart_s + 8 * each_bytes * best.server.gpus / best.server.network_bps
    stay_s, move_s = iterations * old.iteration_s, seconds + iterations * new.iteration_s
    pays = goal.value(move_s, dollars(best, move_s)) < goal.value(stay_s, dollars(current, stay_s))
    sound = old.fits and goal.allows(old.iteration_s, dollars(current, old.iteration_s))
    if sound and not forced and not pays:
        return None, False
    return Change(seconds, each_bytes * best.gpus, dollars(best, seconds) or None), forced


def dollars(job: TrainingJob, seconds: float) -> float:
    return seconds * (job.dollars_per_hour or 0.0) / 3600

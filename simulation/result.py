"""What a simulation finds. A margin is half of a 95% interval, and None after one run."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from hocket.routing.kernels import Floats


class Admission(NamedTuple):
    """The planner's answer to a job with a deadline. `due_s` is on the scenario's clock.

    A job that is not promised is offered the least `deadline` that would be, if there is one.
    """

    due_s: float
    promised: bool
    offer_s: float | None


@dataclass(frozen=True)
class JobResult:
    """Means over all runs. `ideal_s` is the job's mean on its host links alone, with its jitter.

    For a job that is cut off, `iteration_s` is inf and `cut_off_reason` says why. Only a job with
    a number of `iterations` has `started_s` and `finished_s`. In a scenario with a queue, every
    job has `submitted_s`, and `queued_s` is all its time without GPUs, unless it waits for ever.
    """

    name: str
    ideal_s: float
    iteration_s: float
    paced: bool
    boundaries_s: Floats = field(compare=False, repr=False)
    """When its iterations began in the first run. Each stands for `dilation` real ones."""
    dilation: float = 1.0
    slowdown_margin: float | None = None
    started_s: float | None = None
    finished_s: float | None = None
    cut_off_reason: str | None = None
    submitted_s: float | None = None
    queued_s: float | None = None
    restarts: int = 0
    admission: Admission | None = None

    @property
    def met_deadline(self) -> bool:
        ended_s = math.inf if self.finished_s is None else self.finished_s
        return bool(self.admission and ended_s <= self.admission.due_s)

    @property
    def slowdown(self) -> float:
        return self.iteration_s / self.ideal_s

    @property
    def cut_off(self) -> bool:
        return math.isinf(self.iteration_s)


@dataclass(frozen=True)
class Result:
    """Jobs without phases are left out. `moved_flows` counts what the first run's replans moved.

    `notes` says, by job, what else its owner should know, such as that the router left it to
    hashing. `simplified` says how the runs differ from the scenario, where they do.
    """

    jobs: tuple[JobResult, ...]
    runs: int
    paths_per_pair: float | None
    moved_flows: int
    mean_slowdown_margin: float | None = None
    notes: Mapping[str, str] = field(default_factory=dict, hash=False)
    simplified: str | None = None
    run_slowdowns: tuple[float, ...] = field(default=(), repr=False)
    """The mean slowdown in each run, where the margin comes from single runs."""
    utilisation: Floats | None = field(default=None, compare=False, repr=False)
    """Of the links between switches in the first run, where that was asked for and is known."""
    assumptions: tuple[str, ...] = ()
    """What is taken for granted about the way of forwarding, and about faulty links."""

    @property
    def mean_slowdown(self) -> float:
        """The mean over the jobs that are not cut off, or inf if all are."""
        return fmean([job.slowdown for job in self.jobs if not job.cut_off] or [math.inf])

    @property
    def worst_job(self) -> JobResult | None:
        running = (job for job in self.jobs if not job.cut_off)
        return max(running, key=lambda job: job.slowdown, default=None)

    @property
    def worst_slowdown(self) -> float:
        return self.worst_job.slowdown if self.worst_job else math.inf

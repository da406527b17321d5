"""How jobs run when only their hosts' own links limit them."""

import math
from collections.abc import Sequence
from copy import copy
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from hocket.routing.demand import Demand
from hocket.routing.fluid.links import Links, Usage
from hocket.routing.fluid.run import FluidRun
from hocket.routing.fluid.workload import Workload
from hocket.routing.kernels import Floats, Ints, joined
from hocket.topology.paths import Layout

_JITTERED_STAGES = 50_000
_JITTERED_ITERATIONS = (4, 2000)


class Schedule(NamedTuple):
    """The start and end of each step, from the start of the mean iteration.

    A step that runs in one of each N iterations has an Nth of its length.
    """

    began_s: Floats
    ended_s: Floats

    @property
    def period_s(self) -> float:
        return float(self.ended_s.max(initial=0))


class Alone:
    """A workload in which each job has its hosts' links to itself, and no others."""

    def __init__(self, layout: Layout, demands: Sequence[Demand], workload: Workload) -> None:
        self.workload, count = workload, len(layout.bytes_per_s)
        own = joined(
            np.column_stack((layout.host_channel[each.src], layout.host_channel[each.dst] ^ 1))
            .astype(np.int64)
            .ravel()
            + job * count
            for job, each in enumerate(demands)
        )
        channels, link = np.unique(own, return_inverse=True)
        usage = Usage(np.arange(len(own)) // 2, link, np.ones(len(own)))
        self.links: Links = workload.links(usage, layout.bytes_per_s[channels % count], lump=True)

    def run(
        self, iterations: Ints, seed: int, jitter: float = 1.0, slowed: Floats | float = 1.0
    ) -> FluidRun:
        """Each job from time 0. Its jitter and each stage's traffic are multiplied as given."""
        workload, program = copy(self.workload), self.workload.program
        workload.program = program._replace(
            jitter=program.jitter * jitter, size_bytes=program.size_bytes * slowed
        )
        run = FluidRun(workload, self.links, seed)
        for job in np.flatnonzero(iterations > 0).tolist():
            run.start(job, 0.0, int(iterations[job]))
        while not run.ended[iterations > 0].all():
            run.advance(math.inf)
        return run


# The router asks for a job's schedule many times, with different steps slowed.
_ALONE: WeakKeyDictionary[Demand, Alone] = WeakKeyDictionary()
_JITTERED_S: WeakKeyDictionary[Demand, float] = WeakKeyDictionary()


def _alone(layout: Layout, demand: Demand) -> Alone:
    if demand not in _ALONE:
        _ALONE[demand] = Alone(layout, [demand], Workload([demand]))
    return _ALONE[demand]


def overlaps(demand: Demand) -> bool:
    """Whether any step runs behind others."""
    return not all(step.wait for step in demand.steps)


def ideal_schedule(layout: Layout, demand: Demand, slowed: Floats | None = None) -> Schedule:
    """Without jitter. With `slowed`, the traffic of step i is that many times as large."""
    steps = demand.steps
    if not overlaps(demand) and (slowed is None or not any(step.min_seconds for step in steps)):
        seconds = np.array([step.seconds / step.every for step in steps])
        if slowed is not None:
            seconds *= np.where([len(step.pairs) > 0 for step in steps], slowed, 1.0)
        return Schedule(np.cumsum(seconds) - seconds, np.cumsum(seconds))
    alone = _alone(layout, demand)
    step = alone.workload.step_of_stage
    state = alone.run(np.ones(1, np.int64), 0, 0.0, 1.0 if slowed is None else slowed[step]).state
    last = np.zeros(len(steps), np.int64)
    np.maximum.at(last, step, np.arange(len(step)))
    return Schedule(state.began_s[last], state.ended_s[last])


def baseline_s(layout: Layout, demand: Demand, schedule: Schedule) -> float:
    """The job's mean iteration on host links alone, with its jitter.

    Jitter lengthens only a job that overlaps, which waits for the later of two things. Mirrored
    draws cancel nearly all of the sampling error.
    """
    if not overlaps(demand) or not demand.job.profile.jitter or not schedule.period_s:
        return schedule.period_s
    if demand not in _JITTERED_S:
        _JITTERED_S[demand] = _jittered_s(_alone(layout, demand))
    return max(schedule.period_s, _JITTERED_S[demand])


def _jittered_s(alone: Alone) -> float:
    sent = np.append(np.diff(alone.links.first_transfer), 0)[alone.workload.program.batch]
    iterations = np.clip([_JITTERED_STAGES // (sent + 1).sum()], *_JITTERED_ITERATIONS)
    runs = (alone.run(iterations, 0, jitter) for jitter in (1.0, -1.0))
    return sum(run.now_s for run in runs) / 2 / int(iterations[0])

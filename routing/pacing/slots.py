"""Slots for a routing: cycles, offsets, and the least slack with which every job keeps its slot."""

from bisect import bisect_left
from copy import copy
from dataclasses import replace

import numpy as np

from hocket.routing.evaluator import PlanEvaluator
from hocket.routing.fluid.steady import steady_seconds
from hocket.routing.pacing.cycles import propose_cycles
from hocket.routing.pacing.offsets import choose_offsets, footprints
from hocket.routing.plan import Slot
from hocket.routing.predict import links_by_seed
from hocket.routing.problem import Routing

_SLACKS = (1.003, 1.006, *(1.01 * 1.005 ** np.arange(12)), *(1.075 * 1.015 ** np.arange(24)))
# One late job makes its neighbours late, and a group that has lost its slots rarely regains them.
# That takes rare luck, which no affordable run would show, so slots must hold under more jitter.
_STRESS = 1.5
_LEAST_JITTER = 0.005
_LONG_RUN = 60
_ON_TIME = 1.002


def tight_slots(
    evaluator: PlanEvaluator, routing: Routing, free: Routing, rng: np.random.Generator
) -> dict[str, Slot]:
    """Slots with no slack, for the jobs that may do better in them than they do under `free`."""
    problem, prints = evaluator.problem, footprints(evaluator.problem, routing)
    alone_s, free_s = np.array([each.schedule.period_s for each in prints]), evaluator.seconds(free)
    able = [
        job.can_pace and len(each.load) > 0 for job, each in zip(problem.jobs, prints, strict=True)
    ]
    worth = problem.weight / np.where(np.isfinite(free_s) & able, problem.ideal_s, np.inf)
    return {
        problem.jobs[job].name: Slot(cycle.seconds / int(turns), float(offset_s))
        for cycle in propose_cycles(alone_s, free_s, worth)
        for job, turns, offset_s in zip(
            cycle.jobs, cycle.turns, choose_offsets(problem, prints, cycle, rng), strict=True
        )
    }


def with_slack(evaluator: PlanEvaluator, tight: Routing, rival: Routing) -> Routing | None:
    """`tight` with its cycles stretched until the slots hold, if they then still beat `rival`'s."""
    problem = evaluator.problem
    paced = np.array([job.name in tight.pacing for job in problem.jobs])
    if not paced.any():
        return None
    periods_s = np.array([tight.pacing[job.name].period_s for job in np.array(problem.jobs)[paced]])
    worth = problem.weight[paced] / problem.ideal_s[paced]
    break_even = worth @ evaluator.seconds(rival)[paced] / (worth @ periods_s)
    slacks = [float(slack) for slack in _SLACKS if slack < break_even]
    links, stressed = links_by_seed(problem, tight)(evaluator.seeds[0]), copy(problem.workload)
    jitter = np.maximum(_STRESS * stressed.program.jitter, _LEAST_JITTER)
    stressed.program = stressed.program._replace(jitter=jitter)

    def stretched(slack: float) -> Routing:
        slots = tight.pacing.items()
        return replace(
            tight, pacing={name: Slot(s.period_s * slack, s.offset_s * slack) for name, s in slots}
        )

    def holds(slack: float) -> bool:
        pacing = stretched(slack).pacing
        runs = (
            steady_seconds(stressed, links, problem.ideal_s, pacing, seed, _LONG_RUN)
            for seed in evaluator.seeds[:3]
        )
        return all((seconds[paced] <= periods_s * slack * _ON_TIME).all() for seconds in runs)

    if not slacks or not holds(slacks[-1]):
        return None
    return stretched(slacks[bisect_left(slacks, True, hi=len(slacks) - 1, key=holds)])

"""Pinning a job against leaving it to the switches' hashing.

A pin that cannot tell a pair's queue pairs apart puts them all on one path, where hashing would
have spread them. That removes collisions if links are to spare, and makes worse ones if not.
"""

import numpy as np

from hocket.routing.evaluator import WORTHWHILE, PlanEvaluator
from hocket.routing.granularity import queue_pairs
from hocket.routing.kernels import Flags, Ints
from hocket.routing.options import RoutingOptions
from hocket.routing.problem import Problem, Routing
from hocket.routing.rules import parts_by_pair

_NOISE = 0.0002


def bundled_jobs(problem: Problem, options: RoutingOptions) -> Flags:
    """The jobs that have several queue pairs which a pin would move as one."""
    several = np.array([queue_pairs(job, options.max_paths) > 1 for job in problem.jobs], np.bool_)
    unsplit = (parts_by_pair(problem, options) == 1) & (problem.ends.hops > 0)
    return several & problem.jobs_with(unsplit) | problem.jobs_with(~problem.leads)


def hashed_jobs(problem: Problem, options: RoutingOptions, routing: Routing) -> Flags:
    """The bundled jobs that a routing leaves wholly to hashing."""
    pinned = problem.jobs_with(routing.placed & (problem.ends.hops > 0))
    return bundled_jobs(problem, options) & ~pinned


def movable_pairs(problem: Problem, options: RoutingOptions, routing: Routing) -> Ints:
    """The pairs that a search may move: all that cross the fabric, but for hashed jobs'."""
    hashed = hashed_jobs(problem, options, routing)[problem.job_of_pair]
    return np.flatnonzero((problem.ends.hops > 0) & ~hashed)


def without_harmful_pins(
    evaluator: PlanEvaluator, routing: Routing, jobs: Flags, margin: float = 0.0
) -> Routing:
    """Unpin those of `jobs` that do worse, by over `margin`, than if all of them were hashed.

    Unpinning one job changes what the others meet, so the rest are then tested again.
    """
    if not jobs.any():
        return routing
    problem = evaluator.problem
    hashed = _unpinned(problem, routing, jobs)
    limit_s = evaluator.seconds(hashed) * (1 + _NOISE + margin)
    while jobs.any():
        harmed = jobs & (evaluator.seconds(routing) > limit_s)
        if not harmed.any():
            return hashed if evaluator.beats(hashed, routing, WORTHWHILE) else routing
        routing, jobs = _unpinned(problem, routing, harmed), jobs & ~harmed
    return hashed


def _unpinned(problem: Problem, routing: Routing, jobs: Flags) -> Routing:
    return routing.without(jobs[problem.job_of_pair] & (problem.ends.hops > 0))

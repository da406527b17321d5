"""Pinning a job against leaving it to the switches' hashing.

A pin that cannot tell a pair's queue pairs apart puts them all on one path, where hashing would
have spread them. That removes collisions if links are to spare, and makes worse ones if not.
"""

import numpy as np

from hocket.routing.baselines.ecmp import hash_the_rest
from hocket.routing.evaluator import PlanEvaluator
from hocket.routing.granularity import queue_pairs
from hocket.routing.kernels import Flags, Floats, Ints
from hocket.routing.options import RoutingOptions
from hocket.routing.problem import Problem, Routing
from hocket.routing.rules import parts_by_pair
from hocket.routing.temporal.timelines import Traffic, excess_by_job

_DRAWS = 4
_NOISE = 0.001


def bundled_jobs(problem: Problem, options: RoutingOptions) -> Flags:
    """The jobs that have several queue pairs to a pair of hosts, which a pin would move as one."""
    several = np.array([queue_pairs(job, options.max_paths) > 1 for job in problem.jobs], np.bool_)
    unsplit = (parts_by_pair(problem, options) == 1) & (problem.ends.hops > 0)
    return several & problem.jobs_with(unsplit)


def hashed_jobs(problem: Problem, options: RoutingOptions, routing: Routing) -> Flags:
    """The bundled jobs that a routing leaves wholly to hashing."""
    pinned = problem.jobs_with(routing.placed & (problem.ends.hops > 0))
    return bundled_jobs(problem, options) & ~pinned


def movable_pairs(problem: Problem, options: RoutingOptions, routing: Routing) -> Ints:
    """The pairs that a search may move: all that cross the fabric, but for hashed jobs'."""
    hashed = hashed_jobs(problem, options, routing)[problem.job_of_pair]
    return np.flatnonzero((problem.ends.hops > 0) & ~hashed)


class HashingTest:
    """Predicts each job's slowdown with and without its pins."""

    def __init__(self, options: RoutingOptions, evaluator: PlanEvaluator, traffic: Traffic) -> None:
        self.problem, self.options = evaluator.problem, options
        self.evaluator, self.traffic = evaluator, traffic

    def without_harmful_pins(self, routing: Routing, jobs: Flags, margin: float = 0.0) -> Routing:
        """Unpin those of `jobs` that do worse, by over `margin`, than if all of them were hashed.

        Unpinning one job changes what the others meet, so the rest are then tested again.
        """
        if not jobs.any():
            return routing
        problem, hashed = self.problem, self._unpinned(routing, jobs)
        limit = self._slowdowns(hashed) * (1 + _NOISE + margin)
        while jobs.any():
            slowdowns = self._slowdowns(routing)
            harmed = jobs & (slowdowns > limit)
            if not harmed.any():
                return routing if problem.weight @ (slowdowns - limit) <= 0 else hashed
            routing, jobs = self._unpinned(routing, harmed), jobs & ~harmed
        return hashed

    def _unpinned(self, routing: Routing, jobs: Flags) -> Routing:
        pairs = jobs[self.problem.job_of_pair] & (self.problem.ends.hops > 0)
        routing = routing.copy()
        routing.paths[pairs], routing.parts[pairs] = -1, 0
        return routing

    def _slowdowns(self, routing: Routing) -> Floats:
        """From the fluid model where that can be afforded, and otherwise from the timelines."""
        problem = self.problem
        if self.evaluator.is_cheap:
            seconds = self.evaluator.seconds(routing)
            runs = np.isfinite(seconds) & (problem.ideal_s > 0)
            return np.divide(seconds, problem.ideal_s, out=np.ones(len(runs)), where=runs)
        draws = _DRAWS if (~routing.placed & (problem.ends.hops > 0)).any() else 1
        drawn = (hash_the_rest(problem, routing, self.options.seed + n) for n in range(draws))
        excess = [excess_by_job(self.traffic, each, len(problem.jobs)) for each in drawn]
        return np.asarray(1 + np.mean(excess, axis=0) / problem.weight)

"""CASSINI's idea alone: shift jobs in time, on routes chosen without regard to it."""

from dataclasses import replace

import numpy as np

from hocket.routing.baselines.greedy import route_unsplit
from hocket.routing.evaluator import WORTHWHILE, PlanEvaluator
from hocket.routing.options import RoutingOptions
from hocket.routing.pacing.slots import tight_slots, with_slack
from hocket.routing.problem import Problem, Routing
from hocket.routing.rules import conformed

_TRIES = 8


def route_and_shift(problem: Problem, options: RoutingOptions, kept: Routing) -> Routing:
    """Least-loaded routes, with Hocket's own search for slots, used only where they win."""
    evaluator, rng = PlanEvaluator(problem), np.random.default_rng(options.seed % 2**64)
    routes = route_unsplit(problem, kept)
    if problem.way == "bgp":
        routes = conformed(problem, routes, kept.placed)
    best = free = replace(routes, pacing={})
    for _ in range(min(_TRIES, len(evaluator.seeds))):
        tight = replace(free, pacing=tight_slots(evaluator, free, free, rng))
        best = evaluator.best((best, with_slack(evaluator, tight, best) or best))
    return best if evaluator.beats(best, free, WORTHWHILE) else free

"""The `temporal` policy: plan what has no route, and move the rest only where that pays.

Every plan is revised until a revision changes nothing. A revision depends only on the fabric, the
jobs and the plan, so routing again from a stored plan leaves it as it is.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np

from hocket.routing.baselines.ecmp import hash_the_rest
from hocket.routing.evaluator import WORTHWHILE, PlanEvaluator
from hocket.routing.options import RoutingOptions
from hocket.routing.problem import Problem, Routing
from hocket.routing.rules import by_priority
from hocket.routing.temporal import fresh
from hocket.routing.temporal.search import Cooling, Search
from hocket.routing.temporal.timelines import Traffic
from hocket.routing.temporal.traffic import sample_traffic

_MOVE_COST = 0.05
"""Moving all of a job's pairs must save this much of its iteration; fewer, in proportion."""

_LEAST_GAIN_OF_ONE_MOVE = 0.005
_HEATS = (fresh.REHEAT, fresh.FROM_SCRATCH)
_SEARCHES_TO_RESTART = 4
_TURNS_A_NEW_PAIR = 100
_MOST_TURNS_FOR_NEW_PAIRS = 20_000


def route_in_time(problem: Problem, options: RoutingOptions, kept: Routing) -> Routing:
    pairs = fresh.movable_pairs(problem)
    if not len(pairs):
        return hash_the_rest(problem, replace(kept, pacing={}), options.seed)
    evaluator, traffic = PlanEvaluator(problem), sample_traffic(problem, options.seed)
    had_routes = bool(kept.placed[pairs].any())
    if had_routes:
        routing = _complete(problem, options, traffic, kept)
    else:
        routing = fresh.plan_afresh(problem, options, evaluator)
        if options.pace:
            routing = fresh.add_pacing(problem, options, evaluator, routing)
    if problem.has_more_room and not fresh.is_small(problem):
        routing = _rearranged(problem, options, traffic, routing, fresh.REHEAT) or routing
    restart = cache(partial(fresh.plan_afresh, problem, options, evaluator, _SEARCHES_TO_RESTART))
    while True:
        revised = _revise(problem, options, evaluator, traffic, routing)
        if not revised and had_routes and fresh.is_small(problem):
            revised = _restarted(
                _search(problem, options, traffic, routing), evaluator, routing, restart
            )
        if not revised:
            return routing
        routing = revised


def _search(problem: Problem, options: RoutingOptions, traffic: Traffic, start: Routing) -> Search:
    if start.pacing:
        traffic = sample_traffic(problem, options.seed, start, pliancy=0.0)
    return Search(problem, options, traffic, start, options.seed, _MOVE_COST)


def _complete(
    problem: Problem, options: RoutingOptions, traffic: Traffic, kept: Routing
) -> Routing:
    """Route the pairs that have no route, around those that do."""
    search = _search(problem, options, traffic, kept)
    new = by_priority(problem, np.flatnonzero(~kept.placed & (problem.ends.hops > 0)))
    search.sweep(new)
    turns = min(_TURNS_A_NEW_PAIR * len(new), max(_MOST_TURNS_FOR_NEW_PAIRS, 20 * len(new)))
    search.anneal(new, turns, fresh.REHEAT, guided=0.05)
    return search.routing()


def _revise(
    problem: Problem,
    options: RoutingOptions,
    evaluator: PlanEvaluator,
    traffic: Traffic,
    routing: Routing,
) -> Routing | None:
    """A routing that is enough better to be worth the change, if one is found."""
    if not fresh.is_small(problem) and not options.pace:
        search = _search(problem, options, traffic, routing)
        before = search.cost
        search.sweep(fresh.movable_pairs(problem), _LEAST_GAIN_OF_ONE_MOVE)
        gained = search.cost < before - _LEAST_GAIN_OF_ONE_MOVE and search.recount() < before
        return search.routing() if gained else None
    rivals = [_rearranged(problem, options, traffic, routing, heat) for heat in _HEATS]
    if options.pace:
        free = replace(routing, pacing={}) if routing.pacing else routing
        if evaluator.beats(free, routing, -WORTHWHILE / 4):
            return free
        rivals.append(fresh.add_pacing(problem, options, evaluator, free, _MOVE_COST))
    better = [rival for rival in rivals if rival and evaluator.beats(rival, routing, WORTHWHILE)]
    return evaluator.best(better) if better else None


def _rearranged(
    problem: Problem,
    options: RoutingOptions,
    traffic: Traffic,
    routing: Routing,
    cooling: Cooling,
) -> Routing | None:
    """Search for moves that pay together, though no one of them may pay alone."""
    search, pairs = _search(problem, options, traffic, routing), fresh.movable_pairs(problem)
    before = search.cost
    if before < WORTHWHILE:
        return None
    search.anneal(pairs, fresh.turns_for(pairs), cooling, guided=0.02)
    found = search.routing()
    return found if search.cost < before - _price(search, routing, found) else None


def _restarted(
    search: Search, evaluator: PlanEvaluator, routing: Routing, restart: Callable[[], Routing]
) -> Routing | None:
    """Routes that suited the first jobs can trap the next, and no few moves get out of that."""
    if search.cost < WORTHWHILE:
        return None
    found = restart()
    return found if evaluator.beats(found, routing, _price(search, routing, found)) else None


def _price(search: Search, old: Routing, new: Routing) -> float:
    moved = (new.paths != old.paths).any(axis=(1, 2))
    return float(_MOVE_COST * search.state.stake[moved].sum() + WORTHWHILE)

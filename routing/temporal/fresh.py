"""Planning with no routes to keep.

The timelines are a model, so where the fluid model can be afforded, several searches with different
samples compete in it, and the best is searched from again.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from hocket.routing.baselines.greedy import route_least_loaded, route_unsplit
from hocket.routing.evaluator import WORTHWHILE, PlanEvaluator
from hocket.routing.kernels import Ints
from hocket.routing.options import RoutingOptions
from hocket.routing.pacing.slots import tight_slots, with_slack
from hocket.routing.problem import Problem, Routing
from hocket.routing.rules import by_priority, fit_budget, parts_by_pair
from hocket.routing.temporal.balance import SHARPNESSES, route_evenly
from hocket.routing.temporal.colouring import route_by_colouring
from hocket.routing.temporal.hashing import movable_pairs
from hocket.routing.temporal.levels import route_by_levels
from hocket.routing.temporal.search import Cooling, Search
from hocket.routing.temporal.timelines import Traffic
from hocket.routing.temporal.traffic import sample_traffic

FROM_SCRATCH = Cooling(1.0, 0.02, 3e-4)
REHEAT = Cooling(0.5, 0.005, 3e-4)
_FROZEN = Cooling(1.0, 1e-9, 1e-9)
_AT_SCALE = Cooling(1.0, 0.012, 6e-4)
_SPLITTING = Cooling(1.5, 0.003, 5e-5)
_RESPLITTING = Cooling(0.7, 5e-4, 3e-5)
# Routes fitted closely to slots break when a job is late, so these change little and stay spread.
_SPLITTING_IN_SLOTS = Cooling(0.4, 3e-4, 1e-5, path_cost=3e-4)

_MOST_COLOURED_PAIRS = 100_000
_MOST_LINKS_SEARCHED = 5e8
_MOST_JOBS = 1000
_MOST_PAIRS_FOR_RIVALS = 12_000
_TURNS_A_PAIR = 800
_TURNS_TO_SCATTER = 8
_MOST_TURNS = 100_000
_MOST_TURNS_AT_SCALE = 500_000
_SEARCHES = 24
_SPLITTING_SEARCHES = 12
_PACED_TRIES = 10
_PLIANCIES = (1.0, 0.0, 0.5)
_NO_COLLISION = 1e-4


def turns_for(pairs: Ints) -> int:
    return min(_TURNS_A_PAIR * len(pairs), _MOST_TURNS)


def plan_afresh(
    problem: Problem,
    options: RoutingOptions,
    evaluator: PlanEvaluator,
    traffic: Traffic,
    most_searches: int = _SEARCHES,
) -> Routing:
    if splits_at_scale(evaluator, options):
        return _split_at_scale(problem, options, evaluator, traffic)
    if balances_host_routes(evaluator):
        empty, pairs = (
            problem.unrouted(problem.ways(options)),
            np.flatnonzero(problem.ends.hops > 0),
        )
        annealed = partial(_anneal_afresh, problem, options, evaluator, traffic, most_searches)
        return best_host_routes(evaluator, options, traffic, empty, pairs, annealed)
    return _anneal_afresh(problem, options, evaluator, traffic, most_searches)


def _anneal_afresh(
    problem: Problem,
    options: RoutingOptions,
    evaluator: PlanEvaluator,
    traffic: Traffic,
    most_searches: int,
) -> Routing:
    starts = _starts(problem, options, traffic)
    search, pairs = min(starts, key=lambda start: start.cost), np.flatnonzero(problem.ends.hops > 0)
    if _is_flawless(search, pairs):
        # Both starts fill the first switches first, so one failure there would hit many flows.
        search.anneal(pairs, min(_TURNS_TO_SCATTER * len(pairs), _MOST_TURNS), _FROZEN, guided=0.0)
        return search.routing()
    if not evaluator.is_cheap:
        return _anneal_at_scale(problem, search, pairs)
    best = evaluator.best(start.routing() for start in starts)
    searches = _SPLITTING_SEARCHES if problem.ways(options) > 1 else _SEARCHES
    for attempt in range(min(searches, most_searches)):
        seed = options.seed + attempt
        traffic = sample_traffic(problem, seed, pliancy=_PLIANCIES[attempt % len(_PLIANCIES)])
        search = Search(problem, options, traffic, best, seed)
        cooling = _cooling(problem, options, thorough=attempt < searches // 3)
        search.anneal(pairs, turns_for(pairs), cooling, guided=0.0)
        found = search.routing()
        if _is_flawless(search, pairs):
            return found
        best = evaluator.best((best, found))
    return best


def splits_at_scale(evaluator: PlanEvaluator, options: RoutingOptions) -> bool:
    """Whether pairs are split by `balance`, and not by annealing.

    Split pairs overload a link only when several jobs send at once. The timelines have too few
    samples to see that, so they need the fluid model to check them many times over.
    """
    return not evaluator.is_cheap and bool((parts_by_pair(evaluator.problem, options) != 1).any())


def balances_host_routes(evaluator: PlanEvaluator) -> bool:
    """Whether `balance` competes with annealing for unsplit pairs.

    Host routes must beat hashing over several connections. On a roomy fabric that is decided by
    rare collisions, which the timelines' samples miss.
    """
    problem = evaluator.problem
    is_affordable = not (has_many_jobs(problem) or _is_vast(problem))
    return problem.way == "bgp" and not evaluator.is_cheap and is_affordable


def best_host_routes(
    evaluator: PlanEvaluator,
    options: RoutingOptions,
    traffic: Traffic,
    kept: Routing,
    pairs: Ints,
    annealed: Callable[[], Routing],
) -> Routing:
    """Routes for `pairs` around those of `kept`: balanced, unless the `annealed` ones do better."""
    problem = evaluator.problem

    def balanced(sharpness: float) -> Routing:
        leaders = pairs[problem.leads[pairs]]
        found = route_evenly(problem, options, traffic, kept, leaders, sharpness)
        return fit_budget(problem, options, found, first=kept.placed)[0]

    if problem.pairs > _MOST_PAIRS_FOR_RIVALS:
        return balanced(SHARPNESSES[0])
    return evaluator.best([annealed(), *map(balanced, SHARPNESSES)])


def has_many_jobs(problem: Problem) -> bool:
    """Whether it costs too much to price a pair's every path, with dozens of jobs on each link."""
    return len(problem.jobs) > _MOST_JOBS


def _is_vast(problem: Problem) -> bool:
    """Whether it costs too much to search each pair's paths, which reads the whole top tier."""
    heights, first = problem.layout.heights, problem.paths.tables.first
    top_links = np.diff(first)[1::2][heights == heights.max()].sum()
    return bool(np.count_nonzero(problem.ends.hops > 0) * top_links > _MOST_LINKS_SEARCHED)


def _is_flawless(search: Search, pairs: Ints) -> bool:
    return search.cost < _NO_COLLISION and bool(search.state.parts[pairs].any(axis=1).all())


def _split_at_scale(
    problem: Problem, options: RoutingOptions, evaluator: PlanEvaluator, traffic: Traffic
) -> Routing:
    """One-path routes compete too: they can keep jobs wholly apart, which spreading never does."""
    pairs, ways = np.flatnonzero(problem.ends.hops > 0), problem.ways(options)
    unsplit = pairs[parts_by_pair(problem, options)[pairs] == 1]

    def balanced(sharpness: float) -> Routing:
        if _is_vast(problem):
            parts = parts_by_pair(problem, options)
            routing = route_by_levels(problem, ways, np.where(parts > 0, parts, ways))
            routing = route_least_loaded(problem, options, routing)
        else:
            effort = 1 / 3 if has_many_jobs(problem) else 1
            empty = problem.unrouted(ways)
            routing = route_evenly(problem, options, traffic, empty, pairs, sharpness, effort)
        if not len(unsplit):
            return routing
        return _anneal_at_scale(
            problem, _within_budget(problem, options, traffic, routing), unsplit
        )

    if problem.pairs > _MOST_PAIRS_FOR_RIVALS:
        return balanced(SHARPNESSES[0])
    whole = plan_afresh(problem, replace(options, max_paths=1), evaluator, traffic).widened(ways)
    return evaluator.best([whole, *map(balanced, SHARPNESSES)])


def _cooling(problem: Problem, options: RoutingOptions, thorough: bool) -> Cooling:
    if problem.ways(options) > 1:
        return _SPLITTING if thorough else _RESPLITTING
    return FROM_SCRATCH if thorough else REHEAT


def _starts(problem: Problem, options: RoutingOptions, traffic: Traffic) -> list[Search]:
    """Least-loaded routes complete each start."""
    ways, whole = problem.ways(options), np.ones(problem.pairs, np.int64)
    begun = [route_by_levels(problem, ways, whole) if _is_vast(problem) else problem.unrouted(ways)]
    if problem.pairs <= _MOST_COLOURED_PAIRS and not has_many_jobs(problem):
        begun.append(route_by_colouring(problem, ways))
    return [_within_budget(problem, options, traffic, route_unsplit(problem, r)) for r in begun]


def _within_budget(
    problem: Problem, options: RoutingOptions, traffic: Traffic, routing: Routing
) -> Search:
    """A search from `routing`, in which the pairs that the budget turns away try other paths."""
    fitted, _ = fit_budget(problem, options, routing)
    search = Search(problem, options, traffic, fitted, options.seed)
    search.sweep(by_priority(problem, np.flatnonzero(routing.placed & ~fitted.placed)))
    return search


def _anneal_at_scale(problem: Problem, search: Search, pairs: Ints) -> Routing:
    start, start_cost = search.routing(), search.cost
    if has_many_jobs(problem):
        # So many jobs average out on each link, and a longer search gains next to nothing.
        search.anneal(pairs, turns_for(pairs), _FROZEN, guided=0.0)
    else:
        turns = max(min(_TURNS_A_PAIR * len(pairs), _MOST_TURNS_AT_SCALE), len(pairs))
        search.anneal(pairs, turns, _AT_SCALE, guided=0.02)
    return search.routing() if search.recount() < start_cost else start


def add_pacing(
    problem: Problem,
    options: RoutingOptions,
    evaluator: PlanEvaluator,
    free: Routing,
    move_cost: float = 0.0,
) -> Routing:
    """Try slots, on `free`'s routes and on routes searched to suit them. They must win to stay.

    With a `move_cost`, the routes stay near `free`'s.
    """
    best, pairs = free, movable_pairs(problem, options, free)
    rng = np.random.default_rng(options.seed % 2**64)
    cooling = _SPLITTING_IN_SLOTS if problem.ways(options) > 1 else FROM_SCRATCH
    for attempt in range(_PACED_TRIES if evaluator.is_cheap and not move_cost else 2):
        if attempt >= _PACED_TRIES // 2 and best is free:
            break
        tight = replace(free, pacing=tight_slots(evaluator, free, free, rng))
        if not tight.pacing:
            break
        if attempt % 2 or (problem.ways(options) == 1 and attempt):
            seed = options.seed + attempt
            traffic = sample_traffic(problem, seed, tight, pliancy=0.0)
            search = Search(problem, options, traffic, tight, seed, move_cost)
            search.anneal(pairs, turns_for(pairs), cooling, guided=0.0)
            tight = search.routing()
        best = evaluator.best((best, with_slack(evaluator, tight, best) or best))
    return best if evaluator.beats(best, free, WORTHWHILE) else free

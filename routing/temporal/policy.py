"""The `temporal` policy: plan what has no route, and move the rest only where that pays.

Every plan is revised until a revision changes nothing. A revision depends only on the fabric, the
jobs and the plan, so routing again from a stored plan leaves it as it is.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np

from hocket.routing.baselines.greedy import route_unsplit
from hocket.routing.evaluator import WORTHWHILE, PlanEvaluator
from hocket.routing.kernels import Ints
from hocket.routing.options import RoutingOptions
from hocket.routing.problem import Problem, Routing
from hocket.routing.rules import by_priority, fit_budget, parts_by_pair
from hocket.routing.temporal import fresh
from hocket.routing.temporal.apart import harm_of, kept_apart
from hocket.routing.temporal.balance import route_evenly
from hocket.routing.temporal.hashing import (
    bundled_jobs,
    hashed_jobs,
    movable_pairs,
    without_harmful_pins,
)
from hocket.routing.temporal.search import Cooling, Search
from hocket.routing.temporal.timelines import Traffic
from hocket.routing.temporal.traffic import sample_traffic

_MOVE_COST = 0.05
"""Moving all of a job's pairs must save this much of its iteration; fewer, in proportion."""

_LEAST_GAIN_OF_ONE_MOVE = 0.005
_HARM_TO_UNPIN = 0.003
_HEATS = (fresh.REHEAT, fresh.FROM_SCRATCH)
_SEARCHES_TO_RESTART = 4
_TURNS_A_NEW_PAIR = 100
_MOST_TURNS_FOR_NEW_PAIRS = 20_000
_MOST_PAIRS_TO_TEST_AGAIN = 5000
_FEW_DISPLACED = 0.02


def route_in_time(problem: Problem, options: RoutingOptions, kept: Routing) -> Routing:
    if not (problem.ends.hops > 0).any():
        return route_unsplit(problem, replace(kept, pacing={}))
    evaluator, traffic = PlanEvaluator(problem), sample_traffic(problem, options.seed)
    bundled, balances = bundled_jobs(problem, options), fresh.splits_at_scale(evaluator, options)

    def afresh(*most_searches: int) -> Routing:
        found = fresh.plan_afresh(problem, options, evaluator, traffic, *most_searches)
        return without_harmful_pins(evaluator, found, bundled)

    apart = partial(kept_apart, evaluator, traffic, partial(_complete, evaluator, options))
    had_routes = bool(kept.placed[problem.ends.hops > 0].any())
    pairs = movable_pairs(problem, options, kept)
    if problem.is_slowed.any() and not evaluator.is_cheap:
        kept = _off_slowed_links(problem, kept)
    if not options.thorough and not options.pace:
        return apart(_fitted_in(evaluator, options, traffic, kept, pairs))
    if _has_only_lost_links(problem, options):
        routing = _complete(evaluator, options, traffic, kept, pairs)
        # Testing the rest of the plan again would take seconds, for which these few would wait.
        if (routing.placed & ~kept.placed).sum() <= _FEW_DISPLACED * problem.pairs:
            return apart(routing)
    elif had_routes:
        routing = _complete(evaluator, options, traffic, kept, pairs)
    else:
        routing = afresh()
        if options.pace:
            routing = fresh.add_pacing(problem, options, evaluator, routing)
    restart = cache(partial(afresh, _SEARCHES_TO_RESTART))
    if problem.has_more_room and balances and had_routes:
        search = _search(problem, options, traffic, routing)
        routing = _restarted(search, evaluator, options, routing, restart) or routing
    elif problem.has_more_room and not evaluator.is_cheap and not balances:
        rearranged = _rearranged(problem, options, traffic, routing, fresh.REHEAT)
        routing = _if_confirmed(evaluator, routing, rearranged) or routing
    return _settled(evaluator, options, traffic, apart(routing), had_routes, apart, restart)


def _settled(
    evaluator: PlanEvaluator,
    options: RoutingOptions,
    traffic: Traffic,
    routing: Routing,
    had_routes: bool,
    apart: Callable[[Routing], Routing],
    restart: Callable[[], Routing],
) -> Routing:
    """Revise a routing until a revision changes nothing."""
    problem, bundled = evaluator.problem, bundled_jobs(evaluator.problem, options)
    # Unpinning helps one job and a revision helps the sum, so the two could undo each other for
    # ever. Once a job has lost its pins here, none is therefore pinned again.
    may_pin, may_restart = had_routes or evaluator.is_cheap, had_routes and evaluator.is_cheap
    while True:
        revised = _revise(problem, options, evaluator, traffic, routing)
        if not revised and may_pin:
            revised = _with_new_pins(evaluator, options, traffic, routing)
        if not revised and may_pin and may_restart:
            search = _search(problem, options, traffic, routing)
            revised = _restarted(search, evaluator, options, routing, restart)
            may_restart = revised is None
        if not revised:
            pinned = bundled & ~hashed_jobs(problem, options, routing)
            revised = without_harmful_pins(evaluator, routing, pinned, _HARM_TO_UNPIN)
            if revised is routing:
                return routing
            may_pin = False
        if not (revised := _sparing_incasts(evaluator, routing, revised, apart)):
            return routing
        routing = revised


def _off_slowed_links(problem: Problem, routing: Routing) -> Routing:
    """A large problem's pairs seldom move by themselves, so those on a slowed link choose again."""
    slowed = problem.is_slowed
    if trunks := problem.trunks:
        slowed = np.isin(trunks.first, trunks.first[slowed])
    crossing = np.append(slowed, False)[routing.paths].any(axis=(1, 2))
    return routing.without(np.asarray(crossing))


def _has_only_lost_links(problem: Problem, options: RoutingOptions) -> bool:
    """Whether a very large problem is the earlier one, but for links that failed or slowed."""
    has_changed = problem.is_new.any() or problem.has_more_room
    return problem.pairs > _MOST_PAIRS_TO_TEST_AGAIN and not (has_changed or options.pace)


def _sparing_incasts(
    evaluator: PlanEvaluator, old: Routing, new: Routing, apart: Callable[[Routing], Routing]
) -> Routing | None:
    """The fluid model sees an incast's links as nearly idle, so a revision may have taken them."""
    problem, harm, spared = evaluator.problem, harm_of(evaluator.problem, old), apart(new)
    if harm_of(problem, new) <= harm:
        return spared
    still_pays = harm_of(problem, spared) <= harm and evaluator.beats(spared, old, WORTHWHILE)
    return spared if still_pays else None


def _fitted_in(
    evaluator: PlanEvaluator, options: RoutingOptions, traffic: Traffic, kept: Routing, pairs: Ints
) -> Routing:
    """Route only what has no route, which is what a simulation of hundreds of jobs can afford."""
    routing = _complete(evaluator, options, traffic, kept, pairs)
    routing.parts[evaluator.problem.ends.hops == 0, 0] = 1
    return _with_new_pins(evaluator, options, traffic, routing) or routing


def _with_new_pins(
    evaluator: PlanEvaluator, options: RoutingOptions, traffic: Traffic, routing: Routing
) -> Routing | None:
    """Pin the jobs that are left to hashing, new ones among them, where that does them no harm."""
    problem = evaluator.problem
    hashed = hashed_jobs(problem, options, routing)
    if not (evaluator.is_cheap or problem.has_more_room or problem.is_slowed.any()):
        hashed &= problem.is_new  # The others would lose again, and a large trial takes seconds.
    if not hashed.any():
        return None
    pairs = np.flatnonzero(hashed[problem.job_of_pair])
    trial = _complete(evaluator, options, traffic, routing, pairs)
    trial = without_harmful_pins(evaluator, trial, hashed)
    return trial if (hashed & ~hashed_jobs(problem, options, trial)).any() else None


def _search(problem: Problem, options: RoutingOptions, traffic: Traffic, start: Routing) -> Search:
    if start.pacing:
        traffic = sample_traffic(problem, options.seed, start, pliancy=0.0)
    return Search(problem, options, traffic, start, options.seed, _MOVE_COST)


def _complete(
    evaluator: PlanEvaluator, options: RoutingOptions, traffic: Traffic, kept: Routing, pairs: Ints
) -> Routing:
    """Route those of `pairs` that have no route, around the pairs that do."""
    problem = evaluator.problem
    new = by_priority(problem, pairs[(~kept.placed & (problem.ends.hops > 0))[pairs]])
    if len(new) and (fresh.splits_at_scale(evaluator, options) or not options.thorough):
        splits = parts_by_pair(problem, options)[new] != 1
        kept, new = route_evenly(problem, options, traffic, kept, new[splits]), new[~splits]

    def annealed() -> Routing:
        search = _search(problem, options, traffic, kept)
        search.sweep(new)
        turns = min(_TURNS_A_NEW_PAIR * len(new), max(_MOST_TURNS_FOR_NEW_PAIRS, 20 * len(new)))
        search.anneal(new, turns, fresh.REHEAT, guided=0.05)
        return search.routing()

    are_many = len(new) > _FEW_DISPLACED * problem.pairs
    if are_many and options.thorough and fresh.balances_host_routes(evaluator):
        return fresh.best_host_routes(evaluator, options, traffic, kept, new, annealed)
    return annealed()


def _revise(
    problem: Problem,
    options: RoutingOptions,
    evaluator: PlanEvaluator,
    traffic: Traffic,
    routing: Routing,
) -> Routing | None:
    """A routing that is enough better to be worth the change, if one is found."""
    if fresh.has_many_jobs(problem) and not options.pace:
        return None
    if not evaluator.is_cheap and not options.pace:
        search = _search(problem, options, traffic, routing)
        before = search.cost
        pairs = movable_pairs(problem, options, routing)
        search.sweep(pairs[parts_by_pair(problem, options)[pairs] == 1], _LEAST_GAIN_OF_ONE_MOVE)
        gained = search.cost < before - _LEAST_GAIN_OF_ONE_MOVE and search.recount() < before
        return _if_confirmed(evaluator, routing, search.routing() if gained else None)
    rivals = [_rearranged(problem, options, traffic, routing, heat) for heat in _HEATS]
    if options.pace:
        free = replace(routing, pacing={}) if routing.pacing else routing
        if evaluator.beats(free, routing, -WORTHWHILE / 4):
            return free
        rivals.append(fresh.add_pacing(problem, options, evaluator, free, _MOVE_COST))
    better = [rival for rival in rivals if rival and evaluator.beats(rival, routing, WORTHWHILE)]
    return evaluator.best(better) if better else None


def _if_confirmed(evaluator: PlanEvaluator, old: Routing, new: Routing | None) -> Routing | None:
    """Balanced routes look poor to the timelines, so only the fluid model may replace them."""
    if new and fresh.balances_host_routes(evaluator) and not evaluator.beats(new, old):
        return None
    return new


def _rearranged(
    problem: Problem,
    options: RoutingOptions,
    traffic: Traffic,
    routing: Routing,
    cooling: Cooling,
) -> Routing | None:
    """Search for moves that pay together, though no one of them may pay alone."""
    search = _search(problem, options, traffic, routing)
    pairs = movable_pairs(problem, options, routing)
    before = search.cost
    if before < WORTHWHILE:
        return None
    search.anneal(pairs, fresh.turns_for(pairs), cooling, guided=0.02)
    found = search.routing()
    return found if search.cost < before - _price(search, routing, found) else None


def _restarted(
    search: Search,
    evaluator: PlanEvaluator,
    options: RoutingOptions,
    routing: Routing,
    restart: Callable[[], Routing],
) -> Routing | None:
    """Routes that suited the first jobs can trap the next, and no few moves get out of that."""
    if search.cost < WORTHWHILE:
        return None
    found = restart()
    if not evaluator.beats(found, routing, _price(search, routing, found)):
        return None
    spared = _sparing_bystanders(evaluator.problem, options, routing, found)
    if spared is None or evaluator.beats(found, spared, _price(search, spared, found)):
        return found
    return spared if evaluator.beats(spared, routing, _price(search, routing, spared)) else found


def _sparing_bystanders(
    problem: Problem, options: RoutingOptions, old: Routing, new: Routing
) -> Routing | None:
    """`new`, with the old paths of each job that meets no other on them, if that changes it."""
    old, new = old.widened(new.parts.shape[1]), new.widened(old.parts.shape[1])
    jobs = np.broadcast_to(problem.job_of_pair[:, None, None], old.paths.shape)
    channels = max(old.paths.max(), new.paths.max()) + 1
    first, last = np.full(channels, len(problem.jobs)), np.full(channels, -1)
    for paths in (old.paths, new.paths):
        np.minimum.at(first, paths[paths >= 0], jobs[paths >= 0])
        np.maximum.at(last, paths[paths >= 0], jobs[paths >= 0])
    meeting = jobs[(old.paths >= 0) & (first != last)[old.paths]]
    kept = ~np.isin(problem.job_of_pair, meeting) & old.placed & new.placed
    if np.array_equal(old.paths[kept], new.paths[kept]):
        return None
    spared = new.copy()
    spared.paths[kept], spared.parts[kept] = old.paths[kept], old.parts[kept]
    fitted, _ = fit_budget(problem, options, spared)
    return spared if np.array_equal(fitted.placed, spared.placed) else None


def _price(search: Search, old: Routing, new: Routing) -> float:
    moved = (new.paths != old.paths).any(axis=(1, 2))
    return float(_MOVE_COST * search.state.stake[moved].sum() + WORTHWHILE)

"""Moving connections between paths, by simulated annealing on the timelines."""

import math
from typing import NamedTuple

from hocket.routing.candidates import list_choices, walk
from hocket.routing.kernels import (
    Channels,
    Floats,
    Ints,
    RngState,
    as_bool,
    as_int,
    bulky,
    inner,
    kernel,
    section,
    uniform,
)
from hocket.routing.problem import Ends
from hocket.routing.rules import Budget, charge
from hocket.routing.temporal.timelines import NONE, Timelines, Traffic, settle, shift
from hocket.topology.paths import Tables

_PARTIAL_MOVES = 0.7


class SearchState(NamedTuple):
    """The routes being changed, and room to work.

    Pair i has `whole[i]` connections, is `stake[i]` of a job of average weight, and began at
    `home[i]`.
    """

    tables: Tables
    ends: Ends
    budget: Budget
    paths: Channels
    parts: Ints
    whole: Ints
    stake: Floats
    home: Channels
    rng: RngState
    found: Ints
    queue: Ints
    way_in: Ints
    price: Floats
    path: Channels
    spare_path: Channels


class AnnealingSchedule(NamedTuple):
    """How a search goes. The costs are in excess of one job of average weight."""

    hottest: float
    coldest: float
    guided: float
    path_cost: float
    move_cost: float
    least_gain: float


@inner
def _carry(
    traffic: Traffic,
    lines: Timelines,
    state: SearchState,
    pair: int,
    source: int,
    target: int,
    count: int,
    keep: bool,
) -> float:
    """The cost of moving `count` connections from way `source` to `state.path`, as way `target`.

    Either way can be NONE, to add connections from nowhere or to lift them off.
    """
    share = count / state.whole[pair]
    left = as_int(source != NONE and state.parts[pair, source] == count)
    joined = as_int(target != NONE and (target == source or state.parts[pair, target] == 0))
    for hop in range(state.ends.hops[pair]):
        old = as_int(state.paths[pair, source, hop] if source != NONE else NONE)
        new = as_int(state.path[hop] if target != NONE else NONE)
        if old == new and not (keep and joined != left):
            continue
        for link, part, users in ((old, -share, -left), (new, share, joined)):
            if link != NONE:
                shift(traffic, lines, link, pair, part, users, keep)
    if keep and source != NONE:
        state.parts[pair, source] -= count
    if keep and target != NONE:
        state.parts[pair, target] += count
        for hop in range(state.ends.hops[pair]):
            state.paths[pair, target, hop] = state.path[hop]
    return settle(traffic, lines, keep)


@bulky
def _cheapest(
    traffic: Traffic,
    lines: Timelines,
    state: SearchState,
    pair: int,
    count: int,
    noise: float,
    bound: float,
) -> bool:
    """Put in `state.path` the path whose links add the least, if there is one under `bound`."""
    tables, edge, price = state.tables, state.ends.dst[pair], state.price
    share, done, queued, trial = count / state.whole[pair], 0, 1, as_bool(False)
    state.queue[0] = state.ends.src[pair]
    price[state.queue[0]] = 0.0
    while done < queued:
        switch = state.queue[done]
        done += 1
        choices = list_choices(tables, switch, edge, state.found)
        if choices > 1 and state.budget.counted[pair] and state.budget.room[switch] <= 0:
            continue
        for index in range(choices):
            link = state.found[index]
            ahead = tables.head[link]
            cost = price[switch] + noise * uniform(state.rng)
            if cost >= min(price[ahead], bound):
                continue
            shift(traffic, lines, link, pair, share, as_int(1), trial)
            cost += settle(traffic, lines, trial)
            if cost < min(price[ahead], bound):
                if price[ahead] == math.inf:
                    state.queue[queued] = ahead
                    queued += 1
                price[ahead], state.way_in[ahead] = cost, link
    reached = bool(price[edge] < math.inf)
    for index in range(queued):
        price[state.queue[index]] = math.inf
    for hop in range(state.ends.hops[pair] - 1 if reached else -1, -1, -1):
        state.path[hop] = state.way_in[edge]
        edge = tables.tail[state.path[hop]]
    return reached


@inner
def _way_for(state: SearchState, pair: int) -> int:
    """The way that already has `state.path`, else an unused one, else NONE."""
    unused = NONE
    for way in range(state.parts.shape[1] - 1, -1, -1):
        differences = 0
        for hop in range(state.ends.hops[pair]):
            differences += state.paths[pair, way, hop] != state.path[hop]
        if state.parts[pair, way] == 0:
            unused = way
        elif not differences:
            return way
    return unused


@inner
def _is_away(state: SearchState, pair: int, path: Channels) -> bool:
    """Whether a pair had a route before this search, and `path` was no part of it."""
    away = False
    for way in range(state.home.shape[1]):
        differences = 0
        for hop in range(state.ends.hops[pair]):
            differences += state.home[pair, way, hop] != path[hop]
        if not differences:
            return False
        away |= state.home[pair, way, 0] != NONE
    return away


@inner
def _charge(state: SearchState, pair: int, path: Channels, rules: int) -> bool:
    return charge(state.tables, state.ends, state.budget, pair, path, rules, state.found)


@inner
def _has_room(state: SearchState, pair: int) -> bool:
    fits = _charge(state, pair, state.path, as_int(1))
    _charge(state, pair, state.path, as_int(-1))
    return fits


@section
def _reconsider(
    traffic: Traffic,
    lines: Timelines,
    state: SearchState,
    pair: int,
    source: int,
    count: int,
    heat: float,
    allowance: float,
) -> bool:
    """Put in `state.path` the cheapest path for these connections, if they could gain by one."""
    nowhere, hops = as_int(NONE), state.ends.hops[pair]
    for keep in (as_bool(False), as_bool(True)):
        relief = -_carry(traffic, lines, state, pair, source, nowhere, count, keep)
        if not keep and relief + allowance < 0:
            return False
    # Links are priced one by one, which counts a neighbour met on two of them twice.
    bound = 2 * relief + allowance + heat * hops
    found = _cheapest(traffic, lines, state, pair, count, heat, bound)
    for hop in range(hops):
        state.spare_path[hop], state.path[hop] = state.path[hop], state.paths[pair, source, hop]
    _carry(traffic, lines, state, pair, nowhere, source, count, as_bool(True))
    for hop in range(hops):
        state.path[hop] = state.spare_path[hop]
    return found


@section
def _try_move(
    traffic: Traffic,
    lines: Timelines,
    state: SearchState,
    pair: int,
    source: int,
    count: int,
    schedule: AnnealingSchedule,
    allowance: float,
) -> int:
    """Move connections to `state.path` if that costs under `allowance`. Returns their way."""
    target, held = _way_for(state, pair), state.parts[pair, source]
    if target == source:
        return source
    if target == NONE:
        target, count = source, held
    left, joined = count == held, target == source or state.parts[pair, target] == 0
    strayed = int(joined and _is_away(state, pair, state.path))
    strayed -= int(left and _is_away(state, pair, state.paths[pair, source]))
    cost = schedule.path_cost * (int(joined) - int(left)) + schedule.move_cost * strayed
    allowance -= cost * state.stake[pair]
    # One loop for the trial and the move keeps the compiled code small.
    for keep in (as_bool(False), as_bool(True)):
        added = _carry(traffic, lines, state, pair, source, target, count, keep)
        if not keep and (added >= allowance or not _has_room(state, pair)):
            return source
    return target


@kernel
def anneal(
    traffic: Traffic,
    lines: Timelines,
    state: SearchState,
    order: Ints,
    turns: int,
    schedule: AnnealingSchedule,
) -> None:
    """Give the pairs of `order` this many turns in all. A pair with no route gets its cheapest."""
    heat, cooling = schedule.hottest, (schedule.coldest / schedule.hottest) ** (1 / max(turns, 1))
    for turn in range(turns):
        pair = order[turn % len(order)]
        heat *= cooling
        source, ways = as_int(NONE), 0
        for way in range(state.parts.shape[1]):
            if state.parts[pair, way]:
                ways += 1
                source = way if uniform(state.rng) * ways < 1 else source
        if source == NONE:
            count, target = state.whole[pair], as_int(0)
            if _cheapest(traffic, lines, state, pair, count, heat, math.inf):
                _carry(traffic, lines, state, pair, source, target, count, as_bool(True))
                _charge(state, pair, state.path, as_int(1))
            continue
        count = state.parts[pair, source]
        if count > 1 and uniform(state.rng) < _PARTIAL_MOVES:
            count = 1 + int(uniform(state.rng) * count)
        allowance = -heat * math.log(uniform(state.rng)) - schedule.least_gain
        _charge(state, pair, state.paths[pair, source], as_int(-1))
        found = uniform(state.rng) >= schedule.guided
        if found:
            walk(state.tables, state.ends, pair, state.rng, state.found, state.path)
        if found or _reconsider(traffic, lines, state, pair, source, count, heat, allowance):
            source = _try_move(traffic, lines, state, pair, source, count, schedule, allowance)
        _charge(state, pair, state.paths[pair, source], as_int(1))

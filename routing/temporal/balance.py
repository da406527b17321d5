"""Spreading connections evenly over the links, which is how a large problem's pairs are split."""

from functools import partial

import numpy as np

from hocket.routing.candidates import room_for_choices
from hocket.routing.kernels import Ints, joined, new_rng, offsets
from hocket.routing.options import RoutingOptions
from hocket.routing.problem import OVERLOADS, Problem, Routing
from hocket.routing.rules import parts_by_pair
from hocket.routing.temporal.prices import PathShares, Prices, Scratch, enter, merge, sweep
from hocket.routing.temporal.timelines import Traffic

SHARPNESSES = (4.0, 2.5, 7.0)
"""A blunt maximum suits a crowded fabric and a sharp one a roomy fabric. The first suits most."""

_NOISE = 0.5
_MOST_SWEEPS = 60
_QUICK_SWEEPS = 15
_WORK = 1.2e9  # In links priced, which take about ten nanoseconds each.
_SMALLEST_SHARE = 1 / 16
_LEAST_EXPOSED = 0.01


def route_evenly(
    problem: Problem,
    options: RoutingOptions,
    traffic: Traffic,
    kept: Routing,
    pairs: Ints,
    sharpness: float = SHARPNESSES[0],
    effort: float = 1.0,
) -> Routing:
    """Route `pairs`, which have no route in `kept`, around those that have.

    Every path share takes its cheapest path again and again, under noise that fades.
    """
    shares = _shares_of(problem, options, traffic, kept, pairs)
    prices = _prices_of(problem, traffic, sharpness)
    tables, nodes, most = problem.paths.tables, len(problem.layout.heights), prices.strain.shape[1]
    scratch = Scratch(
        felt_by=np.zeros(most, np.int64),
        rate=np.zeros(most),
        growth=np.zeros(most),
        total=np.zeros(most),
        candidates=np.zeros(len(tables.exits), np.int64),
        found=room_for_choices(tables),
        queue=np.zeros(nodes, np.int64),
        way_in=np.full(nodes, -1),
        price=np.zeros(nodes),
        rng=new_rng(options.seed),
    )
    enter(traffic, shares, prices, scratch)
    jobs = np.unique(problem.job_of_pair[pairs])
    # A job's concern is set in its turn, so those that keep their routes need one too. Without it
    # they would count for far more than the new jobs, which would crowd their own links instead.
    staying = np.setdiff1d(np.arange(len(problem.jobs)), jobs)
    sweep(tables, problem.ends, traffic, shares, prices, scratch, staying, 0.0)
    one_sweep = partial(sweep, tables, problem.ends, traffic, shares, prices, scratch, jobs)
    most = _MOST_SWEEPS if options.thorough else _QUICK_SWEEPS
    sweeps = min(most, int(effort * _WORK / max(one_sweep(_NOISE), 1)))
    for noise in np.linspace(_NOISE, 0, sweeps + 1)[1:].tolist():
        one_sweep(noise)
    routing = kept.copy()
    merge(shares, pairs, routing.paths, routing.parts)
    routing.parts[problem.ends.hops == 0, 0] = 1
    return routing.tidied()


def _shares_of(
    problem: Problem, options: RoutingOptions, traffic: Traffic, kept: Routing, pairs: Ints
) -> PathShares:
    """A pair that takes little of its host's link is cut into fewer path shares."""
    ends, whole = problem.ends, parts_by_pair(problem, options)
    whole[whole == 0] = problem.ways(options)
    # The last pairs may have no uses, where their leaders carry them.
    peak = np.maximum.reduceat(np.append(traffic.use_bytes_per_s, 0.0), traffic.first_use[:-1])
    smallest_share = _SMALLEST_SHARE * traffic.capacity[problem.first_channel]
    needed = np.ceil(peak / smallest_share).astype(np.int64)
    shares = np.clip(needed, 1, np.minimum(whole, problem.ways(options)))[pairs, None]
    count, way = kept.parts.copy(), np.arange(problem.ways(options))
    count[pairs] = np.where(way < shares, (whole[pairs, None] + shares - 1 - way) // shares, 0)
    movable = np.zeros(problem.pairs, np.bool_)
    movable[pairs] = True
    order = np.lexsort((ends.dst, ends.src, -needed, problem.job_of_pair))
    share = count / np.maximum(count.sum(axis=1), 1)[:, None]
    return PathShares(kept.paths.copy(), count, share, movable, order, problem.first_pair)


def _prices_of(problem: Problem, traffic: Traffic, sharpness: float) -> Prices:
    patterns = [model.patterns for model in problem.models]
    counts, channels = [len(each.duty) for each in patterns], len(traffic.capacity)
    loads = np.array([1.0, *OVERLOADS])
    excess = np.concatenate([model.excess_by_overload for model in problem.models])
    slopes = np.diff(excess, prepend=0.0) / np.diff(loads)
    duty = joined((each.duty * each.utilisation for each in patterns), np.float64)
    # Jitter exposes a little of even the best hidden traffic.
    slopes = np.maximum.accumulate(np.maximum(slopes, _LEAST_EXPOSED * duty[:, None]), axis=1)
    stake = np.diff(slopes, prepend=0.0) * problem.weight[traffic.job, None]
    return Prices(
        sharpness=sharpness,
        first_pattern=offsets(counts),
        duty=duty / joined((each.overlap.sum(axis=1) for each in patterns), np.float64),
        utilisation=joined((each.utilisation for each in patterns), np.float64),
        threshold=np.exp(sharpness * loads[:-1]),
        stake=stake,
        concern=stake.sum(axis=1),
        strain=np.ones((channels, max(counts))),
        crowding=np.ones(channels),
        exposure=np.zeros(channels),
    )

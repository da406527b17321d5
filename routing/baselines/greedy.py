"""Policies that are blind to time: flows take turns to pick the least loaded path."""

from typing import NamedTuple

import numpy as np

from hocket.routing.candidates import join_way, list_choices, room_for_choices
from hocket.routing.kernels import Channels, Floats, Ints, as_int, inner, kernel
from hocket.routing.options import RoutingOptions
from hocket.routing.patterns import distinct_steps
from hocket.routing.problem import Ends, Problem, Routing
from hocket.routing.rules import parts_by_pair
from hocket.topology.paths import Tables


class _Search(NamedTuple):
    """Each switch reached has a best way in, whose links' utilisations are kept highest first."""

    found: Ints
    queue: Ints
    reached_in: Ints
    way_in: Ints
    strain: Floats
    trial: Floats


class _Links(NamedTuple):
    load: Floats
    capacity: Floats


def route_least_loaded(problem: Problem, options: RoutingOptions, kept: Routing) -> Routing:
    """The largest average rate chooses first, for each of its steerable connections in turn."""
    parts = parts_by_pair(problem, options)
    parts[parts == 0] = problem.ways(options)
    order = np.argsort(-problem.mean_bytes_per_s / parts, kind="stable")
    return _take_turns(problem, kept, order, parts)


def route_unsplit(problem: Problem, kept: Routing) -> Routing:
    """Least-loaded routes of one path each."""
    order = np.argsort(-problem.mean_bytes_per_s, kind="stable")
    return _take_turns(problem, kept, order, np.ones(problem.pairs, np.int64))


def route_by_intensity(problem: Problem, options: RoutingOptions, kept: Routing) -> Routing:
    """Crux's order: the job with the most GPU time for each second of traffic chooses first."""
    intensity = np.zeros(len(problem.jobs))
    for job, model in enumerate(problem.models):
        steps = distinct_steps(model.demand)
        compute_s = sum(step.seconds * times for step, times in steps if not len(step.pairs))
        traffic_s = sum(step.seconds * times for step, times in steps if len(step.pairs))
        intensity[job] = model.job.profile.ranks * compute_s / (traffic_s or np.inf)
    order = np.lexsort((-problem.mean_bytes_per_s, -intensity[problem.job_of_pair]))
    return _take_turns(problem, kept, order, np.ones(problem.pairs, np.int64))


def _take_turns(problem: Problem, kept: Routing, order: Ints, parts: Ints) -> Routing:
    """A pair's `parts` are placed in as many even shares as it may take paths."""
    weight = problem.mean_bytes_per_s
    routing, tables, capacity = kept.copy(), problem.paths.tables, problem.layout.bytes_per_s
    usage = problem.usage(kept)
    load = np.bincount(usage.channel, usage.share * weight[usage.pair], len(capacity)).astype(float)
    order = order[(~kept.placed & (problem.ends.hops >= 0))[order]]
    switches, width = len(problem.layout.heights), routing.paths.shape[2]
    search = _Search(
        found=room_for_choices(tables),
        queue=np.zeros(switches, np.int64),
        reached_in=np.full(switches, -1),
        way_in=np.zeros(switches, np.int64),
        strain=np.zeros((switches, width)),
        trial=np.zeros(width),
    )
    links = _Links(load, capacity)
    _place(tables, problem.ends, order, weight, parts, links, search, routing.paths, routing.parts)
    return routing.tidied()


@inner
def _extend(search: _Search, switch: int, ahead: int, depth: int, strain: float, new: bool) -> bool:
    """Reach `ahead` from `switch` over a link of this strain, if that is its best way so far."""
    at = depth
    while at > 0 and search.strain[switch, at - 1] < strain:
        search.trial[at] = search.strain[switch, at - 1]
        at -= 1
    search.trial[at] = strain
    for index in range(at):
        search.trial[index] = search.strain[switch, index]
    at = 0
    while at < depth and search.trial[at] == search.strain[ahead, at]:
        at += 1
    if not new and search.trial[at] >= search.strain[ahead, at]:
        return False
    for index in range(depth + 1):
        search.strain[ahead, index] = search.trial[index]
    return True


@inner
def _find(
    tables: Tables, ends: Ends, pair: int, rate: float, links: _Links, search: _Search, turn: int
) -> None:
    """Leave the least loaded path for this much more traffic in `search.way_in`."""
    edge, done, queued = ends.dst[pair], 0, 1
    search.queue[0] = ends.src[pair]
    while done < queued:
        switch = search.queue[done]
        done += 1
        depth = ends.hops[pair] - tables.hops[tables.row[edge], tables.column[switch]]
        for index in range(list_choices(tables, switch, edge, search.found)):
            channel = search.found[index]
            ahead = as_int(tables.head[channel])
            new = search.reached_in[ahead] != turn
            if new:
                search.reached_in[ahead], search.queue[queued] = turn, ahead
                queued += 1
            strain = (links.load[channel] + rate) / links.capacity[channel]
            if _extend(search, switch, ahead, depth, strain, new):
                search.way_in[ahead] = channel


@kernel
def _place(
    tables: Tables,
    ends: Ends,
    order: Ints,
    weight: Floats,
    whole: Ints,
    links: _Links,
    search: _Search,
    paths: Channels,
    parts: Ints,
) -> None:
    turn = as_int(0)
    for pair in order:
        shares, ways = min(whole[pair], parts.shape[1]), as_int(0)
        for way in range(shares):
            count = (whole[pair] + shares - 1 - way) // shares
            rate, edge = weight[pair] * count / whole[pair], ends.dst[pair]
            turn += 1
            _find(tables, ends, pair, rate, links, search, turn)
            for hop in range(ends.hops[pair] - 1, -1, -1):
                channel = search.way_in[edge]
                paths[pair, ways, hop] = channel
                links.load[channel] += rate
                edge = tables.tail[channel]
            ways = join_way(paths[pair], parts[pair], ways, count)

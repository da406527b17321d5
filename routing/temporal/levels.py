"""Least-loaded routes for a vast fabric, chosen a level at a time from both ends of a pair.

A *plane* is a set of switches that are joined at or above their own level. The two ends must climb
into the same plane, and take the one whose two links are least loaded. That looks at the uplinks
of a few switches, where a search of all paths looks at every link of the top tier.
"""

import numpy as np

from hocket.routing.candidates import drop_broken, join_way
from hocket.routing.kernels import Channels, Floats, Ints, as_int, inner, kernel
from hocket.routing.problem import Ends, Problem, Routing
from hocket.topology.paths import Tables


def route_by_levels(problem: Problem, ways: int, connections: Ints) -> Routing:
    """On an irregular fabric the two ends may not meet, and such a pair is left without a route."""
    routing, paths, weight = problem.unrouted(ways), problem.paths, problem.mean_bytes_per_s
    order = np.argsort(-weight / connections, kind="stable")
    plane, capacity = _planes(problem), problem.layout.bytes_per_s
    links = plane, capacity, np.zeros(len(capacity)), np.full(len(plane), -1)
    _climb(
        paths.tables, *links, problem.ends, order, weight, connections, routing.paths, routing.parts
    )
    drop_broken(paths.tables, problem.ends, paths.is_up, routing.paths, routing.parts)
    return routing.tidied()


def _planes(problem: Problem) -> Ints:
    """For each switch, the lowest number of any that it reaches without going below itself."""
    tables, heights = problem.paths.tables, problem.layout.heights
    tail, head = tables.tail[tables.exits], tables.head[tables.exits]
    plane = np.arange(len(heights))
    for height in np.unique(heights):
        above = np.minimum(heights[tail], heights[head]) >= height
        lowest, before = np.arange(len(heights)), np.zeros(0, np.int64)
        while not np.array_equal(lowest, before):
            before = lowest.copy()
            np.minimum.at(lowest, tail[above], before[head[above]])
        plane[heights == height] = lowest[heights == height]
    return plane


@inner
def _best_links(
    tables: Tables,
    plane: Ints,
    capacity: Floats,
    load: Floats,
    way_down: Ints,
    rate: float,
    a: int,
    b: int,
) -> tuple[int, int]:
    """The channel up from `a` and the one down to `b`, or -1 if they share no plane."""
    for index in range(tables.first[2 * b], tables.first[2 * b + 1]):
        down, above = tables.exits[index] ^ 1, plane[tables.head[tables.exits[index]]]
        other = way_down[above]
        if other < 0 or load[down] / capacity[down] < load[other] / capacity[other]:
            way_down[above] = down
    best_up, best_down, least = as_int(-1), as_int(-1), np.inf
    for index in range(tables.first[2 * a], tables.first[2 * a + 1]):
        up = as_int(tables.exits[index])
        down = way_down[plane[tables.head[up]]]
        if down >= 0:
            one, two = (load[up] + rate) / capacity[up], (load[down] + rate) / capacity[down]
            strain = max(one, two) + min(one, two) / 1000
            if strain < least:
                best_up, best_down, least = up, down, strain
    for index in range(tables.first[2 * b], tables.first[2 * b + 1]):
        way_down[plane[tables.head[tables.exits[index]]]] = -1
    return best_up, best_down


@kernel
def _climb(
    tables: Tables,
    plane: Ints,
    capacity: Floats,
    load: Floats,
    way_down: Ints,
    ends: Ends,
    order: Ints,
    weight: Floats,
    connections: Ints,
    paths: Channels,
    parts: Ints,
) -> None:
    for pair in order:
        shares, ways, hops = min(connections[pair], parts.shape[1]), as_int(0), ends.hops[pair]
        for share in range(shares):
            count = (connections[pair] + shares - 1 - share) // shares
            rate, a, b = weight[pair] * count / connections[pair], ends.src[pair], ends.dst[pair]
            for level in range(hops // 2):
                up, down = _best_links(tables, plane, capacity, load, way_down, rate, a, b)
                if up < 0:
                    break
                paths[pair, ways, level], paths[pair, ways, hops - 1 - level] = up, down
                load[up] += rate
                load[down] += rate
                a, b = as_int(tables.head[up]), as_int(tables.tail[down])
            ways = join_way(paths[pair], parts[pair], ways, count)

"""Routes by edge colouring, level by level.

The pairs that climb from one level are the edges of a bipartite graph, from the switch that they
leave to the switch that they come down to, and each uplink is a colour. By König's theorem, k
uplinks carry any k pairs a switch without a collision. A switch with more pairs is treated as
several, which spreads them evenly. That is exact on a whole Clos fabric; elsewhere, a pair whose
colours do not join up is left without a route.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from hocket.routing.candidates import drop_broken
from hocket.routing.kernels import joined, offsets
from hocket.routing.problem import Problem, Routing
from hocket.topology.fabric import reverse


def route_by_colouring(problem: Problem, max_paths: int) -> Routing:
    """A job's patterns take turns, so each is coloured apart from the job's others."""
    routing, paths = problem.unrouted(max_paths), problem.paths
    uplinks, head = _uplinks_by_plane(problem), paths.tables.head.tolist()
    src, dst, hops = (column.tolist() for column in problem.ends)
    layer = _layers(problem)
    for level in range(routing.paths.shape[2] // 2):
        climbing = [
            pair
            for pair, (a, b) in enumerate(zip(src, dst, strict=True))
            if hops[pair] >= 2 * level + 2 and uplinks[a] and len(uplinks[a]) == len(uplinks[b])
        ]
        seen: Counter[Hashable] = Counter()
        edges = []
        for pair in climbing:
            colours = len(uplinks[src[pair]])
            out, back = (src[pair], layer[pair], "out"), (dst[pair], layer[pair], "back")
            edges.append(((out, seen[out] // colours), (back, seen[back] // colours), colours))
            seen.update((out, back))
        for pair, colour in zip(climbing, colour_edges(edges), strict=True):
            up, down = uplinks[src[pair]][colour], uplinks[dst[pair]][colour]
            routing.paths[pair, 0, [level, hops[pair] - 1 - level]] = up, reverse(down)
            src[pair], dst[pair] = head[up], head[down]
    routing.parts[:, 0] = 1
    drop_broken(paths.tables, problem.ends, paths.is_up, routing.paths, routing.parts)
    return routing


def colour_edges(edges: Sequence[tuple[Hashable, Hashable, int]]) -> list[int]:
    """Colour a bipartite multigraph's edges (one end, the other, colours allowed at both)."""
    edge_at: defaultdict[Hashable, dict[int, int]] = defaultdict(dict)
    colours: list[int] = []
    for edge, (left, right, count) in enumerate(edges):
        free = next(colour for colour in range(count) if colour not in edge_at[left])
        other = next(colour for colour in range(count) if colour not in edge_at[right])
        # Swap the two colours along the chain from `right`, which cannot reach `left`.
        vertex, colour, arriving = right, free, None
        while True:
            leaving = edge_at[vertex].pop(colour, None)
            if arriving is not None:
                if leaving is None:
                    del edge_at[vertex][free + other - colour]
                edge_at[vertex][colour] = arriving
            if leaving is None:
                break
            colour = colours[leaving] = free + other - colour
            edge_at[vertex][colour] = arriving = leaving
            vertex = edges[leaving][edges[leaving][0] == vertex]
        edge_at[left][free] = edge_at[right][free] = edge
        colours.append(free)
    return colours


def _uplinks_by_plane(problem: Problem) -> list[list[int]]:
    """Each switch's uplinks, ordered so that equal places lead to the same top switches."""
    first, exits, _, head, *_ = problem.paths.tables
    top = np.arange(len(problem.layout.heights))
    uplinks: list[list[int]] = [[] for _ in top]
    for switch in np.argsort(-problem.layout.heights):
        upward = exits[first[2 * switch] : first[2 * switch + 1]]
        if len(upward):
            uplinks[switch] = upward[np.argsort(top[head[upward]], kind="stable")].tolist()
            top[switch] = top[head[upward]].min()
    return uplinks


def _layers(problem: Problem) -> list[int]:
    """For each pair, the place of its first pattern among its job's, the costliest first."""
    patterns = (model.patterns for model in problem.models)
    layers = (
        np.argsort(np.argsort(-each.sensitivity))[each.use_pattern[offsets(each.uses)[:-1]]]
        for each in patterns
    )
    return list(joined(layers).tolist())

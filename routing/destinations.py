"""Routing by destination, which is all that host routes can do.

A host route moves everything that one switch sends to one NIC. So paths to a NIC that meet at a
switch must go on together, and a hashed connection that comes upon such a route follows it too.
"""

from typing import NamedTuple

import numpy as np

from hocket.routing.kernels import Channels, Flags, Ints, as_int, kernel
from hocket.routing.problem import Problem, Routing


class _HostRoutes(NamedTuple):
    """Each switch's route to the NIC whose turn it is. It has one if `towards` names that NIC."""

    towards: Ints
    exit: Ints


def by_destination(problem: Problem, routing: Routing, rank: Ints) -> Routing:
    """Make one-path routes agree. Where two meet, the pair of the higher `rank` gives way."""
    led = Routing(routing.paths[problem.leader], routing.parts[problem.leader], routing.pacing)
    pairs = np.flatnonzero(led.placed & (problem.ends.hops > 0))
    nic = problem.last_channel.astype(np.int64)
    order = pairs[np.lexsort((rank[pairs], nic[pairs]))]
    _converge(problem, order, nic, led.placed, led.paths)
    return led


def follow_host_routes(problem: Problem, pinned: Flags, hashed: Routing) -> None:
    """Divert the hashed connections that meet the host routes of the `pinned` pairs.

    `hashed` holds one or more copies of the problem's pairs, end to end.
    """
    nic, crosses = problem.last_channel.astype(np.int64), problem.ends.hops > 0
    shared = np.intersect1d(nic[pinned & crosses], nic[~pinned & crosses])
    pairs = np.flatnonzero(np.isin(nic, shared) & crosses)
    order = pairs[np.lexsort((~pinned[pairs], nic[pairs]))]
    for first in range(0, len(hashed.paths) if len(order) else 0, problem.pairs):
        _converge(problem, order, nic, pinned, hashed.paths[first : first + problem.pairs])


def _converge(problem: Problem, order: Ints, nic: Ints, pinned: Flags, paths: Channels) -> None:
    nodes = len(problem.layout.heights)
    routes = _HostRoutes(np.full(nodes, -1), np.zeros(nodes, np.int64))
    _walk_in_turn(problem.layout.tail, problem.layout.head, order, nic, pinned, routes, paths)


@kernel
def _walk_in_turn(
    tail: Channels,
    head: Channels,
    order: Ints,
    nic: Ints,
    pinned: Flags,
    routes: _HostRoutes,
    paths: Channels,
) -> None:
    """Pairs to one NIC are adjacent in `order`. A pinned one leaves routes where it finds none."""
    for pair in order:
        for way in range(paths.shape[1]):
            path = paths[pair, way]
            switch = as_int(tail[path[0]])
            for hop in range(len(path)):
                if path[hop] < 0:
                    break
                if routes.towards[switch] == nic[pair]:
                    path[hop] = routes.exit[switch]
                elif pinned[pair]:
                    routes.towards[switch], routes.exit[switch] = nic[pair], path[hop]
                switch = as_int(head[path[hop]])

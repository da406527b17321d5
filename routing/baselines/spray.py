"""Ideal packet spraying: each pair spreads evenly over all its paths.

No OpenFlow switch can do this, so it is no policy. The simulator runs it as a yardstick.
"""

import numpy as np

from hocket.formats.errors import InputError
from hocket.routing.candidates import list_choices, room_for_choices
from hocket.routing.fluid.links import Usage
from hocket.routing.kernels import Floats, Ints, kernel
from hocket.routing.problem import Ends, Problem
from hocket.topology.paths import Tables

MAX_ROWS = 8_000_000


def sprayed(problem: Problem) -> Usage:
    tables, switches = problem.paths.tables, len(problem.layout.heights)
    pairs = np.flatnonzero(problem.ends.hops >= 0)
    room = min(MAX_ROWS, len(pairs) * len(tables.exits)) + len(tables.exits)
    usage = Usage(np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room))
    queue, ways = np.zeros(switches, np.int64), np.zeros((switches, 2))
    rows = _spread(tables, problem.ends, pairs, room_for_choices(tables), queue, ways, usage)
    if rows > MAX_ROWS:
        raise InputError(f"too large to spray: its pairs cross more than {MAX_ROWS:,} links in all")
    return problem.with_host_links(
        Usage(usage.pair[:rows], usage.channel[:rows], usage.share[:rows]), pairs
    )


@kernel
def _spread(
    tables: Tables, ends: Ends, pairs: Ints, found: Ints, queue: Ints, ways: Floats, usage: Usage
) -> int:
    """`ways[s]` counts the paths from the source to switch s, and from s to the destination."""
    rows = 0
    for pair in pairs:
        first, done, queued = rows, 0, 1
        queue[0] = ends.src[pair]
        ways[queue[0], 0] = ways[ends.dst[pair], 1] = 1.0
        while done < queued:
            switch = queue[done]
            done += 1
            for index in range(list_choices(tables, switch, ends.dst[pair], found)):
                ahead = tables.head[found[index]]
                if ways[ahead, 0] == 0:
                    queue[queued] = ahead
                    queued += 1
                ways[ahead, 0] += ways[switch, 0]
                usage.pair[rows], usage.channel[rows] = pair, found[index]
                rows += 1
        for row in range(rows - 1, first - 1, -1):
            tail, head = tables.tail[usage.channel[row]], tables.head[usage.channel[row]]
            ways[tail, 1] += ways[head, 1]
            usage.share[row] = ways[tail, 0] * ways[head, 1] / ways[ends.dst[pair], 0]
        for index in range(queued):
            ways[queue[index], 0] = ways[queue[index], 1] = 0.0
        if rows > MAX_ROWS:
            break
    return rows

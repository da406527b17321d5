"""`Paths` for compiled code: a switch's choices, random walks and checks."""

import numpy as np

from hocket.routing.kernels import Channels, Ints, RngState, as_int, inner, kernel, uniform
from hocket.routing.problem import Ends
from hocket.topology.paths import UNREACHABLE, Tables


@inner
def list_choices(tables: Tables, switch: int, edge: int, found: Ints) -> int:
    """Write `Paths.next_channels` to the start of `found`, and return their number."""
    if switch == edge:
        return 0
    row, column = tables.row[edge], tables.column[switch]
    down = tables.descent[row, column] < UNREACHABLE
    distance = tables.descent[row] if down else tables.hops[row]
    side, nearer, count = 2 * switch + down, distance[column] - 1, 0
    for index in range(tables.first[side], tables.first[side + 1]):
        channel = tables.exits[index]
        found[count], ahead = channel, tables.head[channel]
        count += distance[tables.column[ahead]] == nearer if nearer else ahead == edge
    return count


def room_for_choices(tables: Tables) -> Ints:
    return np.zeros(np.diff(tables.first).max() + 1, np.int64)


@inner
def walk(tables: Tables, ends: Ends, pair: int, rng: RngState, found: Ints, path: Channels) -> None:
    """Choose at random at each switch, as hashing does."""
    switch = ends.src[pair]
    for hop in range(ends.hops[pair]):
        count = list_choices(tables, switch, ends.dst[pair], found)
        path[hop] = found[int(uniform(rng) * count)]
        switch = as_int(tables.head[path[hop]])


@inner
def join_way(paths: Channels, parts: Ints, ways: int, count: int) -> int:
    """Give `count` connections the path just written after a pair's first `ways` paths.

    If the pair has that path already, they join it there. Returns the number of paths now.
    """
    for way in range(ways):
        differences = 0
        for hop in range(paths.shape[1]):
            differences += paths[way, hop] != paths[ways, hop]
        if not differences:
            parts[way] += count
            for hop in range(paths.shape[1]):
                paths[ways, hop] = -1
            return ways
    parts[ways] = count
    return ways + 1


@kernel
def drop_broken(
    tables: Tables, ends: Ends, is_up: np.ndarray, paths: Channels, parts: Ints
) -> None:
    """Clear the route of each pair that has a path which is no longer a candidate."""
    for pair in range(len(parts)):
        edge, whole = ends.dst[pair], ends.hops[pair] >= 0
        for way in range(parts.shape[1]):
            switch = ends.src[pair]
            for hop in range(paths.shape[2] if parts[pair, way] else 0):
                channel = paths[pair, way, hop]
                if hop >= ends.hops[pair]:
                    whole &= channel < 0
                elif 0 <= channel < len(is_up) and is_up[channel] and tables.head[channel] >= 0:
                    row, left = tables.row[edge], ends.hops[pair] - hop - 1
                    down = tables.descent[row, tables.column[switch]] < UNREACHABLE
                    distance = tables.descent[row] if down else tables.hops[row]
                    whole &= tables.tail[channel] == switch
                    switch = as_int(tables.head[channel])
                    whole &= distance[tables.column[switch]] == left if left else switch == edge
                else:
                    whole = False
        for way in range(0 if whole else parts.shape[1]):
            parts[pair, way] = 0
            for hop in range(paths.shape[2]):
                paths[pair, way, hop] = -1

"""Ideal packet spraying: each pair spreads evenly over all its paths.

No OpenFlow switch can do this, so it is no policy. The simulator runs it as a baseline.
"""

import numpy as np

from hocket.formats.errors import InputError
from hocket.routing.candidates import list_choices, room_for_choices
from hocket.routing.fluid.links import Usage
from hocket.routing.kernels import (
    Flags,
    Floats,
    Ints,
    RngState,
    inner,
    kernel,
    offsets,
    stretches,
    uniform,
)
from hocket.routing.problem import Problem
from hocket.topology.paths import Tables

MAX_ROWS = 12_000_000


def sprayed(problem: Problem, every_channel: bool = False) -> Usage:
    """Of channels that carry the same shares of the same pairs, only the slowest is listed.

    The others cannot hold anything back, and on a whole tree they are nearly all.
    `every_channel` lists them too.
    """
    tables, bytes_per_s = problem.paths.tables, problem.layout.bytes_per_s
    nodes, pairs = len(problem.layout.heights), np.flatnonzero(problem.ends.hops >= 0)
    ends = problem.ends.src[pairs] * nodes + problem.ends.dst[pairs]
    keys, route = np.unique(ends, return_inverse=True)
    search = (tables, *np.divmod(keys, nodes), room_for_choices(tables))
    scratch = np.zeros(nodes, np.int64), np.zeros((nodes, 2))
    room = min(MAX_ROWS, len(keys) * len(tables.exits)) + len(tables.exits)
    rows = Usage(np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room))
    listed, digest = np.zeros(len(bytes_per_s), np.bool_), np.zeros(len(bytes_per_s), np.uint64)
    _spread(*search, *scratch, listed, digest, np.ones(1, np.uint64), rows)
    by_rate = np.argsort(bytes_per_s, kind="stable")
    listed[by_rate[np.unique(digest[by_rate], return_index=True)[1]]] = True
    listed |= every_channel
    count = _spread(*search, *scratch, listed, digest, np.ones(1, np.uint64), rows)
    of_route = np.bincount(rows.pair[:count], minlength=len(keys))
    if count > MAX_ROWS or of_route[route].sum() > MAX_ROWS:
        raise InputError(f"too large to spray: its pairs cross more than {MAX_ROWS:,} links in all")
    at = stretches(offsets(of_route)[route], of_route[route])
    between = Usage(np.repeat(pairs, of_route[route]), rows.channel[at], rows.share[at])
    return problem.with_host_links(between, pairs)


@inner
def _shares(
    tables: Tables,
    src: int,
    dst: int,
    found: Ints,
    queue: Ints,
    ways: Floats,
    rows: Usage,
    first: int,
) -> int:
    """Write the share of each channel between two nodes from row `first`, and return the end.

    `ways[s]` counts the paths from the source to node s, and from s to the destination.
    """
    end, done, queued = first, 0, 1
    queue[0] = src
    ways[src, 0] = ways[dst, 1] = 1.0
    while done < queued:
        node = queue[done]
        done += 1
        for index in range(list_choices(tables, node, dst, found)):
            ahead = tables.head[found[index]]
            if ways[ahead, 0] == 0:
                queue[queued] = ahead
                queued += 1
            ways[ahead, 0] += ways[node, 0]
            rows.channel[end] = found[index]
            end += 1
    for row in range(end - 1, first - 1, -1):
        tail, head = tables.tail[rows.channel[row]], tables.head[rows.channel[row]]
        ways[tail, 1] += ways[head, 1]
        rows.share[row] = ways[tail, 0] * ways[head, 1] / ways[dst, 0]
    for index in range(queued):
        ways[queue[index], 0] = ways[queue[index], 1] = 0.0
    return end


@kernel
def _spread(
    tables: Tables,
    src: Ints,
    dst: Ints,
    found: Ints,
    queue: Ints,
    ways: Floats,
    listed: Flags,
    digest: RngState,
    rng: RngState,
    rows: Usage,
) -> int:
    """Write each route's rows for the `listed` channels, and add its shares to every `digest`."""
    count = 0
    for route in range(len(src)):
        uniform(rng)
        for row in range(
            count, _shares(tables, src[route], dst[route], found, queue, ways, rows, count)
        ):
            channel, share = rows.channel[row], rows.share[row]
            digest[channel] += rng[0] * np.uint64(2 * round(share * 2**30) + 1)
            if listed[channel]:
                rows.pair[count], rows.channel[count], rows.share[count] = route, channel, share
                count += 1
        if count > MAX_ROWS:
            break
    return count

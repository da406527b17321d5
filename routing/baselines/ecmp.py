"""ECMP: each switch hashes each connection to one of its choices."""

import zlib
from functools import partial

import numpy as np

from hocket.routing.candidates import join_way, room_for_choices, walk
from hocket.routing.destinations import follow_host_routes
from hocket.routing.granularity import queue_pairs
from hocket.routing.kernels import Channels, Ints, RngState, as_int, joined, kernel, new_rng
from hocket.routing.options import RoutingOptions
from hocket.routing.problem import Ends, Problem, Routing
from hocket.topology.paths import Tables


def route_by_hash(problem: Problem, options: RoutingOptions, kept: Routing) -> Routing:
    """A pair may take more paths than `max_paths`, if its job has more queue pairs than that."""
    return hash_the_rest(problem, kept, options.seed, options.max_paths or 1).tidied()


def hash_the_rest(
    problem: Problem, kept: Routing, seed: int, max_paths: int | None = None
) -> Routing:
    """Hash each queue pair of the pairs that have no route, as the switches would.

    They also choose the cable where a route can only name the next switch.
    `max_paths` is by default the number of paths that `kept` has room for.
    """
    return hash_copies(problem, kept, new_rng(seed), max_paths)


def hash_copies(
    problem: Problem, kept: Routing, keys: RngState, max_paths: int | None = None
) -> Routing:
    """`hash_the_rest` once for each of `keys`, with the copies' pairs end to end."""
    opened = problem.per_pair(partial(queue_pairs, max_paths=max_paths or kept.parts.shape[1]))
    if problem.trunks:
        kept = _by_connection(kept, opened)
    opened[kept.placed | (problem.ends.hops < 0)] = 0
    wide, tables = kept.widened(opened.max(initial=0)), problem.paths.tables
    rows = np.tile(np.arange(problem.pairs), len(keys))
    routing = Routing(wide.paths[rows], wide.parts[rows], kept.pacing)
    salts = joined([[zlib.crc32(job.name.encode())] for job in problem.jobs])[problem.job_of_pair]
    headers = (problem.first_channel.astype(np.int64) << 32 | problem.last_channel) ^ salts << 20
    hashes = (headers.astype(np.uint64) ^ keys[:, None]).ravel()
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        hashes = (hashes ^ hashes >> np.uint64(30)) * np.uint64(multiplier)
    found = room_for_choices(tables)
    ends = Ends(*(each[rows] for each in problem.ends))
    _hash(tables, ends, opened[rows], hashes, found, routing.paths, routing.parts)
    if problem.way == "bgp":
        follow_host_routes(problem, kept.placed, routing)
    if problem.trunks:
        shape = problem.pairs, *routing.paths.shape[1:]
        draws = np.concatenate([np.random.default_rng(key).random(shape) for key in keys.tolist()])
        pinned = kept.placed[rows]
        routing.paths[pinned] = problem.trunks.pick(routing.paths[pinned], draws[pinned])
    return routing


def _by_connection(routing: Routing, opened: Ints) -> Routing:
    """The same routes with a path for each connection, since each is hashed by itself."""
    held = routing.parts.sum(axis=1)
    count = np.where(held > 0, np.maximum(opened, held), 0)[:, None]
    nth = np.arange(count.max(initial=1))
    ends = routing.parts.cumsum(axis=1) * count / np.maximum(held, 1)[:, None]
    way = (nth[None, :, None] + 0.5 > ends[:, None, :-1]).sum(axis=2)
    paths = np.take_along_axis(routing.paths, way[:, :, None], axis=1)
    paths[nth >= count] = -1
    return Routing(paths, (nth < count).astype(np.int64), routing.pacing)


@kernel
def _hash(
    tables: Tables,
    ends: Ends,
    opened: Ints,
    hashes: RngState,
    found: Ints,
    paths: Channels,
    parts: Ints,
) -> None:
    for pair in range(len(opened)):
        ways = as_int(0)
        for _ in range(opened[pair]):
            walk(tables, ends, pair, hashes[pair : pair + 1], found, paths[pair, ways])
            ways = join_way(paths[pair], parts[pair], ways, as_int(1))

"""ECMP: each switch hashes each connection to one of its choices."""

import zlib

import numpy as np

from hocket.routing.candidates import room_for_choices, walk
from hocket.routing.kernels import Channels, Ints, RngState, joined, kernel, new_rng
from hocket.routing.options import RoutingOptions
from hocket.routing.problem import Ends, Problem, Routing
from hocket.topology.paths import Tables


def route_by_hash(problem: Problem, options: RoutingOptions, kept: Routing) -> Routing:
    """A pair opens `max_paths` connections where its job can split, and otherwise one."""
    opened = np.where(problem.steered_by("address"), 1, options.max_paths)
    # Port ranges are sixteenths, which only a power of two divides evenly.
    opened[problem.steered_by("port-ranges")] = 1 << (options.max_paths.bit_length() - 1)
    return hash_the_rest(problem, kept, options.seed, opened)


def hash_the_rest(problem: Problem, kept: Routing, seed: int, opened: Ints | int = 1) -> Routing:
    """Give the pairs without a route what the switches would."""
    routing, tables = kept.copy(), problem.paths.tables
    opened = np.where(kept.placed | (problem.ends.hops < 0), 0, opened)
    salts = joined([[zlib.crc32(job.name.encode())] for job in problem.jobs])[problem.job_of_pair]
    headers = (problem.first_channel.astype(np.int64) << 32 | problem.last_channel) ^ salts << 20
    hashes = headers.astype(np.uint64) ^ new_rng(seed)
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        hashes = (hashes ^ hashes >> np.uint64(30)) * np.uint64(multiplier)
    found = room_for_choices(tables)
    _hash(tables, problem.ends, opened, hashes, found, routing.paths, routing.parts)
    return routing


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
        ways = 0
        for _ in range(opened[pair]):
            walk(tables, ends, pair, hashes[pair : pair + 1], found, paths[pair, ways])
            for way in range(ways + 1):
                differences = 0
                for hop in range(ends.hops[pair]):
                    differences += paths[pair, way, hop] != paths[pair, ways, hop]
                if not differences:
                    parts[pair, way] += 1
                    ways += way == ways
                    break

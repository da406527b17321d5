"""Link prices for `balance`, and the compiled loops that move connections by them.

A phase waits for its most loaded link, and a sum of exp(sharpness * load) over the links stands in
for that maximum. Free-running jobs are independent, so the mean of this sum over all their
alignments is a product with one factor for each job. A link therefore needs only two numbers to
stand for all the other jobs, and pricing it takes a few multiplications and no samples.
"""

import math
from typing import NamedTuple

from hocket.routing.candidates import join_way, list_choices
from hocket.routing.kernels import (
    Channels,
    Flags,
    Floats,
    Ints,
    RngState,
    as_bool,
    as_int,
    bulky,
    inner,
    kernel,
    uniform,
)
from hocket.routing.problem import Ends
from hocket.routing.temporal.timelines import Traffic
from hocket.topology.paths import Tables

# The sum counts one neighbour again on each link that it shares, though a phase waits only once.
_OVERCOUNT = 10.0
# No one connection may multiply a price by more than this power of e, however slow the link.
_STEEPEST = 30.0


class PathShares(NamedTuple):
    """Pair i sends `connections[i, k]`, which are `share[i, k]` of its bytes, by `paths[i, k]`.

    Job j has the pairs `order[first_pair[j]:first_pair[j + 1]]`.
    """

    paths: Channels
    connections: Ints
    share: Floats
    movable: Flags
    order: Ints
    first_pair: Ints


class Prices(NamedTuple):
    """What the links cost the job whose turn it is.

    A pattern is on the wire for `duty` of the time. Its cost rises by `stake[p, k]` more for each
    unit of load past the k-th threshold, since compute may hide the first, and `concern` is the
    slope of that cost in the sum over its links. On each link, `strain` is exp(sharpness * load)
    for each of this job's patterns, `crowding` is the mean of that over the other jobs'
    alignments, and `exposure` is what those jobs have at stake there.
    """

    sharpness: float
    first_pattern: Ints
    duty: Floats
    utilisation: Floats
    threshold: Floats
    stake: Floats
    concern: Floats
    strain: Floats
    crowding: Floats
    exposure: Floats


class Scratch(NamedTuple):
    """Room to work. A whole pair adds `rate[k]` to the load that pattern `felt_by[k]` meets."""

    felt_by: Ints
    rate: Floats
    growth: Floats
    total: Floats
    candidates: Ints
    found: Ints
    queue: Ints
    way_in: Ints
    price: Floats
    rng: RngState


@inner
def _weigh(traffic: Traffic, prices: Prices, scratch: Scratch, job: int, pair: int) -> int:
    """List the job's patterns that meet a pair's traffic, and return their number."""
    first, felt = prices.first_pattern[job], 0
    for pattern in range(first, prices.first_pattern[job + 1]):
        rate = 0.0
        for use in range(traffic.first_use[pair], traffic.first_use[pair + 1]):
            together = traffic.overlap[traffic.overlap_row[pattern] + traffic.use_pattern[use]]
            if traffic.use_pattern[use] == pattern:
                together = 1 / prices.utilisation[pattern]
            rate += together * traffic.use_bytes_per_s[use]
        if rate > 0:
            scratch.felt_by[felt], scratch.rate[felt] = pattern - first, rate * prices.sharpness
            felt += 1
    return felt


@bulky
def _load(
    traffic: Traffic, prices: Prices, scratch: Scratch, felt: int, path: Channels, share: float
) -> None:
    """Add a share of the pair that was last weighed to a path, or with a minus take it off."""
    for link in path:
        for k in range(felt if link >= 0 else 0):
            power = min(abs(share) * scratch.rate[k] / traffic.capacity[link], _STEEPEST)
            prices.strain[link, scratch.felt_by[k]] *= math.exp(power if share > 0 else -power)


@bulky
def _fold(shares: PathShares, prices: Prices, scratch: Scratch, job: int, joining: bool) -> None:
    """Count a job among the others, or take it out. Each pattern's sum is left in `total`."""
    first, end = prices.first_pattern[job], prices.first_pattern[job + 1]
    for own in range(end - first):
        scratch.total[own] = 0.0
    # The first pass marks each link that it has done by a negative sign, and the second unmarks.
    for marking in (True, False):
        for pair in shares.order[shares.first_pair[job] : shares.first_pair[job + 1]]:
            for way in range(shares.paths.shape[1]):
                for link in shares.paths[pair, way]:
                    if link < 0 or (prices.crowding[link] < 0) == marking:
                        continue
                    if marking:
                        mean, at_stake = 1.0, 0.0
                        for own in range(end - first):
                            above = prices.strain[link, own] - 1
                            mean += prices.duty[first + own] * above
                            at_stake += prices.concern[first + own] * above
                        prices.exposure[link] += at_stake / mean if joining else -at_stake / mean
                        prices.crowding[link] *= mean if joining else 1 / mean
                        for own in range(end - first):
                            above = prices.strain[link, own] - 1
                            scratch.total[own] += prices.crowding[link] * above
                    prices.crowding[link] *= -1


@inner
def _list_candidates(tables: Tables, ends: Ends, pair: int, scratch: Scratch) -> tuple[int, int]:
    """List the channels of a pair's paths, nearest first. Returns their count, and the work."""
    done, queued, listed, work = 0, 1, 0, 0
    scratch.queue[0] = ends.src[pair]
    while done < queued:
        switch = scratch.queue[done]
        done += 1
        work += tables.first[2 * switch + 2] - tables.first[2 * switch]
        for index in range(list_choices(tables, switch, ends.dst[pair], scratch.found)):
            link = scratch.candidates[listed] = scratch.found[index]
            listed += 1
            if scratch.way_in[tables.head[link]] < 0:
                scratch.way_in[tables.head[link]], scratch.queue[queued] = link, tables.head[link]
                queued += 1
    for index in range(queued):
        scratch.way_in[scratch.queue[index]] = -1
    return listed, work


@inner
def _choose(
    tables: Tables,
    traffic: Traffic,
    prices: Prices,
    scratch: Scratch,
    first: int,
    felt: int,
    listed: int,
    share: float,
    noise: float,
) -> None:
    """Leave in `scratch.way_in` the cheapest way to each node of the listed paths."""
    capacity = 0.0
    scratch.price[tables.tail[scratch.candidates[0]]] = 0.0
    for link in scratch.candidates[:listed]:
        if traffic.capacity[link] != capacity:
            capacity = traffic.capacity[link]
            for k in range(felt):
                scratch.growth[k] = math.expm1(min(share * scratch.rate[k] / capacity, _STEEPEST))
        cost = 0.0
        for k in range(felt):
            own = scratch.felt_by[k]
            slope = prices.concern[first + own] + prices.exposure[link] * prices.duty[first + own]
            cost += slope * prices.strain[link, own] * scratch.growth[k]
        cost *= prices.crowding[link] * (1 + noise * uniform(scratch.rng))
        ahead = tables.head[link]
        cost += scratch.price[tables.tail[link]]
        if scratch.way_in[ahead] < 0 or cost < scratch.price[ahead]:
            scratch.price[ahead], scratch.way_in[ahead] = cost, link


@bulky
def _take_up(
    traffic: Traffic, shares: PathShares, prices: Prices, scratch: Scratch, job: int
) -> None:
    """Make `prices.strain` this job's."""
    for pair in shares.order[shares.first_pair[job] : shares.first_pair[job + 1]]:
        felt = _weigh(traffic, prices, scratch, job, pair)
        for way in range(shares.connections.shape[1]):
            _load(traffic, prices, scratch, felt, shares.paths[pair, way], shares.share[pair, way])


@bulky
def _put_down(shares: PathShares, prices: Prices, scratch: Scratch, job: int) -> None:
    """Count the job among the others, and clear `prices.strain` for the next."""
    _fold(shares, prices, scratch, job, as_bool(True))
    for pair in range(shares.first_pair[job], shares.first_pair[job + 1]):
        for way in range(shares.connections.shape[1]):
            for link in shares.paths[pair, way]:
                for own in range(prices.strain.shape[1] if link >= 0 else 0):
                    prices.strain[link, own] = 1.0


@kernel
def enter(traffic: Traffic, shares: PathShares, prices: Prices, scratch: Scratch) -> None:
    """Price in the routes that there are already."""
    for job in range(len(shares.first_pair) - 1):
        _take_up(traffic, shares, prices, scratch, job)
        _put_down(shares, prices, scratch, job)


@kernel
def sweep(
    tables: Tables,
    ends: Ends,
    traffic: Traffic,
    shares: PathShares,
    prices: Prices,
    scratch: Scratch,
    jobs: Ints,
    noise: float,
) -> int:
    """Give each movable path share of these jobs one turn. Returns a measure of the work."""
    work, listed, src, dst = 0, as_int(0), -1, -1
    for job in jobs:
        first = prices.first_pattern[job]
        _take_up(traffic, shares, prices, scratch, job)
        _fold(shares, prices, scratch, job, as_bool(False))
        for pattern in range(first, prices.first_pattern[job + 1]):
            total, concern = scratch.total[pattern - first], 0.0
            for k in range(len(prices.threshold)):
                concern += prices.stake[pattern, k] / (prices.threshold[k] + total / _OVERCOUNT)
            prices.concern[pattern] = concern
        for pair in shares.order[shares.first_pair[job] : shares.first_pair[job + 1]]:
            if not shares.movable[pair]:
                continue
            if ends.src[pair] != src or ends.dst[pair] != dst:
                src, dst = ends.src[pair], ends.dst[pair]
                listed, looked = _list_candidates(tables, ends, pair, scratch)
                work += looked // 4
            felt = _weigh(traffic, prices, scratch, job, pair)
            for way in range(shares.connections.shape[1]):
                share, path = shares.share[pair, way], shares.paths[pair, way]
                if not share:
                    break
                _load(traffic, prices, scratch, felt, path, -share)
                _choose(tables, traffic, prices, scratch, first, felt, listed, share, noise)
                node = dst
                for hop in range(ends.hops[pair] - 1, -1, -1):
                    path[hop] = scratch.way_in[node]
                    node = tables.tail[path[hop]]
                for link in scratch.candidates[:listed]:
                    scratch.way_in[tables.head[link]] = -1
                _load(traffic, prices, scratch, felt, path, share)
                work += listed + 20
        _put_down(shares, prices, scratch, job)
    return work


@kernel
def merge(shares: PathShares, pairs: Ints, paths: Channels, parts: Ints) -> None:
    """Write the path shares of these pairs as routes, in which each path comes once."""
    for pair in pairs:
        ways = as_int(0)
        for way in range(shares.connections.shape[1]):
            if shares.connections[pair, way]:
                for hop in range(paths.shape[2]):
                    paths[pair, ways, hop] = shares.paths[pair, way, hop]
                ways = join_way(paths[pair], parts[pair], ways, shares.connections[pair, way])

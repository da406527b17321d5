"""The compiled search: swap blocks of ranks between servers, or move them to free ones."""

import math
from typing import NamedTuple

from hocket.routing.kernels import Flags, Floats, Ints, RngState, inner, kernel, uniform


class BlockTraffic(NamedTuple):
    """A job's flows between its endpoints. Block b holds `first_end[b]` to `first_end[b + 1]`.

    The flows that touch it are `touching[first_flow[b]:first_flow[b + 1]]`. A pattern costs the
    job `sensitivity` when it takes twice as long, and is on the wire for `duty` of the time.
    """

    first_end: Ints
    block_of_end: Ints
    first_flow: Ints
    touching: Ints
    src: Ints
    dst: Ints
    pattern: Ints
    bytes_per_s: Floats
    sensitivity: Floats
    duty: Floats


class FreeServers(NamedTuple):
    """The free servers, in tree order, and the subtrees above them.

    Endpoint i of a block on server s is under `parts[first_host[s] + i]`, one part a level. The
    uplinks of part p are cut 2p outwards and 2p + 1 inwards. On a cut, the neighbours ask for
    `others` of the capacity for `others_duty` of the time, and lose `others_sensitivity` at half
    speed. Leaving f of a part's `free` slots together is worth `worth` times f squared, and using
    the part at all costs `spread_price`.
    """

    first_host: Ints
    parts: Ints
    fits: Flags
    capacity: Floats
    others: Floats
    others_duty: Floats
    others_sensitivity: Floats
    free: Floats
    worth: Floats
    spread_price: float


class SearchState(NamedTuple):
    """Where each block is, and the share of each cut's capacity that each pattern asks for."""

    kind: Ints
    ranks_of_end: Floats
    server_of: Ints
    block_at: Ints
    taken: Floats
    load: Floats
    rng: RngState


HEADROOM_PRICE = 0.02
"""What filling a cut costs although nothing is delayed yet: the next job may need it."""


@inner
def _delay(load: float) -> float:
    """One flow too many halves the speed of two, however many uplinks there are."""
    over = max(load - 1.001, 0.0)
    return over + min(3 * over, 0.75)


@inner
def _cost(traffic: BlockTraffic, vacant: FreeServers, pattern: int, cut: int, load: float) -> float:
    own, others = traffic.sensitivity[pattern], vacant.others[cut]
    alone = _delay(load)
    met = own * vacant.others_duty[cut] + traffic.duty[pattern] * vacant.others_sensitivity[cut]
    shared = _delay(load + others) - max(alone, _delay(others))
    return float(own * (alone + HEADROOM_PRICE * load) + met * shared)


@inner
def _send(
    traffic: BlockTraffic, vacant: FreeServers, state: SearchState, flow: int, sign: float
) -> float:
    a, b = traffic.src[flow], traffic.dst[flow]
    from_block, to_block = traffic.block_of_end[a], traffic.block_of_end[b]
    a += vacant.first_host[state.server_of[from_block]] - traffic.first_end[from_block]
    b += vacant.first_host[state.server_of[to_block]] - traffic.first_end[to_block]
    pattern, change = traffic.pattern[flow], 0.0
    for level in range(vacant.parts.shape[1]):
        if vacant.parts[a, level] == vacant.parts[b, level]:
            break
        for cut in (2 * vacant.parts[a, level], 2 * vacant.parts[b, level] + 1):
            before = state.load[cut, pattern]
            after = before + sign * traffic.bytes_per_s[flow] / vacant.capacity[cut]
            state.load[cut, pattern] = after
            change += _cost(traffic, vacant, pattern, cut, after)
            change -= _cost(traffic, vacant, pattern, cut, before)
    return change


@inner
def _occupy(
    traffic: BlockTraffic, vacant: FreeServers, state: SearchState, block: int, sign: float
) -> float:
    change, host = 0.0, vacant.first_host[state.server_of[block]] - traffic.first_end[block]
    for end in range(traffic.first_end[block], traffic.first_end[block + 1]):
        for level in range(vacant.parts.shape[1]):
            part = vacant.parts[host + end, level]
            before = state.taken[part]
            after = state.taken[part] = before + sign * state.ranks_of_end[end]
            free = vacant.free[part]
            change += vacant.worth[part] * ((free - before) ** 2 - (free - after) ** 2)
            change += vacant.spread_price * (min(after, 1.0) - min(before, 1.0))
    return change


@inner
def _swap(
    traffic: BlockTraffic, vacant: FreeServers, state: SearchState, block: int, server: int
) -> float:
    """Put `block` on `server`, and what was there in its place. Returns the change in cost."""
    other, home, change = state.block_at[server], state.server_of[block], 0.0
    for turn in range(2):
        sign = 2.0 * turn - 1
        for nth in range(1 + (other >= 0)):
            moved = other if nth else block
            change += _occupy(traffic, vacant, state, moved, sign)
            for index in range(traffic.first_flow[moved], traffic.first_flow[moved + 1]):
                flow = traffic.touching[index]
                a, b = traffic.src[flow], traffic.dst[flow]
                if not nth or (traffic.block_of_end[a] != block != traffic.block_of_end[b]):
                    change += _send(traffic, vacant, state, flow, sign)
        state.server_of[block], state.block_at[server], state.block_at[home] = server, block, other
        if other >= 0:
            state.server_of[other] = home
    return change


@inner
def _draw_server(traffic: BlockTraffic, vacant: FreeServers, state: SearchState, block: int) -> int:
    """Mostly one close to a block that this one talks to."""
    servers, flows = len(state.block_at), traffic.first_flow[block + 1] - traffic.first_flow[block]
    how = uniform(state.rng)
    if how < 0.1 or not flows:
        return int(uniform(state.rng) * servers)
    if how < 0.25:
        return int(state.server_of[int(uniform(state.rng) * len(state.server_of))])
    flow = traffic.touching[traffic.first_flow[block] + int(uniform(state.rng) * flows)]
    peer = traffic.block_of_end[traffic.src[flow]] + traffic.block_of_end[traffic.dst[flow]] - block
    return int(state.server_of[peer] + math.floor(uniform(state.rng) * 13) - 6) % servers


@kernel
def anneal(
    traffic: BlockTraffic,
    vacant: FreeServers,
    state: SearchState,
    moves: int,
    temperature: float,
    best: Ints,
) -> float:
    """Lay the job out as `state` has it, and improve on that. Returns the cost of `best`."""
    cost, blocks = 0.0, len(state.server_of)
    for block in range(blocks):
        cost += _occupy(traffic, vacant, state, block, 1.0)
    for flow in range(len(traffic.src)):
        cost += _send(traffic, vacant, state, flow, 1.0)
    least = cost
    for move in range(moves):
        block = int(uniform(state.rng) * blocks)
        home, server = state.server_of[block], _draw_server(traffic, vacant, state, block)
        other = state.block_at[server]
        if server == home or not vacant.fits[state.kind[block], server]:
            continue
        if other >= 0 and not vacant.fits[state.kind[other], home]:
            continue
        allowed = -temperature * 0.02 ** (move / moves) * math.log(uniform(state.rng))
        for undoing in range(2):
            change = _swap(traffic, vacant, state, block, home if undoing else server)
            cost += change
            if change <= allowed:
                break
        if cost < least - 1e-9:
            least = cost
            for each in range(blocks):
                best[each] = state.server_of[each]
    return least

"""The compiled search: swap blocks of ranks between servers, or move them to free ones."""

import math
from typing import NamedTuple

from hocket.routing.kernels import Flags, Floats, Ints, RngState, inner, kernel, uniform


class Sending(NamedTuple):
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


class Floor(NamedTuple):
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


class Board(NamedTuple):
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
def _cost(sending: Sending, floor: Floor, pattern: int, cut: int, load: float) -> float:
    own, others = sending.sensitivity[pattern], floor.others[cut]
    alone = _delay(load)
    met = own * floor.others_duty[cut] + sending.duty[pattern] * floor.others_sensitivity[cut]
    shared = _delay(load + others) - max(alone, _delay(others))
    return float(own * (alone + HEADROOM_PRICE * load) + met * shared)


@inner
def _send(sending: Sending, floor: Floor, board: Board, flow: int, sign: float) -> float:
    a, b = sending.src[flow], sending.dst[flow]
    from_block, to_block = sending.block_of_end[a], sending.block_of_end[b]
    a += floor.first_host[board.server_of[from_block]] - sending.first_end[from_block]
    b += floor.first_host[board.server_of[to_block]] - sending.first_end[to_block]
    pattern, change = sending.pattern[flow], 0.0
    for level in range(floor.parts.shape[1]):
        if floor.parts[a, level] == floor.parts[b, level]:
            break
        for cut in (2 * floor.parts[a, level], 2 * floor.parts[b, level] + 1):
            before = board.load[cut, pattern]
            after = before + sign * sending.bytes_per_s[flow] / floor.capacity[cut]
            board.load[cut, pattern] = after
            change += _cost(sending, floor, pattern, cut, after)
            change -= _cost(sending, floor, pattern, cut, before)
    return change


@inner
def _occupy(sending: Sending, floor: Floor, board: Board, block: int, sign: float) -> float:
    change, host = 0.0, floor.first_host[board.server_of[block]] - sending.first_end[block]
    for end in range(sending.first_end[block], sending.first_end[block + 1]):
        for level in range(floor.parts.shape[1]):
            part = floor.parts[host + end, level]
            before = board.taken[part]
            after = board.taken[part] = before + sign * board.ranks_of_end[end]
            free = floor.free[part]
            change += floor.worth[part] * ((free - before) ** 2 - (free - after) ** 2)
            change += floor.spread_price * (min(after, 1.0) - min(before, 1.0))
    return change


@inner
def _swap(sending: Sending, floor: Floor, board: Board, block: int, server: int) -> float:
    """Put `block` on `server`, and what was there in its place. Returns the change in cost."""
    other, home, change = board.block_at[server], board.server_of[block], 0.0
    for turn in range(2):
        sign = 2.0 * turn - 1
        for nth in range(1 + (other >= 0)):
            moved = other if nth else block
            change += _occupy(sending, floor, board, moved, sign)
            for index in range(sending.first_flow[moved], sending.first_flow[moved + 1]):
                flow = sending.touching[index]
                a, b = sending.src[flow], sending.dst[flow]
                if not nth or (sending.block_of_end[a] != block != sending.block_of_end[b]):
                    change += _send(sending, floor, board, flow, sign)
        board.server_of[block], board.block_at[server], board.block_at[home] = server, block, other
        if other >= 0:
            board.server_of[other] = home
    return change


@inner
def _draw_server(sending: Sending, floor: Floor, board: Board, block: int) -> int:
    """Mostly one close to a block that this one talks to."""
    servers, flows = len(board.block_at), sending.first_flow[block + 1] - sending.first_flow[block]
    how = uniform(board.rng)
    if how < 0.1 or not flows:
        return int(uniform(board.rng) * servers)
    if how < 0.25:
        return int(board.server_of[int(uniform(board.rng) * len(board.server_of))])
    flow = sending.touching[sending.first_flow[block] + int(uniform(board.rng) * flows)]
    peer = sending.block_of_end[sending.src[flow]] + sending.block_of_end[sending.dst[flow]] - block
    return int(board.server_of[peer] + math.floor(uniform(board.rng) * 13) - 6) % servers


@kernel
def anneal(
    sending: Sending, floor: Floor, board: Board, moves: int, heat: float, best: Ints
) -> float:
    """Lay the job out as the board has it, and improve on that. Returns the cost of `best`."""
    cost, blocks = 0.0, len(board.server_of)
    for block in range(blocks):
        cost += _occupy(sending, floor, board, block, 1.0)
    for flow in range(len(sending.src)):
        cost += _send(sending, floor, board, flow, 1.0)
    least = cost
    for move in range(moves):
        block = int(uniform(board.rng) * blocks)
        home, server = board.server_of[block], _draw_server(sending, floor, board, block)
        other = board.block_at[server]
        if server == home or not floor.fits[board.kind[block], server]:
            continue
        if other >= 0 and not floor.fits[board.kind[other], home]:
            continue
        allowed = -heat * 0.02 ** (move / moves) * math.log(uniform(board.rng))
        for undoing in range(2):
            change = _swap(sending, floor, board, block, home if undoing else server)
            cost += change
            if change <= allowed:
                break
        if cost < least - 1e-9:
            least = cost
            for each in range(blocks):
                best[each] = board.server_of[each]
    return least

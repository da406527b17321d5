"""The dynamic programme: the cheapest sizes, slot by slot, that finish one job by its deadline."""

import math

import numpy as np

from hocket.planning.scheduling.bookings import Booking, Calendar, Reservation
from hocket.planning.scheduling.jobs import TOLERANCE_S, Progress
from hocket.routing.kernels import Floats, Ints, inner, kernel

_SLOTS = 64
_EVEN_SLOTS = 16
_LEVELS = 16
"""States whose progress is within one part in this many are merged."""
_FASTEST = _LEVELS + 1
"""A further state for each size keeps the most progress, so merging never loses feasibility."""
_COST, _DONE, _PARENT = range(3)
"""The fields of a state. One that has not been reached has a negative cost."""
_SLACK_S = TOLERANCE_S / 10


def cheapest_reservation(
    job: Progress, calendar: Calendar, band_starts_s: Floats, table: Floats, rescale_s: float
) -> Reservation | None:
    """The cheapest bookings by `table`, one of those in `Prices`, or None if none is in time."""
    now, sizes = calendar.now, job.request.sizes
    if job.due <= now or not sizes or not job.steps_left:
        return None
    rows = np.array([calendar.row_of[size.gpu_type] for size in sizes])
    gpus = np.array([size.gpus for size in sizes])
    edges, costs = np.empty(_SLOTS + 1), np.zeros((_SLOTS, len(sizes)))
    bands = now + band_starts_s
    slots = _price_slots(
        calendar.times, calendar.free, bands, table, rows, gpus, job.due, edges, costs
    )

    # Progress is a fraction of the steps left, and the last choice of a slot is to wait.
    speeds = np.array([size.steps_per_s for size in sizes] + [0.0]) / job.steps_left
    held = sizes.index(job.size) if job.size in sizes else len(sizes)
    owed_s = job.pause_s(job.size, now, rescale_s) if job.size else 0.0
    states, choices = (
        np.full((slots + 1, len(speeds), _FASTEST + 1, 3), -1.0),
        np.empty(slots, np.int64),
    )
    fresh = job.starts_free
    last, finish = _search(edges, costs, speeds, held, owed_s, fresh, rescale_s, states, choices)
    if last < 0:
        return None
    times, chosen = [*edges[: last + 1].tolist(), finish], choices[: last + 1].tolist()
    starts = [slot for slot in range(last + 1) if not slot or chosen[slot] != chosen[slot - 1]]
    return tuple(
        Booking(times[start], times[end], sizes[chosen[start]])
        for start, end in zip(starts, [*starts[1:], last + 1], strict=True)
        if chosen[start] < len(sizes)
    )


def cost_of(
    reservation: Reservation, calendar: Calendar, band_starts_s: Floats, table: Floats
) -> float:
    """The price of a reservation, which must have room and not be booked yet."""
    bands, total = calendar.now + band_starts_s, 0.0
    for start, end, size in reservation:
        row = calendar.row_of[size.gpu_type]
        total += _bill(calendar.times, calendar.free[row], bands, table[row], start, end, size.gpus)
    return total


@kernel
def _bill(
    times: Floats, free: Ints, bands: Floats, table: Floats, start: float, end: float, gpus: int
) -> float:
    total, band = 0.0, 0
    for at in range(len(times)):
        if times[at] >= end:
            break
        while band + 1 < len(bands) and bands[band + 1] <= times[at]:
            band += 1
        length = (min(times[at + 1], end) if at + 1 < len(times) else end) - max(times[at], start)
        if length > 0:
            total += length * (table[band, free[at]] - table[band, free[at] - gpus])
    return total


@kernel
def _price_slots(
    times: Floats,
    free: Ints,
    bands: Floats,
    table: Floats,
    rows: Ints,
    gpus: Ints,
    deadline: float,
    edges: Floats,
    costs: Floats,
) -> int:
    """Join the calendar's intervals into slots, and price each size in each; -1 if it has no room.

    A slot ends where the sizes that fit change, as long as slots are left for the time to come.
    """
    now, slot, band = times[0], 0, 0
    edges[0] = now
    even_s = (deadline - now) / _EVEN_SLOTS
    for at in range(len(times)):
        while band + 1 < len(bands) and bands[band + 1] <= times[at]:
            band += 1
        end = min(times[at + 1], deadline) if at + 1 < len(times) else deadline
        changes = False
        for size in range(len(rows)):
            row, room = rows[size], free[rows[size], at]
            if room < gpus[size]:
                costs[slot, size] = -1.0
            elif costs[slot, size] >= 0:
                price = table[row, band, room] - table[row, band, room - gpus[size]]
                costs[slot, size] += max(price, 0.0) * (end - times[at])
            if end < deadline and (room < gpus[size]) != (free[row, at + 1] < gpus[size]):
                changes = True
        if end == deadline:
            break
        slots_left = _SLOTS - 2 - slot - (deadline - end) / even_s
        if end - edges[slot] >= even_s or (changes and slots_left > 1):
            slot += 1
            edges[slot] = end
    edges[slot + 1] = deadline
    return slot + 1


@inner
def _better(cost: float, done: float, other_cost: float, other_done: float, level: int) -> bool:
    if other_cost < 0:
        return True
    if level in (0, _FASTEST):
        return done > other_done or (done == other_done and cost < other_cost)
    return cost * other_done < other_cost * done


@inner
def _offer(states: Floats, slot: int, size: int, cost: float, done: float, parent: int) -> None:
    for level in (min(max(math.ceil(done * _LEVELS), 0), _LEVELS), _FASTEST):
        if _better(
            cost, done, states[slot, size, level, _COST], states[slot, size, level, _DONE], level
        ):
            states[slot, size, level, _COST] = cost
            states[slot, size, level, _DONE] = done
            states[slot, size, level, _PARENT] = parent


@inner
def _leader(states: Floats, slot: int, level: int) -> int:
    """The best state to change size from, or -1."""
    leader, leader_cost, leader_done = -1, -1.0, 0.0
    for size in range(states.shape[1]):
        cost, done = states[slot, size, level, _COST], states[slot, size, level, _DONE]
        if cost >= 0 and _better(cost, done, leader_cost, leader_done, level):
            leader, leader_cost, leader_done = size, cost, done
    return leader


@kernel
def _search(
    edges: Floats,
    costs: Floats,
    speeds: Floats,
    held: int,
    owed_s: float,
    fresh: bool,
    rescale_s: float,
    states: Floats,
    choices: Ints,
) -> tuple[int, float]:
    """Fill `choices`, and return the last slot used and the finishing time.

    A state is (slot, size, level of progress), and keeps its exact progress. A rescale is charged
    whole when it begins, which errs on the safe side where another cuts it short.
    """
    slots, wait, levels, top_speed = len(choices), len(speeds) - 1, _FASTEST + 1, 0.0
    for size in range(wait):
        top_speed = max(top_speed, speeds[size])
    _offer(states, 0, held, 0.0, -owed_s * speeds[held], 0)
    best_cost, best_slot, best_size, best_parent, finish = math.inf, -1, 0, 0, 0.0
    for slot in range(slots):
        length = edges[slot + 1] - edges[slot]
        hopeless = 1 - top_speed * (edges[slots] - edges[slot + 1] + _SLACK_S)
        for level in range(levels):
            leader = _leader(states, slot, level)
            for size in range(len(speeds) if leader >= 0 else 0):
                price = costs[slot, size] if size < wait else 0.0
                for source in (size, leader):
                    cost = states[slot, source, level, _COST]
                    done = states[slot, source, level, _DONE]
                    if price < 0 or cost < 0 or cost >= best_cost:
                        continue
                    if source != size and not (fresh and source == wait and done == 0):
                        done -= rescale_s * speeds[size]
                    parent = source * levels + level
                    if done + (length + _SLACK_S) * speeds[size] >= 1:
                        used_s = min((1 - done) / speeds[size], length)
                        if cost + price * used_s / length < best_cost:
                            best_cost, finish = cost + price * used_s / length, edges[slot] + used_s
                            best_slot, best_size, best_parent = slot, size, parent
                    elif done + length * speeds[size] >= hopeless:
                        _offer(
                            states,
                            slot + 1,
                            size,
                            cost + price,
                            done + length * speeds[size],
                            parent,
                        )
    if best_slot >= 0:
        finish = min(finish, edges[best_slot + 1])
    for slot in range(best_slot, -1, -1):
        choices[slot] = best_size
        best_size, level = divmod(best_parent, levels)
        best_parent = int(states[slot, best_size, level, _PARENT])
    return best_slot, finish

"""A calendar as the kernels see it, with the prices that one job would pay."""

from typing import NamedTuple

import numpy as np

from hocket.planning.scheduling.bookings import Calendar
from hocket.planning.scheduling.queue import END, GPUS, ROW, START
from hocket.routing.kernels import Floats, Ints, as_bool, bulky, inner, kernel


class Timeline(NamedTuple):
    """A calendar of `length[0]` intervals, with space for more, and its prices for one job."""

    length: Ints
    times: Floats
    free: Ints
    price: Floats
    paid: Floats
    """What one GPU costs from now to each time."""


def timeline_of(calendar: Calendar, plan: Floats, further_edges: int = 0) -> Timeline:
    """The calendar with the plan booked too."""
    rows, length = calendar.free.shape
    shape = rows, length + 2 * plan.shape[0] * plan.shape[1] + further_edges
    times, free = np.empty(shape[1]), np.empty(shape, np.int64)
    times[:length], free[:, :length] = calendar.times, calendar.free
    line = Timeline(np.array([length]), times, free, np.empty(shape), np.empty(shape))
    _book_all(line, plan)
    return line


@inner
def interval_at(line: Timeline, time: float) -> int:
    low, high = 0, line.length[0] - 1
    while low < high:
        middle = (low + high + 1) // 2
        if line.times[middle] <= time:
            low = middle
        else:
            high = middle - 1
    return low


@bulky
def _cut(line: Timeline, time: float) -> int:
    """The interval that begins at `time`, or the first if that is past."""
    at = interval_at(line, time)
    if line.times[at] >= time:
        return at
    for row in range(len(line.free)):
        for later in range(line.length[0], at, -1):
            line.free[row, later] = line.free[row, later - 1]
    for later in range(line.length[0], at + 1, -1):
        line.times[later] = line.times[later - 1]
    line.times[at + 1] = time
    line.length[0] += 1
    return at + 1


@bulky
def book(line: Timeline, run: Floats, cancel: bool) -> None:
    for at in range(len(run)):
        if run[at, GPUS]:
            row, gpus = int(run[at, ROW]), int(run[at, GPUS])
            first = _cut(line, run[at, START])
            for interval in range(first, _cut(line, run[at, END])):
                line.free[row, interval] += gpus if cancel else -gpus


@kernel
def _book_all(line: Timeline, plan: Floats) -> None:
    for job in range(len(plan)):
        book(line, plan[job], as_bool(False))


@bulky
def set_prices(
    line: Timeline, prices: Floats, crowding: float, totals: Ints, bands: Floats, until: float
) -> None:
    """Price the intervals up to `until`. A GPU is dearer by `crowding` where its type is full."""
    for row in range(len(prices)):
        band, paid, slope = 0, 0.0, crowding / max(totals[row], 1)
        for at in range(interval_at(line, until) + 1):
            while band + 1 < prices.shape[1] and bands[band + 1] <= line.times[at]:
                band += 1
            if at:
                paid += line.price[row, at - 1] * (line.times[at] - line.times[at - 1])
            line.price[row, at] = prices[row, band] * (1 + crowding - slope * line.free[row, at])
            line.paid[row, at] = paid


@bulky
def paid_until(line: Timeline, row: int, time: float) -> float:
    """What one GPU costs from now to a time that has been priced."""
    at = interval_at(line, time)
    return float(line.paid[row, at] + line.price[row, at] * max(time - line.times[at], 0.0))

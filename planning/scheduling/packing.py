"""Booking jobs in turn, each on the cheapest run that the others leave room for."""

import math
from typing import NamedTuple

import numpy as np

from hocket.planning.scheduling.bookings import Calendar
from hocket.planning.scheduling.forecast import Forecast
from hocket.planning.scheduling.queue import END, GPUS, ROW, START, Queue
from hocket.planning.scheduling.runs import MOST_WINDOWS, find_run
from hocket.planning.scheduling.timeline import (
    Timeline,
    book,
    interval_at,
    paid_until,
    set_prices,
    timeline_of,
)
from hocket.routing.kernels import Flags, Floats, Ints, as_bool, kernel


class Tariff(NamedTuple):
    prices: Floats
    """What a GPU-second costs, by [type, band]."""
    crowding: float = 0.0
    """How much dearer it is where a type is full, which spreads the load."""
    least_saving: float = 0.0
    """The part of its cost that a running job must save to be moved."""


class Packer:
    """Changes plans for a queue, around the reservations that a calendar already holds."""

    def __init__(self, queue: Queue, required: Flags, calendar: Calendar, forecast: Forecast):
        self.queue, self.required, self.calendar, self.forecast = (
            queue,
            required,
            calendar,
            forecast,
        )
        self._bands = queue.now + forecast.band_starts_s
        self._windows = np.empty((np.diff(queue.first).max() * MOST_WINDOWS, 3), np.int64)

    def pack(self, plan: Floats, order: Ints, tariff: Tariff) -> int | None:
        """Book or move the jobs in `order`. Returns the first required one that has no room."""
        line = timeline_of(self.calendar, plan, 4 * len(order))
        scratch, totals = (line, self._windows, np.empty((2, 4))), self.forecast.totals
        stuck = _pack(self.queue, plan, order, self.required, tariff, totals, self._bands, *scratch)
        return stuck if stuck >= 0 else None

    def bills(self, plan: Floats, prices: Floats) -> Floats:
        """What each job's bookings cost at prices by [type, band]."""
        bands = self._bands[: prices.shape[1]]
        starts, ends = plan[..., START, None], plan[..., END, None]
        seconds = np.minimum(ends, np.append(bands[1:], math.inf)) - np.maximum(starts, bands)
        rates = prices[plan[..., ROW].astype(int)] * plan[..., GPUS, None]
        return np.asarray((np.maximum(seconds, 0) * rates).sum(axis=(1, 2)))

    def displacements(self, plan: Floats) -> Floats:
        """What each job's GPUs would be worth to the jobs to come, with all the others booked."""
        line, given_up = timeline_of(self.calendar, plan), np.zeros(len(plan))
        _add_displacements(plan, self.forecast.worth, self._bands, line, given_up)
        return given_up

    def calendar_with(self, plan: Floats) -> Calendar:
        line, calendar = timeline_of(self.calendar, plan), self.calendar.copy()
        calendar.times, calendar.free = line.times[: line.length[0]], line.free[:, : line.length[0]]
        return calendar


@kernel
def _add_displacements(
    plan: Floats, worth: Floats, bands: Floats, line: Timeline, given_up: Floats
) -> None:
    for job, at in np.ndindex(plan.shape[0], plan.shape[1]):
        booking, band = plan[job, at], 0
        row, gpus = int(booking[ROW]), int(booking[GPUS])
        first, last = interval_at(line, booking[START]), interval_at(line, booking[END])
        for interval in range(first, last):
            while band + 1 < len(bands) and bands[band + 1] <= line.times[interval]:
                band += 1
            free = line.free[row, interval]
            seconds = line.times[interval + 1] - line.times[interval]
            given_up[job] += seconds * (worth[row, band, free + gpus] - worth[row, band, free])


@kernel
def _pack(
    queue: Queue,
    plan: Floats,
    order: Ints,
    required: Flags,
    tariff: Tariff,
    totals: Ints,
    bands: Floats,
    line: Timeline,
    windows: Ints,
    run: Floats,
) -> int:
    for job in order:
        old, due = plan[job], queue.due[job]
        book(line, old, as_bool(True))
        set_prices(line, tariff.prices, tariff.crowding, totals, bands, due)
        most = 0.0 if old[0, GPUS] else math.inf
        for at in range(len(old)):
            row, start, end = int(old[at, ROW]), min(old[at, START], due), min(old[at, END], due)
            most += old[at, GPUS] * (paid_until(line, row, end) - paid_until(line, row, start))
        if queue.held[job] >= 0:
            most *= 1 - tariff.least_saving
        if find_run(queue, job, line, most, windows, run):
            for at, field in np.ndindex(old.shape):
                old[at, field] = run[at, field] if at < len(run) else 0.0
        elif required[job] and not old[0, GPUS]:
            return int(job)
        book(line, old, as_bool(False))
    return -1

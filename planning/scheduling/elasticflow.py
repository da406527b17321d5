"""A baseline in the style of ElasticFlow (ASPLOS 2023): admit whatever fits.

At every event, jobs take their minimum satisfactory shares in deadline order, by progressive
filling from the deadline backwards, and idle GPUs go where they waste least. Beyond the paper, it
books its rescales, so it keeps every promise, it gives each job the GPU type on which it needs the
least GPU time, and its refused jobs stand by too.
"""

import math
from bisect import bisect_left
from dataclasses import replace

import numpy as np

from hocket.planning.scheduling.backfill import Backfill
from hocket.planning.scheduling.bookings import Booking, Calendar, Reservation, next_change, size_at
from hocket.planning.scheduling.jobs import Capacity, Progress, Request, Size, fitting, unstarted


class ElasticFlow:
    def __init__(self, capacity: Capacity, rescale_s: float) -> None:
        self._capacity, self._rescale_s = capacity, rescale_s
        self._jobs: dict[str, Progress] = {}
        self._reservations: dict[str, Reservation] = {}
        self._now = -math.inf

    def submit(self, request: Request, now: float, standby: bool = False) -> bool:
        self._advance(now)
        job, shares = unstarted(request, self._capacity), {}
        if request.deadline is not None:
            promised = [self._jobs[name] for name in self._reservations]
            shares = self._shares([*promised, job], {}) or self._shares([job], self._reservations)
            self._reservations = shares or self._reservations
        if shares or standby or request.deadline is None:
            self._jobs[request.name] = job
        return bool(shares)

    def finish(self, name: str, now: float) -> None:
        self._jobs.pop(name, None)
        self._reservations.pop(name, None)

    def next_change(self) -> float:
        return next_change(self._reservations.values(), self._now)

    def allocate(self, now: float) -> dict[str, Size]:
        self._advance(now)
        promised = [self._jobs[name] for name in self._reservations]
        self._reservations = self._shares(promised, {}) or self._reservations
        self._speed_up(self._calendar(self._reservations))
        backfill = Backfill(self._capacity, now, self._rescale_s)
        for name, reservation in self._reservations.items():
            if size := size_at(reservation, now):
                backfill.give(self._jobs[name], size)
        backfill.fill_idle([j for name, j in self._jobs.items() if name not in self._reservations])
        for name, job in self._jobs.items():
            job.switch(backfill.given.get(name), now, self._rescale_s)
        return backfill.given

    def _advance(self, now: float) -> None:
        self._now = now
        for job in self._jobs.values():
            job.advance(now)

    def _calendar(self, reservations: dict[str, Reservation]) -> Calendar:
        return Calendar(self._capacity, self._now, reservations.values())

    def _shares(self, jobs: list[Progress], kept: dict[str, Reservation]) -> dict[str, Reservation]:
        """Each job's minimum satisfactory share, or nothing at all if some job has none."""
        calendar, shares = self._calendar(kept), dict(kept)
        for job in sorted(jobs, key=lambda job: job.due):
            least: dict[str, Reservation] = {}
            for cap in job.request.sizes:
                if cap.gpu_type not in least and (filled := self._fill(job, cap, calendar)):
                    least[cap.gpu_type] = self._fill_late(job, cap, calendar) or filled
            if not least:
                return {}
            shares[job.request.name] = min(least.values(), key=self._gpu_seconds)
            calendar.book(shares[job.request.name])
        return shares

    def _fill_late(self, job: Progress, cap: Size, calendar: Calendar) -> Reservation:
        """Fill up to `cap` only from as late as will do, which leaves room for urgent jobs."""
        intervals = range(int(calendar.times.searchsorted(job.due)))
        too_late = bisect_left(
            intervals, True, key=lambda at: not self._fill(job, cap, calendar, at)
        )
        return self._fill(job, cap, calendar, max(too_late - 1, 0))

    def _fill(self, job: Progress, cap: Size, calendar: Calendar, first: int = 0) -> Reservation:
        """Take all that is free at each moment, up to `cap`, or nothing if that is too late.

        Before the calendar's interval number `first`, the job takes less than `cap`.
        """
        if self._now + job.steps_left / cap.steps_per_s > job.due:
            return ()
        sizes = [s for s in job.request.sizes if s.gpu_type == cap.gpu_type and s.gpus <= cap.gpus]
        free = calendar.free[calendar.row_of[cap.gpu_type]]
        largest = np.searchsorted([size.gpus for size in sizes], free, "right") - 1
        largest[:first] = np.minimum(largest[:first], len(sizes) - 2)
        changes = [0, *(np.flatnonzero(largest[1:] != largest[:-1]) + 1).tolist()]
        times = [*calendar.times[changes].tolist(), math.inf]
        trial, bookings = replace(job), []
        for start, end, index in zip(times, times[1:], largest[changes].tolist(), strict=False):
            if start >= job.due:
                break
            trial.switch(sizes[index] if index >= 0 else None, start, self._rescale_s)
            if trial.size:
                finish = trial.finish_on(trial.size, start, self._rescale_s)
                bookings.append(Booking(start, min(end, finish), trial.size))
                if finish <= min(end, job.due):
                    return tuple(bookings)
        return ()

    def _gpu_seconds(self, reservation: Reservation) -> float:
        return sum(
            size.gpus * max(end - max(start, self._now), 0) for start, end, size in reservation
        )

    def _speed_up(self, calendar: Calendar) -> None:
        """A round offers each job its next size, and the least wasteful go first."""
        growing = list(self._reservations)
        while growing and calendar.free[:, 0].any():
            idle = dict(zip(self._capacity, calendar.free[:, 0].tolist(), strict=True))
            offers = sorted(offer for name in growing if (offer := self._next_size(name, idle)))
            growing = []
            for _, name, cap in offers:
                old = self._reservations[name]
                calendar.cancel(old)
                if cap.gpus <= calendar.free[calendar.row_of[cap.gpu_type], 0]:
                    new = self._fill(self._jobs[name], cap, calendar)
                    if new and new[-1].end < old[-1].end:
                        self._reservations[name] = new
                        growing.append(name)
                calendar.book(self._reservations[name])

    def _next_size(self, name: str, idle: dict[str, int]) -> tuple[float, str, Size] | None:
        held = size_at(self._reservations[name], self._now)
        reach = idle | {held.gpu_type: idle[held.gpu_type] + held.gpus} if held else idle
        usual = held.gpus / held.steps_per_s if held else math.inf
        offers = [
            (size.gpus / size.steps_per_s / usual, size.gpus / size.steps_per_s, size)
            for size in fitting(self._jobs[name].request.sizes, reach)
            if not held or size.steps_per_s > held.steps_per_s
        ]
        return (min(offers)[0], name, min(offers)[2]) if offers else None

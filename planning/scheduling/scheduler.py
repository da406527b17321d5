"""The online scheduler. It reads no clock: every call is told the time."""

import math
from collections.abc import Collection, Mapping
from copy import copy
from dataclasses import replace

from hocket.formats.errors import InputError
from hocket.planning.scheduling.backfill import Backfill
from hocket.planning.scheduling.bookings import Booking, Calendar, Reservation, next_change, size_at
from hocket.planning.scheduling.jobs import (
    RESCALE_S,
    Capacity,
    Progress,
    Request,
    Revision,
    Size,
    fitting,
    unstarted,
)
from hocket.planning.scheduling.prices import (
    REMEMBERED_ARRIVALS,
    Arrival,
    Prices,
    arrival_of,
    prices_from,
)
from hocket.planning.scheduling.tentative import MOST_MOVED, TentativeSchedule

_OFFER_PRECISION = 0.01
_LATEST_OFFER_S = 1e10
_OFFER_REPACKINGS = 2
_MOST_RETRIED = 2
_LATE_CALL_S = 1.0
_LEAST_GAIN = 0.1
_PROMISE_WORTH = {False: 1.0, True: 0.25}
"""What a promise may cost, in deadlines. It is less for a job that would otherwise stand by,
since that would probably meet its own deadline anyway."""


class Scheduler:
    """Tell it what happened, then call `allocate`; call that again by `next_change`.

    A job is promised its deadline for as long as it has a reservation. One that is admitted loses
    that only to lost GPUs or to running slower than its sizes say, and then stands by.
    """

    def __init__(self, capacity: Capacity, rescale_s: float = RESCALE_S) -> None:
        self.capacity = dict(sorted(capacity.items()))
        self.rescale_s = rescale_s
        self.now = -math.inf
        self.jobs: dict[str, Progress] = {}
        self.reservations: dict[str, Reservation] = {}
        """The promised jobs' reservations. Those reviewed longest ago come first."""
        self.arrivals: list[Arrival] = []
        self.review_due = False
        self._prices: Prices | None = None

    def submit(self, request: Request, now: float, standby: bool = False) -> bool:
        """Whether the job is promised its deadline.

        A best-effort job is kept without a promise. So is a refused job that is on `standby`: it
        runs on spare GPUs, and may be promised its deadline later.
        """
        if request.name in self.jobs:
            raise InputError(f"another job is named {request.name!r}")
        self._advance(now)
        job, schedule = unstarted(request, self.capacity), None
        if request.deadline is not None:
            self._remember(job.request)
            if schedule := self._tentative().admit(
                job, self.jobs.values(), _PROMISE_WORTH[standby]
            ):
                self.reservations = schedule.reservations
        if schedule or standby or request.deadline is None:
            self.jobs[request.name], self.review_due = job, True
        return schedule is not None

    def earliest_deadline(
        self, request: Request, now: float, standby: bool = False
    ) -> float | None:
        """The earliest deadline found that `submit` accepts now, for a job that it just refused.

        It is None if there is none, as when no size of the job fits the cluster.
        """
        self._advance(now)
        request, now, schedule = (
            unstarted(request, self.capacity).request,
            self.now,
            self._tentative(),
        )
        if not (sizes := fitting(request.sizes, self.capacity)):
            return None

        def accepted(within_s: float, others: Collection[Progress] = ()) -> bool:
            job = Progress(replace(request, deadline=now + within_s), request.steps)
            return schedule.admit(job, others, _PROMISE_WORTH[standby]) is not None

        fastest_s = request.steps / max(size.steps_per_s for size in sizes)
        least_s = low_s = high_s = max(fastest_s, (request.deadline or now) - now, 1e-3)
        while not accepted(high_s):
            low_s, high_s = high_s, 2 * high_s
            if high_s > _LATEST_OFFER_S:
                return None
        while high_s > low_s * (1 + _OFFER_PRECISION):
            middle_s = math.sqrt(low_s) * math.sqrt(high_s)
            low_s, high_s = (low_s, middle_s) if accepted(middle_s) else (middle_s, high_s)
        # Moving other jobs may do better still, but each try is dear.
        for _ in range(_OFFER_REPACKINGS if high_s > least_s else 0):
            middle_s = math.sqrt(least_s) * math.sqrt(high_s)
            found = accepted(middle_s, self.jobs.values())
            least_s, high_s = (least_s, middle_s) if found else (middle_s, high_s)
        return now + high_s

    def finish(self, name: str, now: float) -> None:
        self._advance(now)
        self.reservations.pop(name, None)
        self.review_due |= self.jobs.pop(name, None) is not None

    def report(self, name: str, steps_done: float, now: float) -> None:
        """Correct the estimate of a job's progress."""
        self._advance(now)
        job = self.jobs[name]
        expected, job.steps_left = job.steps_left, max(job.request.steps - steps_done, 0.0)
        if job.steps_left > expected:
            self._rebook([name])

    def resize(
        self,
        capacity: Capacity,
        now: float,
        interrupted: Collection[str] = (),
        revised: Mapping[str, Revision] | None = None,
    ) -> None:
        """GPUs came or went. The `interrupted` jobs lost theirs, and must start again.

        The `revised` jobs run on with no pause, but at other rates or under other type names.
        """
        self._advance(now)
        stale = [name for name, new in (revised or {}).items() if not self._revise(name, new)]
        needed = {size.gpu_type: 0 for job in self.jobs.values() for size in job.request.sizes}
        self.capacity = dict(sorted((needed | dict(capacity)).items()))
        self._prices, self.review_due = None, True
        for name in interrupted:
            self.jobs[name].switch(None, self.now, self.rescale_s)
        self._rebook({*interrupted, *stale})

    def allocate(self, now: float) -> dict[str, Size]:
        """What each job is to run on from now. Those left out wait."""
        self._advance(now)
        now = self.now
        if self.review_due:
            self._review()
        backfill = Backfill(self.capacity, now, self.rescale_s)
        for name, reservation in self.reservations.items():
            if size := size_at(reservation, now):
                backfill.give(self.jobs[name], size)
        backfill.fill_idle(self._unpromised())
        self._speed_up(backfill)
        for name, job in self.jobs.items():
            job.switch(backfill.given.get(name), now, self.rescale_s)
        return backfill.given

    def shift(self, seconds: float) -> None:
        """Move every time that it holds, because the clock that it is told has been stepped."""
        self.now += seconds
        for job in self.jobs.values():
            if job.request.deadline is not None:
                job.request = replace(job.request, deadline=job.request.deadline + seconds)
            if job.working_from is not None:
                job.working_from += seconds
        self.reservations = {
            name: tuple(Booking(start + seconds, end + seconds, size) for start, end, size in old)
            for name, old in self.reservations.items()
        }
        self.arrivals = [each._replace(time=each.time + seconds) for each in self.arrivals]

    def next_change(self) -> float:
        return next_change(self.reservations.values(), self.now)

    def peak_use(self) -> dict[str, int]:
        """The most GPUs of each type that are in use now, or booked for any one time to come."""
        running = (job.size for job in self.jobs.values() if job.size)
        in_use = dict.fromkeys(self.capacity, 0)
        for size in running:
            in_use[size.gpu_type] += size.gpus
        free = Calendar(self.capacity, self.now, self.reservations.values()).free
        return {
            gpu_type: max(in_use[gpu_type], total - int(row.min()))
            for (gpu_type, total), row in zip(self.capacity.items(), free, strict=True)
        }

    def copy(self) -> "Scheduler":
        twin = copy(self)
        twin.jobs = {name: copy(job) for name, job in self.jobs.items()}
        twin.reservations = dict(self.reservations)
        return twin

    def _unpromised(self) -> list[Progress]:
        return [job for name, job in self.jobs.items() if name not in self.reservations]

    def _advance(self, now: float) -> None:
        if now <= self.now:
            return
        before, self.now = self.now, now
        for job in self.jobs.values():
            job.advance(now)
        # After an outage, some jobs have not been moved when their reservations said.
        if next_change(self.reservations.values(), before) < now - _LATE_CALL_S:
            self._rebook(
                {
                    name
                    for name, reservation in self.reservations.items()
                    if next_change([reservation], before) < now - _LATE_CALL_S
                }
            )
        self.reservations = {
            name: tuple(booking for booking in reservation if booking.end > now)
            for name, reservation in self.reservations.items()
            if reservation[-1].end > now
        }

    def _revise(self, name: str, new: Revision) -> bool:
        """Whether the job's reservation, if it has one, is still enough."""
        job, sizes = self.jobs[name], {size[:2]: size for size in new.sizes}
        has_moved = (job.size and job.size[:2]) != (new.size and new.size[:2])
        job.request, job.size = replace(job.request, sizes=new.sizes), new.size
        old = self.reservations.get(name, ())
        kept = tuple(
            Booking(start, end, sizes[size[:2]])
            for start, end, size in old
            if size[:2] in sizes and sizes[size[:2]].steps_per_s >= size.steps_per_s
        )
        if kept:
            self.reservations[name] = kept
        return len(kept) == len(old) and not has_moved

    def _remember(self, request: Request) -> None:
        """A job that comes back with another deadline is no new demand."""
        if all(arrival.name != request.name for arrival in self.arrivals):
            arrival = arrival_of(request, self.now, self.capacity)
            self.arrivals, self._prices = [*self.arrivals, arrival][-REMEMBERED_ARRIVALS:], None

    def _tentative(self) -> TentativeSchedule:
        self._prices = self._prices or prices_from(self.arrivals, self.capacity, self.rescale_s)
        marks = self.now + self._prices.band_starts_s
        calendar = Calendar(self.capacity, self.now, self.reservations.values(), marks)
        prices = self._prices
        if len(self.reservations) < len(self.jobs):  # Some job can use what the others leave.
            prices = replace(prices, steering=prices.frugal)
        return TentativeSchedule(calendar, dict(self.reservations), prices, self.rescale_s)

    def _review(self) -> None:
        """Let a few jobs answer the new prices, and try for a few more promises."""
        schedule, backfill = self._tentative(), Backfill(self.capacity, self.now, self.rescale_s)
        for job in backfill.nearest_first(self._unpromised())[:_MOST_RETRIED]:
            schedule = schedule.admit(job, self.jobs.values(), _PROMISE_WORTH[True]) or schedule
        for name in list(schedule.reservations)[:MOST_MOVED]:
            schedule.improve(self.jobs[name])
        self.reservations, self.review_due = schedule.reservations, False

    def _speed_up(self, backfill: Backfill) -> None:
        """Book the GPUs that are still idle for the promised jobs that would end sooner on them."""
        calendar = None
        for name, old in self.reservations.items():
            if not backfill.has_idle:
                return
            job, now = self.jobs[name], self.now
            # A gain of less than one rescale would be lost at the next arrival.
            worthwhile = old[-1].end - max(self.rescale_s, _LEAST_GAIN * (old[-1].end - now))
            bookings = [
                Booking(now, end, size)
                for size in fitting(job.request.sizes, backfill.reach(job))
                if now < (end := job.finish_on(size, now, self.rescale_s)) < worthwhile
            ]
            if not bookings:
                continue
            calendar = calendar or Calendar(self.capacity, now, self.reservations.values())
            calendar.cancel(old)
            for booking in sorted(bookings, key=lambda booking: booking.end):
                if calendar.has_room((booking,)):
                    self.reservations[name] = (booking,)
                    backfill.give(job, booking.size)
                    break
            calendar.book(self.reservations[name])

    def _rebook(self, stale: Collection[str]) -> None:
        """Plan afresh for these jobs, and for any that no longer have room."""
        waiting = [self.jobs[name] for name in self.reservations if name in stale]
        self.reservations = {
            name: old for name, old in self.reservations.items() if name not in stale
        }
        schedule = self._tentative()
        if (schedule.calendar.free < 0).any():
            for job in sorted(map(self.jobs.__getitem__, self.reservations), key=lambda j: -j.due):
                old = schedule.remove(job)
                if schedule.calendar.has_room(old):
                    schedule.add(job, old)
                else:
                    waiting.append(job)
        for job in sorted(waiting, key=lambda job: job.due):
            schedule = schedule.admit(job, self.jobs.values(), math.inf) or schedule
        self.reservations = schedule.reservations

"""The online scheduler. It reads no clock: every call is told the time."""

import math
from collections.abc import Collection, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain, islice, zip_longest

from hocket.formats.errors import InputError
from hocket.planning.scheduling.backfill import Backfill
from hocket.planning.scheduling.bookings import Booking, Calendar, Reservation, next_change, size_at
from hocket.planning.scheduling.forecast import (
    REMEMBERED_ARRIVALS,
    Arrival,
    Forecast,
    arrival_of,
    forecast_from,
)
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
from hocket.planning.scheduling.tentative import TentativeSchedule

_OFFER_PRECISION = 0.01
_LATEST_OFFER_S = 1e10
_OFFER_REPACKINGS = 2
_REVIEW_BUDGET = 12_000
"""A review moves at most this many jobs over the number that are planned, which bounds its time."""
_FEWEST_REVIEWED = 16
_LATE_CALL_S = 1.0
_LEAST_GAIN = 0.1
_FEW_ARRIVALS = 16
_FORESIGHT = 0.25
"""The arrivals of some span of time say enough about only this part of that span ahead."""
_MOST_UNFORESEEN_S = 900.0
"""Beyond that, a job that can stand by is promised at most this much of the whole cluster."""


@dataclass
class Scheduler:
    """Tell it what happened, then call `allocate`; call that again by `next_change`.

    A job is promised its deadline for as long as it has a reservation. One that is admitted loses
    that only to lost GPUs or to running slower than its sizes say, and then stands by. A job
    that stands by may have a provisional reservation, which any review can take away.
    """

    capacity: Capacity
    rescale_s: float = RESCALE_S
    now: float = -math.inf
    jobs: dict[str, Progress] = field(default_factory=dict)
    reservations: dict[str, Reservation] = field(default_factory=dict)
    """The promised jobs' reservations. Those reviewed longest ago come first."""
    provisional: dict[str, Reservation] = field(default_factory=dict)
    owed: frozenset[str] = frozenset()
    """The jobs that have lost a promise. Each has it back as soon as it is planned."""
    arrivals: list[Arrival] = field(default_factory=list)
    review_due: bool = False

    def __post_init__(self) -> None:
        self.capacity = dict(sorted(self.capacity.items()))
        self._forecast: Forecast | None = None

    def submit(self, request: Request, now: float, standby: bool = False) -> bool:
        """Whether the job is promised its deadline.

        A best-effort job is kept without a promise. So is a refused job that is on `standby`: it
        runs on spare GPUs, and may be promised its deadline later.
        """
        if request.name in self.jobs:
            raise InputError(f"another job is named {request.name!r}")
        self._advance(now)
        name, job = request.name, unstarted(request, self.capacity)
        if request.deadline is None:
            self.jobs[name], self.review_due = job, True
            return False
        self._remember(job.request)
        others = () if standby else self.jobs.values()
        if schedule := self._admit(self._tentative(standby), job, others, standby):
            self._adopt(schedule, {name, *self.reservations})
        if schedule or standby:
            self.jobs[name], self.review_due = job, True
        if standby and not schedule:
            self._review()
        return name in self.reservations

    def earliest_deadline(
        self, request: Request, now: float, standby: bool = False
    ) -> float | None:
        """The earliest deadline found that `submit` accepts now, for a job that it just refused.

        It is None if there is none, as when no size of the job fits the cluster, or a job on
        `standby` is too long to be promised yet.
        """
        self._advance(now)
        request, now = unstarted(request, self.capacity).request, self.now
        schedule = self._tentative(standby, without=request.name)
        if not (sizes := fitting(request.sizes, self.capacity)):
            return None

        def accepted(within_s: float, others: Collection[Progress] = ()) -> bool:
            job = Progress(replace(request, deadline=now + within_s), request.steps)
            return self._admit(schedule, job, others, standby) is not None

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
        for _ in range(_OFFER_REPACKINGS if high_s > least_s and not standby else 0):
            middle_s = math.sqrt(least_s) * math.sqrt(high_s)
            found = accepted(middle_s, self.jobs.values())
            least_s, high_s = (least_s, middle_s) if found else (middle_s, high_s)
        return now + high_s

    def is_promised(self, name: str) -> bool:
        return name in self.reservations

    def finish(self, name: str, now: float) -> None:
        self._advance(now)
        self.reservations.pop(name, None)
        self.provisional.pop(name, None)
        self.owed -= {name}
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
        self._forecast, self.review_due = None, True
        for name in revised or ():
            self.provisional.pop(name, None)
        for name in interrupted:
            self.jobs[name].switch(None, self.now, self.rescale_s)
        self._rebook({*interrupted, *stale})

    def allocate(self, now: float) -> dict[str, Size]:
        """What each job is to run on from now. Those left out wait."""
        self._advance(now)
        now = self.now
        if self.review_due:
            self._review()
        backfill = self._share_out()
        # A job that is sped up leaves room that one before it may be able to use.
        while self._speed_up(backfill):
            backfill = self._share_out()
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
        for book in (self.reservations, self.provisional):
            for name, old in book.items():
                book[name] = tuple(Booking(a + seconds, b + seconds, size) for a, b, size in old)
        self.arrivals = [each._replace(time=each.time + seconds) for each in self.arrivals]

    def next_change(self) -> float:
        return next_change(self._planned().values(), self.now)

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
        twin.jobs = {name: job.copy() for name, job in self.jobs.items()}
        twin.reservations, twin.provisional = dict(self.reservations), dict(self.provisional)
        return twin

    def _planned(self) -> dict[str, Reservation]:
        return self.reservations | self.provisional

    def _unplanned(self) -> list[Progress]:
        planned = self._planned()
        return [job for name, job in self.jobs.items() if name not in planned]

    def _advance(self, now: float) -> None:
        if now <= self.now:
            return
        before, self.now = self.now, now
        for job in self.jobs.values():
            job.advance(now)
        # After an outage, some jobs have not been moved when their reservations said.
        planned = self._planned()
        if next_change(planned.values(), before) < now - _LATE_CALL_S:
            self._rebook(
                {
                    name
                    for name, reservation in planned.items()
                    if next_change([reservation], before) < now - _LATE_CALL_S
                }
            )
        for book in (self.reservations, self.provisional):
            for name in [name for name, old in book.items() if old[0].end <= now]:
                book[name] = tuple(booking for booking in book[name] if booking.end > now)
                if not book[name]:
                    del book[name]
                    self.review_due = True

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
            self.arrivals, self._forecast = [*self.arrivals, arrival][-REMEMBERED_ARRIVALS:], None

    def _promise_worth(self, standby: bool) -> float:
        """What a promise may cost, in deadlines.

        A job that can stand by would probably meet its deadline anyway, so its promise must be
        nearly free. A forecast from a few arrivals is mostly their own echo, and counts for less.
        """
        if not standby:
            return 1.0
        return 0.25 if len(self.arrivals) <= _FEW_ARRIVALS else 0.1

    def _is_foreseen(self, reservation: Reservation) -> bool:
        """A short history makes far GPUs look free, and one long promise can shut out many jobs."""
        span_s = self.now - self.arrivals[0].time if self.arrivals else 0.0
        horizon = self.now + _FORESIGHT * span_s
        beyond = sum(size.gpus * max(b - max(a, horizon), 0) for a, b, size in reservation)
        return beyond <= _MOST_UNFORESEEN_S * sum(self.capacity.values())

    def _admit(
        self,
        schedule: TentativeSchedule,
        job: Progress,
        others: Collection[Progress],
        standby: bool,
    ) -> TentativeSchedule | None:
        found = schedule.admit(job, others, self._promise_worth(standby))
        if found and standby and not self._is_foreseen(found.reservations[job.request.name]):
            return None
        return found

    def _tentative(self, with_provisional: bool, without: str = "") -> TentativeSchedule:
        self._forecast = self._forecast or forecast_from(
            self.arrivals, self.capacity, self.rescale_s
        )
        booked = self._planned() if with_provisional else dict(self.reservations)
        booked.pop(without, None)
        marks = self.now + self._forecast.band_starts_s
        calendar = Calendar(self.capacity, self.now, booked.values(), marks)
        return TentativeSchedule(self.capacity, calendar, booked, self._forecast, self.rescale_s)

    def _adopt(self, schedule: TentativeSchedule, promised: Collection[str]) -> None:
        """A provisional reservation that the schedule was made without is kept if it has room."""
        booked, calendar = schedule.reservations, schedule.calendar.copy()
        outside = {name: old for name, old in self.provisional.items() if name not in booked}
        self.reservations = {name: each for name, each in booked.items() if name in promised}
        self.provisional = {name: each for name, each in booked.items() if name not in promised}
        for name, old in outside.items():
            if calendar.has_room(old):
                calendar.book(old)
                self.provisional[name] = old
            else:
                self.review_due = True

    def _review(self) -> None:
        """Plan the jobs afresh, and promise those whose GPUs no job to come is likely to need."""
        self.review_due = False
        schedule = self._tentative(with_provisional=True)
        if not (jobs := self._to_review(schedule)):
            return
        has_best_effort = any(job.request.deadline is None for job in self.jobs.values())
        schedule, costs = schedule.review(jobs, self.reservations, hasten=not has_best_effort)
        most = self._promise_worth(standby=True)
        cheap = (
            name
            for name, cost in costs.items()
            if cost <= most and self._is_foreseen(schedule.reservations.get(name, ()))
        )
        self.provisional = {}
        self._adopt(schedule, {*self.reservations, *self.owed, *cheap})
        self.owed = self.owed.difference(self.reservations)

    def _to_review(self, schedule: TentativeSchedule) -> list[Progress]:
        """Of too many jobs, this takes the likeliest unplanned and those reviewed longest ago."""
        most = max(_REVIEW_BUDGET // (len(schedule.reservations) + 1), _FEWEST_REVIEWED)
        waiting = list(filter(schedule.can_plan, self._unplanned()))
        if len(waiting) + len(schedule.reservations) > most:
            waiting = Backfill(self.capacity, self.now, self.rescale_s).nearest_first(waiting)
            del waiting[max(most // 3, most - len(schedule.reservations)) :]
        in_turn = chain.from_iterable(zip_longest(self.provisional, self.reservations))
        planned = filter(schedule.can_plan, filter(None, map(self.jobs.get, in_turn)))
        return [*islice(planned, most - len(waiting)), *waiting]

    def _share_out(self) -> Backfill:
        backfill = Backfill(self.capacity, self.now, self.rescale_s)
        for name, reservation in self._planned().items():
            if size := size_at(reservation, self.now):
                backfill.give(self.jobs[name], size)
        backfill.fill_idle(self._unplanned())
        return backfill

    def _speed_up(self, backfill: Backfill) -> bool:
        """Book idle GPUs for the planned jobs that would end sooner on them, and say if any did."""
        planned, now = self._planned(), self.now
        if not (planned and backfill.has_idle):
            return False
        calendar = Calendar(self.capacity, now, planned.values())
        free_until = cache(calendar.free_until)
        for name, old in planned.items():
            job, held = self.jobs[name], max(booking.size.gpus for booking in old)
            # A gain of less than one rescale would be lost at the next arrival.
            worthwhile = old[-1].end - max(self.rescale_s, _LEAST_GAIN * (old[-1].end - now))
            bookings = [
                Booking(now, end, size)
                for size in fitting(job.request.sizes, backfill.reach(job))
                if now < (end := job.finish_on(size, now, self.rescale_s)) < worthwhile
                and end <= free_until(size.gpu_type, size.gpus - held)
            ]
            if not bookings or not backfill.has_idle:
                continue
            calendar.cancel(old)
            book = self.reservations if name in self.reservations else self.provisional
            for booking in sorted(bookings, key=lambda booking: booking.end):
                if calendar.has_room((booking,)):
                    book[name] = (booking,)
                    backfill.give(job, booking.size)
                    free_until.cache_clear()
                    break
            calendar.book(book[name])
        return self._planned() != planned

    def _rebook(self, stale: Collection[str]) -> None:
        """Plan afresh for these jobs, and for any that no longer have room."""
        promised = set(self.reservations)
        waiting = [self.jobs[name] for name in self.reservations if name in stale]
        for name in stale:
            self.reservations.pop(name, None)
            self.review_due |= self.provisional.pop(name, None) is not None
        calendar = Calendar(self.capacity, self.now, self.reservations.values())
        if (calendar.free < 0).any():
            for job in sorted(map(self.jobs.__getitem__, self.reservations), key=lambda j: -j.due):
                calendar.cancel(old := self.reservations[job.request.name])
                if calendar.has_room(old):
                    calendar.book(old)
                else:
                    waiting.append(job)
                    del self.reservations[job.request.name]
        schedule = self._tentative(with_provisional=False)
        for job in sorted(waiting, key=lambda job: job.due):
            schedule = schedule.admit(job, self.jobs.values(), math.inf) or schedule
        self._adopt(schedule, promised)
        if broken := promised.difference(self.reservations):
            self.owed, self.review_due = self.owed | broken, True

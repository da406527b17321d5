"""A baseline that follows the simulator of ElasticFlow (ASPLOS 2023): admit whatever fits.

It decides at most once a slot. The jobs that have come since are admitted together or not at all,
if every job then has a minimum satisfactory share, filled in deadline order from the deadline
backwards. Idle GPUs speed jobs up until the next change. Beyond ElasticFlow, it books its rescales,
keeps the old shares if new ones do not fit, gives each job the type that it needs least of, and
lets refused jobs stand by.
"""

import heapq
import math
from dataclasses import replace

import numpy as np

from hocket.planning.scheduling.backfill import Backfill
from hocket.planning.scheduling.bookings import Booking, Calendar, Reservation, next_change, size_at
from hocket.planning.scheduling.jobs import Capacity, Progress, Request, Size, fitting, unstarted

SLOT_S = 60.0
_Rank = tuple[bool, float]
_WAITING: _Rank = (False, 0.0)
"""The rank of a job that holds no GPUs now, which goes before all that do."""


class ElasticFlow:
    """`submit` promises nothing, since the answer waits for the slot."""

    def __init__(self, capacity: Capacity, rescale_s: float) -> None:
        self._capacity, self._rescale_s = capacity, rescale_s
        self._jobs: dict[str, Progress] = {}
        self._arrived: dict[str, Progress] = {}
        self.shares: dict[str, Reservation] = {}
        self._now = self._decided = -math.inf
        self._next_decision = math.inf

    def submit(self, request: Request, now: float, standby: bool = False) -> bool:
        job = unstarted(request, self._capacity)
        if request.deadline is not None:
            self._arrived[request.name] = job
        if request.deadline is None or standby:
            self._jobs[request.name] = job
        self._next_decision = min(self._next_decision, max(now, self._decided + SLOT_S))
        return False

    def is_promised(self, name: str) -> bool:
        return name in self.shares

    def finish(self, name: str, now: float) -> None:
        for entries in (self._jobs, self._arrived, self.shares):
            entries.pop(name, None)

    def next_change(self) -> float:
        return min(self._next_decision, next_change(self.shares.values(), self._now))

    def allocate(self, now: float) -> dict[str, Size]:
        self._now = now
        for job in self._jobs.values():
            job.advance(now)
        if now >= self._next_decision:
            self._decide()
        backfill = Backfill(self._capacity, now, self._rescale_s)
        for name, share in self.shares.items():
            if size := size_at(share, now):
                backfill.give(self._jobs[name], size)
        backfill.fill_idle([job for name, job in self._jobs.items() if name not in self.shares])
        for name, job in self._jobs.items():
            job.switch(backfill.given.get(name), now, self._rescale_s)
        return backfill.given

    def _decide(self) -> None:
        admitted = [self._jobs[name] for name in self.shares]
        if self._arrived and (shares := self._least_shares([*admitted, *self._arrived.values()])):
            self._jobs |= self._arrived
        else:
            shares = self._least_shares(admitted) or self.shares
        self.shares, self._arrived, self._decided = shares, {}, self._now
        self._speed_up(Calendar(self._capacity, self._now, shares.values()))
        self._next_decision = max(next_change(shares.values(), self._now), self._now + SLOT_S)

    def _least_shares(self, jobs: list[Progress]) -> dict[str, Reservation]:
        """Each job's minimum satisfactory share, or nothing at all if some job has none."""
        calendar, shares = Calendar(self._capacity, self._now, ()), {}
        for job in sorted(jobs, key=lambda job: job.due):
            types = dict.fromkeys(size.gpu_type for size in job.request.sizes)
            found = [share for each in types if (share := self._fill(job, each, calendar))]
            if not found:
                return {}
            shares[job.request.name] = min(found, key=self._gpu_seconds)
            calendar.book(shares[job.request.name])
        return shares

    def _fill(
        self, job: Progress, gpu_type: str, calendar: Calendar, lead: Size | None = None
    ) -> Reservation:
        """Fill to the least size that is in time, over as few of the last periods as will do.

        The earlier periods are filled to the size below, and the first is on `lead` if it is given.
        """
        sizes = [size for size in job.request.sizes if size.gpu_type == gpu_type]
        free = calendar.free[calendar.row_of[gpu_type], : calendar.times.searchsorted(job.due)]
        periods = np.flatnonzero(np.diff(free, prepend=-1))
        times = np.append(calendar.times[periods], job.due)
        room = np.searchsorted([size.gpus for size in sizes], free[periods], "right")
        speeds, lengths = np.array([0.0, *(size.steps_per_s for size in sizes)]), np.diff(times)
        steps, fixed = job.steps_left, 1 if lead else 0
        if lead:
            steps -= lead.steps_per_s * lengths[0]
        for cap in range(1, len(speeds)):
            made_from = (speeds[np.minimum(room, cap)] * lengths)[::-1].cumsum()[::-1]
            enough = np.count_nonzero(np.append(made_from, 0.0)[fixed:] >= steps)
            # Rescales are not in that sum, so more periods may be needed.
            for first in reversed(range(fixed, fixed + enough)):
                levels = np.minimum(room, cap - (np.arange(len(room)) < first))
                if lead:
                    levels[0] = sizes.index(lead) + 1
                chosen = [sizes[level - 1] if level else None for level in levels.tolist()]
                if share := self._run(job, chosen, times.tolist()):
                    return share
        return ()

    def _run(self, job: Progress, sizes: list[Size | None], times: list[float]) -> Reservation:
        """A job's bookings on these sizes in turn, held to the end of its last slot."""
        trial, bookings = replace(job), list[Booking]()
        for size, start, end in zip(sizes, times, times[1:], strict=False):
            trial.advance(start)
            trial.switch(size, start, self._rescale_s)
            if size:
                finish = trial.finish_on(size, start, self._rescale_s)
                if bookings and bookings[-1][1:] == (start, size):
                    start = bookings.pop().start
                if finish <= end:
                    slots = max(math.ceil((finish - self._now) / SLOT_S), 1)
                    return (*bookings, Booking(start, min(self._now + slots * SLOT_S, end), size))
                bookings.append(Booking(start, end, size))
        return ()

    def _gpu_seconds(self, share: Reservation) -> float:
        return sum(size.gpus * max(end - max(start, self._now), 0) for start, end, size in share)

    def _speed_up(self, calendar: Calendar) -> None:
        """Give out the idle GPUs a size at a time, by rank.

        A rank is dear to find, so a job is queued at its last one, and checked when its turn comes.
        """
        offers = [(_WAITING, at, name) for at, name in enumerate(self.shares)]
        while offers and calendar.free[:, 0].any():
            _, at, name = heapq.heappop(offers)
            calendar.cancel(self.shares[name])
            if offer := self._next_size(name, calendar):
                rank, share = offer
                if not offers or (rank, at) <= offers[0][:2]:
                    self.shares[name], rank = share, _WAITING
                heapq.heappush(offers, (rank, at, name))
            calendar.book(self.shares[name])

    def _next_size(self, name: str, calendar: Calendar) -> tuple[_Rank, Reservation] | None:
        """A job's rank and share if it leads with its next size. The calendar is without it."""
        job, old = self._jobs[name], self.shares[name]
        held, gpu_type = size_at(old, self._now), old[-1].size.gpu_type
        room = {gpu_type: int(calendar.free[calendar.row_of[gpu_type], 0])}
        larger = [s for s in fitting(job.request.sizes, room) if not held or s.gpus > held.gpus]
        if not larger or not (new := self._fill(job, gpu_type, calendar, larger[0])):
            return None
        if not held:
            return _WAITING, new
        # ElasticFlow's simulator first serves the job whose GPU time would grow most.
        added = self._gpu_seconds(new) - self._gpu_seconds(old)
        return (True, -added / (larger[0].gpus - held.gpus)), new

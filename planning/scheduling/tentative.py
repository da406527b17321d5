"""A trial set of reservations. Each change gives a new one, which is adopted only if all fits."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from hocket.planning.scheduling.bookings import Calendar, Reservation
from hocket.planning.scheduling.clearing import typical_gpu_seconds
from hocket.planning.scheduling.forecast import Forecast
from hocket.planning.scheduling.jobs import TOLERANCE_S, Capacity, Progress, fitting
from hocket.planning.scheduling.packing import Packer, Tariff
from hocket.planning.scheduling.queue import plan_of, queue_of, reservation_of
from hocket.planning.scheduling.review import best_plan
from hocket.routing.kernels import Floats

_MOST_REPACKED = 16
"""An admission moves at most this many other jobs, which bounds its time."""
_FLOOR = 0.02
"""What a typical job pays on an idle cluster, in deadlines, so that it wastes none of it."""


@dataclass(frozen=True)
class TentativeSchedule:
    capacity: Capacity
    calendar: Calendar
    reservations: dict[str, Reservation]
    forecast: Forecast
    rescale_s: float

    def can_plan(self, job: Progress) -> bool:
        """Whether the job has steps left, and could meet its deadline on an empty cluster."""
        if not job.steps_left or job.request.deadline is None or job.due <= self.calendar.now:
            return False
        now, sizes = self.calendar.now, fitting(job.request.sizes, self.capacity)
        return any(job.finish_on(s, now, self.rescale_s) <= job.due + TOLERANCE_S for s in sizes)

    def admit(
        self, job: Progress, others: Iterable[Progress], most: float
    ) -> "TentativeSchedule | None":
        """A schedule that holds this job too, and gives up GPUs worth `most` or less for it."""
        if not self.can_plan(job):
            return None
        if direct := self._affordable(job, most):
            return self._with([job], *direct)
        if not (moved := self._in_the_way(job, others)) or not self._affordable(job, most, moved):
            return None
        jobs = [job, *moved]
        packer = self._packer(jobs, {each.request.name for each in jobs})
        if (plan := best_plan(packer, None, hasten=False)) is None:
            return None
        packed, until = self._with(jobs, packer, plan), max(each.due for each in jobs)
        worth = self.forecast.total_worth
        return (
            packed if worth(self.calendar, until) - worth(packed.calendar, until) <= most else None
        )

    def review(
        self, jobs: Sequence[Progress], promised: Collection[str], hasten: bool
    ) -> tuple["TentativeSchedule", dict[str, float]]:
        """Plan these jobs afresh, and say what each one's GPUs are worth to the jobs to come."""
        packer = self._packer(jobs, promised)
        old = [self.reservations.get(job.request.name, ()) for job in jobs]
        plan = best_plan(packer, plan_of(old, self.calendar.row_of), hasten)
        assert plan is not None
        names = (job.request.name for job in jobs)
        costs = dict(zip(names, packer.displacements(plan).tolist(), strict=True))
        return self._with(jobs, packer, plan), costs

    def _affordable(
        self, job: Progress, most: float, without: Sequence[Progress] = ()
    ) -> tuple[Packer, Floats] | None:
        packer = self._packer([job], {job.request.name}, without)
        forecast, calendar = self.forecast, packer.calendar
        starts = calendar.times.searchsorted(calendar.now + forecast.band_starts_s)
        free = np.maximum(calendar.free[:, starts], 1)[..., None]
        last_gpu = np.diff(np.take_along_axis(forecast.worth, free - [1, 0], 2))[..., 0]
        lateness = 0.2 + np.arange(len(starts)) / len(starts)
        floor = _FLOOR / typical_gpu_seconds(packer.queue) * forecast.weights[:, None] * lateness
        plan = np.zeros((1, 2, 4))
        if packer.pack(plan, np.array([0]), Tariff(last_gpu + floor, 0.2)) is not None:
            return None
        return (packer, plan) if packer.displacements(plan)[0] <= most else None

    def _packer(
        self, jobs: Sequence[Progress], required: Collection[str], without: Sequence[Progress] = ()
    ) -> Packer:
        """A packer of these jobs, around all the others but those that it is `without`."""
        names, calendar = {job.request.name for job in (*jobs, *without)}, self.calendar
        if not names.isdisjoint(self.reservations):
            kept = (each for name, each in self.reservations.items() if name not in names)
            marks = calendar.now + self.forecast.band_starts_s
            calendar = Calendar(self.capacity, calendar.now, kept, marks)
        queue = queue_of(jobs, self.capacity, calendar.now, self.rescale_s)
        flags = np.array([job.request.name in required for job in jobs])
        return Packer(queue, flags, calendar, self.forecast)

    def _with(self, jobs: Sequence[Progress], packer: Packer, plan: Floats) -> "TentativeSchedule":
        reservations, gpu_types = dict(self.reservations), list(self.capacity)
        for job, bookings in zip(jobs, plan, strict=True):
            reservations.pop(job.request.name, None)
            if reservation := reservation_of(job, bookings, gpu_types):
                reservations[job.request.name] = reservation
        return replace(self, calendar=packer.calendar_with(plan), reservations=reservations)

    def _in_the_way(self, job: Progress, others: Iterable[Progress]) -> list[Progress]:
        """The jobs that hold most GPU time before this one's deadline, beyond what they must."""
        now, due = self.calendar.now, job.due
        types = {size.gpu_type for size in job.request.sizes}
        yielding = []
        for other in others:
            request, held = other.request, 0.0
            for start, end, size in self.reservations.get(request.name, ()):
                if start < due and end > now and size.gpu_type in types:
                    held += size.gpus * (min(end, due) - max(start, now))
            if held:
                steps = other.steps_left - max(other.due - due, 0) * request.top_steps_per_s
                yielding.append((held - max(steps, 0) * request.least_gpu_seconds_a_step, other))
        yielding.sort(key=lambda pair: -pair[0])
        return list(islice(filter(self.can_plan, (other for _, other in yielding)), _MOST_REPACKED))

"""A trial set of reservations, changed one job at a time and adopted only if all of it fits."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from hocket.planning.scheduling.bookings import Calendar, Reservation
from hocket.planning.scheduling.jobs import Progress
from hocket.planning.scheduling.prices import Prices
from hocket.planning.scheduling.reservations import cheapest_reservation, cost_of
from hocket.routing.kernels import Floats

MOST_MOVED = 8
"""A decision replans at most this many other jobs, which bounds its time."""
_LEAST_SAVING = 0.03


@dataclass(frozen=True)
class TentativeSchedule:
    calendar: Calendar
    reservations: dict[str, Reservation]
    prices: Prices
    rescale_s: float

    def copy(self) -> "TentativeSchedule":
        return replace(self, calendar=self.calendar.copy(), reservations=dict(self.reservations))

    def remove(self, job: Progress) -> Reservation:
        reservation = self.reservations.pop(job.request.name, ())
        self.calendar.cancel(reservation)
        return reservation

    def add(self, job: Progress, reservation: Reservation | None) -> bool:
        if reservation:
            self.reservations[job.request.name] = reservation
            self.calendar.book(reservation)
        return bool(reservation)

    def improve(self, job: Progress) -> None:
        """Move a job to its best response to the prices, if that saves enough or ends its wait."""
        old = self.remove(job)
        new = self._cheapest(job, self.prices.steering)
        starts_now = new and new[0].start <= self.calendar.now < old[0].start
        saves = new and (starts_now or self._cost(new) < (1 - _LEAST_SAVING) * self._cost(old))
        self.add(job, new if saves else old)

    def admit(
        self, job: Progress, others: Iterable[Progress], most: float
    ) -> "TentativeSchedule | None":
        """A schedule that holds this job too, and gives up GPUs worth `most` or less for it."""
        if direct := self._affordable(job, most):
            schedule = self.copy()
            schedule.add(job, direct)
            return schedule
        if not (moved := self._in_the_way(job, others)):
            return None
        cleared = self.copy()
        for other in moved:
            cleared.remove(other)
        if not cleared._affordable(job, most):
            return None
        moved.sort(key=lambda other: other.due)
        for order in (sorted([*moved, job], key=lambda each: each.due), [job, *moved]):
            if packed := cleared._packed(order):
                until = max(each.due for each in order)
                worth = self.prices.total_worth
                given_up = worth(self.calendar, until) - worth(packed.calendar, until)
                return packed if given_up <= most else None
        return None

    def _affordable(self, job: Progress, most: float) -> Reservation | None:
        for table in (self.prices.steering, self.prices.worth):
            reservation = self._cheapest(job, table)
            if not reservation or self._cost(reservation, self.prices.worth) <= most:
                return reservation
        return None

    def _packed(self, order: Sequence[Progress]) -> "TentativeSchedule | None":
        schedule = self.copy()
        for job in order:
            if not schedule.add(job, schedule._cheapest(job, self.prices.frugal)):
                return None
        for job in order:
            schedule.improve(job)
        return schedule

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
        return [other for _, other in yielding[:MOST_MOVED]]

    def _cheapest(self, job: Progress, table: Floats) -> Reservation | None:
        bands = self.prices.band_starts_s
        return cheapest_reservation(job, self.calendar, bands, table, self.rescale_s)

    def _cost(self, reservation: Reservation, table: Floats | None = None) -> float:
        table = self.prices.steering if table is None else table
        return cost_of(reservation, self.calendar, self.prices.band_starts_s, table)

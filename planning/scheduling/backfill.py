"""Sharing out GPUs for the present moment, with no promise about the next."""

import math
from collections.abc import Iterable, Sequence

from hocket.planning.scheduling.jobs import TOLERANCE_S, Capacity, Progress, Size, fitting


class Backfill:
    """The GPUs given out at one moment: first those that are reserved, then those left idle."""

    def __init__(self, capacity: Capacity, now: float, rescale_s: float) -> None:
        self.given: dict[str, Size] = {}
        self._room = dict(capacity)
        self._now, self._rescale_s = now, rescale_s

    def give(self, job: Progress, size: Size) -> None:
        if old := self.given.get(job.request.name):
            self._room[old.gpu_type] += old.gpus
        self._room[size.gpu_type] -= size.gpus
        self.given[job.request.name] = size

    @property
    def has_idle(self) -> bool:
        return any(self._room.values())

    def in_time(self, job: Progress) -> list[Size]:
        """The sizes that would meet the job's deadline if it kept them from now on."""
        within_s = job.due - self._now + TOLERANCE_S / 2
        return [size for size in job.request.sizes if self._seconds(job, size) <= within_s]

    def nearest_first(self, jobs: Iterable[Progress]) -> list[Progress]:
        """The jobs that can still meet a deadline, led by those with least GPU time and slack."""
        ranked = [
            (min(self._gpu_seconds(job, size) for size in sizes) ** 2 * (job.due - self._now), job)
            for job in jobs
            if job.due < math.inf and (sizes := self.in_time(job))
        ]
        return [job for _, job in sorted(ranked, key=lambda pair: pair[0])]

    def fill_idle(self, unpromised: Sequence[Progress]) -> None:
        """Give idle GPUs to the jobs that can meet a deadline, then to the rest as they came."""
        hopeful = self.nearest_first(unpromised)
        self.start_lean(hopeful)
        names = {job.request.name for job in hopeful}
        self.start_small(job for job in unpromised if job.request.name not in names)
        self.speed_up(unpromised)

    def start_lean(self, jobs: Iterable[Progress]) -> None:
        """In order, give each job the size that meets its deadline in the least GPU time."""
        for job in jobs:
            if not self.has_idle:
                return
            if sizes := fitting(self.in_time(job), self._room):
                self.give(job, min(sizes, key=lambda size: self._gpu_seconds(job, size)))

    def start_fastest(self, jobs: Iterable[Progress]) -> None:
        for job in jobs:
            if sizes := fitting(self.in_time(job), self._room):
                self.give(job, min(sizes, key=lambda size: self._seconds(job, size)))

    def start_small(self, jobs: Iterable[Progress]) -> None:
        """In order, start as many jobs as fit, whatever their deadlines."""
        for job in jobs:
            if self.has_idle and (sizes := fitting(job.request.sizes, self._room)):
                held = job.size
                # A job that is all but done is not made to restart for its last steps.
                if held and held in sizes and self._seconds(job, held) <= self._rescale_s:
                    self.give(job, held)
                else:
                    fewest = min(size.gpus for size in sizes)
                    smallest = [size for size in sizes if size.gpus == fewest]
                    self.give(job, min(smallest, key=lambda size: self._seconds(job, size)))

    def speed_up(self, jobs: Sequence[Progress]) -> None:
        """In rounds, grow the running jobs that would end sooner, the least wasteful first."""
        growing = [job for job in jobs if job.request.name in self.given]
        while growing and self.has_idle:
            steps = [(step, job) for job in growing if (step := self._next_size(job))]
            steps.sort(key=lambda pair: pair[0][0])
            growing = [job for _, job in steps]
            for (_, size), job in steps:
                if fitting([size], self.reach(job)):
                    self.give(job, size)

    def _next_size(self, job: Progress) -> tuple[float, Size] | None:
        given = self.given[job.request.name]
        seconds = self._seconds(job, given)
        return min(
            (
                (size.gpus * sooner_s / (given.gpus * seconds), size)
                for size in fitting(job.request.sizes, self.reach(job))
                if size != given and (sooner_s := self._seconds(job, size)) < seconds
            ),
            default=None,
        )

    def reach(self, job: Progress) -> Capacity:
        """The GPUs that a job could have now: its own, and those that are idle."""
        if not (given := self.given.get(job.request.name)):
            return self._room
        return self._room | {given.gpu_type: self._room[given.gpu_type] + given.gpus}

    def _seconds(self, job: Progress, size: Size) -> float:
        return job.pause_s(size, self._now, self._rescale_s) + job.steps_left / size.steps_per_s

    def _gpu_seconds(self, job: Progress, size: Size) -> float:
        return size.gpus * self._seconds(job, size)

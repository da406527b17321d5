"""Baselines that promise nothing: first in, first out, and earliest deadline first.

They have every advantage short of planning ahead. A job takes the leanest size that still meets its
deadline, one that cannot be met is dropped, later jobs fill the gaps, and idle GPUs speed up those
that run. `greedy` is the usual elastic EDF, in which each job in turn takes its fastest size.
"""

import math

from hocket.planning.scheduling.backfill import Backfill
from hocket.planning.scheduling.jobs import Capacity, Progress, Request, Size, unstarted


class InOrder:
    def __init__(
        self, capacity: Capacity, rescale_s: float, by_deadline: bool, greedy: bool = False
    ) -> None:
        self._capacity, self._rescale_s = capacity, rescale_s
        self._by_deadline, self._greedy = by_deadline, greedy
        self._jobs: dict[str, Progress] = {}

    def submit(self, request: Request, now: float, standby: bool = False) -> bool:
        self._jobs[request.name] = unstarted(request, self._capacity)
        return False

    def is_promised(self, name: str) -> bool:
        return False

    def finish(self, name: str, now: float) -> None:
        del self._jobs[name]

    def next_change(self) -> float:
        return math.inf

    def allocate(self, now: float) -> dict[str, Size]:
        jobs = list(self._jobs.values())
        for job in jobs:
            job.advance(now)
        backfill = Backfill(self._capacity, now, self._rescale_s)
        queue = [job for job in jobs if job.due < math.inf]
        if self._by_deadline:
            queue.sort(key=lambda job: job.due)
        (backfill.start_fastest if self._greedy else backfill.start_lean)(queue)
        backfill.start_small(job for job in jobs if job.due == math.inf)
        backfill.speed_up(jobs)
        for job in jobs:
            job.switch(backfill.given.get(job.request.name), now, self._rescale_s)
        return backfill.given

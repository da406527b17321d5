"""Working out the placements that are due, in worker processes and with no lock held."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from hocket.controller.background_errors import BackgroundErrors
from hocket.controller.tasks import wait_for_event
from hocket.planning.cluster.placing import Placement

_SLOW_S = 1.0
"""Jobs are placed in turn, each beside the last, but none waits longer than this for another."""
_RETRY_S = 5.0
_TICK_S = 0.25


@dataclass(frozen=True)
class _Attempt:
    placement: Placement
    task: asyncio.Task[None]
    started_at: float


class Placer:
    def __init__(
        self, place: Callable[[Placement], Awaitable[None]], errors: BackgroundErrors
    ) -> None:
        """`place` chooses hosts and offers them to the planner, which then calls `aim`."""
        self._place = place
        self._errors = errors
        self._due: dict[str, Placement] = {}
        self._attempts: dict[str, _Attempt] = {}
        self._overtaken: set[str] = set()
        self._retry_at: dict[str, float] = {}
        self._woken = asyncio.Event()
        self._news = asyncio.Event()

    def aim(self, placements: Sequence[Placement]) -> None:
        """Take the placements that are due, the most urgent first, and stop work on any other."""
        self._due = {placement.job: placement for placement in placements}
        self._overtaken &= self._due.keys()
        for job in self._retry_at.keys() - self._due.keys():
            del self._retry_at[job]
            self._errors.current.pop(_work(job), None)
        self._announce()

    async def wait_for(self, job: str) -> None:
        """Wait while the job is being placed, unless that has failed."""
        while job in self._due and job not in self._retry_at:
            await self._news.wait()

    async def run(self) -> None:
        try:
            while True:
                self._tend(time.monotonic())
                await wait_for_event(self._woken, _TICK_S if self._due else None)
        finally:
            for attempt in self._attempts.values():
                attempt.task.cancel()

    def _tend(self, now: float) -> None:
        for job, attempt in list(self._attempts.items()):
            due = self._due.get(job)
            is_wanted = due and due.configuration is attempt.placement.configuration
            if attempt.task.done() or not is_wanted:
                self._attempts.pop(job).task.cancel()
        # A job whose hosts were taken while it was placed goes alone, lest that never end.
        if any(
            now - attempt.started_at < _SLOW_S or job in self._overtaken
            for job, attempt in self._attempts.items()
        ):
            return
        for job, placement in self._due.items():
            if job not in self._attempts and self._retry_at.get(job, now) <= now:
                task = asyncio.create_task(self._attempt(placement))
                self._attempts[job] = _Attempt(placement, task, now)
                return

    async def _attempt(self, placement: Placement) -> None:
        job = placement.job
        with self._errors.survive(_work(job)):
            try:
                await self._place(placement)
            except Exception:
                self._retry_at[job] = time.monotonic() + _RETRY_S
                raise
            finally:
                self._announce()
            if job in self._due:
                self._overtaken.add(job)

    def _announce(self) -> None:
        self._woken.set()
        self._news.set()
        self._news = asyncio.Event()


def _work(job: str) -> str:
    return f"place job {job!r}"

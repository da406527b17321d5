"""How far the accepted changes have got: planned, moved, and confirmed by the switches."""

import asyncio
import time
from collections.abc import Collection
from dataclasses import dataclass

from hocket.controller.forwarding.interface import Forwarding
from hocket.controller.network.moves import Mover
from hocket.controller.network.replanner import Replanner
from hocket.controller.network.snapshots import Snapshots
from hocket.controller.tasks import wait_for_event


@dataclass(eq=False)
class Rollout:
    """A change is installed only when every stage has finished with it."""

    _snapshots: Snapshots
    _replanner: Replanner
    _mover: Mover
    _forwarding: Forwarding

    def __post_init__(self) -> None:
        self._progressed = asyncio.Event()
        self._hashing_works: bool | None = None

    def on_progress(self) -> None:
        self._hashing_works = None
        self._progressed.set()
        self._progressed = asyncio.Event()

    def pending(
        self, jobs: Collection[str] | None = None, revision: int | None = None
    ) -> str | None:
        """What keeps a revision, by default the latest, from being installed.

        A job that the router has put off counts only if it is among `jobs`, or if that is None.
        """
        revision = self._replanner.requested if revision is None else revision
        queue = self._replanner.queue
        # A job of that revision may have been deferred, and got its routes with a later one.
        with_routes = max(revision, queue.caught_up)
        return queue.pending(revision, jobs) or self._forwarding.pending(with_routes)

    async def wait(self, timeout_s: float, jobs: Collection[str] | None = None) -> str | None:
        """Wait for all that has been accepted so far. Returns what is still pending at the end."""
        revision, deadline = self._replanner.requested, time.monotonic() + timeout_s
        while (pending := self.pending(jobs, revision)) and time.monotonic() < deadline:
            is_planned = not self._replanner.queue.pending(revision, jobs)
            if is_planned and not self._forwarding.capabilities.writes_rules:
                break  # The rest is up to senders, who may be waiting for this very answer.
            await wait_for_event(self._progressed, deadline - time.monotonic())
        return pending

    def installed_routes(self, job: str) -> object | None:
        """An object that stays the same for as long as the job's rules do, once it has them."""
        return self._replanner.outcome.routes_of(job) if self.is_installed(job) else None

    def is_installed(self, job: str) -> bool:
        """Whether the switches have confirmed the paths planned for the job as it is now."""
        outcome, current = self._replanner.outcome, self._snapshots.jobs.get(job)
        if current is None or outcome.jobs.get(job) is not current:
            return False
        if outcome.connections.get(job) is not self._snapshots.connections.get(job):
            return False
        if outcome.routes_of(job):
            steers = self._forwarding.capabilities.steers
            return steers and self._mover.is_settled(job) and self._forwarding.is_confirmed(job)
        # It is left to hashing, which needs every switch. All such jobs share one answer.
        if self._hashing_works is None:
            self._hashing_works = self._forwarding.pending(-1) is None
        return self._hashing_works

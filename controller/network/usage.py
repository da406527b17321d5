"""The current plan's use of each channel, kept up to date job by job."""

import asyncio
from collections.abc import Callable, Mapping

from hocket.controller.network.outcome import Outcome
from hocket.controller.workers import WorkerPool
from hocket.diagnosis.usage import Usage, merged, usage_of
from hocket.routing.plan import Flow, Route
from hocket.topology.fabric import Fabric
from hocket.traffic.job import Job

_Routed = tuple[Job, Mapping[Flow, Route]]


def _usages_of(fabric: Fabric, routed: Mapping[str, _Routed]) -> dict[str, Usage]:
    return {name: usage_of(fabric, job, routes) for name, (job, routes) in routed.items()}


class PlanUsage:
    """Works the usage out in a worker when it is asked for, and only for jobs that have changed."""

    def __init__(self, fabric: Fabric, outcome: Callable[[], Outcome], workers: WorkerPool) -> None:
        self._fabric = fabric
        self._outcome = outcome
        self._workers = workers
        self._by_job: dict[str, tuple[_Routed, Usage]] = {}
        self._latest: tuple[Outcome, Usage] | None = None
        self._working = asyncio.Lock()

    def jobs_on(self, link: int) -> set[str]:
        """The jobs that crossed a link, in either direction, when usage was last asked for."""
        usage = self._latest[1] if self._latest else {}
        return {burst.job for out in (2 * link, 2 * link + 1) for burst in usage.get(out, ())}

    async def current(self) -> Usage:
        return (await self.with_outcome())[1]

    async def with_outcome(self) -> tuple[Outcome, Usage]:
        """The latest plan and its usage, which agree even if the router has moved on since."""
        async with self._working:
            outcome = self._outcome()
            if self._latest is None or self._latest[0] is not outcome:
                self._latest = outcome, await self._work_out(outcome)
            return self._latest

    async def _work_out(self, outcome: Outcome) -> Usage:
        routed = {
            name: (job, routes)
            for name, job in outcome.jobs.items()
            if (routes := outcome.routes_of(name))
        }
        known = {
            name: usage
            for name, ((job, routes), usage) in self._by_job.items()
            if outcome.jobs.get(name) is job and outcome.routes_of(name) is routes
        }
        if changed := {name: each for name, each in routed.items() if name not in known}:
            known |= await self._workers.call(_usages_of, self._fabric, changed)
        self._by_job = {name: (each, known[name]) for name, each in routed.items()}
        return await asyncio.to_thread(merged, known.values())

"""Keeping the planner's step rates true to the fabric, in worker processes."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace

from hocket.controller.background_errors import BackgroundErrors
from hocket.controller.jobs.grants.planner import Planner
from hocket.controller.jobs.registry import JobRegistry
from hocket.controller.workers import WorkerPool
from hocket.planning.cluster.events import Rated
from hocket.planning.cluster.rates import running_sizes, trials_of, tried_sizes
from hocket.planning.cluster.specs import Spec
from hocket.planning.cluster.step import changed_rates
from hocket.planning.placement import Neighbours
from hocket.planning.scheduling.jobs import Size
from hocket.topology.fabric import Fabric
from hocket.traffic.job import Job

_TICK_S = 0.5
_REST = 4
"""The rater rests this many times as long as it worked, so it takes a fifth of a core at most."""


class Rater:
    """Running jobs are rated again whenever the fabric or any job changes.

    A job's other sizes are tried again only when the fabric changes or a job ends. A resize is
    neither, so one resize cannot set off the next.
    """

    def __init__(
        self,
        planner: Planner,
        registry: JobRegistry,
        neighbours: Callable[[], tuple[Fabric, Neighbours]],
        workers: WorkerPool,
        errors: BackgroundErrors,
    ) -> None:
        self._planner, self._registry, self._neighbours = planner, registry, neighbours
        self._workers, self._errors = workers, errors
        self._fabric: Fabric | None = None
        self._jobs: dict[str, Job] = {}
        self._to_try: dict[str, None] = {}

    async def try_sizes(self, job: Job, spec: Spec) -> tuple[Size, ...]:
        """The rates of the sizes that declare their phases, but for the one that the job is on."""
        ledger, network = self._planner.ledger, self._planner.network()
        trials = await asyncio.to_thread(trials_of, ledger, network, job.name, spec)
        if not trials:
            return ()
        return await self._workers.call(tried_sizes, job, trials, *self._neighbours())

    async def run(self) -> None:
        while True:
            began = time.monotonic()
            with self._errors.survive("predict the granted jobs' step rates"):
                if self._planner.ledger.specs:
                    await self._keep_up()
            await asyncio.sleep(max(_TICK_S, _REST * (time.monotonic() - began)))

    async def _keep_up(self) -> None:
        fabric = self._planner.network().fabric
        jobs = {name: record.job for name, record in self._registry.records.items()}
        if fabric is not self._fabric or self._jobs.keys() - jobs.keys():
            self._to_try |= dict.fromkeys(self._planner.ledger.specs)
        if fabric is not self._fabric or jobs != self._jobs:
            await self._rate_running()
            self._fabric, self._jobs = fabric, jobs
        until = time.monotonic() + _TICK_S
        while self._to_try and time.monotonic() < until:
            del self._to_try[name := next(iter(self._to_try))]
            if name in jobs and (spec := self._planner.ledger.specs.get(name)):
                await self._tell(Rated(name, spec, await self.try_sizes(jobs[name], spec)))

    async def _rate_running(self) -> None:
        ledger, (fabric, neighbours) = self._planner.ledger, self._neighbours()
        running = {
            job.name: ledger.specs[job.name].configuration_of(held.size)
            for job in neighbours.jobs
            if (held := ledger.allocations.get(job.name))
            and held.free_by is None
            and job.profile.phases
        }
        if running:
            found = await self._workers.call(running_sizes, running, fabric, neighbours)
            for name, size in found.items():
                await self._tell(Rated(name, ledger.specs[name], (size,)))

    async def _tell(self, rated: Rated) -> None:
        if changed := changed_rates(self._planner.ledger, rated):
            await self._planner.tell(replace(rated, sizes=tuple(changed)))

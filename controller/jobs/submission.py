"""Taking in a submitted job, and giving it hosts where it names none."""

import asyncio
from collections.abc import Callable, Collection
from dataclasses import replace

from hocket.controller.jobs.registry import JobExistsError, JobRecord, JobRegistry
from hocket.controller.workers import WorkerPool
from hocket.planning.cluster.placing import profile_to_place
from hocket.planning.placement import Neighbours, place
from hocket.topology.fabric import Fabric
from hocket.traffic.job import Job


class Submissions:
    """A worker places a job with no lock held, and its hosts are checked again when stored."""

    def __init__(
        self,
        registry: JobRegistry,
        neighbours: Callable[[], tuple[Fabric, Neighbours]],
        off_limits: Callable[[Collection[str]], set[str]],
        workers: WorkerPool,
    ) -> None:
        """`off_limits` gives the hosts that no job may be placed on, given those that one names."""
        self._registry = registry
        self._neighbours = neighbours
        self._off_limits = off_limits
        self._workers = workers
        self._right_of_way = asyncio.Lock()

    async def submit(self, job: Job, digest: str) -> JobRecord:
        """`digest` identifies the request, so that a retry gets the first answer."""
        if record := _earlier(self._registry.records.get(job.name), digest):
            return record
        if not job.hosts:
            # A placement that has lost its hosts once goes first.
            async with self._right_of_way:
                pass
        if record := await self._try(job, digest):
            return record
        # Another job took its hosts meanwhile. New placements now wait, lest that never end.
        async with self._right_of_way:
            while not (record := await self._try(job, digest)):
                pass
            return record

    async def _try(self, job: Job, digest: str) -> JobRecord | None:
        """Returns None where the hosts that were chosen are no longer free."""
        new = JobRecord(job, "declared" if job.profile.phases else "none", digest)
        new = self._registry.with_remembered(new)
        hosts = job.hosts or await self._workers.call(
            _place, *self._neighbours(), new.job, self._taken(job)
        )

        def admit(existing: JobRecord | None) -> JobRecord | None:
            if _earlier(existing, digest):
                return existing
            taken = self._taken(job)  # This refuses a job that names the planner's hosts.
            if not job.hosts and not taken.isdisjoint(hosts):
                return None
            return replace(new, job=replace(new.job, hosts=hosts))

        return await self._registry.change(job.name, admit)

    def _taken(self, job: Job) -> set[str]:
        return self._registry.busy_hosts() | self._off_limits(job.hosts)


def _earlier(existing: JobRecord | None, digest: str) -> JobRecord | None:
    if existing and existing.submission != digest:
        raise JobExistsError(f"another job is named {existing.job.name!r}; finish it first")
    return existing


def _place(fabric: Fabric, neighbours: Neighbours, job: Job, taken: set[str]) -> tuple[str, ...]:
    return place(fabric, profile_to_place(job, fabric, neighbours), taken, neighbours)

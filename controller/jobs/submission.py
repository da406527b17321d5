"""Taking in a submitted job, and giving it hosts where it names none."""

import asyncio
from dataclasses import replace

from hocket.controller.core import Core
from hocket.controller.jobs.registry import JobExistsError, JobRecord
from hocket.planning.placement import Neighbours, place
from hocket.traffic.job import Job


async def submit(core: Core, job: Job, digest: str) -> JobRecord:
    """`digest` identifies the request, so that a retry gets the first answer."""

    async def admit(existing: JobRecord | None) -> JobRecord:
        if existing and existing.submission != digest:
            raise JobExistsError(f"another job is named {job.name!r}; finish it first")
        if existing:
            return existing
        fabric, running = core.routing_inputs()
        neighbours = Neighbours(running, core.replanner.outcome.plan, core.config.routing)
        busy = core.registry.busy_hosts() | core.planner.off_limits(job.hosts)
        hosts = job.hosts or await asyncio.to_thread(place, fabric, job.profile, busy, neighbours)
        return JobRecord(
            replace(job, hosts=hosts), "declared" if job.profile.phases else "none", digest
        )

    record = await core.registry.change(job.name, admit)
    assert record
    return record

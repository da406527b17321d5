"""What the running jobs would gain or lose if other links were out of use."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from hocket.controller.workers import WorkerPool
from hocket.planning.placement import Neighbours
from hocket.routing.plan import Plan
from hocket.routing.predict import predict_seconds
from hocket.routing.router import route
from hocket.topology.fabric import Fabric


class Effect(NamedTuple):
    """One job's predicted iteration times. A time is None where the job would be cut off."""

    job: str
    flows_moved: int
    before_s: float | None
    after_s: float | None


@dataclass(frozen=True)
class WhatIf:
    """Replans in a worker, and changes nothing."""

    present: Callable[[], tuple[Fabric, Neighbours]]
    workers: WorkerPool

    async def links_down(self, down: frozenset[int]) -> list[Effect]:
        """List the jobs that would notice if exactly these links were out of use."""
        fabric, running = self.present()
        if down == fabric.down or not (running.plan and running.plan.routes):
            return []
        return await self.workers.call(_effects, fabric, down, running)


def _effects(before: Fabric, down: frozenset[int], running: Neighbours) -> list[Effect]:
    after, jobs, old = before.with_down(down), running.jobs, running.plan or Plan()
    new = route(after, jobs, running.options, old)
    routes = dict(new.routes.items())
    moved = Counter(flow.job for flow, way in old.routes.items() if routes.get(flow) != way)
    was, will = predict_seconds(before, jobs, old), predict_seconds(after, jobs, new)
    return [
        Effect(job, moved[job], _finite(was[job]), _finite(will[job]))
        for job in was
        if moved[job] or not math.isclose(was[job], will[job], rel_tol=0.01)
    ]


def _finite(seconds: float) -> float | None:
    return seconds if math.isfinite(seconds) else None

"""What the running jobs would gain or lose if other links were out of use."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from hocket.controller.jobs.registry import JobRecord
from hocket.controller.network.drains import DrainChange
from hocket.controller.tasks import gently
from hocket.controller.workers import WorkerPool
from hocket.planning.headroom import Headroom, Question, find_headroom
from hocket.planning.placement import Neighbours
from hocket.routing.plan import Plan
from hocket.routing.predict import baseline_seconds, predict_seconds
from hocket.routing.router import route
from hocket.topology.fabric import Fabric


@dataclass(frozen=True)
class Effect:
    """One job's predicted iteration times. A time is None where the job would be cut off."""

    job: str
    baseline_s: float | None = None
    """Its time on a fabric that never congests. A job that cannot be modelled has no times."""
    before_s: float | None = None
    after_s: float | None = None
    flows_moved: int = 0
    hosts_named: int = 0

    @property
    def is_noticed(self) -> bool:
        before_s, after_s = self.before_s or math.inf, self.after_s or math.inf
        return bool(self.flows_moved) or not math.isclose(before_s, after_s, rel_tol=0.01)

    def slowdown(self, seconds: float | None) -> float | None:
        return seconds / self.baseline_s if seconds and self.baseline_s else None


@dataclass(frozen=True)
class WhatIf:
    """Replans in a worker, and changes nothing."""

    present: Callable[[], tuple[Fabric, Neighbours]]
    """Where no plan is carried out, it gives the policy as `ecmp`."""
    records: Mapping[str, JobRecord]
    workers: WorkerPool

    async def drain(self, change: DrainChange) -> list[Effect]:
        """Give the effect on every job, with those that would be cut off or most slowed first."""
        forecast, hosts = _Forecast(*self.present()), set(change.hosts)
        known = (
            await self.workers.call(forecast.effects, change.down) if forecast.running.jobs else {}
        )
        effects = [
            replace(
                known.get(name, Effect(name)), hosts_named=len(hosts.intersection(record.job.hosts))
            )
            async for name, record in gently(list(self.records.items()))
        ]
        return sorted(effects, key=_concern)

    async def headroom(self, question: Question) -> tuple[Headroom, list[str]]:
        """Also name the jobs that could not be taken into account."""
        forecast = _Forecast(*self.present())
        unmodelled = sorted(self.records.keys() - {job.name for job in forecast.running.jobs})
        return await self.workers.call(forecast.headroom, question), unmodelled


def _concern(effect: Effect) -> tuple[float, int, str]:
    ratio = (effect.after_s or math.inf) / effect.before_s if effect.before_s else 1.0
    return -round(ratio, 2), -effect.hosts_named, effect.job


@dataclass(frozen=True)
class _Forecast:
    """The present, as a worker is given it."""

    fabric: Fabric
    running: Neighbours

    def effects(self, down: frozenset[int]) -> dict[str, Effect]:
        jobs, after = self.running.jobs, self.fabric.with_down(down)
        old, new = self._plan_on(self.fabric), self._plan_on(after)
        routes = dict(new.routes.items())
        moved = Counter(flow.job for flow, way in old.routes.items() if routes.get(flow) != way)
        was = predict_seconds(self.fabric, jobs, old)
        will = was if down == self.fabric.down else predict_seconds(after, jobs, new)
        return {
            job: Effect(job, baseline_s, _finite(was[job]), _finite(will[job]), moved[job])
            for job, baseline_s in self._baselines_s().items()
        }

    def headroom(self, question: Question) -> Headroom:
        baselines_s = self._baselines_s()

        def slowdowns(fabric: Fabric) -> dict[str, float]:
            if not baselines_s:
                return {}
            seconds = predict_seconds(fabric, self.running.jobs, self._plan_on(fabric))
            return {job: seconds[job] / baseline_s for job, baseline_s in baselines_s.items()}

        return find_headroom(self.fabric, question, slowdowns)

    def _plan_on(self, fabric: Fabric) -> Plan:
        """The plan that the controller would come to, from the one in force."""
        if self.running.options.policy == "ecmp":
            return Plan()
        current = self.running.plan or Plan()
        if fabric.down == self.fabric.down:
            return current
        return route(fabric, self.running.jobs, self.running.options, current)

    def _baselines_s(self) -> dict[str, float]:
        found = {job.name: baseline_seconds(self.fabric, job) for job in self.running.jobs}
        return {job: seconds for job, seconds in found.items() if seconds}


def _finite(seconds: float) -> float | None:
    return seconds if math.isfinite(seconds) else None

"""Who sends over each channel, when in their iteration, and how much, under a plan."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from hocket.controller.network.outcome import Outcome
from hocket.controller.workers import WorkerPool
from hocket.routing.plan import Flow, Route
from hocket.routing.problem import JobModel
from hocket.topology.fabric import Fabric
from hocket.topology.paths import layout_of
from hocket.traffic.job import Job
from hocket.traffic.profile import Checkpoint, Collective, SimplePhase, unrolled


class Burst(NamedTuple):
    """One phase of one job on one channel. Times are those of its mean ideal iteration."""

    job: str
    phase: int
    """Its place in the iteration, with repeated phases spelled out."""
    began_s: float
    ended_s: float
    period_s: float
    size_bytes: float
    kind: str = "traffic"
    every: int = 1
    """It is sent in one of each `every` iterations, and its bytes and length are shared out."""


Usage = Mapping[int, list[Burst]]
_Routed = tuple[Job, Mapping[Flow, Route]]


class ChannelLoad(NamedTuple):
    """What one channel carries, by its counter and by the plan. None stands for unknown."""

    channel: int
    measured_bps: float | None
    predicted_bps_by_job: Mapping[str, float]
    background_bps: float | None
    slow_bps: float | None
    out_of_use: str | None

    @property
    def is_notable(self) -> bool:
        return bool(self.measured_bps or self.predicted_bps_by_job)


def rates_by_job(
    usage: Usage, channel: int, period_s: Callable[[str], float | None]
) -> dict[str, float]:
    """Predict each job's bits a second from its bytes, at the pace at which it really runs."""
    rates_bps: defaultdict[str, float] = defaultdict(float)
    for burst in usage.get(channel, ()):
        rates_bps[burst.job] += 8 * burst.size_bytes / (period_s(burst.job) or burst.period_s)
    return rates_bps


def usage_of(fabric: Fabric, job: Job, routes: Mapping[Flow, Route]) -> Usage:
    layout = layout_of(fabric)
    model = JobModel(layout, job)
    names, schedule = layout.host_names, model.schedule
    pairs = zip(model.demand.src.tolist(), model.demand.dst.tolist(), strict=True)
    route_of = [routes.get(Flow(job.name, names[src], names[dst]), ()) for src, dst in pairs]
    usage: defaultdict[int, list[Burst]] = defaultdict(list)
    carried_by_step: dict[int, defaultdict[int, float]] = {}
    phases = zip(model.demand.steps, unrolled(job.profile.phases), strict=True)
    for index, (step, (phase, every)) in enumerate(phases):
        if id(step) not in carried_by_step:  # The steps of a repeated phase are one object.
            carried = carried_by_step[id(step)] = defaultdict(float)
            for pair, size in zip(step.pairs.tolist(), step.size_bytes.tolist(), strict=True):
                for path, share in route_of[pair]:
                    for channel in path:
                        carried[channel] += size * share
        when = float(schedule.began_s[index]), float(schedule.ended_s[index]), schedule.period_s
        for channel, size in carried_by_step[id(step)].items():
            usage[channel].append(Burst(job.name, index, *when, size / every, _kind(phase), every))
    return dict(usage)


def _kind(phase: SimplePhase) -> str:
    if isinstance(phase, Collective):
        return phase.kind
    return "checkpoint" if isinstance(phase, Checkpoint) else "traffic"


def _usages_of(fabric: Fabric, routed: Mapping[str, _Routed]) -> dict[str, Usage]:
    return {name: usage_of(fabric, job, routes) for name, (job, routes) in routed.items()}


def merged(usages: Iterable[Usage]) -> Usage:
    together: defaultdict[int, list[Burst]] = defaultdict(list)
    for usage in usages:
        for channel, bursts in usage.items():
            together[channel] += bursts
    return dict(together)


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

"""Who sends over each channel, when in their iteration, and how much, under a plan."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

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


def merged(usages: Iterable[Usage]) -> Usage:
    together: defaultdict[int, list[Burst]] = defaultdict(list)
    for usage in usages:
        for channel, bursts in usage.items():
            together[channel] += bursts
    return dict(together)

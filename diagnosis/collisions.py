"""Where flows on known paths collide, and what the model says that steering would gain."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hocket.diagnosis.usage import usage_of
from hocket.routing.flows import job_flows
from hocket.routing.plan import Flow, Plan, Route
from hocket.routing.predict import ideal_seconds, predict_seconds
from hocket.topology.fabric import Fabric
from hocket.traffic.job import Job

_MARGIN = 1.02
_IDLE = 0.01
"""A flow that sends for less of an iteration than this collides with nothing."""


class Collision(NamedTuple):
    """Flows that together can send more than a channel carries."""

    channel: int
    jobs: tuple[str, ...]
    flows: int


class Gain(NamedTuple):
    """A job's predicted iteration times on the paths in use, and on the planned ones."""

    current_s: float
    steered_s: float

    @property
    def saved(self) -> float:
        """The part of an iteration that steering would save."""
        return 1 - self.steered_s / self.current_s if self.current_s else 0.0


@dataclass(frozen=True)
class Assessment:
    """With `modelled`, some paths are unknown, and current times are means over random hashes."""

    collisions: tuple[Collision, ...] = ()
    gains: Mapping[str, Gain] = field(default_factory=dict)
    modelled: bool = False


def assess(
    fabric: Fabric, jobs: Sequence[Job], known: Plan, planned: Plan, modelled: bool
) -> Assessment:
    current_s, steered_s = (predict_seconds(fabric, jobs, plan) for plan in (known, planned))
    gains = {
        job: Gain(seconds, steered_s[job])
        for job, seconds in current_s.items()
        if seconds + steered_s[job] < float("inf")
    }
    found = sorted(collisions(fabric, jobs, known.routes), key=lambda each: (-each.flows, each))
    return Assessment(tuple(found), gains, modelled)


def collisions(
    fabric: Fabric, jobs: Sequence[Job], routes: Mapping[Flow, Route]
) -> Iterator[Collision]:
    """Only links between switches count, since no choice of path relieves a host's own.

    Jobs drift against each other, so their flows meet. One job's meet only within its own phases.
    """
    crossing: defaultdict[int, defaultdict[Flow, float]] = defaultdict(lambda: defaultdict(float))
    for job in jobs:
        idle_s = _IDLE * ideal_seconds(fabric, job)
        for flow, size_bytes in job_flows(fabric, job).items():
            fastest_bps = min(fabric.rate_of(flow.src), fabric.rate_of(flow.dst))
            for path, share in (
                routes.get(flow, ()) if 8 * size_bytes / fastest_bps > idle_s else ()
            ):
                for channel in path[1:-1]:
                    crossing[channel][flow] += share * fastest_bps
    overrun = {
        channel
        for job in jobs
        for channel, bursts in usage_of(fabric, job, routes).items()
        if 8 * sum(burst.size_bytes for burst in bursts) / fabric.channels[channel].rate_bps
        > _MARGIN * sum(burst.ended_s - burst.began_s for burst in bursts)
    }
    for channel, rates_bps in crossing.items():
        names = tuple(sorted({flow.job for flow in rates_bps}))
        is_too_much = sum(rates_bps.values()) > _MARGIN * fabric.channels[channel].rate_bps
        if is_too_much and len(rates_bps) > 1 and (len(names) > 1 or channel in overrun):
            yield Collision(channel, names, len(rates_bps))

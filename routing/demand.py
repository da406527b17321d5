"""A job's traffic between hosts, as arrays."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from hocket.routing.flows import JobTraffic
from hocket.routing.kernels import Floats, Ints, joined
from hocket.topology.paths import Layout
from hocket.traffic.flows import Flows
from hocket.traffic.job import Job
from hocket.traffic.profile import (
    Collective,
    Compute,
    Join,
    SimplePhase,
    Transfer,
    occurrences,
    unrolled,
)


class DemandStep(NamedTuple):
    """A phase: what it sends over each of the job's pairs, and its length on host links alone.

    A phase that sends lasts at least `min_seconds`. One that sends nothing is compute, or a
    collective inside servers, and lasts `seconds`. With `wait` false, either runs behind the steps
    that follow. A `join` step waits for all of those. A step runs only in the last of each `every`
    iterations. The steps of a repeated phase are one object.
    """

    pairs: Ints
    size_bytes: Floats
    seconds: float
    wait: bool
    min_seconds: float = 0.0
    every: int = 1
    join: bool = False


@dataclass(frozen=True, eq=False)
class Demand:
    """Pair i leads from host number `src[i]` to `dst[i]`. Pairs within a server are left out."""

    job: Job
    src: Ints
    dst: Ints
    steps: tuple[DemandStep, ...]


def demand_of(layout: Layout, job: Job) -> Demand:
    hosts, traffic = len(layout.host_names), JobTraffic(layout, job)
    # Hashing a phase reads all of its groups, so each written phase is hashed only once.
    written = {id(each.phase): each.phase for each in occurrences(job.profile.phases)}
    distinct: dict[SimplePhase, int] = {}
    number_of = {key: distinct.setdefault(phase, len(distinct)) for key, phase in written.items()}
    sent = {n: traffic.of(phase) for phase, n in distinct.items() if isinstance(phase, Transfer)}
    keys = np.unique(joined(flows.src * hosts + flows.dst for flows, _ in sent.values()))
    phases = list(distinct)

    @cache
    def step_of(number: int, every: int) -> DemandStep:
        phase = phases[number]
        if isinstance(phase, Compute | Join):
            seconds = phase.seconds if isinstance(phase, Compute) else 0.0
            return DemandStep(
                keys[:0], np.zeros(0), seconds, True, 0.0, every, isinstance(phase, Join)
            )
        flows, inside_s = sent[number]
        least_s = max(inside_s, phase.min_seconds if isinstance(phase, Collective) else 0.0)
        pairs = np.searchsorted(keys, flows.src * hosts + flows.dst)
        seconds = max(least_s, busiest_link(layout, flows))
        return DemandStep(pairs, flows.size_bytes, seconds, phase.wait, least_s, every)

    steps = (step_of(number_of[id(phase)], every) for phase, every in unrolled(job.profile.phases))
    return Demand(job, keys // hosts, keys % hosts, tuple(steps))


def busiest_link(layout: Layout, flows: Flows) -> float:
    """How long the busiest of the hosts' own links takes. Given rates, it is the utilisation."""
    # Counting by the hosts' own numbers would cost each small job a pass over the whole fabric.
    channels = np.concatenate((layout.host_channel[flows.src], layout.host_channel[flows.dst] ^ 1))
    seconds = np.concatenate((flows.size_bytes, flows.size_bytes)) / layout.bytes_per_s[channels]
    link = np.searchsorted(np.sort(channels), channels)
    return float(np.bincount(link, seconds).max(initial=0))

"""A job's traffic between hosts, as arrays."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hocket.routing.kernels import Floats, Ints, joined
from hocket.topology.paths import Layout
from hocket.traffic.flows import flows_of
from hocket.traffic.job import Job
from hocket.traffic.profile import Collective, Compute, Exchange, Join, SimplePhase, unrolled


class Step(NamedTuple):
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
    steps: tuple[Step, ...]


def demand_of(layout: Layout, job: Job) -> Demand:
    hosts = len(layout.host_names)
    host_of_rank = np.array([layout.host_number[host] for host in job.hosts], np.int64)
    order = list(unrolled(job.profile.phases))
    sent = {
        phase: _between_hosts(layout, host_of_rank, phase, job)
        for phase, _ in dict.fromkeys(order)
        if isinstance(phase, Collective | Exchange)
    }
    keys = np.unique(joined(keys for keys, _ in sent.values()))

    def step_of(phase: SimplePhase, every: int) -> Step:
        if not isinstance(phase, Collective | Exchange):
            seconds = phase.seconds if isinstance(phase, Compute) else 0.0
            return Step(keys[:0], np.zeros(0), seconds, True, 0.0, every, isinstance(phase, Join))
        own, sizes = sent[phase]
        least_s = phase.min_seconds if isinstance(phase, Collective) else 0.0
        seconds = max(least_s, _drain_s(layout, own, sizes))
        return Step(np.searchsorted(keys, own), sizes, seconds, phase.wait, least_s, every)

    distinct = {entry: step_of(*entry) for entry in dict.fromkeys(order)}
    steps = tuple(distinct[entry] for entry in order)
    return Demand(job, keys // hosts, keys % hosts, steps)


def _between_hosts(
    layout: Layout, host_of_rank: Ints, phase: Collective | Exchange, job: Job
) -> tuple[Ints, Floats]:
    """Each pair as one number, in order, and its bytes."""
    flows = flows_of(phase, job.profile)
    src, dst = host_of_rank[flows.src], host_of_rank[flows.dst]
    apart = layout.server[src] != layout.server[dst]
    keys, which = np.unique((src * len(layout.host_names) + dst)[apart], return_inverse=True)
    return keys, np.bincount(which, flows.size_bytes[apart]).astype(np.float64)


def _drain_s(layout: Layout, keys: Ints, size_bytes: Floats) -> float:
    ends = np.divmod(keys, len(layout.host_names))
    loads = (np.bincount(e, size_bytes / layout.bytes_per_s[layout.host_channel[e]]) for e in ends)
    return max(float(load.max(initial=0)) for load in loads)

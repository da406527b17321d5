"""A job's schedule as the phases that the router and the simulator take.

A real iteration has thousands of collectives. They are merged into fewer, longer bursts with the
same bytes and the same shares of compute, hidden traffic and exposed traffic.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache

from hocket.traffic.nccl.settings import NcclSettings
from hocket.traffic.profile import Block, Collective, Compute, Join, Phase, Profile
from hocket.training.collectives import Groups, Traffic
from hocket.training.constants import FITTED
from hocket.training.estimate import as_it_would_run
from hocket.training.job import TrainingJob
from hocket.training.schedule import Stretch, schedule_of
from hocket.training.segments import Segment

# Bursts are merged until an iteration has about this many phases.
PHASE_BUDGET = 80
_COMPUTE_CAPABILITY = {"ampere": 8.0, "hopper": 9.0, "blackwell": 10.0, "blackwell_ultra": 10.3}

_Members = Callable[[Groups, bool], tuple[tuple[int, ...], ...]]


def profile_of(job: TrainingJob) -> Profile:
    """Rank r is GPU r, and ranks are taken to fill their servers in order."""
    job, stages, *_ = as_it_would_run(job)

    @cache
    def members(groups: Groups, backward: bool) -> tuple[tuple[int, ...], ...]:
        return tuple(group[::-1] if backward else group for group in groups.members(job.gpus))

    def burst(stretch: Stretch, bursts: int) -> list[Phase]:
        factor, chunks = stretch.repeat / bursts, job.parallel.interleave
        return _joined(
            [p for each in stretch.segments for p in _phases(each, factor, chunks, members)]
        )

    schedule = schedule_of(job, stages, FITTED)
    iteration_s = sum(stretch.seconds for stretch in schedule)
    phases: list[Phase] = []
    for stretch in schedule:
        whole = burst(stretch, 1)
        affordable = int(PHASE_BUDGET * stretch.seconds / iteration_s / len(whole))
        sends_only = all(p.kind == "send" for p in whole if isinstance(p, Collective))
        real = stretch.repeat * (job.parallel.interleave if sends_only else stretch.bursts)
        bursts = min(affordable, math.ceil(real))
        if bursts > 1 and len(whole) > 1:
            phases.append(Block(tuple(burst(stretch, bursts)), repeat=bursts))
        else:
            phases += whole
    capability = min(_COMPUTE_CAPABILITY[gpu.generation] for gpu in job.gpu_types)
    settings = NcclSettings.parse({"compute_capability": capability})
    return Profile(job.gpus, tuple(_joined(phases)), backend="nccl", nccl=settings)


def _phases(segment: Segment, factor: float, chunks: int, members: _Members) -> Iterator[Phase]:
    """Traffic between the servers of an NVLink domain is kept, in case a placement parts them."""

    def collectives(traffic: Traffic, seconds: float, wait: bool) -> Iterator[Collective]:
        kind, size_bytes = traffic.kind, factor * traffic.size_bytes
        groups = members(traffic.groups, traffic.backward)
        if kind == "send" and chunks > 1:
            # Every chunk but the last goes on from the last stage to the first.
            ends = tuple((group[-1], group[0]) for group in groups)
            yield Collective(kind, size_bytes * (chunks - 1) / chunks, ends, wait=False)
        least_s = factor * seconds
        yield Collective(kind, size_bytes, groups, wait, least_s, call_bytes=traffic.call_bytes)

    hidden = [traffic for traffic in segment.hidden if traffic.leaves_server]
    in_domain = [each for each in segment.exposed if each.leaves_server and not each.on_network]
    for traffic in hidden:
        yield from collectives(traffic, segment.hidden_s, wait=False)
    busy_s = segment.busy_s if hidden else max(segment.busy_s, segment.hidden_s)
    yield Compute(factor * (busy_s - sum(traffic.seconds for traffic in in_domain)))
    for traffic in in_domain:
        yield from collectives(traffic, traffic.seconds, wait=True)
    if hidden:
        yield Join()
    for traffic in segment.exposed:
        if traffic.on_network:
            yield from collectives(traffic, traffic.seconds, wait=True)


def _joined(phases: list[Phase]) -> list[Phase]:
    """The same phases, with neighbouring computes made one."""
    joined: list[Phase] = []
    for phase in phases:
        if isinstance(phase, Compute) and joined and isinstance(last := joined[-1], Compute):
            joined[-1] = Compute(last.seconds + phase.seconds)
        else:
            joined.append(phase)
    return joined

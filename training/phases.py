"""A job's schedule as the phases that the router and the simulator take.

A real iteration has thousands of collectives. They are merged into fewer, longer bursts with the
same bytes and the same shares of compute, hidden traffic and exposed traffic.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache

from hocket.traffic.profile import Block, Collective, Compute, Join, Phase, Profile
from hocket.training.collectives import Groups, Traffic
from hocket.training.constants import FITTED
from hocket.training.job import TrainingJob
from hocket.training.schedule import Step, Stretch, schedule_of
from hocket.training.stages import stages_of

# Bursts are merged until an iteration has about this many phases.
PHASE_BUDGET = 80

_Members = Callable[[Groups, bool], tuple[tuple[int, ...], ...]]


def profile_of(job: TrainingJob) -> Profile:
    """Rank r is GPU r, and ranks are taken to fill their servers in order."""

    @cache
    def members(groups: Groups, backward: bool) -> tuple[tuple[int, ...], ...]:
        return tuple(group[::-1] if backward else group for group in groups.members(job.gpus))

    def burst(stretch: Stretch, bursts: int) -> list[Phase]:
        factor, chunks = stretch.repeat / bursts, job.parallel.interleave
        return _joined(
            [p for step in stretch.steps for p in _phases(step, factor, chunks, members)]
        )

    schedule = schedule_of(job, stages_of(job, FITTED), FITTED)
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
    return Profile(job.gpus, tuple(_joined(phases)), backend="nccl")


def _phases(step: Step, factor: float, chunks: int, members: _Members) -> Iterator[Phase]:
    def collective(traffic: Traffic, seconds: float, wait: bool) -> Collective:
        groups = members(traffic.groups, traffic.backward)
        return Collective(traffic.kind, factor * traffic.size_bytes, groups, wait, factor * seconds)

    hidden = [traffic for traffic in step.hidden if traffic.on_network]
    if hidden:
        yield from (collective(traffic, step.hidden_s, wait=False) for traffic in hidden)
        yield Compute(factor * step.busy_s)
        yield Join()
    else:
        yield Compute(factor * max(step.busy_s, step.hidden_s))
    for traffic in step.exposed:
        if not traffic.on_network:
            continue
        phase = collective(traffic, traffic.seconds, wait=True)
        if traffic.kind == "send" and chunks > 1:
            # Every chunk but the last goes on from the last stage to the first.
            ends = tuple((group[-1], group[0]) for group in phase.groups or ())
            yield Collective("send", phase.size_bytes * (chunks - 1) / chunks, ends, wait=False)
        yield phase


def _joined(phases: list[Phase]) -> list[Phase]:
    """The same phases, with neighbouring computes made one."""
    joined: list[Phase] = []
    for phase in phases:
        if isinstance(phase, Compute) and joined and isinstance(last := joined[-1], Compute):
            joined[-1] = Compute(last.seconds + phase.seconds)
        else:
            joined.append(phase)
    return joined

"""Jobs with fewer and longer phases, which the lab can time.

A model's layers give hundreds of phases that would each be less than a packet in the lab. Merging
a block's repeats keeps the bytes between every two NICs, the compute, and how the two overlap.
"""

from collections.abc import Iterator
from dataclasses import replace

from hocket.planning.job_spec import JobSpec
from hocket.routing.demand import demand_of
from hocket.routing.predict import ideal_seconds
from hocket.topology.fabric import Fabric
from hocket.topology.paths import layout_of
from hocket.traffic.job import Job
from hocket.traffic.profile import Block, Collective, Compute, Exchange, Join, Phase

_MOST_REPEATS = (64, 32, 16, 12, 8, 6, 4, 3, 2, 1)
_LONGEST_RECURRENCE = 4
_IDEAL_TOLERANCE = 0.02


def sends_of(fabric: Fabric, job: Job) -> float:
    """How many of a job's phases cross the fabric in a mean iteration."""
    steps = demand_of(layout_of(fabric), job).steps
    return sum(1 / step.every for step in steps if len(step.pairs))


def coarsened(fabric: Fabric, entry: JobSpec, most_sends: float) -> JobSpec:
    """Merge as little as leaves `most_sends`, and never so much that the ideal time changes.

    A rare phase of an endless job is made frequent and small, so that a short run sees its share.
    """
    job, ideal_s = entry.job, ideal_seconds(fabric, entry.job)

    def is_faithful(other: Job) -> bool:
        return abs(ideal_seconds(fabric, other) - ideal_s) <= _IDEAL_TOLERANCE * ideal_s

    if entry.iterations is None and is_faithful(frequent := _rewritten(job, None, True)):
        job = frequent
    for merged in _ever_coarser(job):
        if sends_of(fabric, job) <= most_sends or not is_faithful(merged):
            break
        job = merged
    return replace(entry, job=job)


def scaled_phase(phase: Phase, time: float, size: float) -> Phase:
    """A phase with its times and its bytes multiplied by these factors."""
    match phase:
        case Join():
            return phase
        case Compute():
            return Compute(phase.seconds * time)
        case Block():
            inner = tuple(scaled_phase(each, time, size) for each in phase.phases)
            return replace(phase, phases=inner)
        case Exchange():
            return replace(phase, flows=tuple((a, b, sent * size) for a, b, sent in phase.flows))
        case Collective():
            scaled = replace(
                phase, size_bytes=phase.size_bytes * size, min_seconds=phase.min_seconds * time
            )
            # NCCL chooses its algorithm by how long one call takes on the wire, so that is kept.
            call_bytes = phase.call_bytes or (0 if phase.nics or time == 1 else phase.size_bytes)
            return replace(scaled, call_bytes=call_bytes * size / time or None)
    return replace(phase, size_bytes=phase.size_bytes * size)


def _ever_coarser(job: Job) -> Iterator[Job]:
    return (_rewritten(job, most, False) for most in _MOST_REPEATS)


def _rewritten(job: Job, most_repeats: int | None, frequent: bool) -> Job:
    def rewrite(phase: Phase) -> Phase:
        if not isinstance(phase, Block):
            return phase
        repeat = min(phase.repeat, most_repeats or phase.repeat)
        every = min(phase.every, _LONGEST_RECURRENCE) if frequent else phase.every
        factor = phase.repeat / repeat * every / phase.every
        inner = tuple(scaled_phase(rewrite(each), factor, factor) for each in phase.phases)
        return Block(inner, repeat, every)

    phases = tuple(map(rewrite, job.profile.phases))
    return replace(job, profile=replace(job.profile, phases=phases))

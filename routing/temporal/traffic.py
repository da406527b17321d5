"""Sampling when each pattern is on the wire, as each other pattern sees it."""

import zlib

import numpy as np

from hocket.routing.kernels import Floats, Ints, joined, offsets
from hocket.routing.pacing.cycles import cycles_of, on_the_wire
from hocket.routing.pacing.offsets import footprints
from hocket.routing.problem import Problem, Routing
from hocket.routing.temporal.timelines import SAMPLES, Traffic

_WINDOWS = 6
_JITTERS = 2


def sample_traffic(
    problem: Problem, seed: int, paced: Routing | None = None, pliancy: float = 1.0
) -> Traffic:
    """Each free job takes every point of its period once, in its own random order of samples.

    A phase meets the others for as long as it lasts, so it sees their activity averaged over a
    window of its own length. The jobs of one cycle in `paced` share their order, and see each other
    as they are. At `pliancy` 1, a slow flow is only hurt by as much of a fast one as matches its
    own rate, which is what fair sharing gives; at 0, it is hurt by all of it.
    """
    patterns = [model.patterns for model in problem.models]
    counts = np.array([len(each.sensitivity) for each in patterns], np.int64)
    first, job = offsets(counts), np.repeat(np.arange(len(counts)), counts)
    window, windows_s = _windows(joined((each.burst_s for each in patterns), np.float64))
    slots = [paced.pacing.get(each.name) if paced else None for each in problem.jobs]
    cycles = cycles_of(slots)
    prints = footprints(problem, paced) if paced and cycles else []
    cycle_of = np.zeros(len(counts), np.int64)
    for number, cycle in enumerate(cycles, 1):
        cycle_of[cycle.jobs] = number

    activity = np.zeros((len(cycles) + 1, _WINDOWS, len(job), SAMPLES), np.float32)
    attention = np.ones((len(job), SAMPLES))
    for index in np.flatnonzero(counts).tolist():
        own, of_step = slice(first[index], first[index + 1]), patterns[index].of_step
        if slot := slots[index]:
            schedule, period_s = prints[index].schedule, slot.period_s
            cycle = cycles[cycle_of[index] - 1]
            moments_s = _sample_points(problem, cycle.jobs[0], seed) * cycle.seconds - slot.offset_s
            blur_s = (
                cycle.seconds / SAMPLES + _JITTERS * problem.jobs[index].profile.jitter * period_s
            )
        else:
            schedule, period_s = problem.models[index].schedule, problem.ideal_s[index]
            moments_s = _sample_points(problem, index, seed) * period_s
        seen = on_the_wire(of_step, schedule, period_s, moments_s, windows_s[:, None])
        activity[:, :, own] = seen.swapaxes(0, 1)
        if slot:
            attention[own] = on_the_wire(of_step, schedule, period_s, moments_s, blur_s)
            activity[cycle_of[index], :, own] = attention[own]
    stake = problem.weight[job] * joined((each.sensitivity for each in patterns), np.float64)
    attention *= (stake / np.maximum(attention.sum(axis=1), 1e-30))[:, None]
    traffic = Traffic(
        first_use=offsets(joined(each.uses for each in patterns)),
        use_pattern=joined(each.use_pattern + first[j] for j, each in enumerate(patterns)),
        use_bytes_per_s=joined((each.use_bytes_per_s for each in patterns), np.float64),
        job=job,
        speed=joined((each.fastest_bytes_per_s for each in patterns), np.float64) ** pliancy,
        viewpoint=cycle_of[job] * _WINDOWS + window,
        activity=activity.reshape(-1, len(job), SAMPLES),
        overlap_row=offsets(counts[job])[:-1] - first[job],
        overlap=joined((each.overlap.ravel() for each in patterns), np.float64),
        attention=attention.astype(np.float32),
        capacity=problem.layout.bytes_per_s,
        counted_on=np.arange(len(problem.layout.bytes_per_s)),
    )
    if trunks := problem.trunks:
        # Hashing fills cables unevenly, so each after the first counts for half.
        capacity = trunks.slowest(traffic.capacity) * (trunks.size + 1) / 2
        first_cable = trunks.channels[trunks.first].astype(np.int64)
        traffic = traffic._replace(capacity=capacity, counted_on=first_cable)
    return traffic if problem.leads.all() else _through_leaders(problem, traffic)


def _through_leaders(problem: Problem, traffic: Traffic) -> Traffic:
    """A leader carries its followers' traffic, so that a search moves them as one."""
    patterns, sender = len(traffic.job), np.repeat(problem.leader, np.diff(traffic.first_use))
    uses, use = np.unique(sender * patterns + traffic.use_pattern, return_inverse=True)
    return traffic._replace(
        first_use=offsets(np.bincount(uses // patterns, minlength=problem.pairs)),
        use_pattern=uses % patterns,
        use_bytes_per_s=np.bincount(use, traffic.use_bytes_per_s).astype(np.float64),
    )


def _windows(burst_s: Floats) -> tuple[Ints, Floats]:
    """Round the patterns' lengths to a few: each one's number, and their lengths."""
    scale = np.log(burst_s)
    window = ((scale - scale.min()) / (np.ptp(scale) + 1e-6) * _WINDOWS).astype(np.int64)
    members = np.maximum(np.bincount(window, minlength=_WINDOWS), 1)
    return window, np.exp(np.bincount(window, scale, _WINDOWS) / members)


def _sample_points(problem: Problem, job: int, seed: int) -> Floats:
    """The job's name seeds their order, so that another job's arrival changes nothing here."""
    rng = np.random.default_rng([seed % 2**64, zlib.crc32(problem.jobs[job].name.encode())])
    return (rng.permutation(SAMPLES) + 0.5) / SAMPLES

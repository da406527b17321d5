"""Runs of jobs that stay side by side for long."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from hocket.routing.fluid.links import Links
from hocket.routing.fluid.run import FluidRun, cut_off
from hocket.routing.fluid.workload import Workload
from hocket.routing.kernels import Flags, Floats, Ints
from hocket.routing.plan import Slot

ITERATIONS = 24
"""A run's length, in ideal iterations of its slowest job. The first quarter is warm-up."""

PERIOD_RATIO = 33.3
"""The most by which the periods of two jobs differ in a run."""

RUNS_A_BLOCK = 16
"""So many consecutive seeds go evenly through the jobs' alignments."""

_FEWEST_ITERATIONS = 5
_OUTRUN = 20
_LATTICE = RUNS_A_BLOCK + 1
_WIDEST_PACED_RATIO = 8


class Trace(NamedTuple):
    """When each job's iterations began and its last one ended, and how many are warm-up.

    Each iteration stands for `dilation` real ones. `updates` of links' loads measure its work.
    """

    boundaries_s: list[Floats]
    warm_up: Ints
    dilation: Floats
    updates: int

    def means_s(self) -> Floats:
        """Each job's mean after the warm-up, and inf for one with no whole iteration."""
        counted = (
            times[first:] for times, first in zip(self.boundaries_s, self.warm_up, strict=True)
        )
        gaps_s = [(t[-1] - t[0]) / (len(t) - 1) if len(t) > 1 else math.inf for t in counted]
        return np.asarray(gaps_s / self.dilation)


def first_starts_s(period_s: Floats, seed: int) -> Floats:
    """Free-running jobs have no alignment to count on, so each run draws one.

    Consecutive seeds step through a randomly shifted lattice. Each run is still uniform, and
    together they take every two jobs through their alignments evenly.
    """
    block, step = divmod(seed, RUNS_A_BLOCK)
    rng = np.random.default_rng(block % 2**64)
    strides = rng.permutation(max(len(period_s), _LATTICE))[: len(period_s)]
    return (rng.random(len(period_s)) + step * strides / _LATTICE) % 1 * period_s


def dilation_of(period_s: Floats, ratio: float, paced: Flags | None = None) -> Floats:
    """How many times as large to make each job's phases, so that periods differ by at most `ratio`.

    A job takes the same share of a link, and is slowed as much, whether it is 30 or a million times
    as quick as its neighbour. The widest gaps between periods are narrowed first, so like periods
    stay alike. Gaps between jobs that may share a cycle of slots are kept.
    """
    order = np.flatnonzero(period_s > 0)
    order = order[np.argsort(-period_s[order], kind="stable")]
    gaps = -np.diff(np.log(period_s[order]))
    dilation = np.ones(len(period_s))
    if gaps.sum() > math.log(ratio):
        widths = np.sort(np.append(gaps, 0.0))
        spans = np.cumsum(widths) + widths * np.arange(len(gaps), -1, -1)
        excess = np.maximum(gaps - np.interp(math.log(ratio), spans, widths), 0)
        if paced is not None:
            slower = np.cumsum(paced[order])[:-1]
            between = (slower > 0) & (slower < paced[order].sum())
            excess[between & (gaps < math.log(_WIDEST_PACED_RATIO))] = 0
        dilation[order[1:]] = np.exp(np.cumsum(excess))
    return dilation


def steady_trace(
    workload: Workload,
    links: Links,
    period_s: Floats,
    dilation: Floats,
    pacing: Mapping[str, Slot],
    seed: int,
    iterations: int,
) -> Trace:
    """Each job starts within its undilated `period_s`. One that is idle or cut off never does."""
    period_s = period_s * dilation
    runs = (period_s > 0) & ~cut_off(workload, links)
    run = FluidRun(workload, links, seed, dilation)
    run.pace(pacing)
    starts_s, longest_s = first_starts_s(period_s, seed), period_s[runs].max(initial=0)
    until_s = iterations * longest_s
    for job in np.flatnonzero(runs).tolist():
        # One that far outruns a neighbour that crawls stops early, which bounds the work.
        run.start(job, starts_s[job], round(_OUTRUN * until_s / period_s[job]))
    run.advance(math.nextafter(starts_s[runs].max(initial=0), 0))
    early = run.iterations + 1
    fewest = np.maximum(early + 1, min(_FEWEST_ITERATIONS, iterations // 2))
    while runs.any() and (run.now_s < until_s or (run.iterations < fewest)[runs].any()):
        until_s *= 1.15 if run.now_s >= until_s else 1
        run.advance(until_s)
    warm_up = np.minimum(np.maximum(early, (run.iterations + 1) // 4), run.iterations - 1)
    return Trace(run.boundaries_s(), np.maximum(warm_up, 0), dilation, run.updates)


def paced_jobs(workload: Workload, pacing: Mapping[str, Slot]) -> Flags:
    return np.array([name in pacing for name in workload.names], np.bool_)


def steady_seconds(
    workload: Workload,
    links: Links,
    ideal_s: Floats,
    pacing: Mapping[str, Slot],
    seed: int,
    iterations: int = ITERATIONS,
    period_ratio: float = PERIOD_RATIO,
) -> Floats:
    """Each job's mean in one run: 0 with no phases, and inf where it is cut off."""
    dilation = dilation_of(ideal_s, period_ratio, paced_jobs(workload, pacing))
    trace = steady_trace(workload, links, ideal_s, dilation, pacing, seed, iterations)
    return np.where(ideal_s > 0, trace.means_s(), 0.0)

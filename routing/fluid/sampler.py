"""Estimates of mean iteration times from single runs, with the luck of the jitter taken out."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hocket.routing.demand import Demand
from hocket.routing.fluid.detail import affordable, transfers_of
from hocket.routing.fluid.ideal import Alone, Schedule, baseline_s, overlaps
from hocket.routing.fluid.links import Links
from hocket.routing.fluid.steady import ITERATIONS, Trace, dilation_of, paced_jobs, steady_trace
from hocket.routing.kernels import Flags, Floats
from hocket.routing.plan import Slot
from hocket.topology.paths import Layout


class Sample(NamedTuple):
    """One run, and each job's mean by it: 0 with no phases, and inf where it is cut off."""

    seconds: Floats
    trace: Trace


class Sampler:
    """Each run has a twin, in which every job draws the same jitter on its host links alone.

    What a job takes beyond its twin is the network's doing. That also cancels any change that
    folding makes to the job's own time.
    """

    def __init__(
        self,
        layout: Layout,
        demands: Sequence[Demand],
        schedules: Sequence[Schedule],
        transfers: float | None = None,
    ) -> None:
        self._layout, self._demands, self._schedules = layout, demands, schedules
        ideal_s = np.array([schedule.period_s for schedule in schedules])
        self.detail, self.workload = affordable(demands, ideal_s, transfers)
        self.transfers_a_run = transfers_of(self.detail, self.workload, ideal_s)

    @cached_property
    def baseline_s(self) -> Floats:
        jobs = zip(self._demands, self._schedules, strict=True)
        return np.array([baseline_s(self._layout, *job) for job in jobs])

    @cached_property
    def _alone(self) -> Alone:
        return Alone(self._layout, self._demands, self.workload)

    @cached_property
    def _alone_s(self) -> Floats:
        """Fair sharing can drain an uneven exchange later than its busiest host link would."""
        exact = self._alone.run((self.baseline_s > 0).astype(np.int64), seed=0, jitter=0.0)
        drained_s = [times.max(initial=0) for times in exact.boundaries_s()]
        return np.where([overlaps(each) for each in self._demands], self.baseline_s, drained_s)

    def steady(
        self, links: Links, pacing: Mapping[str, Slot], seed: int, expected_s: Floats | None = None
    ) -> Sample:
        """A short run keeps its first alignment, so it draws that over the `expected_s` periods."""
        period_s, detail = self.baseline_s, self.detail
        if expected_s is not None and detail.iterations < ITERATIONS:
            period_s = np.where(np.isfinite(expected_s), expected_s, period_s)
        paced = paced_jobs(self.workload, pacing)
        dilation = dilation_of(period_s, detail.period_ratio, paced)
        trace = steady_trace(
            self.workload, links, period_s, dilation, pacing, seed, detail.iterations
        )
        return self.sample(trace, paced, seed)

    def sample(self, trace: Trace, paced: Flags, seed: int) -> Sample:
        """A paced job's slots absorb its jitter, so its time is taken as it is."""
        counts = np.array([len(times) - 1 for times in trace.boundaries_s])
        boundaries_s = self._alone.run(counts, seed).boundaries_s()
        twin = trace._replace(boundaries_s=boundaries_s, dilation=np.ones(len(counts)))
        luck_s = np.where(paced | (counts < 1), 0.0, twin.means_s() - self._alone_s)
        return Sample(np.where(self.baseline_s > 0, trace.means_s() - luck_s, 0.0), trace)

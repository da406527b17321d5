"""How much of a job's time the network is to blame for."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from hocket.routing.predict import baseline_seconds
from hocket.routing.problem import Problem
from hocket.topology.fabric import Fabric
from hocket.traffic.job import Job
from hocket.traffic.profile import Compute, occurrences


class Pace(NamedTuple):
    """How a job has lately run. What is not known is None."""

    measured_s: float | None = None
    stalled_s: float | None = None
    compute_s: float | None = None
    """How long its slowest rank computes in an iteration, by its agents' reports."""
    lateness_s: tuple[tuple[int, float], ...] = ()
    """Its latest ranks, each with how much longer it computes than its peers."""


class Verdict(NamedTuple):
    """Parts of a stretch of time, from 0 to 1. What is neither judged nor stalled is unknown."""

    judged: float = 0.0
    lost: float = 0.0
    stalled: float = 0.0
    """A stall that no cut in the network accounts for."""


@dataclass(frozen=True)
class Baseline:
    """What a routed job is measured against. A job that is too fine to model has no baseline."""

    fabric: Fabric
    job: Job
    is_modelled: bool

    @cached_property
    def iteration_s(self) -> float | None:
        """Its iteration time, with its own jitter, on a fabric that never congests."""
        if not self.is_modelled or self.job.profile.host_timed:
            return None
        return baseline_seconds(self.fabric, self.job)

    @cached_property
    def compute_s(self) -> float:
        return sum(
            phase.seconds * repeat
            for phase, repeat, every in occurrences(self.job.profile.phases)
            if isinstance(phase, Compute) and every == 1
        )

    def judge(self, pace: Pace, down: frozenset[int]) -> Verdict:
        """Time beyond the baseline is the network's, less any extra compute that agents report."""
        if pace.stalled_s:
            return Verdict(1.0, 1.0) if self._is_cut_off(down) else Verdict(stalled=1.0)
        if not (pace.measured_s and self.iteration_s):
            return Verdict()
        own_s = self.iteration_s + max(0.0, (pace.compute_s or 0.0) - self.compute_s)
        return Verdict(1.0, max(0.0, 1 - own_s / pace.measured_s))

    def _is_cut_off(self, down: frozenset[int]) -> bool:
        fabric = self.fabric.with_down(down)
        if not all(map(fabric.is_plugged, self.job.hosts)):
            return True
        return bool(down and self.is_modelled and (Problem(fabric, [self.job]).ends.hops < 0).any())

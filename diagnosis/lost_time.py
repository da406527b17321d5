"""How much of a job's time the network is to blame for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from hocket.diagnosis.incidents import GREY_KINDS, Incident
from hocket.diagnosis.stragglers import HostDelay
from hocket.routing.predict import baseline_seconds
from hocket.routing.problem import Problem
from hocket.topology.fabric import Fabric
from hocket.traffic.job import Job
from hocket.traffic.profile import Compute, occurrences

# A smaller delay is within the error of a measurement, and no model is run for it.
_NOISE = 0.02


class Pace(NamedTuple):
    """How a job has lately run. Its times are means, and what is not known is None."""

    measured_s: float | None = None
    stalled_s: float | None = None
    compute_s: float | None = None
    """How long an iteration's slowest rank computes, by its agents' reports."""
    delays: tuple[HostDelay, ...] = ()

    def extra_compute_s(self, job: Job) -> float:
        """What the hosts add to the compute of the job's profile."""
        declared_s = sum(
            phase.seconds * repeat / every
            for phase, repeat, every in occurrences(job.profile.phases)
            if isinstance(phase, Compute)
        )
        return max(0.0, (self.compute_s or 0.0) - declared_s)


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

    def judge(
        self,
        pace: Pace,
        down: frozenset[int],
        incidents: Sequence[Incident],
        predict_s: Callable[[], float],
    ) -> Verdict:
        """A delay that the hosts do not explain is the network's only on evidence.

        That is an incident of a link that harms the job, a dead link behind a collision, or else
        the model's iteration time on the paths in use, which `predict_s` gives.
        """
        name = self.job.name
        if pace.stalled_s:
            is_cut_off = any(each.cuts_off(name) for each in incidents) or self._is_cut_off(down)
            return Verdict(1.0, 1.0) if is_cut_off else Verdict(stalled=1.0)
        if not (pace.measured_s and self.iteration_s):
            return Verdict()
        delay_s = pace.measured_s - self.iteration_s - pace.extra_compute_s(self.job)
        if delay_s <= _NOISE * pace.measured_s:
            return Verdict(1.0)
        lost_s = delay_s
        grey = (each for each in incidents if each.kind in GREY_KINDS and not each.is_avoided)
        if not any(name in each.jobs for each in grey):
            modelled_s = max(0.0, predict_s() - self.iteration_s)
            # The model gives a mean over alignments, and jobs that a cut crowds may keep the worst.
            if modelled_s <= _NOISE * pace.measured_s or down.isdisjoint(self._links_in_reach):
                lost_s = min(delay_s, modelled_s)
        return Verdict(1 - (delay_s - lost_s) / pace.measured_s, lost_s / pace.measured_s)

    @cached_property
    def _links_in_reach(self) -> set[int]:
        return self.fabric.links_above(self.job.hosts)

    def _is_cut_off(self, down: frozenset[int]) -> bool:
        fabric = self.fabric.with_down(down)
        if not all(map(fabric.is_plugged, self.job.hosts)):
            return True
        return bool(down and self.is_modelled and (Problem(fabric, [self.job]).ends.hops < 0).any())

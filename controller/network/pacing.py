"""Slots that real jobs can keep, and withdrawing them from a job that does not."""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping
from statistics import mean

from hocket.diagnosis.incidents import Incident
from hocket.routing.plan import Plan, Slot
from hocket.routing.predict import predict_seconds
from hocket.topology.fabric import Fabric
from hocket.traffic.job import Job

_TRIAL_PERIODS = 12
_SHORTEST_TRIAL_S = 5.0
_TOLERANCE = 1.04

log = logging.getLogger(__name__)


def slots_with_slack(fabric: Fabric, jobs: list[Job], plan: Plan, slack: float) -> dict[str, Slot]:
    """Stretch all the plan's slots alike, or give none where that would use up their gain.

    Real iterations take a little longer than the model's, and a job that is always late is never
    held, so it drifts as if it had no slot.
    """
    if not plan.pacing:
        return {}
    stretch, free_s = 1 + slack, predict_seconds(fabric, jobs, Plan(plan.routes))
    # Running free, a job would bear about half of that slack too.
    cost = mean(slot.period_s * stretch / free_s[job] for job, slot in plan.pacing.items())
    if cost > 1 + slack / 2:
        return {}
    return {
        job: Slot(slot.period_s * stretch, slot.offset_s * stretch)
        for job, slot in plan.pacing.items()
    }


class PacingGuard:
    """Withdraws pacing, for the rest of its life, from a job that keeps missing its slots."""

    def __init__(self) -> None:
        self.withdrawn: set[str] = set()
        self._kept_at: dict[str, tuple[Slot, float]] = {}

    def review(
        self,
        jobs: Collection[str],
        slots: Mapping[str, Slot],
        measured_s: Callable[[str], float | None],
        now: float,
    ) -> list[str]:
        """Returns the jobs from which pacing has now been withdrawn."""
        self.withdrawn.intersection_update(jobs)
        before, self._kept_at = self._kept_at, {}
        withdrew = []
        for job, slot in slots.items():
            period_s = measured_s(job) or 0.0
            last_slot, kept_at = before.get(job, (slot, now))
            if last_slot != slot or period_s <= slot.period_s * _TOLERANCE:
                kept_at = now
            self._kept_at[job] = slot, kept_at
            trial_s = max(_SHORTEST_TRIAL_S, _TRIAL_PERIODS * slot.period_s)
            if now - kept_at > trial_s and job not in self.withdrawn:
                log.warning(
                    "withdrew pacing from job %r: it takes %.3f s against a slot of %.3f s",
                    job,
                    period_s,
                    slot.period_s,
                    extra={"job": job},
                )
                self.withdrawn.add(job)
                withdrew.append(job)
        return withdrew

    def incidents(self) -> Iterator[Incident]:
        for name in sorted(self.withdrawn):
            yield Incident.of_job("slots_missed", name, "missed its slots, and now runs unpaced")

"""Gathering the live facts of a job, and having a worker diagnose it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from hocket.controller.jobs.progress import JobProgress
from hocket.controller.jobs.sessions import MismatchError
from hocket.controller.network.links import LinkHealth
from hocket.controller.network.usage import PlanUsage
from hocket.controller.status.observer import Observer
from hocket.controller.telemetry.load import LoadWatch
from hocket.controller.workers import WorkerPool
from hocket.diagnosis.explanation import TOO_FINE, Case, Explanation, explain, with_stall
from hocket.diagnosis.incidents import Incident
from hocket.routing.plan import Plan
from hocket.topology.fabric import Fabric


@dataclass(frozen=True)
class Explainer:
    """Answers `hocket explain` and the page."""

    fabric: Fabric
    links: LinkHealth
    usage: PlanUsage
    load: LoadWatch
    progress: JobProgress
    incidents: Callable[[], list[Incident]]
    workers: WorkerPool
    observer: Observer | None

    async def explain(self, name: str, ends: tuple[str, str] | None = None) -> Explanation:
        """`ends` are the hosts of the flow whose path to justify."""
        outcome, usage = await self.usage.with_outcome()
        pace, incidents = self.progress.pace(name), [e for e in self.incidents() if name in e.jobs]
        if name in outcome.ideal_s:
            case = Case(
                declared=self.fabric,
                fabric=self.links.current_fabric(),
                job=outcome.jobs[name],
                jobs={job.name: job for job in outcome.modelled_jobs()},
                plan=Plan(outcome.plan.routes, outcome.slots),
                usage=usage,
                ideal_s=outcome.ideal_s[name],
                pace=pace,
                incidents=incidents,
                slow_bps=dict(self.load.slow_bps),
            )
            told = await self.workers.call(explain, case, ends)
        elif name in outcome.jobs:
            told = Explanation(pace.measured_s, findings=(TOO_FINE,))
        elif pace.stalled_s or incidents:
            told = Explanation()
        else:
            raise MismatchError(
                f"job {name!r} is not routed yet: it has no profile, not all its hosts are known, "
                "or it is still being planned"
            )
        if self.observer:
            told = replace(told, findings=(*told.findings, *self.observer.findings(name)))
        return with_stall(told, pace.stalled_s, incidents)

"""The paths that are really in use, where routers hash and the plan is only a wish."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from hocket.controller.background_errors import BackgroundErrors
from hocket.controller.forwarding.hosts.forwarding import HostForwarding
from hocket.controller.network.outcome import NO_PLAN, Outcome
from hocket.controller.tasks import gently, run_together, wait_for_event
from hocket.controller.workers import WorkerPool
from hocket.diagnosis.collisions import Assessment, assess
from hocket.diagnosis.explanation import Finding
from hocket.formats.units import format_seconds
from hocket.routing.plan import Flow, Plan, Route
from hocket.topology.fabric import Fabric
from hocket.traffic.job import Job

_REVIEW_S = 0.1
_REST_PER_WORK = 3


@dataclass(frozen=True)
class Observation:
    """The flows that are counted are those with more than one path to take."""

    outcome: Outcome = field(default_factory=Outcome)
    """It has only the routes that are known to be taken."""
    planned: Outcome = field(default_factory=Outcome)
    flows_known: int = 0
    flows_unknown: int = 0
    hides_cables: bool = False
    """Whether some flow is known only as far as a switch with parallel cables."""


@dataclass(eq=False)
class Observer:
    """Gathers the known paths on the event loop, and has a worker assess them."""

    _fabric: Fabric
    forwarding: HostForwarding
    _planned: Callable[[], Outcome]
    _workers: WorkerPool
    _errors: BackgroundErrors

    def __post_init__(self) -> None:
        self.latest = Observation()
        self._assessed: tuple[Observation, Assessment] = self.latest, Assessment()
        self._news = asyncio.Event()

    @property
    def assessment(self) -> Assessment | None:
        """None while the latest paths are being assessed."""
        observation, assessment = self._assessed
        return assessment if observation is self.latest else None

    async def run(self) -> None:
        await run_together(self._gather_forever(), self._assess_forever())

    def findings(self, job: str) -> tuple[Finding, ...]:
        """What an explanation of the job should add."""
        found, assessment = [], self.assessment
        if note := self.latest.outcome.notes.get(job):
            found.append(Finding("hashing", 0.0, note))
        if assessment and (gain := assessment.gains.get(job)):
            is_hashed = self.latest.flows_unknown > 0
            summary = (
                f"the model gives {format_seconds(gain.current_s)} an iteration "
                + ("as a mean over random hashes" if is_hashed else "on the probed paths")
                + " if parallel cables share evenly" * self.latest.hides_cables
                + f", and {format_seconds(gain.steered_s)} on the router's own paths"
            )
            found.append(Finding("hashing", 0.0, summary))
        return tuple(found)

    async def _gather_forever(self) -> None:
        version = None
        while True:
            started, planned = time.monotonic(), self._planned()
            ledger = self.forwarding.steering.ledger
            if version != ledger.version or planned is not self.latest.planned:
                version, observation = ledger.version, await self._gather(planned)
                if observation != self.latest or planned is not self.latest.planned:
                    self.latest = observation
                    self._news.set()
            await asyncio.sleep(_REVIEW_S + _REST_PER_WORK * (time.monotonic() - started))

    async def _gather(self, planned: Outcome) -> Observation:
        steers, earlier = self.forwarding.capabilities.steers, self.latest.outcome
        slots = planned.slots if steers else {}
        job_plans, notes, known, unknown = {}, dict(planned.notes), 0, 0
        hides_cables = False
        for name, job in planned.jobs.items():
            routes, its_known, its_unknown = await self._routes_of(job, planned)
            # Whoever caches by a job's routes keeps its work while they are the same object.
            before, _ = earlier.job_plans.get(name, NO_PLAN)
            routes_kept = before if routes == before else routes
            job_plans[name] = routes_kept, planned.plan.pacing.get(name) if steers else None
            known, unknown = known + its_known, unknown + its_unknown
            vague = sum(map(self.forwarding.hides_cable, routes.values()))
            hides_cables |= vague > 0
            if note := self._note(name, its_known, its_unknown, vague):
                notes[name] = note
        outcome = replace(planned, job_plans=job_plans, slots=slots, notes=notes)
        return Observation(outcome, planned, known, unknown, hides_cables)

    async def _routes_of(self, job: Job, planned: Outcome) -> tuple[dict[Flow, Route], int, int]:
        """A job's known routes, and how many of its flows with a choice are known and unknown."""
        steering, wished = self.forwarding.steering, planned.routes_of(job.name)
        flows = list(wished)
        if not flows:  # It is left to hashing, so only its connections show what it sends.
            hosts = set(job.hosts)
            flows = [Flow(job.name, *p) for p in steering.ledger.legs if hosts.issuperset(p)]
        routes: dict[Flow, Route] = {}
        known, unknown = 0, 0 if flows or len(set(job.hosts)) < 2 else 1
        async for flow in gently(flows):
            if not steering.tracer.forks.has_choice((flow.src, flow.dst)):
                routes.update({flow: wished[flow]} if wished else {})
            elif route := steering.ledger.known_route(flow):
                routes[flow], known = route, known + 1
            else:
                unknown += 1
        return routes, known, unknown

    def _note(self, job: str, known: int, unknown: int, vague: int) -> str | None:
        if unknown and not self.forwarding.probes:
            return f"job {job!r}: its paths are unknown, since probes are off"
        if unknown:
            flows = f"{unknown:,} of its {known + unknown:,} flows" if known else "its flows"
            return f"job {job!r}: the paths of {flows} are unknown, and left to hashing"
        if astray := self.forwarding.steering.ledger.unsettled.get(job):
            return f"job {job!r}: {astray:,} of its {known:,} flows are off their planned paths"
        if vague:
            return (
                f"job {job!r}: {vague:,} of its flows cross parallel cables that probes cannot "
                "tell apart, so they are shown on all of those, and may meet on one"
            )
        return None

    async def _assess_forever(self) -> None:
        while True:
            await wait_for_event(self._news)
            started, latest = time.monotonic(), self.latest
            jobs, assessment = latest.planned.modelled_jobs(), Assessment()
            known, planned = (
                Plan(o.plan.routes, o.slots) for o in (latest.outcome, latest.planned)
            )
            with self._errors.survive("assess the paths in use"):
                if jobs:
                    is_modelled = latest.flows_unknown > 0 or latest.hides_cables
                    case = self._fabric, jobs, known, planned, is_modelled
                    assessment = await self._workers.call(assess, *case)
                self._assessed = latest, assessment
            await asyncio.sleep(min(1.0, time.monotonic() - started))

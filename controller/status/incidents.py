"""Asks each stage what is wrong, and keeps the term's log of incidents."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Sequence

from hocket.controller.background_errors import BackgroundErrors
from hocket.controller.network.link_users import LinkUsers
from hocket.controller.status.jobs import JobStatuses
from hocket.controller.tasks import gently, run_together
from hocket.diagnosis.costs import CostMeter
from hocket.diagnosis.incidents import Cost, Incident, IncidentLog

Detector = Callable[[], Iterable[Incident]]

_REVIEW_S = 0.5
_PRICE_EVERY_S = 1.0
_REST_PER_WORK = 50
_REST_PER_PRICING = 10

log = logging.getLogger(__name__)


class Incidents:
    """Reviews run on a timer too, so that an incident's times do not depend on who asks."""

    def __init__(
        self,
        detectors: Sequence[Detector],
        errors: BackgroundErrors,
        jobs: JobStatuses,
        users: LinkUsers,
        on_change: Callable[[Sequence[Incident]], None],
    ) -> None:
        """`on_change` is given the incidents that have just begun or ended."""
        self._detectors = detectors
        self._errors = errors
        self._jobs = jobs
        self._users = users
        self._on_change = on_change
        self._log = IncidentLog()

    async def run(self) -> None:
        await run_together(self._review_forever(), self._price_forever())

    async def _price_forever(self) -> None:
        meter = CostMeter()
        while True:
            began_s = time.monotonic()
            with self._errors.survive("work out what the incidents cost"):
                jobs = await self._jobs.states()
                meter.observe(jobs, incidents := self._log.open, time.time())
                costs = {
                    each.key: await self._price(meter, each) async for each in gently(incidents)
                }
                self._log.charge(costs)
            spent_s = time.monotonic() - began_s
            await asyncio.sleep(max(_PRICE_EVERY_S, _REST_PER_PRICING * spent_s))

    async def _price(self, meter: CostMeter, incident: Incident) -> tuple[Cost, ...]:
        """A job whose data keeps off a link may lose its acknowledgements, or share a detour."""
        costs = meter.costs(incident)
        if slowed := meter.slowed_since(incident):
            beside = await self._users.jobs_beside(incident.jobs)
            costs += tuple(each for each in slowed if each.job in beside)
        if incident.link and (stopped := meter.stopped_with(incident)):
            across = self._users.jobs_across(incident.link, (each.job for each in stopped))
            costs += tuple(each for each in stopped if each.job in across)
        return costs

    async def _review_forever(self) -> None:
        while True:
            began_s = time.thread_time()
            self._review()
            await asyncio.sleep(max(_REVIEW_S, _REST_PER_WORK * (time.thread_time() - began_s)))

    @property
    def latest(self) -> list[Incident]:
        """Those that were open at the last review."""
        return self._log.open

    def open(self) -> list[Incident]:
        self._review()
        return self._log.open

    def ended(self) -> list[Incident]:
        return list(self._log.ended)

    def _review(self) -> None:
        found: list[Incident] = []
        for detect in self._detectors:
            with self._errors.survive(f"run the detector {detect.__qualname__}"):
                found += detect()
        found += self._errors.incidents()
        if changed := self._log.update(found, time.time()):
            self._on_change(changed)
        for incident in changed:
            about = {
                "link": incident.link,
                "switch": incident.component if incident.component in incident.switches else None,
                "job": incident.component if incident.component in incident.jobs else None,
            }
            if incident.ended_unix_s is None:
                log.warning("incident %s: %s", incident.kind, incident.summary, extra=about)
            else:
                log.info("incident %s has ended", incident.id, extra=about)

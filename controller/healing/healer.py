"""The loop that weighs the faults of links, and tells the link states what it decides."""

import asyncio
import json
import math
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace

from hocket.controller.background_errors import BackgroundErrors
from hocket.controller.healing.actions import Reach, action_of, action_with_no_case
from hocket.controller.healing.cases import PROOF_S, Case, Caseload
from hocket.controller.healing.faults import LinkFaults
from hocket.controller.network.link_users import LinkUsers
from hocket.controller.network.links import LinkHealth
from hocket.controller.store.records import StoredRecords
from hocket.controller.tasks import run_together, wait_for_event
from hocket.controller.workers import Worker
from hocket.diagnosis.echoes.verdicts import incident_of
from hocket.diagnosis.incidents import Incident
from hocket.planning.healing_forecast import Question
from hocket.planning.healing_limits import Candidate, Suspects, refusals
from hocket.planning.placement import Neighbours
from hocket.topology.fabric import Fabric, Link

_KEY = "healing"
_TICK_S = 0.25
_RETRY_S = 1.0
_ASK_AGAIN_S, _REST_PER_WORK = 5.0, 10
_REPORTS_A_PROOF = 6
_RESENT_S = 15.0
"""By this long after traffic has left a black hole, senders have sent again what it swallowed."""


@dataclass(eq=False)
class Healer:
    """The limits and the model have a worker each, so that a black hole waits for no forecast."""

    _fabric: Fabric
    _faults: LinkFaults
    _links: LinkHealth
    _users: LinkUsers
    _present: Callable[[], tuple[Fabric, Neighbours]]
    _revision: Callable[[], int]
    """It changes whenever jobs or links do."""
    _reach: Reach
    _set_on_trial: Callable[[frozenset[int]], None]
    _stored: StoredRecords
    _checker: Worker
    _forecaster: Worker
    _errors: BackgroundErrors

    def __post_init__(self) -> None:
        proof_s = max(PROOF_S, _REPORTS_A_PROOF * self._faults.report_s)
        self.caseload = Caseload(not self._reach.held_back_by, proof_s)
        self._checked: object = None
        self._asked: dict[Suspects, tuple[int, float, float]] = {}
        """For each case, the revision and the share last asked about, and when to ask again."""
        self._out_since: dict[Suspects, float] = {}
        self._wake, self._to_name, self._to_ask, self._to_store = (
            asyncio.Event() for _ in range(4)
        )

    def restore(self) -> None:
        self._stored.read(_KEY, lambda text: self.caseload.restore(self._fabric, json.loads(text)))
        self._apply()

    def wake(self) -> None:
        self._wake.set()

    async def run(self) -> None:
        await run_together(
            self._review_forever(),
            self._name_jobs_forever(),
            self._ask_forever(),
            self._store_forever(),
        )

    def release(self, links: Collection[int]) -> None:
        self.caseload.release(links)
        self._apply()

    def incidents(self) -> Iterator[Incident]:
        """The links' incidents, with what is done. Each stays open while its link is healed."""
        own = list(self._own_incidents())
        by_id = {each.id: each for each, _ in own}
        by_link: dict[Link | None, Incident] = {each.link: each for each, _ in own if each.link}
        derated, told = {self._fabric.links[link] for link in self._links.usable_bps}, set()
        for incident in self._faults.incidents(time.monotonic()):
            told.add(incident.id)
            if ours := by_id.get(incident.id) or by_link.get(incident.link):
                jobs = tuple(sorted({*incident.jobs, *ours.jobs}))
                incident = replace(
                    incident, jobs=jobs, action=ours.action, is_avoided=ours.is_avoided
                )
            elif action := action_with_no_case(incident, self._reach, incident.link in derated):
                incident = replace(incident, action=action)
            yield incident
        for incident, case in own:
            if self.caseload.acts and case.is_admitted and incident.id not in told:
                yield incident

    def _own_incidents(self) -> Iterator[tuple[Incident, Case]]:
        now = time.monotonic()
        for links, case in self.caseload.cases.items():
            out_s = now - self._out_since.get(links, math.inf)
            is_down = all(link in self._links.down for link in links)
            proof_s = self.caseload.proof_s(case)
            incident = replace(
                incident_of(self._fabric, case.symptom.fault, lambda _: (), {}),
                jobs=tuple(sorted(case.jobs or ())),
                action=action_of(self._fabric, case, proof_s, self._reach, is_down),
                is_avoided=self._reach.moves_all
                and out_s >= _RESENT_S * (case.kind == "black_hole"),
            )
            yield incident, case

    async def _review_forever(self) -> None:
        while True:
            await wait_for_event(self._wake, _TICK_S)
            with self._errors.survive("review the faulty links"):
                await self._review(time.monotonic())
                continue
            await asyncio.sleep(_RETRY_S)

    async def _review(self, now: float) -> None:
        faults, caseload = self._faults, self.caseload
        caseload.review(faults.symptoms(now), faults.is_watched, now)
        caseload.on_passing(faults.passing)
        self._to_name.set()
        cases = caseload.by_urgency()
        candidates = [Candidate(case.links, case.symptom.useful) for case in cases]
        state = candidates, self._links.unhealed()
        is_new = any(not (case.is_admitted or case.refusal) for case in cases)
        if cases and (is_new or state != self._checked):
            fabric = self._fabric.with_down(state[1])
            for links, why in (await self._checker.call(refusals, fabric, candidates)).items():
                caseload.change(links, is_admitted=not why, refusal=why)
            self._checked = state
        self._to_ask.set()
        self._apply()

    def _apply(self) -> None:
        caseload, now = self.caseload, time.monotonic()
        out = (links for links, case in caseload.cases.items() if caseload.acts and case.is_out)
        self._out_since = {links: self._out_since.get(links, now) for links in out}
        self._links.set_healed(caseload.out_of_use(), caseload.planned_rates_bps(self._fabric))
        self._set_on_trial(caseload.on_trial())
        self._to_store.set()

    async def _name_jobs_forever(self) -> None:
        """It starts from the plan as it is before traffic moves, and nothing waits for it."""
        while True:
            await wait_for_event(self._to_name)
            if new := [links for links, case in self.caseload.cases.items() if case.jobs is None]:
                with self._errors.survive("find the jobs on a faulty link"):
                    await self._users.refresh()
                for links in new:
                    jobs = frozenset(job for link in links for job in self._users.jobs_on(link))
                    self.caseload.change(links, jobs=jobs)

    async def _ask_forever(self) -> None:
        while True:
            await wait_for_event(self._to_ask)
            self._asked = {k: each for k, each in self._asked.items() if k in self.caseload.cases}
            if case := next(filter(self._is_due, self.caseload.by_urgency()), None):
                with self._errors.survive("predict what healing gains"):
                    await self._ask(case)
                self._to_ask.set()

    def _is_due(self, case: Case) -> bool:
        if not case.is_admitted or case.is_useless:
            return False
        revision, useful, due = self._asked.get(case.links, (-1, math.nan, 0.0))
        is_stale = revision != self._revision() or case.should_leave is None
        return useful != case.symptom.useful or (is_stale and time.monotonic() >= due)

    async def _ask(self, case: Case) -> None:
        links, useful = case.links, case.symptom.useful
        began, revision = time.monotonic(), self._revision()
        fabric, running = self._present()
        rates_bps = {link: useful * self._fabric.links[link].rate_bps for link in links}
        fabric = fabric.with_rates(rates_bps).with_down(fabric.down.difference(links))
        crossing = {job for link in links for job in self._users.maybe_on(link)}
        unmodelled = len(crossing.difference(job.name for job in running.jobs))
        question = Question(fabric, running, links, useful, case.is_out, unmodelled)
        try:
            answer = await self._forecaster.call(question.answer)
        finally:
            now = time.monotonic()
            rest_s = max(_ASK_AGAIN_S, _REST_PER_WORK * (now - began))
            self._asked[links] = revision, useful, now + rest_s
        speed_up = max(answer.speed_up, case.speed_up) if self.caseload.acts else answer.speed_up
        self.caseload.change(links, should_leave=answer.should_leave, speed_up=speed_up)
        self._apply()

    async def _store_forever(self) -> None:
        """Traffic moves first, since a slow or full store must not keep it on a bad link."""
        saved = None if _KEY in self._stored.damaged else self._stored.found.get(_KEY, "[]")
        while True:
            await wait_for_event(self._to_store)
            if (text := json.dumps(self.caseload.to_document(self._fabric))) != saved:
                with self._errors.survive("store the healed links"):
                    await self._stored.write({_KEY: text})
                    saved = text
                    continue
                await asyncio.sleep(_RETRY_S)

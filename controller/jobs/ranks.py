"""Watching each job's ranks for hangs, crashes and stragglers."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from hocket.controller.background_errors import BackgroundErrors
from hocket.controller.jobs.progress import OWN_PAUSE_S
from hocket.controller.jobs.registry import JobRecord
from hocket.controller.jobs.sessions import JobSession
from hocket.controller.tasks import gently, run_together
from hocket.diagnosis.crashes import find_crash
from hocket.diagnosis.incidents import Incident
from hocket.diagnosis.positions import place_in
from hocket.diagnosis.standstills import find_culprits, patience_s
from hocket.diagnosis.stragglers import find_stragglers

CRASH_SHOWN_S = 300.0
"""A crash outlasts its job by this long, unless the job runs again."""

_REVIEW_S = 0.5
_REST_PER_WORK = 50
_LONGEST_REST_S = 10.0
_UNHEARD_S = 5.0
_TIMES_TO_BE_A_HABIT = 2
_LONGEST_HABIT_S = 300.0


@dataclass
class _Case:
    """What is known of one session's ranks."""

    job: str
    session: JobSession
    hosts: tuple[str, ...] = ()
    hangs: list[Incident] = field(default_factory=list)
    stopped_at: float = 0.0
    crash: Incident | None = None
    crashed_at: float = 0.0
    ended_at: float | None = None
    steps_seen: int = 0
    recoveries: Counter[tuple[object, ...]] = field(default_factory=Counter)
    habits_s: dict[tuple[object, ...], float] = field(default_factory=dict)
    """How long ranks have stood at a place and then gone on, as one does to save a checkpoint."""

    def placed(self, incident: Incident) -> Incident:
        known, ranks = self.session.hosts, self.session.ranks
        hosts = self.hosts if len(self.hosts) == ranks else [known.get(r, "") for r in range(ranks)]
        return incident.in_job(self.job, hosts)


class RankWatch:
    """Gathers each job's evidence on the event loop, and has a thread judge it."""

    def __init__(
        self,
        records: Mapping[str, JobRecord],
        sessions: Mapping[str, JobSession],
        is_cut_off: Callable[[str], bool],
        errors: BackgroundErrors,
    ) -> None:
        """`is_cut_off` says whether the network is known to drop all of some of a job's packets."""
        self._records = records
        self._sessions = sessions
        self._is_cut_off = is_cut_off
        self._errors = errors
        self._cases: dict[JobSession, _Case] = {}
        self._deaf_until = 0.0

    async def run(self) -> None:
        await run_together(self._forever(self.review_stops), self._forever(self.review_steps))

    def incidents(self) -> Iterator[Incident]:
        for case in self._cases.values():
            is_running = not (case.crash or case.hangs or case.ended_at or case.session.exits)
            slow = case.session.stragglers.incidents if is_running else ()
            yield from map(case.placed, [case.crash] if case.crash else [*case.hangs, *slow])

    def explains_stall(self, job: str) -> bool:
        case = self._cases.get(self._sessions[job]) if job in self._sessions else None
        return bool(case and (case.hangs or case.crash))

    def on_end(self, job: str, session: JobSession) -> None:
        """A job can fail and end between two reviews."""
        if session.exits:
            self._cases.setdefault(session, _Case(job, session))

    def excuse(self, now: float) -> None:
        """The daemon itself was paused, so what it knows of the ranks is old until they speak."""
        self._deaf_until = now + _UNHEARD_S

    async def review_stops(self, now: float) -> None:
        for job, session in self._sessions.items():
            if session.standstills or session.exits:
                self._case(job, session)
        async for case in gently(list(self._cases.values())):
            session, current = case.session, self._sessions.get(case.job)
            if current is not session:
                case.ended_at = case.ended_at or now
            self._review_exits(case, current, now)
            if not case.ended_at:
                if now >= self._deaf_until:
                    await self._review_standstills(case, now)
            elif not (case.crash or session.exits) or now - case.ended_at > (
                CRASH_SHOWN_S if case.crash else _UNHEARD_S
            ):
                del self._cases[session]

    async def review_steps(self, _now: float) -> None:
        for job, session in list(self._sessions.items()):
            case = self._case(job, session) if session.last_step_at else None
            if case and case.steps_seen != session.steps.version:
                case.steps_seen, steps = session.steps.version, session.steps.window()
                late = [e for e in session.stragglers.incidents if e.kind == "late_rank"]
                before = [rank for each in late for rank in each.ranks]
                stages = await asyncio.to_thread(session.steps.stages)
                session.stragglers = await asyncio.to_thread(find_stragglers, steps, stages, before)

    async def _forever(self, review: Callable[[float], Awaitable[None]]) -> None:
        while True:
            began = time.monotonic()
            with self._errors.survive("review the jobs' ranks"):
                await review(began)
            ended = time.monotonic()
            rest_s = min(max(_REVIEW_S, _REST_PER_WORK * (ended - began)), _LONGEST_REST_S)
            await asyncio.sleep(rest_s)
            if time.monotonic() - ended > rest_s + OWN_PAUSE_S:
                self.excuse(time.monotonic())

    def _case(self, job: str, session: JobSession) -> _Case:
        if (case := self._cases.get(session)) is None:
            case = self._cases[session] = _Case(job, session)
        if record := self._records.get(job):
            case.hosts = record.job.hosts
        return case

    def _review_exits(self, case: _Case, current: JobSession | None, now: float) -> None:
        session = case.session
        runs_again = current and not current.exits and (current.last_step_at or 0) > case.crashed_at
        if runs_again and (case.crash or current is not session):
            case.crash, session.exits = None, {}
        elif crash := find_crash(session.exits, session.ranks, now):
            # Ranks that time out one after another fail of the hang that was already named.
            if case.hangs and not crash.ranks:
                crash = replace(
                    case.hangs[0], kind="crash", summary=f"it failed since {case.hangs[0].summary}"
                )
            if not (case.crash and case.crash.id != crash.id):
                case.crash, case.crashed_at = crash, now

    async def _review_standstills(self, case: _Case, now: float) -> None:
        session, found = case.session, list[Incident]()
        silences = _silences(session, now) if session.standstills else {}
        still = {r: each for r, each in session.standstills.items() if r not in silences}
        if case.crash or any(each.error or each.vanished for each in session.exits.values()):
            return
        if still and len(still) + len(silences) == session.ranks:
            stopped_at = max(each.since for each in still.values())
            case.stopped_at = case.stopped_at if case.hangs else stopped_at
            if now - case.stopped_at >= patience_s(session.learner.period_s):
                evidence = still, silences, self._is_cut_off(case.job), now
                found = await asyncio.to_thread(find_culprits, *evidence)
        stood_s = now - case.stopped_at
        for hang in () if found else case.hangs:
            if hang.stack:
                case.recoveries[key := _habit(hang)] += 1
                if case.recoveries[key] >= _TIMES_TO_BE_A_HABIT:
                    case.habits_s[key] = min(2 * stood_s, _LONGEST_HABIT_S)
        case.hangs = [each for each in found if stood_s >= case.habits_s.get(_habit(each), 0.0)]


def _habit(hang: Incident) -> tuple[object, ...]:
    return hang.ranks, place_in(hang.stack) if hang.stack else None


def _silences(session: JobSession, now: float) -> dict[int, str]:
    """The ranks that cannot say where they stand, each with the reason."""
    silences = {}
    for rank in range(session.ranks):
        if rank in session.exits:
            silences[rank] = "has exited"
        elif rank not in session.lives:
            silences[rank] = "has made no call, or cannot reach the controller"
        elif now - session.heard_at[rank] > _UNHEARD_S:
            silences[rank] = "is no longer heard from, as when its server is down"
    return silences

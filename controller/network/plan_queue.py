"""Deciding what the router works on next, so that no one job can hold up the others.

A job that is new to the plan is a newcomer. When a replan fails or drags on, its newcomers are the
suspects: they are deferred, the rest is planned without them, and they are tried again later.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

from hocket.diagnosis.incidents import Incident
from hocket.traffic.job import Job

FIRST_RETRY_S = 1.0
LONGEST_RETRY_S = 60.0
PATIENCE_S = 0.75
"""How long a newcomer may at first keep later changes waiting. It doubles with each deferral."""
_WORTH_STOPPING_S = 0.25
_TIMES_THE_USUAL = 3


@dataclass(frozen=True)
class Attempt:
    """One run of the router."""

    revision: int
    jobs: Mapping[str, Job]
    newcomers: tuple[str, ...]
    """The jobs that the plan does not yet hold as they are now, the largest last."""
    began_at: float


@dataclass(frozen=True)
class _Setback:
    """Why a job, or the whole plan, is waiting for another try."""

    failure: str | None = None
    retry_at: float = 0.0
    count: int = 0

    def after(self, failure: str, now: float) -> "_Setback":
        wait_s = min(FIRST_RETRY_S * 2 ** min(self.count, 16), LONGEST_RETRY_S)
        return _Setback(failure, now + wait_s, self.count + 1)


@dataclass(frozen=True)
class _Deferral:
    job: Job
    setback: _Setback = field(default_factory=_Setback)


class PlanQueue:
    """Jobs are compared by identity, as a snapshot gives them."""

    def __init__(self) -> None:
        self.planned = -1
        """The latest revision that the plan reflects, but for the deferred jobs."""
        self.caught_up = -1
        """The latest revision that took in a deferred job."""
        self._jobs: Mapping[str, Job] = {}
        self._deferred: dict[str, _Deferral] = {}
        self._setback = _Setback()
        self._failed_revision = -1
        self._batch = 1
        self._is_retry_turn = False
        self._usual_s = 0.0

    def next_attempt(self, revision: int, jobs: Mapping[str, Job], now: float) -> Attempt | None:
        """News and deferred jobs take turns. Returns None where there is nothing to do yet."""
        self._deferred = {n: d for n, d in self._deferred.items() if jobs.get(n) is d.job}
        if revision == self._failed_revision and now < self._setback.retry_at:
            return None
        has_news = revision > self.planned
        due = [name for name, each in self._deferred.items() if each.setback.retry_at <= now]
        if not has_news and not due:
            return None
        retried = _by_size(due, jobs)[: self._batch] if self._is_retry_turn or not has_news else []
        waiting = self._deferred.keys() - retried
        # A deferred job that has been planned before keeps its place as it was then.
        chosen = {
            name: self._jobs[name] if name in waiting else job
            for name, job in jobs.items()
            if name not in waiting or name in self._jobs
        }
        newcomers = [name for name, job in chosen.items() if self._jobs.get(name) is not job]
        # A retry is a revision of its own, so that its rules can be waited for.
        revision = max(revision, self.planned + 1)
        return Attempt(revision, chosen, tuple(_by_size(newcomers, chosen)), now)

    def next_retry_at(self) -> float | None:
        if self._setback.failure is not None:
            return self._setback.retry_at
        return min((each.setback.retry_at for each in self._deferred.values()), default=None)

    def should_stop(
        self, attempt: Attempt, revision: int, jobs: Mapping[str, Job], now: float
    ) -> bool:
        """Whether the largest newcomer has ended, or has kept later changes waiting too long.

        Stopping loses the router's caches, so a replan of the usual length is left to finish.
        """
        if revision == attempt.revision or not attempt.newcomers:
            return False
        largest = attempt.newcomers[-1]
        patience_s = _WORTH_STOPPING_S
        if largest in jobs:
            patience_s = PATIENCE_S * 2 ** min(self._setback_of(largest).count, 16)
        return now - attempt.began_at > max(patience_s, _TIMES_THE_USUAL * self._usual_s)

    def stopped(self, attempt: Attempt) -> None:
        largest = attempt.newcomers[-1]
        setback = self._setback_of(largest)
        self._defer(attempt, largest, replace(setback, count=setback.count + 1))

    def succeeded(self, attempt: Attempt, now: float) -> None:
        self.planned, self._jobs, self._setback = attempt.revision, attempt.jobs, _Setback()
        if retried := self._deferred.keys() & attempt.newcomers:
            self._deferred = {n: each for n, each in self._deferred.items() if n not in retried}
            self.caught_up, self._batch = attempt.revision, 2 * len(retried)
        self._is_retry_turn = True
        # One long replan must not excuse the next, so the estimate moves only part of the way.
        self._usual_s = min(now - attempt.began_at, 2 * self._usual_s + _WORTH_STOPPING_S / 2)

    def failed(self, attempt: Attempt, failure: str, now: float) -> None:
        """A lone newcomer takes the blame. Several are tried again in ever smaller batches."""
        if not attempt.newcomers:
            self._setback = self._setback.after(failure, now)
            self._failed_revision = attempt.revision
        for name in attempt.newcomers:
            setback = self._setback_of(name)
            is_alone = len(attempt.newcomers) == 1
            self._defer(attempt, name, setback.after(failure, now) if is_alone else setback)
        self._batch = max(1, len(attempt.newcomers) // 2)

    def pending(self, revision: int, jobs: Collection[str] | None = None) -> str | None:
        """What keeps a revision from being planned for these jobs, or by default for all."""
        if self.planned < revision:
            return self._general_failure() or "routes are being planned"
        asked = self._deferred if jobs is None else jobs
        return next(
            (f"job {name!r}: {why}" for name in asked if (why := self.obstacle(name))), None
        )

    def obstacle(self, job: str) -> str | None:
        """Why a job is deferred, or None if it is not."""
        if job not in self._deferred:
            return None
        failure = self._deferred[job].setback.failure
        return f"could not plan its routes: {failure}" if failure else "it is still being planned"

    def incidents(self) -> Iterator[Incident]:
        if general := self._general_failure():
            yield Incident("routing_failed", "router", general)
        for name, each in self._deferred.items():
            if each.setback.failure:
                summary = f"could not plan routes for job {name!r}: {each.setback.failure}"
                yield Incident("job_unrouted", name, summary, jobs=(name,))

    def _general_failure(self) -> str | None:
        return self._setback.failure and f"could not plan routes: {self._setback.failure}"

    def _setback_of(self, job: str) -> _Setback:
        return self._deferred[job].setback if job in self._deferred else _Setback()

    def _defer(self, attempt: Attempt, name: str, setback: _Setback) -> None:
        self._deferred[name] = _Deferral(attempt.jobs[name], setback)
        self._is_retry_turn = False


def _by_size(names: Collection[str], jobs: Mapping[str, Job]) -> list[str]:
    return sorted(names, key=lambda name: (jobs[name].profile.ranks, name))

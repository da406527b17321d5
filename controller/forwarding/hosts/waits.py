"""Bounding how long probes hold up a whole job.

A job stands still while any of its ranks waits, and NCCL connects its queue pairs one after
another. So what counts is the time in which at least one of the job's connections is waiting.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

# A job that runs for days must still get ports for the connections that it opens later.
_FORGIVEN_PER_SECOND = 0.1


@dataclass(eq=False)
class _Account:
    jobs: set[str]
    as_of: float
    waited_s: float = 0.0
    waiting: int = 0

    def advance(self, now: float) -> None:
        rate = 1.0 if self.waiting else -_FORGIVEN_PER_SECOND
        self.waited_s, self.as_of = max(0.0, self.waited_s + rate * (now - self.as_of)), now


class JobWaits:
    """How long each job has lately waited. That runs down again while it does not wait."""

    def __init__(self) -> None:
        self._accounts: dict[str, _Account] = {}

    @contextmanager
    def waiting(self, job: str, clock: Callable[[], float]) -> Iterator[float]:
        """Around a connection's wait. It gives the seconds that the job has waited so far."""
        account = self._account(job, clock())
        account.waiting += 1
        try:
            yield account.waited_s
        finally:
            account = self._accounts.get(job, account)  # It may have been joined to another.
            account.advance(clock())
            account.waiting = max(0, account.waiting - 1)

    def join(self, job: str, other: str, now: float) -> None:
        """These two names are of one job."""
        accounts = {self._account(job, now), self._account(other, now)}
        *smaller, kept = sorted(accounts, key=lambda account: len(account.jobs))
        for account in smaller:
            kept.jobs |= account.jobs
            kept.waiting += account.waiting
            kept.waited_s = max(kept.waited_s, account.waited_s)
            self._accounts |= dict.fromkeys(account.jobs, kept)

    def forget(self, job: str) -> None:
        if account := self._accounts.pop(job, None):
            account.jobs.remove(job)

    def _account(self, job: str, now: float) -> _Account:
        account = self._accounts.setdefault(job, _Account({job}, now))
        account.advance(now)
        return account

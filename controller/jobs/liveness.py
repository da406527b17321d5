"""Deciding which jobs have been silent for too long."""

from collections import Counter
from collections.abc import Mapping

from hocket.controller.jobs.registry import JobRecord


def silence_limits(
    records: Mapping[str, JobRecord], leases_s: Mapping[str, float], expire_after_s: float
) -> dict[str, float]:
    """How long each job may be silent. A job that is left out is never ended for its silence.

    A scheduled job answers to its lease alone, and has one only while it holds GPUs.
    """
    return {
        name: leases_s[name] if record.scheduled else expire_after_s
        for name, record in records.items()
        if (name in leases_s if record.scheduled else record.has_agents and not record.batch)
    }


class Liveness:
    """Signs of life: an agent's stream, a watch on a grant, or a report of progress."""

    def __init__(self) -> None:
        self._streams: Counter[str] = Counter()
        self._heard_at: dict[str, float] = {}

    def hear(self, job: str, now: float) -> None:
        self._heard_at[job] = now

    def open_stream(self, job: str) -> None:
        self._streams[job] += 1

    def close_stream(self, job: str, now: float) -> None:
        self._streams[job] -= 1
        if not self._streams[job]:
            del self._streams[job]
        self.hear(job, now)

    def expired(self, limits_s: Mapping[str, float], now: float) -> dict[str, float]:
        """The jobs past their limits, each with its silence. A new limit counts from now."""
        self._heard_at = {
            job: now if job in self._streams else self._heard_at.get(job, now) for job in limits_s
        }
        return {job: now - at for job, at in self._heard_at.items() if now - at > limits_s[job]}

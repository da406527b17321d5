"""A job's speed as its own reports show it, and what that says of its sizes."""

from collections.abc import Sequence
from typing import NamedTuple

from hocket.planning.cluster.islands import whole_pool
from hocket.planning.scheduling.jobs import Size

_SPANS_A_JOB = 40
_SHORTEST_SPAN_S, _LONGEST_SPAN_S = 3.0, 600.0


class Pace(NamedTuple):
    """The share of its predicted speed at which a job was measured on so many GPUs of a pool."""

    pool: str
    gpus: int
    share: float


def pace_of(paces: Sequence[Pace], size: Size) -> float:
    """A size that has not been measured is taken to be as slow as the last one that was."""
    key = whole_pool(size.gpu_type), size.gpus
    return next((each.share for each in paces if each[:2] == key), paces[-1].share if paces else 1)


def with_pace(paces: Sequence[Pace], size: Size, share: float) -> tuple[Pace, ...]:
    new = Pace(whole_pool(size.gpu_type), size.gpus, share)
    return (*(each for each in paces if each[:2] != new[:2]), new)


class SpeedMeter:
    """Measures one attempt, over spans that run from one new step to a later one.

    The speed is that of the faster of the last two spans. So neither a slow start nor one pause
    passes for a slow job.
    """

    def __init__(self) -> None:
        self._since: tuple[float, float] | None = None
        self._steps = 0.0
        self._rates: list[float] = []

    def measure(self, steps_done: float, now: float, job_s: float) -> float | None:
        """Take a report, and give the steps a second if they are known.

        `job_s` is how long the whole job should take. A long job is measured over longer spans.
        """
        is_new, self._steps = steps_done > self._steps, steps_done
        if self._since is None or steps_done < self._since[0]:  # It went back to a checkpoint.
            self._since = steps_done, now
        made, span_s = steps_done - self._since[0], now - self._since[1]
        least_s = min(max(job_s / _SPANS_A_JOB, _SHORTEST_SPAN_S), _LONGEST_SPAN_S)
        if is_new and made > 0 and span_s >= least_s:
            self._since, self._rates = (steps_done, now), [*self._rates[-1:], made / span_s]
        return max(self._rates) if len(self._rates) > 1 else None

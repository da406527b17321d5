"""How sure a mean of runs is, and when to stop adding runs."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from hocket.formats.errors import InputError
from hocket.routing.kernels import Floats

MARGIN = 0.005

MOST_RUNS = 20_000
_FEWEST_RUNS = 6
_FEWEST_RUNS_AT_THE_LIMIT = 3
# A spread estimated from few runs can miss a rare collision, so cheap runs are made regardless.
_ENOUGH_RUNS = 64
_CHEAP = 0.1

Progress = Callable[[str, float], None]
"""Is told what is being done, and which part of that is finished."""


@dataclass(frozen=True)
class Effort:
    """Exactly `runs` runs, or else as many as the mean slowdown needs for this `margin`."""

    runs: int | None = None
    margin: float = MARGIN

    def __post_init__(self) -> None:
        if not 0 < self.margin < math.inf:
            raise InputError(f"the margin must be a number above 0, not {self.margin}")

    def part_done(self, means: Floats, part_of_work: float) -> float:
        """At least 1 once runs with these `means`, and this part of the limit, suffice."""
        count = len(means)
        if self.runs:
            return count / self.runs
        margin = margin_of(means)
        sure = 0.0 if margin is None else (self.margin / max(margin, 1e-12)) ** 2
        enough = max(count / _ENOUGH_RUNS, part_of_work / _CHEAP)
        spent = min(max(part_of_work, count / MOST_RUNS), count / _FEWEST_RUNS_AT_THE_LIMIT)
        return max(min(sure, enough, count / _FEWEST_RUNS), spent)


def margin_of(values: Floats) -> float | None:
    """Half the width of Student's 95% interval for the mean, or None where there is none."""
    if len(values) < 2 or not np.isfinite(values).all():
        return None
    return float(stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / math.sqrt(len(values)))

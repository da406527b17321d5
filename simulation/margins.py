"""How sure a mean of runs is, and when to stop adding runs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from hocket.formats.errors import InputError
from hocket.routing.fluid.steady import RUNS_A_BLOCK
from hocket.routing.kernels import Floats
from hocket.simulation.control_variate import HashControlVariate

MARGIN = 0.005

WORK_LIMIT = 400_000_000
"""The most updates of a link's load in all runs of one policy on 1,024 GPUs."""
UPDATES_TO_SET_UP_A_RUN = 60_000

_RUNS_A_SEED = 1 << 20
_FEWEST_RUNS = 6
_FEWEST_RUNS_AT_THE_LIMIT = 3
# A spread estimated from few runs can miss a rare collision, so cheap runs are made regardless.
ENOUGH_RUNS = 64
_CHEAP = 0.1
_FEWEST_BLOCKS = 12
_BETWEEN_ESTIMATES = 1.1
_PART_FOR_DRAWS = 0.6

Progress = Callable[[str, float], None]
"""Is told what is being done, and which part of that is finished."""


@dataclass(frozen=True)
class Effort:
    """Exactly `runs` runs, or else as many as the mean slowdown needs for this `margin`."""

    runs: int | None = None
    margin: float = MARGIN
    with_utilisation: bool = False

    def __post_init__(self) -> None:
        if not 0 < self.margin < math.inf:
            raise InputError(f"the margin must be a number above 0, not {self.margin}")

    def part_done(self, runs: int, margin: float | None, part_of_work: float) -> float:
        """At least 1 once these runs, which took this part of the work limit, suffice."""
        if self.runs:
            return runs / self.runs
        sure = 0.0 if margin is None else (self.margin / max(margin, 1e-12)) ** 2
        enough = max(runs / ENOUGH_RUNS, part_of_work / _CHEAP)
        spent = min(part_of_work, runs / _FEWEST_RUNS_AT_THE_LIMIT)
        return max(min(sure, enough, runs / _FEWEST_RUNS), spent)


class MeanSlowdowns(NamedTuple):
    """Each job's slowdown and its margin, and the margin of the mean of those not cut off."""

    slowdowns: Floats
    margins: list[float | None]
    margin: float | None
    by_run: tuple[float, ...] = ()
    """That mean in each run. Blocks already cancel what policies share, so they give none."""


def seeds_of(seed: int) -> range:
    """Each seed has a block of runs to itself, so that two seeds give independent results."""
    return range(seed * _RUNS_A_SEED, (seed + 1) * _RUNS_A_SEED)


def next_estimate(runs: int) -> int:
    """The number of runs at which to estimate again. Later estimates are of whole blocks."""
    if runs < ENOUGH_RUNS:
        return runs + 1
    return math.ceil(runs * _BETWEEN_ESTIMATES / RUNS_A_BLOCK) * RUNS_A_BLOCK


def estimate(
    slowdowns: Floats, seeds: Sequence[int], variate: HashControlVariate | None, margin: float
) -> MeanSlowdowns:
    """From a row for each run, in which an idle job has 0 and one that is cut off has inf."""
    finite = np.isfinite(slowdowns).all(axis=0)
    counted = finite & slowdowns.any(axis=0)
    worth = np.asarray(counted / max(counted.sum(), 1))
    terms = [np.where(counted, slowdowns, 0.0)]
    if variate:
        in_runs, in_draws = variate.explain(seeds, terms[0], worth, margin * _PART_FOR_DRAWS)
        terms = [terms[0] - in_runs, in_draws]
    by_run = tuple((terms[0] @ worth).tolist())
    blocks, rest = divmod(len(slowdowns), RUNS_A_BLOCK)
    if blocks >= _FEWEST_BLOCKS and not rest:
        # The runs of a block balance each other, so its mean varies less than they suggest.
        terms[0] = terms[0].reshape(blocks, RUNS_A_BLOCK, -1).mean(axis=1)
        by_run = ()
    means = np.where(finite, sum(term.mean(axis=0) for term in terms), math.inf)
    if len(slowdowns) < 2:
        return MeanSlowdowns(means, [None] * len(means), None)
    margins = np.sqrt(sum(margin_of(term) ** 2 for term in terms))
    overall = math.hypot(*(margin_of(term @ worth) for term in terms))
    return MeanSlowdowns(means, np.where(finite, margins, np.array(None)).tolist(), overall, by_run)


def margin_of(values: Floats) -> Floats:
    """Half the width of Student's 95% interval for the mean of the rows."""
    count = len(values)
    return np.asarray(stdtrit(count - 1, 0.975) * values.std(axis=0, ddof=1) / math.sqrt(count))

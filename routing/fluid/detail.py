"""How much detail a run of these jobs can afford."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from hocket.routing.demand import Demand
from hocket.routing.fluid.steady import ITERATIONS, PERIOD_RATIO, dilation_of
from hocket.routing.fluid.workload import Workload
from hocket.routing.kernels import Floats

TRANSFERS_A_RUN = 250_000
"""What a run may take on a cluster of up to 1,024 GPUs. See `allowance` for larger ones."""

_REFERENCE_GPUS = 1024


class Detail(NamedTuple):
    """A run's length in iterations of the slowest job, and how far it is simplified.

    Periods differ by at most `period_ratio`. With `parts`, iterations are folded into that many.
    """

    iterations: int = ITERATIONS
    period_ratio: float = PERIOD_RATIO
    parts: int | None = None


# No ratio is a whole number, which would lock two jobs into one alignment.
_UNFOLDED = (Detail(), Detail(12, 8.6), Detail(8, 8.6))
_FOLDED = (
    Detail(3, 1.6, 2),
    Detail(3, 2.6, 4),
    Detail(4, 2.6, 8),
    Detail(4, 3.6, 16),
    Detail(6, 5.4, 32),
)


def allowance(demands: Sequence[Demand]) -> float:
    """How many times the work of 1,024 GPUs these jobs may take: 4 for 16,384."""
    return math.sqrt(sum(len(demand.job.hosts) for demand in demands) / _REFERENCE_GPUS)


def affordable(
    demands: Sequence[Demand], ideal_s: Floats, transfers: float | None = None
) -> tuple[Detail, Workload]:
    """The finest detail within `transfers` a run, or else the coarsest, whatever the routes."""
    workload_of = cache(lambda parts: Workload(demands, parts))
    most = (transfers or TRANSFERS_A_RUN) * max(1.0, allowance(demands))

    def fits(detail: Detail) -> bool:
        return transfers_of(detail, workload_of(detail.parts), ideal_s) <= most

    detail = next(filter(fits, _UNFOLDED), None) or [_FOLDED[0], *takewhile(fits, _FOLDED[1:])][-1]
    return detail, workload_of(detail.parts)


def transfers_of(detail: Detail, workload: Workload, ideal_s: Floats) -> float:
    """The transfers and stages of one steady run."""
    period_s = ideal_s * dilation_of(ideal_s, detail.period_ratio)
    rounds = period_s.max(initial=0) / np.where(period_s > 0, period_s, np.inf)
    return detail.iterations * float(workload.work @ rounds)

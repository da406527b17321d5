"""What one rank reports of its iterations, and what is typical of them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hocket.traffic.profile import Backend, CollectiveKind

MIN_STEPS = 4
"""A pattern is believed once it has been seen this often."""

# The median gap between two draws from a normal distribution, in standard deviations.
_MEDIAN_GAP = 0.954


class Operation(NamedTuple):
    """`group` is ranks in order, as runs, so that its size does not grow with the job."""

    kind: CollectiveKind
    group: tuple[range, ...]


@dataclass(frozen=True, slots=True)
class StepRecord:
    """One iteration of one rank. Compute leaves out waiting for peers and being held.

    `compute_s` has an entry before each operation and one after the last. `overlap_s` is the
    compute between starting an operation and waiting for it. `step` counts from 1 in each `life`.
    """

    step: int
    seconds: float
    operations: tuple[Operation, ...]
    compute_s: Sequence[float]
    overlap_s: Sequence[float]
    size_bytes: Sequence[float]
    backend: Backend | None = None
    life: int = 0
    host_timed: bool = False
    """A host timed work that a GPU did later."""


@dataclass(frozen=True, slots=True)
class TypicalStep:
    """Medians over the steps that follow a rank's usual pattern."""

    operations: tuple[Operation, ...]
    compute_s: NDArray[np.float64]
    overlap_s: NDArray[np.float64]
    size_bytes: NDArray[np.float64]
    jitter: float
    backend: Backend | None
    host_timed: bool = False


def typical_step(records: Sequence[StepRecord]) -> TypicalStep | None:
    """None until one pattern has been seen often enough."""
    usual = _usual(records)
    if len(usual) < MIN_STEPS:
        return None
    count = len(usual[0].operations)
    table = np.hstack(
        [
            np.array([record.compute_s for record in usual], np.float64),
            np.array([record.overlap_s for record in usual], np.float64),
            np.array([record.size_bytes for record in usual], np.float64),
        ]
    )
    # The low median is a value that occurred, so a change is one jump with nothing in between.
    middle = np.sort(table, axis=0)[(len(usual) - 1) // 2].copy()
    compute_s = middle[: count + 1]
    return TypicalStep(
        usual[0].operations,
        compute_s,
        middle[count + 1 : 2 * count + 1],
        middle[2 * count + 1 :],
        _jitter(table[:, compute_s.argmax()].tolist()),
        usual[-1].backend,
        usual[-1].host_timed,
    )


def _usual(records: Sequence[StepRecord]) -> Sequence[StepRecord]:
    if all(record.operations == records[0].operations for record in records):
        return records
    seen = Counter(record.operations for record in records)
    # Patterns that alternate tie, and which one wins must not depend on where the window starts.
    weight = {record.operations: (sum(record.size_bytes), record.step) for record in records}
    commonest = max(seen, key=lambda pattern: (seen[pattern], weight[pattern]))
    return [record for record in records if record.operations == commonest]


def _jitter(lengths_s: list[float]) -> float:
    """From the gaps between neighbours, which a checkpoint or a change of pace barely moves."""
    length_s = median_low(lengths_s)
    gap_s = median_low(abs(a - b) for a, b in pairwise(lengths_s))
    return min(1.0, gap_s / _MEDIAN_GAP / length_s) if length_s else 0.0

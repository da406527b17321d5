"""What one rank reports of its iterations, and what is typical of them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from statistics import median_low, mode
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hocket.traffic.nccl.settings import NcclSettings
from hocket.traffic.profile import Algorithm, Backend, CollectiveKind

MIN_STEPS = 4
"""A pattern is believed once it has been seen this often."""

# The median gap between two draws from a normal distribution, in standard deviations.
_MEDIAN_GAP = 0.954


class Operation(NamedTuple):
    """`group` is ranks in order, as runs, so that its size does not grow with the job."""

    kind: CollectiveKind
    group: tuple[range, ...]
    algorithm: Algorithm | None = None
    """Set where the call leaves NCCL no choice."""


class Folding(NamedTuple):
    """Where a step had too many calls to list: those that each entry stands for."""

    calls: Sequence[int]
    largest_bytes: Sequence[float]


class RankContext(NamedTuple):
    """What holds for all of a rank's steps. With `host_timed`, their compute includes waits."""

    backend: Backend | None = None
    host_timed: bool = False
    nccl: NcclSettings = NcclSettings()
    blind_spots: tuple[str, ...] = ()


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
    folding: Folding | None
    context: RankContext
    life: int
    length_only: bool


@dataclass(frozen=True, slots=True)
class TypicalStep:
    """Medians over the steps that follow a rank's usual pattern."""

    operations: tuple[Operation, ...]
    compute_s: NDArray[np.float64]
    overlap_s: NDArray[np.float64]
    size_bytes: NDArray[np.float64]
    largest_bytes: NDArray[np.float64]
    spans: Mapping[Operation, int] = field(default_factory=dict)
    """How many calls each entry stands for, of the operations that were folded."""
    jitter: float = 0.0
    context: RankContext = field(default_factory=RankContext)

    def folded(self, spans: Mapping[Operation, int]) -> "TypicalStep":
        """This step, with each operation folded as far as any of its ranks has folded it."""
        if all(spans.get(each, 1) == self.spans.get(each, 1) for each in set(self.operations)):
            return self
        calls: Counter[Operation] = Counter()
        entries: dict[tuple[Operation, int], int] = {}
        targets = []
        for operation in self.operations:
            key = operation, calls[operation] // spans.get(operation, 1)
            targets.append(entries.setdefault(key, len(entries)))
            calls[operation] += self.spans.get(operation, 1)
        _, first = np.unique(targets, return_index=True)
        by_size = np.lexsort((-self.largest_bytes, np.array(targets)))
        largest = by_size[np.unique(np.take(targets, by_size), return_index=True)[1]]
        return replace(
            self,
            operations=tuple(operation for operation, _ in entries),
            compute_s=np.add.reduceat(self.compute_s, np.append(0, first + 1)),
            overlap_s=self.overlap_s[largest],
            size_bytes=np.bincount(targets, self.size_bytes).astype(np.float64),
            largest_bytes=self.largest_bytes[largest],
            spans=spans,
        )


def typical_step(records: Sequence[StepRecord]) -> TypicalStep | None:
    """None until one pattern has been seen often enough."""
    usual = _usual(records)
    if len(usual) < MIN_STEPS:
        return None
    operations, count = usual[0].operations, len(usual[0].operations)
    table = np.hstack(
        [
            np.array([record.compute_s for record in usual], np.float64),
            np.array([record.overlap_s for record in usual], np.float64),
            np.array([record.size_bytes for record in usual], np.float64),
        ]
    )
    middle = _low_median(table)
    compute_s, size_bytes = middle[: count + 1], middle[2 * count + 1 :]
    largest_bytes = size_bytes
    spans: dict[Operation, int] = {}
    if foldings := [record.folding for record in usual if record.folding]:
        largest_bytes = _low_median(np.array([each.largest_bytes for each in foldings]))
        for operation, calls in zip(operations, foldings[-1].calls, strict=True):
            if calls > spans.get(operation, 1):
                spans[operation] = calls
    return TypicalStep(
        operations,
        compute_s,
        middle[count + 1 : 2 * count + 1],
        size_bytes,
        largest_bytes,
        spans,
        _jitter(table[:, compute_s.argmax()].tolist()),
        mode(record.context for record in reversed(usual)),
    )


def _low_median(table: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each is a value that occurred, so a change is one jump with nothing in between."""
    return np.array(np.sort(table, axis=0)[(len(table) - 1) // 2])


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

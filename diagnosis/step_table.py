"""How long each rank of a job computed in each of its last steps, and how long those steps took."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hocket.traffic.learning import WARM_UP_STEPS
from hocket.traffic.stages import Stages, stages_of
from hocket.traffic.steps import StepRecord

WINDOW_S = 30.0
WINDOW_STEPS = 32
"""The window is the longer of these two."""

_CELLS = 1 << 16
_FEWEST_ROWS, _MOST_ROWS = 48, 512
_STEPS_OF_A_CHANGE = 5
_CHANGE = 0.15


class Steps(NamedTuple):
    """Successive steps, the oldest first. `compute_s` has a row for each, and a column a rank."""

    seconds: NDArray[np.float64]
    compute_s: NDArray[np.float64]

    def last(self, count: int) -> "Steps":
        return Steps(self.seconds[-count:], self.compute_s[-count:])

    def count_within(self, span_s: float) -> int:
        """How many of the last steps it takes to fill this time."""
        return int(np.searchsorted(np.cumsum(self.seconds[::-1]), span_s)) + 1

    def since_change(self) -> "Steps":
        """Those since the usual step's length last changed for good. A pause is no such change."""
        run = _STEPS_OF_A_CHANGE
        if len(self.seconds) <= run:
            return self
        usual_s = np.median(np.lib.stride_tricks.sliding_window_view(self.seconds, run), axis=1)
        unlike = np.flatnonzero(np.abs(usual_s - usual_s[-1]) > _CHANGE * usual_s[-1])
        # A median turns when the middle of its run passes the change.
        return self.last(len(usual_s) - int(unlike[-1]) + run // 2 - 2) if len(unlike) else self


class StepTable:
    """The ranks of a job number their steps alike, so each row is one step of the whole job."""

    def __init__(self, ranks: int) -> None:
        self._ranks = ranks
        self._rows = min(max(_CELLS // ranks, _FEWEST_ROWS), _MOST_ROWS)
        self._clear()

    def _clear(self) -> None:
        self.version = 0
        """It changes with each report."""
        self._numbers = [0] * self._rows
        self._seconds = np.zeros(self._rows)
        self._compute_s = np.full((self._rows, self._ranks), np.nan, np.float32)
        self._latest: dict[int, StepRecord] = {}
        self._stages: tuple[int, Stages] | None = None

    def add(self, rank: int, records: Iterable[StepRecord]) -> None:
        for record in records:
            if (last := self._latest.get(rank)) and last.life != record.life:
                self._clear()
            number, row = record.step, record.step % self._rows
            if number <= WARM_UP_STEPS or number < self._numbers[row]:
                continue
            if number > self._numbers[row]:
                self._numbers[row], self._seconds[row] = number, record.seconds
                self._compute_s[row] = np.nan
            if not (record.length_only or record.context.host_timed):
                self._compute_s[row, rank] = sum(record.compute_s)
                self._latest[rank] = record
            self.version += 1

    def window(self) -> Steps:
        """The last steps. A rank that did not report its compute in one has NaN there."""
        numbers = np.array(self._numbers)
        rows = np.flatnonzero(numbers > max(0, numbers.max() - self._rows))
        rows = rows[np.argsort(numbers[rows])]
        steps = Steps(self._seconds[rows], self._compute_s[rows].astype(np.float64))
        return steps.last(max(WINDOW_STEPS, steps.count_within(WINDOW_S)))

    def stages(self) -> Stages:
        """They are worked out again after many steps, or when another rank has been heard."""
        latest, newest = self._latest.copy(), max(self._numbers)
        if (
            self._stages is None
            or sum(map(len, self._stages[1])) != len(latest)
            or newest > 2 * self._stages[0]
        ):
            self._stages = newest, stages_of(latest)
        return self._stages[1]

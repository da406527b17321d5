"""Finding the iterations of a script that has no optimizer, from how its operations repeat."""

from collections import Counter, deque
from collections.abc import Hashable, Sequence

from hocket.agent.rank.recorder import MAX_OPERATIONS

_REPEATS = 3
_FIRST_SEARCH = 8


class CycleFinder:
    """It goes by counts and never by time, so ranks that do the same cut in the same places."""

    def __init__(self) -> None:
        self._forget()

    def _forget(self) -> None:
        self._history: deque[Hashable] = deque(maxlen=(_REPEATS + 1) * MAX_OPERATIONS)
        self._seen = 0
        self._search_at = _FIRST_SEARCH
        self._cycle: list[Hashable] = []
        self._since_cut: list[Hashable] = []

    def starts_iteration(self, operation: Hashable) -> bool:
        length = len(self._cycle)
        starts = bool(length) and self._since_cut[-1:] == self._cycle[-1:]
        starts = starts and self._since_cut[-length:] == self._cycle
        if starts:
            self._since_cut.clear()
        elif length and len(self._since_cut) > max(256, _REPEATS * length):
            # The script has gone on to something else.
            self._forget()
        self._note(operation)
        return starts

    def _note(self, operation: Hashable) -> None:
        if self._cycle:
            self._since_cut.append(operation)
        self._history.append(operation)
        self._seen += 1
        if self._seen == self._search_at:
            # Searching goes on, since a model's equal layers look like iterations at first.
            self._search_at += min(self._seen // 2, MAX_OPERATIONS)
            cycle = _cycle_of(self._history)
            if cycle and Counter(cycle) != Counter(self._cycle):
                self._cycle = cycle


def _cycle_of(history: Sequence[Hashable]) -> list[Hashable]:
    """What repeats through the latter half or more, from where it began. Empty if nothing does."""
    backwards = list(reversed(history))
    # Knuth, Morris and Pratt's table: a prefix's shortest period is its length less its border.
    borders = [0]
    length = period = 0
    for index in range(1, len(backwards)):
        border = borders[-1]
        while border and backwards[index] != backwards[border]:
            border = borders[border - 1]
        border += backwards[index] == backwards[border]
        borders.append(border)
        if index + 1 >= _REPEATS * (index + 1 - border):
            length, period = index + 1, index + 1 - border
    return backwards[length - period : length][::-1] if 2 * length >= len(backwards) else []

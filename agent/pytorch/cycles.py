"""Finding the iterations of a script that has no optimizer, from how its operations repeat."""

from array import array
from collections import Counter
from collections.abc import Hashable, Sequence

LONGEST_CYCLE = 65_536

_REPEATS = 3
_HISTORY = (_REPEATS + 1) * LONGEST_CYCLE
_FIRST_SEARCH = 8


class CycleFinder:
    """It goes by counts and never by time, so ranks that do the same cut in the same places.

    A model's equal layers look like iterations at first, and again after each change. So the
    search goes on, both in the operations since the last change and in the whole history.
    """

    def __init__(self) -> None:
        self._history = array("q")
        self._seen = 0
        self._search_all_at = _FIRST_SEARCH
        self._since_cut = bytearray()
        self._note_change()

    def starts_iteration(self, operation: Hashable) -> bool:
        starts = bool(self._cycle) and self._since_cut.endswith(self._cycle)
        if starts:
            self._since_cut.clear()
        elif self._cycle and len(self._since_cut) > self._patience:
            self._note_change()
        self._note(hash(operation))
        return starts

    def _note_change(self) -> None:
        """The script has gone on to something else."""
        self._cycle, self._patience = b"", 0
        self._members: Counter[int] = Counter()
        self._since_cut.clear()
        self._changed_at = self._seen
        self._search_at = self._seen + _FIRST_SEARCH

    def _note(self, operation: int) -> None:
        history = self._history
        history.append(operation)
        if self._cycle:
            self._since_cut += history[-1:]
        self._seen += 1
        if self._seen == self._search_all_at:
            del history[:-_HISTORY]
            self._search_all_at += min(self._seen // 2, LONGEST_CYCLE)
            if self._adopt(_cycle_of(history)):
                self._search_at = 0  # A search of less could only find the layers again.
        if self._seen == self._search_at:
            recent = self._seen - self._changed_at
            self._search_at += min(recent // 2, LONGEST_CYCLE)
            self._adopt(_cycle_of(history[-recent:]))

    def _adopt(self, cycle: list[int]) -> bool:
        """The same cycle from another starting point is no news."""
        if cycle and (members := Counter(cycle)) != self._members:
            self._cycle, self._members = array("q", cycle).tobytes(), members
            self._patience = self._history.itemsize * max(256, _REPEATS * len(cycle))
        return bool(cycle)


def _cycle_of(history: Sequence[int]) -> list[int]:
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

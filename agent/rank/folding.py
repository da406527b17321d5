"""Keeping every byte of a step, in a list that does not grow with the number of its calls."""

from collections import Counter
from dataclasses import dataclass

from hocket.agent.rank.steps import Operation

MAX_ENTRIES = 2000

# The controller reads every rank's entries, so the ranks of a large job report fewer.
_ENTRIES_A_JOB = 2_000_000
_FEWEST_ENTRIES = 256


def entry_limit(ranks: int) -> int:
    return min(max(_ENTRIES_A_JOB // ranks, _FEWEST_ENTRIES), MAX_ENTRIES)


@dataclass(slots=True, eq=False)
class Launch:
    """One call of the open step. Times are on the compute clock, once they are known."""

    operation: Operation
    size_bytes: float
    is_awaited: bool = False
    started_s: float = 0.0
    awaited_s: float | None = None
    step: int | None = None
    """Which of the recorder's steps it began in, once the device has reached it."""
    is_finished: bool = False


@dataclass(slots=True)
class Entry:
    """Successive calls of one operation. They start with the first, and overlap as the largest."""

    first: Launch
    largest: Launch
    size_bytes: float
    calls: int = 1


class Entries:
    """Past the limit, the commonest operations get one entry for every 2, 4, 8... of their calls.

    Rare operations, such as a step's gradients, so keep their own times. Ranks may fold one
    operation by different powers of two, but the cuts then line up, and the controller joins them.
    A step with more distinct operations than the limit has one entry for each.
    """

    def __init__(self, limit: int) -> None:
        self._limit = self._fold_at = limit
        self._entries: list[Entry] = []
        self._spans: dict[Operation, int] = {}
        self._latest: dict[Operation, Entry] = {}

    def add(self, launch: Launch) -> None:
        self._append(Entry(launch, launch, launch.size_bytes))
        if len(self._entries) > self._fold_at:
            self._fold()

    def finished(self) -> list[Entry]:
        if len(self._entries) > self._limit:
            self._fold()
        return self._entries

    def _append(self, entry: Entry) -> None:
        operation = entry.first.operation
        if self._spans and operation in self._spans:
            latest = self._latest.get(operation)
            if latest and latest.calls < self._spans[operation]:
                latest.calls += entry.calls
                latest.size_bytes += entry.size_bytes
                if entry.largest.size_bytes > latest.largest.size_bytes:
                    latest.largest = entry.largest
                return
            self._latest[operation] = entry
        self._entries.append(entry)

    def _fold(self) -> None:
        """Make room for half the limit, so that folding costs a constant time for each call."""
        counts = Counter(entry.first.operation for entry in self._entries)
        most = max(counts.values())
        while most > 1 and sum(min(count, most) for count in counts.values()) > self._limit // 2:
            most //= 2
        for operation, count in counts.items():
            if doublings := ((count - 1) // most).bit_length():
                self._spans[operation] = self._spans.get(operation, 1) << doublings
        entries, self._entries, self._latest = self._entries, [], {}
        for entry in entries:
            self._append(entry)
        self._fold_at = max(self._limit, 2 * len(self._entries))

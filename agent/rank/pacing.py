"""When an iteration may start."""

import math
from collections import deque
from dataclasses import dataclass

STALE_S = 5.0
"""With no directive for this long, the rank runs free."""
MAX_HOLD_S = 30.0

# A hold is also capped at this many of the rank's own iterations, but not below a second.
_MAX_HOLD_ITERATIONS = 2
_CLOCK_SAMPLES = 16
# A first slot missed by this part of a period is taken, in preference to waiting for the next.
_JUST_MISSED = 0.05
# A rank that is late by the same part of a period this many times running is not catching up.
_STUCK_ITERATIONS = 5
_STUCK_LATENESS = 0.1
_STUCK_SPREAD = 0.05


@dataclass(frozen=True)
class Slot:
    """On the controller's clock, which is `ahead_s` ahead of ours. `heard_at` is on ours."""

    period_s: float
    offset_s: float
    ahead_s: float
    heard_at: float


class ClockOffset:
    """How far the controller's clock is ahead, to within half the quickest recent round trip."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, float]] = deque(maxlen=_CLOCK_SAMPLES)

    def add(self, sent_at: float, controller_s: float, received_at: float) -> None:
        self._samples.append((received_at - sent_at, controller_s - (sent_at + received_at) / 2))

    @property
    def ahead_s(self) -> float | None:
        return min(self._samples)[1] if self._samples else None


class Pacer:
    """Iterations take consecutive slots. A late one starts at once, in the latest that passed."""

    def __init__(self) -> None:
        self._last: tuple[float, float, int] | None = None
        self._started_at: float | None = None
        self._lateness: deque[float] = deque(maxlen=_STUCK_ITERATIONS)

    def hold_s(self, slot: Slot | None, now: float) -> float:
        """How long to hold the iteration that is ready now."""
        cap_s = MAX_HOLD_S
        if self._started_at is not None:
            cap_s = min(cap_s, max(1.0, _MAX_HOLD_ITERATIONS * (now - self._started_at)))
        if slot is None or now - slot.heard_at > STALE_S:
            self._last, hold_s = None, 0.0
        else:
            hold_s = self._until_slot_s(slot, now)
        if hold_s > cap_s:
            self._last, hold_s = None, cap_s
        self._started_at = now + hold_s
        return hold_s

    def _until_slot_s(self, slot: Slot, now: float) -> float:
        position = (now + slot.ahead_s - slot.offset_s) / slot.period_s
        if self._last and self._last[:2] == (slot.period_s, slot.offset_s) and not self._stuck():
            index = max(self._last[2] + 1, math.floor(position))
        else:
            index = math.ceil(position - _JUST_MISSED)
            self._lateness.clear()
        self._last = slot.period_s, slot.offset_s, index
        self._lateness.append(position - index)
        return max(0.0, (index - position) * slot.period_s)

    def _stuck(self) -> bool:
        """Ranks told of a slot on either side of its start count from different ones.

        The earlier rank then waits for its peers in every collective, and is for ever late.
        """
        late = self._lateness
        return (
            len(late) == _STUCK_ITERATIONS
            and min(late) > _STUCK_LATENESS
            and max(late) - min(late) < _STUCK_SPREAD
        )

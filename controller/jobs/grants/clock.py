"""Telling a step of the wall clock from time that has passed."""

import time

_LEAST_STEP_S = 0.5
# Unlike the monotonic clock, this one runs on while the machine is suspended.
_STEADY = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


class WallClock:
    """Grants show Unix times, so the planner keeps to the wall clock and follows its steps."""

    def __init__(self, not_before: float) -> None:
        """`not_before` is the last time stored. A clock that is behind it has been set back."""
        self._lead_s = max(time.time(), not_before) - time.clock_gettime(_STEADY)

    def read(self) -> tuple[float, float]:
        """The time, and how far the clock has been stepped since `accept` was last called."""
        earliest, now, latest = (
            time.clock_gettime(_STEADY),
            time.time(),
            time.clock_gettime(_STEADY),
        )
        step_s = now - earliest - self._lead_s
        # A pause between the readings must not pass for a step.
        return now, step_s if abs(step_s) > _LEAST_STEP_S + latest - earliest else 0.0

    def accept(self, step_s: float) -> None:
        """The planner's times have been moved by this much."""
        self._lead_s += step_s

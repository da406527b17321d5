"""Noticing during a run that the machine, and not the links, is setting the pace.

Calibration shows only that the machine could carry the rates at that moment.
"""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass

_TICK_S = 0.02
# An idle event loop wakes up to a millisecond late, and a busy one serves others in between.
_ORDINARY_LATENESS_S = 0.005
_MOST_LATE = 0.15
_MOST_SWITCH_WAITING = 0.15


@dataclass
class MachineLoad:
    """How the machine served the workers and the switches, while it was watched."""

    watched_s: float = 0.0
    workers_late_s: float = 0.0
    switches_waiting_s: float = 0.0

    async def watch(self, switches_waited_s: Callable[[], float]) -> None:
        """Add to the figures until cancelled. It must run in the workers' event loop."""
        before_s, began = switches_waited_s(), time.monotonic()
        try:
            while True:
                due = time.monotonic() + _TICK_S
                await asyncio.sleep(_TICK_S)
                self.workers_late_s += max(time.monotonic() - due - _ORDINARY_LATENESS_S, 0)
        finally:
            self.watched_s += time.monotonic() - began
            self.switches_waiting_s += switches_waited_s() - before_s

    def doubts(self) -> list[str]:
        """A sentence for each sign that the machine slowed the jobs."""
        signs = (
            (self.workers_late_s, _MOST_LATE, "the jobs' stand-ins were held up"),
            (self.switches_waiting_s, _MOST_SWITCH_WAITING, "the switches waited for a processor"),
        )
        return [
            f"the machine was overloaded: {what} for {seconds / self.watched_s:.0%} of the time"
            for seconds, most, what in signs
            if seconds > most * self.watched_s
        ]

"""Timing a GPU's work without ever waiting for it."""

import time
from typing import Any, Protocol


class Instant(Protocol):
    """A point in a stream of work, which the device may not have reached yet."""

    def seconds(self) -> float | None:
        """When the device reached it, or None while it has not. This never waits."""


class DeviceClock:
    """Marks a GPU's compute stream with timing events. `cuda` is the module `torch.cuda`."""

    def __init__(self, cuda: Any, stream: Any) -> None:
        self.stream = stream
        self._cuda = cuda
        self._latest: Any = None
        self._latest_s = time.monotonic()

    def now(self) -> Instant:
        event = self._cuda.Event(enable_timing=True)
        event.record(self.stream)
        return _Mark(self, event)

    def read(self, event: Any) -> float | None:
        if not event.query():
            return None
        # CUDA gives milliseconds in single precision, so each event is read from the one before.
        if self._latest is not None:
            self._latest_s += self._latest.elapsed_time(event) / 1000
        self._latest = event
        return self._latest_s


class _Mark:
    __slots__ = ("_clock", "_event")

    def __init__(self, clock: DeviceClock, event: Any) -> None:
        self._clock, self._event = clock, event

    def seconds(self) -> float | None:
        return self._clock.read(self._event)

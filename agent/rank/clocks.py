"""Timing a GPU's work without ever waiting for it."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

Instant = Callable[[], float | None]
"""A point in a stream of work. It gives the time when the device reached it, or None until then."""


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
        return partial(self._read, event)

    def _read(self, event: Any) -> float | None:
        if event is self._latest:
            return self._latest_s
        if not event.query():
            return None
        # CUDA gives milliseconds in single precision, so each event is read from the one before.
        if self._latest is not None:
            self._latest_s += self._latest.elapsed_time(event) / 1000
        self._latest = event
        return self._latest_s

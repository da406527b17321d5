"""Reading a few channels' counters many times a second."""

import asyncio
import time
from collections.abc import Sequence

import numpy as np

from hocket.controller.telemetry.ports import PortMeter
from hocket.traffic.rhythm import Floats

_TICK_S = 0.015


class Recording:
    def __init__(self, meter: PortMeter, channels: Sequence[int]) -> None:
        self.channels = channels
        self._meter = meter
        self._nodes = set(map(meter.counting_node, channels))
        self._times_s: list[float] = []
        self._readings: list[list[int]] = []

    async def extend(self, duration_s: float) -> None:
        """Readings come as fast as the polling budget allows, up to one a tick."""
        end = time.monotonic() + duration_s
        while time.monotonic() < end:
            await asyncio.gather(self._meter.poll(self._nodes), asyncio.sleep(_TICK_S))
            if self._meter.latest.keys() >= set(self.channels):
                samples = [self._meter.latest[channel] for channel in self.channels]
                at_s = min(sample.at_s for sample in samples)
                if not self._times_s or at_s > self._times_s[-1]:
                    self._times_s.append(at_s)
                    self._readings.append([sample.total_bytes for sample in samples])

    @property
    def times_s(self) -> Floats:
        return np.array(self._times_s)

    @property
    def total_bytes(self) -> Floats:
        """A row for each reading, and a column for each channel."""
        return np.array(self._readings, np.float64).reshape(-1, len(self.channels))

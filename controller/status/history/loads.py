"""Each channel's mean load between two samples of its counter, as a byte."""

import numpy as np
from numpy.typing import NDArray

from hocket.controller.status.history.entries import Readings
from hocket.topology.fabric import Fabric

UNKNOWN = 255
"""Any other byte is a whole percentage of the channel's rate."""


class LoadMeans:
    """Remembers the last sample. A counter that was reset, or is not being read, gives no load."""

    def __init__(self, fabric: Fabric) -> None:
        self._rates_bps = np.array([channel.rate_bps for channel in fabric.channels])
        self._read_at = np.full(len(fabric.channels), np.nan)
        self._total_bytes = self._read_at.copy()
        self._percents = np.full(len(fabric.channels), UNKNOWN, np.uint8)

    def since_last(self, readings: Readings) -> NDArray[np.uint8]:
        numbers, ages_s, totals = np.frombuffer(readings.counters).reshape(-1, 3).T
        fresh = ages_s <= readings.stale_after_s
        read_at, total_bytes = np.full((2, len(self._rates_bps)), np.nan)
        channels = numbers[fresh].astype(np.int64)
        read_at[channels], total_bytes[channels] = readings.at - ages_s[fresh], totals[fresh]
        span_s, sent_bytes = read_at - self._read_at, total_bytes - self._total_bytes
        # Where a sweep of the switches outlasts the interval, the last mean is still the latest.
        unread = np.abs(span_s) < 1e-3
        known = (span_s > 0) & ~unread & (sent_bytes >= 0)
        percents = np.where(unread, self._percents, UNKNOWN).astype(np.uint8)
        exact = 800 * sent_bytes[known] / span_s[known] / self._rates_bps[known]
        percents[known] = np.minimum(np.rint(exact), UNKNOWN - 1)
        self._read_at, self._total_bytes, self._percents = read_at, total_bytes, percents
        return percents

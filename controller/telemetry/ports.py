"""Port counters, polled within a budget."""

import asyncio
import time
from collections import deque
from collections.abc import Collection
from typing import NamedTuple

from hocket.controller.forwarding.interface import Counters
from hocket.topology.fabric import Fabric, reverse

SWEEP_S = 1.0
_PATIENCE_S = 0.25
_SAMPLES_KEPT = 32
_CLOSE_S = 0.05
_CHATTER = 0.002
_MISSED_SWEEPS = 5
_REFRESHES_A_WINDOW = 10


class Sample(NamedTuple):
    at_s: float
    total_bytes: int


class PortMeter:
    """The bytes that each channel has carried, as the switch at its start or end counts them."""

    def __init__(self, fabric: Fabric, counters: Counters | None, polls_per_second: float) -> None:
        self.latest: dict[int, Sample] = {}
        self.polls = 0
        self._fabric = fabric
        self._counters = counters
        self._poll_s = 1 / polls_per_second
        self._sweep_s = max(SWEEP_S, 2 * self._poll_s * len(fabric.switches))
        self._free_at = 0.0
        self._reading: dict[str, asyncio.Task[None]] = {}
        self._changed_at: dict[int, float] = {}
        self._sending: set[int] = set()
        self._history: dict[int, deque[Sample]] = {}

    @property
    def stale_after_s(self) -> float:
        """The age at which a reading no longer says anything of the present."""
        return _MISSED_SWEEPS * self._sweep_s

    async def sweep_forever(self) -> None:
        """Read every switch each second, or as often as half the budget allows."""
        names = list(self._fabric.switches)
        step_s = self._sweep_s / len(names)
        while True:
            for name in names:
                await asyncio.gather(self.poll([name]), asyncio.sleep(step_s))

    async def spend(self, requests: int) -> None:
        """Wait until the budget allows this many more requests."""
        now = time.monotonic()
        start = max(now, self._free_at)
        self._free_at = start + requests * self._poll_s
        self.polls += requests
        await asyncio.sleep(start - now)

    async def poll(self, switches: Collection[str]) -> None:
        if self._counters is None:
            return
        await self.spend(len(switches))
        fresh = [name for name in switches if name not in self._reading]
        for name in fresh:
            self._reading[name] = asyncio.create_task(self._read(name, self._counters))
        if fresh:
            await asyncio.wait([self._reading[name] for name in fresh], timeout=_PATIENCE_S)

    def counting_switch(self, channel: int) -> str:
        src, _, dst, _, _ = self._fabric.channels[channel]
        return src if src in self._fabric.switches else dst

    def refresh_s(self, channel: int) -> float:
        """How long the channel's counter stands still, or 0 unless it has been found slow."""
        return self._counters.refresh_s(self.counting_switch(channel)) if self._counters else 0.0

    def silent_s(self, channel: int) -> float:
        """For how long the channel is known to have carried nothing."""
        latest = self.latest.get(channel)
        return (
            latest.at_s - self._changed_at[channel]
            if latest and not self.refresh_s(channel)
            else 0.0
        )

    def is_sending(self, channel: int) -> bool:
        """Whether it carried anything between the last two readings, and those were close."""
        return channel in self._sending

    def sent_lately(self, channel: int) -> bool:
        """Whether it carried more than chatter over the last sweeps."""
        chatter_bps = _CHATTER * self._fabric.channels[channel].rate_bps
        return (self.rate_bps(channel, SWEEP_S) or 0) > chatter_bps

    def rate_bps(self, channel: int, window_s: float = 5.0) -> float | None:
        """The mean over about the last `window_s`; None unless the counter has lately been read."""
        history = self._history.get(channel, deque())
        if len(history) < 2:
            return None
        end = self.latest[channel]
        window_s = max(window_s, _REFRESHES_A_WINDOW * self.refresh_s(channel))
        if time.monotonic() - end.at_s > self.stale_after_s:
            return None
        start = next((s for s in reversed(history) if end.at_s - s.at_s >= window_s), history[0])
        return 8 * (end.total_bytes - start.total_bytes) / (end.at_s - start.at_s)

    async def _read(self, name: str, source: Counters) -> None:
        try:
            counters = await source.read_ports(name)
        except ConnectionError:
            # The last readings of a switch that is away must not pass for live ones.
            for out in self._fabric.outgoing[name]:
                for channel in (out, reverse(out)):
                    if channel in self._history and self.counting_switch(channel) == name:
                        self._history[channel].clear()
            return
        finally:
            del self._reading[name]
        now = time.monotonic()
        for out in self._fabric.outgoing[name]:
            _, port_number, peer, _, _ = self._fabric.channels[out]
            if port := counters.get(port_number):
                self._record(out, Sample(now, port.sent_bytes))
                if peer in self._fabric.hosts:
                    self._record(reverse(out), Sample(now, port.received_bytes))

    def _record(self, channel: int, sample: Sample) -> None:
        before = self.latest.get(channel)
        self.latest[channel] = sample
        was_reset = before is not None and sample.total_bytes < before.total_bytes
        if was_reset or not self._history.get(channel):
            self._history[channel] = deque([sample], _SAMPLES_KEPT)
        elif sample.at_s - self._history[channel][-1].at_s >= 0.9 * SWEEP_S:
            self._history[channel].append(sample)
        self._sending.discard(channel)
        if before is None or sample.total_bytes != before.total_bytes:
            self._changed_at[channel] = sample.at_s
            if before and sample.at_s - before.at_s < _CLOSE_S:
                self._sending.add(channel)

"""The ports' counters and states, polled from any sources within a budget."""

import asyncio
import time
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from hocket.controller.network.moves import shortest_silence_s
from hocket.diagnosis.evidence import PortSource, PortStates
from hocket.proto.echoes import MOST_TRAIN_PACKETS, TRAIN_FRAME_BYTES
from hocket.topology.fabric import Fabric, reverse

SWEEP_S = 1.0
OLDEST_COUNT_S = 300.0
"""No second-hand reading is used past this age, whatever its source says."""
_PATIENCE_S = 0.25
_SAMPLES_KEPT = 32
_HOSTS_SAMPLED = 8
_CLOSE_S = 0.05
_LEAST_BUSY_SHARE = 0.002
# What `hocket node` sends: echoes from each NIC, and on slow links, trains that measure the rate.
_NIC_ECHOES_BPS, _UPLINK_ECHOES_BPS, _MOST_ECHOES_SHARE = 120e3, 480e3, 0.1
_MOST_TRAINS_BPS, _TRAINS_SHARE = 50e6, 0.04
_ECHOES_AT_ONCE_BYTES = 1200
_TRAINS_AT_ONCE_BYTES = 2 * MOST_TRAIN_PACKETS * TRAIN_FRAME_BYTES
_MISSED_SWEEPS = 5
_REFRESHES_A_WINDOW = 10


class Sample(NamedTuple):
    at_s: float
    total_bytes: int


@dataclass(slots=True)
class _Activity:
    """Tells a job's traffic from the nodes' chatter, which never overflows a leaky bucket."""

    chatter_bps: float
    busy_at: float
    """When the bucket last overflowed."""
    stirred_at: float
    """When more than echoes last passed. That may be a train, or the start of a job's burst."""
    bucket_bytes: float = 0.0

    def add(self, size_bytes: int, seconds: float, now: float) -> bool:
        """Returns whether these bytes were a job's."""
        excess_bytes = size_bytes - self.chatter_bps / 8 * seconds
        level_bytes = max(0.0, self.bucket_bytes + excess_bytes)
        self.bucket_bytes = min(level_bytes, _TRAINS_AT_ONCE_BYTES)
        is_stirred = size_bytes > _ECHOES_AT_ONCE_BYTES and excess_bytes > 0
        is_busy = is_stirred and level_bytes > _TRAINS_AT_ONCE_BYTES
        if is_stirred:
            self.stirred_at = now
        if is_busy:
            self.busy_at = now
        return is_busy


class PortMeter:
    """The bytes that each channel has carried, as a node at one of its ends counts them."""

    def __init__(self, fabric: Fabric, states: PortStates, polls_per_second: float) -> None:
        self.latest: dict[int, Sample] = {}
        self.polls = 0
        self._fabric = fabric
        self._states = states
        self._sources: dict[str, PortSource] = {}
        self._poll_s = 1 / polls_per_second
        self._free_at = 0.0
        self._reading: dict[str, asyncio.Task[None]] = {}
        self._activity: dict[int, _Activity] = {}
        self._second_hand: set[str] = set()
        self._sending: set[int] = set()
        self._history: dict[int, deque[Sample]] = {}

    def add_source(self, source: PortSource) -> None:
        """Where two sources read one node, the first is used."""
        self._sources = dict.fromkeys(source.nodes, source) | self._sources

    @property
    def sweep_s(self) -> float:
        """Every node is read each second, or as often as half the budget allows."""
        return max(SWEEP_S, 2 * self._poll_s * len(self._sources))

    @property
    def stale_after_s(self) -> float:
        """The age at which a reading no longer says anything of the present."""
        return OLDEST_COUNT_S if self._second_hand else _MISSED_SWEEPS * self.sweep_s

    async def sweep_forever(self) -> None:
        while True:
            for turn in [[node] for node in self._sources] or [[]]:
                step_s = self.sweep_s / max(1, len(self._sources))
                await asyncio.gather(self.poll(turn), asyncio.sleep(step_s))

    async def spend(self, requests: int) -> None:
        """Wait until the budget allows this many more requests."""
        now = time.monotonic()
        start = max(now, self._free_at)
        self._free_at = start + requests * self._poll_s
        self.polls += requests
        await asyncio.sleep(start - now)

    async def poll(self, nodes: Collection[str]) -> None:
        """Read those of these nodes that have a source."""
        readable = [node for node in nodes if node in self._sources]
        await self.spend(len(readable))
        fresh = [node for node in readable if node not in self._reading]
        for node in fresh:
            self._reading[node] = asyncio.create_task(self._read(node))
        if fresh:
            await asyncio.wait([self._reading[node] for node in fresh], timeout=_PATIENCE_S)

    def counting_node(self, channel: int) -> str:
        """The sender counts a channel, unless it is not read, or is a host whose switch is."""
        src, _, dst, _, _ = self._fabric.channels[channel]
        is_second = src not in self._sources or src in self._fabric.hosts
        return dst if is_second and dst in self._sources else src

    def refresh_s(self, channel: int) -> float:
        """How long the channel's counter stands still, or 0 unless it has been found slow."""
        node = self.counting_node(channel)
        return self._sources[node].refresh_s(node) if node in self._sources else 0.0

    def silent_s(self, channel: int) -> float:
        """For how long the channel is known to have carried nothing but chatter."""
        latest = self.latest.get(channel)
        if not latest or self.refresh_s(channel):
            return 0.0
        activity, rate_bps = self._activity[channel], self._fabric.channels[channel].rate_bps
        calm_s = latest.at_s - activity.stirred_at
        return calm_s if calm_s < shortest_silence_s(rate_bps) else latest.at_s - activity.busy_at

    def is_sending(self, channel: int) -> bool:
        """Whether a job's traffic passed between the last two readings, and those were close."""
        return channel in self._sending

    def sent_lately(self, channel: int) -> bool:
        """Whether it carried more than chatter over the last sweeps."""
        span = self._span(channel, SWEEP_S)
        if span is None or self._activity[channel].busy_at <= span[0].at_s:
            return False
        return _rate_bps(*span) > _LEAST_BUSY_SHARE * self._fabric.channels[channel].rate_bps

    def are_sending(self, hosts: Sequence[str]) -> bool | None:
        """Look at a few hosts from all over a job. It is None if their counters do not tell."""
        sample = hosts[:: max(1, len(hosts) // _HOSTS_SAMPLED)]
        channels = [out for host in sample for out in self._fabric.outgoing.get(host, ())]
        if any(map(self.sent_lately, channels)):
            return True
        # A count that is a minute old may be from before the job began.
        if not channels or not self._second_hand.isdisjoint(map(self.counting_node, channels)):
            return None
        return None if None in map(self.rate_bps, channels) else False

    def rate_bps(self, channel: int, window_s: float = 5.0) -> float | None:
        """The mean over about the last `window_s`; None unless the counter has lately been read."""
        span = self._span(channel, window_s)
        return _rate_bps(*span) if span else None

    def _span(self, channel: int, window_s: float) -> tuple[Sample, Sample] | None:
        history = self._history.get(channel, deque())
        if len(history) < 2:
            return None
        end = self.latest[channel]
        # A reading that bears its own time is exact, however seldom it comes.
        if self.counting_node(channel) not in self._second_hand:
            window_s = max(window_s, _REFRESHES_A_WINDOW * self.refresh_s(channel))
        if time.monotonic() - end.at_s > self.stale_after_s:
            return None
        start = next((s for s in reversed(history) if end.at_s - s.at_s >= window_s), history[0])
        return start, end

    async def _read(self, node: str) -> None:
        try:
            readings = await self._sources[node].read_ports(node)
        except ConnectionError:
            # The last readings of a node that is away must not pass for live ones.
            for out in self._fabric.outgoing[node]:
                self._forget(node, out)
            return
        finally:
            del self._reading[node]
        now, states = time.monotonic(), {}
        for out in self._fabric.outgoing[node]:
            number = self._fabric.channels[out].src_port
            port = readings.get(number)
            states[number] = port.is_up if port else None
            if port is None:
                self._forget(node, out)
                continue
            if port.counted_at is not None:
                self._second_hand.add(node)
            at_s = now if port.counted_at is None else port.counted_at
            for channel, total in ((out, port.sent_bytes), (reverse(out), port.received_bytes)):
                if total is not None and self.counting_node(channel) == node:
                    self._record(channel, Sample(at_s, total))
        if any(up is not None for up in states.values()):
            self._states.on_ports(node, states, now)

    def _forget(self, node: str, out: int) -> None:
        for channel in (out, reverse(out)):
            if self._history.get(channel) and self.counting_node(channel) == node:
                self._history[channel].clear()
                if node in self._second_hand:  # The history's recorder goes by the age alone.
                    self.latest[channel] = self.latest[channel]._replace(at_s=-inf)

    def _record(self, channel: int, sample: Sample) -> None:
        before = self.latest.get(channel)
        if before and sample.at_s <= before.at_s:
            return
        self.latest[channel] = sample
        was_reset = before is not None and sample.total_bytes < before.total_bytes
        if was_reset or not self._history.get(channel):
            self._history[channel] = deque([sample], _SAMPLES_KEPT)
        elif sample.at_s - self._history[channel][-1].at_s >= 0.9 * SWEEP_S:
            self._history[channel].append(sample)
        self._sending.discard(channel)
        if before is None or was_reset:
            self._activity[channel] = _Activity(self._chatter_bps(channel), *[sample.at_s] * 2)
            return
        size_bytes, seconds = sample.total_bytes - before.total_bytes, sample.at_s - before.at_s
        if self._activity[channel].add(size_bytes, seconds, sample.at_s) and seconds < _CLOSE_S:
            self._sending.add(channel)

    def _chatter_bps(self, channel: int) -> float:
        src, _, dst, _, rate_bps = self._fabric.channels[channel]
        is_a_nics = src in self._fabric.hosts or dst in self._fabric.hosts
        echoes_bps = _NIC_ECHOES_BPS if is_a_nics else _UPLINK_ECHOES_BPS
        trains_bps = min(_MOST_TRAINS_BPS, _TRAINS_SHARE * rate_bps)
        return min(echoes_bps, _MOST_ECHOES_SHARE * rate_bps) + trains_bps


def _rate_bps(start: Sample, end: Sample) -> float:
    return 8 * (end.total_bytes - start.total_bytes) / (end.at_s - start.at_s)

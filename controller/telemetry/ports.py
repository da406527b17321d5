"""The ports' counters and states, polled from any sources within a budget."""

import asyncio
import time
from collections import deque
from collections.abc import Collection, Sequence
from typing import NamedTuple

from hocket.diagnosis.evidence import PortSource, PortStates
from hocket.topology.fabric import Fabric, reverse

SWEEP_S = 1.0
_PATIENCE_S = 0.25
_SAMPLES_KEPT = 32
_HOSTS_SAMPLED = 8
_CLOSE_S = 0.05
_CHATTER = 0.002
_MISSED_SWEEPS = 5
_REFRESHES_A_WINDOW = 10


class Sample(NamedTuple):
    at_s: float
    total_bytes: int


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
        self._changed_at: dict[int, float] = {}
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
        return _MISSED_SWEEPS * self.sweep_s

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

    def are_sending(self, hosts: Sequence[str]) -> bool | None:
        """Look at a few hosts from all over a job. It is None if their counters do not tell."""
        sample = hosts[:: max(1, len(hosts) // _HOSTS_SAMPLED)]
        channels = [out for host in sample for out in self._fabric.outgoing.get(host, ())]
        if any(map(self.sent_lately, channels)):
            return True
        return False if channels and None not in map(self.rate_bps, channels) else None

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

    async def _read(self, node: str) -> None:
        try:
            readings = await self._sources[node].read_ports(node)
        except ConnectionError:
            # The last readings of a node that is away must not pass for live ones.
            for out in self._fabric.outgoing[node]:
                for channel in (out, reverse(out)):
                    if channel in self._history and self.counting_node(channel) == node:
                        self._history[channel].clear()
            return
        finally:
            del self._reading[node]
        now, states = time.monotonic(), {}
        for out in self._fabric.outgoing[node]:
            number = self._fabric.channels[out].src_port
            port = readings.get(number)
            states[number] = port.is_up if port else None
            if port and self.counting_node(out) == node:
                self._record(out, Sample(now, port.sent_bytes))
            if port and self.counting_node(reverse(out)) == node:
                self._record(reverse(out), Sample(now, port.received_bytes))
        if any(up is not None for up in states.values()):
            self._states.on_ports(node, states, now)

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

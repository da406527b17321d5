"""Measured against predicted load, and telling the router of capacity that it cannot count on."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from itertools import islice

from hocket.controller.background_errors import BackgroundErrors
from hocket.controller.jobs.registry import JobRecord
from hocket.controller.network.links import LinkHealth
from hocket.controller.network.outcome import Outcome
from hocket.controller.tasks import gently, run_together
from hocket.controller.telemetry.ports import PortMeter
from hocket.controller.telemetry.recording import Recording
from hocket.diagnosis.slow_links import slow_links
from hocket.diagnosis.usage import ChannelLoad, Usage, rates_by_job
from hocket.topology.fabric import Fabric, link_of

SLOW_FOR_S = 300.0
"""How long a link counts as slow before traffic may try it again."""
WINDOW_S = 5.0
NEW_FOR_S = 180.0
"""How long a job may go unrouted or unchecked before its traffic counts as background."""
_REVIEWS_TO_BELIEVE = 3
_BACKGROUND = 0.25
_LEAST_LEFT = 0.1
_SUSPICIOUS_SLOWDOWN = 1.25
_SEARCH_EVERY_S = 30.0
_PATHS_RECORDED = 8


@dataclass
class LoadWatch:
    """Finds slow links and background traffic, by comparing the counters with the plan."""

    _fabric: Fabric
    _meter: PortMeter
    _links: LinkHealth
    _records: Mapping[str, JobRecord]
    _routed: Callable[[], Outcome]
    _awaits_check: Callable[[JobRecord], bool]
    usage: Callable[[], Awaitable[Usage]]
    _period_s: Callable[[str], float | None]
    _errors: BackgroundErrors
    _steering: bool
    """Without it the switches hash, so nothing is known of which link carries what."""
    _nic_bps: Callable[[int], float | None] = lambda channel: None
    _heals: bool = True
    """Without it a slow link is named, and the router is not told."""
    background_bps: dict[int, float] = field(default_factory=dict)
    """The steady traffic on each channel that no routed job accounts for."""
    slow_bps: dict[int, float] = field(default_factory=dict)
    """The real rate of each link that runs slow."""
    _slow_until: dict[int, float] = field(default_factory=dict)
    _unexplained_reviews: Counter[int] = field(default_factory=Counter)
    _unknown_since: dict[str, float] = field(default_factory=dict)

    async def run(self) -> None:
        await run_together(self._review_forever(), self._search_forever())

    def predicted_bps(self, usage: Usage, channel: int) -> float:
        return sum(rates_by_job(usage, channel, self._period_s).values())

    def load_of(self, usage: Usage, channel: int) -> ChannelLoad:
        return ChannelLoad(
            channel,
            self.measured_bps(channel),
            rates_by_job(usage, channel, self._period_s),
            self.background_bps.get(channel),
            self.slow_bps.get(link_of(channel)),
            self._links.down.get(link_of(channel)),
        )

    def measured_bps(self, channel: int) -> float | None:
        """None where the channel's counter has not been read lately."""
        counted_bps = self._meter.rate_bps(channel, WINDOW_S)
        return self._nic_bps(channel) if counted_bps is None else counted_bps

    def on_full_speed(self, link: int) -> None:
        """Echoes have shown that a slow link has recovered, so it need not wait to be tried."""
        if self._slow_until.pop(link, None):
            self._tell_router()

    async def _review_forever(self) -> None:
        while True:
            await asyncio.sleep(WINDOW_S)
            if self._steering:
                with self._errors.survive("review the links' load"):
                    self._find_background(await self.usage())
                    self._tell_router()

    def _find_background(self, usage: Usage) -> None:
        fabric, earlier = self._fabric, self._unexplained_reviews
        known, self.background_bps, self._unexplained_reviews = self.background_bps, {}, Counter()
        # A job's own traffic, taken for background, would drive its first paths off free links.
        in_doubt = fabric.links_above(self._hosts_of_new_jobs())
        for channel, (src, _, dst, _, rate_bps) in enumerate(fabric.channels):
            measured_bps = self.measured_bps(channel)
            if measured_bps is None or measured_bps < _BACKGROUND * rate_bps:
                continue
            if src in fabric.hosts or dst in fabric.hosts:
                continue
            # One long burst of a slow job would fill the window, and look like steady traffic.
            if any(burst.period_s > 2 * WINDOW_S for burst in usage.get(channel, ())):
                continue
            extra_bps = measured_bps - self.predicted_bps(usage, channel)
            if extra_bps >= _BACKGROUND * rate_bps:
                self._unexplained_reviews[channel] = earlier[channel]
                if link_of(channel) not in in_doubt:
                    self._unexplained_reviews[channel] += 1
            if self._unexplained_reviews[channel] >= _REVIEWS_TO_BELIEVE:
                steady = abs(extra_bps - known.get(channel, 0.0)) < _BACKGROUND * rate_bps
                self.background_bps[channel] = known[channel] if steady else extra_bps

    def _hosts_of_new_jobs(self) -> set[str]:
        """The hosts of the jobs that are still being learned, or checked against the counters."""
        now, routed = time.monotonic(), self._routed().jobs
        unknown = [
            r for name, r in self._records.items() if name not in routed or self._awaits_check(r)
        ]
        self._unknown_since = {r.nonce: self._unknown_since.get(r.nonce, now) for r in unknown}
        new = (r for r in unknown if now - self._unknown_since[r.nonce] < NEW_FOR_S)
        return {host for record in new for host in record.job.hosts if host in self._fabric.hosts}

    def _tell_router(self) -> None:
        now = time.monotonic()
        self._slow_until = {link: until for link, until in self._slow_until.items() if until > now}
        self.slow_bps = {link: self.slow_bps[link] for link in self._slow_until}
        usable_bps = dict(self.slow_bps) if self._heals else {}
        for channel, taken_bps in self.background_bps.items():
            link = link_of(channel)
            rate_bps = self.slow_bps.get(link, self._fabric.links[link].rate_bps)
            left_bps = max(rate_bps - taken_bps, _LEAST_LEFT * rate_bps)
            usable_bps[link] = min(left_bps, usable_bps.get(link, rate_bps))
        self._links.set_usable_rates(usable_bps)

    async def _search_forever(self) -> None:
        searches, searched_at = 0, dict[str, float]()
        while True:
            await asyncio.sleep(1.0)
            ideal_s, now = self._routed().ideal_s, time.monotonic()
            searched_at = {
                job: searched_at.get(job, now - _SEARCH_EVERY_S)
                for job in ideal_s
                if (self._period_s(job) or 0) > _SUSPICIOUS_SLOWDOWN * ideal_s[job]
            }
            job = min(searched_at, key=searched_at.__getitem__, default=None)
            if job and self._steering and now - searched_at[job] >= _SEARCH_EVERY_S:
                searches += 1
                with self._errors.survive("look for slow links"):
                    await self._search(job, searches)
                searched_at[job] = time.monotonic()

    async def _search(self, job: str, turn: int) -> None:
        """Believe only what two recordings in a row show."""
        routes = self._routed().routes_of(job).values()
        paths = [part.path async for route in gently(routes) for part in route]
        if not paths:
            return
        start = turn * _PATHS_RECORDED % len(paths)
        paths = list(islice(paths[start:] + paths[:start], _PATHS_RECORDED))
        channels = sorted({channel for path in paths for channel in path})
        found: dict[int, float] | None = None
        for _ in range(2):
            recording = Recording(self._meter, channels)
            await recording.extend(min(max(2.0, 1.5 * (self._period_s(job) or 0)), 60.0))
            fabric = self._links.current_fabric()
            again = slow_links(fabric, paths, channels, recording.times_s, recording.total_bytes)
            found = {link: rate for link, rate in again.items() if found is None or link in found}
            if not found:
                return
        for link, rate_bps in (found or {}).items():
            self.slow_bps[link], self._slow_until[link] = rate_bps, time.monotonic() + SLOW_FOR_S
        self._tell_router()

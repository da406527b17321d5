"""Measured against predicted load, and telling the router of capacity that it cannot count on."""

import asyncio
import logging
import time
from collections import Counter
from itertools import islice

from hocket.controller.core import Core
from hocket.controller.network.replanner import Outcome
from hocket.controller.tasks import run_together
from hocket.controller.telemetry.bottlenecks import slow_links
from hocket.controller.telemetry.recording import Recording
from hocket.controller.usage import Usage, usage_of

SLOW_FOR_S = 300.0
"""How long a link counts as slow before traffic may try it again."""
WINDOW_S = 5.0
NEW_FOR_S = 180.0
"""How long a job may go unrouted before its traffic counts as background."""
_REVIEWS_TO_BELIEVE = 3
_BACKGROUND = 0.25
_LEAST_LEFT = 0.1
_SUSPICIOUS_SLOWDOWN = 1.25
_SEARCH_EVERY_S = 30.0
_PATHS_RECORDED = 8

log = logging.getLogger(__name__)


class LoadWatch:
    def __init__(self, core: Core) -> None:
        self.background_bps: dict[int, float] = {}
        """By channel: steady traffic that no routed job accounts for."""
        self.slow_bps: dict[int, float] = {}
        """By link."""
        self._core = core
        self._slow_until: dict[int, float] = {}
        self._unexplained_reviews: Counter[int] = Counter()
        self._unrouted_since: dict[str, float] = {}
        self._usage: tuple[Outcome, asyncio.Future[Usage]] | None = None

    async def run(self) -> None:
        await run_together(self._review_forever(), self._search_forever())

    async def usage(self) -> Usage:
        outcome = self._core.replanner.outcome
        if self._usage is None or self._usage[0] is not outcome:
            arguments = self._core.fabric, outcome.jobs.values(), outcome.routes
            self._usage = outcome, asyncio.ensure_future(asyncio.to_thread(usage_of, *arguments))
        return await asyncio.shield(self._usage[1])

    def predicted_bps(self, usage: Usage, channel: int) -> float:
        """From the jobs' bytes, at the pace at which they really run."""
        return sum(
            8 * burst.size_bytes / (self._core.period_s(burst.job) or burst.period_s)
            for burst in usage.get(channel, ())
        )

    def measured_bps(self, channel: int) -> float:
        return self._core.meter.rate_bps(channel, WINDOW_S) or 0.0

    def _is_steering(self) -> bool:
        """Where the switches hash, nothing is known of which link carries what."""
        settings = self._core.config.settings
        return settings.policy != "ecmp" and not settings.shadow

    async def _review_forever(self) -> None:
        while True:
            await asyncio.sleep(WINDOW_S)
            if self._is_steering():
                with self._core.troubles.survive("review the links' load"):
                    self._find_background(await self.usage())
                    self._tell_router()

    def _find_background(self, usage: Usage) -> None:
        fabric, earlier = self._core.fabric, self._unexplained_reviews
        known, self.background_bps, self._unexplained_reviews = self.background_bps, {}, Counter()
        # A job's own traffic, taken for background, would drive its first paths off free links.
        in_doubt = fabric.links_above(self._hosts_of_new_jobs())
        for channel, (src, _, dst, _, rate_bps) in enumerate(fabric.channels):
            measured_bps = self.measured_bps(channel)
            if measured_bps < _BACKGROUND * rate_bps or src in fabric.hosts or dst in fabric.hosts:
                continue
            # One long burst of a slow job would fill the window, and look like steady traffic.
            if any(burst.period_s > 2 * WINDOW_S for burst in usage.get(channel, ())):
                continue
            extra_bps = measured_bps - self.predicted_bps(usage, channel)
            if extra_bps >= _BACKGROUND * rate_bps:
                self._unexplained_reviews[channel] = earlier[channel]
                if channel // 2 not in in_doubt:
                    self._unexplained_reviews[channel] += 1
            if self._unexplained_reviews[channel] >= _REVIEWS_TO_BELIEVE:
                steady = abs(extra_bps - known.get(channel, 0.0)) < _BACKGROUND * rate_bps
                self.background_bps[channel] = known[channel] if steady else extra_bps

    def _hosts_of_new_jobs(self) -> set[str]:
        """Of the jobs that are still being learned."""
        core, now = self._core, time.monotonic()
        routed, records = core.replanner.outcome.jobs, core.registry.records
        unrouted = [record for name, record in records.items() if name not in routed]
        self._unrouted_since = {r.nonce: self._unrouted_since.get(r.nonce, now) for r in unrouted}
        new = (r for r in unrouted if now - self._unrouted_since[r.nonce] < NEW_FOR_S)
        return {host for record in new for host in record.job.hosts if host in core.fabric.hosts}

    def _tell_router(self) -> None:
        now = time.monotonic()
        self._slow_until = {link: until for link, until in self._slow_until.items() if until > now}
        self.slow_bps = {link: self.slow_bps[link] for link in self._slow_until}
        usable_bps = dict(self.slow_bps)
        for channel, taken_bps in self.background_bps.items():
            link = channel // 2
            rate_bps = self.slow_bps.get(link, self._core.fabric.links[link].rate_bps)
            left_bps = max(rate_bps - taken_bps, _LEAST_LEFT * rate_bps)
            usable_bps[link] = min(left_bps, usable_bps.get(link, rate_bps))
        self._core.links.set_usable_rates(usable_bps)

    async def _search_forever(self) -> None:
        core, searches, searched_at = self._core, 0, dict[str, float]()
        while True:
            await asyncio.sleep(1.0)
            ideal_s, now = core.replanner.outcome.ideal_s, time.monotonic()
            searched_at = {
                job: searched_at.get(job, now - _SEARCH_EVERY_S)
                for job in ideal_s
                if (core.period_s(job) or 0) > _SUSPICIOUS_SLOWDOWN * ideal_s[job]
            }
            job = min(searched_at, key=searched_at.__getitem__, default=None)
            if job and self._is_steering() and now - searched_at[job] >= _SEARCH_EVERY_S:
                searches += 1
                with core.troubles.survive("look for slow links"):
                    await self._search(job, searches)
                searched_at[job] = time.monotonic()

    async def _search(self, job: str, turn: int) -> None:
        """Believe only what two recordings in a row show."""
        core = self._core
        paths = [
            p.path for flow, route in core.mover.live.items() if flow.job == job for p in route
        ]
        if not paths:
            return
        start = turn * _PATHS_RECORDED % len(paths)
        paths = list(islice(paths[start:] + paths[:start], _PATHS_RECORDED))
        channels = sorted({channel for path in paths for channel in path})
        found: dict[int, float] | None = None
        for _ in range(2):
            recording = Recording(core.meter, channels)
            await recording.extend(min(max(2.0, 1.5 * (core.period_s(job) or 0)), 60.0))
            fabric = core.links.current_fabric()
            again = slow_links(fabric, paths, channels, recording.times_s, recording.total_bytes)
            found = {link: rate for link, rate in again.items() if found is None or link in found}
            if not found:
                return
        for link, rate_bps in (found or {}).items():
            cable = core.fabric.links[link]
            log.warning("link %s runs at only %.3g bit/s", cable, rate_bps, extra={"link": cable})
            self.slow_bps[link], self._slow_until[link] = rate_bps, time.monotonic() + SLOW_FOR_S
        self._tell_router()

"""Learning from counters: the profile of a job with no agent."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, suppress
from math import isclose

from hocket.controller.forwarding.interface import Counters
from hocket.controller.jobs.registry import JobRecord, JobRegistry
from hocket.controller.network.moves import shortest_silence_s
from hocket.controller.tasks import run_together
from hocket.controller.telemetry.pairs import PairCounter, can_count
from hocket.controller.telemetry.ports import PortMeter
from hocket.controller.telemetry.recording import Recording
from hocket.topology.fabric import Fabric
from hocket.traffic.job import Job
from hocket.traffic.observed import agree, pair_bytes, profile_from_counters
from hocket.traffic.profile import Compute, Profile
from hocket.traffic.rhythm import find_rhythm

LONGEST_WATCH_S = 180.0
REWATCH_S = 60.0
_WATCHERS = 2
_HOSTS_SAMPLED = 8
_STEP_S = 0.25
_TOLERANCE = 0.25

log = logging.getLogger(__name__)


class Inference:
    """Watches a few jobs at a time, and amends their profiles in the registry."""

    def __init__(
        self,
        fabric: Fabric,
        counters: Counters | None,
        meter: PortMeter,
        registry: JobRegistry,
        survive: Callable[[str], AbstractContextManager[None]],
    ) -> None:
        """Without `counters`, nothing is inferred."""
        self._fabric = fabric
        self._counters = counters
        self._meter = meter
        self._registry = registry
        self._survive = survive
        self._periods_s: dict[str, float] = {}
        self._watched_at: dict[str, float] = {}

    async def run(self) -> None:
        await run_together(*(self._watch_forever() for _ in range(_WATCHERS)))

    def period_s(self, job: str) -> float | None:
        """The iteration time read from port counters, for a job that has no agent."""
        record = self._registry.records.get(job)
        return self._periods_s.get(record.nonce) if record else None

    def _counting(self, job: Job) -> AbstractAsyncContextManager[PairCounter]:
        assert self._counters
        return PairCounter(self._fabric, self._counters, self._meter, job).counting()

    async def _watch_forever(self) -> None:
        while True:
            await asyncio.sleep(_STEP_S)
            records = {record.nonce: record for record in self._registry.records.values()}
            for kept in (self._watched_at, self._periods_s):
                for nonce in kept.keys() - records.keys():
                    del kept[nonce]
            due = [record for record in records.values() if self._counters and self._is_due(record)]
            if not due:
                continue
            record = min(due, key=lambda each: self._watched_at.get(each.nonce, 0.0))
            self._watched_at[record.nonce] = float("inf")
            with self._survive("learn from counters"), suppress(ConnectionError):
                await self._find_profile(record)
            self._watched_at[record.nonce] = time.monotonic()

    def _is_due(self, record: JobRecord) -> bool:
        job = record.job
        rested_s = time.monotonic() - self._watched_at.get(record.nonce, float("-inf"))
        if record.source == "declared" or record.has_agents or rested_s < REWATCH_S:
            return False
        outgoing = self._fabric.outgoing
        # Slow counters would show their own period as the job's.
        if any(self._meter.refresh_s(out) for host in job.hosts for out in outgoing.get(host, ())):
            return False
        return can_count(self._fabric, job) and any(
            self._meter.sent_lately(out) for host in job.hosts for out in outgoing[host]
        )

    async def _find_profile(self, record: JobRecord) -> None:
        job = record.job
        hosts = list(dict.fromkeys(job.hosts))[:_HOSTS_SAMPLED]
        channels = [out for host in hosts for out in self._fabric.outgoing[host]]
        recording = Recording(self._meter, channels)
        slowest_bps = min(self._fabric.channels[out].rate_bps for out in recording.channels)
        deadline = time.monotonic() + LONGEST_WATCH_S
        async with self._counting(job) as counter:
            rhythm = None
            while rhythm is None:
                if (
                    time.monotonic() > deadline
                    or self._registry.records.get(job.name) is not record
                ):
                    return
                await recording.extend(_STEP_S)
                total_bytes = recording.total_bytes.sum(axis=1)
                rhythm = find_rhythm(
                    recording.times_s, total_bytes, shortest_silence_s(slowest_bps)
                )
            rates = await counter.rates()
        sampled = sum(rate for (src, _), rate in rates.items() if job.hosts[src] in hosts)
        if not sampled:
            return
        scale = sum(size for _, size in rhythm.bursts) / sampled
        iteration = {pair: rate * scale for pair, rate in rates.items()}
        profile = profile_from_counters(job.profile.ranks, rhythm, iteration)
        self._periods_s[record.nonce] = rhythm.period_s
        if record.source == "remembered" or not _alike(profile, job.profile):
            log.info(
                "job %r has no agent, and a period of %.3f s",
                job.name,
                rhythm.period_s,
                extra={"job": job.name},
            )
            await self._registry.amend(
                record, lambda now: now.with_profile(profile, "counters") if now is record else now
            )


def _alike(new: Profile, old: Profile) -> bool:
    def totals(profile: Profile) -> tuple[float, float]:
        compute_s = sum(phase.seconds for phase in profile.phases if isinstance(phase, Compute))
        return compute_s, sum(pair_bytes(profile).values())

    return (
        len(new.phases) == len(old.phases)
        and agree(pair_bytes(new), pair_bytes(old))
        and all(
            isclose(a, b, rel_tol=_TOLERANCE) for a, b in zip(totals(new), totals(old), strict=True)
        )
    )

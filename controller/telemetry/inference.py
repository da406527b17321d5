"""Learning from counters: the profile of a job with no agent."""

import logging
import time
from collections import Counter
from dataclasses import dataclass, field
from itertools import permutations
from math import isclose

from hocket.controller.background_errors import BackgroundErrors
from hocket.controller.jobs.registry import JobRecord, JobRegistry
from hocket.controller.network.moves import shortest_silence_s
from hocket.controller.telemetry.pair_counts import PairCounts
from hocket.controller.telemetry.ports import PortMeter
from hocket.controller.telemetry.recording import Recording
from hocket.controller.telemetry.turns import take_turns
from hocket.topology.fabric import Fabric
from hocket.traffic.observed import agree, pair_bytes, payloads, profile_from_counters
from hocket.traffic.profile import Compute, Profile
from hocket.traffic.rhythm import find_rhythm

LONGEST_WATCH_S = 180.0
REWATCH_S = 60.0
MOST_RULES_A_SWITCH = 1024
_WATCHERS = 2
_HOSTS_SAMPLED = 8
_STEP_S = 0.25
_TOLERANCE = 0.25

log = logging.getLogger(__name__)


@dataclass
class Inference:
    """Watches a few jobs at a time, and amends their profiles in the registry."""

    _fabric: Fabric
    _counts: PairCounts | None
    """Without it, nothing is inferred."""
    _meter: PortMeter
    _registry: JobRegistry
    _errors: BackgroundErrors
    _periods_s: dict[str, float] = field(default_factory=dict)

    async def run(self) -> None:
        jobs = self._registry.records, self._is_due, self._find_profile, self._periods_s
        await take_turns(*jobs, _WATCHERS, self._errors, "learn from counters")

    def period_s(self, job: str) -> float | None:
        """The iteration time read from port counters, for a job that has no agent."""
        record = self._registry.records.get(job)
        return self._periods_s.get(record.nonce) if record else None

    def _is_due(self, record: JobRecord, rested_s: float) -> bool:
        if record.source == "declared" or record.has_agents or rested_s < REWATCH_S:
            return False
        fabric, hosts = self._fabric, set(record.job.hosts)
        if not self._counts or len(hosts) < 2 or not hosts <= fabric.hosts.keys():
            return False
        fullest = max(Counter(edge for host in hosts for edge in fabric.edges_of(host)).values())
        channels = [out for host in hosts for out in fabric.outgoing[host]]
        return (
            fullest * (len(hosts) - 1) <= MOST_RULES_A_SWITCH
            # Slow counters would show their own period as the job's.
            and not any(map(self._meter.refresh_s, channels))
            and any(map(self._meter.sent_lately, channels))
        )

    async def _find_profile(self, record: JobRecord) -> None:
        assert self._counts
        job, fabric, records = record.job, self._fabric, self._registry.records
        # Each host stands for its first rank.
        rank_at = {host: rank for rank, host in reversed([*enumerate(job.hosts)])}
        pairs = list(permutations(rank_at, 2))
        edges = {edge for host in rank_at for edge in fabric.edges_of(host)}
        hosts = list(dict.fromkeys(job.hosts))[:_HOSTS_SAMPLED]
        recording = Recording(self._meter, [out for host in hosts for out in fabric.outgoing[host]])
        silence_s = shortest_silence_s(min(fabric.channels[c].rate_bps for c in recording.channels))
        async with self._counts.counting(pairs):
            before, began, rhythm = await self._counts.read_rules(edges), time.monotonic(), None
            while rhythm is None:
                if (
                    time.monotonic() > began + LONGEST_WATCH_S
                    or records.get(job.name) is not record
                ):
                    return
                await recording.extend(_STEP_S)
                rhythm = find_rhythm(recording.times_s, recording.total_bytes.sum(1), silence_s)
            grown = await self._counts.read_rules(edges) - before
        watched_s = time.monotonic() - began
        rates = payloads(
            {(rank_at[a], rank_at[b]): grown[a, b] / watched_s for a, b in pairs if grown[a, b]}
        )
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

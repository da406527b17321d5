"""Counting the bytes between each pair of a job's hosts, with rules that are there meanwhile."""

import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import permutations

from hocket.controller.forwarding.interface import Counters
from hocket.controller.telemetry.ports import PortMeter
from hocket.topology.fabric import Fabric
from hocket.traffic.job import Job
from hocket.traffic.observed import PairBytes, payloads

MOST_RULES_A_SWITCH = 1024


def can_count(fabric: Fabric, job: Job) -> bool:
    hosts = set(job.hosts)
    if len(hosts) < 2 or not hosts <= fabric.hosts.keys():
        return False
    fullest = max(Counter(edge for host in hosts for edge in fabric.edges_of(host)).values())
    return fullest * (len(hosts) - 1) <= MOST_RULES_A_SWITCH


class PairCounter:
    """Counts the traffic between a job's hosts, each of which stands for its first rank."""

    def __init__(self, fabric: Fabric, counters: Counters, meter: PortMeter, job: Job) -> None:
        self._counters = counters
        self._meter = meter
        self._rank_at = {host: rank for rank, host in reversed([*enumerate(job.hosts)])}
        self._edges = {edge for host in self._rank_at for edge in fabric.edges_of(host)}
        self._start: Counter[tuple[int, int]] = Counter()
        self._started_at = 0.0

    @asynccontextmanager
    async def counting(self) -> AsyncIterator["PairCounter"]:
        async with self._counters.counting(list(permutations(self._rank_at, 2))):
            self._start, self._started_at = await self._read(), time.monotonic()
            yield self

    async def rates(self) -> PairBytes:
        """Bytes a second since the start, by pair of ranks."""
        grown, elapsed_s = await self._read() - self._start, time.monotonic() - self._started_at
        return payloads({pair: size / elapsed_s for pair, size in grown.items()})

    async def _read(self) -> Counter[tuple[int, int]]:
        counted = Counter[tuple[int, int]]()
        await self._meter.spend(len(self._edges))
        for edge in self._edges:
            for (src, dst, *_), size in (await self._counters.read_pairs(edge)).items():
                if isinstance(src, str) and src in self._rank_at and dst in self._rank_at:
                    counted[self._rank_at[src], self._rank_at[dst]] += size
        return counted

"""Who holds each host, and the steps that bring this into line with the scheduler.

A host changes hands in two steps. Its grant is revoked, and stays on the books until the job says
that it has stopped or its time to checkpoint is up. Only then is the host granted again.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from hocket.controller.jobs.grants.inventory import Inventory
from hocket.controller.jobs.grants.specs import Spec, Variant
from hocket.planning.scheduling.jobs import Request, Size
from hocket.planning.scheduling.scheduler import Scheduler
from hocket.planning.sharing.model import Grant as Share

MARGIN = 1.05
"""Jobs are booked for this multiple of their steps, so that a small delay breaks no promise."""

Place = Callable[[str, Variant, Sequence[str]], tuple[str, ...]]
"""For a job, a host for each GPU, from those given."""


@dataclass(frozen=True)
class Holding:
    size: Size
    hosts: tuple[str, ...]
    """One for each GPU, in rank order."""
    generation: int
    free_by: float | None = None
    """Set once it is revoked."""


@dataclass
class Ledger:
    """`available`, below, is the inventory's hosts that are up and that no other job runs on."""

    inventory: Inventory
    scheduler: Scheduler
    specs: dict[str, Spec] = field(default_factory=dict)
    steps_done: dict[str, float] = field(default_factory=dict)
    holdings: dict[str, Holding] = field(default_factory=dict)
    shares: tuple[Share, ...] = ()
    generation: int = 0

    def copy(self) -> "Ledger":
        return replace(
            self,
            scheduler=self.scheduler.copy(),
            specs=dict(self.specs),
            steps_done=dict(self.steps_done),
            holdings=dict(self.holdings),
        )

    def admit(
        self, name: str, spec: Spec, within_s: float | None, standby: bool, now: float
    ) -> float | None:
        """If the job gets no promise, returns the least `within_s` that would."""
        sizes = tuple(variant.size for variant in spec.variants)
        deadline = None if within_s is None else now + within_s
        # Even its first hosts may have to be vacated.
        request = Request(name, spec.steps * MARGIN, sizes, deadline, first_start_pauses=True)
        promised = self.scheduler.submit(request, now, standby)
        if name in self.scheduler.jobs:
            self.specs[name] = spec
        if promised or deadline is None:
            return None
        earliest = self.scheduler.earliest_deadline(request, now, standby)
        return earliest and earliest - now

    def end(self, name: str, now: float) -> None:
        self.scheduler.finish(name, now)
        for entries in (self.specs, self.steps_done, self.holdings):
            entries.pop(name, None)

    def report(self, name: str, generation: int, done: float, released: bool, now: float) -> None:
        if name not in self.holdings or self.holdings[name].generation != generation:
            return
        job, steps_left = self.scheduler.jobs[name], self.specs[name].steps - done
        if steps_left <= 0:
            self.end(name, now)
            return
        self.steps_done[name] = done
        if released and self.holdings.pop(name).free_by is None:
            self.scheduler.resize(self.scheduler.capacity, now, interrupted=[name])
        job.advance(now)
        if not steps_left <= job.steps_left <= steps_left * MARGIN:
            self.scheduler.report(name, job.request.steps - steps_left * MARGIN, now)

    def take_stock(self, available: Collection[str], now: float) -> None:
        """End the shares and grants that cannot go on, and tell the scheduler its hosts."""
        self.shares = tuple(share for share in self.shares if self._lasts(share, available, now))
        pool_of = self._schedulable(available)
        broken = [
            name
            for name, holding in self.holdings.items()
            if holding.free_by is None
            and any(pool_of.get(host) != holding.size.gpu_type for host in holding.hosts)
        ]
        for name in broken:
            self._revoke(name, now)
        hosts = Counter(pool_of.values())
        pools = {*self.scheduler.capacity, *(pool.name for pool in self.inventory.pools)}
        capacity = {pool: hosts[pool] for pool in pools}
        if broken or capacity != self.scheduler.capacity:
            self.scheduler.resize(capacity, now, broken)

    def settle(self, available: Collection[str], place: Place, now: float) -> None:
        self.take_stock(available, now)
        wanted = self.scheduler.allocate(now)
        for name, holding in self.holdings.items():
            if holding.free_by is None and wanted.get(name) != holding.size:
                self._revoke(name, now)
        self.holdings = {
            name: holding
            for name, holding in self.holdings.items()
            if holding.free_by is None or holding.free_by > now
        }
        waiting = [name for name in wanted if name not in self.holdings]
        for name in sorted(waiting, key=lambda name: name not in self.scheduler.reservations):
            size = wanted[name]
            idle = self.idle(available).get(size.gpu_type, [])
            if len(idle) >= size.gpus:
                self.generation += 1
                hosts = place(name, self.specs[name].variant_of(size), idle)
                self.holdings[name] = Holding(size, hosts, self.generation)

    def idle(self, available: Collection[str]) -> dict[str, list[str]]:
        """By pool."""
        held = {host for holding in self.holdings.values() for host in holding.hosts}
        idle: dict[str, list[str]] = {}
        for host, pool in self._schedulable(available).items():
            if host not in held:
                idle.setdefault(pool, []).append(host)
        return idle

    def lendable(self, available: Collection[str], wanted: Collection[str] = ()) -> Iterator[str]:
        """Idle hosts that could all be taken for good, and break no promise; `wanted` first."""
        hosts, needed = Counter(self._schedulable(available).values()), self.scheduler.peak_use()
        for pool, idle in self.idle(available).items():
            idle.sort(key=lambda host: host not in wanted)
            yield from idle[: max(hosts[pool] - needed.get(pool, 0), 0)]

    def next_change(self) -> float:
        handovers = (holding.free_by or math.inf for holding in self.holdings.values())
        expiries = (share.expires_at for share in self.shares)
        return min(self.scheduler.next_change(), *handovers, *expiries, math.inf)

    def _schedulable(self, available: Collection[str]) -> dict[str, str]:
        """Each host's pool."""
        shared = {share.gpu.host for share in self.shares}
        return {
            host: gpus.pool.name
            for host, gpus in self.inventory.hosts.items()
            if host in available and host not in shared
        }

    def _lasts(self, share: Share, available: Collection[str], now: float) -> bool:
        gpu = share.gpu
        there = gpu.host in available and gpu.index in self.inventory.hosts[gpu.host].devices
        return there and share.expires_at > now

    def _revoke(self, name: str, now: float) -> None:
        self.holdings[name] = replace(
            self.holdings[name], free_by=now + self.inventory.checkpoint_s
        )

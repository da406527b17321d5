"""Holding a flow's new route back until the flow is quiet, so that no packet is overtaken."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import chain, islice
from typing import Protocol, TypeVar

from hocket.controller.tasks import wait_for_event
from hocket.routing.plan import Flow, Route
from hocket.topology.fabric import Fabric, link_of, reverse

IDLE_S = 1.0
"""A flow silent for this long is moved at once. Any other is moved just after its next burst."""
LEAST_PATIENCE_S = 2.0
MOST_PATIENCE_S = 30.0
_TICK_S = 0.004
_SHORTEST_QUIET_S = 0.01
_QUIET_BITS = 3 * 9000 * 8
_FLOWS_AT_A_TIME = 500

Key = TypeVar("Key")
Changes = Mapping[Flow, Route | None]
"""New routes by flow. A flow that is no longer routed has None."""


class Meter(Protocol):
    """The counters of the hosts' ports."""

    async def poll(self, switches: Collection[str]) -> None: ...

    def silent_s(self, channel: int) -> float: ...

    def is_sending(self, channel: int) -> bool: ...


def shortest_silence_s(rate_bps: float) -> float:
    """On a slow link, a pause shorter than a few jumbo frames is only the gap between packets."""
    return max(_SHORTEST_QUIET_S, _QUIET_BITS / rate_bps)


def patience_for(period_s: float | None) -> float:
    """How long a new route may wait for the quiet time of a job with this iteration time."""
    return min(max(2 * (period_s or 0.0), LEAST_PATIENCE_S), MOST_PATIENCE_S)


@dataclass
class _Move:
    route: Route
    revision: int
    deadline: float
    saw_burst: bool = False


class MoveQueue:
    """The live routes, and the new ones that wait. Its methods return the changes to apply now."""

    def __init__(
        self,
        fabric: Fabric,
        meter: Meter,
        is_down: Callable[[int], bool],
        routes: Mapping[Flow, Route],
    ) -> None:
        self.live = dict(routes)
        self.waiting: dict[Flow, _Move] = {}
        self.moves = 0
        self.forced_moves = 0
        self._fabric = fabric
        self._meter = meter
        self._is_down = is_down
        self._by_revision: Counter[int] = Counter()
        self._by_job: Counter[str] = Counter()

    def aim(self, changes: Changes, revision: int, patience_s: float, now: float) -> Changes:
        """Head for these routes. A flow that is never quiet moves when its patience runs out."""
        immediate: dict[Flow, Route | None] = {}
        for flow, route in changes.items():
            if route is None or not patience_s or self._needs_no_quiet(flow, route):
                self._settle(flow, route)
                immediate[flow] = route
            elif flow in self.waiting:
                self.waiting[flow].route = route  # It keeps its first deadline.
            else:
                self.waiting[flow] = _Move(route, revision, now + patience_s)
                self._by_revision[revision] += 1
                self._by_job[flow.job] += 1
        return immediate

    def release(self, flows: Iterable[Flow], now: float) -> Changes:
        """Move those of these waiting flows that are quiet, or out of patience."""
        due = {flow: self.waiting[flow].route for flow in flows if self._is_due(flow, now)}
        for flow, route in due.items():
            self._settle(flow, route)
        self.moves += len(due)
        return due

    def oldest_waiting(self) -> int | None:
        """The revision that asked for the move that has waited longest."""
        return min(self._by_revision, default=None)

    def has_waiting(self, job: str) -> bool:
        return job in self._by_job

    def _settle(self, flow: Flow, route: Route | None) -> None:
        if route is None:
            self.live.pop(flow, None)
        else:
            self.live[flow] = route
        if move := self.waiting.pop(flow, None):
            _count_down(self._by_revision, move.revision)
            _count_down(self._by_job, flow.job)

    def _needs_no_quiet(self, flow: Flow, route: Route) -> bool:
        stays_on_its_switch = flow not in self.live and len(route[0].path) == 2
        return stays_on_its_switch or self.live.get(flow) == route or self._is_broken(flow)

    def _is_broken(self, flow: Flow) -> bool:
        hops = chain.from_iterable(part.path for part in self.live.get(flow, ()))
        return any(map(self._is_down, map(link_of, hops)))

    def _is_due(self, flow: Flow, now: float) -> bool:
        """Nothing is in flight once the sender's links and the receiver's are all silent."""
        move, outgoing = self.waiting[flow], self._fabric.outgoing
        sending, receiving = outgoing[flow.src], map(reverse, outgoing[flow.dst])
        silent_s = min(map(self._meter.silent_s, (*sending, *receiving)))
        slowest_bps = min(self._fabric.channels[hop].rate_bps for hop in move.route[0].path)
        if silent_s < shortest_silence_s(slowest_bps):
            move.saw_burst |= any(map(self._meter.is_sending, sending))
        elif move.saw_burst or silent_s >= IDLE_S:
            return True
        if now >= move.deadline:
            self.forced_moves += 1
        return now >= move.deadline or self._is_broken(flow)


def _count_down(counter: Counter[Key], key: Key) -> None:
    counter[key] -= 1
    if not counter[key]:
        del counter[key]


@dataclass(eq=False)
class Mover:
    """Feeds a `MoveQueue` a few hundred flows at a time, and passes on what it releases."""

    _fabric: Fabric
    _meter: Meter
    queue: MoveQueue
    _patience_s: Callable[[str], float]
    _apply: Callable[[int, Changes], None]
    """It is given changes, and the latest revision of which nothing is still held back."""

    def __post_init__(self) -> None:
        self._aimed = -1
        self._inbox: deque[tuple[int, Mapping[str, Changes]]] = deque()
        self._work = asyncio.Event()

    def aim(self, revision: int, changes: Mapping[str, Changes]) -> None:
        """Take the changes of a new plan, by job."""
        self._inbox.append((revision, changes))
        self._work.set()

    def is_settled(self, job: str) -> bool:
        """Whether all of a job's planned routes have been passed on."""
        return not self.queue.has_waiting(job) and all(job not in new for _, new in self._inbox)

    async def run(self) -> None:
        while True:
            await wait_for_event(self._work, _TICK_S if self.queue.waiting else None)
            while self._inbox:
                await self._take_next_plan()
            await self._release_quiet_flows()

    async def _take_next_plan(self) -> None:
        revision, by_job = self._inbox[0]
        for job, changes in by_job.items():
            patience_s, items = self._patience_s(job), iter(changes.items())
            while some := dict(islice(items, _FLOWS_AT_A_TIME)):
                if immediate := self.queue.aim(some, revision, patience_s, time.monotonic()):
                    self._pass_on(immediate)
                if len(some) == _FLOWS_AT_A_TIME:
                    await asyncio.sleep(0)
        self._inbox.popleft()
        self._aimed = revision
        self._pass_on({})

    async def _release_quiet_flows(self) -> None:
        flows = iter(list(self.queue.waiting))
        while not self._inbox and (some := list(islice(flows, _FLOWS_AT_A_TIME))):
            hosts = {host for flow in some for host in (flow.src, flow.dst)}
            await self._meter.poll({edge for h in hosts for edge in self._fabric.edges_of(h)})
            if due := self.queue.release(some, time.monotonic()):
                self._pass_on(due)
            await asyncio.sleep(0)

    def _pass_on(self, changes: Changes) -> None:
        waiting = self.queue.oldest_waiting()
        self._apply(self._aimed if waiting is None else min(self._aimed, waiting - 1), changes)

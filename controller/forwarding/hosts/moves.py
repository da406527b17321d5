"""Moving open connections to better paths, the urgent ones first.

A queue pair gets a new port while it runs. A TCP connection's opener is told to connect again, and
its new port is then sought like any other.
"""

import asyncio
import heapq
import math
import zlib
from collections import OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from hocket.controller.forwarding.hosts.gains import is_worth_reopening
from hocket.controller.forwarding.hosts.ledger import Ledger, Leg
from hocket.controller.forwarding.hosts.queue_pairs import QueuePairMover
from hocket.controller.forwarding.hosts.tracer import Tracer
from hocket.controller.jobs.connections import HostPair
from hocket.controller.tasks import wait_for_event

_AT_ONCE = 64
# Routers answer in turn, so pairs that are only at risk must not crowd out those that are stranded.
_STRANDED_AT_ONCE, _AT_RISK_AT_ONCE = 256, 32
_REVIEWS_A_TURN = 4
_SETBACKS_TO_NAME = 3
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 2.0, 120.0
# Each round tries twice as many ports, of which the earlier half are cached.
_FIRST_PORTS, _LAST_ROUND = 4, 8


@dataclass
class _Effort:
    """What has been tried for one pair of hosts since its plan or its paths last changed."""

    rounds: int = 0
    setbacks: int = 0
    not_before: float = 0.0
    routers_answer: bool = False
    is_warned: bool = False
    """A link has gone out of use, and connections on unknown or stale paths may be on it."""
    is_fleeing: bool = False
    """Its TCP connections are being opened anew to leave such a link."""


class _Attempt(NamedTuple):
    task: asyncio.Task[bool]
    is_urgent: bool


class Moves:
    """Probes are scarce, so jobs take turns, and each spends its own where they gain most."""

    def __init__(self, tracer: Tracer, ledger: Ledger, on_change: Callable[[], None]) -> None:
        self.queue_pairs = QueuePairMover(tracer, ledger, on_change)
        self._tracer = tracer
        self._ledger = ledger
        self._efforts: dict[HostPair, _Effort] = {}
        self._to_review = OrderedDict[HostPair, None]()
        self._to_review_first = OrderedDict[HostPair, None]()
        self._urgent = OrderedDict[HostPair, bool]()
        """Whether each pair is known to be on a bad link. Those that are stand first."""
        self._worth: dict[HostPair, float] = {}
        self._queues: dict[str, list[tuple[float, int, HostPair]]] = {}
        self._attempts: dict[HostPair, _Attempt] = {}
        self._wake = asyncio.Event()

    @property
    def is_busy(self) -> bool:
        return bool(self._worth or self._urgent or self._attempts)

    def review(self, pair: HostPair) -> None:
        """Look again soon at whether this pair's connections should move."""
        legs = self._movable(pair)
        if self._ledger.room.blocked and any(map(self._may_be_stranded, legs)):
            self._to_review_first[pair] = None
        elif legs:
            self._to_review[pair] = None
        self._wake.set()

    def on_opened(self, leg: Leg) -> None:
        """A new queue pair has not been steered at all, so it sits out no pause of its pair's."""
        if leg.moves_in_place and leg.pair in self._efforts:
            self._efforts[leg.pair].not_before = 0.0
        self.review(leg.pair)

    def on_replanned(self, pair: HostPair) -> None:
        if effort := self._efforts.get(pair):
            effort.rounds = effort.setbacks = 0
            effort.not_before = 0.0
        self.review(pair)

    def on_checked(self, pair: HostPair, routers_answer: bool) -> None:
        if self._movable(pair):
            self._effort(pair).routers_answer = routers_answer
            self.review(pair)

    def on_narrowed(self, blocked: set[int], slowed: set[int]) -> None:
        """These hops have just gone out of use, or can carry less than they could."""
        hops, on_them, unknown = blocked | slowed, [], []
        for pair in self._ledger.legs:
            legs = self._movable(pair)
            if any(leg.path and not hops.isdisjoint(leg.path) for leg in legs):
                on_them.append(pair)
            elif blocked and any(leg.is_light or not leg.path for leg in legs):
                unknown.append(pair)
        for pair in *on_them, *unknown:
            effort = self._effort(pair)
            effort.is_warned |= bool(blocked)
            effort.setbacks, effort.not_before = 0, 0.0
            self.review(pair)
        for pair in filter(self._to_review_first.__contains__, on_them):
            self._to_review_first.move_to_end(pair, last=False)

    def on_emptied(self, pair: HostPair) -> None:
        """A pair has no connections. It may be opening them anew, so it is forgotten only later."""

        def forget() -> None:
            if pair not in self._ledger.legs:
                self._efforts.pop(pair, None)

        if pair in self._efforts:
            asyncio.get_running_loop().call_later(_LONGEST_PAUSE_S, forget)

    def is_fleeing(self, pair: HostPair) -> bool:
        return pair in self._efforts and self._efforts[pair].is_fleeing

    def keeps_failing(self, pair: HostPair) -> bool:
        return pair in self._efforts and self._efforts[pair].setbacks >= _SETBACKS_TO_NAME

    def postpone(self, pair: HostPair, at_least_s: float = 0.0) -> None:
        """A try has not reached the best path. Each one in a row doubles the pause after it."""
        effort, loop = self._effort(pair), asyncio.get_running_loop()
        pause_s = min(_FIRST_PAUSE_S * 2**effort.setbacks, _LONGEST_PAUSE_S)
        effort.setbacks += pause_s < _LONGEST_PAUSE_S
        effort.not_before = loop.time() + max(pause_s, at_least_s)
        loop.call_at(effort.not_before, self._resume, pair, effort.not_before)

    async def run(self) -> None:
        try:
            while True:
                await wait_for_event(self._wake)
                self._end_attempts()
                for _ in range(_REVIEWS_A_TURN):
                    if pairs := self._to_review_first or self._to_review:
                        self._review(pairs.popitem(last=False)[0])
                self._start_attempts()
                if self._to_review_first or self._to_review:
                    self._wake.set()
                await asyncio.sleep(0)
        finally:
            tasks = [attempt.task for attempt in self._attempts.values()]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _effort(self, pair: HostPair) -> _Effort:
        return self._efforts.setdefault(pair, _Effort())

    def _resume(self, pair: HostPair, not_before: float) -> None:
        if (effort := self._efforts.get(pair)) and effort.not_before == not_before:
            effort.not_before = 0.0
            self.review(pair)

    def _movable(self, pair: HostPair) -> list[Leg]:
        return [leg for leg in self._ledger.legs.get(pair, ()) if leg.movable and leg.is_open]

    def _may_be_stranded(self, leg: Leg) -> bool:
        return leg.path is None or self._ledger.room.is_blocked(leg.path)

    def _review(self, pair: HostPair) -> None:
        self._worth.pop(pair, None)
        legs = self._movable(pair)
        if not legs or not self._tracer.forks.has_choice(pair):
            return
        if (effort := self._effort(pair)).not_before:
            return
        is_exposed = self._ledger.room.is_exposed(pair)
        if effort.is_warned and any(leg.moves_in_place for leg in legs):
            effort.is_warned = False
            # Light queue pairs are never checked, so their paths may be stale.
            for leg in legs if is_exposed else ():
                if leg.is_light and not self._may_be_stranded(leg):
                    leg.path = None
        stranded = list(filter(self._may_be_stranded, legs)) if is_exposed else []
        if not any(leg.moves_in_place for leg in legs):
            self._review_tcp(pair, effort, stranded)
        elif any(leg.moves_in_place for leg in stranded):
            self._urgent[pair] = any(leg.path for leg in stranded)
            if self._urgent[pair]:
                self._urgent.move_to_end(pair, last=False)
        elif gain := self.queue_pairs.gain(pair):
            self._worth[pair] = gain / 2**effort.rounds
            # Routers limit their replies to each host, so ties must not fall in the hosts' order.
            entry = -self._worth[pair], zlib.crc32(" ".join(pair).encode()), pair
            heapq.heappush(self._queues.setdefault(legs[0].job, []), entry)
        else:
            effort.rounds = effort.setbacks = 0

    def _review_tcp(self, pair: HostPair, effort: _Effort, stranded: list[Leg]) -> None:
        if self._tracer.cannot_steer(pair):
            return
        fleeing = [leg for leg in stranded if leg.path or effort.is_warned]
        effort.is_fleeing, effort.is_warned = bool(fleeing), False
        leaving = fleeing or list(self._outgrown(pair, effort))
        # The light direction of a connection leads back to its opener.
        for opener, peer in {
            (leg.opener, leg.headers.src_address if leg.is_light else leg.headers.dst_address)
            for leg in leaving
        }:
            opener.reopen(peer)
        if leaving:
            self.postpone(pair)
        else:
            effort.setbacks = 0

    def _outgrown(self, pair: HostPair, effort: _Effort) -> Iterable[Leg]:
        """A connection of each opener that would gain by opening all of its own anew."""
        movable = [leg for leg in self._ledger.busy_legs(pair) if leg.movable and leg.is_open]
        for opener in {leg.opener for leg in movable}:
            legs = [leg for leg in movable if leg.opener is opener]
            if not all(leg.path for leg in legs):
                yield from legs[: effort.routers_answer]
            elif is_worth_reopening(self._ledger, legs, self._tracer.reachable(pair)):
                yield legs[0]

    def _end_attempts(self) -> None:
        for pair in [pair for pair, attempt in self._attempts.items() if attempt.task.done()]:
            task, is_urgent = self._attempts.pop(pair)
            effort = self._effort(pair)
            if pair not in self._ledger.legs:
                self.on_emptied(pair)
            elif task.cancelled():
                self.review(pair)
            elif not task.result() or (not is_urgent and effort.rounds > _LAST_ROUND):
                self.postpone(pair)
            else:
                self.review(pair)

    def _start_attempts(self) -> None:
        urgent = sum(attempt.is_urgent for attempt in self._attempts.values())
        while self._urgent:
            is_stranded = next(iter(self._urgent.values()))
            if urgent >= (_STRANDED_AT_ONCE if is_stranded else _AT_RISK_AT_ONCE):
                break
            pair, _ = self._urgent.popitem(last=False)
            # A pair whose attempt ends is reviewed, so it will be back if it needs to be.
            if (attempt := self._attempts.get(pair)) is None:
                self._start(pair, is_urgent=True)
                urgent += 1
            elif not attempt.is_urgent:
                attempt.task.cancel()
        while self._queues and not self._urgent and len(self._attempts) < _AT_ONCE:
            queue = self._queues.pop(job := next(iter(self._queues)))
            rank, _, pair = heapq.heappop(queue)
            if queue:
                self._queues[job] = queue
            if self._worth.get(pair) == -rank:
                del self._worth[pair]
                if pair not in self._attempts:
                    self._start(pair, is_urgent=False, is_traced=rank > -math.inf)

    def _start(self, pair: HostPair, is_urgent: bool, is_traced: bool = False) -> None:
        if self._tracer.cannot_steer(pair):  # Its checks go on, and will say when that ends.
            return
        effort = self._effort(pair)
        if is_urgent:
            work = self.queue_pairs.rescue(pair)
        elif is_traced:
            work = self.queue_pairs.improve(pair, _FIRST_PORTS << min(effort.rounds, _LAST_ROUND))
            effort.rounds = min(effort.rounds, _LAST_ROUND) + 1
        else:
            work = self.queue_pairs.locate(pair)
        self._attempts[pair] = _Attempt(asyncio.create_task(work), is_urgent)
        self._attempts[pair].task.add_done_callback(lambda _: self._wake.set())

"""Checking, for as long as two hosts have connections, that their known paths are still true."""

import asyncio
import logging
from collections.abc import Callable

from hocket.controller.forwarding.hosts.ledger import Ledger, Leg
from hocket.controller.forwarding.hosts.moves import Moves
from hocket.controller.forwarding.hosts.tracer import Prober, Tracer
from hocket.controller.forwarding.hosts.watch import PairWatch
from hocket.controller.jobs.connections import HostPair
from hocket.controller.tasks import running, wait_for_event

CHECK_EVERY_S = 10.0
"""How often the paths between two hosts are probed again, if the routers' budgets allow."""

# Witnesses can wait until a job's other connections have had the routers' replies.
_FIRST_CHECK_S = 2.0
# Routers answer in turn, so this bounds the share of their replies that moves must leave to checks.
_CHECKS_AT_ONCE = 64
_CHECKS_BESIDE_MOVES = 8

log = logging.getLogger(__name__)


class Following:
    """It has a task for each pair of hosts, which tells `moves` what it finds."""

    def __init__(
        self,
        tracer: Tracer,
        ledger: Ledger,
        moves: Moves,
        prober_at: Callable[[str, str], Prober | None],
        on_change: Callable[[], None],
    ) -> None:
        self.path_changes = 0
        self.changed_at: dict[HostPair, float] = {}
        """When the paths between two hosts were last found to have moved."""
        self._tracer = tracer
        self._ledger = ledger
        self._moves = moves
        self._prober_at = prober_at
        self._on_change = on_change
        self._wakes: dict[HostPair, asyncio.Event] = {}
        self._to_watch: asyncio.Queue[HostPair] = asyncio.Queue()
        self._turns = asyncio.Semaphore(_CHECKS_AT_ONCE)
        self._turns_beside_moves = asyncio.Semaphore(_CHECKS_BESIDE_MOVES)

    async def run(self) -> None:
        none_yet: list[asyncio.Task[None]] = []
        async with running(*none_yet) as watches:
            while True:
                watch = asyncio.create_task(self._watch(await self._to_watch.get()))
                watches.append(watch)
                watch.add_done_callback(watches.remove)

    def follow(self, leg: Leg) -> None:
        """A connection has opened."""
        if leg.pair in self._wakes:
            is_ours = not (leg.path or leg.is_light or leg.moves_in_place)
            if is_ours and self._can_trace_open(leg):
                self._wakes[leg.pair].set()
        elif not leg.is_light and self._tracer.forks.has_choice(leg.pair):
            self._wakes[leg.pair] = asyncio.Event()
            self._to_watch.put_nowait(leg.pair)

    def _can_trace_open(self, leg: Leg) -> bool:
        prober = self._prober_at(leg.headers.src_address, leg.job)
        return bool(prober and self._tracer.can_trace_open(prober, leg.pair, leg.headers.protocol))

    def _is_checked(self, leg: Leg) -> bool:
        """Witnesses cannot find an unknown path, so they serve only one that may be reopened."""
        if not leg.is_open or leg.is_light:
            return False
        if leg.moves_in_place:  # Finding its path is the first step of moving it.
            return bool(leg.path or self._tracer.cannot_steer(leg.pair))
        return bool(leg.path) or leg.movable or self._can_trace_open(leg)

    async def _watch(self, pair: HostPair) -> None:
        watch, wake = PairWatch(self._tracer, pair), self._wakes[pair]
        try:
            await wait_for_event(wake, _FIRST_CHECK_S)
            while pair in self._ledger.legs:
                async with self._turns_beside_moves if self._moves.is_busy else self._turns:
                    await self._check(pair, watch)
                await wait_for_event(wake, CHECK_EVERY_S)
        finally:
            del self._wakes[pair]
            self._tracer.failures.pop(pair, None)

    async def _check(self, pair: HostPair, watch: PairWatch) -> None:
        if not (legs := list(filter(self._is_checked, self._ledger.busy_legs(pair)))):
            watch.witnesses.clear()
            return
        before = [leg.path for leg in legs]
        if (prober := self._prober_at(legs[0].headers.src_address, legs[0].job)) is None:
            for leg in legs:
                leg.path = None
        elif await watch.check(prober, legs):
            log.warning("routing has changed: the paths from %s to %s have moved", *pair)
            self.path_changes += 1
            self.changed_at[pair] = asyncio.get_running_loop().time()
            self._moves.on_replanned(pair)
        if before != [leg.path for leg in legs]:
            self._ledger.recount(pair)
            self._on_change()
        self._moves.on_checked(pair, routers_answer=bool(watch.witnesses))
        if prober:
            await watch.seek_lost_paths(prober, legs[0].headers)

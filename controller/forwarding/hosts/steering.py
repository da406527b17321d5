"""Giving connections their source ports, and following them for as long as they are open."""

import asyncio
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from hocket.controller.forwarding.hosts.choosing import SETTLE_S, PortChooser, Request
from hocket.controller.forwarding.hosts.following import Following
from hocket.controller.forwarding.hosts.ledger import Ledger, Leg, Opener
from hocket.controller.forwarding.hosts.moves import Moves
from hocket.controller.forwarding.hosts.tracer import Prober, Tracer
from hocket.controller.forwarding.hosts.waits import JobWaits
from hocket.controller.jobs.connections import HostPair, directions_of
from hocket.controller.tasks import gently, run_together, wait_for_event
from hocket.proto.five_tuple import UDP, FiveTuple
from hocket.proto.framing import PLAIN, Traits
from hocket.proto.v1.probe_pb2 import PortReply
from hocket.routing.plan import Flow, Route
from hocket.routing.table import connections as connections_for
from hocket.topology.fabric import Fabric, Path
from hocket.topology.replies import NO_HOST_LIMIT, HostLimit
from hocket.traffic.job import MAX_CONNECTIONS

WAITS_A_JOB = 4
"""All of a job's connections may hold it up for this many times the wait of one."""

_BRIEF_S = 1.0
_HELD_S = 10.0
_RELEARN_EVERY_S = 1.0
_WAY_BACK_UNKNOWN = "their way back could not be probed; its listener needs SO_REUSEPORT"


class QueuePairs(NamedTuple):
    """How many of the open queue pairs that carry data can be moved, and how many cannot."""

    movable: int
    fixed: int


class PortSteering:
    """What probers talk to. Without `steers` it only traces the ports that they bring."""

    def __init__(
        self,
        fabric: Fabric,
        steers: bool,
        replies_per_second: float,
        wait_s: float,
        on_change: Callable[[], None],
        host_limit: HostLimit = NO_HOST_LIMIT,
    ) -> None:
        """`on_change` is called when what is known of any connection may have changed."""
        self.steers = steers
        self.wait_s = wait_s
        self.tracer = tracer = Tracer(fabric, replies_per_second, host_limit)
        self.ledger = ledger = Ledger(tracer)
        self.mover = Moves(tracer, ledger, on_change)
        self.following = Following(tracer, ledger, self.mover, self.prober_at, on_change)
        self.queue_pairs = QueuePairs(0, 0)
        self._chooser = PortChooser(tracer, ledger, self.mover, self.prober_at, steers)
        self._on_change = on_change
        self._probers: dict[str, list[Prober]] = {}
        self._legs: dict[Opener, dict[FiveTuple, list[Leg]]] = {}
        self._waits = JobWaits()
        self._learned = asyncio.Event()
        tracer.on_learned = self._learned.set

    async def run(self) -> None:
        await run_together(
            self.tracer.vetting.run(), self.following.run(), self.mover.run(), self._relearn()
        )

    @contextmanager
    def attached(self, prober: Opener) -> Iterator[None]:
        """A prober's connections are forgotten with it, since nothing could keep them true."""
        self._legs[prober] = {}
        for address in prober.addresses:
            self._probers.setdefault(address, []).append(prober)
        try:
            yield
        finally:
            for connection in list(self._legs[prober]):
                self.closed(prober, connection)
            del self._legs[prober]
            for address in prober.addresses:
                self._probers[address].remove(prober)
            if all(other.job != prober.job for other in self._legs):
                self._waits.forget(prober.job)

    def prober_at(self, address: str, job: str = "") -> Prober | None:
        """The job's own is best, since only its user may probe from the port of its listener."""
        return max(self._probers.get(address, ()), key=lambda p: p.job == job, default=None)

    def count_of(self, prober: Opener) -> int:
        """The connections that a prober has open, or has been given ports for."""
        return len(self._legs[prober])

    def apply(self, changes: Mapping[Flow, Route | None]) -> None:
        for pair in self.ledger.apply(changes):
            self.mover.on_replanned(pair)
        self._on_change()

    def set_links(
        self, down: Collection[int], shunned: Collection[int], usable_bps: Mapping[int, float]
    ) -> None:
        """Connections leave the links that are out of use at once, with no wait for a plan."""
        room = self.ledger.room
        was_blocked, were = room.blocked, room.cables
        room.update(down, shunned, usable_bps)
        slowed = {hop for hop, cables in room.cables.items() if cables < were.get(hop, 1.0)}
        if blocked := set(room.blocked - was_blocked):
            self._chooser.muted_until.clear()  # It may have been this link that lost their probes.
        if blocked or slowed:
            self.mover.on_narrowed(blocked, slowed)

    async def ports_for(
        self,
        opener: Opener,
        connection: FiveTuple,
        traits: Traits = PLAIN,
        within_s: float = math.inf,
    ) -> PortReply:
        """A port for each connection to open, within `wait_s`. With none, any port will do."""
        request, pair = Request(opener, connection, traits), self._pair_of(connection)
        route = self.ledger.route_for(opener.job, pair) if traits.movable else ()
        count = min(sum(connections_for(tuple(share for _, share in route))), MAX_CONNECTIONS)
        directions = self._chooser.directions(request, is_brief=within_s < _BRIEF_S)
        is_fleeing = traits.movable and any(map(self.mover.is_fleeing, directions))
        if within_s < _BRIEF_S or is_fleeing:
            # A job's connections come in a burst, so this also saves replies for the next ones.
            self.tracer.budget.hurried_until = _now() + _BRIEF_S
        reply = PortReply()
        with self._waits.waiting(opener.job, _now) as waited_s:
            # A job on a bad link loses more by staying there than by waiting.
            allowed_s = max(WAITS_A_JOB * self.wait_s - waited_s, 2 * SETTLE_S * is_fleeing)
            deadline = _now() + min(self.wait_s, within_s, allowed_s)
            for left in range(max(count, 1), 0, -1):
                best = await self._chooser.choose(request, directions, (deadline - _now()) / left)
                if best is None or opener not in self._legs:
                    break
                self._hold(opener, connection._replace(src_port=best[0]), traits, best[1])
                if connection.src_port:
                    break
                reply.source_ports.append(best[0])
                if any(map(self.ledger.room.is_exposed, directions.keys() - best[1].keys())):
                    reply.cause = _WAY_BACK_UNKNOWN
        if self.steers and not (reply.source_ports or connection.src_port):
            if not directions:
                reply.cause = self.tracer.cannot_steer(pair)
            elif any(self._chooser.is_muted(src) for src, _ in directions):
                reply.cause = "the routers do not answer probes"
            elif allowed_s < min(self.wait_s, within_s):
                reply.cause = "the job has waited for probes as long as it may"
            else:
                reply.cause = "no probe came back in time"
        return reply

    def opened(self, opener: Opener, connection: FiveTuple, traits: Traits = PLAIN) -> None:
        # A job's servers may each have a name of their own for it, until its ranks say hello.
        peers = {each.job for each in self._probers.get(connection.dst_address, ())}
        if len(peers) == 1:
            self._waits.join(opener.job, peers.pop(), _now())
        if held := self._legs[opener].get(connection):
            for leg in held:
                self._count(leg, -1)
                leg.is_open = True
                self.ledger.recount(leg.pair)
        for leg in held or self._add(opener, connection, traits, {}, is_open=True):
            self._count(leg, 1)
            self.following.follow(leg)
            self.mover.on_opened(leg)
        self._on_change()

    def moved(self, opener: Opener, connection: FiveTuple, port: int, cause: str) -> None:
        """An open queue pair now has this source port. With port 0 it has kept its own.

        The agent's word counts even for a move that is no longer awaited.
        """
        legs = self._legs[opener].get(connection)
        if not (legs and (leg := legs[0]).moves_in_place):
            return
        path = self.mover.queue_pairs.on_answer(leg, port, cause)
        if port:
            # A check of the old port may be under way, so the new one has a leg of its own.
            new = leg.on_port(port, path)
            self.closed(opener, connection)
            self.closed(opener, new.headers)
            self._legs[opener][new.headers] = [new]
            self.ledger.add(new)
            self._count(new, 1)
            self.following.follow(new)
            self.mover.review(new.pair)

    def closed(self, opener: Opener, connection: FiveTuple) -> None:
        for leg in self._legs[opener].pop(connection, ()):
            self.ledger.remove(leg)
            self._count(leg, -1)
            if leg.pair not in self.ledger.legs:
                self.mover.on_emptied(leg.pair)
        self._on_change()

    def stranded(self) -> list[Leg]:
        """The open connections that are known to cross a link which they should have left."""
        room, shunned = self.ledger.room, self.ledger.room.shunned
        return [
            leg
            for legs in (self.ledger.legs.values() if shunned and self.steers else ())
            for leg in legs
            if leg.is_open and leg.path and not shunned.isdisjoint(leg.path)
            if leg.refusal or not leg.movable or self.mover.keeps_failing(leg.pair)
            if room.is_exposed(leg.pair)
        ]

    def _pair_of(self, connection: FiveTuple) -> HostPair:
        return next(iter(directions_of(self.tracer.fabric, connection)))

    def _count(self, leg: Leg, change: int) -> None:
        if leg.is_open and leg.headers.protocol == UDP and not leg.is_light:
            movable, fixed = self.queue_pairs
            self.queue_pairs = QueuePairs(
                movable + change * leg.movable, fixed + change * (not leg.movable)
            )

    def _add(
        self,
        opener: Opener,
        connection: FiveTuple,
        traits: Traits,
        paths: Mapping[HostPair, Path],
        is_open: bool = False,
    ) -> list[Leg]:
        ring = self._chooser.guess_ring(opener, connection)
        legs = self._legs[opener][connection] = [
            Leg(
                opener.job,
                pair,
                headers,
                opener,
                movable=traits.movable and self.steers,
                path=paths.get(pair),
                on_ring=ring.get(pair),
                is_open=is_open,
                framing=traits.framing,
                # Only the opener sends on a movable connection.
                is_light=traits.light or (traits.movable and headers != connection),
                bond_ports=traits.bond_ports,
            )
            for pair, headers in directions_of(self.tracer.fabric, connection).items()
        ]
        for leg in legs:
            self.ledger.add(leg)
        return legs

    def _hold(
        self, opener: Opener, connection: FiveTuple, traits: Traits, paths: Mapping[HostPair, Path]
    ) -> None:
        """A port that is given holds its path, but only for a while if it is never used."""
        self.closed(opener, connection)
        legs = self._add(opener, connection, traits, paths)

        def release() -> None:
            if self._legs.get(opener, {}).get(connection) is legs and not legs[0].is_open:
                self.closed(opener, connection)

        asyncio.get_running_loop().call_later(_HELD_S, release)

    async def _relearn(self) -> None:
        while True:
            await wait_for_event(self._learned)
            async for pair in gently(self.ledger.pairs()):
                self.ledger.relearn(pair)
            self._on_change()
            await asyncio.sleep(_RELEARN_EVERY_S)


def _now() -> float:
    return asyncio.get_running_loop().time()

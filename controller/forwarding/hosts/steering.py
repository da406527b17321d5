"""Giving new connections their source ports, and following them for as long as they are open."""

import asyncio
import logging
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain, repeat

from hocket.controller.forwarding.hosts.ledger import OFF_PLAN, Ledger, Leg
from hocket.controller.forwarding.hosts.rings import is_on_ring, weight_of
from hocket.controller.forwarding.hosts.search import PortSearch
from hocket.controller.forwarding.hosts.tracer import Prober, Tracer
from hocket.controller.forwarding.hosts.waits import JobWaits
from hocket.controller.forwarding.hosts.watch import PairWatch
from hocket.controller.jobs.connections import HostPair, directions_of
from hocket.controller.tasks import running, wait_for_event
from hocket.proto.five_tuple import ROCE_SOURCE_PORTS, TCP, FiveTuple, spread_over_bond
from hocket.proto.framing import UNFRAMED, Framing
from hocket.proto.v1.probe_pb2 import PortReply
from hocket.routing.plan import Flow, Route
from hocket.routing.table import connections as connections_for
from hocket.topology.fabric import Fabric, Path
from hocket.traffic.job import MAX_CONNECTIONS

CHECK_EVERY_S = 10.0
"""How often the paths between two hosts are probed again, if the routers' budgets allow."""
WAITS_A_JOB = 4
"""All of a job's connections may hold it up for this many times the wait of one."""

# Witnesses can wait until a job's other connections have had the routers' replies.
_FIRST_CHECK_S = 2.0
_BRIEF_S = 1.0
_HELD_S = 10.0
_MUTED_S = 10.0
_RETRY_MOVE_S = 15.0
_WORTH_MOVING = OFF_PLAN / 2

log = logging.getLogger(__name__)


@dataclass
class _Watched:
    watch: PairWatch
    wake: asyncio.Event = field(default_factory=asyncio.Event)
    may_move_at: float = 0.0


class PortSteering:
    """What probers talk to. Without `steers` it only traces the ports that they bring."""

    def __init__(
        self,
        fabric: Fabric,
        steers: bool,
        replies_per_second: float,
        wait_s: float,
        on_change: Callable[[], None],
    ) -> None:
        """`on_change` is called when what is known of any connection may have changed."""
        self.steers = steers
        self.wait_s = wait_s
        self.tracer = Tracer(fabric, replies_per_second)
        self.ledger = Ledger(self.tracer.forks.has_choice)
        self.moves = 0
        self.moved_at: dict[HostPair, float] = {}
        """When the paths between two hosts were last found to have moved."""
        self._on_change = on_change
        self._probers: dict[str, list[Prober]] = {}
        self._legs: dict[Prober, dict[FiveTuple, list[Leg]]] = {}
        self._muted_until: dict[str, float] = {}
        self._waits = JobWaits()
        self._watched: dict[HostPair, _Watched] = {}
        self._to_watch: asyncio.Queue[HostPair] = asyncio.Queue()

    async def run(self) -> None:
        none_yet: list[asyncio.Task[None]] = []
        async with running(*none_yet) as watches:
            while True:
                watch = asyncio.create_task(self._watch(await self._to_watch.get()))
                watches.append(watch)
                watch.add_done_callback(watches.remove)

    @contextmanager
    def attached(self, prober: Prober) -> Iterator[None]:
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

    def count_of(self, prober: Prober) -> int:
        """The connections that a prober has open, or has been given ports for."""
        return len(self._legs[prober])

    def apply(self, changes: Mapping[Flow, Route | None]) -> None:
        for pair in self.ledger.apply(changes):
            if watched := self._watched.get(pair):
                watched.may_move_at = 0.0
                self._move_if_worthwhile(pair, watched)
        self._on_change()

    async def ports_for(
        self,
        opener: Prober,
        connection: FiveTuple,
        movable: bool,
        within_s: float = math.inf,
        bond_ports: int = 0,
        framing: Framing = UNFRAMED,
    ) -> PortReply:
        """A port for each connection to open, within `wait_s`. With none, any port will do."""
        pair = self._pair_of(connection)
        route = self.ledger.route_for(opener.job, pair) if movable else ()
        count = min(sum(connections_for(tuple(share for _, share in route))), MAX_CONNECTIONS)
        probers = self._senders(opener, connection, movable, is_brief=within_s < _BRIEF_S)
        if within_s < _BRIEF_S:
            # A job's connections come in a burst, so this also saves replies for the next ones.
            self.tracer.budget.hurried_until = _now() + _BRIEF_S
        reply = PortReply()
        with self._waits.waiting(opener.job, _now) as waited_s:
            allowed_s = WAITS_A_JOB * self.wait_s - waited_s
            deadline = _now() + min(self.wait_s, within_s, allowed_s)
            for left in range(max(count, 1), 0, -1):
                ports = self._free_ports(opener, connection, bond_ports)
                wait_s = (deadline - _now()) / left
                port = await self._port_for(
                    opener, connection, framing, movable, probers, ports, wait_s
                )
                if port is None or connection.src_port:
                    break
                reply.source_ports.append(port)
        if self.steers and probers and not (reply.source_ports or connection.src_port):
            if any(self._is_muted(src) for src, _ in probers):
                reply.cause = "the routers do not answer probes"
            elif allowed_s < min(self.wait_s, within_s):
                reply.cause = "the job has waited for probes as long as it may"
            else:
                reply.cause = "no probe came back in time"
        return reply

    def opened(
        self, opener: Prober, connection: FiveTuple, movable: bool, framing: Framing = UNFRAMED
    ) -> None:
        # A job's servers may each have a name of their own for it, until its ranks say hello.
        peers = {each.job for each in self._probers.get(connection.dst_address, ())}
        if len(peers) == 1:
            self._waits.join(opener.job, peers.pop(), _now())
        for leg in self._legs[opener].get(connection) or self._add(opener, connection, movable, {}):
            leg.is_open, leg.framing = True, framing
            self.ledger.recount(leg.pair)
            if leg.pair in self._watched:
                if leg.path is None and self._can_trace_open(leg):
                    self._watched[leg.pair].wake.set()
            elif self.tracer.forks.has_choice(leg.pair):
                self._watched[leg.pair] = _Watched(PairWatch(self.tracer, leg.pair))
                self._to_watch.put_nowait(leg.pair)
        self._on_change()

    def closed(self, opener: Prober, connection: FiveTuple) -> None:
        for leg in self._legs[opener].pop(connection, ()):
            self.ledger.remove(leg)
        self._on_change()

    def _directions(self, connection: FiveTuple, movable: bool) -> list[tuple[HostPair, FiveTuple]]:
        """Only the opener sends on a movable connection."""
        return list(directions_of(self.tracer.fabric, connection).items())[: 1 if movable else 2]

    def _pair_of(self, connection: FiveTuple) -> HostPair:
        return next(iter(directions_of(self.tracer.fabric, connection)))

    def _is_muted(self, host: str) -> bool:
        return _now() < self._muted_until.get(host, 0.0)

    async def _port_for(
        self,
        opener: Prober,
        connection: FiveTuple,
        framing: Framing,
        movable: bool,
        probers: Mapping[HostPair, Prober],
        ports: Iterator[int],
        wait_s: float,
    ) -> int | None:
        probers = {pair: each for pair, each in probers.items() if not self._is_muted(pair[0])}
        if not probers or wait_s <= 0:
            return None
        ring = self._guess_ring(opener, connection)
        weights = {pair: weight_of(ring.get(pair)) for pair in probers}
        search = PortSearch(
            self.tracer, self.ledger, opener.job, connection, framing, probers, weights
        )
        deadline = _now() + wait_s
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(search.run(ports), wait_s)
            while search.was_overtaken():
                await asyncio.wait_for(search.run(ports), deadline - _now())
        for src, _ in search.unanswered:
            self._muted_until[src] = _now() + _MUTED_S
        for pair in probers.keys() & self._watched.keys() if not search.is_best else ():
            self._watched[pair].may_move_at = _now() + _RETRY_MOVE_S
        if not (best := search.best()) or opener not in self._legs:
            return None
        port, paths = best
        chosen = connection._replace(src_port=port)
        self.closed(opener, chosen)
        legs = self._add(opener, chosen, movable, paths)
        asyncio.get_running_loop().call_later(_HELD_S, self._release, opener, chosen, legs)
        return port

    def _senders(
        self, opener: Prober, connection: FiveTuple, movable: bool, is_brief: bool
    ) -> dict[HostPair, Prober]:
        """Who can probe each of a connection's directions that is worth it."""
        senders, protocol = {}, connection.protocol
        # A second is enough only if all the routers' replies go to the ring.
        ring = self._guess_ring(opener, connection) if is_brief and self.steers else {}
        is_steered = self.steers and not connection.src_port
        for pair, headers in self._directions(connection, movable):
            is_forwards = headers == connection
            sender = opener if is_forwards else self.prober_at(headers.src_address, opener.job)
            is_busy = ring.get(pair) is not False and self.ledger.carries(
                opener.job, pair, protocol
            )
            if not (sender and is_busy and self.tracer.forks.has_choice(pair)):
                continue
            # A connection that is not steered waits only for what cannot be traced once it is open.
            if is_steered or not self.tracer.can_trace_open(sender, pair, protocol):
                senders[pair] = sender
        return senders

    def _guess_ring(self, opener: Prober, connection: FiveTuple) -> dict[HostPair, bool | None]:
        """Whether each direction that has no planned route is on its job's ring."""
        listener = self.prober_at(connection.dst_address, opener.job)
        if not listener or connection.protocol != TCP:
            return {}
        src, dst = self._pair_of(connection)
        guesses = {
            (src, dst): is_on_ring(opener, listener),
            (dst, src): is_on_ring(listener, opener),
        }
        return {p: each for p, each in guesses.items() if not self.ledger.route_for(opener.job, p)}

    def _can_trace_open(self, leg: Leg) -> bool:
        prober = self.prober_at(leg.headers.src_address, leg.job)
        return bool(prober and self.tracer.can_trace_open(prober, leg.pair, leg.headers.protocol))

    def _free_ports(self, opener: Prober, connection: FiveTuple, bond_ports: int) -> Iterator[int]:
        """A port that the program chose is the only one, and is tried three times."""
        if connection.src_port:
            return repeat(connection.src_port, 3)
        pair, protocol = self._pair_of(connection), connection.protocol
        legs = self.ledger.legs.get(pair, ())
        ranges = opener.tcp_ports if protocol == TCP else [ROCE_SOURCE_PORTS]
        ports = chain.from_iterable(map(connection.ports_in_turn, ranges))
        taken = [leg.headers.src_port for leg in legs if leg.headers.protocol == protocol]
        # Another request may take a port of this pair while this one is probing.
        return (
            port
            for port in spread_over_bond(ports, taken, bond_ports)
            if all(leg.headers.src_port != port for leg in self.ledger.legs.get(pair, ()))
        )

    def _add(
        self, opener: Prober, connection: FiveTuple, movable: bool, paths: Mapping[HostPair, Path]
    ) -> list[Leg]:
        ring = self._guess_ring(opener, connection)
        legs = self._legs[opener][connection] = [
            Leg(opener.job, pair, headers, opener, movable, paths.get(pair), ring.get(pair))
            for pair, headers in self._directions(connection, movable)
        ]
        for leg in legs:
            self.ledger.add(leg)
        return legs

    def _release(self, opener: Prober, connection: FiveTuple, legs: list[Leg]) -> None:
        """A port that was given and never used must not hold its path."""
        if self._legs.get(opener, {}).get(connection) is legs and not legs[0].is_open:
            self.closed(opener, connection)

    async def _watch(self, pair: HostPair) -> None:
        watched = self._watched[pair]
        try:
            await wait_for_event(watched.wake, _FIRST_CHECK_S)
            while pair in self.ledger.legs:
                await self._check(pair, watched)
                await wait_for_event(watched.wake, CHECK_EVERY_S)
        finally:
            del self._watched[pair]
            self.tracer.failures.pop(pair, None)

    async def _check(self, pair: HostPair, watched: _Watched) -> None:
        # Witnesses cannot find a path that is unknown, so they serve only one that may be reopened.
        legs = [
            leg
            for leg in self.ledger.busy_legs(pair)
            if leg.is_open
            and (leg.path or self._can_trace_open(leg) or (leg.movable and self.steers))
        ]
        if not legs:
            watched.watch.witnesses.clear()
            return
        before = [leg.path for leg in legs]
        if (prober := self.prober_at(legs[0].headers.src_address, legs[0].job)) is None:
            for leg in legs:
                leg.path = None
        elif await watched.watch.check(prober, legs):
            log.warning("routing has changed: the paths from %s to %s have moved", *pair)
            self.moves += 1
            self.moved_at[pair], watched.may_move_at = _now(), 0.0
        if before != [leg.path for leg in legs]:
            self.ledger.recount(pair)
            self._on_change()
        self._move_if_worthwhile(pair, watched)
        if prober:
            await watched.watch.seek_lost_paths(prober, legs[0].headers)

    def _move_if_worthwhile(self, pair: HostPair, watched: _Watched) -> None:
        if not self.steers or _now() < watched.may_move_at:
            return
        movable = [leg for leg in self.ledger.busy_legs(pair) if leg.movable and leg.is_open]
        for opener in {leg.opener for leg in movable}:
            legs = [leg for leg in movable if leg.opener is opener]
            if self._would_gain(legs, routers_answer=bool(watched.watch.witnesses)):
                opener.reopen(legs[0].headers.dst_address)

    def _would_gain(self, legs: list[Leg], routers_answer: bool) -> bool:
        job, pair, taken = legs[0].job, legs[0].pair, {leg.path for leg in legs}
        if None in taken:
            return routers_answer
        if not (route := self.ledger.route_for(job, pair)):
            return False
        costs = self.ledger.costs(job, pair, {*self.tracer.reachable(pair), *filter(None, taken)})
        good = {path for path, cost in costs.items() if cost < min(costs.values()) + _WORTH_MOVING}
        return not taken <= good or taken < good & dict(route).keys()


def _now() -> float:
    return asyncio.get_running_loop().time()

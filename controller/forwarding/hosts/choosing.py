"""Finding the source port of a connection that waits to open."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, repeat

from hocket.controller.forwarding.hosts.ledger import Ledger, Opener
from hocket.controller.forwarding.hosts.moves import Moves
from hocket.controller.forwarding.hosts.rings import is_on_ring, weight_of
from hocket.controller.forwarding.hosts.search import Direction, PortSearch
from hocket.controller.forwarding.hosts.tracer import Prober, Tracer
from hocket.controller.jobs.connections import HostPair, directions_of
from hocket.proto.five_tuple import ROCE_SOURCE_PORTS, TCP, FiveTuple, spread_over_bond
from hocket.proto.framing import Traits
from hocket.topology.fabric import Path

SETTLE_S = 3.0
"""A connection that is leaving a bad link then takes any port that does, and improves later."""

_PORTS_FOR_A_PLAN = 1024
_PORTS_TO_SPREAD = 16
_MUTED_S = 10.0
_RETRY_MOVE_S = 15.0


@dataclass(frozen=True)
class Request:
    opener: Opener
    connection: FiveTuple
    traits: Traits


class PortChooser:
    """Without `steers` it only traces the ports that requests bring."""

    def __init__(
        self,
        tracer: Tracer,
        ledger: Ledger,
        moves: Moves,
        prober_at: Callable[[str, str], Prober | None],
        steers: bool,
    ) -> None:
        self.muted_until: dict[str, float] = {}
        """A NIC whose probes went unanswered is not waited for until then."""
        self._tracer = tracer
        self._ledger = ledger
        self._moves = moves
        self._prober_at = prober_at
        self._steers = steers

    def is_muted(self, host: str) -> bool:
        return _now() < self.muted_until.get(host, 0.0)

    def directions(self, request: Request, is_brief: bool) -> dict[HostPair, Direction]:
        """Those of a connection's directions that can be probed, and are worth it."""
        opener, connection, ledger = request.opener, request.connection, self._ledger
        is_steered = self._steers and not connection.src_port
        ring = self.guess_ring(opener, connection)
        directions: dict[HostPair, Direction] = {}
        for pair, headers in directions_of(self._tracer.fabric, connection).items():
            is_forwards = headers == connection
            sender = opener if is_forwards else self._prober_at(headers.src_address, opener.job)
            if not (sender and self._tracer.forks.has_choice(pair)):
                continue
            # A connection that is not steered waits only for what cannot be traced once it is open.
            if self._tracer.cannot_steer(pair) or (
                not is_steered and self._tracer.can_trace_open(sender, pair, connection.protocol)
            ):
                continue
            # Only the opener sends on a movable connection.
            is_reply = request.traits.movable and not is_forwards
            # A second is enough only if all the routers' replies go to the ring.
            is_passed_over = is_brief and self._steers and ring.get(pair) is False
            is_busy = ledger.carries(opener.job, pair, connection.protocol) and not is_passed_over
            is_exposed = ledger.room.is_exposed(pair)
            if is_busy and not is_reply:
                costs = partial(self._costs, opener.job, pair)
                directions[pair] = Direction(sender, costs, weight_of(ring.get(pair)))
            elif is_steered and (is_exposed or (is_reply and directions)):
                costs = partial(self._light_costs, pair)
                directions[pair] = Direction(sender, costs, is_optional=not is_exposed)
        return directions

    async def choose(
        self, request: Request, directions: Mapping[HostPair, Direction], wait_s: float
    ) -> tuple[int, Mapping[HostPair, Path]] | None:
        """The best port that is found in time, and its paths."""
        directions = {pair: each for pair, each in directions.items() if not self.is_muted(pair[0])}
        if all(each.is_optional for each in directions.values()) or wait_s <= 0:
            return None
        search = PortSearch(
            self._tracer, self._ledger.room, request.connection, request.traits.framing, directions
        )
        is_fleeing = request.traits.movable and any(map(self._moves.is_fleeing, directions))
        deadline, settle_at = _now() + wait_s, _now() + (SETTLE_S if is_fleeing else math.inf)
        is_planned = any(self._ledger.route_for(request.opener.job, pair) for pair in directions)
        ports = self._free_ports(request)

        def is_enough(tried: int) -> bool:
            is_due = _now() >= settle_at or (not is_planned and tried >= _PORTS_TO_SPREAD)
            return is_due and search.has_way_out()

        def run() -> Awaitable[None]:
            trying = search.run(islice(ports, _PORTS_FOR_A_PLAN), is_enough)
            return asyncio.wait_for(trying, deadline - _now())

        # No other search may run between the last look and the choice.
        with suppress(asyncio.TimeoutError):
            await run()
            while search.was_overtaken():
                await run()
        for src, _ in search.unanswered:
            self.muted_until[src] = _now() + _MUTED_S
        for pair in directions if request.traits.movable and not search.is_best else ():
            self._moves.postpone(pair, 0.0 if is_fleeing else _RETRY_MOVE_S)
        return search.best()

    def guess_ring(self, opener: Prober, connection: FiveTuple) -> dict[HostPair, bool | None]:
        """Whether each direction that has no planned route is on its job's ring."""
        listener = self._prober_at(connection.dst_address, opener.job)
        if not listener or connection.protocol != TCP:
            return {}
        src, dst = next(iter(directions_of(self._tracer.fabric, connection)))
        guesses = {
            (src, dst): is_on_ring(opener, listener),
            (dst, src): is_on_ring(listener, opener),
        }
        return {p: each for p, each in guesses.items() if not self._ledger.route_for(opener.job, p)}

    def _costs(self, job: str, pair: HostPair) -> dict[Path, float]:
        return self._ledger.costs(job, pair, self._tracer.reachable(pair))

    def _light_costs(self, pair: HostPair) -> dict[Path, float]:
        return self._ledger.light_costs(self._tracer.forks.first(pair).paths)

    def _free_ports(self, request: Request) -> Iterator[int]:
        """A port that the program chose is the only one, and is tried three times."""
        connection = request.connection
        if connection.src_port:
            return repeat(connection.src_port, 3)
        pair = next(iter(directions_of(self._tracer.fabric, connection)))
        legs, protocol = self._ledger.legs.get(pair, ()), connection.protocol
        ranges = request.opener.tcp_ports if protocol == TCP else [ROCE_SOURCE_PORTS]
        ports = chain.from_iterable(map(connection.ports_in_turn, ranges))
        taken = [leg.headers.src_port for leg in legs if leg.headers.protocol == protocol]
        # Another request may take a port of this pair while this one is probing.
        spread = spread_over_bond(ports, taken, request.traits.bond_ports)
        return (port for port in spread if self._ledger.is_free(pair, port))


def _now() -> float:
    return asyncio.get_running_loop().time()

"""Finding a better port for a queue pair that is running, and having its NIC take it."""

import asyncio
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from hocket.controller.forwarding.hosts.gains import better_paths, dearest
from hocket.controller.forwarding.hosts.ledger import Ledger, Leg
from hocket.controller.forwarding.hosts.search import Direction, PortSearch
from hocket.controller.forwarding.hosts.tracer import Tracer
from hocket.controller.jobs.connections import HostPair
from hocket.proto.five_tuple import ROCE_SOURCE_PORTS, bond_member
from hocket.topology.fabric import Path

_ANSWER_S = 2.0
_HURRIED_S = 1.0
# A long search gives up its place after this, and later goes on from its cached traces.
_TURN_S = 10.0
_PORTS_TO_ESCAPE = 256


class _Order(NamedTuple):
    target: Leg
    answer: asyncio.Future[bool]


class QueuePairMover:
    """Each piece of work is for one pair of hosts, and returns false after a setback."""

    def __init__(self, tracer: Tracer, ledger: Ledger, on_change: Callable[[], None]) -> None:
        self.made = 0
        self.failed = 0
        self._tracer = tracer
        self._ledger = ledger
        self._on_change = on_change
        self._orders: dict[Leg, _Order] = {}

    def gain(self, pair: HostPair) -> float:
        """What the best move would save. It is infinite while a path is still to be traced."""
        if not all(leg.path for leg in self._legs(pair, with_light=True)):
            return math.inf
        legs = self._legs(pair, with_light=False)
        costs = self._costs(leg := dearest(self._ledger, legs)) if legs else {}
        return costs[leg.path or ()] - min(costs.values()) if costs else 0.0

    async def locate(self, pair: HostPair) -> bool:
        """Trace the unknown paths. One that swallows probes is left for one that answers.

        Light queue pairs are traced too, since after a failure there is no time for so many.
        """
        for leg in self._legs(pair, with_light=True):
            if not (leg.path or await self._trace(leg) or await self._trace(leg)):
                return await self._escape(leg, is_urgent=False)
        return True

    async def improve(self, pair: HostPair, ports: int) -> bool:
        """Move the dearest queue pair, and then the next, for as long as these few ports serve."""
        clock = asyncio.get_running_loop().time
        until = clock() + _TURN_S
        for _ in self._legs(pair, with_light=False):
            if self.gain(pair) in (0.0, math.inf):
                break
            leg = dearest(self._ledger, self._legs(pair, with_light=False))
            search = self._search(leg, is_urgent=False)
            await search.run(islice(self._ports(leg), ports), lambda _: clock() > until)
            if (best := search.best()) is None or best[0] == leg.headers.src_port:
                return not search.unanswered
            if not await self._move(leg, best[0], best[1][pair]):
                return False
        return True

    async def rescue(self, pair: HostPair) -> bool:
        """Get every queue pair off the links that are out of use, by the first port that does."""
        room = self._ledger.room
        is_done, legs = True, self._legs(pair, with_light=True)
        # Those that are only at risk come back for a turn of their own, behind other pairs.
        for leg in [leg for leg in legs if leg.path and room.is_blocked(leg.path)] or legs:
            self._hurry()
            if leg.path is None:
                await self._trace(leg, is_urgent=True)
            if leg.path is None or room.is_blocked(leg.path):
                is_done &= await self._escape(leg, is_urgent=True)
                if leg.path is None and pair in self._tracer.failures and not is_done:
                    break  # The routers do not answer, and would not for the others either.
        return is_done

    def on_answer(self, leg: Leg, port: int, cause: str) -> Path | None:
        """A move has been made, or with port 0 has failed. Returns the path, if that is known."""
        self.made += bool(port)
        self.failed += not port
        leg.refusal = cause
        if (order := self._orders.get(leg)) is None or order.answer.done():
            return None
        order.answer.set_result(is_made := port == order.target.headers.src_port)
        return order.target.path if is_made else None

    def _legs(self, pair: HostPair, with_light: bool) -> list[Leg]:
        legs = self._ledger.legs.get(pair, ())
        movable = (leg for leg in legs if leg.moves_in_place and leg.is_open)
        return [leg for leg in movable if with_light or not leg.is_light]

    def _hurry(self) -> None:
        self._tracer.budget.hurried_until = asyncio.get_running_loop().time() + _HURRIED_S

    def _costs(self, leg: Leg) -> dict[Path, float]:
        paths = self._tracer.reachable(leg.pair)
        if leg.path and leg.bond_ports > 1:
            paths = [path for path in paths if path[0] == leg.path[0]]
        return better_paths(self._ledger, leg, paths)

    def _ports(self, leg: Leg) -> Iterator[int]:
        """They run downwards, away from those that the relay is giving to new queue pairs.

        Some NICs fix a queue pair's port of the bond when it connects, and others hash each
        packet. Only a source port that hashes alike has the probe's path on both.
        """
        members = max(leg.bond_ports, 1)
        member = bond_member(leg.headers.src_port, members)
        return (
            port
            for port in leg.headers.ports_in_turn(ROCE_SOURCE_PORTS[::-1])
            if bond_member(port, members) == member and self._ledger.is_free(leg.pair, port, leg)
        )

    def _search(self, leg: Leg, is_urgent: bool) -> PortSearch:
        room, only = self._ledger.room, {leg.pair: Direction(leg.opener, lambda: self._costs(leg))}
        search = PortSearch(self._tracer, room, leg.headers, leg.framing, only, is_urgent)
        if leg.path:
            search.found[leg.headers.src_port] = {leg.pair: leg.path}
        return search

    async def _trace(self, leg: Leg, is_urgent: bool = False) -> bool:
        path = await self._tracer.trace(
            leg.opener, leg.pair, leg.headers, is_awaited=is_urgent, framing=leg.framing
        )
        if isinstance(path, str):
            return False
        leg.path = path
        self._ledger.recount(leg.pair)
        self._on_change()
        return True

    async def _escape(self, leg: Leg, is_urgent: bool) -> bool:
        search, room = self._search(leg, is_urgent), self._ledger.room

        def has_way_out(_: int) -> bool:
            if is_urgent:
                self._hurry()
            return bool(search.found) and search.has_way_out()

        await search.run(islice(self._ports(leg), _PORTS_TO_ESCAPE), has_way_out)
        if (best := search.best()) is None or best[0] == leg.headers.src_port:
            return False
        path = best[1][leg.pair]
        return not room.is_blocked(path) and await self._move(leg, best[0], path)

    async def _move(self, leg: Leg, port: int, path: Path) -> bool:
        """Until the answer comes, a leg that is not open holds the new port and its path."""
        if leg not in self._ledger.legs.get(leg.pair, ()):
            return True
        target = replace(leg.on_port(port, path), is_open=False)
        order = self._orders[leg] = _Order(target, asyncio.get_running_loop().create_future())
        self._ledger.add(target)
        try:
            leg.opener.move(leg.headers, port)
            await asyncio.wait([order.answer], timeout=_ANSWER_S)
        finally:
            del self._orders[leg]
            if not order.answer.done():
                leg.overdue_ports |= {port}
            self._ledger.remove(target)
        if not order.answer.done():
            self.failed += 1
            leg.refusal = "its process did not answer"
        return order.answer.done() and order.answer.result()

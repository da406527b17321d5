"""Noticing that routing has changed between two hosts, so that no path is reported wrongly.

A connection is probed again with its own headers. For TCP that takes a raw socket. Without one, it
has witnesses: a few UDP headers between the same hosts, with one on the connection's own path. When
any of them moves, the connection's path is unknown.
"""

from itertools import chain, islice, repeat

from hocket.controller.forwarding.hosts.ledger import Leg
from hocket.controller.forwarding.hosts.tracer import Prober, Tracer
from hocket.controller.jobs.connections import HostPair
from hocket.proto.five_tuple import ROCE_PORT, ROCE_SOURCE_PORTS, TCP, UDP, FiveTuple
from hocket.proto.framing import UNFRAMED, Framing
from hocket.topology.fabric import Path

_WITNESSES = 4
_PORTS_A_PATH = 12
_PORTS_FOR_LOST_PATHS = 4
# A probe shares its queues with the job's traffic, so a single loss says nothing.
_ATTEMPTS = 3


class PairWatch:
    """Keeps the paths of one pair's open connections true."""

    def __init__(self, tracer: Tracer, pair: HostPair) -> None:
        self.witnesses: dict[FiveTuple, Path] = {}
        self._tracer = tracer
        self._pair = pair
        self._new_ports = chain.from_iterable(repeat(ROCE_SOURCE_PORTS))

    async def check(self, prober: Prober, legs: list[Leg]) -> bool:
        """Correct these connections' paths. Returns whether any was seen to have moved."""
        for leg in legs:
            self._vet(prober, leg)
        if self._tracer.cannot_steer(self._pair):
            # One connection's probes are enough to notice when that ends.
            for leg in legs[1:]:
                leg.path = None
            legs = legs[:1]
        if self._tracer.can_trace_open(prober, self._pair, legs[0].headers.protocol):
            return await self._trace_again(prober, legs)
        has_moved = False
        for headers, path in self.witnesses.items():
            if (found := await self._trace(prober, headers)) != path:
                # A witness may pass routers that no connection does, and so nothing has vetted.
                has_moved = bool(found and self._note_move(legs[0], path, found)) and any(
                    self._is_sure(leg, leg.path) for leg in legs
                )
                self._tracer.forget(self._pair)
                self.witnesses = {}
                for leg in legs:
                    leg.path = None
                break
        await self._find_witnesses(prober, legs)
        for leg in legs:
            if leg.path not in self.witnesses.values():
                leg.path = None
        return has_moved

    async def seek_lost_paths(self, prober: Prober, like: FiveTuple) -> None:
        """No search tries a path that is thought lost, so only this can find it restored."""
        tracer, pair = self._tracer, self._pair
        if lost := tracer.forks.first(pair).paths.difference(tracer.reachable(pair)):
            for port in islice(self._new_ports, _PORTS_FOR_LOST_PATHS):
                headers = like._replace(protocol=UDP, src_port=port, dst_port=ROCE_PORT)
                await tracer.trace(prober, pair, headers, lost)

    async def _trace_again(self, prober: Prober, legs: list[Leg]) -> bool:
        has_moved = False
        for leg in legs:
            before, leg.path = leg.path, await self._trace(prober, leg.headers, leg.framing)
            if before and leg.path:
                has_moved |= self._note_move(leg, before, leg.path) and self._is_sure(leg, before)
            self._vet(prober, leg)
        return has_moved

    def _vet(self, prober: Prober, leg: Leg) -> None:
        if leg.path:
            self._tracer.vet(prober, leg.path, leg.headers, leg.framing)

    def _note_move(self, leg: Leg, before: Path, after: Path) -> bool:
        """Whether the paths differ. The router at which they part is then vetted again."""
        tracer = self._tracer
        hops = zip(tracer.forks.canonical(before), after, strict=False)
        if (left := next((old for old, new in hops if old != new), None)) is None:
            return False
        tracer.vetting.doubt(tracer.fabric.channels[left].src, leg.headers, leg.framing)
        return True

    def _is_sure(self, leg: Leg, path: Path | None) -> bool:
        """A path that was never sure cannot show that routing has changed."""
        return bool(path and self._tracer.is_sure(path, leg.headers, leg.framing))

    async def _find_witnesses(self, prober: Prober, legs: list[Leg]) -> None:
        like = legs[0].headers._replace(protocol=UDP, dst_port=ROCE_PORT)
        tries = _PORTS_A_PATH * len(self._tracer.forks.first(self._pair).paths)
        misses = 0
        for port in islice(like.ports_in_turn(), tries):
            bare = {leg.path for leg in legs if leg.path} - set(self.witnesses.values())
            wanted = bare if len(self.witnesses) >= _WITNESSES else None
            if wanted == set() or misses == _ATTEMPTS:
                return
            if (headers := like._replace(src_port=port)) not in self.witnesses:
                path = await self._tracer.trace(prober, self._pair, headers, wanted)
                misses = misses + 1 if path == "unanswered" else 0
                if not isinstance(path, str) and (wanted is None or path in wanted):
                    self.witnesses[headers] = path

    async def _trace(
        self, prober: Prober, headers: FiveTuple, framing: Framing = UNFRAMED
    ) -> Path | None:
        raw = headers.protocol == TCP
        for _ in range(_ATTEMPTS):
            path = await self._tracer.trace(
                prober, self._pair, headers, fresh_s=0.0, raw=raw, framing=framing
            )
            if not isinstance(path, str):
                return path
        return None

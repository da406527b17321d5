"""Counting what one job sends in an iteration, in rounds that no switch has too many rules for."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, islice
from math import ceil

from hocket.controller.forwarding.interface import Counted, Counters
from hocket.controller.jobs.connections import HostPair, PairConnections
from hocket.controller.telemetry.ports import PortMeter
from hocket.proto.five_tuple import FiveTuple
from hocket.topology.fabric import Fabric, reverse

RULES_A_SWITCH = 512
RULES_A_ROUND = 20_000
LONGEST_SEARCH_S = 180.0
SHORTEST_ROUND_S = 3.0
_ITERATIONS_A_ROUND = 5
_UNEXPLAINED_SHARE = 0.1


@dataclass
class Count:
    """Bytes an iteration."""

    pairs: dict[HostPair, float] = field(default_factory=dict)
    connections: dict[FiveTuple, float] = field(default_factory=dict)
    unexplained: tuple[str, ...] = ()
    """The senders whose peers were still being looked for when the time was up."""


class PairCounts:
    """Counts the expected pairs first. Others are tried only where NICs' own counters show more."""

    def __init__(self, fabric: Fabric, counters: Counters, meter: PortMeter) -> None:
        self._fabric = fabric
        self.counting = counters.counting
        self._counters = counters
        self._meter = meter

    async def take(
        self,
        expected: Collection[HostPair],
        connections: Mapping[HostPair, PairConnections],
        nics: Collection[str],
        period_s: float,
    ) -> Count:
        """`nics` are those between which there may be traffic that nothing has named."""
        hosts, count = self._fabric.host_by_address, Count()
        # Stored connections may be older than the fabric file.
        pair_of: dict[Counted, HostPair] = {
            each: pair
            for pair, both in connections.items()
            for each in chain(*both)
            if tuple(hosts[a].name for a in each[1:3] if a in hosts) == pair
        }
        named = {*pair_of.values()}
        pair_of |= {pair: pair for pair in expected if pair not in named}
        by_sender: defaultdict[str, list[Counted]] = defaultdict(list)
        for each, (src, _) in pair_of.items():
            by_sender[src].append(each)
        queues = {src: iter(listed) for src, listed in by_sender.items()}
        whole: dict[Counted, float] = {}
        ports: Mapping[int, float] = {}
        while (some := self._next_round(queues)) or (nics and not ports):
            counted, ports = await self._round(some, nics, period_s)
            count.connections |= {c: counted.get(c, 0.0) for c in some if isinstance(c, FiveTuple)}
            whole |= {pair_of[each]: counted.get(pair_of[each], 0.0) for each in some}
        for each, size in count.connections.items():
            count.pairs[pair_of[each]] = count.pairs.get(pair_of[each], 0.0) + size
        # A pair's own counter may include other jobs, so it is used only where nothing finer is.
        count.pairs = {pair: count.pairs.get(pair) or whole[pair] for pair in pair_of.values()}
        if nics:
            await self._search(count, nics, ports, period_s)
        return count

    async def read_rules(self, edges: Collection[str]) -> Counter[Counted]:
        """Read what these switches have counted so far."""
        counted: Counter[Counted] = Counter()
        await self._meter.spend(len(edges))
        for edge in sorted(edges):
            counted.update(await self._counters.read_pairs(edge))
        return counted

    async def _search(
        self, count: Count, nics: Collection[str], ports: Mapping[int, float], period_s: float
    ) -> None:
        fabric, deadline = self._fabric, time.monotonic() + LONGEST_SEARCH_S
        senders, receivers = self._unexplained(count, nics, ports)
        rail = {nic: n for server in fabric.servers.values() for n, nic in enumerate(server.nics)}
        by_rail: defaultdict[int | None, list[str]] = defaultdict(list)
        for nic in sorted(receivers):
            by_rail[rail.get(nic)].append(nic)

        def candidates(src: str) -> Iterator[Counted]:
            """NCCL keeps to a rail where it can."""
            others = (listed for number, listed in by_rail.items() if number != rail.get(src))
            for dst in chain(by_rail.get(rail.get(src), ()), *others):
                is_apart = fabric.hosts[src].server != fabric.hosts[dst].server
                if is_apart and dst in receivers and (src, dst) not in count.pairs:
                    yield src, dst

        queues = {src: candidates(src) for src in sorted(senders)}
        while some := self._next_round(queues):
            if time.monotonic() > deadline:
                count.unexplained = tuple(sorted({*queues, *map(self._sender, some)}))
                return
            counted, _ = await self._round(some, (), period_s)
            found = (each for each in some if counted.get(each))
            count.pairs |= {
                each: counted[each] for each in found if not isinstance(each, FiveTuple)
            }
            senders, receivers = self._unexplained(count, nics, ports)
            queues = {src: queue for src, queue in queues.items() if src in senders}

    def _unexplained(
        self, count: Count, nics: Collection[str], ports: Mapping[int, float]
    ) -> tuple[set[str], set[str]]:
        """The NICs that send more than has been counted, and those that receive more."""
        sent = {nic: sum(ports[out] for out in self._fabric.outgoing[nic]) for nic in nics}
        received = {n: sum(ports[reverse(out)] for out in self._fabric.outgoing[n]) for n in nics}
        floor = _UNEXPLAINED_SHARE * max(*sent.values(), *received.values())
        for (src, dst), size in count.pairs.items():
            sent[src], received[dst] = sent.get(src, 0.0) - size, received.get(dst, 0.0) - size
        return {n for n in nics if sent[n] > floor}, {n for n in nics if received[n] > floor}

    def _next_round(self, queues: dict[str, Iterator[Counted]]) -> list[Counted]:
        """Take from the senders in turn, and forget those that have nothing left."""
        some: list[Counted] = []
        rules: Counter[str] = Counter()
        open_ones = list(queues)
        while open_ones and len(some) < RULES_A_ROUND:
            taking, open_ones = open_ones, []
            for src in islice(taking, RULES_A_ROUND - len(some)):
                edges = self._fabric.edges_of(src)
                if any(rules[edge] >= RULES_A_SWITCH for edge in edges):
                    continue
                if (each := next(queues[src], None)) is None:
                    del queues[src]
                else:
                    some.append(each)
                    rules.update(edges)
                    open_ones.append(src)
        return some

    async def _round(
        self, some: Collection[Counted], nics: Collection[str], period_s: float
    ) -> tuple[dict[Counted, float], dict[int, float]]:
        """The bytes an iteration of `some`, and of each channel of `nics`."""
        fabric = self._fabric
        edges = {edge for src in {*map(self._sender, some), *nics} for edge in fabric.edges_of(src)}
        channels = [c for nic in nics for out in fabric.outgoing[nic] for c in (out, reverse(out))]
        # A whole number of iterations holds each burst equally often.
        round_s = period_s * max(_ITERATIONS_A_ROUND, ceil(SHORTEST_ROUND_S / period_s))
        async with self.counting(some):
            started = time.monotonic()
            rules_before, ports_before = await self._read(edges, channels)
            await asyncio.sleep(started + round_s - time.monotonic())
            iterations = (time.monotonic() - started) / period_s
            rules, ports = await self._read(edges, channels)
        return (
            {each: size / iterations for each, size in (rules - rules_before).items()},
            {
                channel: (ports[channel] - ports_before[channel]) / iterations
                for channel in channels
            },
        )

    async def _read(
        self, edges: Collection[str], channels: Collection[int]
    ) -> tuple[Counter[Counted], dict[int, int]]:
        counted = await self.read_rules(edges)
        if channels:
            await self._meter.poll(edges)
        if any(channel not in self._meter.latest for channel in channels):
            raise ConnectionError("a NIC's port has not been read")
        return counted, {channel: self._meter.latest[channel].total_bytes for channel in channels}

    def _sender(self, each: Counted) -> str:
        if isinstance(each, FiveTuple):
            return self._fabric.host_by_address[each.src_address].name
        return each[0]

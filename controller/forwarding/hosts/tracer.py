"""Finding the path that one set of headers takes, with as few probes as will do."""

import asyncio
from collections.abc import Sequence, Set
from typing import Literal, NamedTuple, Protocol

from hocket.controller.forwarding.hosts.budget import ReplyBudget
from hocket.controller.forwarding.hosts.forks import Fork, Forks
from hocket.controller.forwarding.hosts.reach import Reach
from hocket.controller.jobs.connections import HostPair
from hocket.proto.five_tuple import UDP, FiveTuple
from hocket.proto.v1.probe_pb2 import ProbeResult
from hocket.topology.fabric import Fabric, Path

FRESH_S = 10.0
"""An older trace still rules a port out, but is repeated before the port is used."""

_TRACES_A_PAIR = 1024
_PAIRS_KEPT = 16_384

Miss = Literal["unwanted", "port_in_use", "unanswered"]
"""Why a trace gave no path."""


class Prober(Protocol):
    """An agent that sends probes from its host."""

    job: str
    addresses: frozenset[str]
    has_raw_sockets: bool
    tcp_ports: Sequence[range]
    """The source ports that its kernel would give a connection, longest range first."""
    ranks: set[tuple[int, int]]
    """Each rank that is known to run on its server, with the size of that rank's job."""

    async def probe(self, headers: FiveTuple, ttl: int, raw: bool) -> ProbeResult:
        """`raw` is for the headers of a TCP connection that is open."""

    def reopen(self, address: str) -> None:
        """Tell it to open its movable connections to this address anew."""


class _Trace(NamedTuple):
    choices: tuple[int, ...]
    made_at: float


class Tracer:
    """Probes only where a router has a choice, and remembers what it has seen."""

    def __init__(self, fabric: Fabric, replies_per_second: float) -> None:
        self.forks = Forks(fabric)
        self.reach = Reach(fabric)
        self.sent = 0
        self.unanswered = 0
        self.failures: dict[HostPair, str] = {}
        """Why the last probe between two hosts named no path."""
        self.fabric = fabric
        self.budget = ReplyBudget(replies_per_second)
        self._traces: dict[HostPair, dict[FiveTuple, _Trace]] = {}
        self._barred: set[HostPair] = set()

    async def trace(
        self,
        prober: Prober,
        pair: HostPair,
        headers: FiveTuple,
        wanted: Set[Path] | None = None,
        fresh_s: float = FRESH_S,
        raw: bool = False,
        is_awaited: bool = False,
    ) -> Path | Miss:
        """The path, unless the first choices already show that it is none of those `wanted`."""
        now, earlier = asyncio.get_running_loop().time(), self._traces.get(pair, {}).get(headers)
        first, choices = self.forks.first(pair), earlier.choices if earlier else ()
        fork = first
        for channel in choices:
            fork = fork.branches[channel]
        if wanted is not None and wanted.isdisjoint(fork.paths):
            return "unwanted"
        if earlier and now - earlier.made_at < fresh_s:
            now = earlier.made_at
        else:
            fork, choices = first, ()
        while fork.branches:
            is_new = earlier is None or len(earlier.choices) <= len(choices)
            choice = await self._ask(prober, pair, headers, fork, is_new, raw, is_awaited)
            if isinstance(choice, str):
                return choice
            if earlier and not is_new and earlier.choices[len(choices)] != choice:
                self.forget(pair)
                earlier = None
            fork, choices = fork.branches[choice], (*choices, choice)
            self._keep(pair, headers, _Trace(choices, now))
            if fork.branches and wanted is not None and wanted.isdisjoint(fork.paths):
                return "unwanted"
        return next(iter(fork.paths), "unanswered")

    def forget(self, pair: HostPair) -> None:
        """The hash has moved between these hosts."""
        self._traces.pop(pair, None)

    def reachable(self, pair: HostPair) -> list[Path]:
        """The pair's paths, less those that so many ports have missed that none takes them."""
        return self.reach.paths(self.forks.first(pair), self.forks.node_of(pair[1]))

    def can_trace_open(self, prober: Prober, pair: HostPair, protocol: int) -> bool:
        """A raw socket's packets may leave a NIC by another port than the connection's do."""
        is_raw = prober.has_raw_sockets and len(self.fabric.outgoing[pair[0]]) == 1
        return protocol == UDP or is_raw

    async def _ask(
        self,
        prober: Prober,
        pair: HostPair,
        headers: FiveTuple,
        fork: Fork,
        is_new: bool,
        raw: bool,
        is_awaited: bool,
    ) -> int | Miss:
        if pair in self._barred:
            return "unanswered"
        if not fork.routers <= self.fabric.switches.keys():
            self.failures[pair] = "no router lies beyond the last choice of link"
            return "unanswered"
        await self.budget.reserve(fork.routers, is_awaited)
        result = await prober.probe(headers, fork.ttl, raw)
        if result.outcome == ProbeResult.OUTCOME_PORT_IN_USE:
            self.budget.give_back(fork.routers)
            return "port_in_use"
        self.sent += 1
        if (channel := self.forks.channel_named(fork, result.router)) is None:
            self.unanswered += 1
            self.failures[pair] = _cause(result, fork.ttl)
            # Another probe could open a connection that nobody expects.
            if result.outcome == ProbeResult.OUTCOME_ARRIVED:
                self._barred.add(pair)
            return "unanswered"
        self.budget.give_back(fork.routers - {self.fabric.channels[channel].dst})
        self.failures.pop(pair, None)
        now = asyncio.get_running_loop().time()
        self.reach.on_probe(fork, self.forks.node_of(pair[1]), channel, is_new, now)
        return channel

    def _keep(self, pair: HostPair, headers: FiveTuple, trace: _Trace) -> None:
        traces = self._traces[pair] = self._traces.pop(pair, {})
        traces[headers] = trace
        if len(traces) > _TRACES_A_PAIR:
            del traces[next(iter(traces))]
        if len(self._traces) > _PAIRS_KEPT:
            del self._traces[next(iter(self._traces))]


def _cause(result: ProbeResult, ttl: int) -> str:
    if result.outcome == ProbeResult.OUTCOME_ARRIVED:
        return f"a probe with TTL {ttl} reached the host, so some switch on the way does not route"
    if result.outcome == ProbeResult.OUTCOME_EXPIRED:
        address = result.router[: len("255.255.255.255")]
        return f"hop {ttl} answered from {address}, which names no single link of the fabric there"
    return f"hop {ttl} does not answer; check the routers' ICMP limits and filters"

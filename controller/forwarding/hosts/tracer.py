"""Finding the path that one set of headers takes, with as few probes as will do."""

import asyncio
from collections.abc import Callable, Sequence, Set
from functools import partial
from typing import Literal, NamedTuple, Protocol

from hocket.controller.forwarding.hosts.budget import Purpose, ReplyBudget
from hocket.controller.forwarding.hosts.forks import Fork, Forks
from hocket.controller.forwarding.hosts.reach import Reach
from hocket.controller.forwarding.hosts.vetting import Choosing, Sample, Vetting
from hocket.controller.jobs.connections import HostPair
from hocket.diagnosis.obstacles import Obstacles
from hocket.proto.five_tuple import ROCE_SOURCE_PORTS, UDP, FiveTuple
from hocket.proto.framing import UNFRAMED, Framing
from hocket.proto.v1.probe_pb2 import ProbeResult
from hocket.topology.fabric import Fabric, Path
from hocket.topology.replies import NO_HOST_LIMIT, HostLimit
from hocket.topology.tunnels import Tunnels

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

    async def probe(self, headers: FiveTuple, ttl: int, raw: bool, framing: Framing) -> ProbeResult:
        """`raw` is for the headers of a TCP connection that is open."""

    def reopen(self, address: str) -> None:
        """Tell it to open its movable connections to this address anew."""


class _Trace(NamedTuple):
    choices: tuple[int, ...]
    made_at: float
    framing: Framing


class Tracer:
    """Probes only where a router has a choice, and remembers what it has seen.

    Its paths are canonical. One may be acted on at once, but is reported only when it `is_sure`.
    """

    def __init__(
        self, fabric: Fabric, replies_per_second: float, host_limit: HostLimit = NO_HOST_LIMIT
    ) -> None:
        self.forks = Forks(fabric)
        self.reach = Reach(fabric)
        self.vetting = Vetting(self._on_verdict)
        self.sent = 0
        self.unanswered = 0
        self.failures: dict[HostPair, str] = {}
        """Why the last probe between two hosts named no path."""
        self.on_learned: Callable[[], None] = lambda: None
        """It is called when `is_sure` or the forks' bundles may have changed."""
        self.fabric = fabric
        self.budget = ReplyBudget(replies_per_second, host_limit)
        self._traces: dict[HostPair, dict[FiveTuple, _Trace]] = {}
        self._barred: set[HostPair] = set()
        self._tunnels = Tunnels()

    async def trace(
        self,
        prober: Prober,
        pair: HostPair,
        headers: FiveTuple,
        wanted: Set[Path] | None = None,
        fresh_s: float = FRESH_S,
        raw: bool = False,
        is_awaited: bool = False,
        framing: Framing = UNFRAMED,
    ) -> Path | Miss:
        """The path, unless the first choices already show that it is none of those `wanted`."""
        now, version = asyncio.get_running_loop().time(), self.forks.version
        first, kept = self.forks.first(pair), self._traces.get(pair, {}).get(headers)
        earlier = kept if kept and self._holds_for(kept, headers, framing) else None
        fork, choices = first, earlier.choices if earlier else ()
        for channel in choices:
            fork = fork.branches[channel]
        if wanted is not None and wanted.isdisjoint(fork.paths):
            return "unwanted"
        if earlier and now - earlier.made_at < fresh_s:
            now = earlier.made_at
        else:
            fork, choices = first, ()
        purpose: Purpose = "awaited" if is_awaited else "routine"
        while fork.branches:
            choice = await self._ask(prober, pair, fork, headers, framing, raw, purpose)
            if choice == "astray":
                # An earlier router may not hash, and then no trace would ever be whole.
                for channel in choices:
                    self.vetting.doubt(self.fabric.channels[channel].src, headers, framing)
                self.vet(prober, min(fork.paths), headers, framing)
                return "unanswered"
            if isinstance(choice, str):
                return choice
            if version != self.forks.version:
                wanted = wanted and set(map(self.forks.canonical, wanted))
                again = wanted, fresh_s, raw, is_awaited, framing
                return await self.trace(prober, pair, headers, *again)
            is_new = kept is None or len(kept.choices) <= len(choices)
            goal, at = self.forks.node_of(pair[1]), asyncio.get_running_loop().time()
            if self.vetting.choosing(fork.chooser, headers, framing) != "adaptive":
                self.reach.on_probe(fork, goal, choice, is_new, at)
            if earlier and not is_new and earlier.choices[len(choices)] != choice:
                self.forget(pair)
                earlier = kept = None
            fork, choices = fork.branches[choice], (*choices, choice)
            self._keep(pair, headers, _Trace(choices, now, framing))
            if fork.branches and wanted is not None and wanted.isdisjoint(fork.paths):
                return "unwanted"
        return next(iter(fork.paths), "unanswered")

    def vet(self, prober: Prober, path: Path, headers: FiveTuple, framing: Framing) -> None:
        """Have the routers that chose a connection's path vetted, so that it can become sure."""
        channels = self.fabric.channels
        pair = channels[path[0]].src, channels[path[-1]].dst
        ports = ROCE_SOURCE_PORTS if headers.protocol == UDP else prober.tcp_ports[0]
        first, ask = self.forks.first(pair), partial(self._ask, prober, pair)
        self.vetting.request(
            Sample(first, self.forks.canonical(path), headers, framing, ports, ask)
        )

    def is_sure(self, path: Path, headers: FiveTuple, framing: Framing) -> bool:
        """Whether a connection is known to take the path that a probe like it took."""
        ways = {"five_tuple"} if framing.queue_pair is None else {"five_tuple", "queue_pair"}
        choosers = self.forks.choosers_on(path)
        return all(self.vetting.choosing(each, headers, framing) in ways for each in choosers)

    def cannot_steer(self, pair: HostPair) -> str:
        """Why no source port sets the path between two hosts, or nothing if one may."""
        if self._is_tunnelled(pair):
            return "an overlay hides the path"
        # A pair's forks take long to build, and seldom have to be.
        if not (self.vetting.has_adaptive and self.forks.has_choice(pair)):
            return ""
        among = partial(self.vetting.routers_that, "adaptive")
        adaptive = among({self.forks.node_of(pair[0])}) or among(self.forks.first(pair).choosers)
        return f"{adaptive[0]} chooses a link for each packet or flowlet" if adaptive else ""

    def obstacles(self) -> Obstacles:
        tunnels, routers = self._tunnels.open(asyncio.get_running_loop().time()), self.vetting
        return Obstacles(
            routers.routers_that("adaptive"), tunnels, routers.routers_that("queue_pair")
        )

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

    def _holds_for(self, trace: _Trace, headers: FiveTuple, framing: Framing) -> bool:
        """One queue pair's trace serves another, where no router has looked at the number."""
        if trace.framing == framing:
            return True
        routers = (self.fabric.channels[choice].src for choice in trace.choices)
        return trace.framing._replace(queue_pair=framing.queue_pair) == framing and all(
            self.vetting.choosing(each, headers, framing) == "five_tuple" for each in routers
        )

    def _leaves(self, pair: HostPair) -> tuple[str, str]:
        return self.fabric.edge_of(pair[0]), self.fabric.edge_of(pair[1])

    def _is_tunnelled(self, pair: HostPair) -> bool:
        return self._tunnels.joins(self._leaves(pair), asyncio.get_running_loop().time())

    def _on_verdict(self, router: str, choosing: Choosing) -> None:
        if choosing == "adaptive":
            self.reach.forget(router)
        self.on_learned()

    async def _ask(
        self,
        prober: Prober,
        pair: HostPair,
        fork: Fork,
        headers: FiveTuple,
        framing: Framing,
        raw: bool = False,
        purpose: Purpose = "vetting",
    ) -> int | Miss | Literal["astray"]:
        """The branch taken. A probe is astray if it met a router that earlier choices rule out."""
        if pair in self._barred or self._is_tunnelled(pair):
            return "unanswered"
        if not fork.routers <= self.fabric.switches.keys():
            self.failures[pair] = "no router lies beyond the last choice of link"
            return "unanswered"
        await self.budget.reserve(pair[0], fork.routers, purpose)
        result = await prober.probe(headers, fork.ttl, raw, framing)
        if result.outcome == ProbeResult.OUTCOME_PORT_IN_USE:
            self.budget.give_back(pair[0], fork.routers)
            return "port_in_use"
        self.sent += 1
        version = self.forks.version
        if (channel := self.forks.channel_named(fork, result.router)) is None:
            self._on_failure(pair, fork, result)
            is_later = fork.ttl > self.forks.first(pair).ttl
            is_ours = self.forks.replies.router_of(result.router) is not None
            return "astray" if is_later and is_ours else "unanswered"
        self.budget.give_back(pair[0], fork.routers - {self.fabric.channels[channel].dst})
        self.failures.pop(pair, None)
        self._tunnels.on_plain_reply(self._leaves(pair))
        if version != self.forks.version:
            self._traces.clear()
            self.on_learned()
        return channel

    def _on_failure(self, pair: HostPair, fork: Fork, result: ProbeResult) -> None:
        self.unanswered += 1
        self.failures[pair] = _cause(result, fork.ttl)
        if result.outcome == ProbeResult.OUTCOME_UNSPECIFIED:
            self.budget.on_silence(pair[0], fork.routers)
        elif result.outcome == ProbeResult.OUTCOME_ARRIVED:
            # Another probe could open a connection that nobody expects.
            self._barred.add(pair)
        elif self.forks.replies.shows_tunnel(result.router, fork.routers, pair[1]):
            self._tunnels.on_far_reply(self._leaves(pair), asyncio.get_running_loop().time())
            self.failures[pair] = f"the far leaf answered for hop {fork.ttl}, as under an overlay"

    def _keep(self, pair: HostPair, headers: FiveTuple, trace: _Trace) -> None:
        traces = self._traces[pair] = self._traces.pop(pair, {})
        traces[headers] = trace
        if len(traces) > _TRACES_A_PAIR:
            del traces[next(iter(traces))]
        if len(self._traces) > _PAIRS_KEPT:
            del self._traces[next(iter(self._traces))]


def _cause(result: ProbeResult, ttl: int) -> str:
    if result.outcome == ProbeResult.OUTCOME_ARRIVED:
        return (
            f"a probe with TTL {ttl} reached the host, so some switch on the way does not route, "
            "or an overlay bridges the hosts"
        )
    if result.outcome == ProbeResult.OUTCOME_EXPIRED:
        address = result.router[: len("255.255.255.255")]
        return f"hop {ttl} answered from {address}, which is no router that the fabric has there"
    return f"hop {ttl} does not answer; check for ICMP limits, filters or an overlay"

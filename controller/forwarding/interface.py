"""What the rest of the controller knows of forwarding, whichever way carries out the plan.

A way need not have switches or counters. What it cannot see, it leaves out of its answers.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from types import MappingProxyType
from typing import Literal, NamedTuple, Protocol

from hocket.controller.jobs.connections import HostPair
from hocket.controller.store.base import Term
from hocket.diagnosis.evidence import PortSource, PortStates
from hocket.diagnosis.incidents import Incident
from hocket.proto.five_tuple import FiveTuple
from hocket.routing.plan import Flow, PathShare, Route
from hocket.topology.fabric import Path
from hocket.traffic.job import Job

Counted = HostPair | FiveTuple
"""What a switch can count the bytes of: all that one host sends another, or one connection."""

AnnouncedHops = Mapping[tuple[str, str], Hashable]
"""The next hops that Hocket gives each switch for each host."""
NO_HOST_ROUTES: AnnouncedHops = MappingProxyType({})

ECHOES = ""
"""The job of the nodes' echoes. No real job has this name."""


@dataclass(frozen=True)
class Capabilities:
    """What a way can carry out, so that nothing else is planned or promised."""

    steers: bool
    """Whether routes have any effect. Where they have none, the switches hash."""
    steers_by_port: bool
    """Whether a sender can choose a connection's path by its source port."""
    pins_connections: bool = False
    """Whether it can hold an open connection to a path. If so, it is given `ConnectionRoute`s."""
    writes_rules: bool = True
    """Whether it can install a plan by itself. If not, only senders can, as they connect."""
    counts_pairs: bool = True
    """Whether its counters, if it has any, can count traffic that has no pin."""


class ConnectionRoute(tuple[PathShare, ...]):
    """A route that steers only the connections which it names. The pair's others are hashed."""

    connections: tuple[tuple[FiveTuple, ...], ...]
    """Each path's connections. A NIC picks its own port, so each has a path from every port."""

    def __new__(
        cls, route: Route, connections: Iterable[Iterable[FiveTuple]] = ()
    ) -> "ConnectionRoute":
        self = super().__new__(cls, route)
        self.connections = tuple(map(tuple, connections))
        return self

    def __eq__(self, other: object) -> bool:
        same_kind = isinstance(other, ConnectionRoute) and self.connections == other.connections
        return same_kind and super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__


def connections_on(route: Route) -> Iterator[tuple[Path, tuple[FiveTuple, ...]]]:
    """Each path with its connections. There are none for a route that steers its whole pair."""
    named = route.connections if isinstance(route, ConnectionRoute) else ()
    return zip((path for path, _ in route), named, strict=False)


def moves_traffic(old: Route, new: Route) -> bool:
    """Whether anything changes its path. Connections that only open or close do not count."""
    if not (isinstance(old, ConnectionRoute) and isinstance(new, ConnectionRoute)):
        return old != new
    was_on = {(path[0], each): path for path, named in connections_on(old) for each in named}
    return tuple(old) != tuple(new) or any(
        was_on.get((path[0], each), path) != path
        for path, named in connections_on(new)
        for each in named
    )


class SourcePorts(NamedTuple):
    """The source ports with `port & mask == value`."""

    value: int
    mask: int


Connections = tuple[tuple[SourcePorts, int], ...]
"""For each path of a flow, the source ports that take it and how many connections should."""


@dataclass(frozen=True)
class SwitchStatus:
    """The state of a switch that Hocket programs."""

    connected: bool = False
    in_sync: bool = False
    rules: int = 0
    writes: int = 0
    """The changes written since it connected."""


class Journey(NamedTuple):
    """One way that a packet can go, and the rules that send it there."""

    ending: Literal["delivered", "dropped", "looped", "unknown"]
    """It is `unknown` where the packet reaches a switch whose table is not known."""
    path: Path
    rules: tuple[str, ...]


class Counters(PortSource, Protocol):
    """A source of evidence that can also count traffic by rules, for the switches that it reads."""

    def counting(self, pairs: Collection[Counted]) -> AbstractAsyncContextManager[None]:
        """Count the bytes of these pairs of hosts and connections, while the context lasts."""

    async def read_pairs(self, switch: str) -> Mapping[Counted, int]:
        """Read what is counted for the senders on this switch. A pair includes its connections."""


class Links(PortStates, Protocol):
    """The record of which links are in use, to which a way reports what it sees."""

    @property
    def down(self) -> Mapping[int, str]:
        """Each link that is out of use, and why."""

    @property
    def shunned(self) -> frozenset[int]:
        """Those of `down` that still carry whatever the switches' own routing sends over them."""

    @property
    def usable_bps(self) -> Mapping[int, float]:
        """The rate that is left for jobs on each link that is slow, or loaded by others."""

    def on_cable(self, sent_into: int, switch: str, port: int) -> None: ...

    def on_switch(self, switch: str, connected: bool) -> None: ...

    def set_unreached(self, links: set[int]) -> None: ...

    def set_unrouted(self, links: frozenset[int], now: float) -> None:
        """Name the links that are up, and over which no probe handed to routing has arrived."""

    def set_withdrawn(self, links: frozenset[int], now: float) -> None:
        """Name the links whose beacons the switches have withdrawn."""


class Forwarding(Protocol):
    """Carries out routes for one term as leader, and says how far that has got."""

    @property
    def capabilities(self) -> Capabilities: ...

    @property
    def counters(self) -> Counters | None:
        """None where this way can read no switch."""

    async def run(self) -> None:
        """Work until cancelled."""

    def apply(self, revision: int, changes: Mapping[Flow, Route | None]) -> None:
        """Head for these routes, where None ends a flow's. Other flows keep theirs.

        With them, the routes reflect `revision` of the controller's state. The first call gives
        all the routes that an earlier term left, and nothing is written before it.
        """

    def on_job(self, job: str, hosts: Collection[str], model: Job | None) -> None:
        """Name a job's hosts, whose traffic must keep off shunned links even with no route.

        A job that has ended has none. One that has no profile has no `model`.
        """

    def set_choosing_ports(self, jobs: Collection[str]) -> None:
        """Name the jobs whose senders use the source ports that they are told."""

    def pin_echoes(self, changes: Mapping[Flow, Route | None]) -> None:
        """Hold the nodes' circuits to these paths, where it steers and can pin connections."""

    def are_echoes_pinned(self) -> bool:
        """Whether the switches hold all those pins whose links are in use."""

    def set_on_trial(self, links: frozenset[int]) -> None:
        """Let echoes onto these shunned links, where the way's own routes would keep them off."""

    def host_routes(self) -> AnnouncedHops:
        """The routes that hashed echoes follow too. It is the same object until one changes."""

    def repair(self) -> None:
        """Get round the links that are out of use now, without waiting for new routes."""

    def pending(self, revision: int) -> str | None:
        """Say what keeps a revision from being confirmed, or None where nothing does."""

    def is_confirmed(self, job: str) -> bool:
        """Whether each flow of the job is known to take the route last applied for it."""

    def connections(self, job: str) -> Mapping[Flow, Connections]:
        """The source ports that a job's senders should use. None is given until it is confirmed."""

    def switches(self) -> Mapping[str, SwitchStatus]:
        """The switches that this way programs, whether they are connected or not."""

    def incidents(self) -> Iterable[Incident]: ...

    async def trace(
        self, src: str, dst: str, protocol: int, source_port: int, limit: int, dst_port: int = 0
    ) -> list[Journey]:
        """Follow a packet between two hosts, down at most `limit` of the ways that it can go."""


StartForwarding = Callable[[Term, Links, Callable[[set[str]], None]], Forwarding]
"""Makes a term's forwarding.

The function given is called whenever `pending` may have changed, with the jobs for which
`is_confirmed` or `connections` may have.
"""

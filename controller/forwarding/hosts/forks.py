"""The places where routers have a choice between two hosts, and which choice a reply names."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import count, islice

from hocket.controller.jobs.connections import HostPair
from hocket.topology.fabric import Fabric, Path, link_of
from hocket.topology.paths import Paths

_PAIRS_KEPT = 4096


@dataclass(frozen=True)
class Fork:
    """The paths that are left after the choices so far. With only one, it has no branches."""

    paths: frozenset[Path]
    ttl: int
    """A probe with this TTL expires just after the next choice."""
    branches: Mapping[int, "Fork"]
    """What follows each of the channels that can be chosen."""
    routers: frozenset[str]
    """Those that the channels lead to."""
    links: tuple[int, ...]
    """The links between switches that all the paths cross, nearest first."""


class Forks:
    """Routers know nothing of drains, so their choices are those of the fabric as declared."""

    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        self._paths = Paths(fabric)
        self._has_choice: dict[tuple[str, str], bool] = {}
        self._channel_into = {
            address.partition("/")[0]: 2 * index + backwards
            for index, link in enumerate(fabric.links)
            for backwards, address in enumerate((link.b_address, link.a_address))
            if address
        }
        self._shared = _shared_addresses(fabric)
        self.first = lru_cache(_PAIRS_KEPT)(self._first)
        """The first fork between two hosts."""

    def node_of(self, host: str) -> str:
        """What routers choose a way towards: a host's switch, or its two-port NIC."""
        return self._paths.layout.node_of(host)

    def has_choice(self, pair: HostPair) -> bool:
        ends = self.node_of(pair[0]), self.node_of(pair[1])
        if ends not in self._has_choice:
            self._has_choice[ends] = len(list(islice(self._paths.between(*pair), 2))) > 1
        return self._has_choice[ends]

    def channel_named(self, fork: Fork, address: str) -> int | None:
        """The branch that a reply from this address shows, if it shows exactly one.

        Only the address of the interface by which a probe came in tells parallel links apart.
        """
        if (channel := self._channel_into.get(address)) in fork.branches:
            return channel
        router = None if address in self._shared else self._fabric.switch_by_address.get(address)
        into = [each for each in fork.branches if self._fabric.channels[each].dst == router]
        return into[0] if len(into) == 1 else None

    def _first(self, pair: HostPair) -> Fork:
        return self._fork(list(self._paths.between(*pair)))

    def _fork(self, paths: Sequence[Path]) -> Fork:
        if len(paths) < 2:
            return Fork(frozenset(paths), 0, {}, frozenset(), _common_links(paths))
        hop = next(hop for hop in count() if any(path[hop] != paths[0][hop] for path in paths))
        by_channel = defaultdict(list)
        for path in paths:
            by_channel[path[hop]].append(path)
        branches = {channel: self._fork(rest) for channel, rest in by_channel.items()}
        routers = frozenset(self._fabric.channels[channel].dst for channel in branches)
        return Fork(frozenset(paths), hop + 1, branches, routers, _common_links(paths))


def _common_links(paths: Sequence[Path]) -> tuple[int, ...]:
    hops = paths[0][1:-1] if paths else ()
    return tuple(link_of(hop) for hop in hops if all(hop in path for path in paths))


def _shared_addresses(fabric: Fabric) -> set[str]:
    """Those that several switches answer from, such as an anycast gateway."""
    owners = {
        (address.partition("/")[0], name)
        for name, switch in fabric.switches.items()
        for address in switch.addresses
    }
    for name, host in fabric.hosts.items():
        owners.update((host.gateway, edge) for edge in fabric.edges_of(name) if host.gateway)
    return {address for address, n in Counter(address for address, _ in owners).items() if n > 1}

"""The places where routers have a choice between two hosts, and which choice a reply names."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import count, islice

from hocket.controller.jobs.connections import HostPair
from hocket.topology.fabric import Fabric, Path, link_of
from hocket.topology.paths import Paths
from hocket.topology.replies import Replies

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
        self._replies = Replies(fabric)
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
        """The branch that a reply from this address shows, if it shows exactly one."""
        into = self._replies.channels_named(fork.branches, address)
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

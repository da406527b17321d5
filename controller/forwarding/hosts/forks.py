"""The places where routers have a choice between two hosts, and which choice a reply names.

Parallel cables that replies cannot tell apart are one choice. A *canonical* path has the first
cable of each such bundle, and stands for all its *cablings*.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import count, islice, product

from hocket.controller.jobs.connections import HostPair
from hocket.topology.fabric import Fabric, Path, link_of
from hocket.topology.paths import Paths
from hocket.topology.replies import Replies

_PAIRS_KEPT = 4096
_CHOICES_KEPT = 1 << 16


@dataclass(frozen=True)
class Fork:
    """The paths that are left after the choices so far. With only one, it has no branches."""

    paths: frozenset[Path]
    links: tuple[int, ...]
    """The links between switches that all the paths cross, nearest first."""
    chooser: str = ""
    """The router, or the NIC with two ports, that makes the next choice."""
    ttl: int = 0
    """A probe with this TTL expires just after the next choice."""
    branches: Mapping[int, "Fork"] = field(default_factory=dict)
    """What follows each of the channels that can be chosen."""
    routers: frozenset[str] = frozenset()
    """Those that the channels lead to."""
    cables: int = 0
    """How many cables the branches have in all."""
    choosers: frozenset[str] = frozenset()
    """All that make a choice from here on."""


class Forks:
    """Routers know nothing of drains, so their choices are those of the fabric as declared."""

    def __init__(self, fabric: Fabric) -> None:
        self.replies = Replies(fabric)
        self.version = 0
        """It rises when bundles are found, after which earlier forks are void."""
        self.first = lru_cache(_PAIRS_KEPT)(self._first)
        """The first fork between two hosts."""
        self._fabric = fabric
        self._paths = Paths(fabric)
        self._has_choice: dict[tuple[str, str], bool] = {}
        self._chooses = lru_cache(_CHOICES_KEPT)(self._has_branches)

    def node_of(self, host: str) -> str:
        """What routers choose a way towards: a host's switch, or its two-port NIC."""
        return self._paths.layout.node_of(host)

    def has_choice(self, pair: HostPair) -> bool:
        """Whether there are two ways, even if they differ only within a bundle."""
        ends = self.node_of(pair[0]), self.node_of(pair[1])
        if ends not in self._has_choice:
            self._has_choice[ends] = len(list(islice(self._paths.between(*pair), 2))) > 1
        return self._has_choice[ends]

    def alike(self, channel: int) -> tuple[int, ...]:
        """The channels that a reply cannot tell from this one, with the canonical one first."""
        return self.replies.bundles.get(channel, (channel,))

    def canonical(self, path: Path) -> Path:
        return tuple(self.alike(hop)[0] for hop in path) if self.replies.bundles else path

    def cablings(self, path: Path) -> list[Path]:
        """All the paths that probes cannot tell from this one."""
        return list(product(*map(self.alike, path))) if self.replies.bundles else [path]

    def choosers_on(self, path: Path) -> list[str]:
        """Those on a path that had a choice which a probe can show."""
        channels = self._fabric.channels
        goal, nodes = self.node_of(channels[path[-1]].dst), (channels[hop].src for hop in path)
        return [node for node in nodes if self._chooses(node, goal)]

    def channel_named(self, fork: Fork, address: str) -> int | None:
        """The branch that a reply from this address shows. One that fits two shows a bundle."""
        into = self.replies.channels_named(fork.branches, address)
        if len(into) > 1 and len(self.alike(into[0])) == 1:
            self.replies.on_loopback_reply(self._fabric.channels[into[0]].dst)
            self.first.cache_clear()
            self._chooses.cache_clear()
            self.version += 1
        return into[0] if into else None

    def _has_branches(self, node: str, goal: str) -> bool:
        is_router = node in self._paths.layout.switch_number
        ahead = self._paths.next_channels(node, goal) if is_router else ()
        return len({self.alike(channel) for channel in ahead}) > 1

    def _first(self, pair: HostPair) -> Fork:
        return self._fork(list(dict.fromkeys(map(self.canonical, self._paths.between(*pair)))))

    def _fork(self, paths: Sequence[Path]) -> Fork:
        if len(paths) < 2:
            return Fork(frozenset(paths), _common_links(paths))
        hop = next(hop for hop in count() if any(path[hop] != paths[0][hop] for path in paths))
        by_channel = defaultdict(list)
        for path in paths:
            by_channel[path[hop]].append(path)
        branches = {channel: self._fork(rest) for channel, rest in by_channel.items()}
        chooser = self._fabric.channels[paths[0][hop]].src
        return Fork(
            frozenset(paths),
            _common_links(paths),
            chooser,
            hop + 1,
            branches,
            routers=frozenset(self._fabric.channels[channel].dst for channel in branches),
            cables=sum(len(self.alike(channel)) for channel in branches),
            choosers=frozenset([chooser]).union(*(rest.choosers for rest in branches.values())),
        )


def _common_links(paths: Sequence[Path]) -> tuple[int, ...]:
    hops = paths[0][1:-1] if paths else ()
    return tuple(link_of(hop) for hop in hops if all(hop in path for path in paths))

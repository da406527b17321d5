"""Which hops new and moved connections must keep off, and how much each of the rest can carry."""

from collections.abc import Collection, Mapping

from hocket.controller.forwarding.hosts.forks import Forks
from hocket.controller.jobs.connections import HostPair
from hocket.proto.five_tuple import FiveTuple
from hocket.topology.fabric import Fabric, Path, link_of

_LEAST_SHARE = 0.01
_SWALLOWED_KEPT = 1 << 16


class Room:
    """A *hop* is a canonical channel, and so stands for all the cables of its bundle.

    No port can choose among those, so one that is shunned blocks them all.
    """

    def __init__(self, fabric: Fabric, forks: Forks) -> None:
        self.blocked: frozenset[int] = frozenset()
        self.shunned: frozenset[int] = frozenset()
        """Those of `blocked` by which the routers still send."""
        self.cables: Mapping[int, float] = {}
        """How many sound cables a hop is worth, where that is not 1."""
        self.swallowed: set[FiveTuple] = set()
        """The headers whose probes were lost since the blocked hops last changed.

        Searches try ports in a fixed order and take the good ones, which leaves these at its head.
        """
        self._fabric = fabric
        self._forks = forks
        self._basis: object = None
        self._exposed: dict[tuple[str, str], bool] = {}

    def update(
        self, down: Collection[int], shunned: Collection[int], usable_bps: Mapping[int, float]
    ) -> None:
        basis = set(down), set(shunned), dict(usable_bps), self._forks.version
        if basis == self._basis:
            return
        self._basis = basis

        def share(link: int) -> float:
            rate_bps = self._fabric.links[link].rate_bps
            # Rounding keeps a rate that wavers from counting as a change.
            usable = max(round(usable_bps.get(link, rate_bps) / rate_bps, 1), _LEAST_SHARE)
            return 0.0 if link in down else usable

        channels = [2 * link + way for link in (*down, *usable_bps) for way in (0, 1)]
        bundles = {*map(self._forks.alike, channels), *self._forks.replies.bundles.values()}
        cables = {bundle[0]: sum(share(link_of(each)) for each in bundle) for bundle in bundles}
        self.shunned = frozenset(
            bundle[0] for bundle in bundles if any(link_of(each) in shunned for each in bundle)
        )
        blocked = self.shunned.union(hop for hop, worth in cables.items() if not worth)
        self.cables = {hop: worth for hop, worth in cables.items() if worth}
        if blocked != self.blocked:
            self.blocked, self._exposed = blocked, {}
            self.swallowed.clear()

    def on_swallowed(self, headers: FiveTuple) -> None:
        if len(self.swallowed) >= _SWALLOWED_KEPT:
            self.swallowed.clear()
        self.swallowed.add(headers)

    def is_blocked(self, path: Path) -> bool:
        return not self.blocked.isdisjoint(path)

    def is_exposed(self, pair: HostPair) -> bool:
        """Whether the port decides if a connection between these hosts crosses a blocked hop."""
        if not self.blocked:
            return False
        ends = self._forks.node_of(pair[0]), self._forks.node_of(pair[1])
        if ends not in self._exposed:
            paths = self._forks.first(pair).paths
            self._exposed[ends] = len(set(map(self.is_blocked, paths))) > 1
        return self._exposed[ends]

"""Which paths source ports reach, by where routers have and have not sent probes.

No switch reports a failed link. It shows as a branch that too many ports in a row have missed.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from hocket.controller.forwarding.hosts.forks import Fork
from hocket.topology.fabric import Fabric, Path

EVIDENCE_S = 300.0
"""A link is blamed for this long after the last probe that missed it."""

_CHANCE_OF_A_MISS = 1e-4


@dataclass
class _Sightings:
    """How many different probes one router has sent towards one node, and by which channels."""

    probes: int = 0
    last_by: dict[int, int] = field(default_factory=dict)

    def shuns(self, fork: Fork, channel: int) -> bool:
        """A bundle with a single sound cable is still reached."""
        enough = math.log(_CHANCE_OF_A_MISS) / math.log(1 - 1 / fork.cables)
        return self.probes - self.last_by.get(channel, 0) >= enough


class Reach:
    """`goal` is always the node that routers choose a way towards."""

    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        self._sightings: defaultdict[tuple[str, str], _Sightings] = defaultdict(_Sightings)
        self._crossed_at: dict[int, float] = {}
        self._shunned: dict[tuple[int, str], tuple[tuple[int, ...], float]] = {}

    def on_probe(self, fork: Fork, goal: str, channel: int, is_new: bool, now: float) -> None:
        """A probe took this branch. Only one with new headers says anything of the others."""
        seen = self._sightings_at(fork, goal)
        seen.probes += is_new
        seen.last_by[channel] = seen.probes
        self._crossed_at |= dict.fromkeys(fork.branches[channel].links, now)
        self._shunned.pop((channel, goal), None)
        for other, rest in fork.branches.items() if is_new else ():
            if seen.shuns(fork, other):
                self._shunned[other, goal] = rest.links, now

    def forget(self, router: str) -> None:
        """A router does not hash, so a link that its probes passed by may be sound."""
        channels = self._fabric.channels
        for key in [key for key in self._sightings if key[0] == router]:
            del self._sightings[key]
        self._shunned = {k: v for k, v in self._shunned.items() if channels[k[0]].src != router}

    def paths(self, fork: Fork, goal: str) -> list[Path]:
        """The fork's paths, less those that routing must be shunning."""
        if not fork.branches:
            return list(fork.paths)
        seen = self._sightings_at(fork, goal)
        return [
            path
            for channel, rest in fork.branches.items()
            if not seen.shuns(fork, channel)
            for path in self.paths(rest, goal)
        ]

    def unreached_links(self, now: float) -> set[int]:
        """Few links that account for all shunned branches, of those that no probe has used since.

        Where several would do, it is the one that has been unused for longest, or else the nearest.
        """
        self._shunned = {
            key: (links, at) for key, (links, at) in self._shunned.items() if now - at < EVIDENCE_S
        }

        def crossed_at(link: int) -> float:
            return self._crossed_at.get(link, -math.inf)

        suspects = [
            [link for link in links if crossed_at(link) < missed_at]
            for links, missed_at in self._shunned.values()
        ]
        blamed: set[int] = set()
        while counts := Counter(link for links in suspects for link in links):
            blamed.add(min(counts, key=lambda link: (-counts[link], crossed_at(link))))
            suspects = [links for links in suspects if blamed.isdisjoint(links)]
        return blamed

    def _sightings_at(self, fork: Fork, goal: str) -> _Sightings:
        return self._sightings[fork.chooser, goal]

"""Telling routers that choose for each packet or flowlet from those whose routing has changed.

A leg that keeps moving is traced twice in one go. Only an adaptive router often answers the two
differently, since a link seldom fails between them.
"""

from collections import Counter, defaultdict

from hocket.diagnosis.echoes.terrain import Terrain, Walk

_REVIEWS_TO_BELIEVE = 3
"""One failure splits all the traces of its moment, so splits count once in each review."""
_AGREEMENTS_TO_CLEAR, _AGREEMENTS_TO_OVERTURN = 12, 36


class Spraying:
    def __init__(self, terrain: Terrain) -> None:
        self.routers: set[str] = set()
        """Those that are taken to be adaptive."""
        self._terrain, self._channels = terrain, terrain.fabric.channels
        self._split_s: defaultdict[str, set[float]] = defaultdict(set)
        self._agreements: Counter[str] = Counter()

    def on_twice_traced(self, first: Walk, second: Walk, now_s: float) -> None:
        choosers = self._choosers(first)
        for one, other in zip(first.path, second.path, strict=False):
            router = self._channels[one].src
            if one != other:
                self.on_split(router, now_s)
                return
            if router in self._split_s and router in choosers:
                self._on_agreement(router)

    def scatters(self, walk: Walk) -> bool:
        """Whether an adaptive router made any of a walk's choices."""
        return bool(self.routers) and not self.routers.isdisjoint(self._choosers(walk))

    def _choosers(self, walk: Walk) -> set[str]:
        """Those that had two routers to choose from, or two cables that replies tell apart."""
        return {
            self._channels[options[0]].src
            for options in walk.choices
            if len(self._terrain.twins.get(options[0] // 2, ())) < len(options)
        }

    def on_split(self, router: str, now_s: float) -> None:
        self._agreements[router] = 0
        if router not in self.routers:
            self._split_s[router].add(now_s)
            if len(self._split_s[router]) >= _REVIEWS_TO_BELIEVE:
                self.routers.add(router)

    def _on_agreement(self, router: str) -> None:
        self._agreements[router] += 1
        enough = _AGREEMENTS_TO_OVERTURN if router in self.routers else _AGREEMENTS_TO_CLEAR
        if self._agreements[router] >= enough:
            del self._agreements[router], self._split_s[router]
            self.routers.discard(router)

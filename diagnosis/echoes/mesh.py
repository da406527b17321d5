"""The circuits between the NICs, and what is known of each leg's path."""

from collections import deque
from collections.abc import Collection, Iterable
from random import Random

import numpy as np

from hocket.diagnosis.echoes.rounds import Flags, Floats, Headers, Numbers
from hocket.diagnosis.echoes.terrain import Terrain
from hocket.proto.echoes import MOST_CIRCUITS_A_NIC, PORTS
from hocket.topology.fabric import Path

CIRCUITS_A_NIC = 10
LEGS_A_CHANNEL = 3
"""With fewer, a faulty link could not be told from its neighbours."""

_NEAR_CIRCUITS = 2
_PEERS_COMPARED = 3
_TRIES = 8


class Mesh:
    """Circuit c has the legs 2c and 2c + 1. Arrays have a row for every leg that there can be."""

    def __init__(self, terrain: Terrain, random: Random, settle_s: float) -> None:
        """For `settle_s` after a path is learned, counts may still be from the path before."""
        self.terrain, self.random = terrain, random
        nics, self.channels = len(terrain.nodes), len(terrain.fabric.channels)
        self.size = size = min(MOST_CIRCUITS_A_NIC * nics, 16 * nics + 8192)
        self.headers: dict[int, Headers] = {}
        self.keys: dict[int, int] = {}
        self.src, self.dst = np.zeros(size, np.int64), np.zeros(size, np.int64)
        self.is_open: Flags = np.zeros(size, np.bool_)
        self.hops = np.full((size, terrain.longest), self.channels, np.int32)
        """The path last known, padded with a channel that does not exist."""
        self.is_known: Flags = np.zeros(size, np.bool_)
        self.trusted_from_s: Floats = np.zeros(size)
        self.legs_on: Numbers = np.zeros(self.channels + 1, np.int64)
        """How many legs were last known to cross each channel."""
        self.sent_by: dict[int, set[int]] = {}
        """The legs that each NIC sends. It has only those whose nodes attend."""
        self.opened: list[int] = []
        self.closed: list[tuple[int, Headers]] = []
        self.forgotten: list[int] = []
        """The legs whose past counts say nothing of their present paths."""
        self._settle_s = settle_s
        self._in_use: set[Headers] = set()
        # The number that has been free for longest is used, so that late counts find no new leg.
        self._free = deque(range(0, size - 1, 2))

    def open(self, headers: Headers) -> int | None:
        """Returns the leg with these headers, or None if there is no room for its circuit."""
        if not (self._free and self._has_room(headers)):
            return None
        first, key = self._free.popleft(), self.random.getrandbits(64)
        for leg, each in ((first, headers), (first + 1, headers.reversed())):
            self.headers[leg], self.keys[leg] = each, key
            self.src[leg], self.dst[leg], self.is_open[leg] = each.src, each.dst, True
            self.sent_by[each.src].add(leg)
            self._in_use.add(each)
            self.opened.append(leg)
        return first

    def _has_room(self, headers: Headers) -> bool:
        sent = self.sent_by.get(headers.src), self.sent_by.get(headers.dst)
        is_new = headers not in self._in_use
        return is_new and all(legs is not None and len(legs) < MOST_CIRCUITS_A_NIC for legs in sent)

    def close(self, leg: int) -> None:
        for each in (leg, leg ^ 1):
            self.set_path(each, None, 0.0)
            headers = self.headers.pop(each)
            del self.keys[each]
            self.sent_by[headers.src].discard(each)
            self._in_use.discard(headers)
            self.is_open[each] = False
            self.closed.append((each, headers))
        self._free.append(leg & ~1)

    def new_headers(self, src: int, dst: int) -> Headers:
        return Headers(src, dst, self.random.randrange(PORTS), self.random.randrange(PORTS))

    def path(self, leg: int) -> Path:
        return tuple(hop for hop in self.hops[leg].tolist() if hop < self.channels)

    def set_path(self, leg: int, path: Path | None, now_s: float) -> None:
        if (before := self.path(leg)) != (path or ()):
            for hop in before:
                self.legs_on[hop] -= 1
            for hop in path or ():
                self.legs_on[hop] += 1
            self.hops[leg] = self.channels
            self.hops[leg, : len(path or ())] = path or ()
        if path is None:
            self.doubt([leg])
        elif path != before or not self.is_known[leg]:
            self.is_known[leg] = True
            self.mute([leg], now_s)

    def doubt(self, legs: Collection[int]) -> None:
        """These may have left their paths, so they count for nothing until those are known."""
        self.is_known[list(legs)] = False
        self.forgotten += legs

    def mute(self, legs: Collection[int], now_s: float) -> None:
        self.trusted_from_s[list(legs)] = now_s + self._settle_s
        self.forgotten += legs

    def crossing(self, channels: Iterable[int]) -> Flags:
        """Which legs were last known to cross any of these channels."""
        wanted = np.zeros(self.channels + 1, np.bool_)
        wanted[list(channels)] = True
        is_crossing = np.zeros(self.size, np.bool_)
        for hop in self.hops.T if wanted.any() else ():
            is_crossing |= wanted.take(hop)
        return is_crossing

    def on_links(self, links: Iterable[int]) -> Flags:
        return self.crossing(2 * link + back for link in links for back in (0, 1))

    def sums(self, legs: Numbers, amounts: Floats) -> Floats:
        """Add each of these legs' amounts to the channels of its path."""
        weights = np.repeat(amounts, self.hops.shape[1])
        totals = np.bincount(self.hops[legs].ravel(), weights, self.channels + 1)
        return np.asarray(totals[:-1], np.float64)

    def covered_links(self, legs_on: Numbers | Floats) -> Flags:
        return (legs_on[: self.channels : 2] > 0) & (legs_on[1 : self.channels : 2] > 0)

    def add_nics(self, nics: Iterable[int]) -> None:
        self.sent_by |= {nic: set() for nic in nics if nic not in self.sent_by}

    def remove_nic(self, nic: int) -> None:
        for leg in sorted(self.sent_by.get(nic, ())):
            self.close(leg)
        self.sent_by.pop(nic, None)

    def weave(self) -> None:
        """Give each NIC its circuits. Those within a leaf tell a NIC's faults from an uplink's."""
        terrain, random = self.terrain, self.random
        terrain.set_nics(self.sent_by)
        on_leaf: dict[str, list[int]] = {}
        on_network: dict[int, list[int]] = {}
        for nic in sorted(self.sent_by):
            on_leaf.setdefault(terrain.nodes[nic], []).append(nic)
            on_network.setdefault(terrain.layout.networks.item(nic, 0), []).append(nic)
        for count in range(1, CIRCUITS_A_NIC + 1):
            for group in (on_leaf if count <= _NEAR_CIRCUITS else on_network).values():
                for nic in random.sample(group, len(group)):
                    if len(self.sent_by[nic]) < count:
                        self._open_to_one_of(nic, group)

    def _open_to_one_of(self, nic: int, group: list[int]) -> None:
        peers = {self.headers[leg].dst for leg in self.sent_by[nic]}
        for _ in range(_TRIES):
            drawn = self.random.choices(group, k=_PEERS_COMPARED)
            if fit := [peer for peer in drawn if self.terrain.are_peers(nic, peer)]:
                peer = min(fit, key=lambda each: (each in peers, len(self.sent_by[each])))
                if self.open(self.new_headers(nic, peer)) is not None:
                    return

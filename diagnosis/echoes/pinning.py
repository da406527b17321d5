"""Legs' paths where the controller can hold a connection to one."""

from collections import defaultdict

import numpy as np

from hocket.diagnosis.echoes.mesh import LEGS_A_CHANNEL, Mesh
from hocket.diagnosis.echoes.rounds import Flags, News, Orders
from hocket.topology.fabric import Path, reverse

_TOP_UPS_A_REVIEW = 500


class Pinning:
    """A circuit's legs mirror each other. A NIC that picks one of two ports cannot be pinned."""

    def __init__(self, mesh: Mesh) -> None:
        self.avoided: frozenset[int] = frozenset()
        self._mesh = mesh
        self._legs: defaultdict[tuple[int, int], set[int]] = defaultdict(set)
        self._awaited: set[int] = set()
        self._down: frozenset[int] = frozenset()
        self._is_one_port = mesh.terrain.layout.host_channel < mesh.channels

    def review(self, news: News, wanted: Flags, suspects: Flags, orders: Orders) -> None:
        mesh = self._mesh
        self._awaited.difference_update(leg for leg, _ in mesh.closed)
        if news.down != self._down:
            # A pin is dropped while any link of its path is out of use.
            touched = np.flatnonzero(mesh.on_links(news.down ^ self._down)).tolist()
            mesh.doubt(touched)
            self._awaited.update(touched)
            self._down = news.down
        if news.are_pins_installed and self._awaited:
            is_dead = mesh.on_links(news.down)
            for leg in self._awaited:
                if not is_dead[leg]:
                    mesh.set_path(leg, mesh.path(leg), news.now_s)
            self._awaited = set()
        changed = set()
        for leg, headers in mesh.closed:
            self._legs[headers[:2]].discard(leg)
            changed.add(headers[:2])
        for leg in mesh.opened[::2]:
            src, dst, _, _ = mesh.headers[leg]
            self._pin(leg, mesh.terrain.lightest_path(src, dst, mesh.legs_on, mesh.random))
        self._top_up(wanted)
        changed.update(mesh.headers[leg][:2] for leg in mesh.opened)
        for pair in changed:
            legs = sorted(self._legs[pair])
            orders.pins[pair] = [(mesh.headers[leg], mesh.path(leg)) for leg in legs]
            if not legs:
                del self._legs[pair]

    def _top_up(self, wanted: Flags) -> None:
        mesh = self._mesh
        short = np.flatnonzero(wanted & (mesh.legs_on[:-1] < LEGS_A_CHANNEL)).tolist()
        for channel in mesh.random.sample(short, min(len(short), _TOP_UPS_A_REVIEW)):
            for _ in range(LEGS_A_CHANNEL - mesh.legs_on.item(channel)):
                if found := mesh.terrain.path_over(channel, mesh.random):
                    src, dst, path = found
                    can_pin = self._is_one_port[src] and self._is_one_port[dst]
                    if can_pin and (leg := mesh.open(mesh.new_headers(src, dst))) is not None:
                        self._pin(leg, path)

    def _pin(self, leg: int, path: Path | None) -> None:
        mesh = self._mesh
        if path and self._is_one_port[mesh.src[leg]] and self._is_one_port[mesh.dst[leg]]:
            for each, way in ((leg, path), (leg ^ 1, tuple(map(reverse, reversed(path))))):
                mesh.set_path(each, way, 0.0)
                mesh.doubt([each])
                self._awaited.add(each)
                self._legs[mesh.headers[each][:2]].add(each)

"""Every switch's next hops towards every destination, and which of them a failure changes.

They are those of `Paths.next_channels`, found for many at once. A switch's next hops are kept as a
bit mask over its links to other switches, so switches that are wired alike share what follows.
"""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from hocket.controller.forwarding.openflow.layout import ForwardingLayout
from hocket.controller.forwarding.openflow.rules import Action, for_udp
from hocket.topology.paths import UNREACHABLE, Paths

_CELLS_AT_ONCE = 1 << 20
_MOST_REMEMBERED = 1 << 16

Indexes = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class NextHops:
    """The ports by which a switch may send towards a destination."""

    ports: tuple[int, ...]
    climbs: bool
    spread: Action
    spread_udp: Action


class _Exits:
    """Each switch's channels to other switches, as rows that are padded to one length."""

    def __init__(self, layout: ForwardingLayout, paths: Paths) -> None:
        fabric, self._layout = layout.fabric, layout
        self.names = paths.layout.switch_names[: len(fabric.switches)]
        self.number = {name: index for index, name in enumerate(self.names)}
        rows = [
            [out for out in fabric.outgoing[name] if fabric.channels[out].dst in self.number]
            for name in self.names
        ]
        self.mask_bytes = max(map(len, rows)) // 8 + 1
        self.channels = np.array([row + [-1] * (8 * self.mask_bytes - len(row)) for row in rows])
        self.exists = self.channels >= 0
        self.heads = np.where(self.exists, paths.layout.head[self.channels], 0)
        self.upward = np.isin(self.channels, list(layout.upward))
        wirings = [
            (fabric.heights[name], layout.ports(row), tuple(out in layout.upward for out in row))
            for name, row in zip(self.names, rows, strict=True)
        ]
        self._wirings = list(dict.fromkeys(wirings))
        kinds = {wiring: kind for kind, wiring in enumerate(self._wirings)}
        self._kind = [kinds[wiring] for wiring in wirings]
        self._known: dict[tuple[int, bytes], NextHops] = {}

    def next_hops(self, switch: int, mask: bytes) -> NextHops:
        name = self._kind[switch], mask
        if (known := self._known.get(name)) is None:
            if len(self._known) > _MOST_REMEMBERED:
                self._known.clear()
            height, all_ports, upward = self._wirings[self._kind[switch]]
            chosen = np.unpackbits(np.frombuffer(mask, np.uint8)).tolist()
            ports = tuple(compress(all_ports, chosen))
            spread = self._layout.spread(height, ports)
            climbs = next(compress(upward, chosen), False)
            known = self._known[name] = NextHops(ports, climbs, spread, for_udp(spread))
        return known


class NextHopTable:
    """The next hops with one set of links down. It never changes once it is made."""

    def __init__(
        self, layout: ForwardingLayout, detours: bool = False, down: frozenset[int] = frozenset()
    ) -> None:
        """With `detours`, a switch that has no path sends towards the nearest that have one."""
        fabric = layout.fabric
        self._layout, self._allows_detours = layout, detours
        self._paths = Paths(fabric.with_down(down))
        self._exits = exits = _Exits(layout, self._paths)
        ends = [sorted(exits.number[edge] for edge in each.edges) for each in layout.destinations]
        self._first_edge, self._last_edge = np.array([(each[0], each[-1]) for each in ends]).T
        network = np.array([fabric.network_of_switch[name] for name in exits.names])
        self._joined = (network[self._first_edge, None] == network) | (
            network[self._last_edge, None] == network
        )
        self._has_hosts = np.array([bool(each.prefixes) for each in layout.destinations])
        self._masks = np.zeros((len(exits.names), len(ends), exits.mask_bytes), np.uint8)
        self._measure()
        self._fill(np.arange(len(exits.names)), np.arange(len(ends)))
        self._finish()

    @property
    def down(self) -> frozenset[int]:
        return self._paths.fabric.down

    def with_down(self, down: frozenset[int]) -> tuple["NextHopTable", dict[str, list[int]]]:
        """Return the table for other links, and each switch's destinations that differ in it."""
        new, exits = copy(self), self._exits
        new._paths = Paths(self._layout.fabric.with_down(down), self._paths)
        new._masks = self._masks.copy()
        new._measure()
        # A switch's next hops follow from its own links, and from its neighbours' distances.
        moved = ((new._hops != self._hops) | (new._descent != self._descent)).any(axis=1)
        destinations = np.flatnonzero(moved | self._detoured | new._detoured)
        ends = self._layout.ends_of(down ^ self.down)
        switches = np.array([exits.number[end] for end in ends & exits.number.keys()], np.intp)
        new._fill(switches, np.arange(len(moved)))
        new._fill(np.arange(len(exits.names)), destinations)
        new._finish()

        differs = np.zeros(self._masks.shape[:2], np.bool_)
        differs[switches] = (new._masks[switches] != self._masks[switches]).any(axis=2)
        differs[:, destinations] = (
            new._masks[:, destinations] != self._masks[:, destinations]
        ).any(axis=2) | (new._detoured != self._detoured)[destinations]
        changed: dict[str, list[int]] = {}
        for cell in np.flatnonzero(differs).tolist():
            switch, destination = divmod(cell, len(moved))
            changed.setdefault(exits.names[switch], []).append(destination)
        return new, changed

    def next_hops(self, switch: str, destination: int) -> NextHops:
        number, size = self._exits.number[switch], self._exits.mask_bytes
        start = (number * len(self.detoured) + destination) * size
        return self._exits.next_hops(number, self._flat[start : start + size])

    def live_uplinks(self, switch: str) -> NextHops:
        number, size = self._exits.number[switch], self._exits.mask_bytes
        return self._exits.next_hops(number, self._uplinks[number * size : (number + 1) * size])

    def grouped(
        self, switch: str, destinations: Iterable[int], other: "NextHopTable"
    ) -> Iterator[tuple[NextHops, NextHops, list[int]]]:
        """Group destinations by the switch's next hops here and in `other`, and by any detour."""
        number, size = self._exits.number[switch], self._exits.mask_bytes
        first, mine, theirs = number * len(self.detoured) * size, self._flat, other._flat
        groups: dict[tuple[bytes, bytes, bool], list[int]] = {}
        for destination in destinations:
            start = first + destination * size
            end = start + size
            alike = mine[start:end], theirs[start:end], self.detoured[destination]
            groups.setdefault(alike, []).append(destination)
        for (here, there, _), members in groups.items():
            yield self._exits.next_hops(number, here), self._exits.next_hops(number, there), members

    def destinations_from(self, switch: str) -> Sequence[int]:
        """The destinations that have hosts, and are on the switch's network."""
        joined = self._joined[:, self._exits.number[switch]]
        destinations: list[int] = np.flatnonzero(joined & self._has_hosts).tolist()
        return destinations

    def switches_that_differ(self, destination: int, other: int) -> list[str]:
        """The switches with a way to `destination`, whose next hops to `other` are not the same."""
        masks = self._masks[:, destination]
        differs = (masks != self._masks[:, other]).any(axis=1) & masks.any(axis=1)
        return list(compress(self._exits.names, differs.tolist()))

    def cut_off(self) -> tuple[int, str, int] | None:
        """Count the pairs of an edge switch and a destination with no path, and name the first."""
        lacking = self._lacking_a_path() & self._has_hosts[:, None]
        if not lacking.any():
            return None
        destination, source = divmod(int(lacking.argmax()), lacking.shape[1])
        return int(lacking.sum()), self._exits.names[source], destination

    def _lacking_a_path(self) -> NDArray[np.bool_]:
        edges = self._paths.layout.edges
        return np.asarray((self._hops[:, :edges] >= UNREACHABLE) & self._joined[:, :edges])

    def _measure(self) -> None:
        """Find how far each switch is from the nearer edge switch of each destination."""
        tables, switches = self._paths.tables, len(self._exits.names)
        self._descent, self._hops = (
            np.minimum(each[self._first_edge, :switches], each[self._last_edge, :switches])
            for each in (tables.descent, tables.hops)
        )
        np.copyto(self._hops, self._descent, where=self._descent < UNREACHABLE)
        self._live = self._exits.exists & self._paths.is_up[self._exits.channels]
        self._detoured = np.asarray(self._lacking_a_path().any(axis=1)) & self._allows_detours

    def _fill(self, switches: Indexes, destinations: Indexes) -> None:
        heads, upward, live = (
            each[switches] for each in (self._exits.heads, self._exits.upward, self._live)
        )
        step = max(1, _CELLS_AT_ONCE // max(1, heads.size))
        for start in range(0, len(destinations), step):
            some = destinations[start : start + step]
            descent, hops = self._descent[some], self._hops[some]
            own = descent[:, switches, None]
            descends = own < UNREACHABLE
            ahead = np.where(descends, descent[:, heads], hops[:, heads])
            ahead[~live | (upward == descends) | (own == 0)] = UNREACHABLE
            chosen = (ahead == ahead.min(axis=2, keepdims=True)) & (ahead < UNREACHABLE)
            self._masks[switches[:, None], some] = np.packbits(chosen, axis=2).swapaxes(0, 1)

    def _finish(self) -> None:
        for destination in np.flatnonzero(self._detoured).tolist():
            self._add_detours(destination)
        self.detoured: list[bool] = self._detoured.tolist()
        self._flat = self._masks.tobytes()
        self._uplinks = np.packbits(self._live & self._exits.upward, axis=1).tobytes()

    def _add_detours(self, destination: int) -> None:
        masks, is_edge = self._masks[:, destination], self._descent[destination] == 0
        while True:
            has_way = np.asarray(masks.any(axis=1))
            onward = self._live & has_way[self._exits.heads] & ~(has_way | is_edge)[:, None]
            if not onward.any():
                return
            masks |= np.packbits(onward, axis=1)

"""Parallel cables that a way of forwarding cannot tell apart, and which the switches hash over."""

from typing import NamedTuple

import numpy as np

from hocket.routing.kernels import Channels, Floats, Ints
from hocket.routing.options import Way
from hocket.topology.paths import Layout, Paths


class Trunks(NamedTuple):
    """A trunk is the live cables that are steered as one.

    Channel c is in the trunk `channels[first[c]:first[c] + size[c]]`.
    """

    channels: Channels
    first: Ints
    size: Ints

    def pick(self, paths: Channels, draws: Floats) -> Channels:
        """These paths, with each hop on the cable of its trunk that a draw from [0, 1) picks."""
        picked = self.channels[self.first[paths] + (draws * self.size[paths]).astype(np.int64)]
        return np.where(paths >= 0, picked, np.int32(-1))

    def slowest(self, bytes_per_s: Floats) -> Floats:
        """The rate of the slowest cable in each channel's trunk."""
        least = np.full(len(self.first), np.inf)
        np.minimum.at(least, self.first, bytes_per_s)
        return least[self.first]


def trunks_of(paths: Paths, way: Way) -> Trunks | None:
    """None where each cable can be chosen."""
    key = _trunk_keys(paths.layout, way)
    if key is None:
        return None
    key = np.where(paths.is_up, key, -1 - np.arange(len(key)))
    channels = np.argsort(key, kind="stable").astype(np.int32)
    first, end = (np.searchsorted(key[channels], key, side) for side in ("left", "right"))
    return Trunks(channels, first, end - first) if (end - first > 1).any() else None


def whole_trunks(layout: Layout, way: Way, links: frozenset[int]) -> frozenset[int]:
    """The links that traffic must leave in order to keep off these.

    A switch can be told to hash over fewer cables, but a sender can only leave a whole trunk.
    """
    key = _trunk_keys(layout, way) if links and way == "hosts" else None
    if key is None:
        return links
    taken = np.isin(key, key[2 * np.array(list(links))])
    return frozenset((np.flatnonzero(taken) // 2).tolist())


def _trunk_keys(layout: Layout, way: Way) -> Ints | None:
    """A number for each channel, which those of one trunk share.

    A planned host route names a neighbour. A probe's answer names only a cable with addresses.
    """
    if way not in ("bgp", "hosts"):
        return None
    tail, head = layout.tail.astype(np.int64), layout.head.astype(np.int64)
    joins = (np.minimum(tail, head) >= 0) & (np.maximum(tail, head) < layout.real_switches)
    if way == "hosts":
        numbered = [bool(link.a_address and link.b_address) for link in layout.links]
        joins[: layout.real_channels] &= ~np.repeat(numbered, 2)
    nodes = len(layout.heights)
    return np.where(joins, tail * nodes + head, nodes**2 + np.arange(len(tail)))

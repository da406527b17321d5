"""Which of a group's nodes send to which under each of NCCL's algorithms, and how much."""

import numpy as np

from hocket.traffic.flows import Floats, Flows, Ints, first_of, spread


class Nodes:
    """The nodes of all groups, end to end, each group's in the order of their first ranks.

    A *node* is the ranks that one group has in one `place`, which is a server or an NVLink domain.
    Member i of the groups belongs to node `of_member[i]`.
    """

    def __init__(self, group: Ints, place: Ints) -> None:
        key = group * (place.max() + 1) + place
        _, first_member, which = np.unique(key, return_index=True, return_inverse=True)
        self.first_member, self.of_member = np.unique(first_member[which], return_inverse=True)
        self.group: Ints = group[self.first_member]
        self.ranks: Ints = np.bincount(self.of_member)
        self.per_group: Ints = np.bincount(self.group)
        self.peers: Ints = self.per_group[self.group]
        self.first_peer: Ints = first_of(self.per_group)[self.group]
        self.position: Ints = np.arange(len(self.group)) - self.first_peer

    def further(self, node: Ints, steps: Ints | int) -> Ints:
        """The nodes that lie this many steps further round their groups."""
        return self.first_peer[node] + (self.position[node] + steps) % self.peers[node]


def ring(nodes: Nodes, hop_bytes: Floats, closed: bool) -> Flows:
    """A ring visits all of a node's GPUs before the next node's."""
    src = np.flatnonzero(nodes.peers > 1 if closed else nodes.position < nodes.peers - 1)
    return Flows(src, nodes.further(src, 1), hop_bytes[src])


def double_tree(nodes: Nodes, size_bytes: float) -> Flows:
    """Two binary trees of nodes, each of which reduces half the bytes up and sends them down."""
    n, own = nodes.peers, nodes.position
    odd = n % 2 == 1
    # The second tree is the first one shifted by a node, or mirrored where their number is even.
    moved = np.where(odd, (own - 1) % n, n - 1 - own)
    above = _parent(moved, n)
    parent = np.concatenate((_parent(own, n), np.where(odd, (above + 1) % n, n - 1 - above)))
    has_parent = np.flatnonzero(np.concatenate((own, moved)) > 0)
    children = has_parent % len(own)
    parents = nodes.first_peer[children] + parent[has_parent]
    src, dst = np.concatenate((children, parents)), np.concatenate((parents, children))
    return Flows(src, dst, np.full(len(src), size_bytes / 2))


def _parent(position: Ints, count: Ints) -> Ints:
    """In a binary tree numbered from left to right, a node's lowest set bit is its height."""
    height = position & -position
    full = (position - height) | (2 * height)
    return np.where(full < count, full, position - height)


def binomial_trees(nodes: Nodes, size_bytes: float, gathers: bool) -> Flows:
    """PAT: a node sends to those at each power of two, and half of its bytes to the nearest.

    An all-gather sends backwards round the group, and a reduce-scatter forwards.
    """
    src, power = spread(np.ceil(np.log2(nodes.peers)).astype(np.int64))
    n, distance = nodes.peers[src], 1 << power
    # A shard makes its last hop over the lowest set bit of the distance to its owner.
    shards = (n - 1 + distance) // (2 * distance)
    dst = nodes.further(src, -distance if gathers else distance)
    return Flows(src, dst, size_bytes * shards / n)

"""The flows between NICs that NCCL makes of a collective.

The rules are those of `src/graph` in NCCL's source, for servers whose GPUs are fully connected.
As there, a *node* is the ranks that one group has on one server.
"""

from itertools import chain

import numpy as np

from hocket.traffic.flows import (
    RING_KINDS,
    Floats,
    Flows,
    Ints,
    Members,
    bytes_per_hop,
    concatenated,
    first_of,
    flows_of,
    members_of,
    spread,
)
from hocket.traffic.profile import Collective, Profile
from hocket.traffic.rank_map import NicFlows, RankMap


def nccl_flows(phase: Collective, profile: Profile, ranks: RankMap) -> NicFlows:
    if phase.kind == "send":
        return _point_to_point(flows_of(phase, profile), ranks, profile.keeps_to_rails)
    members = members_of(phase, profile.ranks)
    if phase.nics:
        return _logged_rings(phase, members, ranks)
    nodes = _Nodes(members, ranks)
    n, local = members.group_size[nodes.group], nodes.ranks
    if phase.kind == "all_to_all":
        flows = _all_to_all(phase.size_bytes / n, nodes, profile.keeps_to_rails)
        inside = phase.size_bytes * (local - 1) / (local if profile.keeps_to_rails else n)
    elif phase.algorithm == "tree":
        flows = _double_tree(phase.size_bytes, nodes)
        inside = 2 * phase.size_bytes * (local - 1) / local
    else:
        size_bytes = bytes_per_hop(phase, n)
        flows = _rings(size_bytes, nodes, closed=phase.kind in RING_KINDS)
        # Each GPU is the last of its node on some channels, and sends to the network on those.
        inside = size_bytes * np.where(local == n, 1, (local - 1) / local)
    inside_s = ranks.seconds_inside(members.rank, inside[nodes.of_member])
    return NicFlows(flows.where(flows.size_bytes > 0), inside_s)


class _Nodes:
    """The nodes of all groups, end to end, each group's in the order of their first ranks.

    A node may use the NICs of its own ranks only, since a communicator sees no other GPUs.
    """

    def __init__(self, members: Members, ranks: RankMap) -> None:
        server = ranks.server[members.rank]
        key = members.group * len(ranks.nics) + server
        _, first_member, which = np.unique(key, return_index=True, return_inverse=True)
        first_member, self.of_member = np.unique(first_member[which], return_inverse=True)
        self.group: Ints = members.group[first_member]
        self.ranks: Ints = np.bincount(self.of_member)
        per_group = np.bincount(self.group)
        self.peers: Ints = per_group[self.group]
        self.first_peer: Ints = first_of(per_group)[self.group]
        self.position: Ints = np.arange(len(self.group)) - self.first_peer

        self.nics: Ints = ranks.nics[server[first_member]]
        self.ranks_on_rail: Floats = np.zeros(self.nics.shape)
        member, rail, share = ranks.own_rails(members.rank)
        np.add.at(self.ranks_on_rail, (self.of_member[member], rail), share)
        self.rails: Ints = np.argsort(self.ranks_on_rail == 0, axis=1, kind="stable")
        self.rail_count: Ints = np.count_nonzero(self.ranks_on_rail, axis=1)

    def over_channels(self, src: Ints, dst: Ints, size_bytes: Floats) -> Flows:
        """Share the bytes between nodes over channels, each of which keeps to one NIC a node."""
        # All nodes run as many channels as the one with the fewest NICs can.
        fewest = np.minimum.reduceat(self.rail_count, np.unique(self.first_peer))
        channels = fewest[self.group[src]]
        hop, channel = spread(channels)
        ends = (self.nics[node, self.rails[node, channel]] for node in (src[hop], dst[hop]))
        return Flows(next(ends), next(ends), (size_bytes / channels)[hop])


def _rings(size_bytes: Floats, nodes: _Nodes, closed: bool) -> Flows:
    """A ring for each channel, which visits all of a node's GPUs before the next node's."""
    src = np.flatnonzero(nodes.peers > 1 if closed else nodes.position < nodes.peers - 1)
    following = nodes.first_peer + (nodes.position + 1) % nodes.peers
    return nodes.over_channels(src, following[src], size_bytes[src])


def _double_tree(size_bytes: float, nodes: _Nodes) -> Flows:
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
    return nodes.over_channels(src, dst, np.full(len(src), size_bytes / 2))


def _parent(position: Ints, count: Ints) -> Ints:
    """In a binary tree numbered from left to right, a node's lowest set bit is its height."""
    height = position & -position
    full = (position - height) | (2 * height)
    return np.where(full < count, full, position - height)


def _all_to_all(pair_bytes: Floats, nodes: _Nodes, pxn: bool) -> Flows:
    """With PXN, all that a node has for a remote NIC leaves by its own NIC on the same rail."""
    src, offset = spread(nodes.peers - 1)
    dst = nodes.first_peer[src] + (nodes.position[src] + 1 + offset) % nodes.peers[src]
    pair, nth = spread(nodes.rail_count[dst])
    src, dst = src[pair], dst[pair]
    rail = nodes.rails[dst, nth]
    receiver, per_sender = nodes.nics[dst, rail], pair_bytes[src] * nodes.ranks_on_rail[dst, rail]
    relayed = (nodes.ranks_on_rail[src, rail] > 0) & pxn
    gathered = Flows(nodes.nics[src, rail], receiver, per_sender * nodes.ranks[src]).where(relayed)

    pair, nth = spread(nodes.rail_count[src] * ~relayed)
    src, rail = src[pair], nodes.rails[src[pair], nth]
    sizes = per_sender[pair] * nodes.ranks_on_rail[src, rail]
    return concatenated((gathered, Flows(nodes.nics[src, rail], receiver[pair], sizes)))


def _point_to_point(flows: Flows, ranks: RankMap, pxn: bool) -> NicFlows:
    """With PXN, a sender goes through the job's GPU that has a NIC on the receiver's rail."""
    apart = ranks.server[flows.src] != ranks.server[flows.dst]
    local, remote = flows.where(~apart), flows.where(apart)
    flow, rail, share = ranks.own_rails(remote.dst)
    src, sizes = remote.src[flow], remote.size_bytes[flow] * share
    has_rail = np.zeros(ranks.nics.shape, np.bool_)
    owner, owned, _ = ranks.own_rails(np.arange(len(ranks.server)))
    has_rail[ranks.server[owner], owned] = True
    is_own = (ranks.rails[src] == rail[:, None]).any(axis=1)
    relayed = has_rail[ranks.server[src], rail] & ~is_own & pxn
    sender = ranks.nics[ranks.server[src], np.where(is_own | relayed, rail, ranks.rails[src, 0])]
    inside_s = ranks.seconds_inside(
        np.concatenate((local.src, src[relayed])),
        np.concatenate((local.size_bytes, sizes[relayed])),
    )
    receiver = ranks.nics[ranks.server[remote.dst[flow]], rail]
    return NicFlows(Flows(sender, receiver, sizes), inside_s)


def _logged_rings(phase: Collective, members: Members, ranks: RankMap) -> NicFlows:
    """Each group is one channel's ring, whose hops take the NICs that NCCL logged."""
    rank, group, group_size = members
    src = ranks.server[rank]
    dst = src[members.along_ring(1)]
    logged = np.array(list(chain.from_iterable(phase.nics or ())), np.int64)
    rails = (ranks.nics >= 0).sum(axis=1)
    flows = Flows(
        ranks.nics[src, logged[:, 0] % rails[src]],
        ranks.nics[dst, logged[:, 1] % rails[dst]],
        bytes_per_hop(phase, group_size[group]),
    )
    inside_s = ranks.seconds_inside(rank[src == dst], flows.size_bytes[src == dst])
    return NicFlows(flows.where((src != dst) & (flows.size_bytes > 0)), inside_s)

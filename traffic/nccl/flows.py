"""The flows between NICs that NCCL makes of a collective."""

from collections import defaultdict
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
from hocket.traffic.nccl.channels import (
    HOPPER,
    Communicator,
    Generation,
    generation_of,
    rings_fill_nvlink,
)
from hocket.traffic.nccl.peers import Nodes, binomial_trees, double_tree, ring
from hocket.traffic.nccl.point_to_point import all_to_all, sends
from hocket.traffic.nccl.tuning import choose_algorithm
from hocket.traffic.profile import Algorithm, Collective, Profile
from hocket.traffic.rank_map import NicFlows, RankMap


def nccl_flows(phase: Collective, profile: Profile, ranks: RankMap) -> NicFlows:
    members = members_of(phase, profile.ranks)
    if phase.kind == "send":
        flows, inside_s = sends(flows_of(phase, profile), ranks, profile.keeps_to_rails)
    elif phase.kind == "all_to_all":
        flows, inside_s = all_to_all(phase.size_bytes, members, ranks, profile.keeps_to_rails)
    elif phase.nics:
        flows, inside_s = _over_logged_nics(phase, profile, members, ranks)
    else:
        flows, inside_s = _over_own_nics(phase, profile, members, ranks)
    return NicFlows(flows.where(flows.size_bytes > 0), inside_s)


class _Channels:
    """The NICs of each node's own ranks, in rail order. A channel keeps to one of them."""

    def __init__(self, members: Members, place: Ints, ranks: RankMap) -> None:
        self.nodes = nodes = Nodes(members.group, place)
        member, rail, _ = ranks.own_rails(members.rank)
        slot = ranks.server[members.rank[member]] * ranks.nics.shape[1] + rail
        keys = np.unique(nodes.of_member[member] * ranks.nics.size + slot)
        owned = np.bincount(keys // ranks.nics.size)
        self._nics, self._first = ranks.nics.ravel()[keys % ranks.nics.size], first_of(owned)
        # All nodes run as many channels as the one with the fewest NICs can.
        self.per_group: Ints = np.minimum.reduceat(owned, first_of(nodes.per_group))

    def carry(self, hops: Flows, rotated: bool = False, alternating: bool = False) -> Flows:
        """Share the bytes between nodes over the channels.

        A `rotated` ring leaves each node by the NIC after the one by which it came. `alternating`
        rings swap NICs in pairs at each node, so only the last hop of an odd number crosses rails.
        """
        nodes = self.nodes
        channels = self.per_group[nodes.group[hops.src]]
        hop, entering = spread(channels)
        src, dst, count, leaving = hops.src[hop], hops.dst[hop], channels[hop], entering
        if rotated:
            leaving = (entering + 1) % count
        elif alternating:
            closes = (nodes.position[dst] == 0) & (nodes.peers[dst] % 2 == 1)
            leaving = entering ^ (closes & (count % 2 == 0))
        ends = self._nics[self._first[src] + leaving], self._nics[self._first[dst] + entering]
        return Flows(*ends, hops.size_bytes[hop] / count)


def _over_own_nics(
    phase: Collective, profile: Profile, members: Members, ranks: RankMap
) -> NicFlows:
    """Groups of different shapes may choose different algorithms."""
    channels = _Channels(members, ranks.domain[members.rank], ranks)
    columns = channels.nodes.per_group, members.group_size, channels.per_group
    by_shape: defaultdict[tuple[int, ...], list[int]] = defaultdict(list)
    for group, shape in enumerate(zip(*(column.tolist() for column in columns), strict=True)):
        by_shape[shape].append(group)
    parts, inside_bytes = [], np.zeros(len(members.rank))
    for shape, groups in by_shape.items():
        is_alike = np.isin(members.group, groups) if len(by_shape) > 1 else slice(None)
        alike = members
        if len(by_shape) > 1:
            number = np.searchsorted(groups, members.group[is_alike])
            alike = Members(members.rank[is_alike], number, members.group_size[groups])
            channels = _Channels(alike, ranks.domain[alike.rank], ranks)
        communicator = _communicator(shape, profile, ranks)
        algorithm = _algorithm(phase, communicator, profile, ranks)
        parts.append(_alike_groups(phase, algorithm, communicator, profile, alike, channels, ranks))
        inside_bytes[is_alike] = _bytes_inside(phase, algorithm, alike, channels.nodes)
    return NicFlows(concatenated(parts), ranks.seconds_inside(members.rank, inside_bytes))


def _alike_groups(
    phase: Collective,
    algorithm: Algorithm,
    communicator: Communicator,
    profile: Profile,
    members: Members,
    channels: _Channels,
    ranks: RankMap,
) -> Flows:
    if algorithm == "pat" and communicator.ranks > communicator.nodes:
        # PAT knows no nodes, so where it is forced, each rank sends by itself.
        channels, domain = _Channels(members, members.rank, ranks), ranks.domain[members.rank]
        hops = _hops(phase, algorithm, members, channels.nodes)
        return channels.carry(hops.where(domain[hops.src] != domain[hops.dst]))
    hops = _hops(phase, algorithm, members, channels.nodes)
    cross_nic = profile.nccl.number("NCCL_CROSS_NIC")
    has_nic_each = communicator.ranks == communicator.nodes * communicator.nics
    if algorithm != "ring" or not cross_nic or not has_nic_each or communicator.nics == 1:
        return channels.carry(hops)
    is_known = _known(profile, ranks) is not None
    cannot_return = not profile.uses_pxn or (is_known and rings_fill_nvlink(communicator))
    # A site whose rails no switch joins has to set NCCL_CROSS_NIC=0, whether or not it says so.
    return channels.carry(hops, cross_nic == 1, cannot_return and ranks.joins_rails)


def _communicator(shape: tuple[int, ...], profile: Profile, ranks: RankMap) -> Communicator:
    nodes, size, nics = shape
    return Communicator(nodes, size, nics, ranks.nic_bytes_per_s, _known(profile, ranks) or HOPPER)


def _known(profile: Profile, ranks: RankMap) -> Generation | None:
    return generation_of(profile.nccl.compute_capability, ranks.gpu_type)


def _algorithm(
    phase: Collective, communicator: Communicator, profile: Profile, ranks: RankMap
) -> Algorithm:
    if phase.algorithm:
        return phase.algorithm
    call_bytes = phase.call_bytes or phase.size_bytes
    chosen = choose_algorithm(phase.kind, call_bytes, communicator, profile.nccl)
    # Between two nodes a tree has a ring's pairs and fewer bytes, a gain that depends on the GPUs.
    is_guess = chosen != "ring" and communicator.nodes == 2 and not _known(profile, ranks)
    return (
        "ring" if is_guess and "ring" in profile.nccl.enabled("NCCL_ALGO", phase.kind) else chosen
    )


def _hops(phase: Collective, algorithm: Algorithm, members: Members, nodes: Nodes) -> Flows:
    if algorithm == "ring":
        hop_bytes = bytes_per_hop(phase, members.group_size[nodes.group])
        return ring(nodes, hop_bytes, closed=phase.kind in RING_KINDS)
    if algorithm == "pat":
        return binomial_trees(nodes, phase.size_bytes, gathers=phase.kind == "all_gather")
    return double_tree(nodes, phase.size_bytes)


def _bytes_inside(
    phase: Collective, algorithm: Algorithm, members: Members, nodes: Nodes
) -> Floats:
    """What each member sends to the other GPUs of its node."""
    n, local = members.group_size[members.group], nodes.ranks[nodes.of_member]
    if algorithm == "nvls_tree":  # The NVSwitch adds up what each GPU sends it once.
        return phase.size_bytes * np.where(local > 1, 1.0, 0.0)
    if algorithm == "tree":
        return 2 * phase.size_bytes * (local - 1) / local
    # Each GPU is the last of its node on some channels, and sends to the network on those.
    return bytes_per_hop(phase, n) * np.where(local == n, 1, (local - 1) / local)


def _over_logged_nics(
    phase: Collective, profile: Profile, members: Members, ranks: RankMap
) -> NicFlows:
    """Each group is one channel. It stays a ring unless the phase gives the size of a call."""
    src = members.rank
    dst = src[members.along_ring(1)]
    apart = ranks.domain[src] != ranks.domain[dst]
    logged = np.array(list(chain.from_iterable(phase.nics or ())), np.int64)[apart]
    sender, receiver = _logged_nics(np.stack((src[apart], dst[apart])), logged.T, ranks)
    nodes = Nodes(members.group, ranks.domain[src])
    algorithm = phase.algorithm or "ring"
    if phase.call_bytes and nodes.per_group.min() > 1:
        nics = max(1, len(np.unique(receiver)) // nodes.per_group[0])
        shape = int(nodes.per_group[0]), int(members.group_size[0]), int(nics)
        algorithm = _algorithm(phase, _communicator(shape, profile, ranks), profile, ranks)
    if algorithm == "ring":
        hop_bytes = bytes_per_hop(phase, members.group_size[members.group])
        inside_s = ranks.seconds_inside(src[~apart], hop_bytes[~apart])
        return NicFlows(Flows(sender, receiver, hop_bytes[apart]), inside_s)
    # A channel's trees take the NIC by which its ring enters each node.
    nic = np.zeros(len(nodes.group), np.int64)
    nic[nodes.of_member[members.along_ring(1)[apart]]] = receiver
    hops = _hops(phase, algorithm, members, nodes)
    inside_s = ranks.seconds_inside(src, _bytes_inside(phase, algorithm, members, nodes))
    return NicFlows(Flows(nic[hops.src], nic[hops.dst], hops.size_bytes), inside_s)


def _logged_nics(rank: Ints, number: Ints, ranks: RankMap) -> Ints:
    """The NICs that these ranks' servers have at these numbers.

    Numbers past a server's last NIC show that NCCL also counted devices on other networks. Those
    that it used then stand, in order, for the NICs of the job's ranks there.
    """
    server, rail = ranks.server[rank], number.copy()
    for each in np.unique(server[number >= (ranks.nics >= 0).sum(axis=1)[server]]):
        own = np.unique(ranks.own_rails(np.flatnonzero(ranks.server == each))[1])
        nth = np.unique(number[server == each], return_inverse=True)[1]
        rail[server == each] = own[nth % len(own)]
    return ranks.nics[server, rail]

"""The flows of NCCL's sends and all-to-alls, which use no ring or tree.

Where the job `keeps_to_rails`, bytes leave by the sending server's NIC on the receiver's rail.
"""

import numpy as np

from hocket.traffic.flows import Flows, Members, concatenated, spread
from hocket.traffic.nccl.peers import Nodes
from hocket.traffic.rank_map import NicFlows, RankMap


def all_to_all(size_bytes: float, members: Members, ranks: RankMap, on_rails: bool) -> NicFlows:
    """A server may use the NICs of the group's ranks only, since NCCL sees no other GPUs."""
    nodes = Nodes(members.group, ranks.server[members.rank])
    first_rank, n = members.rank[nodes.first_member], members.group_size[nodes.group]
    nics, domain = ranks.nics[ranks.server[first_rank]], ranks.domain[first_rank]
    ranks_on_rail = np.zeros(nics.shape)
    member, rail, share = ranks.own_rails(members.rank)
    np.add.at(ranks_on_rail, (nodes.of_member[member], rail), share)
    rails = np.argsort(ranks_on_rail == 0, axis=1, kind="stable")
    rail_count = np.count_nonzero(ranks_on_rail, axis=1)

    src, offset = spread(nodes.peers - 1)
    dst = nodes.further(src, 1 + offset)
    apart = domain[src] != domain[dst]
    near = np.bincount(src[~apart], nodes.ranks[dst[~apart]], len(n))
    others = (nodes.ranks - 1) * ((n - near) / nodes.ranks if on_rails else 1)
    inside_bytes = (size_bytes * (others + near) / n)[nodes.of_member]

    pair, nth = spread(rail_count[dst] * apart)
    src, dst = src[pair], dst[pair]
    rail = rails[dst, nth]
    receiver, per_sender = nics[dst, rail], size_bytes / n[src] * ranks_on_rail[dst, rail]
    relayed = (ranks_on_rail[src, rail] > 0) & on_rails
    gathered = Flows(nics[src, rail], receiver, per_sender * nodes.ranks[src]).where(relayed)

    pair, nth = spread(rail_count[src] * ~relayed)
    src, rail = src[pair], rails[src[pair], nth]
    direct = Flows(nics[src, rail], receiver[pair], per_sender[pair] * ranks_on_rail[src, rail])
    inside_s = ranks.seconds_inside(members.rank, inside_bytes)
    return NicFlows(concatenated((gathered, direct)), inside_s)


def sends(flows: Flows, ranks: RankMap, on_rails: bool) -> NicFlows:
    """A sender may go through any of the job's GPUs in its server."""
    apart = ranks.domain[flows.src] != ranks.domain[flows.dst]
    local, remote = flows.where(~apart), flows.where(apart)
    flow, rail, share = ranks.own_rails(remote.dst)
    src, sizes = remote.src[flow], remote.size_bytes[flow] * share
    has_rail = np.zeros(ranks.nics.shape, np.bool_)
    owner, owned, _ = ranks.own_rails(np.arange(len(ranks.server)))
    has_rail[ranks.server[owner], owned] = True
    is_own = (ranks.rails[src] == rail[:, None]).any(axis=1)
    relayed = has_rail[ranks.server[src], rail] & ~is_own & on_rails
    sender = ranks.nics[ranks.server[src], np.where(is_own | relayed, rail, ranks.rails[src, 0])]
    inside_s = ranks.seconds_inside(
        np.concatenate((local.src, src[relayed])),
        np.concatenate((local.size_bytes, sizes[relayed])),
    )
    receiver = ranks.nics[ranks.server[remote.dst[flow]], rail]
    return NicFlows(Flows(sender, receiver, sizes), inside_s)

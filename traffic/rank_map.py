"""Where a job's ranks sit, in the terms that decide which NICs their traffic takes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hocket.traffic.flows import Floats, Flows, Ints, spread


@dataclass(frozen=True, eq=False)
class RankMap:
    """Rank r is a GPU of `server[r]`, and its own NICs are on the rails `rails[r]`.

    `nics[s, i]` is the caller's number for the NIC of server s on rail i. Both tables are padded
    with -1. A GPU's interconnect is infinitely fast where its rate is not known. Ranks of one
    `domain` reach each other without the fabric. `joins_rails` says whether the fabric leads from
    one rail to another. The NICs' rate and the GPUs' type are those of the first rank's server.
    """

    server: Ints
    rails: Ints
    nics: Ints
    interconnect_bytes_per_s: Floats
    domain: Ints
    nic_bytes_per_s: float
    gpu_type: str | None
    joins_rails: bool

    def own_rails(self, ranks: Ints) -> tuple[Ints, Ints, Floats]:
        """For each own NIC of each of `ranks`: the index in `ranks`, the rail, and its share."""
        counts = (self.rails >= 0).sum(axis=1)[ranks]
        index, nth = spread(counts)
        return index, self.rails[ranks[index], nth], 1 / counts[index]

    def seconds_inside(self, ranks: Ints, size_bytes: Floats) -> float:
        """How long the busiest GPU takes, where `ranks[i]` sends `size_bytes[i]` in its server."""
        sent = np.bincount(ranks, size_bytes, len(self.server))
        return float((sent / self.interconnect_bytes_per_s).max(initial=0))


class NicFlows(NamedTuple):
    """A phase's flows between the NICs of different servers, and its time inside servers."""

    flows: Flows
    inside_s: float = 0.0


def by_nearest_nics(flows: Flows, ranks: RankMap) -> NicFlows:
    """Flows between ranks, each from the sender's first NIC to the receiver's."""
    nic = ranks.nics[ranks.server, ranks.rails[:, 0]]
    apart = ranks.domain[flows.src] != ranks.domain[flows.dst]
    src, dst, size_bytes = flows.where(apart)
    inside_s = ranks.seconds_inside(flows.src[~apart], flows.size_bytes[~apart])
    return NicFlows(Flows(nic[src], nic[dst], size_bytes), inside_s)

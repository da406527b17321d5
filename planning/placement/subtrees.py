"""The racks and pods of any fabric, found from its wiring."""

from functools import lru_cache

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from hocket.routing.kernels import Floats, Ints
from hocket.routing.problem import JobModel
from hocket.topology.fabric import Fabric
from hocket.topology.paths import Layout, Paths

_MOST_LEVELS = 4


class Subtrees:
    """At each level from the edge up, the parts that hold together without the switches above.

    Parts are numbered through all levels. Host h is in part `of_host[level, h]`, which has
    `uplink_bytes_per_s[part]` to the rest, each way. `of_server` is alike, except that it joins
    the rails of a server into one part, and that its first level is the servers themselves.
    `network` is the part that a host is in with all the live links.

    `domain` is each host's NVLink domain, and `domain_gpus` its size. Where one spans servers, the
    domains are the second level of `of_server`, and the levels above hold them whole.
    """

    def __init__(self, paths: Paths) -> None:
        self.paths = paths
        self.layout = layout = paths.layout
        inner = np.flatnonzero(paths.is_up & (layout.tail >= 0) & (layout.head >= 0))
        tail, head = layout.tail[inner], layout.head[inner]
        top = np.maximum(layout.heights[tail], layout.heights[head])
        edge = layout.head[layout.host_channel]
        self.domain, self.domain_gpus = _domains(layout)
        is_guest = layout.server != layout.server[self.domain]
        self.is_in_domain = np.isin(self.domain, self.domain[is_guest])
        """Whether each host's server shares its domain with another."""
        self.has_domains = bool(is_guest.any())
        of_host: list[Ints] = []
        of_server, uplinks = [layout.server, *[self.domain] * self.has_domains], [np.zeros(0)]
        for ceiling in _ceilings(layout):
            low = top <= ceiling
            part = _components(len(layout.heights), tail[low], head[low])
            rails = _components(len(part), part[edge], part[edge[self.domain]])
            of_server.append(rails[part[edge]])
            parts, own = np.unique(part[edge], return_inverse=True)
            if len(parts) > 1 or not of_host:
                of_host.append(own + sum(map(len, uplinks)))
                rates = layout.bytes_per_s[inner[~low]]
                uplinks.append(np.bincount(part[tail[~low]], rates, len(part))[parts])
        self.network: Ints = part[edge]
        self.of_host: Ints = np.array(of_host, np.int64)
        self.of_server: Ints = np.array(of_server, np.int64)
        self.uplink_bytes_per_s: Floats = np.concatenate(uplinks)

    def reach_of(self, model: JobModel) -> list[int]:
        """The racks and pods whose uplinks a job uses, and its hosts as negative numbers.

        Two jobs can meet on a link only if they have one of these in common.
        """
        src, dst, layout = model.demand.src, model.demand.dst, self.layout
        edge = layout.head[layout.host_channel]
        leaving, arriving = self.of_host[:, src], self.of_host[:, dst]
        crosses = leaving != arriving
        crosses[0] |= edge[src] != edge[dst]
        # Where edge switches are wired to each other, a flow may pass through any rack.
        if crosses.any() and (np.isin(layout.tail, edge) & np.isin(layout.head, edge)).any():
            leaving = np.zeros_like(leaving)
        reach = np.concatenate((leaving[crosses], arriving[crosses], -1 - src, -1 - dst))
        return list(np.unique(reach).tolist())


@lru_cache(maxsize=1)
def subtrees_of(fabric: Fabric) -> Subtrees:
    """Those of the last fabric are kept, since one placement follows another."""
    return Subtrees(Paths(fabric))


def _domains(layout: Layout) -> tuple[Ints, Ints]:
    """For each back-end NIC, its domain's first NIC and GPUs. Any other host stands alone."""
    first, gpus = np.arange(len(layout.host_names)), np.ones(len(layout.host_names), np.int64)
    first_of: dict[str, int] = {}
    for server in layout.servers.values():
        hosts = [layout.host_number[nic] for nic in server.nics]
        first[hosts] = first_of.setdefault(server.nvlink_domain, hosts[0])
        gpus[hosts] = server.nvlink_gpus or server.gpus
    return first, gpus


def _ceilings(layout: Layout) -> list[int]:
    """A ring of switches has as many heights as switches; the lowest few and the top will do."""
    heights = np.unique(layout.heights[: layout.real_switches]).tolist()
    return [*heights[:-1][:_MOST_LEVELS], heights[-1]]


def _components(nodes: int, a: np.ndarray, b: np.ndarray) -> Ints:
    graph = coo_array((np.ones(len(a)), (a, b)), shape=(nodes, nodes))
    return np.asarray(connected_components(graph, directed=False)[1], np.int64)

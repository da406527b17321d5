"""A placed job's phases as flows between hosts."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from hocket.routing.correction import Correction
from hocket.routing.plan import Flow
from hocket.topology.fabric import Fabric
from hocket.topology.paths import Layout, layout_of
from hocket.traffic.flows import Flows, Ints, flows_of, times_per_iteration
from hocket.traffic.job import Job
from hocket.traffic.nccl.flows import nccl_flows
from hocket.traffic.profile import Checkpoint, Collective, Transfer
from hocket.traffic.rank_map import NicFlows, RankMap, by_nearest_nics


def job_flows(fabric: Fabric, job: Job) -> dict[Flow, float]:
    """The bytes that each flow sends in a mean iteration. Traffic within a server is no flow."""
    traffic = JobTraffic(layout_of(fabric), job)
    sent: defaultdict[Flow, float] = defaultdict(float)
    for phase, times in times_per_iteration(job.profile.phases).items():
        if isinstance(phase, Transfer):
            for (src, dst), size_bytes in traffic.by_name(phase).items():
                sent[Flow(job.name, src, dst)] += size_bytes * times
    return dict(sent)


class JobTraffic:
    """What each phase of a placed job sends. The router, the simulator and the lab all ask here."""

    def __init__(self, layout: Layout, job: Job) -> None:
        self._layout = layout
        self._job = job
        self._ranks = _rank_map(layout, job.hosts)
        if job.profile.backend == "gloo":  # It runs on the CPU, off the GPUs' interconnect.
            unlimited = np.full(len(job.hosts), np.inf)
            self._ranks = replace(
                self._ranks, interconnect_bytes_per_s=unlimited, domain=self._ranks.server
            )
        self._correction = Correction(layout, job, self._derived) if job.observed else None

    def of(self, phase: Transfer) -> NicFlows:
        """Between the layout's host numbers, with each pair once and in order."""
        flows, inside_s = self._derived(phase)
        return NicFlows(self._correction.of(phase, flows) if self._correction else flows, inside_s)

    def _derived(self, phase: Transfer) -> NicFlows:
        profile, hosts = self._job.profile, len(self._layout.host_names)
        if isinstance(phase, Checkpoint):
            flows, inside_s = self._to_storage(phase), 0.0
        elif isinstance(phase, Collective) and profile.backend == "nccl":
            flows, inside_s = nccl_flows(phase, profile, self._ranks)
        else:
            flows, inside_s = by_nearest_nics(flows_of(phase, profile), self._ranks)
        keys, which = np.unique(flows.src * hosts + flows.dst, return_inverse=True)
        sizes = np.bincount(which, flows.size_bytes).astype(np.float64)
        return NicFlows(Flows(keys // hosts, keys % hosts, sizes), inside_s)

    def by_name(self, phase: Transfer) -> dict[tuple[str, str], float]:
        names = self._layout.host_names
        columns = (column.tolist() for column in self.of(phase).flows)
        return {(names[src], names[dst]): size for src, dst, size in zip(*columns, strict=True)}

    def _to_storage(self, phase: Checkpoint) -> Flows:
        """Ranks take the storage hosts in turn, each by a NIC of its server that reaches one."""
        layout, pairs = self._layout, []
        named = set(phase.storage)
        targets = [host for host in layout.hosts.values() if {host.name, host.server} & named]
        targets = targets if named else [layout.hosts[name] for name in layout.storage]
        for rank, host in enumerate(self._job.hosts if targets and phase.size_bytes else ()):
            target = targets[rank % len(targets)]
            if target.server != layout.hosts[host].server:
                pairs.append((_nic_towards(layout, host, target.name, rank), target.name))
        numbers = np.array([layout.host_number[end] for pair in pairs for end in pair], np.int64)
        shard_bytes = np.full(len(pairs), phase.size_bytes / len(self._job.hosts))
        return Flows(numbers[::2], numbers[1::2], shard_bytes)


def _nic_towards(layout: Layout, host: str, target: str, rank: int) -> str:
    """The rank's own NIC, unless only others of its server are on the target's network."""
    server = layout.servers.get(layout.hosts[host].server)
    nics = (*server.other_nics, *server.nics) if server else ()
    numbers = np.array([layout.host_number[nic] for nic in (target, *nics)])
    able = list(compress(nics, layout.reaches(numbers[1:], numbers[:1])))
    return host if host in able or not able else able[rank % len(able)]


def _rank_map(layout: Layout, hosts: Sequence[str]) -> RankMap:
    listed: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for host in hosts:
        listed[layout.hosts[host].server][host] = None
    nics_by_server, domain_of, rate_of, server_of, rails_of = [], [], [], {}, {}
    domains: dict[str, int] = {}
    for number, (name, used) in enumerate(listed.items()):
        server = layout.servers.get(name)
        nics = list(dict.fromkeys((*(server.nics if server else ()), *used)))
        nics_by_server.append([layout.host_number[nic] for nic in nics])
        domain_of.append(domains.setdefault(server.nvlink_domain if server else name, number))
        rate_of.append((server.interconnect_bps if server else None) or np.inf)
        gpus = map(server.nics_of, range(server.gpus)) if server and len(nics) > len(used) else ()
        further = {own[0]: [nic for nic in own[1:] if nic not in used] for own in gpus}
        for host in used:
            server_of[host] = number
            rails_of[host] = [nics.index(nic) for nic in (host, *further.get(host, ()))]
    servers = np.array([server_of[host] for host in hosts], np.int64)
    first = layout.servers.get(next(iter(listed), ""))
    own = np.array(nics_by_server[0] if hosts else [0])
    return RankMap(
        server=servers,
        rails=_padded([rails_of[host] for host in hosts]),
        nics=_padded(nics_by_server),
        interconnect_bytes_per_s=np.array(rate_of)[servers] / 8,
        domain=np.array(domain_of, np.int64)[servers],
        nic_bytes_per_s=layout.bytes_per_s.item(layout.host_channel.item(own.item(0))),
        gpu_type=first.gpu_type if first else None,
        joins_rails=len(own) == 1 or bool(layout.reaches(own[:1], own).all()),
    )


def _padded(rows: Sequence[Sequence[int]]) -> Ints:
    width = max(map(len, rows), default=1)
    return np.array([[*row, *[-1] * (width - len(row))] for row in rows], np.int64).reshape(
        -1, width
    )

"""Making a job's flows add up to the bytes that were observed between its hosts."""

from collections.abc import Callable

import numpy as np

from hocket.topology.paths import Layout
from hocket.traffic.flows import Floats, Flows, times_per_iteration
from hocket.traffic.job import Job
from hocket.traffic.profile import Checkpoint, Transfer
from hocket.traffic.rank_map import NicFlows


class Correction:
    """Counters do not tell phases apart, so the profile still says when the bytes are sent.

    A pair that the profile knows is scaled in each of its phases. Any other sends whenever its
    sender's server does, or whenever the job does if that server was thought to be silent.
    """

    def __init__(self, layout: Layout, job: Job, derived: Callable[[Transfer], NicFlows]) -> None:
        number, self._hosts = layout.host_number, len(layout.host_names)
        observed = {
            number[src] * self._hosts + number[dst]: size_bytes
            for src, dst, size_bytes in job.observed
            if src in number and dst in number
        }
        self._keys = np.array(sorted(observed), np.int64)
        self._observed = np.array([observed[key] for key in self._keys.tolist()], np.float64)
        servers = [layout.hosts[name].server for name in layout.host_names]
        self._server_of = np.unique(servers, return_inverse=True)[1]
        self._of_pair, self._of_server = np.zeros(len(self._keys)), np.zeros(self._hosts)
        for phase, times in times_per_iteration(job.profile.phases).items():
            if isinstance(phase, Transfer):
                of_pair, of_server = self._totals(phase, derived(phase).flows)
                self._of_pair += times * of_pair
                self._of_server += times * of_server

    def of(self, phase: Transfer, flows: Flows) -> Flows:
        """One phase's derived flows, corrected. Each pair comes once, and in order."""
        of_pair, of_server = self._totals(phase, flows)
        senders = self._server_of[self._keys // self._hosts]
        share = np.full(len(self._keys), of_server.sum() / (self._of_server.sum() or 1.0))
        for part, whole in (
            (of_server[senders], self._of_server[senders]),
            (of_pair, self._of_pair),
        ):
            np.divide(part, whole, out=share, where=whole > 0)
        keys = flows.src * self._hosts + flows.dst
        kept = ~np.isin(keys, self._keys)
        keys = np.concatenate((keys[kept], self._keys))
        sizes = np.concatenate((flows.size_bytes[kept], share * self._observed))
        order = np.argsort(keys)
        order = order[sizes[order] > 0]
        return Flows(keys[order] // self._hosts, keys[order] % self._hosts, sizes[order])

    def _totals(self, phase: Transfer, flows: Flows) -> tuple[Floats, Floats]:
        """A phase's derived bytes for each observed pair, and from each server to other ranks."""
        of_pair, of_server = np.zeros(len(self._keys)), np.zeros(self._hosts)
        keys = flows.src * self._hosts + flows.dst
        _, ours, theirs = np.intersect1d(self._keys, keys, assume_unique=True, return_indices=True)
        of_pair[ours] = flows.size_bytes[theirs]
        if not isinstance(phase, Checkpoint):
            np.add.at(of_server, self._server_of[flows.src], flows.size_bytes)
        return of_pair, of_server

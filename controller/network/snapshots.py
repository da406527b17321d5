"""The jobs and links at one moment, as the router is given them."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

from hocket.controller.jobs.connections import JobConnections
from hocket.controller.jobs.registry import JobRecord
from hocket.controller.network.links import LinkHealth
from hocket.diagnosis.incidents import Incident
from hocket.routing.granularity import too_fine
from hocket.topology.fabric import Fabric
from hocket.traffic.job import Job

_NONE_OPEN = JobConnections()
_AWAITED = JobConnections(is_awaited=True)


@dataclass(frozen=True)
class Snapshot:
    """All that one replan starts from."""

    records: Mapping[str, JobRecord] = field(default_factory=dict)
    down: Mapping[int, str] = field(default_factory=dict)
    usable_bps: Mapping[int, float] = field(default_factory=dict)
    unpaced: frozenset[str] = frozenset()
    jobs: Mapping[str, Job] = field(default_factory=dict)
    """The jobs that can be routed. One that has not changed is the same object as before."""
    connections: Mapping[str, JobConnections] = field(default_factory=dict)
    """Those of the routable jobs that are steered by connection."""
    shunned: frozenset[int] = frozenset()
    """Those of `down` that the switches' own routing still uses."""


@dataclass(eq=False)
class Snapshots:
    """Keeps the routable form of each job up to date, one change at a time."""

    _fabric: Fabric
    _records: Mapping[str, JobRecord]
    _links: LinkHealth
    _unpaced: Collection[str]
    _reported: Mapping[str, JobConnections]
    _pins_connections: bool

    def __post_init__(self) -> None:
        self.jobs: dict[str, Job] = {}
        self.connections: dict[str, JobConnections] = {}
        self._unknown_hosts: dict[str, str] = {}
        for name in self._records:
            self.on_change(name)

    def take(self) -> Snapshot:
        down, usable_bps = dict(self._links.down), dict(self._links.usable_bps)
        unpaced = frozenset(self._unpaced)
        jobs, connections = dict(self.jobs), dict(self.connections)
        records, shunned = dict(self._records), self._links.shunned
        return Snapshot(records, down, usable_bps, unpaced, jobs, connections, shunned)

    def on_change(self, name: str) -> None:
        """A job's record or connections have changed, or its pacing has been withdrawn."""
        self._unknown_hosts.pop(name, None)
        record = self._records.get(name)
        job = self._routable(record) if record else None
        if job is None:
            self.jobs.pop(name, None)
        elif job != self.jobs.get(name):
            self.jobs[name] = job
        if record and job and record.reports_connections and self._pins_connections:
            self.connections[name] = self._reported.get(name, _NONE_OPEN)
        elif record and job and self._pins_connections and record.awaits_connections:
            self.connections[name] = _AWAITED
        else:
            self.connections.pop(name, None)

    def modelled_jobs(self, max_pairs: int) -> list[Job]:
        """The routable jobs whose flows are few enough to be spelled out."""
        return [job for job in self.jobs.values() if not too_fine(self._fabric, job, max_pairs)]

    def incidents(self) -> Iterator[Incident]:
        for name, host in self._unknown_hosts.items():
            state = f"is not routed: the fabric has no host {host!r}"
            yield Incident.of_job("job_unrouted", name, state)
        if cut_off := self._links.cut_off_hosts():
            for name, record in self._records.items():
                if hosts := cut_off.intersection(record.job.hosts):
                    state = f"is cut off: {min(hosts)!r} has no link in use"
                    yield Incident.of_job("job_cut_off", name, state, hosts)

    def _routable(self, record: JobRecord) -> Job | None:
        job = record.job
        if unknown := [host for host in job.hosts if host not in self._fabric.hosts]:
            self._unknown_hosts[job.name] = min(unknown)
        if unknown or not job.profile.phases or len(job.hosts) != job.profile.ranks:
            return None
        # Only an agent can hold an iteration for its slot.
        can_pace = job.can_pace and record.has_agents and job.name not in self._unpaced
        # A slot that was made for an earlier run, which may differ, could hold the job back.
        can_pace &= not job.profile.host_timed and record.source != "remembered"
        observed = tuple((each.src, each.dst, each.observed_bytes) for each in record.mismatches)
        per_pair = self._reported.get(job.name, _NONE_OPEN).per_pair or job.connections
        # A pin by address moves all of a pair's queue pairs, so the router must know of them.
        if job.steering == "address":
            per_pair = per_pair or record.queue_pairs
        return replace(job, can_pace=can_pace, connections=per_pair, observed=observed)

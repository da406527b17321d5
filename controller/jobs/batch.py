"""The jobs of a batch scheduler, which are facts to be known and not requests to be judged."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from statistics import mode

from hocket.controller.jobs.grant_claims import GrantClaims
from hocket.controller.jobs.naming import batch_name
from hocket.controller.jobs.registry import JobRecord, JobRegistry
from hocket.controller.workers import WorkerPool
from hocket.formats.errors import InputError
from hocket.planning.cluster.placing import profile_to_place
from hocket.planning.placement import Neighbours, NoRoomError, place
from hocket.planning.placement.block_topology import BlockTopology
from hocket.planning.placement.ordering import best_order
from hocket.topology.fabric import Fabric
from hocket.traffic.job import Job
from hocket.traffic.profile import Profile

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BatchJob:
    """`hosts` has the NIC of each of its GPUs. Its agents, if it has any, give the true ranks."""

    id: str
    series: str | None
    hosts: tuple[str, ...]
    gpus_unknown: bool = False
    """Then `hosts` has all those of its servers, and its record is left as it is."""
    claims_grant: bool = False


@dataclass(eq=False)
class BatchJobs:
    """The scheduler tells its whole state each time, so a missed start or end is made good."""

    _registry: JobRegistry
    _neighbours: Callable[[], tuple[Fabric, Neighbours]]
    _off_limits: Callable[[Collection[str]], set[str]]
    _workers: WorkerPool
    _on_unavailable: Callable[[], None]

    def __post_init__(self) -> None:
        self.unavailable_hosts: frozenset[str] = frozenset()
        """The hosts on which the scheduler would start nothing, as it last told this leader."""
        self.blocks = BlockTopology()
        self._claims = GrantClaims()

    def record_of(self, name: str) -> JobRecord | None:
        return self._registry.records.get(name)

    def name_attempt(self, name: str, scheduler_job: str) -> None:
        self._claims.name(self._registry.get(name), scheduler_job)

    async def sync(
        self, jobs: Sequence[BatchJob], unavailable_hosts: frozenset[str], fabric: Fabric
    ) -> dict[str, JobRecord | None]:
        """Returns the records that it changed, with None for the jobs that have ended."""
        claims = {j.id: {fabric.hosts[h].server for h in j.hosts} for j in jobs if j.claims_grant}
        granted = self._claims.believed(claims, self._registry.records, fabric, time.monotonic())
        jobs = [job for job in jobs if job.id not in granted]
        # A job's record shrinks to the hosts of its agents, but the job still holds the others.
        held = (job.hosts for job in jobs if not job.gpus_unknown)
        if (unavailable_hosts := unavailable_hosts.union(*held)) != self.unavailable_hosts:
            self.unavailable_hosts = unavailable_hosts
            self._on_unavailable()

        async def transact() -> dict[str, JobRecord | None]:
            changes = {
                name: record and self._registry.with_remembered(record)
                for name, record in changes_for(jobs, self._registry.records).items()
            }
            if changes:
                await self._registry.commit(changes, {})
            return changes

        changes = await self._registry.exclusively(transact)
        for name, record in changes.items():
            what = "holds servers" if record else "ended"
            log.info("job %r %s, as its scheduler says", name, what, extra={"job": name})
        return changes

    async def choose_servers(
        self, series: str, count: int, gpus_each: int, candidates: Collection[str]
    ) -> list[str]:
        """With `gpus_each` 0, the job takes all the GPUs of servers of the commonest size."""
        fabric, neighbours = self._neighbours()
        taken = self._registry.busy_hosts() | self._off_limits(())
        known = (fabric.servers[name] for name in sorted(fabric.servers.keys() & candidates))
        free = [server for server in known if taken.isdisjoint(server.nics)]
        gpus_each = gpus_each or mode([server.gpus for server in free] or [1])
        room = {s.name: s.rank_hosts[:gpus_each] for s in free if s.gpus >= gpus_each}
        if len(room) < count:
            raise NoRoomError(f"it needs {count} servers, and {len(room)} are free")
        if (allowed := self.blocks.tightest(room.keys(), count)) is None:
            raise NoRoomError(f"no {count} of the free servers lie in few enough blocks")
        room = {name: hosts for name, hosts in room.items() if name in allowed}
        job = self._as_last_run(series, count * gpus_each)
        return await self._workers.call(_choose, fabric, neighbours, job, room, count)

    async def order_servers(self, series: str, servers: Sequence[str], gpus_each: int) -> list[str]:
        fabric, neighbours = self._neighbours()
        sizes = {fabric.servers[name].gpus for name in servers}
        if not gpus_each and len(sizes) > 1:
            raise InputError("the servers have different numbers of GPUs")
        gpus_each = min(sizes | {gpus_each} - {0})
        job = self._as_last_run(series, len(servers) * gpus_each)
        # The job itself may have been registered already.
        own = {host for name in servers for host in fabric.servers[name].rank_hosts[:gpus_each]}
        others = replace(neighbours, jobs=[j for j in neighbours.jobs if own.isdisjoint(j.hosts)])
        return await self._workers.call(_order, fabric, others, job, servers)

    def _as_last_run(self, series: str, ranks: int) -> Job:
        return Job("", (), self._registry.remembered.recall(series, ranks) or Profile(ranks, ()))


def changes_for(
    jobs: Sequence[BatchJob], records: Mapping[str, JobRecord]
) -> dict[str, JobRecord | None]:
    # Agents that came first, as after an outage, have registered their job under another name.
    known_otherwise = {
        record.run.scheduler_job for record in records.values() if record.run and not record.batch
    }
    changes: dict[str, JobRecord | None] = {n: None for n, r in records.items() if r.batch}
    for job in jobs:
        name, digest = batch_name(job.id), sha256(repr(job.hosts).encode()).hexdigest()
        old = records.get(name)
        if job.id in known_otherwise and not (old and old.has_agents):
            continue
        changes.pop(name, None)
        if job.gpus_unknown:
            continue
        if old and not old.submission:
            changes[name] = replace(old, submission=digest, batch=True)
        elif old is None or (old.batch and old.submission != digest):
            new = Job(name, job.hosts, Profile(len(job.hosts), ()), None, "address", False)
            record = JobRecord(new, submission=digest, series=job.series, batch=True)
            is_same_size = old and old.job.profile.ranks == len(job.hosts)
            if old and is_same_size and old.job.profile.phases:
                record = record.with_profile(old.job.profile, old.source)
            changes[name] = record
    return changes


def _order(fabric: Fabric, neighbours: Neighbours, job: Job, servers: Sequence[str]) -> list[str]:
    return best_order(fabric, profile_to_place(job, fabric, neighbours), servers, neighbours)


def _choose(
    fabric: Fabric,
    neighbours: Neighbours,
    job: Job,
    room: Mapping[str, Sequence[str]],
    count: int,
) -> list[str]:
    profile = profile_to_place(job, fabric, neighbours)

    def servers_among(names: Collection[str]) -> Counter[str]:
        slots = Counter(host for name in names for host in room[name])
        hosts = place(fabric, profile, (), neighbours, slots)
        return Counter(fabric.hosts[host].server for host in hosts)

    used = servers_among(room)
    if len(used) > count:  # The scheduler gives it no more servers than it can fill.
        used = servers_among([name for name, _ in used.most_common(count)])
    return list(used)

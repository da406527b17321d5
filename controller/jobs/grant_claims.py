"""Which of a batch scheduler's jobs run grants, and so are not jobs of their own.

Anyone can mark a job as running a grant. The mark is believed only where a grant has all the job's
servers, and its launcher has not named another job as its own.
"""

from collections import defaultdict
from collections.abc import Mapping, Set

from hocket.controller.jobs.registry import JobRecord
from hocket.topology.fabric import Fabric

GRACE_S = 15.0
"""The scheduler's queue may have been read just before a grant moved, or an attempt was named."""


class GrantClaims:
    def __init__(self) -> None:
        self._named: dict[str, tuple[tuple[str, ...], str]] = {}
        self._believed_at: dict[str, float] = {}

    def name(self, record: JobRecord, scheduler_job: str) -> None:
        """The name holds for as long as the job has these hosts."""
        self._named[record.nonce] = record.job.hosts, scheduler_job

    def believed(
        self,
        claims: Mapping[str, Set[str]],
        records: Mapping[str, JobRecord],
        fabric: Fabric,
        now: float,
    ) -> set[str]:
        """`claims` has the servers of each job that bears the mark, by its id."""
        grants = {each.nonce: each.job.hosts for each in records.values() if each.scheduled}
        self._named = {key: own for key, own in self._named.items() if grants.get(key) == own[0]}
        on_server = defaultdict(list)
        for nonce, hosts in grants.items() if claims else ():
            servers = {fabric.hosts[host].server for host in hosts if host in fabric.hosts}
            for server in servers:
                on_server[server].append((servers, self._named.get(nonce, ((), ""))[1]))

        def is_borne_out(job: str) -> bool:
            grants = on_server[min(claims[job])]
            return any(claims[job] <= servers and named in ("", job) for servers, named in grants)

        self._believed_at = {
            job: now if is_borne_out(job) else self._believed_at.get(job, now) for job in claims
        }
        return {job for job, at in self._believed_at.items() if now - at <= GRACE_S}

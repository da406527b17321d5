"""The jobs that a fault on a link harms."""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache

from hocket.controller.jobs.registry import JobRecord
from hocket.controller.network.outcome import Outcome
from hocket.controller.network.usage import PlanUsage
from hocket.controller.tasks import gently
from hocket.topology.fabric import Fabric, Link


class LinkUsers:
    """A job whose paths are unknown counts on every link that hashing may give it."""

    def __init__(
        self,
        fabric: Fabric,
        records: Mapping[str, JobRecord],
        usage: PlanUsage,
        known: Callable[[], Outcome | None],
    ) -> None:
        """`known` gives the routes that are really taken, if any are known."""
        self.refresh = usage.current
        self._fabric, self._records, self._usage, self._known = fabric, records, usage, known
        self._hosts_below = cache(self._find_hosts_below)

    def jobs_on(self, link: int) -> set[str]:
        """It is as of the last `refresh`."""
        return self.maybe_on(link) | (self._usage.jobs_on(link) if self._known() else set())

    def maybe_on(self, link: int) -> set[str]:
        known = self._known()
        hashed = (
            name
            for name in self._records
            if not (known and known.routes_of(name) and name not in known.notes)
        )
        return self.jobs_across(self._fabric.links[link], hashed)

    def jobs_across(self, cable: Link, jobs: Iterable[str]) -> set[str]:
        """Those of these with hosts on both sides, whose packets hashing could send over it."""
        below = self._hosts_under(cable)
        return {
            name
            for name in jobs
            if (record := self._records.get(name))
            and not below.isdisjoint(record.job.hosts)
            and not below.issuperset(record.job.hosts)
        }

    async def jobs_beside(self, jobs: Collection[str]) -> set[str]:
        """The others that are known to share a channel between switches with any of these."""
        usage = await self.refresh() if self._known() else {}
        channels, switches = self._fabric.channels, self._fabric.switches
        own, beside = set(jobs), set[str]()
        async for channel, bursts in gently(usage.items()):
            if channels[channel].src in switches and channels[channel].dst in switches:
                senders = {burst.job for burst in bursts}
                if own & senders:
                    beside |= senders
        return beside - own

    def busy_hosts(self) -> set[str]:
        hosts = (host for record in self._records.values() for host in record.job.hosts)
        return self._fabric.hosts.keys() & hosts

    def links_in_use(self) -> frozenset[int]:
        """Every link that some job may cross, whatever its routes are now."""
        fabric = self._fabric
        jobs = (fabric.hosts.keys() & record.job.hosts for record in self._records.values())
        return frozenset(
            link
            for hosts in jobs
            for link in fabric.links_above(hosts)
            if not self._hosts_under(fabric.links[link]) >= hosts
        )

    def _hosts_under(self, cable: Link) -> frozenset[str]:
        return self._hosts_below(min(cable.a, cable.b, key=self._fabric.heights.__getitem__))

    def _find_hosts_below(self, node: str) -> frozenset[str]:
        fabric, heights = self._fabric, self._fabric.heights
        peers = {fabric.channels[out].dst for out in fabric.outgoing[node]}
        lower = (self._hosts_below(peer) for peer in peers if heights[peer] < heights[node])
        return frozenset([node] if node in fabric.hosts else ()).union(*lower)

"""Forwarding by the routers' own hashing, which senders use by choosing their source ports."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping
from contextlib import asynccontextmanager
from functools import partial

from hocket.controller.configuration import Configuration
from hocket.controller.forwarding.hosts.steering import PortSteering
from hocket.controller.forwarding.interface import (
    NO_HOST_ROUTES,
    AnnouncedHops,
    Capabilities,
    Connections,
    Journey,
    Links,
    StartForwarding,
    SwitchStatus,
)
from hocket.controller.store.base import Term
from hocket.controller.tasks import every, run_together, wait_for_event
from hocket.diagnosis.incidents import JOBS_KEPT, Incident
from hocket.formats.units import counted
from hocket.proto.five_tuple import ROCE_PORT, UDP, FiveTuple
from hocket.proto.framing import UNFRAMED
from hocket.routing.plan import Flow, Route
from hocket.topology.fabric import Path, link_of
from hocket.topology.replies import HostLimit
from hocket.traffic.job import Job

_GATHERING_S = 0.02
_MOVES_ALARM_S = 120.0
_REVIEW_S = 1.0
_TRACE_WAITS_S = 5.0


@asynccontextmanager
async def open_hosts(config: Configuration) -> AsyncIterator[StartForwarding]:
    yield partial(HostForwarding, config)


class HostForwarding:
    """Implements `Forwarding`, which documents its methods, for `observe` and `hosts`."""

    counters = None

    def __init__(
        self,
        config: Configuration,
        term: Term,
        links: Links,
        on_confirmed: Callable[[set[str]], None],
    ) -> None:
        settings = config.settings
        steers = settings.forwarding == "hosts" and not settings.shadow
        self.capabilities = Capabilities(steers, steers_by_port=False, writes_rules=False)
        self.probes = settings.sends_probes
        self._changed = asyncio.Event()
        self.steering = PortSteering(
            config.fabric,
            steers,
            settings.probe_replies_per_second,
            settings.probe_wait,
            self._changed.set,
            HostLimit(settings.probe_replies_per_host).for_agents(),
        )
        self._fabric = config.fabric
        self._links = links
        self._on_confirmed = on_confirmed
        self._applied = -1

    async def run(self) -> None:
        # No switch will connect, and a link that is undrained must not wait for one.
        for switch in self._fabric.switches:
            self._links.on_switch(switch, True)
        await run_together(
            self.steering.run(), self._tell_of_changes(), every(_REVIEW_S, self._review_links)
        )

    def apply(self, revision: int, changes: Mapping[Flow, Route | None]) -> None:
        self._applied = revision
        self.steering.apply(changes)

    def on_job(self, job: str, hosts: Collection[str], model: Job | None) -> None:
        """Only the connections that senders report can be steered."""

    def set_choosing_ports(self, jobs: Collection[str]) -> None:
        """Senders ask for their ports as they connect, so there is nothing to prepare."""

    def pin_echoes(self, changes: Mapping[Flow, Route | None]) -> None:
        """The routers hash them, so they are traced."""

    def are_echoes_pinned(self) -> bool:
        return False

    def set_on_trial(self, links: frozenset[int]) -> None:
        """It changes no route, so nothing keeps echoes off a link."""

    def host_routes(self) -> AnnouncedHops:
        return NO_HOST_ROUTES

    def repair(self) -> None:
        """The routers repair their own routes, but know nothing of a link that is shunned."""
        self.steering.set_links(self._links.down, self._links.shunned, self._links.usable_bps)

    def pending(self, revision: int) -> str | None:
        if not self.capabilities.steers:
            return "the fabric is only observed, so nothing is installed"
        if revision > self._applied:
            return "the new routes are being taken in"
        if revision >= 0 and (unsettled := self.steering.ledger.unsettled):
            others = f" and {len(unsettled) - 1} more" if len(unsettled) > 1 else ""
            return f"not all flows of job {min(unsettled)!r}{others} are known to take their paths"
        return None

    def is_confirmed(self, job: str) -> bool:
        return job not in self.steering.ledger.unsettled

    def connections(self, job: str) -> Mapping[Flow, Connections]:
        return {}

    def switches(self) -> Mapping[str, SwitchStatus]:
        return {}

    def incidents(self) -> Iterator[Incident]:
        since = asyncio.get_running_loop().time() - _MOVES_ALARM_S
        changed_at = self.steering.following.changed_at
        if moved := [pair for pair, at in changed_at.items() if at > since]:
            summary = f"routing has changed lately: the paths {_between(moved)} have moved"
            yield Incident("paths_moved", "fabric", summary)
        ledger, tracer = self.steering.ledger, self.steering.tracer
        if failed := [
            pair
            for pair in tracer.failures
            if any(not leg.path for leg in ledger.busy_legs(pair)) and not tracer.cannot_steer(pair)
        ]:
            summary = f"the paths {_between(failed)} are unknown, and left to hashing"
            yield Incident("paths_unknown", "fabric", f"{summary}: {tracer.failures[min(failed)]}")
        if stranded := self.steering.stranded():
            pairs, jobs = {leg.pair for leg in stranded}, sorted({leg.job for leg in stranded})
            cause = (
                max(leg.refusal for leg in stranded) or "they keep the ports that they opened with"
            )
            summary = f"connections {_between(pairs)} stay on a link that is out of use: {cause}"
            yield Incident("connections_stranded", "fabric", summary, jobs=tuple(jobs[:JOBS_KEPT]))
        loss = "no source port can steer a connection"
        yield from tracer.obstacles().incidents("fabric", loss, self._fabric.switches)

    def hides_cable(self, route: Route) -> bool:
        """Whether a route crosses parallel cables that probes cannot tell apart."""
        bundles = self.steering.tracer.forks.replies.bundles
        return bool(bundles) and any(hop in bundles for path, _ in route for hop in path)

    async def trace(
        self, src: str, dst: str, protocol: int, source_port: int, limit: int, dst_port: int = 0
    ) -> list[Journey]:
        if path := await self._path_of(src, dst, protocol, source_port, dst_port):
            cablings = self.steering.tracer.forks.cablings(path)
            return [Journey("delivered", each, ()) for each in cablings[:limit]]
        return [Journey("unknown", (self._fabric.outgoing[src][0],), ())]

    async def _path_of(
        self, src: str, dst: str, protocol: int, source_port: int, dst_port: int
    ) -> Path | None:
        steering, pair, hosts = self.steering, (src, dst), self._fabric.hosts
        tracer = steering.tracer
        if not (first := tracer.forks.first(pair)).branches:
            return next(iter(first.paths), None)
        for leg in steering.ledger.legs.get(pair, ()):
            is_it = (leg.headers.protocol, leg.headers.src_port) == (protocol, source_port)
            if is_it and dst_port in (0, leg.headers.dst_port):
                is_sure = leg.path and tracer.is_sure(leg.path, leg.headers, leg.framing)
                return leg.path if is_sure else None
        dst_port = dst_port or (ROCE_PORT if protocol == UDP else 0)
        headers = FiveTuple(protocol, hosts[src].address, hosts[dst].address, source_port, dst_port)
        if not (source_port and dst_port and (prober := steering.prober_at(headers.src_address))):
            return None
        if isinstance(path := await tracer.trace(prober, pair, headers, fresh_s=0.0), str):
            return None
        tracer.vet(prober, path, headers, UNFRAMED)
        give_up_at = asyncio.get_running_loop().time() + _TRACE_WAITS_S
        while not tracer.is_sure(path, headers, UNFRAMED):
            if tracer.cannot_steer(pair) or asyncio.get_running_loop().time() > give_up_at:
                return None
            await asyncio.sleep(_GATHERING_S)
        return path

    def _review_links(self, now: float) -> None:
        tracer = self.steering.tracer
        bundles = (tracer.forks.alike(2 * link) for link in tracer.reach.unreached_links(now))
        self._links.set_unreached({link_of(cable) for bundle in bundles for cable in bundle})
        self.repair()  # Links become slow, and bundles are found, with no call.

    async def _tell_of_changes(self) -> None:
        while True:
            await wait_for_event(self._changed)
            self._on_confirmed(set())
            await asyncio.sleep(_GATHERING_S)


def _between(pairs: Collection[tuple[str, str]]) -> str:
    others = f" and for {counted(len(pairs) - 1, 'more pair')} of hosts" if len(pairs) > 1 else ""
    return "from {} to {}".format(*min(pairs)) + others

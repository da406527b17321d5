"""The loop that has the nodes' reports reviewed, and passes on the orders and the findings."""

import asyncio
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from hocket.controller.background_errors import BackgroundErrors
from hocket.controller.forwarding.interface import NO_HOST_ROUTES, Forwarding
from hocket.controller.jobs.progress import OWN_PAUSE_S
from hocket.controller.network.link_users import LinkUsers
from hocket.controller.network.links import LinkHealth
from hocket.controller.nodes.nics import NicWatch
from hocket.controller.nodes.roster import Roster
from hocket.controller.nodes.surveyor import Review, Surveyor
from hocket.controller.settings import Settings
from hocket.controller.telemetry.signals import PortWatch
from hocket.controller.workers import Worker
from hocket.diagnosis.echoes.rounds import Fault, Findings, Floats, News, Terms
from hocket.diagnosis.echoes.verdicts import blocked_nics, incident_of, worth_telling
from hocket.diagnosis.incidents import Incident
from hocket.diagnosis.links import UNROUTED, echoes_only, fault_kind
from hocket.proto.v1.controller_pb2 import EchoCoverage
from hocket.routing.plan import Flow
from hocket.topology.fabric import Fabric
from hocket.topology.replies import HostLimit

_CONGESTION_LINGERS_S = 15.0


@dataclass(eq=False)
class NodeWatch:
    """Its worker is started by the first node, so a fabric with none pays nothing."""

    _fabric: Fabric
    _settings: Settings
    _links: LinkHealth
    _ports: PortWatch
    _users: LinkUsers
    _forwarding: Forwarding
    _drained_hosts: Callable[[], Collection[str]]
    _on_full_speed: Callable[[int], None]
    _worker: Worker
    _errors: BackgroundErrors

    def __post_init__(self) -> None:
        fabric, settings, can = self._fabric, self._settings, self._forwarding.capabilities
        states = None if settings.programs_switches else self._links
        self.nics = NicWatch(fabric, self._ports, states, self._users.jobs_on)
        self.roster = Roster(fabric, self.nics)
        self.findings = self.newest = Findings()
        """The `newest` become the `findings` once the jobs that they harm are known."""
        self.spared: frozenset[int] | None = None
        """While the fabric is being tested, the links that get no extra echoes."""
        is_pinned = can.steers and can.pins_connections
        self._terms = Terms(
            "pinned" if is_pinned else "traced" if fabric.switch_by_address else "hashed",
            settings.echoes_per_second,
            settings.probe_replies_per_second,
            self.roster.report_s,
            HostLimit(settings.probe_replies_per_host).for_nodes(settings.sends_probes),
        )
        self._names = list(fabric.hosts)
        self._numbers = {name: number for number, name in enumerate(self._names)}
        self._pinned: set[Flow] = set()
        self._told_routes = NO_HOST_ROUTES
        self._tenants: dict[str, float] = {}
        self._congested_at = -_CONGESTION_LINGERS_S
        self._using_worker = asyncio.Lock()

    @property
    def coverage(self) -> EchoCoverage:
        down, uncovered = self._links.down, self.findings.uncovered
        in_use = len(self._fabric.links) - len(down)
        return EchoCoverage(
            nodes=len(self.roster.attending),
            nics=len(self.roster.by_nic),
            links_covered=0 if uncovered is None else in_use - len(uncovered.difference(down)),
            links=in_use,
        )

    @property
    def faults(self) -> list[Fault]:
        return self._worth_telling(self.findings.faults)

    @property
    def symptoms(self) -> list[Fault]:
        """All that traffic may have to leave, even if it cannot be named yet."""
        return self._worth_telling((*self.newest.faults, *self.newest.suspected))

    def is_news(self, counted: Incident) -> bool:
        """Counters show a tenant on each link that it crosses, and for a while after it stops."""
        is_explained = time.monotonic() - self._congested_at < _CONGESTION_LINGERS_S
        return not (counted.kind == "congestion" and is_explained)

    async def run(self) -> None:
        rest_s = self.roster.report_s / (2 if self.roster.report_s <= 1 else 1)
        while True:
            due = time.monotonic() + rest_s
            await asyncio.sleep(rest_s)
            if (late_s := time.monotonic() - due) > OWN_PAUSE_S:
                self.roster.excuse(late_s)
            self.roster.dismiss_silent(time.monotonic())
            with self._errors.survive("review the nodes' echoes"):
                if self.roster.attending or self._worker.has_resident:
                    await self._review()
                if any(self._ports.incidents()):
                    await self._users.refresh()

    async def tested(self) -> tuple[Floats, Floats]:
        async with self._using_worker:
            return await self._worker.call_resident(Surveyor.tested)

    def incidents(self) -> Iterator[Incident]:
        fabric, users = self._fabric, self._users
        for fault in self.faults:
            names = (self._names[nic] for nic in fault.senders)
            senders = {name: self._tenants.get(name, 0.0) for name in names}
            incident = incident_of(fabric, fault, users.jobs_on, senders)
            if not incident.hosts and users.maybe_on(fault.links[0]):
                doubt = "Jobs whose paths are unknown are listed if they may cross it"
                incident = replace(incident, summary=f"{incident.summary}. {doubt}")
            yield incident
        blocked = [self._names[nic] for nic in self.findings.blocked]
        yield from blocked_nics(fabric, blocked, users.jobs_on)
        loss = "echoes cannot name a faulty link beyond them"
        yield from self.findings.obstacles.incidents("echoes", loss, fabric.switches)
        yield from self.nics.incidents()
        yield from self.roster.incidents(self._drained_hosts(), time.monotonic())

    def _worth_telling(self, faults: Sequence[Fault]) -> list[Fault]:
        down, spared = self._links.down, ("drained", "healed", "waiting")
        failed = {link for link in down if fault_kind(down[link]) not in spared}
        # A missing route stops pinned echoes only on their way down, and a black hole both ways.
        holes = (each for each in faults if each.kind == "black_hole" and not each.is_one_way)
        failed -= {link for each in holes for link in each.links if down.get(link) == UNROUTED}
        return worth_telling(faults, failed.union(self._ports.flapping))

    async def _review(self) -> None:
        try:
            async with self._using_worker:
                review, tenants = await self._ask_worker()
        except Exception:
            self._start_afresh()
            raise
        self.roster.deliver(review.directives)
        if review.pins:
            self._forwarding.pin_echoes(review.pins)
            self._pinned.difference_update(review.pins)
            self._pinned.update(flow for flow, route in review.pins.items() if route)
        self.newest = review.findings
        if review.findings.faults or review.findings.avoided:
            await self._users.refresh()
        for link in _slow_links(self.findings) - _slow_links(review.findings):
            self._on_full_speed(link)
        now, self.findings, self._tenants = time.monotonic(), review.findings, tenants
        if any(fault.senders for fault in self.findings.faults):
            self._congested_at = now
        self._links.set_avoided(self.findings.avoided, self.findings.uncovered, now)

    async def _ask_worker(self) -> tuple[Review, dict[str, float]]:
        if not self._worker.has_resident:
            await self._worker.install(
                Surveyor, self._fabric, self._terms, self._settings.echo_port
            )
        now, inbox, down = time.monotonic(), self.roster.take_inbox(), self._links.down
        self.nics.review_loads(now)
        tenants = self.nics.steady_senders(now)
        busy = self._users.busy_hosts() if tenants else set()
        # With no job to harm, nobody is a tenant.
        tenants = {name: bps for name, bps in tenants.items() if busy and name not in busy}
        is_pinned = self._terms.paths == "pinned"
        unpinned = down.keys() - echoes_only(down) if is_pinned else ()
        dead = (link for link, why in down.items() if link in unpinned or why == "down")
        news = News(
            now,
            traces=inbox.traces,
            left=sorted(inbox.left),
            joined=sorted(inbox.joined),
            down=frozenset((*dead, *self._ports.flapping)),
            rerouted=self._take_route_changes(),
            healed=echoes_only(down),
            are_pins_installed=is_pinned and self._forwarding.are_echoes_pinned(),
            tenants={self._numbers[name]: bps for name, bps in tenants.items()},
            spared=self.spared,
        )
        return await self._worker.call_resident(Surveyor.review, news, inbox.counts), tenants

    def _take_route_changes(self) -> dict[tuple[str, int], bool]:
        before, now = self._told_routes, self._forwarding.host_routes()
        self._told_routes = now
        changed = () if now is before else now.items() ^ before.items()
        return {(at, self._numbers[host]): (at, host) in now for (at, host), _ in changed}

    def _start_afresh(self) -> None:
        """The circuits are lost with the survey. Nodes drop theirs as they connect again."""
        self._worker.stop()
        self._forwarding.pin_echoes(dict.fromkeys(self._pinned))
        self._pinned, self._told_routes = set(), NO_HOST_ROUTES
        for attendance in list(self.roster.attending):
            self.roster.detach(attendance)
        self.roster.take_inbox()


def _slow_links(findings: Findings) -> set[int]:
    return {link for each in findings.faults if each.kind == "slow_link" for link in each.links}

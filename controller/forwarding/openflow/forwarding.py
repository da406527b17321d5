"""Forwarding by OpenFlow 1.3, on switches whose tables are Hocket's."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from itertools import islice
from typing import Any

from hocket.controller.configuration import Configuration
from hocket.controller.forwarding.interface import (
    ECHOES,
    NO_HOST_ROUTES,
    AnnouncedHops,
    Capabilities,
    Connections,
    Journey,
    Links,
    StartForwarding,
    SwitchStatus,
)
from hocket.controller.forwarding.openflow.compiler import Compiler
from hocket.controller.forwarding.openflow.counters import SwitchCounters
from hocket.controller.forwarding.openflow.installer import Installer
from hocket.controller.forwarding.openflow.listener import SwitchListener
from hocket.controller.forwarding.openflow.owning_server import OwningServer
from hocket.controller.forwarding.openflow.rules import Table
from hocket.controller.forwarding.openflow.server import SwitchServer
from hocket.controller.forwarding.openflow.walk import ip_headers, walk
from hocket.controller.settings import Settings
from hocket.controller.store.base import Term
from hocket.diagnosis.incidents import Incident
from hocket.diagnosis.links import echoes_only
from hocket.formats.units import counted
from hocket.routing.plan import Flow, Route
from hocket.topology.fabric import Fabric
from hocket.traffic.job import Job


@asynccontextmanager
async def open_openflow(config: Configuration) -> AsyncIterator[StartForwarding]:
    fabric, settings = config.fabric, config.settings
    listener = SwitchListener(settings.openflow, config.switch_tls, len(fabric.switches))
    async with listener.listening():
        # A follower compiles the base layer while it waits, so that a takeover need not.
        # Port classes add rules to every switch and to every repair, so they must be asked for.
        by_port = not settings.shadow and (settings.max_paths or 1) > 1
        compiler = await asyncio.to_thread(Compiler, fabric, by_port, settings.detours)
        yield partial(OpenFlowForwarding, config, listener, compiler)


class OpenFlowForwarding:
    """Implements `Forwarding`, which documents its methods."""

    _without_detours = "see --detours"

    def __init__(
        self,
        config: Configuration,
        listener: SwitchListener,
        compiler: Compiler,
        term: Term,
        links: Links,
        on_confirmed: Callable[[set[str]], None],
    ) -> None:
        self.capabilities = self._capabilities(config.settings)
        self._fabric, self._detours = config.fabric, config.settings.detours
        self._listener, self._term, self._links = listener, term, links
        self._compiler, self._on_confirmed = compiler, on_confirmed
        self._server = self._new_server(config)
        self._installer = Installer(compiler, self._server.switches, lambda: links.down)
        self.counters = SwitchCounters(self._fabric, self._server.switches, self._installer)

    async def run(self) -> None:
        self._listener.hand_over(self._term.is_held, self._server.attend)
        try:
            await self._installer.run(self._on_confirmed)
        finally:
            self._listener.hang_up()

    def apply(self, revision: int, changes: Mapping[Flow, Route | None]) -> None:
        self._installer.apply(revision, changes if self.capabilities.steers else {})

    def on_job(self, job: str, hosts: Collection[str], model: Job | None) -> None:
        """The base layer keeps all traffic off the links that are out of use."""

    def set_choosing_ports(self, jobs: Collection[str]) -> None:
        self._compiler.set_choosing_ports(jobs)
        self._installer.wake()

    def pin_echoes(self, changes: Mapping[Flow, Route | None]) -> None:
        self._compiler.set_routes(changes)
        self._installer.wake()

    def are_echoes_pinned(self) -> bool:
        return ECHOES not in self._compiler.queued_jobs and not self._installer.pending(-1)

    def set_on_trial(self, links: frozenset[int]) -> None:
        """Echoes are pinned to their own paths."""

    def host_routes(self) -> AnnouncedHops:
        return NO_HOST_ROUTES

    def repair(self) -> None:
        self._compiler.set_echoes_only(echoes_only(self._links.down))
        self._installer.wake()

    def pending(self, revision: int) -> str | None:
        return self._installer.pending(revision)

    def is_confirmed(self, job: str) -> bool:
        return self._installer.is_confirmed(job)

    def connections(self, job: str) -> Mapping[Flow, Connections]:
        return self._installer.confirmations.connections.get(job, {})

    def switches(self) -> Mapping[str, SwitchStatus]:
        in_sync = self._installer.reconciler.in_sync
        return dict.fromkeys(self._fabric.switches, SwitchStatus()) | {
            name: SwitchStatus(True, in_sync(name), len(switch.rules), switch.writes)
            for name, switch in self._server.switches.items()
        }

    def incidents(self) -> Iterator[Incident]:
        yield from self._server.incidents()
        yield from self._installer.reconciler.incidents()
        if cut_off := self._compiler.next_hops.cut_off():
            pairs, source, destination = cut_off
            edges = " or ".join(sorted(self._compiler.layout.destinations[destination].edges))
            others = f" and for {counted(pairs - 1, 'more pair')}" if pairs > 1 else ""
            remedy = "any detour is used" if self._detours else self._without_detours
            summary = f"no up-then-down path is left from {source} to {edges}{others}; {remedy}"
            yield Incident("no_path", "fabric", summary)
        displaced = Counter(
            (flow.job, other) for flow, other in self._compiler.flows.displaced.items()
        )
        for (job, other), pairs in sorted(displaced.items()):
            yield Incident.of_job(
                "job_unpinned",
                job,
                f"cannot be pinned between {pairs} pairs of hosts: job {other!r} has another "
                "route between them, and a switch cannot tell the two apart",
            )

    async def trace(
        self, src: str, dst: str, protocol: int, source_port: int, limit: int, dst_port: int = 0
    ) -> list[Journey]:
        hosts = self._fabric.hosts
        headers = ip_headers(
            hosts[src].address, hosts[dst].address, protocol, source_port, dst_port
        )
        # A link that is only drained or held out still carries what is sent into it.
        fabric = self._fabric.with_down(k for k, why in self._links.down.items() if why == "down")
        # Only the tables that a packet can reach from these hosts are copied for the thread.
        above = self._compiler.layout.ends_of(fabric.links_above([src, dst]))
        nearby = fabric.switches if self._detours else above
        tables = {n: dict(s.rules) for n, s in self._server.switches.items() if n in nearby}
        tables = await asyncio.to_thread(self._as_forwarded, fabric, tables, dst)
        return await asyncio.to_thread(list, islice(walk(fabric, tables, src, headers), limit))

    def _capabilities(self, settings: Settings) -> Capabilities:
        steers = not settings.shadow
        return Capabilities(steers, steers and settings.max_paths != 1, pins_connections=True)

    def _new_server(self, config: Configuration) -> SwitchServer[Any]:
        tables = self._compiler.desired.tables
        return OwningServer(config, tables, self._links, self.repair, self._term)

    def _as_forwarded(self, fabric: Fabric, tables: dict[str, Table], dst: str) -> dict[str, Table]:
        """The tables, with whatever else decides where the switches send a packet for `dst`."""
        return tables

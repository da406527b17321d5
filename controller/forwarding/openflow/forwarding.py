"""Forwarding by OpenFlow 1.3, on switches whose tables are Hocket's."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import asynccontextmanager
from functools import partial
from itertools import islice

from hocket.controller.forwarding.interface import (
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
from hocket.controller.forwarding.openflow.server import SwitchServer
from hocket.controller.forwarding.openflow.walk import ip_headers, walk
from hocket.controller.settings import Configuration
from hocket.controller.store.base import Term
from hocket.routing.plan import Flow, Route


@asynccontextmanager
async def open_openflow(config: Configuration) -> AsyncIterator[StartForwarding]:
    listener = SwitchListener(config)
    async with listener.listening():
        yield partial(OpenFlowForwarding, config, listener)


class OpenFlowForwarding:
    """Implements `Forwarding`, which documents its methods."""

    def __init__(
        self,
        config: Configuration,
        listener: SwitchListener,
        term: Term,
        links: Links,
        on_confirmed: Callable[[set[str]], None],
    ) -> None:
        settings, self._fabric = config.settings, config.fabric
        self.capabilities = Capabilities(
            steers=not settings.shadow,
            steers_by_port=settings.max_paths > 1 and not settings.shadow,
        )
        self._listener, self._term, self._links = listener, term, links
        self._detours = settings.detours
        self._server = SwitchServer(self._fabric, links, self.repair, term)
        compiler = Compiler(self._fabric, self.capabilities.steers_by_port, settings.detours)
        self._installer = Installer(compiler, self._server.switches, links, on_confirmed)
        self.counters = SwitchCounters(self._fabric, self._server.switches, self._installer)

    async def run(self) -> None:
        self._listener.hand_over(self._term, self._server.attend)
        try:
            await self._installer.run()
        finally:
            self._listener.hang_up()

    def apply(self, revision: int, changes: Mapping[Flow, Route | None]) -> None:
        self._installer.apply(revision, changes if self.capabilities.steers else {})

    def set_choosing_ports(self, jobs: Collection[str]) -> None:
        self._installer.choosing_ports = frozenset(jobs)
        self._installer.wake()

    def repair(self) -> None:
        self._installer.wake()

    def pending(self, revision: int) -> str | None:
        return self._installer.pending(revision)

    def is_confirmed(self, job: str) -> bool:
        return self._installer.is_confirmed(job)

    def connections(self, job: str) -> Mapping[Flow, Connections]:
        pins = self._installer.desired.pins if self._installer.desired else {}
        return {f: pin.connections for f, pin in pins.items() if f.job == job and pin.connections}

    def switches(self) -> Mapping[str, SwitchStatus]:
        desired, reconciler = self._installer.desired, self._installer.reconciler
        return dict.fromkeys(self._fabric.switches, SwitchStatus()) | {
            name: SwitchStatus(
                True,
                desired is not None and reconciler.in_sync(name, desired),
                len(switch.rules),
                switch.writes,
            )
            for name, switch in self._server.switches.items()
        }

    def alarms(self) -> list[str]:
        alarms = [*self._server.alarms(), *self._installer.reconciler.alarms()]
        if (desired := self._installer.desired) and (cut_off := desired.base.cut_off):
            source, edge = cut_off[0]
            others = f" and for {len(cut_off) - 1} more pairs" if cut_off[1:] else ""
            remedy = "any detour is used" if self._detours else "see --detours"
            alarms.append(f"no up-then-down path is left from {source} to {edge}{others}; {remedy}")
        return alarms

    async def trace(
        self, src: str, dst: str, protocol: int, source_port: int, limit: int
    ) -> list[Journey]:
        hosts = self._fabric.hosts
        headers = ip_headers(hosts[src].address, hosts[dst].address, protocol, source_port)
        # A link that is only drained or held out still carries what is sent into it.
        fabric = self._fabric.with_down(k for k, why in self._links.down.items() if why == "down")
        tables = {name: dict(switch.rules) for name, switch in self._server.switches.items()}
        return await asyncio.to_thread(list, islice(walk(fabric, tables, src, headers), limit))

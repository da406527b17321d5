"""Keeps the switches holding the live routes, and says how far that has got."""

import asyncio
import time
from collections.abc import Callable, Mapping

from hocket.controller.forwarding.interface import HostPair, Links
from hocket.controller.forwarding.openflow.compiler import Compiler, Desired
from hocket.controller.forwarding.openflow.reconciler import Device, Reconciler
from hocket.controller.tasks import wait_for_event
from hocket.routing.plan import Flow, Route


class Installer:
    def __init__(
        self,
        compiler: Compiler,
        devices: Mapping[str, Device],
        links: Links,
        on_pass: Callable[[set[str]], None],
    ) -> None:
        self.desired: Desired | None = None
        self.revision = -1
        """The revision that the last pass worked from."""
        self._compiler = compiler
        self._devices = devices
        self._links = links
        self._applied: int | None = None
        self._routes: dict[Flow, Route] = {}
        self.choosing_ports: frozenset[str] = frozenset()
        self._counted: frozenset[HostPair] = frozenset()
        self._on_pass = on_pass
        self._wake = asyncio.Event()
        self._passed = asyncio.Event()
        self.reconciler = Reconciler(compiler.layout, devices, self._wake)

    def wake(self) -> None:
        self._wake.set()

    def apply(self, revision: int, changes: Mapping[Flow, Route | None]) -> None:
        self._routes = {flow: route for flow, route in {**self._routes, **changes}.items() if route}
        self._applied = revision
        self._wake.set()

    def is_confirmed(self, job: str) -> bool:
        desired, fabric = self.desired, self._compiler.layout.fabric
        return desired is not None and all(
            {*map(fabric.edge_of, flow[1:])} <= self._devices.keys()
            and desired.routes.get(flow) == route
            and self.reconciler.holds(flow, desired)
            for flow, route in self._routes.items()
            if flow.job == job
        )

    def set_counted(self, pairs: frozenset[HostPair]) -> None:
        self._counted = pairs
        self._wake.set()

    async def count(self, pairs: frozenset[HostPair]) -> None:
        self.set_counted(pairs)
        await wait_for_event(self._passed, 1.0)

    async def run(self) -> None:
        compiled, jobs = None, set[str]()
        while True:
            while (revision := self._applied) is None:
                await wait_for_event(self._wake)
            down = frozenset(self._links.down)
            inputs = (down, self._routes, self.choosing_ports, self._counted)
            if self.desired is None or inputs != compiled:
                self.desired = await asyncio.to_thread(self._compiler.compile, *inputs)
                compiled = inputs
            await self.reconciler.converge(self.desired, time.monotonic())
            self.revision = revision
            before, jobs = jobs, {flow.job for flow in self.desired.routes}
            self._on_pass(before | jobs)
            self._passed.set()
            self._passed = asyncio.Event()
            due = self.reconciler.next_due()
            await wait_for_event(self._wake, due and max(0.0, due - time.monotonic()))

    def pending(self, revision: int) -> str | None:
        """What keeps a revision from being installed; None where nothing does."""
        if self.desired is None or self.revision < revision:
            return "routes are being planned, or wait for their flows to be quiet"
        fabric = self.desired.base.paths.fabric
        # A switch with no link up carries nothing, so it is not waited for.
        needed = [
            name for name in fabric.switches if any(map(fabric.is_up, fabric.outgoing[name]))
        ] or list(fabric.switches)
        if away := [name for name in needed if name not in self._devices]:
            return f"not connected: {_some(away)}"
        if behind := [name for name in needed if not self.reconciler.in_sync(name, self.desired)]:
            return f"not confirmed by: {_some(behind)}"
        return None


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")

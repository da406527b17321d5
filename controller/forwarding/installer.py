"""Keeps the switches holding the live routes, and says how far that has got."""

import asyncio
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from hocket.controller.forwarding.openflow.compiler import Compiler, Desired
from hocket.controller.forwarding.openflow.reconciler import Device, Reconciler
from hocket.controller.tasks import wait_for_event
from hocket.routing.plan import Flow, Route


@dataclass(frozen=True)
class Intent:
    """All that the tables follow from, as of one revision of the controller's state."""

    revision: int
    down: frozenset[int]
    routes: Mapping[Flow, Route]
    choosing_ports: Collection[str]
    counted: Collection[tuple[str, str]]


class Installer:
    def __init__(
        self,
        compiler: Compiler,
        devices: Mapping[str, Device],
        intent: Callable[[], Intent],
        on_pass: Callable[[Desired], None],
    ) -> None:
        self.desired: Desired | None = None
        self.revision = -1
        """The revision that the last pass worked from."""
        self._compiler = compiler
        self._devices = devices
        self._intent = intent
        self._on_pass = on_pass
        self._wake = asyncio.Event()
        self._passed = asyncio.Event()
        self.reconciler = Reconciler(compiler.blueprint, devices, self._wake)

    def wake(self) -> None:
        self._wake.set()

    async def run(self) -> None:
        compiled = None
        while True:
            intent = self._intent()
            inputs = (intent.down, intent.routes, intent.choosing_ports, intent.counted)
            if self.desired is None or inputs != compiled:
                self.desired = await asyncio.to_thread(self._compiler.compile, *inputs)
                compiled = inputs
            await self.reconciler.converge(self.desired, time.monotonic())
            self.revision = intent.revision
            self._on_pass(self.desired)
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

    async def wait_until_installed(self, revision: int, timeout_s: float) -> str | None:
        """Returns what is still pending when the time is up."""
        deadline = time.monotonic() + timeout_s
        while (pending := self.pending(revision)) and time.monotonic() < deadline:
            await wait_for_event(self._passed, deadline - time.monotonic())
        return pending


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")

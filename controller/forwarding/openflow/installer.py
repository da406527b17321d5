"""Keeps the switches holding the live routes, and says how far that has got."""

import asyncio
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from hocket.controller.forwarding.interface import Counted
from hocket.controller.forwarding.openflow.compiler import Compiler
from hocket.controller.forwarding.openflow.confirmations import Confirmations
from hocket.controller.forwarding.openflow.reconciler import Device, Reconciler
from hocket.controller.tasks import wait_for_event
from hocket.routing.plan import Flow, Route
from hocket.topology.fabric import link_of
from hocket.topology.readers.survey import some_of

FLOWS_A_PASS = 128
"""A repair waits for no more than the pass that is under way."""


@dataclass(eq=False)
class Installer:
    """Works in short passes: the base layer first, then a slice of the flows that have changed."""

    compiler: Compiler
    _devices: Mapping[str, Device]
    _links_down: Callable[[], Collection[int]]

    def __post_init__(self) -> None:
        self.reconciler = Reconciler(
            self.compiler.layout, self.compiler.desired, self._devices, self.wake
        )
        self.confirmations = Confirmations(
            self.compiler.layout.fabric, self.compiler.flows, self.reconciler
        )
        self._applied: int | None = None
        self._installed: int | None = None
        """The latest revision of which every route has been compiled and sent."""
        self._repaired: frozenset[int] | None = None
        """The links that were down at the last pass which got as far as the pins."""
        self._wake = asyncio.Event()
        self._passed = asyncio.Event()

    def wake(self) -> None:
        self._wake.set()

    def apply(self, revision: int, changes: Mapping[Flow, Route | None]) -> None:
        self.compiler.set_routes(changes)
        self._applied = revision
        self.wake()

    async def count(self, pairs: Collection[Counted]) -> None:
        """Return once the rules that count these pairs' bytes have been sent."""
        self.compiler.set_counted(pairs, True)
        self.wake()
        while self.compiler.has_queued_counts:
            await self._passed.wait()

    async def run(self, on_pass: Callable[[set[str]], None]) -> None:
        while True:
            self._wake.clear()
            on_pass(await self.make_pass(time.monotonic()))
            self._passed.set()
            self._passed = asyncio.Event()
            await asyncio.sleep(0)
            if (due := self.next_due()) != 0.0:
                await wait_for_event(self._wake, due and max(0.0, due - time.monotonic()))

    async def make_pass(self, now: float) -> set[str]:
        """Returns the jobs whose confirmation or source ports may have changed."""
        if self._applied is None:
            return set()
        compiler, down = self.compiler, frozenset(self._links_down())
        if down != compiler.next_hops.down:
            compiler.set_down(down)
        await self.reconciler.write_base_layer(now)
        if self._links_down_changed():
            return set()
        self.confirmations.note_compiled(compiler.compile_some(FLOWS_A_PASS))
        reached = self._installed if compiler.queued_jobs else self._applied
        if reached is None:
            # The pins that an earlier term left must not be taken for leftovers.
            return set()
        await self.reconciler.write_pins(now, after_failure=down != self._repaired)
        self._installed, self._repaired = reached, down
        return self.confirmations.review()

    def next_due(self) -> float | None:
        """When the next pass has work, though nothing changes; 0 if it has some already."""
        if self._applied is None:
            return None
        if self.compiler.queued_jobs or self.compiler.has_queued_counts:
            return 0.0
        return 0.0 if self._links_down_changed() else self.reconciler.next_due()

    def is_confirmed(self, job: str) -> bool:
        return (
            self._installed is not None
            and job not in self.compiler.queued_jobs
            and job not in self.confirmations.unconfirmed
        )

    def pending(self, revision: int) -> str | None:
        """What keeps a revision from being installed; None where nothing does."""
        if self._applied is None or self._applied < revision:
            return "routes are being planned, or wait for their flows to be quiet"
        fabric, down = self.compiler.layout.fabric, frozenset(self._links_down())
        behind = [name for name in fabric.switches if not self.reconciler.in_sync(name)]
        if len(down) < len(fabric.links):
            # A switch with no link up carries nothing, so it is not waited for.
            behind = [s for s in behind if not down.issuperset(map(link_of, fabric.outgoing[s]))]
        if away := [name for name in behind if name not in self._devices]:
            return f"not connected: {some_of(away)}"
        if behind:
            return f"not confirmed by: {some_of(behind)}"
        is_sent = self._installed is not None and self._installed >= revision
        if not is_sent or down != self._repaired:
            return "rules are being written"
        return None

    def _links_down_changed(self) -> bool:
        return frozenset(self._links_down()) != self.compiler.next_hops.down

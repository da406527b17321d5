"""Faults, done to the running network and offered to its jobs. The controller is told nothing."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from hocket.controller.tasks import sleep_until
from hocket.emulation.network.emulated import Network
from hocket.emulation.workloads.tenant import keep_sending
from hocket.simulation.faults import Fault, LinkFault, RankFault, Tenant, times_of
from hocket.simulation.scenario import Scenario
from hocket.topology.fabric import Fabric

_CHECK_EVERY_S = 0.5


class LinkState(NamedTuple):
    rate_bps: float
    loss: float = 0.0
    is_cut: bool = False


def link_states(fabric: Fabric, faults: Iterable[Fault]) -> list[LinkState]:
    """Each link's state while these faults hold. The worst one wins."""
    states = [LinkState(link.rate_bps) for link in fabric.links]
    for fault in (fault for fault in faults if isinstance(fault, LinkFault)):
        for link in fault.links:
            rate_bps, loss, is_cut = states[link]
            rate_bps = min(rate_bps, fault.rate_bps or rate_bps)
            states[link] = LinkState(rate_bps, max(loss, fault.loss), is_cut or fault.is_cut)
    return states


class Faults:
    """The faults that hold now. Every link is mended when the `with` block ends."""

    def __init__(self, network: Network, scenario: Scenario, say: Callable[[str], None]) -> None:
        self.have_begun = False
        self._network, self._scenario, self._say = network, scenario, say
        self._holding: list[Fault] = []
        """A fault of several links is here once for each, so that they can be mended apart."""
        self._outages: dict[Fault, LinkFault] = {}
        """The cut of each flap whose link is down."""
        self._tasks: dict[Fault, asyncio.Future[None]] = {}
        self._states = link_states(scenario.fabric, ())
        self._changing = asyncio.Lock()

    def __enter__(self) -> "Faults":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if not failure:
            self._change_to(link_states(self._scenario.fabric, ()))
            if self._scenario.faults:
                self._network.await_routes()

    def of_job(self, name: str) -> list[RankFault]:
        return [f for f in self._holding if isinstance(f, RankFault) and f.job == name]

    async def play(self, origin: float) -> None:
        """Play the scenario's faults. It goes on until cancelled, and raises if any fault fails."""
        faults = [part for fault in self._scenario.faults for part in _parts(fault)]
        for at_s in times_of(faults):
            await sleep_until(origin + at_s)
            ending = [fault for fault in faults if fault.until_s == at_s]
            beginning = [fault for fault in faults if fault.at_s == at_s]
            await self.change(ending.__contains__, beginning, f"at {at_s:.1f} s, ")
        while True:
            for task in self._tasks.values():
                if task.done():
                    task.result()
            await asyncio.sleep(_CHECK_EVERY_S)

    async def change(
        self, mends: Callable[[Fault], bool], faults: Iterable[Fault] = (), when: str = ""
    ) -> bool:
        """Mend the faults that `mends` chooses, and begin others. Returns whether any changed."""
        fabric, before = self._scenario.fabric, self._holding
        begun = (part for fault in faults for part in _parts(fault))
        now = self._holding = list(dict.fromkeys([*(f for f in before if not mends(f)), *begun]))
        for fault in (fault for fault in before if fault not in now):
            self._say(f"  {when}mended: {fault.subject(fabric)}")
            self._outages.pop(fault, None)
            if task := self._tasks.pop(fault, None):
                task.cancel()
        for fault in (fault for fault in now if fault not in before):
            self._say(f"  {when}{fault.subject(fabric)} {fault.effect}")
            self.have_begun = True
            if work := self._work_of(fault):
                self._tasks[fault] = asyncio.ensure_future(work)
        await self._apply()
        return set(now) != set(before)

    def _work_of(self, fault: Fault) -> Awaitable[None] | None:
        if isinstance(fault, Tenant):
            return keep_sending(self._network, fault)
        return self._flap(fault) if isinstance(fault, LinkFault) and fault.flap_s else None

    async def _flap(self, fault: LinkFault) -> None:
        origin = time.monotonic() - fault.at_s
        for outage in fault.outages():
            await sleep_until(origin + outage.at_s)
            self._outages[fault] = outage
            await self._apply()
            await sleep_until(origin + (outage.until_s or 0))
            del self._outages[fault]
            await self._apply()

    async def _apply(self) -> None:
        """A change runs to its end even if its flap is mended meanwhile, so that none overlap."""

        async def apply() -> None:
            async with self._changing:
                holding = [*self._holding, *self._outages.values()]
                await asyncio.to_thread(
                    self._change_to, link_states(self._scenario.fabric, holding)
                )

        await asyncio.shield(apply())

    def _change_to(self, states: list[LinkState]) -> None:
        pairs = list(enumerate(zip(self._states, states, strict=True)))
        self._states, network = states, self._network
        network.set_rates(
            {k: new.rate_bps for k, (old, new) in pairs if new.rate_bps != old.rate_bps}
        )
        network.set_losses({k: new.loss for k, (old, new) in pairs if new.loss != old.loss})
        network.cut(*(k for k, (old, new) in pairs if new.is_cut and not old.is_cut))
        network.restore(*(k for k, (old, new) in pairs if old.is_cut and not new.is_cut))


def _parts(fault: Fault) -> Iterator[Fault]:
    if isinstance(fault, LinkFault):
        yield from (replace(fault, links=(link,)) for link in fault.links)
    else:
        yield fault

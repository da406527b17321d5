"""A scenario's faults, done to the running network."""

import asyncio
from collections.abc import Callable, Mapping, Sequence

from hocket.controller.tasks import sleep_until
from hocket.emulation.network.emulated import Network
from hocket.simulation.scenario import Fault, Scenario


def rates_at(scenario: Scenario, now_s: float) -> dict[int, float]:
    """The rate of each link that a fault names, which is 0 if it is cut. The worst fault wins."""
    links = scenario.fabric.links
    rates_bps = {link: links[link].rate_bps for fault in scenario.faults for link in fault.links}
    for fault in scenario.faults:
        if fault.at_s <= now_s and (fault.until_s is None or now_s < fault.until_s):
            for link in fault.links:
                rates_bps[link] = min(rates_bps[link], fault.rate_bps or 0.0)
    return rates_bps


def times_of(faults: Sequence[Fault]) -> list[float]:
    """The times at which a fault begins or ends, in order."""
    return sorted({at for fault in faults for at in (fault.at_s, fault.until_s) if at is not None})


class Faults:
    """Plays a scenario's faults, and mends every link when the `with` block ends."""

    def __init__(self, network: Network, scenario: Scenario, say: Callable[[str], None]) -> None:
        self._network, self._scenario, self._say = network, scenario, say
        self._healthy = dict(enumerate(link.rate_bps for link in scenario.fabric.links))
        self._rates_bps = self._healthy
        self._changing = asyncio.Lock()

    def __enter__(self) -> "Faults":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if not failure:
            self._change_to(self._healthy)
            if self._scenario.faults:
                self._network.await_routes()

    async def play(self, origin: float) -> None:
        for at_s in times_of(self._scenario.faults):
            await sleep_until(origin + at_s)
            await self._set_rates(rates_at(self._scenario, at_s), f"at {at_s:.1f} s, ")

    async def set_shares(self, shares: Mapping[int, float]) -> bool:
        """Run links at shares of their rates, where 0 cuts one. Returns whether any changed."""
        return await self._set_rates({k: share * self._healthy[k] for k, share in shares.items()})

    async def _set_rates(self, rates_bps: Mapping[int, float], when: str = "") -> bool:
        async with self._changing:
            changed = {k: rate for k, rate in rates_bps.items() if rate != self._rates_bps[k]}
            for link, rate_bps in changed.items():
                share = rate_bps / self._healthy[link]
                state = f"runs at {share:.0%}" if share else "is cut"
                self._say(f"  {when}{self._scenario.fabric.links[link]} {state}")
            await asyncio.to_thread(self._change_to, self._rates_bps | changed)
        return bool(changed)

    def _change_to(self, rates_bps: dict[int, float]) -> None:
        before, self._rates_bps = self._rates_bps, rates_bps
        changed = {link: rate for link, rate in rates_bps.items() if rate != before[link]}
        self._network.set_rates({link: rate for link, rate in changed.items() if rate})
        self._network.cut(*(link for link, rate in changed.items() if not rate))
        self._network.restore(*(link for link in changed if not before[link]))

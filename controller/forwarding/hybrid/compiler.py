"""The tables of hybrid switches. Their own routing takes the place of the base layer."""

from collections.abc import Collection, Iterable, Mapping

from hocket.controller.forwarding.hybrid.bypasses import Bypasses
from hocket.controller.forwarding.hybrid.route_checks import catching_rules
from hocket.controller.forwarding.openflow import arp
from hocket.controller.forwarding.openflow.base_layer import BaseLayer, Rules
from hocket.controller.forwarding.openflow.compiler import Compiler
from hocket.controller.forwarding.openflow.next_hops import NextHopTable
from hocket.controller.forwarding.openflow.pins import Fork, PinCompiler
from hocket.controller.forwarding.openflow.rules import Action, Table
from hocket.routing.options import RULE_BUDGET
from hocket.topology.fabric import Fabric, Path, link_of


def probe_rules(fabric: Fabric, switch: str) -> Table:
    """The only rules that are no pins. They bring Hocket's own probes back to the controller."""
    return arp.catching_rule(fabric.switches[switch].dpid) | catching_rules(fabric, switch)


class _OwnRouting(BaseLayer):
    def whole(self, now: NextHopTable, switch: str) -> Rules:
        return Rules(probe_rules(self._layout.fabric, switch))

    def towards(self, now: NextHopTable, switch: str, destinations: Iterable[int]) -> Rules:
        return Rules()

    def by_other_port(self, now: NextHopTable, host: str) -> dict[str, Table]:
        return {}


class _RoutedPins(PinCompiler):
    def _choices(
        self, now: NextHopTable, path: Path, dst: str, destination: int
    ) -> list[Fork] | None:
        """Choose among the next hops of the whole fabric, since routing still uses a drained link.

        That also keeps pins to the shortest paths, which any routing offers. A longer way round a
        failure may be one that its policy forbids.
        """
        if not now.down.isdisjoint(map(link_of, path)):
            return None
        forks = super()._choices(self._base.intact, path, dst, destination)
        # The last switch alone knows the host's MAC address.
        last_switch = self._fabric.channels[path[-1]].src
        return forks and [fork for fork in forks if fork.switch != last_switch]

    def _over_unused(self, path: Path, dst: str) -> list[Fork] | None:
        intact = self._base.intact
        return self._choices(intact, path, dst, self._base.destination_of(intact, dst))

    def _action(self, switch: str, forks: Mapping[int, Fork]) -> Action:
        """Where paths that have met cannot be told apart, they leave together by one port."""
        port = min(forks)
        return Action("route", (port, *(each for each in forks[port].options if each != port)))


class HybridCompiler(Compiler):
    base_layer_class = _OwnRouting
    pin_compiler_class = _RoutedPins

    def __init__(self, fabric: Fabric, budget: int = RULE_BUDGET) -> None:
        """A switch gets at most `budget` bypasses."""
        super().__init__(fabric)
        self.bypasses = Bypasses(self.layout, self.next_hops, self.desired)
        self._budget = budget
        self._shunned: frozenset[int] = frozenset()

    def set_down(self, down: frozenset[int]) -> None:
        super().set_down(down)
        self._bypass_links()

    def set_shunned(self, links: frozenset[int]) -> None:
        if links != self._shunned:
            self._shunned = links
            self._bypass_links()

    def set_job(self, job: str, hosts: Collection[str]) -> None:
        self.bypasses.set_job(job, hosts)
        self.bypasses.write(self._budget)

    def _bypass_links(self) -> None:
        self.bypasses.set_links(self.next_hops, self._shunned)
        self.bypasses.write(self._budget)

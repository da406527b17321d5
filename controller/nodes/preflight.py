"""A test of the whole fabric: more echoes for a while, on the links that no job may use."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from hocket.controller.jobs.registry import TooManyError
from hocket.controller.network.link_users import LinkUsers
from hocket.controller.network.links import LinkHealth
from hocket.controller.nodes.watch import NodeWatch
from hocket.diagnosis.incidents import Incident
from hocket.formats.errors import InputError
from hocket.topology.fabric import Fabric

SHORTEST_S, LONGEST_S = 5, 300
_FEWEST_ECHOES = 20
_FEWEST_TRAINS = 2
_OF_THE_FABRIC = (
    "node_silent",
    "echoes_blocked",
    "lossy_link",
    "black_hole",
    "slow_link",
    "link_down",
)


@dataclass(frozen=True)
class Verdict:
    incidents: list[Incident]
    untested: dict[int, str]
    links_in_use: int
    fewest_echoes: int
    rates_measured: int
    speeds_read: int


@dataclass
class Preflight:
    """A job that starts during a test is spared from the next second on."""

    _fabric: Fabric
    _nodes: NodeWatch
    _links: LinkHealth
    _users: LinkUsers
    _incidents: Callable[[], list[Incident]]
    _testing: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def test(self, seconds: float) -> Verdict:
        if not SHORTEST_S <= seconds <= LONGEST_S:
            raise InputError(f"seconds: must be from {SHORTEST_S} to {LONGEST_S}")
        if not self._nodes.roster.attending:
            raise InputError("no node is connected; run `hocket node` on each server")
        if self._testing.locked():
            raise TooManyError("the fabric is being tested already")
        async with self._testing:
            in_use, hosts = frozenset[int](), set[str]()
            try:
                for _ in range(round(seconds + 2 * self._nodes.roster.report_s)):
                    if hosts != (hosts := self._users.busy_hosts()):
                        in_use = self._users.links_in_use()
                    self._nodes.spared = in_use
                    await asyncio.sleep(1.0)
            finally:
                self._nodes.spared = None
            echoes, trains = await self._nodes.tested()
        incidents = [
            each
            for each in self._incidents()
            if each.kind in _OF_THE_FABRIC or (each.link and each.kind != "congestion")
        ]
        named = {each.link for each in incidents}
        untested = {
            link: self._why_untested(link)
            for link in map(int, (echoes < _FEWEST_ECHOES).nonzero()[0])
            if self._fabric.links[link] not in named and link not in self._links.drained
        }
        is_timed = trains >= _FEWEST_TRAINS
        return Verdict(
            incidents,
            untested,
            len(in_use),
            int(min(echoes[echoes >= _FEWEST_ECHOES], default=0)),
            int(is_timed.sum()),
            sum(not is_timed[link] for link in self._nodes.nics.links_with_speeds()),
        )

    def _why_untested(self, link: int) -> str:
        fabric, cable = self._fabric, self._fabric.links[link]
        uncovered = self._nodes.findings.uncovered
        if uncovered is not None and link not in uncovered:
            return "too few echoes crossed it; test for longer"
        host = next((end for end in (cable.a, cable.b) if end in fabric.hosts), None)
        if host and not self._nodes.roster.attends(host):
            return "its server runs no node"
        return "no echo is known to cross it"

"""Rules that keep a job's unpinned traffic off the links that Hocket shuns and routing still uses.

Each names one NIC and picks among routing's own next hops, so no mixture of them can loop.
"""

from collections import Counter
from collections.abc import Collection, Iterator

from hocket.controller.forwarding.openflow.layout import ForwardingLayout
from hocket.controller.forwarding.openflow.next_hops import NextHopTable
from hocket.controller.forwarding.openflow.rules import IPV4, Action, Priority, RuleKey
from hocket.controller.forwarding.openflow.tables import DesiredTables

_Place = tuple[str, str]
"""A switch, and the host that a packet there is for."""


class Bypasses:
    """While no link is shunned, it only remembers the jobs."""

    def __init__(self, layout: ForwardingLayout, intact: NextHopTable, desired: DesiredTables):
        self.over_budget: set[str] = set()
        """The jobs for which some switch has no room."""
        self._layout, self._intact, self._desired = layout, intact, desired
        self._hosts: dict[str, tuple[str, ...]] = {}
        self._now = self._routed = intact
        self._differing: dict[str, set[int]] = {}
        """For each switch, the destinations that routing would reach by other next hops."""
        self._wanted: dict[str, dict[_Place, Action]] = {}
        self._written: dict[_Place, Action] = {}

    def set_job(self, job: str, hosts: Collection[str]) -> None:
        known = tuple(host for host in dict.fromkeys(hosts) if host in self._layout.fabric.hosts)
        if known != self._hosts.get(job, ()):
            self._wanted.pop(job, None)
            self._hosts.pop(job, None)
            if known:
                self._hosts[job] = known

    def set_links(self, now: NextHopTable, shunned: frozenset[int]) -> None:
        self._now, self._wanted, self._differing = now, {}, {}
        if shunned & now.down:
            self._routed, changed = now.with_down(now.down - shunned)
            self._differing = {switch: set(each) for switch, each in changed.items()}

    def write(self, budget: int) -> None:
        """Bring the desired tables up to date. Where jobs share a NIC, the first has its rule."""
        rules: dict[_Place, Action] = {}
        used, self.over_budget = Counter[str](), set()
        for job in sorted(self._hosts) if self._differing else ():
            if job not in self._wanted:
                self._wanted[job] = dict(self._rules_for(self._hosts[job]))
            for place, action in self._wanted[job].items():
                if place not in rules and used[place[0]] >= budget:
                    self.over_budget.add(job)
                elif place not in rules:
                    rules[place] = action
                    used[place[0]] += 1
        for switch, host in {place for place, _ in rules.items() ^ self._written.items()}:
            address = self._layout.fabric.hosts[host].address
            key = RuleKey.of(Priority.BYPASS, eth_type=IPV4, ipv4_dst=address)
            before, after = (each.get((switch, host)) for each in (self._written, rules))
            self._desired.replace(
                switch, {key: before} if before else {}, {key: after} if after else {}
            )
        self._written = rules

    def _rules_for(self, hosts: tuple[str, ...]) -> Iterator[tuple[_Place, Action]]:
        layout, fabric = self._layout, self._layout.fabric
        at: dict[int, list[tuple[int, str]]] = {}
        for rank, host in enumerate(hosts):
            at.setdefault(layout.destination_of[host], []).append((rank, host))
        crossed = layout.ends_of(fabric.links_above(hosts)) if len(at) > 1 else set()
        for switch in sorted(crossed & self._differing.keys()):
            for destination in sorted(self._differing[switch] & at.keys()):
                routed, left, shortest = (
                    set(table.next_hops(switch, destination).ports)
                    for table in (self._routed, self._now, self._intact)
                )
                ports = sorted(routed & left & shortest)
                if ports and routed - left:
                    # Neighbouring ranks take the ports in turn, which spreads the job evenly.
                    for rank, host in at[destination]:
                        turn = rank % len(ports)
                        yield (switch, host), Action("route", (*ports[turn:], *ports[:turn]))

"""After any jobs, faults and restarts, no state on the way loops or drops what had a path."""

import asyncio
import json
from contextlib import suppress
from itertools import permutations

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from hocket.controller.forwarding.openflow.compiler import Compiler
from hocket.controller.forwarding.openflow.installer import Installer
from hocket.controller.forwarding.openflow.reconciler import GRACE_S
from hocket.controller.forwarding.openflow.walk import matches
from hocket.controller.network.links import LONGEST_HOLD_S, LinkHealth
from hocket.routing.plan import Flow, PathShare
from hocket.topology.fabric import link_of
from hocket.topology.paths import Paths
from support.model_tables import EVERY_SHAPE, ModelSwitch, endings, packet, tables_of

PORTS = (40000, 40018, 0xF000, 0xF003)
picks = st.integers(0, 1000)
crash_points = st.none() | st.integers(0, 25)


class CrashError(ConnectionError):
    pass


class Mortal(ModelSwitch):
    """Takes no more writes once the controller has crashed."""

    def __init__(self, name, history):
        super().__init__(name, history.check_change)
        self.history = history

    async def write(self, rules):
        self.history.crash_if_due()
        return await super().write(rules)

    async def remove(self, keys):
        self.history.crash_if_due()
        await super().remove(keys)


class History(RuleBasedStateMachine):
    @initialize(name=st.sampled_from(list(EVERY_SHAPE)), classes=st.booleans())
    def start(self, name, classes):
        self.fabric, self.classes = EVERY_SHAPE[name], classes
        only_links = {
            link_of(outs[0]) for h in self.fabric.hosts if len(outs := self.fabric.outgoing[h]) == 1
        }
        self.inner = [link for link in range(len(self.fabric.links)) if link not in only_links]
        self.switches = {name: Mortal(name, self) for name in self.fabric.switches}
        self.tables = {name: switch.rules for name, switch in self.switches.items()}
        self.cut, self.away, self.routes, self.now = set(), set(), {}, 0.0
        hosts = list(self.fabric.hosts)
        self.pairs = list(permutations(dict.fromkeys([*hosts[:2], *hosts[-2:]]), 2))
        self.probes, self.delivered, self.changes_left = {}, set(), None
        self.links = LinkHealth(self.fabric, lambda: None)
        self.restart()
        self.converge()
        self.probes = {
            (src, dst, port): packet(self.fabric, src, dst, port, 6 if port % 4 == 0 else 17)
            for src, dst in self.pairs
            for port in PORTS
        }

    def restart(self):
        stored = json.loads(json.dumps(self.links.to_document()))
        drained, self.links = self.links.drained, LinkHealth(self.fabric, lambda: None)
        self.links.set_drained(drained)
        self.links.restore(stored)
        self.connected = {}
        compiler = Compiler(self.fabric, self.classes)
        compiler.set_choosing_ports({"ports"})
        self.installer = Installer(compiler, self.connected, lambda: self.links.down)
        self.installer.apply(0, self.routes)

    async def settle(self):
        await self.installer.make_pass(self.now)
        while self.installer.next_due() == 0.0:
            await self.installer.make_pass(self.now)

    def has_a_way(self, src, dst):
        """Whether every port that the sender may use has a path over the links in use."""
        ports = [out for out in self.fabric.outgoing[src] if link_of(out) not in self.cut]
        edges, goal = (
            [self.fabric.channels[out].dst for out in ports],
            self.paths.layout.node_of(dst),
        )
        return self.paths.connected(src, dst) and all(
            edge == goal or self.paths.next_channels(edge, goal) for edge in edges
        )

    def converge(self, crash_after=None):
        self.now += GRACE_S
        self.connected.clear()
        for name, switch in self.switches.items():
            if name not in self.away:
                ports = {
                    self.fabric.channels[out].src_port: link_of(out) not in self.cut
                    for out in self.fabric.outgoing[name]
                }
                self.links.on_ports(name, ports, self.now)
                self.connected[name] = switch
        for name in sorted(self.switches, key=self.connected.__contains__):
            self.links.on_switch(name, name in self.connected)
        self.links.release_holds(self.now + LONGEST_HOLD_S)
        self.paths = Paths(self.fabric.with_down(self.links.down))
        self.physical = self.fabric.with_down(self.cut)
        self.delivered = {probe for probe in self.probes if self.endings(probe) == {probe[1]}}
        self.changes_left = crash_after
        with suppress(CrashError):
            asyncio.run(self.settle())
        if crash_after is not None:
            self.restart()

    def endings(self, probe):
        return endings(self.physical, self.tables, probe[0], self.probes[probe])

    def crash_if_due(self):
        if self.changes_left is not None and self.changes_left <= 0:
            raise CrashError

    def check_change(self, switch, key):
        for probe, headers in self.probes.items():
            if matches(key, headers) or "in_port" in dict(key.match):
                found = self.endings(probe)
                assert "looped" not in found, (probe, switch, key)
                if probe in self.delivered and self.has_a_way(*probe[:2]):
                    assert found == {probe[1]}, (probe, switch, key)
        if self.changes_left is not None:
            self.changes_left -= 1
        self.crash_if_due()

    @rule(
        job=st.sampled_from(["ports", "stock"]),
        pair=picks,
        ways=st.lists(picks, min_size=1, max_size=3),
        crash=crash_points,
    )
    def route_a_flow(self, job, pair, ways, crash):
        src, dst = self.pairs[pair % len(self.pairs)]
        candidates = list(Paths(self.fabric).between(src, dst))
        paths = sorted({candidates[way % len(candidates)] for way in ways})
        route = tuple(PathShare(path, 1 / len(paths)) for path in paths)
        self.routes = self.routes | {Flow(job, src, dst): route}
        self.installer.apply(0, {Flow(job, src, dst): route})
        self.converge(crash)

    @rule(job=st.sampled_from(["ports", "stock"]), crash=crash_points)
    def finish_a_job(self, job, crash):
        self.installer.apply(0, {flow: None for flow in self.routes if flow.job == job})
        self.routes = {flow: route for flow, route in self.routes.items() if flow.job != job}
        self.converge(crash)

    @rule(link=picks, crash=crash_points)
    def cut_a_link(self, link, crash):
        self.cut.add(self.inner[link % len(self.inner)])
        self.converge(crash)

    @rule(link=picks, crash=crash_points)
    def drain_a_link(self, link, crash):
        self.links.set_drained({self.inner[link % len(self.inner)]})
        self.converge(crash)

    @rule(crash=crash_points)
    def mend_all_links(self, crash):
        self.cut.clear()
        self.links.set_drained(())
        self.converge(crash)

    @rule(switch=st.none() | picks)
    def lose_touch_with_a_switch(self, switch):
        names = list(self.switches)
        self.away = set() if switch is None else {names[switch % len(names)]}
        self.converge()

    def teardown(self):
        if not hasattr(self, "fabric"):
            return
        self.away = set()
        self.converge()
        self.converge()
        down = frozenset(self.cut | self.links.drained)
        assert self.tables == tables_of(
            self.fabric, self.routes, down, {"ports"}, port_classes=self.classes
        )
        for src, dst, port in self.probes:
            if self.has_a_way(src, dst):
                assert self.endings((src, dst, port)) == {dst}


TestHistory = History.TestCase
TestHistory.settings = settings(max_examples=25, stateful_step_count=20, phases=[Phase.generate])

"""Tables that are changed step by step equal those compiled from nothing, after any history."""

import random
from itertools import permutations

import pytest

from hocket.controller.forwarding.openflow.compiler import Compiler
from hocket.routing.plan import Flow, PathShare
from hocket.topology.paths import Paths
from support.fabrics import generated
from support.model_tables import EVERY_SHAPE, compile_all, compiled

JOBS = ("a", "b", "c")


class History:
    def __init__(self, fabric, seed):
        self.fabric, self.rng = fabric, random.Random(seed)
        self.options = {"port_classes": bool(seed & 1), "detours": bool(seed & 2)}
        self.compiler = Compiler(fabric, **self.options)
        self.pairs = self.rng.sample(list(permutations(fabric.hosts, 2)), 6)
        self.routes, self.down, self.choosing, self.counted = {}, frozenset(), set(), set()
        self.told = {name: dict(table) for name, table in self.compiler.desired.tables.items()}

    def change_routes(self):
        changes = {}
        for _ in range(3):
            pair = self.rng.choice(self.pairs)
            down = self.rng.choice([self.down, ()])
            paths = list(Paths(self.fabric.with_down(down)).between(*pair))
            paths = self.rng.sample(paths, min(len(paths), self.rng.randrange(4)))
            route = tuple(PathShare(path, 1 / len(paths)) for path in paths)
            changes[Flow(self.rng.choice(JOBS), *pair)] = route or None
        self.routes |= changes
        self.compiler.set_routes(changes)

    def change_links(self):
        switch = self.rng.choice(list(self.fabric.switches))
        one = {self.rng.randrange(len(self.fabric.links))}
        whole = {out // 2 for out in self.fabric.outgoing[switch]}
        self.down = frozenset(self.rng.choice([self.down ^ one] * 4 + [one, whole, ()]))
        self.compiler.set_down(self.down)

    def change_steering(self):
        self.choosing ^= {self.rng.choice(JOBS)}
        self.compiler.set_choosing_ports(self.choosing)

    def change_counting(self):
        pair = self.rng.choice(self.pairs)
        self.counted ^= {pair}
        self.compiler.set_counted([pair], pair in self.counted)

    def compile_a_little(self):
        self.compiler.compile_some(1)

    def check(self):
        compiler = compile_all(self.compiler)
        state = self.routes, self.down, self.choosing, self.counted
        fresh = compiled(self.fabric, *state, **self.options)
        assert compiler.desired.tables == fresh.desired.tables
        assert compiler.desired.stranded == fresh.desired.stranded
        assert compiler.next_hops.cut_off() == fresh.next_hops.cut_off()
        for part in ("pins", "displaced", "broken"):
            assert getattr(compiler.flows, part) == getattr(fresh.flows, part)
        # The reconciler looks only at the rules that it is told have changed.
        for switch, keys in compiler.desired.take_changes().items():
            merged = self.told[switch] | {k: compiler.desired.tables[switch].get(k) for k in keys}
            self.told[switch] = {key: action for key, action in merged.items() if action}
        assert self.told == fresh.desired.tables


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", EVERY_SHAPE)
def test_incremental_tables_equal_recompiled_ones(name, seed):
    history = History(EVERY_SHAPE[name], seed)
    steps = [history.change_routes, history.change_links, history.check] * 2
    steps += [history.change_steering, history.change_counting, history.compile_a_little]
    for _ in range(120):
        history.rng.choice(steps)()
    history.check()


@pytest.mark.parametrize("name", EVERY_SHAPE)
def test_next_hops_are_those_that_the_router_plans_with(name):
    fabric, rng = EVERY_SHAPE[name], random.Random(0)
    compiler = Compiler(fabric)
    for _ in range(20):
        down = frozenset(rng.sample(range(len(fabric.links)), rng.randrange(4)))
        compiler.set_down(down)
        paths = Paths(fabric.with_down(down))
        for edge in fabric.hosts_at:
            destination = compiler.layout.destination_at[frozenset([edge])]
            for switch in fabric.switches:
                expected = compiler.layout.ports(paths.next_channels(switch, edge))
                assert compiler.next_hops.next_hops(switch, destination).ports == expected


def test_a_cut_downlink_touches_only_the_pins_and_prefixes_that_it_must():
    fabric = generated("fat-tree", k=8, hosts_per_edge=1)
    paths = Paths(fabric)
    routes = {
        Flow("job", *pair): (PathShare(next(paths.between(*pair)), 1),)
        for pair in permutations(fabric.hosts, 2)
    }
    compiler = compiled(fabric, routes)
    compiler.desired.take_changes()
    compiler.set_down(frozenset(fabric.links_between("e0-0", "a0-0")))
    changes = compiler.desired.take_changes()
    assert changes.keys() == fabric.hosts_at.keys()
    assert {len(keys) for switch, keys in changes.items() if switch != "e0-0"} == {3}
    touched = compiler.compile_some(1)
    while compiler.queued_jobs:
        touched += compiler.compile_some(100)
    assert sorted(touched) == sorted(flow for flow in routes if "h0" in flow)

import asyncio
from itertools import permutations

import pytest

from hocket.controller.forwarding.openflow import installer, reconciler
from hocket.controller.forwarding.openflow.compiler import Compiler
from hocket.controller.forwarding.openflow.installer import Installer
from hocket.controller.forwarding.openflow.reconciler import GRACE_S, RETRY_S
from hocket.routing.plan import Flow, PathShare
from hocket.topology.fabric import link_of
from hocket.topology.paths import Paths
from support.fabrics import AWKWARD
from support.model_tables import ModelSwitch, endings, packet

FABRIC = AWKWARD["fat-tree"]
FLOW = Flow("job", "h0", "h7")
VIA_A0, *_, VIA_A1 = Paths(FABRIC).between("h0", "h7")


class Bench:
    def __init__(self):
        self.changes, self.down = [], set()
        self.switches = {name: ModelSwitch(name, self.note) for name in FABRIC.switches}
        self.connected = dict(self.switches)
        self.restart()

    def restart(self):
        self.compiler = Compiler(FABRIC, port_classes=True)
        self.compiler.set_choosing_ports({"chooser"})
        self.installer = Installer(self.compiler, self.connected, lambda: self.down)
        self.reconciler = self.installer.reconciler

    def note(self, switch, key):
        self.changes.append(switch)

    async def settle(self, now=0.0):
        """Returns the switches that changed, in order."""
        self.changes = []
        self.told = await self.installer.make_pass(now)
        while self.installer.next_due() == 0.0:
            self.told |= await self.installer.make_pass(now)
        return self.changes

    async def pin(self, *paths, now=0.0, job="job"):
        route = tuple(PathShare(path, 1 / len(paths)) for path in paths)
        self.installer.apply(0, {FLOW._replace(job=job): route or None})
        return await self.settle(now)

    def ports(self, job):
        return self.installer.confirmations.connections.get(job)

    @property
    def tables(self):
        return {name: switch.rules for name, switch in self.switches.items()}


@pytest.fixture
async def bench():
    bench = Bench()
    await bench.pin()
    return bench


async def test_a_move_writes_the_ingress_last_and_clears_the_old_path_after_a_grace(bench):
    assert await bench.pin(VIA_A0) == ["a0-0", "e0-0"]
    assert await bench.pin(VIA_A1, now=5) == ["a0-1", "e0-0"]
    assert bench.reconciler.next_due() == 5 + GRACE_S
    assert await bench.pin(VIA_A1, now=5 + GRACE_S) == ["a0-0"]
    assert bench.tables == bench.compiler.desired.tables


async def test_a_full_table_midway_leaves_the_ingress_alone_until_there_is_room(bench):
    middle = bench.switches["a0-0"]
    middle.capacity = len(middle.rules)
    assert await bench.pin(VIA_A0) == []
    (refusal,) = bench.reconciler.incidents()
    assert refusal.id == "rule_refused/a0-0"
    assert refusal.summary == "a0-0 refused a rule: its table is full"
    assert not bench.installer.is_confirmed("job")
    assert endings(FABRIC, bench.tables, "h0", packet(FABRIC, "h0", "h7")) == {"h7"}

    middle.capacity = None
    assert await bench.pin(VIA_A0, now=RETRY_S) == ["a0-0", "e0-0"]
    assert not list(bench.reconciler.incidents())


async def test_a_full_table_at_the_ingress_has_the_partial_path_removed(bench):
    before = dict(bench.switches["a0-0"].rules)
    bench.switches["e0-0"].capacity = len(bench.switches["e0-0"].rules)
    assert await bench.pin(VIA_A0) == ["a0-0", "a0-0"]
    assert bench.switches["a0-0"].rules == before


async def test_a_path_through_an_absent_switch_waits_for_it(bench):
    absent = bench.connected.pop("a0-0")
    assert await bench.pin(VIA_A0) == []
    bench.connected["a0-0"] = absent
    assert await bench.pin(VIA_A0) == ["a0-0", "e0-0"]


async def test_a_switch_that_stops_answering_holds_up_only_its_own_paths(bench, monkeypatch):
    monkeypatch.setattr(reconciler, "PATIENCE_S", 0.01)
    answering = asyncio.Event()
    stuck, write = bench.switches["a0-0"], bench.switches["a0-0"].write

    async def slow_write(rules):
        await answering.wait()
        return await write(rules)

    stuck.write = slow_write
    assert await bench.pin(VIA_A0) == []
    assert await bench.pin(VIA_A1) == ["a0-1", "e0-0"]
    assert bench.installer.is_confirmed("job")
    answering.set()
    await asyncio.wait_for(bench.installer._wake.wait(), 5)
    await bench.settle()
    assert await bench.settle(GRACE_S) == ["a0-0"]


async def test_senders_get_no_ports_until_the_switches_on_the_way_have_their_rules(bench):
    absent = bench.connected.pop("a0-1")
    await bench.pin(VIA_A0, VIA_A1, job="chooser")
    assert (bench.ports("chooser"), bench.installer.is_confirmed("chooser")) == (None, False)

    bench.connected["a0-1"] = absent
    await bench.settle()
    assert bench.told == {"chooser"}
    assert [len(each) for each in bench.ports("chooser").values()] == [2]
    assert bench.installer.is_confirmed("chooser")


async def test_senders_keep_their_old_ports_while_new_ones_wait(bench):
    await bench.pin(VIA_A0, job="chooser")
    old = dict(bench.ports("chooser"))
    del bench.connected["a0-1"]
    await bench.pin(VIA_A1, job="chooser")
    assert bench.ports("chooser") == old
    await bench.pin(job="chooser")
    assert bench.ports("chooser") is None


@pytest.mark.parametrize("second", ["later", "chooser"])
async def test_a_second_job_on_a_pair_is_confirmed_only_while_it_takes_its_own_route(bench, second):
    await bench.pin(VIA_A0)
    await bench.pin(VIA_A1, job=second)
    assert bench.installer.is_confirmed("job")
    assert not bench.installer.is_confirmed(second)
    assert bench.compiler.flows.displaced == {FLOW._replace(job=second): "job"}
    assert bench.ports(second) is None

    await bench.pin(VIA_A0, job=second)
    assert bench.installer.is_confirmed(second)
    await bench.pin(VIA_A1, job=second)
    await bench.pin()
    assert second in bench.told
    assert bench.installer.is_confirmed(second)
    assert not bench.compiler.flows.displaced


async def test_a_job_whose_path_has_died_is_not_confirmed(bench):
    await bench.pin(VIA_A0)
    bench.down = {link_of(VIA_A0[4])}
    assert bench.installer.pending(0)
    await bench.settle()
    assert (bench.installer.pending(0), bench.installer.is_confirmed("job")) == (None, False)


def all_to_all():
    paths = Paths(FABRIC)
    pairs = permutations(FABRIC.hosts, 2)
    return {Flow("large", *pair): (PathShare(next(paths.between(*pair)), 1),) for pair in pairs}


async def test_neither_a_repair_nor_a_small_job_waits_for_a_large_one(bench, monkeypatch):
    monkeypatch.setattr(installer, "FLOWS_A_PASS", 4)
    bench.installer.apply(1, {f: r for f, r in all_to_all().items() if f[1:] != FLOW[1:]})
    await bench.installer.make_pass(0.0)
    bench.down = {link_of(VIA_A0[4])}
    bench.installer.apply(2, {FLOW: (PathShare(VIA_A1, 1),)})
    await bench.installer.make_pass(0.0)
    for src in set(FABRIC.hosts) - {"h7"}:
        headers = packet(FABRIC, src, "h7")
        assert endings(FABRIC.with_down(bench.down), bench.tables, src, headers) == {"h7"}
    await bench.installer.make_pass(0.0)
    assert bench.installer.is_confirmed("job")
    assert "large" in bench.compiler.queued_jobs
    assert bench.installer.pending(1)


async def test_a_restart_leaves_alone_the_pins_that_it_has_yet_to_compile(bench, monkeypatch):
    monkeypatch.setattr(installer, "FLOWS_A_PASS", 4)
    bench.installer.apply(1, all_to_all())
    assert await bench.settle()
    bench.restart()
    assert await bench.settle() == []
    bench.installer.apply(0, all_to_all())
    assert await bench.settle() == []
    assert bench.installer.is_confirmed("large")

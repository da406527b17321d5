import asyncio

import pytest

from hocket.controller.forwarding.openflow.compiler import Compiler
from hocket.controller.forwarding.openflow.reconciler import GRACE_S, RETRY_S, Reconciler
from hocket.routing.plan import Flow, PathShare
from hocket.topology.paths import Paths
from support.fabrics import AWKWARD
from support.model_tables import ModelSwitch, endings, packet

FABRIC = AWKWARD["fat-tree"]
FLOW = Flow("job", "h0", "h7")
VIA_A0, *_, VIA_A1 = Paths(FABRIC).between("h0", "h7")


class Bench:
    def __init__(self):
        self.changes = []
        self.switches = {name: ModelSwitch(name, self.note) for name in FABRIC.switches}
        self.connected = dict(self.switches)
        self.compiler = Compiler(FABRIC)
        self.wake = asyncio.Event()
        self.reconciler = Reconciler(self.compiler.layout, self.connected, self.wake)

    def note(self, switch, key):
        self.changes.append(switch)

    async def pin(self, path, now=0.0):
        """Returns the switches that changed, in order."""
        self.changes = []
        self.desired = self.compiler.compile(
            frozenset(), {FLOW: (PathShare(path, 1),)} if path else {}
        )
        await self.reconciler.converge(self.desired, now)
        return self.changes

    @property
    def tables(self):
        return {name: switch.rules for name, switch in self.switches.items()}


@pytest.fixture
async def bench():
    bench = Bench()
    await bench.pin(None)
    return bench


async def test_a_move_writes_the_ingress_last_and_clears_the_old_path_after_a_grace(bench):
    assert await bench.pin(VIA_A0) == ["a0-0", "e0-0"]
    assert await bench.pin(VIA_A1, now=5) == ["a0-1", "e0-0"]
    assert bench.reconciler.next_due() == 5 + GRACE_S
    assert await bench.pin(VIA_A1, now=5 + GRACE_S) == ["a0-0"]
    assert bench.tables == bench.desired.tables


async def test_a_full_table_midway_leaves_the_ingress_alone_until_there_is_room(bench):
    middle = bench.switches["a0-0"]
    middle.capacity = len(middle.rules)
    assert await bench.pin(VIA_A0) == []
    assert bench.reconciler.alarms() == ["a0-0 refused a rule: its table is full"]
    assert not bench.reconciler.holds(FLOW, bench.desired)
    assert endings(FABRIC, bench.tables, "h0", packet(FABRIC, "h0", "h7")) == {"h7"}

    middle.capacity = None
    assert await bench.pin(VIA_A0, now=RETRY_S) == ["a0-0", "e0-0"]
    assert not bench.reconciler.alarms()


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


async def test_a_switch_that_stops_answering_holds_up_only_its_own_paths(bench):
    answering = asyncio.Event()
    stuck, write = bench.switches["a0-0"], bench.switches["a0-0"].write

    async def slow_write(rules):
        await answering.wait()
        return await write(rules)

    stuck.write = slow_write
    assert await bench.pin(VIA_A0) == []
    assert await bench.pin(VIA_A1) == ["a0-1", "e0-0"]
    answering.set()
    await asyncio.wait_for(bench.wake.wait(), 5)

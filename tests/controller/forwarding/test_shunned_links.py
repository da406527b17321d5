"""Packets walked through the tables: jobs keep off a healed link, and its echoes stay on it."""

from random import Random

import pytest

from hocket.controller.forwarding.hybrid.compiler import HybridCompiler
from hocket.controller.forwarding.hybrid.forwarding import HybridForwarding
from hocket.controller.forwarding.hybrid.hold_down import HoldDown
from hocket.controller.forwarding.interface import ECHOES, ConnectionRoute
from hocket.controller.forwarding.openflow.walk import ip_headers
from hocket.controller.network.links import LinkHealth
from hocket.diagnosis.links import echoes_only
from hocket.proto.five_tuple import UDP, FiveTuple
from hocket.routing.plan import Flow, PathShare
from hocket.topology.fabric import link_of
from hocket.topology.paths import Paths
from support.fabrics import AWKWARD
from support.model_tables import compile_all, compiled, journeys, packet, tables_of

SHAPES = ("fat-tree", "parallel", "three spines", "shared cores")


def inner_links(fabric):
    return [k for k, link in enumerate(fabric.links) if {link.a, link.b} <= fabric.switches.keys()]


@pytest.mark.parametrize("shape", SHAPES)
def test_only_the_echoes_cross_a_healed_link_and_not_a_drained_one(shape):
    fabric, random = AWKWARD[shape], Random(shape)
    for _ in range(10):
        src, dst = random.sample(list(fabric.hosts_at), 2)
        src, dst = fabric.hosts_at[src][0], fabric.hosts_at[dst][0]
        path = random.choice(list(Paths(fabric).between(src, dst)))
        link = frozenset({link_of(random.choice(path[1:-1]))})
        ends = fabric.hosts[src].address, fabric.hosts[dst].address
        route = ConnectionRoute((PathShare(path, 1),), [[FiveTuple(UDP, *ends, 6700, 6701)]])
        compiler = compiled(fabric, {Flow(ECHOES, src, dst): route})
        compiler.set_echoes_only(link)
        compiler.set_down(link)
        tables = compile_all(compiler).desired.tables
        assert journeys(fabric, tables, src, ip_headers(*ends, UDP, 6700, 6701)) == [(dst, path)]
        for ending, way in journeys(fabric, tables, src, packet(fabric, src, dst)):
            assert (ending, link.intersection(map(link_of, way))) == (dst, set())
        compiler.set_echoes_only(frozenset())
        assert compile_all(compiler).desired.tables == tables_of(fabric, down=link)


def hybrid_with(fabric, link, hosts, **options):
    compiler = HybridCompiler(fabric, **options)
    compiler.set_job("gpt", hosts)
    compiler.set_shunned(frozenset({link}))
    compiler.set_down(frozenset({link}))
    return compile_all(compiler)


@pytest.mark.parametrize("shape", SHAPES)
def test_under_hybrid_a_job_with_no_route_keeps_off_a_shunned_link_both_ways(shape):
    fabric = AWKWARD[shape]
    for link in inner_links(fabric):
        compiler = hybrid_with(fabric, link, list(fabric.hosts))
        for dst in fabric.hosts:
            tables = HybridForwarding._as_forwarded(None, fabric, compiler.desired.tables, dst)
            for src in fabric.hosts.keys() - {dst}:
                for ending, way in journeys(fabric, tables, src, packet(fabric, src, dst)):
                    assert (ending, link in map(link_of, way)) == (dst, False)
        compiler.set_job("gpt", ())
        assert compiler.desired.tables == HybridCompiler(fabric).desired.tables


def test_bypasses_keep_to_the_budget_and_are_not_made_for_a_cut():
    fabric = AWKWARD["three spines"]
    (link,) = fabric.links_between("l0", "s0")
    compiler = hybrid_with(fabric, link, list(fabric.hosts), budget=1)
    assert compiler.bypasses.over_budget == {"gpt"}
    assert sum(each.choose == "route" for each in compiler.desired.tables["l0"].values()) == 1
    compiler.set_shunned(frozenset())
    assert compiler.desired.tables == HybridCompiler(fabric).desired.tables


def test_a_link_that_swallows_the_route_checks_is_shunned_and_keeps_its_echoes():
    fabric = AWKWARD["three spines"]
    health, (link,) = LinkHealth(fabric, lambda: None), fabric.links_between("l0", "s0")
    for switch in fabric.switches:
        health.on_switch(switch, connected=True)
    hold_down = HoldDown(fabric, health, settle_s=30)
    hold_down.on_routing(link, False, 0)
    hold_down.on_routing(link, True, 29)
    assert health.shunned == echoes_only(health.down) == {link}
    hold_down.on_routing(link, True, 30)
    assert not health.down

"""Hybrid's tables, and which links its pins may use."""

import asyncio
from contextlib import ExitStack
from itertools import pairwise

import pytest

from hocket.controller.configuration import configure
from hocket.controller.daemon import Daemon
from hocket.controller.forwarding.hybrid.compiler import HybridCompiler, probe_rules
from hocket.controller.forwarding.hybrid.hold_down import HoldDown
from hocket.controller.network.links import LinkHealth
from hocket.emulation.addressing import with_routed_addresses
from hocket.emulation.waiting import wait_for
from hocket.formats.errors import InputError
from hocket.routing.plan import Flow, PathShare
from hocket.topology.fabric import link_of
from support.daemons import LocalDaemon
from support.jobs import ring_request
from support.lab import fat_tree, leaf_spine
from support.model_tables import compile_all
from support.scripted_switch import ScriptedSwitch

FABRIC = with_routed_addresses(fat_tree())


def path_along(nodes):
    return tuple(
        next(out for out in FABRIC.outgoing[a] if FABRIC.channels[out].dst == b)
        for a, b in pairwise(nodes.split())
    )


def pins(path, down=()):
    """The next switch for each switch that has a pin."""
    compiler = HybridCompiler(FABRIC)
    compiler.set_routes({Flow("gpt", "h0", FABRIC.channels[path[-1]].dst): (PathShare(path, 1),)})
    compile_all(compiler).set_down(frozenset(down))
    found = {}
    for switch, table in compile_all(compiler).desired.tables.items():
        others = {key: action for key, action in table.items() if action.choose != "route"}
        assert others == probe_rules(FABRIC, switch)
        for action in (action for action in table.values() if action.choose == "route"):
            found[switch] = FABRIC.channels[FABRIC.channel_at(switch, action.ports[0])].dst
    return found


def test_a_pin_is_only_where_routing_has_a_choice_and_goes_with_any_link_of_its_path():
    path = path_along("h0 e0-0 a0-0 c1 a1-0 e1-0 h4")
    assert pins(path) == {"e0-0": "a0-0", "a0-0": "c1"}
    assert all(pins(path, [link_of(channel)]) == {} for channel in path)


def test_a_pin_keeps_its_flow_off_a_drained_link_that_routing_still_uses():
    drained = FABRIC.links_between("e0-0", "a0-1")
    assert pins(path_along("h0 e0-0 a0-0 e0-1 h2"), drained) == {"e0-0": "a0-0"}


def test_a_path_longer_than_the_shortest_is_not_pinned():
    assert pins(path_along("h0 e0-0 a0-0 c0 a0-0 e0-1 h2")) == {}


def test_a_link_that_comes_back_waits_for_routing_to_settle():
    health, (link,) = LinkHealth(FABRIC, lambda: None), FABRIC.links_between("e0-0", "a0-0")
    links, port = HoldDown(FABRIC, health, settle_s=30), FABRIC.links[link].a_port
    for switch in FABRIC.switches:
        links.on_ports(switch, dict.fromkeys(range(1, 5), True), 0)
        health.on_switch(switch, connected=True)
    assert not health.down
    links.on_port("e0-0", port, False, 1)
    links.on_port("e0-0", port, True, 2)
    links.on_next_hop("e0-0", port, True, 31)
    assert link in health.down
    links.on_next_hop("e0-0", port, True, 32)
    assert not health.down
    links.on_next_hop("e0-0", port, False, 33)
    assert link in health.down


def test_no_pin_is_written_towards_a_next_hop_whose_mac_is_not_known(tmp_path):
    fabric = with_routed_addresses(leaf_spine())
    with (
        LocalDaemon(tmp_path, fabric, forwarding="hybrid", policy="least-loaded") as daemon,
        ScriptedSwitch(daemon.openflow, 1) as switch,
    ):
        daemon.call("SubmitJob", ring_request("gpt", "h0 h2"))
        (alarm,) = wait_for(lambda: list(daemon.state().alarms), "an alarm")
        assert "does not answer ARP" in alarm
        assert not switch.groups
        assert not daemon.job("gpt").installed


def test_a_trace_follows_the_routing_where_there_is_no_pin(tmp_path):
    fabric = with_routed_addresses(leaf_spine())
    with LocalDaemon(tmp_path, fabric, forwarding="hybrid") as daemon, ExitStack() as stack:
        for switch in fabric.switches.values():
            stack.enter_context(ScriptedSwitch(daemon.openflow, switch.dpid))
        wait_for(lambda: daemon.state().receipt.installed, "the switches")
        journeys = asyncio.run(daemon.pipeline.forwarding.trace("h0", "h2", 6, 40000, 8))
    assert [(ending, fabric.nodes_of(path)) for ending, path, _ in journeys] == [
        ("delivered", ["h0", "l0", spine, "l1", "h2"]) for spine in ("s0", "s1")
    ]


def test_a_fabric_that_is_not_routed_is_refused(tmp_path):
    flags = LocalDaemon(tmp_path, leaf_spine(), forwarding="hybrid").flags
    with pytest.raises(InputError, match="is for switches that route"):
        asyncio.run(Daemon(lambda: configure(None, flags)).run())

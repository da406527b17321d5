from collections import Counter
from itertools import permutations, product

import pytest

from hocket.controller.forwarding.openflow.compiler import Compiler
from hocket.controller.forwarding.openflow.port_classes import fewest_connections
from hocket.controller.forwarding.openflow.rules import Priority
from hocket.controller.forwarding.openflow.walk import matches
from hocket.routing.plan import Flow, PathShare
from hocket.topology.document import fabric_from_document
from hocket.topology.fabric import link_of
from hocket.topology.paths import Paths
from support.fabrics import AWKWARD, generated, spelled_out
from support.model_tables import (
    EVERY_SHAPE,
    SEVERAL_PORTS,
    arp_request,
    compiled,
    endings,
    journeys,
    packet,
    tables_of,
)

every_fabric = pytest.mark.parametrize("fabric", EVERY_SHAPE.values(), ids=EVERY_SHAPE)


def route_over(fabric, src, dst, shares):
    paths = list(Paths(fabric).between(src, dst))[::-1]
    return tuple(PathShare(*part) for part in zip(paths, shares, strict=False))


def only_path(fabric, tables, src, headers):
    ((_, path),) = journeys(fabric, tables, src, headers)
    return path


@every_fabric
def test_the_base_layer_uses_exactly_the_candidate_paths(fabric):
    tables = tables_of(fabric)
    for src, dst in permutations(fabric.hosts, 2):
        for headers in (
            packet(fabric, src, dst),
            packet(fabric, src, dst, 1, 17),
            arp_request(fabric, dst),
        ):
            expected = {(dst, path) for path in Paths(fabric).between(src, dst)}
            found = set(journeys(fabric, tables, src, headers))
            # A NIC may send by a port from which the way is longer, which no plan would choose.
            shortest = min(len(path) for _, path in found)
            assert {ending for ending, _ in found} == {dst}
            assert {(end, path) for end, path in found if len(path) == shortest} == expected


@every_fabric
def test_an_address_that_no_host_has_is_dropped_whatever_its_port(fabric):
    tables = tables_of(fabric, port_classes=True)
    for src in fabric.hosts:
        for address in ("10.0.0.0", "10.0.1.4", "10.9.9.9"):
            for port, protocol in product((40000, 0xF000, 0xF001), (6, 17)):
                headers = packet(fabric, src, address, port, protocol)
                assert endings(fabric, tables, src, headers) == {"dropped"}


def test_addresses_in_no_order_still_reach_their_hosts():
    addresses = {"a": "192.168.0.1", "b": "192.168.0.2", "c": "192.168.0.3", "d": "10.1.1.1"}
    links = [["a", "l0"], ["b", "l1"], ["c", "l0"], ["d", "l1"], ["l0", "s"], ["l1", "s"]]
    hosts = [{"name": name, "address": address} for name, address in addresses.items()]
    fabric = fabric_from_document({"hosts": hosts, "links": links, "link_rate": 1e9})
    tables = tables_of(fabric)
    for src, dst in permutations(addresses, 2):
        assert endings(fabric, tables, src, packet(fabric, src, dst)) == {dst}


@every_fabric
def test_a_pin_holds_a_pair_to_any_of_its_paths(fabric):
    src, *_, dst = fabric.hosts
    for path in Paths(fabric).between(src, dst):
        tables = tables_of(fabric, {Flow("job", src, dst): (PathShare(path, 1),)})
        found = journeys(fabric, tables, src, packet(fabric, src, dst))
        assert {ending for ending, _ in found} == {dst}
        assert [taken for _, taken in found if taken[0] == path[0]] == [path]


@pytest.mark.parametrize("fabric", SEVERAL_PORTS.values(), ids=SEVERAL_PORTS)
def test_a_route_over_both_ports_of_a_nic_holds_whichever_port_it_sends_by(fabric):
    src, *_, dst = fabric.hosts
    first, *_, last = Paths(fabric).between(src, dst)
    assert first[0] != last[0]
    tables = tables_of(
        fabric, {Flow("job", src, dst): (PathShare(first, 0.5), PathShare(last, 0.5))}
    )
    for port in range(40000, 40032):
        assert journeys(fabric, tables, src, packet(fabric, src, dst, port)) == [
            (dst, first),
            (dst, last),
        ]


@pytest.mark.parametrize("name", ["dual ToR", "mixed ports"])
def test_a_nic_that_loses_one_port_is_reached_by_the_other_from_everywhere(name):
    fabric = SEVERAL_PORTS[name]
    for src, dst in permutations(fabric.hosts, 2):
        for out in fabric.outgoing[dst] if len(fabric.outgoing[dst]) > 1 else ():
            down = [link_of(out)]
            tables = tables_of(fabric, down=down, port_classes=True)
            for headers in (packet(fabric, src, dst, 0xF001, 17), arp_request(fabric, dst)):
                assert endings(fabric.with_down(down), tables, src, headers) == {dst}


def test_networks_that_are_not_joined_get_no_rules_for_each_other_and_raise_no_alarm():
    fabric = spelled_out(
        {"h0": "l0", "h1": "l1", "h2": "l2", "h3": "l3"}, "l0-s0 l1-s0 l2-s1 l3-s1"
    )
    compiler = compiled(fabric)
    tables = compiler.desired.tables
    assert compiler.next_hops.cut_off() is None
    assert endings(fabric, tables, "h2", packet(fabric, "h2", "h3")) == {"h3"}
    assert endings(fabric, tables, "h2", packet(fabric, "h2", "h0")) == {"dropped"}
    assert not [key for key in tables["s1"] if key.pair[1] == fabric.hosts["h0"].address]


def test_a_storage_host_is_reached_like_any_other():
    fabric = generated("leaf-spine", leaves=2, spines=2, hosts_per_leaf=1, storage_hosts=1)
    (storage,), tables = fabric.storage, tables_of(fabric)
    assert endings(fabric, tables, "h1", packet(fabric, "h1", storage)) == {storage}
    assert endings(fabric, tables, storage, packet(fabric, storage, "h1")) == {"h1"}


@every_fabric
def test_udp_is_hashed_by_its_ports_wherever_there_is_a_choice(fabric):
    for down in ((), *([link] for link in range(len(fabric.links)))):
        tables = tables_of(fabric, down=down)
        for (switch, table), dst in product(tables.items(), fabric.hosts):
            headers = packet(fabric, "h0", dst, protocol=17)
            key = max(
                (k for k in table if matches(k, headers)), key=lambda k: k.priority, default=None
            )
            if key and key.priority != Priority.TURNED_FROM_ABOVE:
                assert table[key].choose != "hash", (down, switch, key)


@pytest.mark.parametrize("protocol", [6, 17])
def test_port_ranges_split_ephemeral_ports_by_the_shares(protocol):
    fabric = AWKWARD["fat-tree"]
    route = route_over(fabric, "h0", "h7", (7 / 16, 6 / 16, 3 / 16))
    tables = tables_of(fabric, {Flow("job", "h0", "h7"): route})
    even_ports = range(49152, 49152 + 64, 2)
    taken = Counter(
        only_path(fabric, tables, "h0", packet(fabric, "h0", "h7", port, protocol))
        for port in even_ports
    )
    assert {path: count / len(even_ports) for path, count in taken.items()} == dict(route)


@pytest.mark.parametrize("name", ["fat-tree", "damaged", "parallel", "shared cores"])
def test_the_ports_that_an_agent_is_told_take_the_planned_paths(name):
    fabric = AWKWARD[name]
    src, *_, dst = reversed(fabric.hosts)
    flow, route = Flow("job", src, dst), route_over(fabric, src, dst, (2 / 3, 1 / 3))
    compiler = compiled(fabric, {flow: route}, choosing={"job"}, port_classes=True)
    classes = compiler.flows.pins[flow].connections
    assert [count for _, count in classes] == [2, 1]
    for (path, _), ((value, mask), _) in zip(route, classes, strict=True):
        for port in (value, value | 0xFFFF & ~mask):
            assert (
                only_path(fabric, compiler.desired.tables, src, packet(fabric, src, dst, port))
                == path
            )


def test_port_classes_need_no_rules_for_jobs():
    fabric = AWKWARD["fat-tree"]
    routes = {
        Flow("job", src, dst): route_over(fabric, src, dst, (0.5, 0.5))
        for src, dst in permutations(fabric.hosts, 2)
    }
    idle = tables_of(fabric, port_classes=True)
    assert tables_of(fabric, routes, choosing={"job"}, port_classes=True) == idle


def test_a_dead_path_gives_its_share_to_the_others():
    fabric = AWKWARD["three spines"]
    flow, route = Flow("job", "h0", "h1"), route_over(fabric, "h0", "h1", (0.25, 0.25, 0.5))
    down = frozenset({link_of(route[0].path[2])})
    compiler = compiled(fabric, {flow: route}, down, {"job"}, port_classes=True)
    assert [count for _, count in compiler.flows.pins[flow].connections] == [1, 2]
    for port in range(0xF000, 0xF004):
        headers = packet(fabric, "h0", "h1", port)
        assert endings(fabric.with_down(down), compiler.desired.tables, "h0", headers) == {"h1"}


@pytest.mark.parametrize(("detours", "ending"), [(False, "dropped"), (True, "h1")])
def test_a_detour_is_taken_only_where_allowed(detours, ending):
    fabric = generated("leaf-spine", leaves=3, spines=2, hosts_per_leaf=1)
    down = frozenset(fabric.links_between("l0", "s0") + fabric.links_between("l1", "s1"))
    compiler = compiled(fabric, down=down, port_classes=True, detours=detours)
    assert compiler.next_hops.cut_off()[:2] == (2, "l1")
    for port in (40000, 0xF000, 0xF001):
        headers = packet(fabric, "h0", "h1", port)
        assert endings(fabric.with_down(down), compiler.desired.tables, "h0", headers) == {ending}


@pytest.mark.parametrize("k", [4, 6, 8])
def test_switches_that_hash_alike_still_use_every_core(k):
    fabric = generated("fat-tree", k=k, hosts_per_edge=1)
    layout = Compiler(fabric).layout
    edge, aggregation = (
        layout.spread(fabric.heights[s], layout.ports(layout.uplinks[s])).ports
        for s in ("e0-0", "a0-0")
    )
    cores = Counter((edge[h % len(edge)], aggregation[h % len(aggregation)]) for h in range(256))
    assert len(cores) == k * k // 4
    assert max(cores.values()) <= 1.15 * min(cores.values())


def test_shares_become_the_fewest_connections():
    assert fewest_connections((1.0,)) == [1]
    assert fewest_connections((0.2, 0.8)) == [1, 4]
    assert fewest_connections((15 / 16, 1 / 16)) == [15, 1]

from collections import Counter
from itertools import permutations

import pytest

from hocket.controller.forwarding.openflow.compiler import Compiler
from hocket.controller.forwarding.openflow.port_classes import fewest_connections
from hocket.routing.plan import Flow, PathShare
from hocket.topology.document import fabric_from_document
from hocket.topology.paths import Paths
from support.fabrics import AWKWARD, generated
from support.model_tables import arp_request, endings, journeys, packet

NO_FAILURE = frozenset()
every_fabric = pytest.mark.parametrize("fabric", AWKWARD.values(), ids=AWKWARD)


def route_over(fabric, src, dst, shares):
    paths = list(Paths(fabric).between(src, dst))[::-1]
    return tuple(PathShare(*part) for part in zip(paths, shares, strict=False))


def only_path(fabric, tables, src, headers):
    ((_, path),) = journeys(fabric, tables, src, headers)
    return path


@every_fabric
def test_the_base_layer_uses_exactly_the_candidate_paths(fabric):
    tables = Compiler(fabric).compile(NO_FAILURE, {}).tables
    for src, dst in permutations(fabric.hosts, 2):
        for headers in (packet(fabric, src, dst), arp_request(fabric, dst)):
            expected = {(dst, path) for path in Paths(fabric).between(src, dst)}
            assert expected
            assert set(journeys(fabric, tables, src, headers)) == expected


@every_fabric
def test_an_address_that_no_host_has_is_dropped_whatever_its_port(fabric):
    tables = Compiler(fabric, port_classes=True).compile(NO_FAILURE, {}).tables
    for src in fabric.hosts:
        for address in ("10.0.0.0", "10.0.1.3", "10.9.9.9"):
            for port in (40000, 0xF000, 0xF001):
                assert endings(fabric, tables, src, packet(fabric, src, address, port)) == {
                    "dropped"
                }


def test_addresses_in_no_order_still_reach_their_hosts():
    addresses = {"a": "192.168.0.1", "b": "192.168.0.2", "c": "192.168.0.3", "d": "10.1.1.1"}
    links = [["a", "l0"], ["b", "l1"], ["c", "l0"], ["d", "l1"], ["l0", "s"], ["l1", "s"]]
    hosts = [{"name": name, "address": address} for name, address in addresses.items()]
    fabric = fabric_from_document({"hosts": hosts, "links": links, "link_rate": 1e9})
    tables = Compiler(fabric).compile(NO_FAILURE, {}).tables
    for src, dst in permutations(addresses, 2):
        assert endings(fabric, tables, src, packet(fabric, src, dst)) == {dst}


@every_fabric
def test_a_pin_holds_a_pair_to_any_of_its_paths(fabric):
    src, *_, dst = fabric.hosts
    compiler = Compiler(fabric)
    for path in Paths(fabric).between(src, dst):
        tables = compiler.compile(NO_FAILURE, {Flow("job", src, dst): (PathShare(path, 1),)}).tables
        assert only_path(fabric, tables, src, packet(fabric, src, dst)) == path


@pytest.mark.parametrize("protocol", [6, 17])
def test_port_ranges_split_ephemeral_ports_by_the_shares(protocol):
    fabric = AWKWARD["fat-tree"]
    route = route_over(fabric, "h0", "h7", (7 / 16, 6 / 16, 3 / 16))
    tables = Compiler(fabric).compile(NO_FAILURE, {Flow("job", "h0", "h7"): route}).tables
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
    desired = Compiler(fabric, port_classes=True).compile(NO_FAILURE, {flow: route}, {"job"})
    classes = desired.pins[flow].connections
    assert [count for _, count in classes] == [2, 1]
    for (path, _), ((value, mask), _) in zip(route, classes, strict=True):
        for port in (value, value | 0xFFFF & ~mask):
            assert only_path(fabric, desired.tables, src, packet(fabric, src, dst, port)) == path


def test_port_classes_need_no_rules_for_jobs():
    fabric = AWKWARD["fat-tree"]
    compiler = Compiler(fabric, port_classes=True)
    routes = {
        Flow("job", src, dst): route_over(fabric, src, dst, (0.5, 0.5))
        for src, dst in permutations(fabric.hosts, 2)
    }
    idle = compiler.compile(NO_FAILURE, {}).tables
    assert compiler.compile(NO_FAILURE, routes, {"job"}).tables == idle


def test_a_dead_path_gives_its_share_to_the_others():
    fabric = AWKWARD["three spines"]
    flow, route = Flow("job", "h0", "h1"), route_over(fabric, "h0", "h1", (0.25, 0.25, 0.5))
    down = frozenset({route[0].path[2] // 2})
    desired = Compiler(fabric, port_classes=True).compile(down, {flow: route}, {"job"})
    assert [count for _, count in desired.pins[flow].connections] == [1, 2]
    for port in range(0xF000, 0xF004):
        headers = packet(fabric, "h0", "h1", port)
        assert endings(fabric.with_down(down), desired.tables, "h0", headers) == {"h1"}


@pytest.mark.parametrize(("detours", "ending"), [(False, "dropped"), (True, "h1")])
def test_a_detour_is_taken_only_where_allowed(detours, ending):
    fabric = generated("leaf-spine", leaves=3, spines=2, hosts_per_leaf=1)
    down = frozenset(fabric.links_between("l0", "s0") + fabric.links_between("l1", "s1"))
    desired = Compiler(fabric, port_classes=True, detours=detours).compile(down, {})
    assert set(desired.base.cut_off) == {("l0", "l1"), ("l1", "l0")}
    for port in (40000, 0xF000, 0xF001):
        headers = packet(fabric, "h0", "h1", port)
        assert endings(fabric.with_down(down), desired.tables, "h0", headers) == {ending}


@pytest.mark.parametrize("k", [4, 6, 8])
def test_switches_that_hash_alike_still_use_every_core(k):
    fabric = generated("fat-tree", k=k, hosts_per_edge=1)
    layout = Compiler(fabric).layout
    edge, aggregation = (layout.spread(s, layout.uplinks[s]).ports for s in ("e0-0", "a0-0"))
    cores = Counter((edge[h % len(edge)], aggregation[h % len(aggregation)]) for h in range(256))
    assert len(cores) == k * k // 4
    assert max(cores.values()) <= 1.15 * min(cores.values())


def test_shares_become_the_fewest_connections():
    assert fewest_connections([1.0]) == [1]
    assert fewest_connections([0.2, 0.8]) == [1, 4]
    assert fewest_connections([15 / 16, 1 / 16]) == [15, 1]

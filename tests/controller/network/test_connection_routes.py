import random
from collections import Counter
from dataclasses import replace

import pytest

from hocket.controller.forwarding.interface import ConnectionRoute, connections_on, moves_traffic
from hocket.controller.forwarding.openflow.rules import Priority
from hocket.controller.forwarding.openflow.walk import ip_headers
from hocket.controller.jobs.connections import JobConnections, PairConnections
from hocket.controller.network.connection_routes import place
from hocket.controller.network.routing_session import Request, RoutingSession
from hocket.proto.five_tuple import TCP, UDP, FiveTuple
from hocket.routing.options import RoutingOptions
from hocket.routing.plan import Flow, PathShare
from hocket.topology.paths import Paths
from support.fabrics import generated
from support.jobs import ring
from support.model_tables import EVERY_SHAPE, compile_all, compiled, journeys, tables_of

FABRIC = generated("leaf-spine", leaves=2, spines=4, hosts_per_leaf=2, uplink_rate="2Mbps")
PATHS = list(Paths(FABRIC).between("h0", "h2"))


def queue_pairs(count, src="h0", dst="h2", fabric=FABRIC, first=50000):
    addresses = fabric.hosts[src].address, fabric.hosts[dst].address
    return tuple(FiveTuple(UDP, *addresses, first + number, 4791) for number in range(count))


def route_of(parts, paths=PATHS):
    return tuple(PathShare(p, n / sum(parts)) for p, n in zip(paths, parts, strict=False) if n)


def path_by_connection(route):
    return {each: path for path, connections in connections_on(route) for each in connections}


def test_any_change_of_shares_moves_the_fewest_connections():
    rng, connections, before = random.Random(1), PairConnections(queue_pairs(8)), ()
    for _ in range(200):
        wanted = Counter(rng.choices(PATHS, k=8))
        after = place(route_of([wanted[path] for path in PATHS]), connections, before)
        old, new = path_by_connection(before), path_by_connection(after)
        assert Counter(new.values()) == wanted
        moved = sum(old[each] != new[each] for each in old)
        assert moved == (Counter(old.values()) - wanted).total()
        before = after


def test_connections_that_open_close_or_are_idle_displace_no_other():
    route, connections = route_of([1, 1, 1, 1]), queue_pairs(8)
    three = place(route, PairConnections(connections[1:4]))
    four = place(route, PairConnections(connections[:4], idle=connections[4:]), three)
    assert not moves_traffic(three, four)
    assert len({path_by_connection(four)[each] for each in connections[:4]}) == 4
    assert not moves_traffic(four, place(route, PairConnections(connections[2:4]), four))


@pytest.mark.parametrize("shape", EVERY_SHAPE)
def test_each_connection_takes_its_own_path_and_others_are_hashed(shape):
    fabric = EVERY_SHAPE[shape]
    src, *_, dst = fabric.hosts
    paths = list(Paths(fabric).between(src, dst))[:4]
    connections = queue_pairs(4, src, dst, fabric)
    route = place(route_of([1] * len(paths), paths), PairConnections(connections))
    tables = tables_of(fabric, {Flow("job", src, dst): route})

    def taken(tables, connection):
        headers = ip_headers(*connection[1:3], UDP, *connection[3:])
        return {path for _, path in journeys(fabric, tables, src, headers)}

    for path, on_path in connections_on(route):
        for each in on_path:
            assert {way for way in taken(tables, each) if way[0] == path[0]} == {path}
    for other in (connections[0]._replace(src_port=9), connections[0]._replace(dst_port=9)):
        assert taken(tables, other) == taken(tables_of(fabric), other)


def test_a_move_changes_only_its_own_rules_and_jobs_may_share_a_pair():
    flow, ours = Flow("a", "h0", "h2"), PairConnections(queue_pairs(4))
    theirs = place(route_of([1]), PairConnections(queue_pairs(2, first=50003)))
    before = place(route_of([1, 1, 1, 1]), ours)
    compiler = compiled(FABRIC, {flow: before, flow._replace(job="b"): theirs})
    assert not compiler.flows.displaced
    assert len(compiler.desired.pins) == 5  # The port that both name is pinned once.
    compiler.desired.take_changes()
    compiler.set_routes({flow: place(route_of([0, 2, 1, 1]), ours, before)})
    changed = compile_all(compiler).desired.take_changes()
    assert {key.pinned for keys in changed.values() for key in keys} == set(before.connections[0])
    compiler.set_routes(dict.fromkeys([flow, flow._replace(job="b")]))
    assert compile_all(compiler).desired.tables == tables_of(FABRIC)


def replan(options, both_ways=True, **others):
    by_pair = {("h0", "h2"): PairConnections(queue_pairs(4))}
    if both_ways:
        by_pair["h2", "h0"] = PairConnections(queue_pairs(4, "h2", "h0"))
    jobs = {"a": ring("a", "h0 h2", size_bytes=1e6, steering="ports", connections=4), **others}
    request = Request(frozenset(), {}, jobs, (), {"a": JobConnections(by_pair, 4)})
    return RoutingSession(FABRIC, options, 0.0, {}).replan(request)


def test_a_pair_with_no_reported_connection_is_left_to_hashing():
    reply = replan(RoutingOptions(max_paths=4), both_ways=False)
    ((flow, route),) = reply.changes["a"].routes.items()
    assert flow == Flow("a", "h0", "h2")
    assert isinstance(route, ConnectionRoute)
    assert [len(on_path) for on_path in route.connections] == [1, 1, 1, 1]
    assert "1 of its pairs left to hashing, because it has reported no" in reply.notes["a"]


@pytest.mark.parametrize("protocol", [TCP, UDP])
def test_an_nccl_job_with_no_queue_pair_is_said_to_be_unseen(protocol):
    job = ring("a", "h0 h2", size_bytes=1e6, steering="ports", connections=1)
    job = replace(job, profile=replace(job.profile, backend="nccl"))
    opened = tuple(each._replace(protocol=protocol) for each in queue_pairs(1))
    connections = JobConnections({("h0", "h2"): PairConnections(opened)}, 1)
    request = Request(frozenset(), {}, {"a": job}, (), {"a": connections})
    notes = RoutingSession(FABRIC, RoutingOptions(), 0.0, {}).replan(request).notes
    assert ("may have fallen back to TCP" in notes["a"]) == (protocol == TCP)


def test_a_split_job_that_has_not_started_has_a_plan_but_takes_no_rules():
    jobs = {"a": ring("a", "h0 h2", size_bytes=1e6, steering="ports", connections=4)}
    request = Request(frozenset(), {}, jobs, (), {"a": JobConnections(is_awaited=True)})
    reply = RoutingSession(FABRIC, RoutingOptions(), 0.0, {}).replan(request)
    routes = reply.changes["a"].routes
    assert [len(route) for route in routes.values()] == [4, 4]
    assert tables_of(FABRIC, routes) == tables_of(FABRIC)
    assert "until it runs with the shim" in reply.notes["a"]


def test_queue_pairs_that_may_not_be_split_are_not_put_on_one_path_to_their_cost():
    reply = replan(RoutingOptions(max_paths=1))
    assert not reply.changes
    assert "better hashed than on one path" in reply.notes["a"]


@pytest.mark.parametrize(("budget", "fits"), [(5, True), (4, False)])
def test_connections_and_other_jobs_pins_share_the_rule_budget(budget, fits):
    reply = replan(
        RoutingOptions(max_paths=4, rule_budget=budget), b=ring("b", "h1 h3", connections=1)
    )
    routes = {flow: way for job in reply.changes.values() for flow, way in job.routes.items()}
    tables = tables_of(FABRIC, routes).values()
    most = max(sum(key.priority >= Priority.PAIR for key in table) for table in tables)
    assert most == (5 if fits else 1)
    assert ("within a budget of 4 rules" in reply.notes.get("a", "")) != fits

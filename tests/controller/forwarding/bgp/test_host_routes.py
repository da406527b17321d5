"""The table of host routes and the switches' lines, on a model of BGP."""

import random
from dataclasses import replace
from functools import cache
from itertools import permutations

import pytest

from hocket.controller.forwarding.bgp.shunning import Shunning
from hocket.controller.forwarding.bgp.table import HostRoutes
from hocket.routing.options import RoutingOptions
from hocket.routing.plan import Flow, PathShare
from hocket.routing.router import route
from hocket.topology.fabric import link_of
from hocket.topology.paths import Paths
from support.bgp_model import ModelFabric
from support.fabrics import AWKWARD, generated
from support.jobs import ring

FABRICS = {name: AWKWARD[name] for name in AWKWARD if name != "ring"} | {
    "uneven": generated("leaf-spine", leaves=4, spines=3, hosts_per_leaf=1, missing=[["l1", "s0"]]),
    "dual ToR": generated("leaf-spine", leaves=3, spines=2, hosts_per_leaf=1, dual_tor=True),
    "dual plane": generated("leaf-spine", leaves=2, spines=2, hosts_per_leaf=2, dual_plane=True),
    "wide": generated("leaf-spine", leaves=3, spines=11, hosts_per_leaf=3, missing=[["l1", "s2"]]),
}
NOTHING = frozenset()


@cache
def model_of(name):
    return ModelFabric(FABRICS[name])


def table_of(model, budget=4000):
    return HostRoutes(model.beacons, Paths(model.fabric), budget)


def settled(model, table):
    """The changes, as beacons by switch and host."""
    return {
        (switch, host): model.beacons.next_hops(hops, host)
        for switch, changes in table.settle()
        for host, hops in changes.items()
    }


def walks(model, src, dst, routes, cut):
    fabric = model.fabric
    for out in fabric.outgoing[src]:
        edge = fabric.channels[out].dst
        if link_of(out) not in cut and model.own_hops(edge, dst, cut):
            yield from model.walks(edge, dst, routes, cut, (out,))


def inner_links(fabric):
    return sorted(
        set(range(len(fabric.links))) - {link_of(fabric.outgoing[h][0]) for h in fabric.hosts}
    )


@pytest.mark.parametrize("name", FABRICS)
def test_no_order_of_routes_and_failures_makes_a_loop_or_a_black_hole(name):
    model, chance = model_of(name), random.Random(name)
    fabric, table = model.fabric, table_of(model)
    paths, pairs = Paths(fabric), list(permutations(fabric.hosts, 2))
    held, on_the_way, cut, steered = {}, [], NOTHING, 0
    for _ in range(150):
        for src, dst in chance.sample(pairs, 3):
            options = list(paths.between(src, dst))
            chosen = chance.sample(options, min(chance.randrange(3), len(options)))
            shares = tuple(PathShare(path, 1 / len(chosen)) for path in chosen)
            table.set_flows({Flow(chance.choice("ab"), src, dst): shares or None})
        if chance.random() < 0.2:
            shunned = frozenset(chance.sample(inner_links(fabric), chance.randrange(3)))
            shunning = Shunning(model.beacons, paths, shunned, cut - shunned)
            table.set_allowed("a", shunning.allowed(fabric.hosts))
        # Switches take their routes late and in any order, so old and new ones are mixed.
        on_the_way += settled(model, table).items()
        chance.shuffle(on_the_way)
        held.update(on_the_way.pop() for _ in range(chance.randint(0, len(on_the_way))))
        if chance.random() < 0.5:
            cut = frozenset(chance.sample(range(len(fabric.links)), chance.randrange(5)))
        for src, dst in chance.sample(pairs, 6):
            found = list(walks(model, src, dst, held, cut))
            assert all(ending == "delivered" for ending, _ in found), (src, dst, cut, held)
            steered += found != list(walks(model, src, dst, {}, cut))
    assert steered > 100


@pytest.mark.parametrize("name", FABRICS)
def test_a_beacon_resolves_to_its_cable_exactly_while_a_shortest_path_goes_on_from_there(name):
    model, chance = model_of(name), random.Random(name)
    fabric, paths = model.fabric, Paths(model.fabric)
    for _ in range(40):
        src, dst = chance.sample(list(fabric.hosts), 2)
        cut = frozenset(chance.sample(range(len(fabric.links)), chance.randrange(4)))
        if dst not in model.beacons.targets:
            cut -= set(map(link_of, fabric.outgoing[dst]))
        onward = {path[at:] for path in paths.between(src, dst) for at in range(1, len(path) - 1)}
        alive = {rest[0] for rest in onward if cut.isdisjoint(map(link_of, rest))}
        for hop in {rest[0] for rest in onward}:
            (beacon,), switch = model.beacons.next_hops([hop], dst), fabric.channels[hop].src
            assert list(model.beacon_hops(switch, beacon, cut)) == [hop] * (hop in alive)


@pytest.mark.parametrize("name", ["fat-tree", "shared cores", "parallel", "wide"])
def test_flows_pass_just_the_switches_that_the_router_planned(name):
    model = model_of(name)
    fabric, table, hosts = model.fabric, table_of(model), list(model.fabric.hosts)
    jobs = [ring("a", " ".join(hosts[::2])), ring("b", " ".join(hosts[::-1]))]
    plan = route(fabric, jobs, RoutingOptions("least-loaded", forwarding="bgp"))
    table.set_flows(plan.routes)
    routes = settled(model, table)
    assert routes
    assert not table.overruled
    for (_, src, dst), shares in plan.routes.items():
        taken = {
            tuple(fabric.nodes_of(path)) for _, path in walks(model, src, dst, routes, NOTHING)
        }
        assert taken == {tuple(fabric.nodes_of(path)) for path, _ in shares}
    table.set_flows(dict.fromkeys(plan.routes))
    assert settled(model, table) == dict.fromkeys(routes, ())
    assert not table.switches_of


@pytest.mark.parametrize("only_leaves_steer", [False, True])
@pytest.mark.parametrize("name", ["fat-tree", "shared cores", "parallel", "wide", "dual ToR"])
def test_a_jobs_traffic_keeps_off_shunned_links_wherever_it_can(name, only_leaves_steer):
    model, chance = model_of(name), random.Random(name)
    fabric, paths = model.fabric, Paths(model.fabric)
    fixed = frozenset(s for s in fabric.switches if only_leaves_steer and s not in fabric.hosts_at)
    avoided = 0
    for _ in range(30):
        shunned = frozenset(chance.sample(inner_links(fabric), chance.randint(1, 2)))
        hosts, table = chance.sample(list(fabric.hosts), 3), table_of(model)
        table.set_allowed("a", Shunning(model.beacons, paths, shunned, fixed=fixed).allowed(hosts))
        routes = settled(model, table)
        assert all(host in hosts and switch not in fixed for switch, host in routes)

        def can_avoid(node, dst, shunned=shunned):
            ahead = (
                link_of(hop) not in shunned and can_avoid(fabric.channels[hop].dst, dst)
                for hop in model.own_hops(node, dst, NOTHING)
            )
            return node == dst or (all if node in fixed else any)(ahead)

        for src, dst in permutations(hosts, 2):
            for ending, path in walks(model, src, dst, routes, NOTHING):
                assert ending == "delivered"
                if can_avoid(fabric.channels[path[0]].dst, dst):
                    assert shunned.isdisjoint(map(link_of, path[1:]))
                    avoided += any(host == dst for _, host in routes)
    assert avoided


def test_a_few_beacons_lead_into_just_the_uplinks_that_are_chosen():
    model, chance = model_of("wide"), random.Random(1)
    for leaf in ("l0", "l1"):
        uplinks = model.beacons.uplinks[leaf]
        for _ in range(30):
            chosen = sorted(chance.sample(uplinks, len(uplinks) - chance.randint(1, 3)))
            beacons = model.beacons.next_hops(chosen, "h6")
            hops = (hop for each in beacons for hop in model.beacon_hops(leaf, each, NOTHING))
            assert sorted(hops) == chosen
    assert len(model.beacons.next_hops(model.beacons.uplinks["l0"][:-1], "h6")) == 3


def pin(fabric, job, src, dst, spine):
    (path,) = (p for p in Paths(fabric).between(src, dst) if spine in fabric.nodes_of(p))
    return {Flow(job, src, dst): (PathShare(path, 1.0),)}


def spines_at(table, leaf):
    channels = FABRICS["wide"].channels
    return {host: [channels[h].dst for h in hops] for host, hops in table.routes[leaf].items()}


def test_a_profiles_pairs_outrank_a_job_with_none_which_outranks_the_remainder():
    model = model_of("wide")
    fabric, table = model.fabric, table_of(model, budget=3)
    shunning = Shunning(model.beacons, Paths(fabric), frozenset(fabric.links_between("l0", "s0")))
    known = ring("known", "h0 h3 h4 h6 h7")
    allowed, own = shunning.allowed(known.hosts), shunning.allowed_to_pairs(known, 100)
    assert own.items() <= allowed.items()
    crossed = own.keys()
    assert crossed == {("l0", "h3"), ("l0", "h7"), ("l1", "h0"), ("l2", "h0")}
    table.set_allowed("known", allowed, crossed)
    table.set_allowed("unknown", shunning.allowed(["h1", "h8"]))
    settled(model, table)
    assert spines_at(table, "l0").keys() == {"h3", "h7", "h8"}
    assert {place for place in allowed if table.is_urgent(place)} == crossed


def test_a_nic_with_two_leaves_and_two_addresses_gets_no_route():
    fabric = FABRICS["dual ToR"]
    hosts = fabric.hosts | {"h1": replace(fabric.hosts["h1"], other_addresses=("10.7.0.1/31",))}
    model = ModelFabric(replace(fabric, hosts=hosts))
    table, paths = table_of(model), Paths(fabric)
    for dst in ("h1", "h2"):
        table.set_flows({Flow(dst, "h0", dst): (PathShare(next(paths.between("h0", dst)), 1.0),)})
    assert {host for _, host in settled(model, table)} == {"h2"}
    assert table.is_overruled("h1")


def test_the_latest_flow_has_its_way_and_the_other_job_is_not_confirmed():
    model = model_of("wide")
    fabric, table = model.fabric, table_of(model)
    table.set_flows(pin(fabric, "a", "h0", "h3", "s0") | pin(fabric, "b", "h1", "h3", "s1"))
    settled(model, table)
    assert spines_at(table, "l0") == {"h3": ["s1"]}
    assert (table.is_overruled("a"), table.is_overruled("b")) == (True, False)
    table.set_flows({Flow("b", "h1", "h3"): None})
    settled(model, table)
    assert spines_at(table, "l0") == {"h3": ["s0"]}
    assert not table.is_overruled("a")


def test_routes_round_a_shunned_link_come_first_within_the_budget():
    model = model_of("wide")
    fabric, table = model.fabric, table_of(model, budget=2)
    table.set_flows(pin(fabric, "a", "h0", "h3", "s0") | pin(fabric, "b", "h1", "h4", "s1"))
    shunning = Shunning(model.beacons, Paths(fabric), frozenset(fabric.links_between("l2", "s0")))
    table.set_allowed("c", shunning.allowed(["h2", "h6"]))
    settled(model, table)
    routes = spines_at(table, "l0")
    assert routes.keys() == {"h3", "h6"}
    assert routes["h6"] == [f"s{number}" for number in range(1, 11)]
    assert table.left_out == {"l0": ["h4"]}
    assert table.is_overruled("b")

    table.set_allowed("c", replace(shunning, shunned=NOTHING).allowed(["h2", "h6"]))
    settled(model, table)
    assert spines_at(table, "l0") == {"h3": ["s0"], "h4": ["s1"]}
    assert not table.left_out
    assert not table.overruled

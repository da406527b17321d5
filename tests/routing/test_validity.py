"""Every policy's plans pass the validator, and the validator catches what is wrong."""

import random
from dataclasses import replace

import pytest

from hocket.formats.errors import InputError
from hocket.routing.plan import Flow, PathShare, Plan, Slot
from hocket.routing.plan_document import plan_from_document, plan_to_document
from hocket.routing.router import RoutingOptions, left_out, route
from hocket.routing.validate import plan_faults
from hocket.topology.paths import Paths
from hocket.traffic.job import Job
from hocket.traffic.profile import Collective, Compute, Profile
from support.fabrics import AWKWARD
from support.routing import as_stored, checked_route, fat_tree, job, leaf_spine, sender, sends


def random_job(name, fabric, rng):
    hosts = tuple(rng.choices(list(fabric.hosts), k=rng.randint(1, 4)))
    kinds = rng.choices(["all_reduce", "all_to_all", "send"], k=rng.randint(0, 2))
    phases = [
        Collective(kind, rng.choice([0, 2e5, 5e5]), wait=rng.random() < 0.7) for kind in kinds
    ]
    phases.insert(rng.randint(0, len(phases)), Compute(rng.choice([0, 0.3, 0.6])))
    steering = rng.choice(["ports", "port-ranges", "address"])
    profile = Profile(len(hosts), tuple(phases), rng.choice([None, "gloo"]))
    return Job(name, hosts, profile, rng.choice([None, 9.0]), steering, rng.random() < 0.8)


@pytest.mark.parametrize("policy", ["temporal", "least-loaded", "ecmp", "crux", "cassini"])
@pytest.mark.parametrize("shape", AWKWARD)
def test_plans_stay_valid_and_still_through_random_changes(policy, shape):
    rng, whole = random.Random(f"{policy} {shape}"), AWKWARD[shape]
    plan, jobs = None, [random_job(name, whole, rng) for name in "ab"]
    for step in range(5):
        fabric = whole.with_down(rng.sample(range(len(whole.links)), rng.choice([0, 0, 1, 3])))
        if rng.random() < 0.3:
            fabric = fabric.with_rates({rng.randrange(len(whole.links)): 1e6})
        jobs = [*rng.sample(jobs, 2), random_job(f"new{step}", whole, rng)]
        options = {
            "policy": policy,
            "max_paths": rng.choice([1, 3, 16]),
            "pace": rng.random() < 0.5,
            "rule_budget": rng.choice([None, None, 0, 2]),
            "forwarding": ("openflow", "bgp", "hosts", "bgp", "hybrid")[(step + len(shape)) % 5],
        }
        plan = checked_route(fabric, jobs, plan, **options)
        stored = plan_from_document(fabric, plan_to_document(fabric, plan))
        assert stored == plan
        assert checked_route(fabric, jobs[::-1], stored, **options) == plan


@pytest.mark.parametrize("jobs", [[], [job("idle", (0, 4))], [sender("near", 0, 1)]])
def test_nothing_to_choose(jobs):
    plan = checked_route(fat_tree(4), jobs, max_paths=4, pace=True)
    assert len(plan.routes) == sum(each.name == "near" for each in jobs)


def test_flows_with_no_path_are_left_out_and_named():
    fabric = leaf_spine(3, 1, 1)
    fabric = fabric.with_down(fabric.links_between("l2", "s0"))
    plan = checked_route(fabric, [job("a", (0, 1, 2), sends(1, (0, 1), (1, 2)))])
    assert list(plan.routes) == [Flow("a", "h0", "h1")]
    assert left_out(plan) == ([Flow("a", "h1", "h2")], [])


def test_a_stored_plan_may_hold_nonsense():
    fabric, jobs = fat_tree(4), [sender("a", 0, 4), sender("b", 1, 8)]
    other = next(Paths(fabric).between("h2", "h12"))
    routes = {
        Flow("a", "h0", "h4"): (PathShare(other, 1.0),),
        Flow("b", "h1", "h8"): (PathShare((1, 10**6, 3, 4, 5, 6), 1.0),),
        Flow("gone", "h2", "h12"): (PathShare(other, 1.0),),
    }
    plan = checked_route(fabric, jobs, Plan(routes, {"gone": Slot(1, 0), "a": Slot(1, 0)}))
    assert {flow.job for flow in plan.routes} == {"a", "b"}


def test_the_validator_names_each_fault():
    fabric, jobs = leaf_spine(2, 3, 1), [sender("a", 0, 1, steering="port-ranges")]
    flow, paths = Flow("a", "h0", "h1"), list(Paths(fabric).between("h0", "h1"))

    def faults(*shares, on=fabric, pacing=None, **keys):
        plan = Plan({flow: tuple(map(PathShare, paths, shares))} if shares else {}, pacing or {})
        return " ".join(plan_faults(on, jobs, RoutingOptions(**{"max_paths": 2} | keys), plan))

    assert faults(0.75, 0.25) == ""
    assert "has no route" in faults()
    assert "add up to 1" in faults(0.5, 0.25)
    assert "cannot give" in faults(1 / 3, 2 / 3)
    assert "1 to 2 different paths" in faults(0.5, 0.25, 0.25)
    assert "no candidate path" in faults(1.0, on=fabric.with_down([paths[0][1] // 2]))
    assert "over the budget" in faults(1.0, rule_budget=0)
    assert "may not be paced" in faults(1.0, pacing={"a": Slot(1, 0)})
    assert "offset within" in faults(1.0, pacing={"a": Slot(1, 2)}, pace=True)
    plan = route(fabric, jobs, RoutingOptions())
    assert "no traffic" in plan_faults(fabric, [], RoutingOptions(), plan)[0]


def test_an_unknown_policy_gets_a_suggestion():
    with pytest.raises(InputError, match="did you mean 'temporal'"):
        RoutingOptions("temporl")
    assert RoutingOptions(" Least_Loaded") == RoutingOptions("least-loaded")


def test_a_document_tells_parallel_links_apart_by_port():
    fabric = leaf_spine(2, 1, 2, parallel_links=2)
    plan = checked_route(fabric, [sender("a", 0, 2), sender("b", 1, 3)])
    document = plan_to_document(fabric, plan)
    first, second = (flow["paths"][0] for flow in document["flows"])
    assert first["nodes"][1:-1] == second["nodes"][1:-1]
    assert first["ports"][1] != second["ports"][1]
    assert plan_from_document(fabric, document) == as_stored(plan)


def test_a_document_loses_only_the_flows_whose_links_are_gone():
    fabric = leaf_spine(2, 2, 2)
    document = plan_to_document(
        fabric, checked_route(fabric, [sender("a", 0, 2), sender("b", 1, 3)])
    )
    assert len(plan_from_document(leaf_spine(2, 1, 2), document).routes) == 1
    with pytest.raises(InputError, match="version"):
        plan_from_document(fabric, document | {"version": 99})
    document["flows"][1]["paths"][0]["share"] = 0.5
    with pytest.raises(InputError, match=r"flows\[1\].paths: the shares"):
        plan_from_document(fabric, document)


def test_the_same_input_gives_the_same_plan():
    fabric = leaf_spine(2, 2, 4)
    jobs = [sender(f"j{i}", i, 4 + i, 0.3 + i / 9) for i in range(4)]
    again = [replace(each) for each in reversed(jobs)]
    assert checked_route(fabric, jobs, max_paths=2) == checked_route(fabric, again, max_paths=2)

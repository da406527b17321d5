"""The router's side of a replan, run here without its process."""

from dataclasses import replace

import pytest

from hocket.controller.network.directives import Directives
from hocket.controller.network.outcome import with_changes
from hocket.controller.network.routing_session import Request, RoutingSession
from hocket.controller.settings import Settings
from hocket.routing import router
from hocket.routing.options import RoutingOptions
from hocket.routing.plan import Slot
from hocket.traffic.profile import Collective, Profile
from support.fabrics import generated
from support.jobs import ring

FABRIC = generated("leaf-spine", leaves=4, spines=2, hosts_per_leaf=2)
A, B = ring("a", "h0 h2"), ring("b", "h4 h6")
EXPERTS = replace(
    ring("moe", " ".join(FABRIC.hosts)), profile=Profile(8, (Collective("all_to_all", 1e6),))
)


def replan(session, deferred=(), **jobs):
    return session.replan(Request(frozenset(), {}, jobs, deferred))


def test_a_reply_holds_only_the_jobs_that_changed():
    session = RoutingSession(FABRIC, RoutingOptions(), 0.04, {})
    assert replan(session, a=A).changes["a"].routed == 2
    second = replan(session, a=None, b=B)
    assert second.changes.keys() == {"b"}
    assert second.ideal_s.keys() == {"a", "b"}
    assert set(replan(session, b=None).changes["a"].routes.values()) == {None}


def test_a_new_process_moves_nothing_even_for_a_job_that_it_takes_in_late():
    first = replan(RoutingSession(FABRIC, RoutingOptions(), 0.04, {}), a=A, b=B)
    plans = with_changes({}, first.changes)
    session = RoutingSession(FABRIC, RoutingOptions(seed=5), 0.04, plans)
    assert replan(session, deferred={"b"}, a=A).changes == {}
    assert replan(session, a=None, b=B).changes == {}


@pytest.mark.parametrize(("shunned", "spines"), [(False, {"s0", "s1"}), (True, {"s1"})])
def test_senders_keep_off_the_twin_of_a_cable_that_is_still_hashed_over(shunned, spines):
    fabric = generated("leaf-spine", leaves=2, spines=2, hosts_per_leaf=4, parallel_links=2)
    down = frozenset(fabric.links_between("l0", "s0")[:1])
    jobs = {
        f"j{host}": ring(f"j{host}", f"h{host} h{host + 4}", steering="ports") for host in range(4)
    }
    session = RoutingSession(fabric, RoutingOptions("least-loaded", forwarding="hosts"), 0.0, {})
    reply = session.replan(Request(down, {}, jobs, shunned=down if shunned else frozenset()))
    routes = (route for job in reply.changes.values() for route in job.routes.values())
    assert {fabric.nodes_of(route[0].path)[2] for route in routes} == spines


def test_traffic_too_fine_to_pin_is_left_to_hashing_with_a_note():
    session = RoutingSession(FABRIC, RoutingOptions(max_pairs=50), 0.04, {})
    reply = replan(session, a=A, moe=EXPERTS)
    assert reply.changes.keys() == reply.ideal_s.keys() == {"a"}
    assert "too fine to pin" in reply.notes["moe"]


@pytest.mark.parametrize(("budget", "is_cut"), [(5, True), (1000, False)])
def test_where_pairs_may_be_split_the_default_budget_applies_once_it_binds(
    monkeypatch, budget, is_cut
):
    monkeypatch.setattr(router, "RULE_BUDGET", budget)
    session = RoutingSession(FABRIC, Settings(max_paths=2).routing, 0.04, {})
    reply = replan(session, moe=replace(EXPERTS, steering="port-ranges"))
    assert ("within a budget of 5 rules" in reply.notes.get("moe", "")) == is_cut


def test_a_slot_waits_for_its_jobs_paths_and_is_withdrawn_at_once():
    installed, told = set(), []
    directives = Directives(lambda _: {}, installed.__contains__, told.append)
    directives.on_plan({"a": Slot(1.0, 0.0)})
    assert (directives.slots, told) == ({}, [])
    installed.add("a")
    directives.on_confirmed(())
    assert (directives.slots, told) == ({"a": Slot(1.0, 0.0)}, ["a"])
    installed.clear()
    directives.on_plan({})
    assert (directives.slots, told) == ({}, ["a", "a"])

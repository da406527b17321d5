from hocket.controller.network.pacing import PacingGuard, slots_with_slack
from hocket.routing.plan import Plan, Slot
from hocket.routing.router import RoutingOptions, route
from support.fabrics import generated
from support.jobs import ring

SLOTS = {"late": Slot(1.0, 0.0), "punctual": Slot(1.0, 0.5)}


def test_pacing_is_withdrawn_only_from_a_job_that_keeps_missing_its_period():
    guard = PacingGuard()
    for now in range(30):
        measured = {"late": 1.3, "punctual": 1.3 if 5 < now < 12 else 1.0}
        assert guard.review(SLOTS, SLOTS, measured.get, now) == ["late"] * (now == 13)
    assert guard.withdrawn == {"late"}
    guard.review(["punctual"], {}, measured.get, 30)
    assert not guard.withdrawn


def test_slots_are_stretched_alike_and_dropped_where_that_costs_more_than_they_gain():
    fabric = generated("leaf-spine", leaves=2, spines=1, hosts_per_leaf=2)
    jobs = [ring(name, hosts, size_bytes=2e5) for name, hosts in (("a", "h0 h2"), ("b", "h1 h3"))]
    plan = Plan(
        route(fabric, jobs, RoutingOptions()).routes, {"a": Slot(0.36, 0), "b": Slot(0.36, 0.18)}
    )
    slots = slots_with_slack(fabric, jobs, plan, 0.04)
    assert slots == {"a": Slot(0.36 * 1.04, 0), "b": Slot(0.36 * 1.04, 0.18 * 1.04)}
    assert slots_with_slack(fabric, jobs, plan, 1.0) == {}

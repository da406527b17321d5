"""Which lever `simulate` says to pull first."""

import pytest

from hocket.experiments.comparison import compare
from hocket.experiments.contenders import Contender
from hocket.experiments.levers import first_step
from hocket.routing.options import RoutingOptions
from hocket.simulation.document import scenario_from_document
from hocket.simulation.margins import Effort

RING = [{"compute": "100ms"}, {"collective": "all_gather", "size": "2GB"}]
EXCHANGE = [{"compute": "100ms"}, {"collective": "all_to_all", "size": "2GB"}]
OPTIONS = RoutingOptions("least-loaded")


def compared(spines, *jobs, per_leaf=4, **keys):
    fabric = {"kind": "leaf-spine", "leaves": 2, "spines": spines, "hosts_per_leaf": per_leaf}
    named = [{"name": f"j{number}"} | job for number, job in enumerate(jobs)]
    scenario = scenario_from_document({"fabric": fabric, "jobs": named, **keys})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hocket.experiments.comparison._rivals", rivals)
        return compare(scenario, Contender.of(OPTIONS), OPTIONS, Effort(runs=32))


def rivals(scenario, options):
    """`temporal` takes seconds on a small scenario, and the levers do not need it."""
    return [Contender.of(RoutingOptions("ecmp", paths)) for paths in (None, 4)], []


def on(*hosts, phases=RING, **keys):
    return {"hosts": [f"h{host}" for host in hosts], "phases": phases} | keys


def savings(found):
    return {each.name: each.saving.mean for each in found.levers}


def test_a_ring_that_crosses_a_thin_spine_at_every_hop_is_to_be_reordered():
    found = compared(1, on(0, 4, 1, 5, 2, 6, 3, 7))
    # Four flows of 140 ms share the one uplink, and in order only one crosses it.
    gain = 1 - 240 / (100 + 4 * 140)
    assert savings(found) == pytest.approx(
        {"more queue pairs": 0, "ranks reordered": gain, "placing afresh": gain, "routing": 0},
        abs=0.005,
    )
    assert first_step(found.levers).startswith("First, reorder each job's ranks")
    reordered = found.to_document()["levers"][1]["hosts"]["j0"]
    assert sorted(reordered) == [f"h{host}" for host in range(8)]


def test_jobs_that_no_order_helps_are_to_be_placed_afresh():
    found = compared(1, on(0, 1, 4, 5, phases=EXCHANGE), on(2, 3, 6, 7, phases=EXCHANGE))
    assert savings(found)["ranks reordered"] == pytest.approx(0, abs=0.005)
    assert "`hocket plan place`" in first_step(found.levers)


def test_collisions_that_no_place_avoids_call_for_routing():
    found = compared(2, on(*range(8), phases=EXCHANGE))
    assert 0 < savings(found)["more queue pairs"] < savings(found)["routing"]
    assert first_step(found.levers).startswith("First, have Hocket route the jobs")


def test_nothing_is_advised_where_nothing_gains():
    assert first_step(compared(1, on(0, 1), on(4, 5)).levers).startswith("Change nothing")


def test_a_queue_is_set_beside_first_fit_and_random_placement():
    """First fit puts the second job across both leaves, where the planner gives it one."""
    jobs = [
        {"ranks": ranks, "phases": EXCHANGE, "iterations": 1000, "start": start}
        for start, ranks in enumerate((4, 8))
    ]
    means = {
        label: each.mean_slowdown for label, each in compared(1, *jobs, per_leaf=8).results.items()
    }
    assert means["ecmp"] == pytest.approx(1)
    assert min(means["ecmp, first-fit placement"], means["ecmp, random placement"]) > 1.05
    found = compared(1, *jobs, per_leaf=8, placement="first-fit")
    assert savings(found)["placing afresh"] == pytest.approx(
        1 - 1 / found.results["ecmp"].mean_slowdown
    )


def test_a_lever_gains_nothing_by_cutting_a_job_off():
    found = compared(1, on(3, 7, 2, 6), faults=[{"at": 1, "link": ["h0", "l0"]}])
    assert "placing afresh" not in savings(found)
    assert "job 'j0' would not finish" in found.skipped["placing afresh"]


@pytest.mark.parametrize("others", [[], [on(1, 2)]])
def test_a_job_that_cannot_run_comes_before_any_saving(others):
    found = compared(1, on(0, 4), *others, faults=[{"at": 0, "link": ["h4", "l1"]}])
    assert found.to_document()["first_step"].startswith("First, see to job 'j0', since ")


def test_a_lever_is_charged_for_the_queue_that_it_makes():
    """The two jobs share their hosts at no cost, and placed afresh one waits for the other."""
    job = on(*range(8), phases=[{"compute": "1s"}], iterations=10)
    assert savings(compared(1, job, job))["placing afresh"] == pytest.approx(-0.5)


def test_routing_is_hocket_s_own_whichever_policy_was_asked_for():
    fabric = {"kind": "leaf-spine", "leaves": 2, "spines": 2, "hosts_per_leaf": 2}
    scenario = scenario_from_document({"fabric": fabric, "jobs": [{"name": "a"} | on(0, 2)]})
    found = compare(scenario, Contender.of(RoutingOptions("crux")), OPTIONS, Effort(runs=2))
    assert found.levers[-1].advice == "have Hocket route the jobs (temporal)"

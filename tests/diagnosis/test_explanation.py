import pytest

from hocket.diagnosis.explanation import Case, diagnose
from hocket.diagnosis.incidents import Incident
from hocket.diagnosis.lost_time import Pace
from hocket.diagnosis.stragglers import HostDelay
from hocket.diagnosis.usage import merged, usage_of
from hocket.routing.plan import Plan
from hocket.routing.predict import baseline_seconds, predict_seconds
from hocket.routing.router import RoutingOptions, route
from support.jobs import ring
from support.lab import leaf_spine


@pytest.mark.parametrize(("third_job", "busiest_leaf"), [("h2 h6", "l0"), ("h5 h6", "l1")])
def test_of_links_where_two_jobs_meet_alike_the_busiest_is_named(third_job, busiest_leaf):
    fabric = leaf_spine(leaves=3, spines=1, hosts_per_leaf=3)
    hosts = {"a": "h0 h3", "b": "h1 h4", "c": third_job}
    jobs = {name: ring(name, each, size_bytes=1e7) for name, each in hosts.items()}
    plan = route(fabric, list(jobs.values()), RoutingOptions())
    usage = merged(usage_of(fabric, job, plan.routes) for job in jobs.values())
    ideal_s = baseline_seconds(fabric, jobs["a"])

    _, findings = diagnose(
        Case(fabric, fabric, jobs["a"], jobs, plan, usage, ideal_s, Pace(), [], {})
    )

    (with_b,) = (finding for finding in findings if finding.neighbour == "b")
    assert busiest_leaf in with_b.summary


LEAVES = leaf_spine(leaves=2, spines=2, hosts_per_leaf=3)
(DEAD,) = LEAVES.links_between("l0", "s1")
(ALIVE,) = LEAVES.links_between("l0", "s0")


def crowded(pace=None, incidents=()):
    """Three jobs on the one spine that is left. Gives the first one's case."""
    fabric = LEAVES.with_down([DEAD])
    sizes = {"gpt": ("h0 h3", 4e5), "t5": ("h1 h4", 4e5), "vit": ("h2 h5", 5e4)}
    jobs = {name: ring(name, hosts, size_bytes=size) for name, (hosts, size) in sizes.items()}
    plan = route(fabric, list(jobs.values()), RoutingOptions())
    usage = merged(usage_of(fabric, job, plan.routes) for job in jobs.values())
    ideal_s = baseline_seconds(LEAVES, jobs["gpt"])
    return Case(
        LEAVES, fabric, jobs["gpt"], jobs, plan, usage, ideal_s, pace or Pace(), incidents, {}
    )


def test_neighbours_share_the_delay_by_what_their_removal_saves_and_the_dead_link_is_named():
    case = crowded()

    def seconds_beside(*neighbours):
        names = "gpt", *neighbours
        routes = {flow: way for flow, way in case.plan.routes.items() if flow.job in names}
        return predict_seconds(case.fabric, [case.jobs[n] for n in names], Plan(routes))["gpt"]

    both_s, findings = diagnose(case)
    saved_s = {"t5": both_s - seconds_beside("vit"), "vit": both_s - seconds_beside("t5")}
    scale = min(1, (both_s - seconds_beside()) / sum(saved_s.values()))
    assert {each.neighbour: each.cost_s for each in findings} == pytest.approx(
        {name: scale * each for name, each in saved_s.items()}
    )
    assert all(f"{LEAVES.link_label(DEAD)} is out of use" in each.summary for each in findings)


@pytest.mark.parametrize("late_s", [0.0, 0.05])
@pytest.mark.parametrize("delay_s", [0.06, 0.5, 3.0])
@pytest.mark.parametrize("is_lossy", [False, True])
def test_the_findings_add_up_to_the_measured_delay(delay_s, late_s, is_lossy):
    pace = Pace(crowded().ideal_s + delay_s, None, 0.2 + late_s, (HostDelay(1, late_s),))
    lossy = [Incident.of_link("lossy_link", LEAVES, ALIVE, "", ["gpt"])] * is_lossy
    _, findings = diagnose(crowded(pace, lossy))
    costs_s = {each.cause: each.cost_s for each in findings}
    assert sum(each.cost_s for each in findings) == pytest.approx(delay_s, abs=0.016)
    assert costs_s["late_rank"] == pytest.approx(late_s)
    assert ("unexplained" in costs_s) == (delay_s >= 0.5 and not is_lossy)

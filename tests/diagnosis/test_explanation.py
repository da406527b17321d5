import pytest

from hocket.diagnosis.explanation import Case, diagnose
from hocket.diagnosis.lost_time import Pace
from hocket.diagnosis.usage import merged, usage_of
from hocket.routing.predict import baseline_seconds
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

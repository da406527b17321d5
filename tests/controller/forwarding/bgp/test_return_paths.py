from dataclasses import replace

import pytest

from hocket.controller.forwarding.bgp.return_paths import ReturnPaths
from hocket.routing.flows import job_flows
from hocket.routing.plan import Flow, PathShare
from hocket.topology.paths import Paths
from hocket.traffic.job import Job
from hocket.traffic.profile import Collective, Profile
from support.fabrics import generated

FABRIC = generated("leaf-spine", leaves=3, spines=2, hosts_per_leaf=2)


def ring(hosts="h0 h2 h4", backend="gloo", name="ddp"):
    profile = Profile(len(hosts.split()), (Collective("all_reduce", 1e6),))
    return Job(name, tuple(hosts.split()), replace(profile, backend=backend))


def plan_of(job):
    paths, pairs = Paths(FABRIC), (key[-2:] for key in job_flows(FABRIC, job))
    return {Flow(job.name, *p): (PathShare(next(paths.between(*p)), 1.0),) for p in pairs}


def test_acknowledgements_retrace_their_data_and_go_with_it():
    job, returns = ring(), ReturnPaths(FABRIC)
    plan = plan_of(job)
    routes = returns.added_to(plan, {"ddp": job})
    assert len(routes) == 6
    for (_, src, dst), ((path, _),) in plan.items():
        ((back, _),) = routes[Flow("ddp", dst, src)]
        assert FABRIC.nodes_of(back) == FABRIC.nodes_of(path)[::-1]
    assert returns.added_to(dict.fromkeys(plan), {}) == dict.fromkeys(routes)


def test_they_go_once_any_of_the_jobs_data_is_left_to_hashing():
    job, returns = ring(), ReturnPaths(FABRIC)
    plan = plan_of(job)
    added = returns.added_to(plan, {"ddp": job}).keys() - plan.keys()
    first = min(plan)
    assert returns.added_to({first: None}, {"ddp": job}) == dict.fromkeys({first, *added})


@pytest.mark.parametrize(
    "jobs",
    [[ring(backend="nccl")], [ring("h0 h2 h1 h3")], [ring(), ring(name="other")]],
    ids=["over RoCE", "data leaves the same leaf", "another job has the NICs"],
)
def test_none_is_added_where_it_is_useless_or_would_move_data(jobs):
    plan = plan_of(jobs[0])
    assert ReturnPaths(FABRIC).added_to(plan, {job.name: job for job in jobs}) == plan


def test_they_give_way_to_a_later_job_on_a_nic_and_return_when_it_ends():
    job, later, returns = ring(), ring("h0 h3", name="later"), ReturnPaths(FABRIC)
    plan = plan_of(job)
    routes = returns.added_to(plan, {"ddp": job})
    (to_h0,) = (flow for flow in routes.keys() - plan.keys() if flow.dst == "h0")
    assert returns.beside("far", {"h1", "h3"}, {"ddp": job, "far": ring("h1 h3")}) == {}
    changes = returns.beside("later", {"h0", "h3"}, {"ddp": job, "later": later})
    assert [flow for flow, route in changes.items() if route is None] == [to_h0]
    assert returns.beside("later", {"h0", "h3"}, {"ddp": job})[to_h0] == routes[to_h0]

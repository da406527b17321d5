"""NICs with two ports, on two leaves of one network or on two planes."""

import pytest

from hocket.routing.baselines.bound import lower_bound
from hocket.routing.plan_document import plan_from_document, plan_to_document
from hocket.topology.fabric import link_of
from hocket.traffic.job import Job
from hocket.traffic.profile import Collective, Compute, Profile
from support.routing import SECOND, checked_route, leaf_spine, mean_slowdown


@pytest.fixture(params=["dual_tor", "dual_plane"])
def fabric(request):
    return leaf_spine(4, 4, 2, **{request.param: True})


def ring(fabric, **keys):
    """Each of its four pairs crosses the spine."""
    names = list(fabric.hosts)
    hosts = (names[0], names[-1], names[1], names[-2])
    return Job("ring", hosts, Profile(4, (Compute(0.1), Collective("all_gather", SECOND))), **keys)


@pytest.mark.parametrize("policy", ["temporal", "least-loaded", "ecmp", "crux", "cassini"])
@pytest.mark.parametrize("options", [{}, {"max_paths": 2}, {"rule_budget": 1}])
def test_plans_are_valid_and_survive_storing_and_a_dead_port(fabric, policy, options):
    jobs = [ring(fabric)]
    plan = checked_route(fabric, jobs, policy=policy, **options)
    stored = plan_from_document(fabric, plan_to_document(fabric, plan))
    assert checked_route(fabric, jobs, stored, policy=policy, **options) == plan
    port = link_of(next(iter(plan.routes.values()))[0].path[0])
    assert checked_route(fabric.with_down([port]), jobs, plan, policy=policy, **options) != plan


@pytest.mark.parametrize("policy", ["temporal", "least-loaded"])
def test_two_connections_fill_both_ports_and_one_cannot(fabric, policy):
    jobs = [ring(fabric)]
    assert mean_slowdown(fabric, jobs, policy=policy, max_paths=2) == pytest.approx(1, abs=0.01)
    assert mean_slowdown(fabric, jobs, policy=policy) > 1.5


def test_the_bound_counts_a_dead_port(fabric):
    jobs = [ring(fabric)]
    assert lower_bound(fabric, jobs) == pytest.approx(1)
    damaged = fabric.with_down([link_of(fabric.outgoing[jobs[0].hosts[0]][0])])
    assert lower_bound(damaged, jobs) > 1.5
    found = mean_slowdown(damaged, jobs, max_paths=2)
    assert found == pytest.approx(lower_bound(damaged, jobs), abs=0.02)

"""What healing may take out of use, and when the model says that it pays."""

from random import Random

import pytest

from hocket.planning.healing_forecast import Question
from hocket.planning.healing_limits import Candidate, refusals, trusted_share
from hocket.planning.placement import Neighbours
from hocket.routing.options import RoutingOptions
from hocket.routing.router import route
from hocket.topology.paths import Paths
from support.fabrics import AWKWARD, generated
from support.jobs import ring

FABRIC = generated("leaf-spine", leaves=8, spines=3, hosts_per_leaf=2)


def link(a, b, fabric=FABRIC):
    return fabric.links_between(a, b)[0]


def refused(useful, *ends, fabric=FABRIC):
    candidates = [Candidate((link(*each.split()),), useful) for each in ends]
    return list(refusals(fabric, candidates).values())


def test_a_switch_keeps_half_its_uplinks_and_a_black_hole_rounds_up():
    uplinks = "l0 s0", "l0 s1", "l0 s2"
    assert [bool(why) for why in refused(0.2, *uplinks)] == [False, True, True]
    assert [bool(why) for why in refused(0.0, *uplinks)] == [False, False, True]
    cut = FABRIC.with_down([link("l0", "s1"), link("l0", "s2")])
    assert refused(0.0, "l0 s0", fabric=cut) != [""]


def test_the_fabric_as_a_whole_has_a_limit():
    found = refused(0.0, *(f"l{leaf} s0" for leaf in range(8)))
    assert found[:4] == [""] * 4
    assert all("at most 4" in why for why in found[4:])


def test_a_nics_link_a_slight_fault_and_vague_evidence_are_refused_and_not_derated():
    vague = tuple(link(f"l{leaf}", f"s{spine}") for leaf in range(5) for spine in range(2))
    cases = {(link("h0", "l0"),): 0.1, (link("l7", "s0"),): 0.99, vague: 0.1}
    found = refusals(FABRIC, [Candidate(*each) for each in cases.items()])
    for why, words in zip(found.values(), ("Drain that host", "too little", "fits"), strict=True):
        assert words in why
    assert {trusted_share(FABRIC, *each, is_measured=True) for each in cases.items()} == {1.0}
    assert trusted_share(FABRIC, (link("l0", "s0"),), 0.1, is_measured=False) == 0.5


@pytest.mark.parametrize("shape", AWKWARD)
def test_no_mixture_of_failures_and_diagnoses_parts_hosts(shape):
    fabric, random = AWKWARD[shape], Random(shape)
    inner = [k for k, each in enumerate(fabric.links) if {each.a, each.b} <= fabric.switches.keys()]

    def joined(down):
        paths = Paths(fabric.with_down(down))
        return {(a, b) for a in fabric.hosts for b in fabric.hosts if paths.connected(a, b)}

    for _ in range(40):
        down = frozenset(random.sample(inner, random.randrange(3)))
        suspects = random.sample(inner, min(len(inner), 6))
        groups = [tuple(sorted(suspects[:2])), *((each,) for each in suspects[2:])]
        found = refusals(fabric.with_down(down), [Candidate(each, 0.0) for each in groups])
        taken = {each for links, why in found.items() if not why for each in links}
        assert joined(down | taken) == joined(down)


def answer(useful, jobs, unmodelled=0):
    fabric, options = (
        generated("leaf-spine", leaves=2, spines=2, hosts_per_leaf=2),
        RoutingOptions(),
    )
    plan = route(fabric, jobs, options)
    paths = (each.path for way in plan.routes.values() for each in way)
    bad = next(paths)[1] // 2 if jobs else link("l0", "s0", fabric)
    slowed = fabric.with_rates({bad: useful * fabric.links[bad].rate_bps})
    running = Neighbours(jobs, plan, options)
    return Question(slowed, running, (bad,), useful, False, unmodelled).answer()


def test_jobs_leave_a_link_unless_they_need_what_is_left_of_it():
    jobs = [ring("a", "h0 h2", size_bytes=5e6), ring("b", "h1 h3", size_bytes=5e6)]
    alone = answer(0.25, jobs[:1])
    assert alone.should_leave
    assert alone.speed_up == pytest.approx((0.2 + 16) / (0.2 + 4), rel=0.1)
    assert answer(0.25, jobs).should_leave
    assert not answer(0.8, jobs).should_leave


@pytest.mark.parametrize("unmodelled", [0, 1])
def test_hashed_traffic_leaves_a_link_that_is_worse_than_the_crowding_of_the_others(unmodelled):
    assert answer(0.4, [], unmodelled).should_leave
    assert not answer(0.6, [], unmodelled).should_leave

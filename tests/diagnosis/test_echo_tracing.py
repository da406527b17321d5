"""Tracing echoes through routers as they really answer, on the seeded model."""

import pytest

from hocket.diagnosis.echoes.verdicts import worth_telling
from hocket.diagnosis.obstacles import Obstacles
from hocket.topology.replies import HostLimit
from support.echo_model import EchoModel
from support.fabrics import generated

TWO_TIERS = generated("leaf-spine", leaves=4, spines=2, hosts_per_leaf=3)
TWO_CABLES = generated("leaf-spine", leaves=4, spines=2, hosts_per_leaf=3, parallel_links=2)
FAT_TREE = generated("fat-tree", k=4)


def named(model, seconds):
    """The links of each fault that is named at any time."""
    steps = (model.step() for _ in range(seconds))
    return {each.links for findings in steps for each in worth_telling(findings.faults, ())}


@pytest.mark.parametrize("agents_probe", [False, True])
@pytest.mark.parametrize("fabric", [TWO_TIERS, TWO_CABLES, FAT_TREE])
def test_routers_with_linuxs_limit_answer_and_a_black_hole_is_named(fabric, agents_probe):
    limit = HostLimit(1.0).for_nodes(agents_probe)
    model = EchoModel(fabric, numbered=False, host_limit=limit)
    model.replies_per_host = 1.0
    assert model.run(60).uncovered == frozenset()
    assert model.refused <= 0.01 * sum(model.replies.values())
    cables = tuple(
        fabric.links_between(*fabric.channels[fabric.uplinks_of(fabric.edge_of("h0"))[0]][:3:2])
    )
    model.set(model.loss, cables[-1], 1.0)
    assert named(model, 25) == {cables}


def test_without_the_limit_for_each_host_those_routers_refuse_many():
    model = EchoModel(TWO_TIERS, numbered=False, replies_per_second=40)
    model.replies_per_host = 1.0
    model.run(30)
    assert model.refused > 0.1 * sum(model.replies.values())


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("fabric", "router"), [(TWO_TIERS, "l1"), (FAT_TREE, "a0-1")])
def test_an_adaptive_router_is_found_and_its_choices_are_not_believed(fabric, router, seed):
    model = EchoModel(fabric, seed, numbered=False)
    model.adaptive = {router}
    assert not named(model, 30)
    assert model.findings.obstacles.adaptive == {router}
    mesh = model.survey.mesh
    assert not (mesh.crossing(fabric.uplinks_of(router)) & mesh.is_known).any()
    assert not model.findings.avoided
    model.adaptive = set()
    assert not model.run(150).obstacles.adaptive


def test_an_adaptive_leaf_is_found_though_few_traces_through_it_hold_together():
    model = EchoModel(generated("fat-tree", k=8, hosts_per_edge=1), numbered=False)
    model.adaptive = {"e0-0"}
    assert model.run(25).obstacles.adaptive == {"e0-0"}


def test_a_flapping_link_is_not_taken_for_adaptive_routing():
    model = EchoModel(TWO_TIERS, numbered=False, replies_per_second=40)
    model.run(10)
    for turn in range(30):
        model.cut([model.link("l1", "s0")] * (turn % 2))
        assert model.step().obstacles == Obstacles(frozenset(), [])


def test_an_overlay_is_named_and_no_link_above_the_leaves_counts_as_covered():
    model = EchoModel(TWO_TIERS, numbered=False)
    model.has_overlay = True
    findings = model.run(20)
    (incident,) = findings.obstacles.incidents("echoes", "so be it", TWO_TIERS.switches)
    assert (incident.kind, incident.switches) == ("overlay", ("l0", "l1", "l2", "l3"))
    assert findings.uncovered == {out // 2 for s in ("s0", "s1") for out in TWO_TIERS.outgoing[s]}
    assert not findings.avoided

"""The survey of echoes, on a seeded model of the nodes and the fabric."""

import numpy as np
import pytest

from hocket.diagnosis.echoes.mesh import LEGS_A_CHANNEL
from hocket.diagnosis.echoes.verdicts import incident_of, worth_telling
from support.echo_model import EchoModel
from support.fabrics import AWKWARD, generated

FAT_TREE = generated("fat-tree", k=4)
TWO_TIERS = generated("leaf-spine", leaves=4, spines=3, hosts_per_leaf=3)
both_ways = pytest.mark.parametrize("paths", ["traced", "pinned"])


def settled(fabric=FAT_TREE, **options):
    model = EchoModel(fabric, **options)
    model.run(15)
    return model


def named(findings):
    return {(each.kind, each.links) for each in worth_telling(findings.faults, ())}


def watch(model, seconds):
    """All that is named at any time."""
    return set().union(*(named(model.step()) for _ in range(seconds)))


@both_ways
@pytest.mark.parametrize("shape", AWKWARD)
def test_every_link_that_paths_use_is_covered(shape, paths):
    model = settled(AWKWARD[shape], paths=paths)
    terrain, hosts = model.survey.mesh.terrain, list(model.fabric.hosts)
    ways = (terrain.paths.between(a, b) for a in hosts for b in hosts if a != b)
    used = {hop // 2 for each in ways for path in each for hop in path}
    assert model.findings.uncovered.isdisjoint(used)
    assert (named(model.findings), model.findings.avoided) == (set(), frozenset())


def test_the_ports_of_two_port_nics_are_traced():
    model = settled(
        generated("leaf-spine", leaves=2, spines=2, hosts_per_leaf=3, dual_tor=True), numbered=False
    )
    assert model.findings.uncovered == frozenset()
    model.set(model.loss, link := model.link("h1", "l0b"), 0.05)
    assert watch(model, 20) == {("lossy_link", (link,))}


@both_ways
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("kind", "array", "value", "healthy"),
    [
        ("lossy_link", "loss", 0.02, 0),
        ("black_hole", "loss", 1, 0),
        ("slow_link", "speed", 0.25, 1),
    ],
)
def test_a_fault_is_named_alone_and_ends_with_its_cause(kind, array, value, healthy, seed, paths):
    model = settled(seed=seed, paths=paths, missing=0.02)
    link = int(model.random.integers(len(model.fabric.links)))
    model.set(getattr(model, array), link, value)
    assert watch(model, 25) == named(model.findings) == {(kind, (link,))}
    model.set(getattr(model, array), link, healthy)
    assert watch(model, 15) <= {(kind, (link,))}
    assert not named(model.findings)


def test_loss_in_one_direction_is_measured():
    model = settled()
    model.loss[2 * (link := model.link("a0-0", "c1"))] = 0.05
    (fault,) = model.run(40).faults
    assert fault.links == (link,)
    assert 0.015 < fault.share_lost < 0.07


def test_several_faults_at_once():
    model = settled(seed=3)
    lossy, hole, slow = (
        model.link("e0-0", "a0-1"),
        model.link("a2-0", "c0"),
        model.link("h7", "e1-1"),
    )
    model.set(model.loss, lossy, 0.03)
    model.set(model.loss, hole, 1)
    model.set(model.speed, slow, 0.25)
    assert watch(model, 40) == {
        ("lossy_link", (lossy,)),
        ("black_hole", (hole,)),
        ("slow_link", (slow,)),
    }


def test_loss_that_is_everywhere_blames_nothing():
    model = settled(missing=0.05)
    model.loss[:-1] = 2e-4
    assert not watch(model, 200)


def test_one_brief_outage_is_no_lossy_link():
    model = settled()
    model.set(model.loss, link := model.link("e0-0", "a0-0"), 0.9)
    model.step()
    model.set(model.loss, link, 0)
    assert not watch(model, 20)


def test_a_paused_node_is_no_black_hole():
    model = settled()
    model.paused[3] = True
    assert not watch(model, 8)
    model.paused[3] = False
    assert not watch(model, 8)


def test_a_black_hole_from_before_the_start_is_found_by_elimination():
    model = EchoModel(TWO_TIERS)
    model.set(model.loss, link := model.link("l1", "s2"), 1)
    findings = model.run(30)
    assert (named(findings), findings.avoided) == ({("black_hole", (link,))}, frozenset())


def test_a_nic_that_never_passed_an_echo_may_only_have_a_firewall():
    model = EchoModel(TWO_TIERS)
    model.set(model.loss, model.link("h4", "l1"), 1)
    findings = model.run(20)
    assert (named(findings), findings.blocked) == (set(), [4])


@pytest.mark.parametrize("ends", [("e0-0", "a0-1"), ("a3-0", "c1")])
def test_a_link_that_routers_avoid_is_named_until_it_returns(ends):
    model = settled()
    model.cut([link := model.link(*ends)])
    seen = [model.step().avoided for _ in range(15)]
    assert frozenset().union(*seen) == seen[-1] == {link}
    model.cut([])
    assert not watch(model, 15)
    assert not model.findings.avoided


def test_links_that_cannot_be_told_apart_are_all_listed():
    model = settled(generated("leaf-spine", leaves=2, spines=2, hosts_per_leaf=2))
    links = model.link("l0", "s1"), model.link("l1", "s1")
    model.set(model.loss, links[0], 0.05)
    assert watch(model, 40) == {("lossy_link", links)}
    incident = incident_of(model.fabric, model.findings.faults[0], lambda link: ["gpt"], {})
    assert (incident.link, incident.jobs) == (None, ("gpt",))
    assert all(model.fabric.link_label(link) in incident.summary for link in links)


@pytest.mark.parametrize(("kind", "share"), [("lossy_link", 0.1), ("black_hole", 1)])
def test_unnumbered_parallel_cables_are_listed_together(kind, share):
    fabric = generated("leaf-spine", leaves=4, spines=2, hosts_per_leaf=3, parallel_links=2)
    model = settled(fabric, numbered=False)
    cables = model.fabric.links_between("l1", "s0")
    assert model.findings.uncovered == model.findings.avoided == frozenset()
    model.set(model.loss, cables[1], share)
    assert watch(model, 30) == {(kind, tuple(cables))}


def test_a_standing_queue_is_congestion_only_with_a_tenant():
    model = settled(TWO_TIERS)
    model.queued[2 * (link := model.link("l0", "s1"))] = True
    assert not watch(model, 10)
    model.lasting = {"tenants": {1: 9e6}}
    assert not model.run(1).faults
    (fault,) = model.run(2).faults
    assert (fault.kind, fault.links, fault.senders) == ("congestion", (link,), (1,))


def test_routers_are_asked_for_no_more_replies_than_allowed():
    model = EchoModel(generated("leaf-spine", leaves=16, spines=4, hosts_per_leaf=8))
    model.run(20)
    assert sum(model.replies.values()) > 600
    assert max(model.replies.values()) <= 1.3 * 10 * 20


@both_ways
def test_a_node_that_returns_is_covered_again(paths):
    model = settled(TWO_TIERS, paths=paths)
    model.news = {"left": [2]}
    assert model.run(8).uncovered == {model.link("h2", "l0")}
    model.news = {"joined": [2]}
    assert not watch(model, 10)
    assert model.survey.mesh.legs_on[:-1].min() >= LEGS_A_CHANNEL


def test_a_test_sends_no_extra_echoes_over_spared_links():
    model = settled(TWO_TIERS)
    spared = frozenset(model.fabric.links_above(["h0", "h3"]))
    model.lasting = {"spared": spared}
    model.run(10)
    each_leg = model.survey.echoes_in_test / model.survey.mesh.legs_on[:-1] / 10
    assert each_leg[[2 * link for link in spared]].max() < 11
    assert np.max(each_leg) > 30


def test_light_loss_ends_though_the_background_goes_on():
    model = settled(TWO_TIERS, report_s=5.0)
    model.loss[:-1] = 2e-5
    model.set(model.loss, link := model.link("l2", "s0"), 0.001)
    assert named(model.run(120)) == {("lossy_link", (link,))}
    model.loss[:-1] = 2e-5
    assert not model.run(90).faults


def test_each_fall_of_a_flapping_link_is_seen():
    model = settled(TWO_TIERS, replies_per_second=40)
    link, falls = model.link("l1", "s2"), 0
    for _ in range(5):
        model.cut([link])
        falls += model.run(3).avoided == {link}
        model.cut([])
        assert not watch(model, 3)
        assert not model.findings.avoided
    assert falls >= 4


@both_ways
def test_links_that_cannot_be_told_apart_are_suspected_well_before_they_are_named(paths):
    model = settled(generated("leaf-spine", leaves=2, spines=3, hosts_per_leaf=3), paths=paths)
    ends = model.link("l0", "s1"), model.link("l1", "s1")
    model.set(model.loss, ends[0], 1)
    findings = model.run(9)
    assert [(each.kind, each.links) for each in findings.suspected] == [("black_hole", ends)]
    assert not findings.faults


@pytest.mark.parametrize("ways", [1, 2])
def test_a_black_hole_says_whether_it_passes_echoes_the_other_way(ways):
    model = settled(TWO_TIERS, paths="pinned")
    link = model.link("l0", "s1")
    model.loss[2 * link : 2 * link + ways] = 1
    (fault,) = model.run(6).faults
    assert (fault.kind, fault.links, fault.is_one_way) == ("black_hole", (link,), ways == 1)

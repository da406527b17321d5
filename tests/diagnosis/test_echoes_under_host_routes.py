"""Hocket's own host routes move the echoes too, which must be taken for no fault and no repair."""

import pytest

from support.echo_model import EchoModel
from support.fabrics import generated

FABRIC = generated("leaf-spine", leaves=4, spines=3, hosts_per_leaf=3)


def routes_round_s0_at_l0(model, nics):
    def others(leaf):
        return tuple(2 * model.link(leaf, spine) for spine in ("s1", "s2"))

    return {
        (leaf, nic): others(leaf)
        for nic in nics
        for leaf in ("l0", "l1", "l2", "l3")
        if (leaf == "l0") != (nic < 3)
    }


@pytest.mark.parametrize("seed", range(3))
def test_a_link_that_every_route_avoids_is_unwatched_at_once_and_never_called_down(seed):
    model = EchoModel(FABRIC, seed)
    model.run(15)
    link = model.link("l0", "s0")
    model.steer(routes_round_s0_at_l0(model, range(12)))
    assert link in model.run(6).uncovered
    for _ in range(60):
        findings = model.step()
        assert (findings.avoided, findings.faults) == (frozenset(), [])
    model.steer({})
    assert not model.run(20).uncovered


@pytest.mark.parametrize("seed", range(3))
def test_echoes_to_other_nics_go_on_judging_the_link(seed):
    model = EchoModel(FABRIC, seed)
    model.run(15)
    model.set(model.loss, link := model.link("l0", "s0"), 0.02)
    model.run(15)
    model.steer(routes_round_s0_at_l0(model, [nic for nic in range(12) if nic % 3]))
    for _ in range(40):
        assert [(each.kind, each.links) for each in model.step().faults] == [
            ("lossy_link", (link,))
        ]
    model.set(model.loss, link, 0)
    findings = model.run(30)
    assert (findings.faults, findings.uncovered) == ([], frozenset())


def test_a_probe_past_the_routes_shows_when_a_healed_black_hole_passes_again():
    model = EchoModel(FABRIC)
    model.run(15)
    model.set(model.loss, link := model.link("l0", "s0"), 1)
    model.run(6)
    model.steer(routes_round_s0_at_l0(model, range(12)))
    model.lasting["healed"] = frozenset({link})
    assert not any(model.step().passing for _ in range(30))
    model.set(model.loss, link, 0)
    assert set().union(*(model.step().passing for _ in range(10))) == {link}

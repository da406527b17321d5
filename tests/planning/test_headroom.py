import json
import math
from collections import Counter

import pytest

from hocket.formats.errors import InputError
from hocket.planning.headroom import Question, find_headroom
from hocket.topology.thinning import spine_removals, taper_of, uplink_removals
from support.commands import hocket
from support.fabrics import AWKWARD, generated

FABRIC = generated("leaf-spine", leaves=2, spines=16, hosts_per_leaf=16)


def without(fabric, removals):
    return fabric.with_down(fabric.down.union(*(each.links for each in removals)))


def by_taper(fabric):
    return {"light": 1.0, "heavy": 1.2 * taper_of(fabric), "lost": math.inf}


def test_cores_go_evenly_from_the_planes_and_a_damaged_spine_goes_first():
    tree = generated("fat-tree", k=6)
    cores = [int(each.switch[1:]) for each in spine_removals(tree)]
    assert sorted(cores) == list(range(9))
    assert Counter(core // 3 for core in cores[:6]) == {0: 2, 1: 2, 2: 2}
    assert taper_of(without(tree, spine_removals(tree)[:6])) == 3

    drained = [link for leaf in ("l0", "l1") for link in FABRIC.links_between(leaf, "s9")]
    damaged = FABRIC.with_down([*drained, *FABRIC.links_between("l0", "s3")])
    names = [each.switch for each in spine_removals(damaged)]
    assert (names[0], len(names), "s9" in names) == ("s3", 15, False)


def test_a_taper_takes_parallel_cables_before_it_gives_up_a_spine():
    fabric = AWKWARD["parallel"]
    removals = uplink_removals(fabric)
    assert [len(each.links) for each in removals] == [3] * 4
    half = without(fabric, removals[:2])
    assert len(spine_removals(half)) == 2
    assert (taper_of(fabric), taper_of(half)) == (0.5, 1)


@pytest.mark.parametrize(
    ("question", "can_go"),
    [
        (Question(1.1), 0),
        (Question(1.2), 0),
        (Question(2.4), 8),
        (Question(2, of_now=True), 8),
        (Question(1.99, of_now=True, taper=True), 7),
        (Question(100), 15),
    ],
)
def test_bisection_finds_what_trying_every_step_does(question, can_go):
    found = find_headroom(FABRIC, question, by_taper)
    whole = find_headroom(FABRIC, Question(**vars(question) | {"every_step": True}), by_taper)
    assert found.can_go == whole.can_go == can_go
    assert len(found.switches) == (0 if question.taper else can_go)
    assert len(found.steps) <= 6 < len(whole.steps) == 17
    assert whole.steps[-1].obstacle == "no path from l0 to l1"
    assert whole.steps[1].worst_job == "heavy"


def test_a_fabric_with_no_spine_or_no_job_is_refused():
    with pytest.raises(InputError, match="no spine"):
        find_headroom(AWKWARD["ring"], Question(1.1), by_taper)
    with pytest.raises(InputError, match="nothing to predict"):
        find_headroom(FABRIC, Question(1.1), lambda fabric: {})


def test_the_command_counts_the_spines_that_a_scenario_needs(tmp_path):
    """Two flows leave each leaf at once, at their hosts' full rate, so they need two spines."""
    phases = [{"compute": 0.1}, {"collective": "all_reduce", "size": "1.25GB"}]
    scenario = {
        "fabric": {"kind": "leaf-spine", "leaves": 2, "spines": 5, "hosts_per_leaf": 4},
        "jobs": [{"name": "gpt", "hosts": ["h0", "h4", "h1", "h5"], "phases": phases}],
    }
    path = tmp_path / "scenario.json"
    path.write_text(json.dumps(scenario))
    text = hocket("headroom", path, "--within", "5%").stdout
    assert "3 of the 5 spines can go, for a taper of 2:1" in text
    assert [line.split()[:5] for line in text.splitlines() if "too slow" in line] == [
        ["4", "4:1", "1.60", "1.60", "gpt"]
    ]
    refused = hocket("headroom", path, "--within", "0.05")
    assert (refused.returncode, "such as 1.05 or 5%" in refused.stderr) == (2, True)

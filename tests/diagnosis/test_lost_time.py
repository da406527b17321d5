from dataclasses import replace

import pytest

from hocket.diagnosis.incidents import Incident
from hocket.diagnosis.lost_time import Baseline, Pace
from support.history import FABRIC, SHARED
from support.jobs import ring

IDEAL_S = 0.4
BASELINE = Baseline(FABRIC, ring("gpt", "h0 h2", size_bytes=2.5e5), True)


def judged(pace, *, down=(), kind=None, harmed="gpt", predicted_s=IDEAL_S):
    links = frozenset(link for ends in down for link in FABRIC.links_between(*ends))
    incidents = [Incident.of_link(kind, FABRIC, SHARED, "", [harmed])] if kind else []
    return pytest.approx(BASELINE.judge(pace, links, incidents, lambda: predicted_s), abs=0.01)


@pytest.mark.parametrize(
    ("pace", "verdict"),
    [
        (Pace(0.8), (1, 0.5, 0)),
        (Pace(0.8, compute_s=0.6), (1, 0, 0)),
        (Pace(0.8, compute_s=0.4), (1, 0.25, 0)),
        (Pace(0.3), (1, 0, 0)),
        (Pace(), (0, 0, 0)),
        (Pace(stalled_s=60), (0, 0, 1)),
    ],
)
def test_even_a_lossy_link_is_not_blamed_for_slow_compute_or_for_a_hang(pace, verdict):
    assert judged(pace, kind="lossy_link") == verdict


def test_a_link_that_the_job_has_left_is_not_blamed_for_its_delay():
    left = replace(Incident.of_link("lossy_link", FABRIC, SHARED, "", ["gpt"]), is_avoided=True)
    assert BASELINE.judge(Pace(0.8), frozenset(), [left], lambda: IDEAL_S)[1] == pytest.approx(0)


def test_a_delay_is_the_networks_only_as_far_as_there_is_evidence():
    assert judged(Pace(0.8)) == (0.5, 0, 0)
    assert judged(Pace(0.8), kind="lossy_link", harmed="t5") == (0.5, 0, 0)
    assert judged(Pace(0.8), predicted_s=0.6) == (0.75, 0.25, 0)
    assert judged(Pace(0.8), predicted_s=2.0) == (1, 0.5, 0)
    assert judged(Pace(0.8), down=[("l0", "s0")]) == (0.5, 0, 0)
    assert judged(Pace(0.8), down=[("l0", "s0")], predicted_s=0.6) == (1, 0.5, 0)


@pytest.mark.parametrize(
    ("evidence", "verdict"),
    [
        ({"down": [("l0", "s0")]}, (0, 0, 1)),
        ({"down": [("l0", "s0"), ("l1", "s1")]}, (1, 1, 0)),
        ({"down": [("l0", "h0")]}, (1, 1, 0)),
        ({"kind": "black_hole"}, (1, 1, 0)),
    ],
)
def test_a_stall_is_lost_to_the_network_only_if_the_job_is_cut_off(evidence, verdict):
    assert judged(Pace(stalled_s=60), **evidence) == verdict

"""When a fault's case opens, narrows and ends."""

import json

import pytest

from hocket.controller.healing.cases import FORGIVEN_S, Caseload, Symptom
from hocket.diagnosis.echoes.rounds import Fault
from support.fabrics import generated

FABRIC = generated("leaf-spine", leaves=3, spines=3, hosts_per_leaf=1)
(A,), (B,) = FABRIC.links_between("l0", "s0"), FABRIC.links_between("l1", "s0")


def hole(*links):
    return Symptom.of(FABRIC, Fault("black_hole", links, "", 1.0), True)


def lossy(share):
    return Symptom.of(FABRIC, Fault("lossy_link", (A,), "", share), True)


class Clock:
    """Reviews once a second. Every case is admitted, and the model always says to leave."""

    def __init__(self, acts=True):
        self.caseload, self.now = Caseload(acts), 0.0

    def run(self, seconds, *symptoms, watched=True):
        for _ in range(seconds):
            self.now += 1
            self.caseload.review(symptoms, lambda *_: watched, self.now)
            for links in list(self.caseload.cases):
                self.caseload.change(links, is_admitted=True, should_leave=True)
        return set(self.caseload.out_of_use())

    def seconds_to_return(self):
        return next(seconds for seconds in range(5000) if not self.run(1))


def test_each_relapse_takes_three_times_the_proof_until_the_link_is_forgiven():
    clock, waits = Clock(), []
    for _ in range(7):
        assert clock.run(100, hole(A)) == {A}
        waits.append(clock.seconds_to_return())
    assert waits == [10, 30, 90, 270, 810, 1800, 1800]
    clock.run(int(FORGIVEN_S))
    clock.run(1, hole(A))
    assert clock.seconds_to_return() == 10


def test_a_fault_that_shows_again_starts_the_proof_afresh():
    clock = Clock()
    for _ in range(3):
        clock.run(1, hole(A))
        assert clock.run(9) == {A}
    assert clock.seconds_to_return() == 1


def test_a_link_that_nothing_watches_never_returns_and_then_needs_a_longer_proof():
    clock = Clock()
    clock.run(1, lossy(0.02))
    assert clock.run(4000, watched=False) == {A}
    assert clock.seconds_to_return() == 90


def test_sharper_evidence_acquits_the_other_suspects_and_vaguer_evidence_adds_none():
    clock = Clock()
    assert clock.run(1, hole(A, B)) == {A, B}
    assert clock.run(1, hole(A)) == {A}
    assert clock.run(60, hole(A, B)) == {A}


def test_a_link_that_is_out_keeps_its_worst_reading():
    clock = Clock()
    for share in (0.01, 0.05, 0.0001):
        clock.run(1, lossy(share))
    assert clock.caseload.cases[A,].symptom.useful == lossy(0.05).useful


def test_where_it_only_advises_nothing_is_out_and_a_case_ends_with_its_fault():
    clock = Clock(acts=False)
    assert clock.run(5, hole(A), lossy(0.02)) == set()
    assert clock.caseload.cases[A,].is_out
    assert not clock.caseload.planned_rates_bps(FABRIC)
    clock.run(1)
    assert not clock.caseload.cases


def test_a_stored_case_follows_its_cable_into_a_changed_fabric():
    clock = Clock()
    clock.run(1, hole(B))
    document = json.loads(json.dumps(clock.caseload.to_document(FABRIC)))
    wider = generated("leaf-spine", leaves=4, spines=3, hosts_per_leaf=1)
    caseload = Caseload(acts=True)
    caseload.restore(wider, document)
    assert list(caseload.out_of_use()) == wider.links_between("l1", "s0") != [B]
    with pytest.raises(ValueError, match="unknown fault"):
        caseload.restore(FABRIC, [document[0] | {"kind": "hang"}])


def test_a_black_hole_gets_one_trial_and_only_once_a_probe_has_passed_it():
    clock = Clock()
    for symptoms, passing, on_trial in (
        ([hole(A)], {A}, set()),
        ([], set(), set()),
        ([], {A}, {A}),
        ([], set(), {A}),
        ([hole(A)], set(), set()),
        ([], {A}, set()),
    ):
        assert clock.run(1, *symptoms, watched=False) == {A}
        clock.caseload.on_passing(passing)
        assert clock.caseload.on_trial() == on_trial

from hocket.diagnosis.incidents import Incident, IncidentLog
from hocket.diagnosis.links import degraded_links, unused_links
from support.fabrics import generated

FABRIC = generated("leaf-spine", leaves=2, spines=2, hosts_per_leaf=2)


def stall(seconds):
    return Incident.of_job("job_stalled", "gpt", f"is stalled for {seconds} s")


def test_an_incident_keeps_its_identity_and_start_while_its_summary_changes():
    log = IncidentLog()
    (begun,) = log.update([stall(10)], 100.0)
    assert log.update([stall(20)], 110.0) == []
    (later,) = log.open
    assert (later.id, later.began_unix_s, later.ended_unix_s) == (begun.id, 100.0, None)
    assert later.summary == "job 'gpt' is stalled for 20 s"


def test_a_fault_that_returns_is_a_new_incident_and_the_old_one_is_kept():
    log = IncidentLog()
    for now, found in enumerate([[stall(10)], [], [stall(10)]]):
        log.update(found, now)
    assert [(each.began_unix_s, each.ended_unix_s) for each in (*log.ended, *log.open)] == [
        (0, 1),
        (2, None),
    ]


def test_a_job_that_was_moved_off_a_slow_link_is_still_named():
    log = IncidentLog()
    for now, jobs in enumerate([["gpt"], ["vit"], []]):
        log.update([Incident.of_link("slow_link", FABRIC, 4, "it is slow", jobs)], now)
    assert log.open[0].jobs == ("gpt", "vit")


def test_two_findings_about_one_component_are_one_incident_that_says_both():
    log = IncidentLog()
    log.update([Incident.of_switch("switch_limited", "l0", note) for note in ("is a", "is b")], 0)
    assert [each.summary for each in log.open] == ["l0 is a; l0 is b"]


def test_each_reason_that_a_link_is_unused_has_its_kind_and_a_drain_has_none():
    down = dict(enumerate(["down", "drained", "flapping", "miswired: x", "up, and waits for s0"]))
    found = list(unused_links(FABRIC, down, lambda link: ["gpt"]))
    assert [(each.kind, FABRIC.links.index(each.link)) for each in found] == [
        ("link_down", 0),
        ("flapping_link", 2),
        ("miswired_link", 3),
        ("held_link", 4),
    ]
    assert found[0].jobs == ("gpt",)


def test_a_slow_link_is_told_from_one_that_others_load():
    found = degraded_links(FABRIC, {4: 1e9, 5: 2e9}, {4: 1e9}, lambda link: [])
    assert [each.kind for each in found] == ["slow_link", "congestion"]

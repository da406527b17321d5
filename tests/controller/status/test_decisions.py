from dataclasses import replace

import pytest

from hocket.controller.jobs.registry import JobRecord
from hocket.controller.network.outcome import NO_PLAN, change_between
from hocket.controller.network.replanner import Replan
from hocket.controller.network.snapshots import Snapshot
from hocket.controller.status.decisions import (
    DECISIONS_KEPT,
    NOTES_KEPT,
    Decisions,
    Note,
)
from hocket.routing.plan import Flow, PathShare, Slot
from support.fabrics import generated
from support.jobs import ring

FABRIC = generated("leaf-spine", leaves=2, spines=2, hosts_per_leaf=2)
GPT = JobRecord(ring("gpt", "h0 h2"), "declared")
RUNNING = Snapshot({"gpt": GPT}, down={5: "down"}, usable_bps={6: 1e6})
LEARNED = GPT.with_profile(ring("gpt", "h0 h2", size_bytes=5).profile, "learned")


def replan(decisions, snapshot, changes=(), failed=False):
    decisions.record(Replan(snapshot, 0.1, dict(changes), failed), 0.0)
    return decisions.recent[-1]


def plan(slot=None, **channels):
    routes = {Flow("gpt", "h0", dst): (PathShare((hop,), 1.0),) for dst, hop in channels.items()}
    return routes, slot


@pytest.fixture
def decisions():
    decisions = Decisions(FABRIC, installs=True)
    (cause,) = replan(decisions, RUNNING).causes
    assert cause.text == "The controller started, with 1 stored job"
    return decisions


@pytest.mark.parametrize(
    ("change", "kind", "note"),
    [
        ({"records": {}}, "job_ended", Note("ended", "gpt")),
        ({"records": {"gpt": GPT, "t5": GPT}}, "job_arrived", Note("arrived with 2 ranks", "t5")),
        (
            {"records": {"gpt": LEARNED}},
            "profile",
            Note("had its profile learned from its agents", "gpt"),
        ),
        (
            {"records": {"gpt": replace(GPT, has_agents=True)}},
            "job_changed",
            Note("was joined by its agents", "gpt"),
        ),
        ({"down": {5: "flapping"}}, "link_down", Note("is flapping", link=5)),
        ({"down": {5: "down", 4: "drained"}}, "link_drained", Note("is drained", link=4)),
        ({"down": {}}, "link_back", Note("is back in use", link=5)),
        ({"usable_bps": {6: 2e6}}, "link_slow", Note("has only 2 Mbps for jobs", link=6)),
        ({"usable_bps": {}}, "link_back", Note("counts at its full rate again", link=6)),
        (
            {"unpaced": frozenset({"gpt"})},
            "pacing_withdrawn",
            Note("missed its slots, so its pacing was withdrawn", "gpt"),
        ),
    ],
)
def test_each_cause_is_named(decisions, change, kind, note):
    assert replan(decisions, replace(RUNNING, **change)).causes == (note,)
    assert decisions.cause_counts == {"start": 1, kind: 1}


def test_a_new_job_of_an_old_name_is_two_causes(decisions):
    decision = replan(decisions, replace(RUNNING, records={"gpt": JobRecord(GPT.job)}))
    assert [note.text for note in decision.causes] == ["ended", "arrived with 2 ranks"]


def test_changes_count_flows_and_name_slots(decisions):
    plans = [NO_PLAN]

    def changed(new):
        plans.append(new)
        (note,) = replan(decisions, RUNNING, {"gpt": change_between(*plans[-2:])}).changes
        return note.text

    assert changed(plan(h1=1, h2=2, h3=3)) == "has 3 flows routed"
    assert changed(plan(h1=1, h2=4)) == "has 1 flow moved, 1 flow no longer routed"
    assert changed(plan(Slot(1.0, 0.5), h1=1, h2=4)) == "has a new slot"
    assert changed(plan(h1=1, h2=4)) == "has no slot any more"


def test_a_replan_with_no_cause_and_no_change_is_counted_and_not_listed(decisions):
    replan(decisions, RUNNING)
    assert (decisions.replans, len(decisions.recent)) == (2, 1)


def test_a_failed_replan_says_so(decisions):
    assert replan(decisions, Snapshot(), failed=True).failed
    assert not replan(decisions, RUNNING).failed


def test_the_record_is_bounded(decisions):
    for turn in range(2 * DECISIONS_KEPT):
        jobs = {f"job-{turn}-{number}": GPT for number in range(20)}
        decision = replan(decisions, replace(RUNNING, records=jobs))
    assert len(decisions.recent) == DECISIONS_KEPT
    assert (len(decision.causes), decision.more_causes) == (NOTES_KEPT, 40 - NOTES_KEPT)

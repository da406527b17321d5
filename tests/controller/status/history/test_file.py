"""The writer and the readers, on made-up entries and with no daemon."""

import json
import random
import sqlite3
import time
import zlib
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from hocket.controller.api import history_answers as answers
from hocket.controller.api.access import ForbiddenError
from hocket.controller.status.history.database import NotRecordedError
from hocket.controller.status.history.encoding import pack_routed, unpack_routed
from hocket.controller.status.history.entries import (
    Faults,
    JobEnded,
    JobSeen,
    LinkFault,
    OpenIncidents,
    Reports,
    Routed,
    RoutedJob,
)
from hocket.controller.status.history.loads import UNKNOWN, LoadMeans
from hocket.controller.status.history.reader import Window, reading
from hocket.controller.status.history.series import POINTS, job_series, link_series
from hocket.controller.web.history_views import Query, moment_view, window_view
from hocket.diagnosis.incidents import Cost, Incident
from hocket.diagnosis.lost_time import Pace
from hocket.formats.errors import InputError
from hocket.proto.v1 import history_pb2 as pb
from hocket.routing.flows import job_flows
from hocket.traffic.nccl.settings import NcclSettings
from support.commands import hocket, hocket_json
from support.fabrics import generated
from support.history import CUT, FABRIC, HOUR_S, SHARED, opened, readings, routed, write_night
from support.jobs import ring

BEGAN = 1_741_914_000.0
BAD_TIME, GOOD_TIME = BEGAN + 1.5 * HOUR_S, BEGAN + 0.5 * HOUR_S


@pytest.fixture
def night(tmp_path):
    write_night(tmp_path / "night", BEGAN)
    return tmp_path / "night"


def explain(path, job, at, only_run=None):
    return answers.explain_at(path, pb.ExplainAtRequest(question={"job": job}, at=at), only_run)


def load(path, at, *place):
    return answers.load_at(path, pb.GetLoadAtRequest(question={"place": place}, at=at)).load


def runs(path, **request):
    return {run.job: run for run in answers.list_runs(path, pb.ListRunsRequest(**request)).runs}


def events(path, **request):
    return answers.list_events(path, pb.ListEventsRequest(**request)).events


def test_a_past_slowdown_is_blamed_on_the_neighbour_of_that_time(night):
    assert not explain(night, "gpt", GOOD_TIME).explanation.findings
    for job, neighbour in (("gpt", "t5"), ("t5", "gpt")):
        told = explain(night, job, BAD_TIME)
        assert told.explanation.measured_seconds == 0.5
        assert [each.neighbour for each in told.explanation.findings if each.link] == [neighbour]
        assert {flow.paths[0].nodes[2] for flow in told.flows} == {"s0"}
    with pytest.raises(InputError, match=r"job 't5' did not run at .*; it ran from"):
        explain(night, "t5", BEGAN + 2.5 * HOUR_S)
    with pytest.raises(InputError, match="did you mean 'gpt'"):
        explain(night, "GPT", BAD_TIME)
    with pytest.raises(ForbiddenError):
        explain(night, "gpt", BAD_TIME, only_run="a later one")


def test_a_past_link_has_its_load_its_jobs_and_its_fault(night):
    up, down = load(night, BAD_TIME, "s0", "l0").channels
    assert (up.src, up.measured_bps, up.jobs) == ("l0", 8e6, ["gpt", "t5"])
    assert up.predicted_bps_by_job["t5"] == pytest.approx(8 * 2.5e5 / 0.5)
    assert (up.unmeasured, down.unmeasured) == (False, True)
    assert load(night, GOOD_TIME, "l0", "s0").channels[0].jobs == ["gpt"]
    states = [load(night, at, "l0", "s1").channels[0].out_of_use for at in (GOOD_TIME, BAD_TIME)]
    assert states == ["", "down"]


def test_lost_gpu_hours_are_totalled_for_running_and_ended_jobs(night):
    gpt, t5 = runs(night)["gpt"], runs(night)["t5"]
    assert [(run.state, run.gpu_hours) for run in (gpt, t5)] == [
        ("running", pytest.approx(6)),
        ("ended", pytest.approx(4)),
    ]
    # Two GPUs lost a fifth of one hour.
    assert [gpt.lost_gpu_hours, t5.lost_gpu_hours] == pytest.approx([0.4, 0.4], abs=0.01)
    assert explain(night, "t5", t5.worst_at).explanation.measured_seconds == 0.5
    assert list(runs(night, since=BEGAN + 2.5 * HOUR_S)) == ["gpt"]


def test_a_window_has_only_its_own_gpu_hours(night):
    def hours(since, until):
        run = runs(night, since=BEGAN + since * HOUR_S, until=BEGAN + until * HOUR_S)["gpt"]
        return [run.gpu_hours, run.lost_gpu_hours]

    assert hours(0, 1) == pytest.approx([2, 0], abs=0.01)
    assert hours(1.5, 2.5) == pytest.approx([2, 0.2], abs=0.01)
    found = hocket_json("history", "jobs", "--since", BAD_TIME, "--history", night)
    assert [run["gpu_hours"] for run in found["runs"] if run["job"] == "gpt"] == [pytest.approx(3)]
    assert found["lost_gpu_hours"] == pytest.approx(0.4, abs=0.01)


def test_a_job_holds_no_gpu_hours_while_it_waits(tmp_path):
    entries = [JobSeen(BEGAN + n * HOUR_S, "gpt", "gpt", gpus) for n, gpus in enumerate((0, 8, 0))]
    entries.append(readings(end := BEGAN + 3 * HOUR_S, {"gpt": Pace()}))
    opened(path := tmp_path / "history", BEGAN).write(entries, end, is_last=True)
    assert (runs(path)["gpt"].gpus, runs(path)["gpt"].gpu_hours) == (8, pytest.approx(8))
    assert runs(path, until=GOOD_TIME)["gpt"].gpu_hours == 0


def test_a_crash_that_is_judged_after_its_job_ended_is_among_that_jobs_events(tmp_path):
    crash = Incident.of_ranks("crash", [1], "rank 1 went first").in_job("gpt", ["h0", "h2"])
    entries = [JobSeen(BEGAN, "gpt", "gpt", 2), JobEnded(BEGAN + 9, "gpt", Pace())]
    entries.append(OpenIncidents(BEGAN + 10, [crash, Incident("congestion", "l0", "it is busy")]))
    opened(path := tmp_path / "history", BEGAN).write(entries, BEGAN + 11, is_last=True)
    assert events(path, job="gpt")[-1].summary == "job 'gpt': rank 1 on h2 went first"


def test_compute_that_all_ranks_added_is_told_afterwards_as_it_was_live(tmp_path):
    gpt = routed(ring("gpt", "h0 h2", size_bytes=2.5e5), "s0")
    entries = [JobSeen(BEGAN, "gpt", "gpt", 2), Routed(BEGAN, {"gpt": gpt}, "")]
    entries.append(readings(end := BEGAN + HOUR_S, {"gpt": Pace(0.8, compute_s=0.6)}))
    opened(path := tmp_path / "history", BEGAN).write(entries, end, is_last=True)
    (finding,) = explain(path, "gpt", GOOD_TIME).explanation.findings
    assert (finding.cause, finding.cost_seconds) == ("compute", pytest.approx(0.4, abs=0.01))


def test_a_file_of_version_1_is_read_unchanged_and_stays_whole_when_it_is_migrated(tmp_path):
    """The release of that version wrote it: a good hour, a shared link, and then a late rank."""
    with closing(sqlite3.connect(path := tmp_path / "history")) as database:
        database.executescript(Path(__file__).with_name("version-1.sql").read_text())
    content, end = path.read_bytes(), BEGAN + 3 * HOUR_S

    def check_the_old_hours():
        old = runs(path, until=end)
        assert [old["gpt"].gpu_hours, old["t5"].gpu_hours] == pytest.approx([6, 4])
        assert [run.lost_gpu_hours for run in old.values()] == pytest.approx([0.4, 0.4])
        assert runs(path, since=BAD_TIME, until=end)["gpt"].gpu_hours == pytest.approx(3)
        assert explain(path, "gpt", BAD_TIME).explanation.findings[0].neighbour == "t5"
        (late,) = explain(path, "gpt", BAD_TIME + HOUR_S).explanation.findings
        assert (late.cause, late.rank) == ("late_rank", 1)
        assert load(path, BAD_TIME, "l0", "s0").channels[0].measured_bps == 8e6
        assert len(events(path, place=["l0", "s1"])) == 3
        assert not answers.list_incidents(path, pb.ListIncidentsRequest()).incidents

    check_the_old_hours()
    assert path.read_bytes() == content

    entries = [JobSeen(end, "gpt", "gpt", 2), readings(end + HOUR_S, {"gpt": Pace()})]
    opened(path, end).write(entries, end + HOUR_S, is_last=True)
    check_the_old_hours()
    assert runs(path)["gpt"].gpu_hours == pytest.approx(8)
    assert runs(path, since=end)["gpt"].lost_gpu_hours == 0


def test_events_say_which_flow_moved_from_where_to_where(night):
    fault, moved, recovery = events(night, place=["l0", "s1"])
    assert [each.kind for each in (fault, moved, recovery)] == ["fault", "moves", "recovery"]
    assert moved.summary == "job 't5' has 2 flows moved: a link is down"
    assert [(m.src, m.before[0].nodes[2], m.after[0].nodes[2]) for m in moved.moves] == [
        ("h1", "s1", "s0"),
        ("h3", "s1", "s0"),
    ]
    assert not events(night, place=["h1"])
    assert [each.kind for each in events(night, job="t5", limit=2)] == ["moves", "job"]


def test_at_the_moment_of_a_cut_no_job_is_on_the_dead_link_and_the_link_is_blamed(tmp_path):
    job, cut_at = ring("gpt", "h0 h2", size_bytes=2.5e5), BEGAN + 100
    entries = [JobSeen(BEGAN, "gpt", "gpt", 2), Routed(BEGAN, {"gpt": routed(job, "s1")}, "")]
    entries += [readings(cut_at - 5, {"gpt": Pace(0.4)}), Faults(cut_at, {CUT: LinkFault("down")})]
    entries.append(Routed(cut_at + 0.05, {"gpt": routed(job, "s0")}, "a link is down"))
    entries.append(readings(cut_at + 5, {"gpt": Pace(0.6)}))
    opened(path := tmp_path / "history", BEGAN).write(entries, cut_at + 5, is_last=True)

    assert load(path, cut_at - 1, "l0", "s1").channels[0].jobs == ["gpt"]
    assert [each.jobs for each in load(path, cut_at + 0.001, "l0", "s1").channels] == [[], []]
    told = explain(path, "gpt", cut_at + 0.001)
    assert not told.flows
    (finding,) = told.explanation.findings
    assert (finding.cause, finding.link) == ("link_down", ["l0", "s1"])
    assert finding.cost_seconds == pytest.approx(0.2, abs=0.01)


def test_a_link_is_blamed_for_a_past_delay_only_until_it_was_healed(tmp_path):
    gpt = routed(ring("gpt", "h0 h2", size_bytes=2.5e5), "s0")
    lossy = Incident.of_link("lossy_link", FABRIC, CUT, "it drops packets", ["gpt"])
    entries = [JobSeen(BEGAN, "gpt", "gpt", 2), Routed(BEGAN, {"gpt": gpt}, "")]
    entries += [OpenIncidents(BEGAN, [lossy])]
    entries += [OpenIncidents(BEGAN + 50, [replace(lossy, is_avoided=True)])]
    entries.append(readings(end := BEGAN + 100, {"gpt": Pace(0.8)}))
    opened(path := tmp_path / "history", BEGAN).write(entries, end, is_last=True)
    dearest = [explain(path, "gpt", BEGAN + at).explanation.findings[0].cause for at in (25, 75)]
    assert dearest == ["lossy_link", "unexplained"]


def test_a_recent_moment_is_not_answered_until_its_sample_is_written(tmp_path):
    now = time.time()
    writer = opened(path := tmp_path / "history", now - 100)
    samples = [readings(now - 100, {}, {2 * SHARED: 0}), readings(now - 40, {}, {2 * SHARED: 6e7})]
    writer.write(samples, now - 40, is_last=False)
    query = Query.of({"at": now - 30})
    with pytest.raises(InputError, match="still being sampled"):
        moment_view(path, query)
    writer.write([readings(now + 20, {}, {2 * SHARED: 7.5e7})], now + 20, is_last=True)
    assert [each["measured_bps"] for each in moment_view(path, query)["channels"]] == [2e6]


def test_a_caveat_of_an_earlier_controller_says_when_it_held(tmp_path):
    opened(path := tmp_path / "history", BEGAN, caveat="Under ECMP.").write([], BEGAN + 2, True)
    assert window_view(path, Query.of({}))["caveats"] == [{"text": "Under ECMP.", "during": None}]
    opened(path, BEGAN + 3).write([], BEGAN + 200, is_last=True)
    assert window_view(path, Query.of({}))["caveats"][0]["during"] == (BEGAN, BEGAN + 2)
    assert not window_view(path, Query.of({"span": 60}))["caveats"]


def test_an_incident_is_kept_with_its_last_action_and_cost(tmp_path):
    first = Incident.of_link("lossy_link", FABRIC, CUT, "it drops packets", ["gpt"])
    first = replace(first, began_unix_s=BEGAN + 1)
    cost = Cost("gpt", "measured", usual_s=0.4, worst_delay_s=0.1, lost_gpu_s=9000)
    last = replace(first, action="moved its traffic", costs=(cost,), ended_unix_s=BEGAN + 9)
    other = Incident("store_failed", "store", "it is full", began_unix_s=BEGAN + 5)
    entries = [JobSeen(BEGAN, "gpt", "gpt", 2), Reports([first, other]), Reports([last])]
    opened(path := tmp_path / "history", BEGAN).write(entries, BEGAN + 10, is_last=True)
    opened(path, BEGAN + 20).write([], BEGAN + 30, is_last=True)

    def listed(**request):
        found = answers.list_incidents(path, pb.ListIncidentsRequest(**request)).incidents
        return [(each.incident.kind, each.state, each.until - BEGAN) for each in found]

    assert listed() == [("store_failed", "unknown", 10), ("lossy_link", "ended", 9)]
    assert listed(place=["l0", "s1"], job="gpt") == [("lossy_link", "ended", 9)]
    assert not listed(place=["s0"])
    text = hocket("history", "incidents", "--history", path).stdout
    assert "gpt: was up to 25% over its usual 400 ms an iteration; 2.5 GPU-hours lost" in text
    assert "Hocket: moved its traffic" in text


def test_a_restart_on_another_fabric_leaves_a_gap_and_keeps_the_totals(night):
    wider = generated("leaf-spine", leaves=2, spines=3, hosts_per_leaf=2)
    wider, back = replace(wider, links=wider.links[::-1]), BEGAN + 4 * HOUR_S
    gpt = routed(ring("gpt", "h0 h2", size_bytes=2.5e5), "s0", wider)
    entries = [JobSeen(back, "gpt", "gpt", 2), Routed(back, {"gpt": gpt}, "")]
    (link,) = wider.links_between("l0", "s0")
    lossy = Incident.of_link("lossy_link", wider, link, "it drops packets", ["gpt"])
    entries += [OpenIncidents(back, [lossy]), readings(back + HOUR_S, {"gpt": Pace(0.8)})]
    opened(night, back, wider).write(entries, back + HOUR_S, is_last=True)

    assert runs(night)["gpt"].lost_gpu_hours == pytest.approx(1.4, abs=0.02)
    assert explain(night, "gpt", BAD_TIME).explanation.candidates == 1
    then = explain(night, "gpt", back + 1).explanation
    assert (then.candidates, [each.cause for each in then.findings]) == (3, ["lossy_link"])
    with pytest.raises(NotRecordedError, match="nothing was recorded from"):
        load(night, back - 1)
    with pytest.raises(NotRecordedError, match="the history reaches from"):
        load(night, BEGAN - 1)

    window, link = Window(BEGAN, BEGAN + 5 * HOUR_S), FABRIC.links[SHARED]
    with reading(night) as reader:
        series = link_series(reader, f"{link.a}:{link.a_port}", window)
        measured, *_ = job_series(reader, "gpt", window)
    half_hours = slice(POINTS // 10, None, POINTS // 5)
    assert series.percents[0].peaks[half_hours] == [50, 80, 50, None, None]
    assert measured.peaks[half_hours] == [0.4, 0.5, 0.4, None, 0.8]
    hours = {
        job: [((a - BEGAN) / HOUR_S, (b - BEGAN) / HOUR_S) for a, b, _ in on]
        for job, on in series.jobs.items()
    }
    assert hours == {"gpt": [(0, 3), (4, 5)], "t5": [(1, 2)]}


def test_a_counter_that_was_reset_or_has_lapsed_gives_no_load():
    means = LoadMeans(FABRIC)
    samples = [(0, 0, 0), (10, 5e6, 0), (12, 5e6, 2), (20, 1e6, 0), (30, 1e6, 0), (40, 1e6, 10)]
    found = [means.since_last(readings(at, {}, {0: total}, age))[0] for at, total, age in samples]
    assert found == [UNKNOWN, 40, 40, UNKNOWN, 0, UNKNOWN]


@pytest.mark.parametrize("limit", [{"keep_s": 3000}, {"size_bytes": 1e6}], ids=["age", "size"])
def test_the_oldest_goes_first_and_what_still_holds_stays(tmp_path, limit):
    fabric, path = generated("fat-tree", k=8), tmp_path / "history"
    writer, draw = opened(path, BEGAN, fabric, **limit), random.Random(0)
    gpt = routed(ring("gpt", "h0 h16"), "c0", fabric)
    start = [JobSeen(BEGAN, "gpt", "gpt", 2), Routed(BEGAN, {"gpt": gpt}, "")]
    writer.write(
        [*start, Faults(BEGAN, {0: LinkFault(usable_bps=5e6, slow_bps=5e6)})], BEGAN, False
    )
    totals = dict.fromkeys(range(len(fabric.channels)), 0.0)
    for at in range(int(BEGAN) + 10, int(BEGAN) + 15_001, 10):
        totals = {channel: total + 1.25e7 * draw.random() for channel, total in totals.items()}
        assert writer.write([readings(at, {"gpt": Pace(1.0)}, totals)], at, False).fits
    writer.write([], at, is_last=True)

    assert path.stat().st_size <= 1e6
    since = answers.list_runs(path, pb.ListRunsRequest()).kept_since
    assert since == at - 3000 if "keep_s" in limit else BEGAN < since < at - 6000
    channel = load(path, since + 1, "h0").channels[0]
    assert (channel.jobs, channel.slow_bps, channel.unmeasured) == (["gpt"], 5e6, False)
    assert runs(path)["gpt"].gpu_hours == pytest.approx(2 * 15_000 / HOUR_S)
    with pytest.raises(NotRecordedError):
        load(path, since - 1)


def test_a_writer_gives_way_to_a_later_one_and_leaves_other_files_alone(tmp_path):
    first = opened(tmp_path / "history", BEGAN)
    opened(tmp_path / "history", BEGAN + 1)
    with pytest.raises(InputError, match="another controller"):
        first.write([], BEGAN + 2, False)

    sqlite3.connect(tmp_path / "other").execute("CREATE TABLE mine (a)").connection.close()
    content = (tmp_path / "other").read_bytes()
    with pytest.raises(InputError, match="not a Hocket history"):
        opened(tmp_path / "other", BEGAN)
    assert (tmp_path / "other").read_bytes() == content
    (tmp_path / "text").write_text("not a database" * 20)
    with pytest.raises(InputError, match="cannot be read as a history"):
        runs(tmp_path / "text")


def test_the_commands_read_a_file_with_no_controller(night):
    text = hocket("links", "l0", "s0", "--at", "2025-03-14T02:30Z", "--history", night).stdout
    assert "gpt 40%, t5 40%" in text
    text = hocket("history", "events", "--job", "t5", "--history", night).stdout
    assert "h1 to h3: was l0 > s1 > l1, now l0 > s0 > l1" in text


def test_an_nccl_job_that_an_earlier_release_recorded_keeps_its_rings():
    fabric = generated("leaf-spine", leaves=16, spines=2, hosts_per_leaf=4, rails=8)
    hosts = [host for nics in fabric.nics_by_server.values() for host in nics]
    phases = [{"compute": 0.3}, {"collective": "all_reduce", "size": 5e8}]
    profile = {"phases": phases, "backend": "nccl"}
    row = {"name": "gpt", "hosts": hosts, "profile": profile, "observed": [], "flows": []}
    row |= {"options": [None, "address", False, None], "slot": None, "ideal_s": 1, "note": None}
    old = unpack_routed(zlib.compress(json.dumps(row).encode())).job
    assert sorted(flow.src for flow in job_flows(fabric, old)) == sorted(hosts)
    new = replace(old, profile=replace(old.profile, nccl=NcclSettings()))
    assert len(job_flows(fabric, new)) > len(hosts)
    assert unpack_routed(pack_routed(RoutedJob(new, {}, None, 1.0, None))).job == new

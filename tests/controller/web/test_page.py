"""The page in real Chromium. Any error in its console, or a request elsewhere, fails a test."""

# ruff: noqa: RUF001 (the page has real dashes and arrows)

import json
import re
import threading

import pytest

from hocket.agent import Agent
from hocket.emulation.waiting import wait_for
from hocket.proto.v1.controller_pb2 import FinishJobRequest
from support.chromium import boxes, opened, search
from support.fabrics import generated, spelled_out
from support.jobs import ring_request
from support.scripted_switch import ScriptedSwitch
from support.web import WebDaemon, counting_switches

pytestmark = pytest.mark.browser

JOB = "<img src=x onerror=alert(1)> \"'&amp;#%2F\\n+"
SPINE = "</svg><b>\"'&"
HOSTS = {"h0": "l0", "h1": "l0", "h2": "l1", "h3": "l1"}
FABRIC = spelled_out(HOSTS, f"l0-{SPINE} l1-{SPINE} l0-s1 l1-s1")
(UPLINK,) = FABRIC.links_between("l0", SPINE)
(DEAD,) = FABRIC.links_between("l0", "s1")


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    """Two jobs that must share the only spine left."""
    with (
        WebDaemon(tmp_path_factory.mktemp("page"), FABRIC, pace=True) as daemon,
        counting_switches(daemon, {2 * UPLINK: 7e6}, [DEAD]),
    ):
        daemon.submit(ring_request(JOB, "h0 h2", size_bytes=1.5e5))
        daemon.submit(ring_request("t5", "h1 h3", size_bytes=1.5e5))
        yield daemon


@pytest.fixture(scope="module")
def shared_page(browser, daemon):
    with opened(browser, daemon) as page:
        yield page


@pytest.fixture
def page(shared_page, expect):
    shared_page.keyboard.press("Escape")
    expect(shared_page.locator("#detail h2")).to_have_text("Select")
    return shared_page


def test_load_faults_and_decisions_show(page, expect):
    expect(page.locator("#map .link.level-3 title")).to_have_text(f"l0 – {SPINE}")
    expect(page.locator("#map .link.down title")).to_have_text("l0 – s1")
    expect(page.locator("#links tbody tr")).to_have_text([re.compile("down$"), re.compile("70%$")])
    expect(page.locator("#tiles")).to_contain_text("7 of 8 in use")
    for sentence in (
        "Link l0 – s1 is down",
        f"{JOB} arrived with 2 ranks",
        "t5 has 2 flows routed",
    ):
        expect(page.locator("#decisions")).to_contain_text(sentence)


def test_a_click_on_a_job_shows_its_paths_and_findings_with_names_as_text(page, expect):
    page.locator("#jobs").get_by_role("link", name=JOB, exact=True).click()
    detail = page.locator("#detail")
    expect(detail.locator("h2")).to_have_text(f"Job {JOB}")
    expect(detail.locator(".paths")).to_contain_text(f"h0›l0›{SPINE}›l1›h2")
    expect(detail.locator(".findings")).to_contain_text("of job 't5'")
    expect(page.locator("#map .link.lit")).to_have_count(4)
    assert page.locator("main img, #map b").count() == 0


def test_iteration_time_stands_against_the_ideal(page, daemon, expect):
    daemon.measure(t5=1.5 * daemon.job("t5").ideal_seconds)
    expect(page.locator("#jobs tbody tr").first).to_have_text("t5480 ms320 ms1.50×")
    expect(page.locator("#jobs .bar.bad")).to_have_count(1)
    daemon.measure()


def test_a_stalled_job_is_red_and_first(page, daemon, expect, monkeypatch):
    monkeypatch.setattr(daemon.pipeline.progress, "stalled_s", {"t5": 42.0}.get)
    expect(page.locator("#jobs tbody tr").first).to_have_text("t5–320 msstalled")
    expect(page.locator("#status .pill").first).to_have_text("1 job stalled")
    page.locator("#jobs").get_by_role("link", name="t5").click()
    expect(page.locator("#detail .bad")).to_have_text("stalled for 42 s")


def test_with_no_switch_it_says_what_it_waits_for_and_claims_nothing(browser, expect, tmp_path):
    with WebDaemon(tmp_path, FABRIC) as daemon, opened(browser, daemon) as page:
        waiting = page.locator("#waiting")
        expect(waiting).to_contain_text(f"Waiting for 4 switches to connect to {daemon.openflow}")
        expect(waiting).to_contain_text(f"set-controller br0 tcp:{daemon.openflow}")
        expect(page.locator("#jobs")).to_contain_text(f"connects to {daemon.address}")
        expect(page.locator("#tiles")).to_contain_text("Linksunknown")
        expect(page.locator("#map .link.unknown")).to_have_count(8)
        expect(page.locator("#links")).to_contain_text("The state of 8 links is unknown")
        assert page.locator(".bad, .good, #map .away").count() == 0
        search(page, "l0")
        expect(page.locator("#detail")).to_contain_text("never connected")
        expect(page.locator("#detail .tag")).to_have_text(["unknown"] * 4)

        with ScriptedSwitch(daemon.openflow, FABRIC.switches["l0"].dpid):
            expect(waiting).to_contain_text("Waiting for 3 of 4 switches")
        expect(page.locator("#map .away title")).to_have_text("l0")
        expect(page).to_have_title(re.compile("^1 switch away, 3 switches awaited"))


def test_a_frozen_daemon_is_marked_stale_within_five_seconds(browser, daemon, expect):
    frozen, thaw, asked = threading.Event(), threading.Event(), []
    with opened(browser, daemon) as page:
        # The page's clock moves only when it is told to, so a slow machine changes nothing.
        page.clock.install(time=0)
        page.reload()
        expect(page).to_have_title(re.compile("1 link down"))
        page.clock.pause_at(600)
        daemon.in_loop(lambda: (frozen.set(), thaw.wait(120)))
        try:
            assert frozen.wait(60)
            page.on("request", lambda request: asked.append(request.url))
            wait_for(lambda: page.clock.run_for(250) or asked or "Stale" in page.title(), "a poll")
            page.clock.run_for(3500)  # The poll came up to a second after the freeze.
            assert page.title() == "Stale – Hocket"
            assert "This is the state at" in page.get_by_role("status").text_content()
        finally:
            thaw.set()
        page.clock.resume()
        expect(page).to_have_title(re.compile("1 link down"))
        assert page.locator("main.stale").count() == 0


def test_a_links_timeline_says_that_free_jobs_drift_and_shows_slots(page, daemon, expect):
    page.locator("#links").get_by_role("link", name=SPINE).first.click()
    detail = page.locator("#detail")
    expect(detail.locator(".lane.free")).to_have_count(4)
    expect(detail).to_contain_text("drift through every alignment")
    expect(detail).to_contain_text("measured 70%, planned 75%")

    agents = [
        Agent(job=job, rank=0, ranks=2, address=host, controller=daemon.address, pace=True)
        for job, host in ((JOB, "h0"), ("t5", "h1"))
    ]
    with agents[0], agents[1]:
        expect(detail.locator(".lane.paced")).to_have_count(4)
        expect(detail).not_to_contain_text("drift")
        ours, theirs, *_ = boxes(page, "#detail .lane", ".burst")
    assert ours
    assert theirs
    overlaps = [
        min(a["x"] + a["width"], b["x"] + b["width"]) - max(a["x"], b["x"])
        for a in ours
        for b in theirs
    ]
    assert max(overlaps) < 0.1 * ours[0]["width"]


def test_the_keyboard_reaches_a_link_and_focus_outlasts_a_refresh(page, expect):
    page.keyboard.press("/")
    page.keyboard.type("S1")
    page.keyboard.press("Enter")
    expect(page.locator("#detail h2")).to_have_text("Switch s1")
    expect(page.locator("#detail")).to_be_focused()
    for _past_its_incident in range(2):
        page.keyboard.press("Tab")
    for _ in range(2):
        page.wait_for_event("response", lambda response: "live" in response.url)
    page.keyboard.press("Enter")
    expect(page.locator("#detail h2")).to_have_text("Link l0 – s1")
    page.go_back()
    expect(page.locator("#detail h2")).to_have_text("Switch s1")


def test_it_follows_the_dark_theme_and_fits_a_phone(page):
    def brightness():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return sum(map(int, re.findall(r"\d+", colour))) / 3

    assert brightness() > 200
    page.emulate_media(color_scheme="dark")
    assert brightness() < 50
    page.set_viewport_size({"width": 400, "height": 800})
    wait_for(lambda: boxes(page, "#map", "svg")[0][0]["width"] < 400, "a narrower map")
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_a_token_opens_it_and_it_says_when_a_job_or_the_daemon_has_gone(browser, tmp_path, expect):
    token = "the-operators-own-token"
    (tmp_path / "token").write_text(token)
    daemon = WebDaemon(tmp_path, FABRIC, policy="ecmp", token_file=tmp_path / "token").__enter__()
    login = {"http_credentials": {"username": "", "password": token}}
    try:
        daemon.call("SubmitJob", ring_request("gpt", "h0 h2"), token)
        with opened(browser, daemon, "Failed to load", {"job": "gpt"}, **login) as page:
            expect(page.locator("#detail")).to_contain_text("the switches' hashing chooses")
            expect(page.locator("#detail .ranks a")).to_have_text(["h0", "h2"])
            daemon.call("FinishJob", FinishJobRequest(job="gpt"), token)
            daemon.pipeline.errors.current["test"] = "<i>a line\u2028break</i>"
            expect(page.locator("#detail")).to_contain_text("Job gptended")
            assert page.locator("#incidents b").text_content() == "Background work failed"
            page.keyboard.press("Escape")
            assert page.locator("#incidents .evidence").text_content() == "<i>a line\u2028break</i>"
            daemon.in_loop(daemon.task.cancel)
            expect(page.get_by_role("status")).to_contain_text("does not answer. This is the state")
    finally:
        if daemon.thread.is_alive():
            daemon.__exit__()


def test_at_1024_hosts_all_are_drawn_and_any_can_be_found(browser, tmp_path, expect):
    with WebDaemon(tmp_path, generated("fat-tree", k=16)) as daemon:
        daemon.submit(ring_request("wide", " ".join(f"h{n}" for n in range(0, 1024, 8))))
        assert len(json.dumps(daemon.data("live"))) < 60_000
        with opened(browser, daemon, selection={"job": "wide"}) as page:
            expect(page.locator("#map .cell")).to_have_count(1024)
            expect(page.locator("#map .cell.lit")).to_have_count(128)
            expect(page.locator("#detail")).to_contain_text("The longest 64 of 128 flows")
            page.locator("#map .cell").last.click()
            expect(page.locator("#detail h2")).to_have_text("Host h1023")
            expect(page.locator("#map .mark text")).to_have_text("h1023")

            search(page, "a2-3")
            expect(page.locator("#map .mark text")).to_have_text("a2-3")
            for _ in range(3):
                page.locator("#zoom-in").click()
            for name in ("c60", "e0-1", "h700"):
                search(page, name)
                expect(page.locator("#detail h2")).to_contain_text(name)
                expect(page.locator("#map .mark")).to_be_in_viewport(ratio=1)
                expect(page.locator("#map text").get_by_text(name, exact=True)).to_be_in_viewport()
            expect(page.locator("#map .cell text")).to_have_count(1024)


def test_observing_without_probes_shows_a_modelled_figure_and_no_collision(
    browser, expect, tmp_path
):
    with WebDaemon(tmp_path, FABRIC, forwarding="observe") as daemon:
        daemon.submit(ring_request(JOB, "h0 h2"))
        with opened(browser, daemon) as page:
            expect(page.locator("#collisions")).to_contain_text("Paths are unknown")
            expect(page.locator("#collisions table")).to_contain_text("Modelled hashing")
            expect(page.locator("#collisions table")).to_contain_text(JOB)
            expect(page.locator("#tiles")).to_contain_text("0 of 2 flows known")
            expect(page.locator("#status")).to_contain_text("nothing is installed")

"""What an operator sees on the page as links fail and switches are drained."""

# ruff: noqa: RUF001 (the page has real dashes)

import re
from collections import Counter

import pytest

from hocket.proto.v1.operations_pb2 import DrainRequest
from support.chromium import boxes, opened, search
from support.fabrics import generated
from support.jobs import ring_request
from support.web import WebDaemon, counting_switches

pytestmark = pytest.mark.browser

FABRIC = generated("leaf-spine", leaves=2, spines=3, hosts_per_leaf=3)
LONG = "llama3-70b-pretrain-run42"
JOBS = {"bert": "h0 h3", LONG: "h1 h4", "t5": "h2 h5"}


@pytest.fixture
def lab(tmp_path):
    """Three jobs, each with a spine to itself."""
    busy = {2 * FABRIC.links_between("l1", spine)[0]: 1e6 for spine in ("s0", "s1", "s2")}
    with WebDaemon(tmp_path, FABRIC) as daemon, counting_switches(daemon, busy) as cut:
        # The scripted counters follow no plan, so in time they would be taken for other traffic.
        daemon.pipeline.links.set_usable_rates = lambda _: None
        for name, hosts in JOBS.items():
            daemon.submit(ring_request(name, hosts, size_bytes=5e5))
        yield daemon, cut


def crossing(daemon, *nodes):
    """What the page should list as moved off these nodes: each job, with its count of flows."""
    jobs = Counter(
        name
        for name in JOBS
        for flow in daemon.job(name).flows
        if set(nodes) <= set(flow.paths[0].nodes)
    )
    ranked = sorted(jobs.items(), key=lambda each: (-each[1], each[0]))
    return [f"{name}{flows} flow{'s' * (flows > 1)} moved" for name, flows in ranked]


def test_a_cut_link_and_the_jobs_that_it_slows_show_everywhere(browser, lab, expect):
    daemon, cut = lab
    ideal_s = daemon.job("t5").ideal_seconds
    spine = daemon.job("t5").flows[0].paths[0].nodes[2]
    moved = crossing(daemon, "l0", spine)
    daemon.measure(**dict.fromkeys(JOBS, ideal_s))
    with opened(browser, daemon, selection={"job": "t5"}) as page:
        detail, jobs = page.locator("#detail"), page.locator("#jobs tbody a")
        expect(detail).to_contain_text("the model predicts")
        expect(page).not_to_have_title(re.compile("down|slow"))
        expect(jobs).to_have_text(list(JOBS))
        page.keyboard.press("Escape")
        page.locator("#links tbody tr").last.hover()

        cut("l0", spine)
        expect(page.locator("#links tbody tr").first).to_have_text(f"l0 – {spine}down")
        assert page.locator("#links").evaluate("card => card.matches(':hover')")
        daemon.measure(**{"bert": ideal_s, LONG: 1.3 * ideal_s, "t5": 1.4 * ideal_s})
        expect(page).to_have_title(re.compile("^1 link down, 2 jobs slow"))
        expect(page.locator("#status .bad")).to_contain_text(["1 link down", "2 jobs slow"])
        assert page.locator("#status .good").count() == 0
        expect(jobs).to_have_text(["t5", LONG, "bert"])

        page.locator("#links tbody a").first.click()
        expect(detail).to_contain_text(re.compile(r"down since \d"))
        expect(detail.locator(".moved li")).to_have_text(moved)

        held = []
        page.route("**/data/explanation*", lambda route: held.append(route))
        jobs.first.click()
        expect(detail.locator("h2")).to_have_text("Job t5")
        assert "Working it out…" in detail.text_content()
        page.unroute_all()
        expect(detail.locator(".findings")).to_be_visible()


def test_a_drain_marks_older_findings_and_names_who_was_moved(browser, lab, expect):
    (daemon, _), held = lab, []
    moved = crossing(daemon, "s1")
    assert moved
    with opened(browser, daemon, selection={"job": LONG}, size=(360, 640)) as page:
        detail = page.locator("#detail")
        expect(detail.locator("h2")).to_be_in_viewport(ratio=1)
        expect(detail).to_contain_text("the model predicts")
        (names,) = boxes(page, "#jobs tbody", "a")
        assert max(name["height"] for name in names) < 25
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

        page.route("**/data/explanation*", lambda route: held.append(route))
        daemon.call("Drain", DrainRequest(target=["s1"]))
        expect(detail).to_contain_text("before the latest change")
        page.unroute_all()
        expect(detail.locator(".outdated")).to_have_count(0)

        expect(page.locator("#status .drained")).to_have_text("1 switch drained")
        page.locator("#links").get_by_role("link", name="s1", exact=True).click()
        expect(detail.locator("dd .drained")).to_have_text("drained")
        expect(detail.locator("h2")).to_be_in_viewport(ratio=1)
        expect(detail.locator(".moved li")).to_have_text(moved)
        search(page, "h5")
        expect(detail.locator(".job")).to_have_text("t5")

"""Incidents and ranks on the page, in Chromium."""

import re
from dataclasses import replace

import pytest

from hocket.diagnosis.incidents import Incident
from hocket.emulation.waiting import wait_for
from hocket.proto.v1.history_pb2 import ListIncidentsRequest
from support.chromium import opened, overflowing, search
from support.fabrics import generated
from support.jobs import ring_request
from support.scripted_ranks import STACK, hang, report_steps
from support.web import WebDaemon, counting_switches

pytestmark = pytest.mark.browser

FABRIC = generated("leaf-spine", leaves=2, spines=2, hosts_per_leaf=2)
(LINK,) = FABRIC.links_between("l0", "s1")
JOB = "<i>a-job-with-a-name-that-is-far-too-long-for-a-phone</i>"
LOSSY = Incident.of_link("lossy_link", FABRIC, LINK, "link l0:4 to s1:1 drops 2%", [JOB, "t5"])


def test_an_incident_tells_its_story_on_a_phone_and_its_url_outlasts_a_restart(
    browser, expect, tmp_path
):
    with WebDaemon(tmp_path, FABRIC) as daemon, counting_switches(daemon, {}):
        for name, hosts in ((JOB, "h0 h2"), ("t5", "h1 h3")):
            daemon.submit(ring_request(name, hosts))
        with opened(browser, daemon, size=(360, 740)) as page:
            expect(page.locator("#incidents")).to_contain_text("No open incidents")
            daemon.measure(**{JOB: 1.5 * daemon.job(JOB).ideal_seconds})
            daemon.find(LOSSY)
            card = page.locator("#incidents article")
            expect(card.locator("h3")).to_be_in_viewport(ratio=1)
            expect(card.locator(".evidence")).to_have_text("Link l0:4 to s1:1 drops 2%")
            expect(card.locator(".costs li")).to_have_text(
                [re.compile("^<i>.*50% over its ideal.*modelled$"), "t5: its cost is unknown"]
            )
            expect(card.locator(".advice code").first).to_have_text("hocket drain l0:4 s1:1")
            expect(page.locator("#map .link.faulty")).to_have_count(1)
            assert not overflowing(page)

            daemon.find(replace(LOSSY, action="Moved 2 flows off it."))
            expect(card.locator(".action")).to_have_text("Moved 2 flows off it.")
            daemon.find()
            page.locator("#incidents .ended a").click()
            expect(page.locator("#detail h2")).to_contain_text("ended")
            fragment = page.url.partition("#")[2]
        asked = ListIncidentsRequest(job="t5")
        wait_for(lambda: daemon.call("ListIncidents", asked).incidents[0].state == "ended", "it")

    with WebDaemon(tmp_path, FABRIC) as daemon, opened(browser, daemon, size=(360, 740)) as page:
        page.goto(f"http://{daemon.http}/#{fragment}")
        expect(page.locator("#detail .action")).to_have_text("Moved 2 flows off it.")
        expect(page.locator("#detail .costs")).to_contain_text("was up to 50% over its ideal")
        expect(page.locator("#history h2")).to_contain_text("History of l0")
        assert not overflowing(page)
        page.goto(f"http://{daemon.http}/#incident=none")
        expect(page.locator("#detail")).to_contain_text("does not know that incident")


def test_the_gravest_come_first_and_a_cut_list_says_so(browser, expect, tmp_path):
    notices = [Incident.of_switch("foreign_rules", f"x{n}", "has rules") for n in range(60)]
    hole = replace(LOSSY, kind="black_hole", jobs=tuple(f"job{n}" for n in range(9)))
    with WebDaemon(tmp_path, FABRIC) as daemon:
        daemon.find(hole)
        wait_for(lambda: daemon.state().incidents, "the cause, before its symptom")
        daemon.find(*notices, LOSSY, hole, Incident.of_job("job_stalled", "job0", "is stalled"))
        with opened(browser, daemon) as page:
            board = page.locator("#incidents")
            expect(board.locator("article b")).to_have_text(
                ["Link is a black hole", "Job is stalled"]
            )
            expect(board.locator(".incident-rows b").first).to_have_text("Link drops packets")
            expect(board.locator("h2")).to_have_text("63 open incidents")
            expect(board).to_contain_text("These are the most urgent 50")
            board.get_by_role("link", name="And 5 more jobs").click()
            expect(page.locator("#detail .costs li")).to_have_count(9)


def test_among_1024_ranks_the_late_one_and_then_the_hung_one_stand_out(browser, expect, tmp_path):
    fabric = generated("leaf-spine", leaves=32, spines=4, hosts_per_leaf=32, rails=8, gpu="H100-80")
    with WebDaemon(tmp_path, fabric, policy="ecmp") as daemon:
        daemon.submit(ring_request("llama", " ".join(fabric.hosts)))
        session = report_steps(daemon, "llama", lambda rank: 0.9 if rank == 517 else 0.5)
        with opened(browser, daemon, selection={"job": "llama"}) as page:
            named, tiles = page.locator("#detail .ranks li"), page.locator("#detail .rank-grid li")
            expect(named).to_have_text(["server64rank 517900 mslate"])
            expect(tiles).to_have_count(128)
            expect(tiles.first.locator("a")).to_have_text("server64")
            expect(tiles.locator("rect.warn")).to_be_in_viewport(ratio=1)

            hang(daemon, session, 1001)
            expect(named).to_have_text(["server125rank 1001500 mshangs"])
            expect(tiles.locator("rect.bad")).to_be_in_viewport(ratio=1)
            expect(page.locator("#map .blamed title")).to_have_text("h1001 of server125")
            page.locator("#detail").get_by_role("link", name="Job hangs").click()
            expect(page.locator("#detail pre")).to_have_text("\n".join(STACK))
            expect(page.locator("#detail .costs")).to_contain_text("stopped for")

            rows = page.locator("#detail .incident-rows li")
            for typed, hangs in (("h1001", 1), ("h1002", 0), ("server125", 1), ("server124", 0)):
                search(page, typed)
                expect(page.locator("#detail h2")).to_contain_text(typed)
                expect(rows).to_have_text([re.compile("^Job hangs")] * hangs)

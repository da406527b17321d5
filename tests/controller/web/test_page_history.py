"""Asking the page about last night, in Chromium, of a daemon that has restarted since."""

import json
import time
from datetime import datetime, timedelta, timezone

import pytest

from hocket.emulation.waiting import wait_for
from support.chromium import boxes, opened, overflowing, search
from support.history import FABRIC, HOUR_S, SHARED, write_night
from support.web import WebDaemon, fetch

pytestmark = pytest.mark.browser

NEIGHBOUR = "<b>t5</b> \"'&"
ZONE = {"timezone_id": "Asia/Kolkata", "locale": "en-GB"}
THAT_DAY = datetime.fromtimestamp(time.time() - 48 * HOUR_S, timezone(timedelta(hours=5.5)))
THREE_AM = THAT_DAY.replace(hour=3, minute=0, second=0, microsecond=0)
LINK = f"{FABRIC.links[SHARED].a}:{FABRIC.links[SHARED].a_port}"


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    """The two jobs shared a link from 02:30 to 03:30."""
    folder = tmp_path_factory.mktemp("history")
    write_night(folder / "hocket.db.history", THREE_AM.timestamp() - 1.5 * HOUR_S, NEIGHBOUR)
    with WebDaemon(folder, FABRIC) as daemon:
        wait_for(lambda: daemon.data("history/window")["gaps"], "the new spell")
        yield daemon


def test_who_shared_this_link_at_three_leads_to_the_ended_job(browser, daemon, expect):
    with opened(browser, daemon, selection={"link": LINK}, **ZONE) as page:
        card, moment = page.locator("#history"), page.locator("#history .moment")
        card.get_by_label("Span").select_option("6 hours")
        card.get_by_label("A time in the past").fill(THREE_AM.strftime("%Y-%m-%dT%H:%M"))
        card.get_by_role("button", name="Show").click()
        expect(moment.locator("tbody tr").first).to_contain_text("80%")
        expect(moment.locator("tbody tr").first.locator(".job")).to_have_count(2)
        expect(card.locator(".tick text")).to_have_text(["02:00", "04:00", "06:00"])
        expect(card.locator(".user text")).to_have_text([NEIGHBOUR, "gpt"])

        # The neighbour's bar stands from 02:30 to 03:30, and a click before it finds `gpt` alone.
        (((plot,),), ((bar,), _)) = boxes(page, "#history", ".plot"), boxes(page, ".user", "rect")
        assert [(bar[side] - plot["left"]) / plot["width"] for side in ("left", "right")] == (
            pytest.approx([1 / 6, 2 / 6], abs=0.01)
        )
        card.locator(".timechart").click(position={"x": plot["width"] / 12, "y": 50})
        expect(moment.locator("tbody tr").first.locator(".job")).to_have_text(["gpt 50%"])

        page.go_back()
        moment.get_by_role("link", name=NEIGHBOUR).first.click()
        expect(moment.locator(".findings")).to_contain_text("of job 'gpt'")
        expect(card.locator(".runs")).to_contain_text("of 4")
        expect(card.locator(".events")).to_contain_text("h1 to h3: was l0")


def test_a_shared_link_to_a_time_that_was_not_recorded_says_so_on_a_phone(browser, daemon, expect):
    selection = {"link": LINK, "at": THREE_AM.timestamp() + 2 * HOUR_S}
    with opened(browser, daemon, selection=selection, size=(360, 740), **ZONE) as page:
        expect(page.locator("#history .moment")).to_contain_text("Nothing was recorded from")
        expect(page.locator("#history .legend")).to_contain_text("not recorded")
        expect(page.locator("#history .moment")).to_be_in_viewport()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_the_span_outlasts_a_reload_and_a_new_selection(browser, daemon, expect):
    with opened(browser, daemon) as page:
        page.get_by_label("Span").select_option("1 week")
        expect(page.locator("#history .runs")).to_contain_text("gpt")
        page.locator("#map .switch").first.click()
        expect(page.locator("#detail h2")).to_contain_text("Switch")
        page.reload()
        expect(page.get_by_label("Span")).to_have_value("604800")
        expect(page.locator("#history .events")).to_contain_text("is down")


def test_an_ended_job_is_found_and_its_tables_fit_a_phone(browser, daemon, expect):
    with opened(browser, daemon, size=(360, 740), **ZONE) as page:
        search(page, "T5<")
        expect(page.locator("#detail h2")).to_have_text(f"Job {NEIGHBOUR}ended")
        expect(page.locator("#detail")).to_contain_text("0.4 of 4")
        expect(page.locator("#history .timechart")).to_be_visible()
        assert not overflowing(page)
        page.goto(f"{page.url.partition('#')[0]}#at={THREE_AM.timestamp()}&span=21600")
        expect(page.locator("#history .sharers")).to_contain_text(NEIGHBOUR)
        expect(page.locator("#history .runs")).to_contain_text(NEIGHBOUR)
        assert not overflowing(page)


def test_bad_questions_get_an_answer_and_no_traceback(daemon):
    for query in ("at=nan", "at=three", "span=0", "span=inf"):
        assert fetch(daemon.http, f"/data/history/window?{query}").status == 404
    for query in ("job=nobody", "link=l0:99", "node=%00", "link=l0:3&node=l1"):
        answer = fetch(daemon.http, f"/data/history/window?{query}")
        assert list(json.loads(answer.text)) == ["unknown"]

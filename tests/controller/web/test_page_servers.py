"""The page of a rail-optimised fabric of 1,024 GPUs: its map, and finding things in it."""

# ruff: noqa: RUF001 (the page has real dashes and quotes)

import pytest

from support.chromium import boxes, opened, search
from support.fabrics import generated
from support.jobs import ring_request
from support.web import WebDaemon

pytestmark = [pytest.mark.browser, pytest.mark.xdist_group("rails-page")]

FABRIC = generated("leaf-spine", leaves=32, spines=4, hosts_per_leaf=32, rails=8, gpu="H100-80")
(UPLINK,) = (FABRIC.links[link] for link in FABRIC.links_between("l9", "s3"))


@pytest.fixture(scope="module")
def page(browser, tmp_path_factory):
    with WebDaemon(tmp_path_factory.mktemp("rails"), FABRIC, policy="ecmp") as daemon:
        for name, first in (("llama", 0), ("h100-eval", 320)):
            daemon.submit(ring_request(name, " ".join(f"h{first + n}" for n in range(16))))
        with opened(browser, daemon) as page:
            yield page


def test_a_row_is_a_server_and_a_column_is_a_rail_under_its_leaf(page, expect):
    expect(page.locator("#map .server text")).to_have_text(list(FABRIC.servers))
    script = """() => Object.fromEntries([...document.querySelectorAll('#map [data-href] > rect')]
        .map(rect => [rect.previousSibling.textContent.split(' ')[0], rect.getBBox()])
        .map(([name, box]) => [name, [box.x + box.width / 2, box.y + box.height / 2]]))"""
    centres = page.evaluate(script)
    for name, server in FABRIC.servers.items():
        for nic in server.nics:
            under_leaf, beside_server = centres[FABRIC.edge_of(nic)][0], centres[name][1]
            assert centres[nic] == pytest.approx([under_leaf, beside_server], abs=0.1)
    assert len({tuple(centres[nic]) for nic in FABRIC.hosts}) == 1024
    expect(page.locator("#map .rail")).to_have_text(["rail", *"01234567"] * 4)
    expect(page.locator("#map .server.busy title")).to_have_text(
        ["server0", "server1", "server40", "server41"]
    )
    (names,) = boxes(page, "#map", ".switch text")
    assert len(names) == len(FABRIC.switches)


@pytest.mark.parametrize(
    ("typed", "heading", "job", "nics"),
    [
        ("server41", "Server server41", "h100-eval", 8),
        ("H1", "Host h1", "llama", 8),
        (f"{FABRIC.hosts['h321'].address}/24", "Host h321", "h100-eval", 8),
        ("l1 h9", "Link h9 – l1", "llama", 0),
        (str(UPLINK), "Link l9 – s3", "h100-eval", 0),
        ("s3 > l9", "Link l9 – s3", "h100-eval", 0),
        ("L8", "Switch l8", "h100-eval", 0),
    ],
)
def test_search_finds_the_thing_with_its_job_and_nics(page, expect, typed, heading, job, nics):
    page.keyboard.press("Escape")
    expect(page.locator("#detail h2")).to_have_text("Select")
    search(page, typed)
    expect(page.locator("#detail h2")).to_have_text(heading)
    expect(page.locator("#detail .job")).to_have_text([job])
    expect(page.locator("#detail .nics tbody tr")).to_have_count(nics)
    expect(page.locator("#map .mark").first).to_be_in_viewport()


def test_search_does_not_guess(page, expect):
    search(page, "rver12")
    expect(page.locator("#detail .rows a")).to_have_text(
        ["server12", *(f"server{n}" for n in range(120, 128))]
    )
    search(page, "<b>nobody")
    expect(page.locator("#detail h2")).to_have_text("Nothing matches “<b>nobody”")


def test_a_job_under_ecmp_shows_its_servers(page, expect):
    search(page, "eval")
    expect(page.locator("#detail .ranks a")).to_have_text(["server40", "server41"])
    expect(page.locator("#map .cell.lit")).to_have_count(16)

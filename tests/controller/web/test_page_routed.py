"""The page of a routed fabric with 20 jobs, where Hocket knows only some paths and sets none."""

# ruff: noqa: RUF001 (the page has real arrows)

import re
import socket
from contextlib import ExitStack

import pytest

from hocket.controller.web.job_views import ways_of
from hocket.emulation.addressing import with_routed_addresses
from hocket.emulation.waiting import wait_for
from hocket.routing.plan import PathShare
from hocket.topology.paths import Paths
from support.chromium import boxes, opened, overflowing, search
from support.fabrics import generated, spelled_out
from support.jobs import ring_request
from support.web import WebDaemon

FABRIC = with_routed_addresses(generated("leaf-spine", leaves=10, spines=4, hosts_per_leaf=4))
JOBS = {f"llama-70b-pretrain-{n:02}": (f"h{n}", f"h{n + 20}") for n in range(20)}
*_, UNKNOWN = JOBS


def show_paths(daemon):
    """Have probes seem to show that all jobs but one hash onto the first spine."""
    ledger = daemon.pipeline.forwarding.steering.ledger

    def known_route(flow):
        paths = Paths(FABRIC).between(flow.src, flow.dst)
        path = next(each for each in paths if "s0" in FABRIC.nodes_of(each))
        return None if flow.job == UNKNOWN else (PathShare(path, 1.0),)

    ledger.known_route = known_route
    for name, hosts in JOBS.items():
        request = ring_request(name, " ".join(hosts), size_bytes=3e5, steering="ports")
        daemon.call("SubmitJob", request)


@pytest.fixture(scope="module", params=["observe", "hosts"])
def daemon(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("routed")
    with WebDaemon(folder, FABRIC, forwarding=request.param, probes=True) as daemon:
        show_paths(daemon)
        yield daemon


@pytest.mark.browser
@pytest.mark.parametrize("daemon", ["observe"], indirect=True)
def test_collisions_are_legible_with_their_direction_and_every_jobs_gain(browser, daemon, expect):
    with opened(browser, daemon, size=(1280, 900)) as page:
        gains, rows = page.locator(".gains tbody tr"), page.locator(".collisions tbody tr")
        expect(gains).to_have_count(20)
        expect(gains.first.locator("td").last).to_have_text(re.compile(r"^\d+ ms \(\d+%\)$"))
        expect(rows.locator("td:first-child")).to_contain_text(["l0 › s0", "s0 › l0"])
        expect(rows.first.locator(".job")).to_have_count(4)
        expect(page.locator("#collisions")).to_contain_text("The paths of 2 flows are unknown")
        (links,) = boxes(page, ".collisions", "a")
        assert max(each["height"] for each in links) < 25

        page.set_viewport_size({"width": 360, "height": 740})
        wait_for(lambda: not overflowing(page), "everything to fit")


@pytest.mark.browser
def test_nothing_is_called_routed_and_an_unknown_path_is_not_called_none(browser, daemon, expect):
    with opened(browser, daemon) as page:
        detail = page.locator("#detail")
        expect(page.locator("#decisions")).to_contain_text("with a path proposed")
        for typed, words in (
            ("l4 s1", re.compile(f"May be hashed this way.*{UNKNOWN}")),
            ("l0 s0", "expected"),
            ("s1", "Routingits own"),
            (UNKNOWN, "are unknown"),
            ("pretrain-00", "h0›l0›s0›l5›h20"),
        ):
            search(page, typed)
            expect(detail).to_contain_text(words)
            assert not re.findall("routed|planned|OpenFlow", page.locator("main").inner_text())


@pytest.mark.browser
@pytest.mark.gobgp
def test_under_bgp_it_waits_for_sessions_and_speaks_of_host_routes(browser, expect, tmp_path):
    fabric = with_routed_addresses(generated("leaf-spine", leaves=2, spines=2, hosts_per_leaf=2))
    with ExitStack() as stack:
        places = {}
        for number, switch in enumerate(fabric.switches, 1):
            silent = stack.enter_context(socket.create_server((f"127.1.0.{number}", 0)))
            places[switch] = "{}:{}".format(*silent.getsockname())
        flags = {
            "forwarding": "bgp",
            "bgp_switches": places,
            "bgp_password_file": tmp_path / "password",
        }
        flags["bgp_password_file"].write_text("a-password-for-this-test")
        daemon = stack.enter_context(WebDaemon(tmp_path, fabric, **flags))
        daemon.submit(ring_request("gpt", "h0 h2"))
        page = stack.enter_context(opened(browser, daemon, selection={"node": "l0"}))
        expect(page.locator("#waiting")).to_contain_text("Waiting for BGP sessions with 4 switches")
        expect(page.locator("#detail")).to_contain_text("BGPno session")
        assert not re.findall("OpenFlow|atapath", page.locator("main").inner_text())
        search(page, "l0 s0")
        expect(page.locator("#detail")).to_contain_text("hashes among a route's next hops")
        assert daemon.series("hocket_installs_rules") == [1]


def test_a_path_is_told_only_as_exactly_as_it_is_known():
    fabric = spelled_out({"h0": "l0", "h1": "l1"}, "l0-s0 l0-s0 l1-s0 l0-s1 l1-s1")
    paths = list(Paths(fabric).between("h0", "h1"))
    route = tuple(PathShare(path, 1 / len(paths)) for path in paths)

    def told(known):
        ways = ways_of(fabric, route, known)
        return sorted((way["steps"][2], [link is None for link in way["links"]]) for way in ways)

    assert [any(unknown) for _, unknown in told("installed")] == [False] * 3
    assert told("steered") == [(["s0"], [False, True, False, False]), (["s1"], [False] * 4)]
    assert told("next_hops") == [(["s0", "s1"], [False, True, True, False])]

"""The daemon with scripted switches. The test stands in for the survey, and gives its findings."""

import math
import time
from contextlib import ExitStack

import pytest

from hocket.controller.forwarding.openflow import server
from hocket.controller.healing import cases, healer
from hocket.diagnosis.echoes.rounds import Fault, Findings
from hocket.emulation.waiting import wait_for
from hocket.planning.healing_forecast import Question
from hocket.proto.v1.controller_pb2 import AwaitInstalledRequest
from hocket.proto.v1.operations_pb2 import DrainRequest, TraceRequest
from support.daemons import LocalDaemon, refused
from support.fabrics import generated
from support.jobs import ring_request
from support.scripted_switch import ScriptedSwitch

FABRIC = generated("leaf-spine", leaves=3, spines=2, hosts_per_leaf=2)


@pytest.fixture
def start(tmp_path, monkeypatch):
    # A scripted switch lists no rules, so an audit would empty its table for a moment.
    monkeypatch.setattr(server, "AUDIT_INTERVAL_S", 3600.0)
    with ExitStack() as stack:

        def start(fabric=FABRIC, **flags):
            stack.close()
            daemon = stack.enter_context(LocalDaemon(tmp_path, fabric, **flags))
            for switch in fabric.switches.values():
                stack.enter_context(ScriptedSwitch(daemon.openflow, switch.dpid))
            daemon.call("SubmitJob", ring_request("gpt", "h0 h2"))
            request = AwaitInstalledRequest(wait_seconds=5)
            wait_for(lambda: daemon.call("AwaitInstalled", request).installed, "the rules", 120)
            return daemon

        yield start


def find(daemon, *faults):
    nodes = daemon.pipeline.nodes
    nodes.findings = nodes.newest = Findings(faults, uncovered=frozenset())


def link_in_use(daemon):
    (flow,) = (each for each in daemon.job("gpt").flows if each.src == "h0")
    return FABRIC.links_between(*flow.paths[0].nodes[1:3])[0]


def crosses(daemon, link):
    """Whether the job, its acknowledgements, or traffic of no job can cross the link."""
    pairs = ("h0", "h2"), ("h2", "h0"), ("h1", "h4"), ("h4", "h1")
    traces = (daemon.call("Trace", TraceRequest(src=src, dst=dst)) for src, dst in pairs)
    return any(FABRIC.links[link].b in each.path.nodes for t in traces for each in t.journeys)


def await_action(daemon, words):
    def found():
        return next((each for each in daemon.state().incidents if words in each.action), None)

    return wait_for(found, words)


def test_traffic_leaves_a_lossy_link_and_returns_once_echoes_show_it_sound(start, monkeypatch):
    monkeypatch.setattr(cases, "PROOF_S", 1.0)
    daemon = start()
    daemon.pipeline.healer.caseload.least_proof_s = 0.0
    link = link_in_use(daemon)
    find(daemon, Fault("lossy_link", (link,), "drops packets", 0.02))
    incident = await_action(daemon, "keeps traffic off it")
    assert incident.kind == "lossy_link"
    wait_for(lambda: list(daemon.state().incidents[0].jobs) == ["gpt"], "the job to be named")
    wait_for(lambda: not crosses(daemon, link), "traffic to leave")
    assert [each.id for each in daemon.state().incidents] == [incident.id]

    find(daemon)
    wait_for(lambda: crosses(daemon, link) and not daemon.state().incidents, "the link to return")


def test_a_black_hole_waits_for_no_forecast_outlasts_a_restart_and_can_be_undrained(
    start, monkeypatch
):
    monkeypatch.setattr(healer, "Question", _Endless)
    daemon = start()
    link = link_in_use(daemon)
    ends = [FABRIC.links[link].a, FABRIC.links[link].b]
    slow = Fault("slow_link", (*FABRIC.links_between("l2", ends[1]),), "runs slow", rate_bps=1e6)
    find(daemon, slow)
    await_action(daemon, "plans for only 1 Mbps")
    find(daemon, slow, Fault("black_hole", (link,), "passes no packets", 1.0))
    wait_for(lambda: not crosses(daemon, link), "traffic to leave")

    daemon = start()
    assert not crosses(daemon, link)
    assert await_action(daemon, "No echo crosses it").kind == "black_hole"
    daemon.call("Undrain", DrainRequest(target=ends, wait_seconds=30))
    assert crosses(daemon, link)
    with refused("INVALID_ARGUMENT", "not drained"):
        daemon.call("Undrain", DrainRequest(target=ends))


class _Endless(Question):
    def answer(self):
        time.sleep(600)


def test_a_link_is_kept_out_from_its_third_failure(start):
    daemon = start()
    link = link_in_use(daemon)
    cable, links = FABRIC.links[link], daemon.pipeline.links

    def flap():
        for is_up in (False, True):
            links.on_port(cable.a, cable.a_port, is_up, time.monotonic())

    for _ in range(2):
        daemon.loop.call_soon_threadsafe(flap)
    assert await_action(daemon, "A third failure").kind == "flapping_link"
    wait_for(lambda: not links.down, "the hold to end")
    daemon.loop.call_soon_threadsafe(flap)
    assert await_action(daemon, "keeps traffic off it").kind == "flapping_link"
    daemon.loop.call_soon_threadsafe(links.release_holds, math.inf)
    wait_for(lambda: not links.unhealed() and not crosses(daemon, link), "healing alone to hold it")


def test_a_healed_link_returns_when_another_failure_would_part_hosts(start):
    daemon = start()
    link = link_in_use(daemon)
    find(daemon, Fault("lossy_link", (link,), "drops packets", 0.02))
    await_action(daemon, "keeps traffic off it")
    spine = ({"s0", "s1"} - {FABRIC.links[link].b}).pop()
    other = FABRIC.links[FABRIC.links_between("l1", spine)[0]]
    daemon.loop.call_soon_threadsafe(daemon.pipeline.links.on_port, "l1", other.a_port, False, 0)
    await_action(daemon, "that would leave no path")
    wait_for(lambda: crosses(daemon, link), "the link to return")


@pytest.mark.parametrize(
    ("flags", "words"), [({"heal": False}, "healing is turned off"), ({"shadow": True}, "observes")]
)
def test_where_it_may_not_act_it_says_what_it_would_do(start, flags, words):
    daemon = start(**flags)
    (link,) = FABRIC.links_between("l0", "s0")
    find(daemon, Fault("slow_link", (link,), "runs slow", rate_bps=1e6))
    assert words in await_action(daemon, "would keep traffic off it").action
    assert not daemon.state().links_down
    assert not daemon.pipeline.links.usable_bps


def test_with_healing_off_it_does_not_deny_that_traffic_has_left_a_link_that_is_out(start):
    daemon = start(heal=False)
    (link,) = FABRIC.links_between("l0", "s0")
    find(daemon, Fault("black_hole", (link,), "passes no packets", 1.0))
    await_action(daemon, "Nothing is moved")
    daemon.call("Drain", DrainRequest(target=["l0", "s0"]))
    assert await_action(daemon, "plans no route over it").kind == "black_hole"


def test_one_cable_of_a_pair_is_drained_by_either_of_its_ports(start):
    fabric = generated("leaf-spine", leaves=2, spines=1, hosts_per_leaf=2, parallel_links=2)
    first, second = (fabric.links[link] for link in fabric.links_between("l0", "s0"))
    daemon = start(fabric)
    request = DrainRequest(target=[f"s0:{second.b_port}", "l0"], wait_seconds=30)
    assert daemon.call("Drain", request).links == 1
    with refused("FAILED_PRECONDITION", "no path"):
        daemon.call("Drain", DrainRequest(target=[f"l0:{first.a_port}"]))
    with refused("INVALID_ARGUMENT", "no link at port '99'"):
        daemon.call("Drain", DrainRequest(target=["l0:99"]))

    daemon = start(fabric)
    assert list(daemon.state().drained) == [f"l0:{second.a_port}"]
    journeys = daemon.call("Trace", TraceRequest(src="h1", dst="h3")).journeys
    assert {each.path.ports[1] for each in journeys} == {first.a_port}
    daemon.call("Undrain", DrainRequest(target=[f"s0:{second.b_port}"]))
    assert not daemon.state().drained

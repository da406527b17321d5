from contextlib import ExitStack

import pytest

from hocket.controller.forwarding.openflow import server
from hocket.emulation.waiting import wait_for
from hocket.proto.v1.controller_pb2 import AwaitInstalledRequest
from hocket.proto.v1.operations_pb2 import DrainRequest, ExplainRequest, TraceRequest
from support.commands import hocket
from support.daemons import LocalDaemon, refused
from support.fabrics import generated
from support.jobs import ring_request
from support.scripted_switch import ScriptedSwitch

FABRIC = generated("leaf-spine", leaves=3, spines=2, hosts_per_leaf=2)


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Starts a daemon with all its switches and one job."""
    # A scripted switch lists no rules, so an audit would empty its table for a moment.
    monkeypatch.setattr(server, "AUDIT_INTERVAL_S", 3600.0)
    with ExitStack() as stack:

        def start(**flags):
            stack.close()
            daemon = stack.enter_context(LocalDaemon(tmp_path, FABRIC, **flags))
            for switch in FABRIC.switches.values():
                stack.enter_context(ScriptedSwitch(daemon.openflow, switch.dpid))
            daemon.call("SubmitJob", ring_request("gpt", "h0 h2"))
            request = AwaitInstalledRequest(wait_seconds=5)
            wait_for(lambda: daemon.call("AwaitInstalled", request).installed, "the rules", 120)
            return daemon

        yield start


def spines(daemon, src, dst):
    journeys = daemon.call("Trace", TraceRequest(src=src, dst=dst)).journeys
    assert {journey.ending for journey in journeys} == {"delivered"}, journeys
    return sorted(journey.path.nodes[2] for journey in journeys)


def test_trace_follows_the_installed_rules(start):
    daemon = start()
    nodes = daemon.job("gpt").flows[0].paths[0].nodes
    assert spines(daemon, "h1", "10.0.2.1") == ["s0", "s1"]
    text = hocket("trace", nodes[0], nodes[-1], "--controller", daemon.address).stdout
    assert f"{' > '.join(nodes)}: delivered" in text
    assert "priority=1000" in text
    with refused("INVALID_ARGUMENT", "did you mean 'h1'"):
        spines(daemon, "h0", "H1")


def test_shadow_mode_plans_but_installs_no_path(start):
    daemon = start(shadow=True)
    assert daemon.job("gpt").flows
    assert not daemon.job("gpt").installed
    assert spines(daemon, "h0", "h2") == ["s0", "s1"]


def test_a_drain_is_previewed_moves_traffic_and_survives_a_restart(start):
    daemon = start()
    (used,) = spines(daemon, "h0", "h2")
    (other,) = {"s0", "s1"} - {used}
    preview = daemon.call("Drain", DrainRequest(target=[used], preview=True))
    assert (preview.links, preview.effects[0].job) == (3, "gpt")
    assert spines(daemon, "h0", "h2") == [used]

    assert "installed" in hocket("drain", used, "--controller", daemon.address).stdout
    assert spines(daemon, "h0", "h2") == spines(daemon, "h1", "h4") == [other]
    daemon = start()
    assert list(daemon.state().drained) == [used]
    assert spines(daemon, "h1", "h4") == [other]
    assert daemon.call("Undrain", DrainRequest(target=[used], wait_seconds=30)).receipt.installed
    assert spines(daemon, "h1", "h4") == ["s0", "s1"]


def test_a_drain_that_would_partition_is_refused_until_the_hosts_are_drained_and_idle(start):
    daemon = start()
    daemon.call("Drain", DrainRequest(target=["s0", "l0"]))
    for target in (["s1"], ["l1", "s1"], ["l2"]):
        with refused("FAILED_PRECONDITION", "no path"):
            daemon.call("Drain", DrainRequest(target=target))
    for target in ("h2", "h3", "h4", "h5", "l2"):
        daemon.call("Drain", DrainRequest(target=[target]))
    with refused("FAILED_PRECONDITION", "no path"):
        daemon.call("Drain", DrainRequest(target=["l1"]))
    assert list(daemon.call("SubmitJob", ring_request("new", "", ranks=1)).hosts) == ["h1"]
    with refused("INVALID_ARGUMENT", "not drained"):
        daemon.call("Undrain", DrainRequest(target=["s1"]))


def test_explain_shows_what_a_rival_path_would_cost(start):
    daemon = start()
    request = ring_request("neighbour", "h1 h3")
    request.wait_seconds = 30
    daemon.call("SubmitJob", request)
    told = daemon.call("Explain", ExplainRequest(job="gpt", src="h0", dst="h2"))
    taken, rival = told.options
    assert (told.candidates, list(told.findings)) == (2, [])
    assert taken.seconds["gpt"] == pytest.approx(told.ideal_seconds, rel=0.01)
    assert rival.seconds["gpt"] > 1.03 * taken.seconds["gpt"]


def test_a_job_with_only_its_hosts_times_is_routed_and_blames_no_link(start):
    daemon = start()
    request = ring_request("queued", "h1 h3")
    request.profile.host_timed, request.wait_seconds = True, 30
    daemon.call("SubmitJob", request)
    told = daemon.call("Explain", ExplainRequest(job="queued"))
    assert [finding.cause for finding in told.findings] == ["host_timed"]
    assert daemon.job("queued").flows

"""Real nodes and scripted ones against the daemon, on loopback addresses."""

import threading
from contextlib import ExitStack, contextmanager
from queue import SimpleQueue

import grpc
import pytest

from hocket.agent.node import service
from hocket.controller.nodes import roster
from hocket.emulation.waiting import wait_for
from hocket.proto.echoes import node_token
from hocket.proto.leader import LeaderChannel
from hocket.proto.v1 import node_pb2 as pb
from hocket.proto.v1.controller_pb2 import GetStateRequest
from hocket.proto.v1.node_pb2_grpc import NodesStub
from hocket.topology.document import fabric_from_document
from support.commands import hocket
from support.daemons import LocalDaemon, refused
from support.jobs import ring_request

TOKEN = "0123456789abcdef"
ADDRESSES = [f"127.67.0.{number}" for number in (1, 2, 3)]
FABRIC = fabric_from_document(
    {
        "hosts": [{"name": f"h{n}", "address": address} for n, address in enumerate(ADDRESSES)],
        "links": [[f"h{n}", "l0"] for n in range(3)],
        "link_rate": "100Gbps",
    }
)


@pytest.fixture
def daemon(tmp_path, monkeypatch):
    monkeypatch.setattr(roster, "_SILENT_S", 1.5)
    monkeypatch.setattr(roster, "_SILENT_REPORTS", 1)
    with LocalDaemon(tmp_path, FABRIC, forwarding="observe") as daemon:
        yield daemon


def kinds(daemon):
    return {(each.kind, *each.hosts) for each in daemon.state().incidents}


@contextmanager
def scripted(daemon, addresses, token=""):
    """Yields a function that sends a report, and the directives."""
    outbox = SimpleQueue()
    outbox.put(pb.NodeMessage(addresses=addresses))
    with grpc.insecure_channel(daemon.address) as channel:
        metadata = [("authorization", f"Bearer {token}")]
        directives = NodesStub(channel).Attend(iter(outbox.get, None), 30, metadata)
        try:
            yield lambda **fields: outbox.put(pb.NodeMessage(**fields)), directives
        finally:
            outbox.put(None)


def test_real_nodes_cover_their_links_and_again_after_the_survey_is_lost(daemon, monkeypatch):
    def own_interfaces():
        return {threading.current_thread().name: ["lo"]}

    def is_covered():
        return daemon.state().echoes.links_covered == 3

    monkeypatch.setattr(service, "interfaces_by_address", own_interfaces)
    with ExitStack() as stack:
        for address in ADDRESSES:
            node = service.Node(LeaderChannel([daemon.address], None, None))
            (thread := threading.Thread(target=node.run, name=address)).start()
            stack.callback(thread.join)
            stack.callback(node.stopping.set)
        wait_for(is_covered, "echoes")
        before = set(daemon.pipeline.nodes.roster.attending)
        daemon.pipeline._surveyor._process.kill()
        attending = daemon.pipeline.nodes.roster.attending
        wait_for(lambda: len(attending - before) == 3 and not kinds(daemon), "new streams")
        result = hocket("fabric", "test", "--controller", daemon.address, "--seconds", 5)

    assert result.returncode == 0, result.stdout
    assert "The rate was measured on 0 links" in result.stdout


def test_a_node_that_falls_silent_is_an_incident_but_one_that_says_goodbye_is_not(daemon):
    with scripted(daemon, ADDRESSES[:1]) as (report, directives):
        assert next(directives).terms.addresses == ADDRESSES[:1]
        report(goodbye=True)
        wait_for(
            lambda: any(each.has_said_goodbye for each in daemon.pipeline.nodes.roster.attending),
            "the goodbye",
        )
    with scripted(daemon, ADDRESSES[1:2]):
        wait_for(lambda: kinds(daemon), "an incident")
        assert kinds(daemon) == {("node_silent", "h1")}
    with scripted(daemon, ADDRESSES[1:2]) as (_, directives):
        next(directives)
        assert not kinds(daemon)


@pytest.mark.parametrize(
    ("state", "kind"),
    [
        ({"is_up": False}, "link_down"),
        ({"speed_bps": 25e9}, "slow_link"),
        ({"speed_bps": 100e9, "pcie_bps": 63e9}, "slow_link"),
    ],
)
def test_a_nic_that_reports_a_fault_is_named(daemon, state, kind):
    daemon.call("SubmitJob", ring_request("gpt", "h0 h1"))
    with scripted(daemon, ADDRESSES[:1]) as (report, _):
        report(nics=[pb.NicState(address=ADDRESSES[0], **state)])
        wait_for(lambda: (kind, "h0") in kinds(daemon), "an incident")
        report(nics=[pb.NicState(address=ADDRESSES[0], is_up=True, speed_bps=100e9)])
        wait_for(lambda: (kind, "h0") not in kinds(daemon), "its end")


def test_a_link_with_no_node_fails_the_test_as_untested(daemon):
    with scripted(daemon, ADDRESSES[:1]) as (_, directives):
        next(directives)
        result = daemon.call("TestFabric", pb.TestFabricRequest(seconds=5))
    assert {each.link: each.reason for each in result.untested}[
        "h2:0 to l0:3"
    ] == "its server runs no node"


def test_bad_messages_are_refused_with_their_cause(daemon):
    with (
        refused("INVALID_ARGUMENT", "192.0.2.1"),
        scripted(daemon, ["192.0.2.1"]) as (_, directives),
    ):
        next(directives)
    for field in ("counts", "loads"):
        with (
            refused("INVALID_ARGUMENT", field),
            scripted(daemon, ADDRESSES) as (report, directives),
        ):
            report(**{field: b"odd"})
            list(directives)
    with refused("INVALID_ARGUMENT", "seconds"):
        daemon.call("TestFabric", pb.TestFabricRequest(seconds=float("nan")))


def test_the_nodes_token_serves_nodes_alone(tmp_path):
    (file := tmp_path / "token").write_text(f"\ufeff{TOKEN}\r\n")
    token = hocket("node", "--print-token", "--token-file", file).stdout.strip()
    assert token == node_token(TOKEN)
    with LocalDaemon(tmp_path, FABRIC, forwarding="observe", token_file=file) as daemon:
        with scripted(daemon, ADDRESSES, token) as (_, directives):
            assert next(directives).terms.first_port == 6700
        with refused("UNAUTHENTICATED"), scripted(daemon, ADDRESSES, "guess") as (_, directives):
            next(directives)
        with refused("UNAUTHENTICATED"):
            daemon.call("GetState", GetStateRequest(), token)

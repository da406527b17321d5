import pytest

from hocket.proto.v1.controller_pb2 import SubmitJobRequest
from hocket.proto.v1.operations_pb2 import DrainRequest, HeadroomRequest
from support.commands import hocket
from support.daemons import refused
from support.fabrics import generated
from support.jobs import ring_request
from support.web import WebDaemon

FABRIC = generated("leaf-spine", leaves=3, spines=4, hosts_per_leaf=4, rails=1)


def running(folder, **flags):
    """`gpt` sends 150 ms of traffic on each of two ways out of a leaf, after 200 ms of compute."""
    with WebDaemon(folder, FABRIC, **flags) as daemon:
        daemon.call("SubmitJob", SubmitJobRequest(name="unknown", hosts=["h2", "h6"]))
        daemon.submit(ring_request("gpt", "h0 h4 h1 h5", size_bytes=1.25e5))
        daemon.submit(ring_request("local", "h8 h9"))
        yield daemon


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    yield from running(tmp_path_factory.mktemp("what-if"))


@pytest.fixture
def shadow(tmp_path):
    yield from running(tmp_path, shadow=True)


def preview(daemon, *target):
    return daemon.call("Drain", DrainRequest(target=target, preview=True))


def test_a_preview_of_switches_and_servers_gives_every_job_its_slowdown(daemon):
    reply = preview(daemon, "s[0-1]", "s3", "server[1-2]")
    assert (reply.switches, reply.links, reply.hosts) == (["s0", "s1", "s3"], 9, ["h1", "h2"])
    gpt, unknown, local = reply.jobs
    assert list(reply.effects) == [gpt]
    assert (gpt.slowdown_before, gpt.hosts_named) == (pytest.approx(1, abs=0.01), 1)
    assert gpt.slowdown_after == pytest.approx(500 / 350, abs=0.02)
    assert (local.job, local.slowdown_after) == ("local", pytest.approx(1, abs=0.01))
    assert (unknown.unmodelled, unknown.HasField("slowdown_after")) == (True, False)
    assert not daemon.state().drained

    text = hocket("drain", "s[0-2]", "--preview", "--controller", daemon.address).stdout
    assert "(3 switches, 9 links): preview only" in text
    assert "1.00 to 1.4" in text


def test_two_joined_switches_are_their_link_unless_they_are_one_item(daemon):
    assert (preview(daemon, "l2", "s0").links, preview(daemon, "s0", "s1").links) == (1, 6)
    with refused("FAILED_PRECONDITION", "no path"):
        preview(daemon, "l2,s0")
    with refused("FAILED_PRECONDITION", "no path"):
        preview(daemon, "s[0-3]")
    with refused("INVALID_ARGUMENT", "the fabric has no 's4'"):
        preview(daemon, "s[2-4]")


def test_an_idle_leaf_is_drained_with_its_servers_and_comes_back_in_parts(tmp_path):
    with WebDaemon(tmp_path, FABRIC) as daemon:
        daemon.call("Drain", DrainRequest(target=["l2", "server[8-11]", "s[0-1]"]))
        daemon.call("Undrain", DrainRequest(target=["server[8-11]", "l2", "s1"]))
        assert list(daemon.state().drained) == ["s0"]


def test_headroom_names_spines_whose_drain_stays_within_the_limit(daemon):
    found = daemon.call("GetHeadroom", HeadroomRequest(within=1.05))
    assert (found.total, found.can_go, found.unmodelled_jobs) == (4, 2, ["unknown"])
    assert max(job.slowdown_after for job in preview(daemon, *found.switches).jobs) < 1.05
    text = hocket("headroom", "--within", "50%", "--controller", daemon.address).stdout
    assert "3 of the 4 spines can go, for a taper of 4:1" in text
    assert "hocket drain 's[1-3]'" in text
    with refused("INVALID_ARGUMENT", "within"):
        daemon.call("GetHeadroom", HeadroomRequest(within=float("nan")))


def test_where_no_plan_is_carried_out_the_hashing_is_predicted(shadow):
    gpt = preview(shadow, "s[0-1]").jobs[0]
    assert gpt.flows_moved == 0
    assert 1.05 < gpt.slowdown_before < gpt.slowdown_after

import math
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from hocket.controller.api.profile_messages import profile_from, profile_message
from hocket.controller.api.server import MAX_MESSAGE_BYTES
from hocket.controller.jobs import registry as jobs
from hocket.emulation.waiting import wait_for
from hocket.proto.v1 import controller_pb2 as pb
from hocket.traffic.profile import Collective, Compute, Exchange, Profile
from support.commands import hocket, hocket_json
from support.daemons import LocalDaemon, free_address, refused
from support.fabrics import generated
from support.jobs import ring, ring_request

FABRIC = generated("fat-tree", k=4)


@pytest.fixture
def daemon(tmp_path):
    with LocalDaemon(tmp_path, FABRIC) as daemon:
        yield daemon


def planned(daemon, job):
    return wait_for(lambda: list(daemon.job(job).flows), "a plan", 120)


def test_a_job_is_accepted_and_planned_but_not_installed_without_switches(daemon):
    reply = daemon.call("SubmitJob", ring_request("gpt", "h0 10.0.2.1"))
    assert (list(reply.hosts), list(reply.addresses)) == (["h0", "h4"], ["10.0.0.1", "10.0.2.1"])
    assert not reply.receipt.installed
    assert {(flow.src, flow.dst) for flow in planned(daemon, "gpt")} == {("h0", "h4"), ("h4", "h0")}
    assert not daemon.job("gpt").installed
    pending = daemon.call("AwaitInstalled", pb.AwaitInstalledRequest(wait_seconds=3)).pending
    assert pending.startswith("not connected: e0-0")


def test_a_retry_gets_the_first_answer_and_another_job_of_that_name_is_refused(daemon):
    first = daemon.call("SubmitJob", ring_request("gpt", "", ranks=4))
    assert daemon.call("SubmitJob", ring_request("gpt", "", ranks=4)).hosts == first.hosts
    with refused("ALREADY_EXISTS"):
        daemon.call("SubmitJob", ring_request("gpt", "", ranks=2))


def test_concurrent_jobs_get_different_hosts_until_one_finishes(daemon):
    def submit(name):
        return list(daemon.call("SubmitJob", ring_request(name, "", ranks=4)).hosts)

    placed = list(ThreadPoolExecutor(4).map(submit, "abcd"))
    assert sorted(host for hosts in placed for host in hosts) == sorted(FABRIC.hosts)
    with refused("RESOURCE_EXHAUSTED", "0 are free"):
        submit("e")
    daemon.call("FinishJob", pb.FinishJobRequest(job="b"))
    assert submit("e") == placed[1]


def test_a_profile_can_be_declared_later(daemon):
    daemon.call("SubmitJob", pb.SubmitJobRequest(name="gpt", hosts=["h0", "h4"]))
    profile = profile_message(ring("gpt", "h0 h4").profile)
    daemon.call("DeclareProfile", pb.DeclareProfileRequest(job="gpt", profile=profile))
    assert len(planned(daemon, "gpt")) == 2
    with refused("NOT_FOUND", "did you mean 'gpt'"):
        daemon.call("DeclareProfile", pb.DeclareProfileRequest(job="gtp", profile=profile))


def test_a_profile_survives_its_message():
    phases = (
        Compute(0.0),
        Collective("send", 5.0, ((0, 1), (3, 2)), wait=False),
        Exchange(((0, 3, 7.0),)),
    )
    profile = Profile(4, phases, "gloo", 0.0)
    assert profile_from(profile_message(profile), 4) == profile


def test_jobs_and_their_paths_outlive_a_restart(tmp_path):
    with LocalDaemon(tmp_path, FABRIC) as daemon:
        for name, hosts in (("b", "h0 h4 h8"), ("a", "h1 h5 h9"), ("gone", "h2 h6")):
            daemon.call("SubmitJob", ring_request(name, hosts))
            planned(daemon, name)
        daemon.call("FinishJob", pb.FinishJobRequest(job="gone"))
        wait_for(
            lambda: daemon.pipeline.replanner.queue.planned == daemon.pipeline.replanner.requested,
            "a plan",
        )
        before = {job.name: job for job in daemon.state().jobs}
    with LocalDaemon(tmp_path, FABRIC) as daemon:
        wait_for(lambda: daemon.pipeline.replanner.queue.planned >= 0, "a plan")
        assert {job.name: job for job in daemon.state().jobs} == before
    assert set(before) == {"a", "b"}


def test_a_job_on_hosts_that_left_the_fabric_is_kept_and_named(tmp_path):
    with LocalDaemon(tmp_path, FABRIC) as daemon:
        daemon.call("SubmitJob", ring_request("gpt", "h0 h15"))
        planned(daemon, "gpt")
    with LocalDaemon(tmp_path, generated("fat-tree", k=4, hosts_per_edge=1)) as daemon:
        assert list(daemon.state().alarms) == [
            "job 'gpt' is not routed: the fabric has no host 'h15'"
        ]


@pytest.mark.parametrize("number", [math.nan, math.inf, -1.0, 1e300])
@pytest.mark.parametrize("field", ["compute", "size", "weight", "wait", "jitter"])
def test_absurd_numbers_are_refused(module_daemon, field, number):
    request = ring_request("gpt", "h0 h4")
    compute, collective = request.profile.phases
    setattr(
        *{
            "compute": (compute, "compute_seconds"),
            "size": (collective.collective, "size_bytes"),
            "weight": (request, "weight"),
            "wait": (request, "wait_seconds"),
            "jitter": (request.profile, "jitter"),
        }[field],
        number,
    )
    with refused("INVALID_ARGUMENT", field):
        module_daemon.call("SubmitJob", request)
    assert not module_daemon.state().jobs


@pytest.fixture(scope="module")
def module_daemon(tmp_path_factory):
    with LocalDaemon(tmp_path_factory.mktemp("daemon"), FABRIC) as daemon:
        yield daemon


@pytest.mark.parametrize(
    ("request_", "code", "details"),
    [
        (ring_request("gpt", "h0 h99"), "INVALID_ARGUMENT", "hosts[1]: the fabric has no host"),
        (ring_request("", "h0 h1"), "INVALID_ARGUMENT", "name"),
        (ring_request("a\nb", "h0 h1"), "INVALID_ARGUMENT", "printable"),
        (pb.SubmitJobRequest(name="gpt"), "INVALID_ARGUMENT", "`ranks`"),
        (pb.SubmitJobRequest(name="gpt", ranks=10**9), "INVALID_ARGUMENT", "131,072"),
        (pb.SubmitJobRequest(name="gpt", ranks=2, steering=9), "INVALID_ARGUMENT", "steering"),
        (pb.SubmitJobRequest(name="x" * MAX_MESSAGE_BYTES), "RESOURCE_EXHAUSTED", "larger"),
    ],
    ids=range(7),
)
def test_bad_requests_name_their_cause(module_daemon, request_, code, details):
    with refused(code, details):
        module_daemon.call("SubmitJob", request_)


def test_the_number_of_jobs_is_limited(daemon, monkeypatch):
    monkeypatch.setattr(jobs, "MAX_JOBS", 1)
    daemon.call("SubmitJob", ring_request("a", "h0 h1"))
    with refused("RESOURCE_EXHAUSTED", "limit of 1 jobs"):
        daemon.call("SubmitJob", ring_request("b", "h2 h3"))


def test_what_cannot_be_stored_is_not_acknowledged(daemon, tmp_path):
    with sqlite3.connect(tmp_path / "hocket.db") as database:
        database.execute(
            "CREATE TRIGGER refuse BEFORE INSERT ON state BEGIN SELECT RAISE(FAIL, 'no room'); END"
        )
    with refused("UNAVAILABLE", "no room"):
        daemon.call("SubmitJob", ring_request("gpt", "h0 h4"))
    assert not daemon.state().jobs


def test_health_and_reflection_are_served(module_daemon):
    with grpc.insecure_channel(module_daemon.address) as channel:
        check = health_pb2.HealthCheckRequest(service="hocket.v1.Controller")
        assert health_pb2_grpc.HealthStub(channel).Check(check).status == 1
        described = ProtoReflectionDescriptorDatabase(channel)
        assert {"hocket.v1.Controller", "hocket.v1.Agents"} <= set(described.get_services())
        assert described.FindFileContainingSymbol("hocket.v1.Agents").service[0].name == "Agents"


def test_status_shows_switches_jobs_and_paths(daemon):
    daemon.call("SubmitJob", ring_request("[bold]gpt", "h0 h4"))
    nodes = planned(daemon, "[bold]gpt")[0].paths[0].nodes
    replicas = f"{free_address()},{daemon.address}"
    text = hocket("status", "--controller", replicas).stdout
    assert "0 of 20 switches connected" in text
    assert "[bold]gpt" in text
    assert " > ".join(nodes) in text
    assert hocket_json("status", "--controller", replicas)["jobs"][0]["hosts"] == ["h0", "h4"]


def test_status_says_when_no_controller_answers():
    result = hocket("status", "--controller", free_address())
    assert result.returncode == 1
    assert "is `hocket serve` running?" in result.stderr

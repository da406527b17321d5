"""Deadlines that rest on the fabric, through gRPC."""

import json

import pytest

from hocket.controller.api.profile_messages import profile_message
from hocket.emulation.waiting import wait_for
from hocket.planning.sizing.job_file import load_job
from hocket.proto.v1 import planner_pb2 as pb
from hocket.proto.v1.controller_pb2 import FinishJobRequest, SubmitJobRequest
from hocket.proto.v1.operations_pb2 import DrainRequest
from hocket.topology.document import fabric_from_document
from hocket.traffic.profile import Collective, Compute, Profile
from hocket.training.estimate import estimate
from hocket.training.gpus import GPU_TYPES
from support.cluster import cluster_file, grant_of, job_request
from support.daemons import LocalDaemon, refused


@pytest.fixture
def model(pytestconfig):
    config = (pytestconfig.rootpath / "examples/models/dense-8b.json").read_text()
    return {"config": config, "global_batch_size": 16, "sequence_length": 4096}


def two_servers(folder, link_rate):
    folder.mkdir()
    sizes = {"leaves": 8, "spines": 2, "hosts_per_leaf": 2, "rails": 8, "link_rate": link_rate}
    cluster = cluster_file(folder, ("server[0-1]", "H100-80", 8))
    return LocalDaemon(
        folder, fabric_from_document({"kind": "leaf-spine"} | sizes), cluster=cluster
    )


def schedule(daemon, model, within_s):
    request = pb.ScheduleJobRequest(name="llm", steps=1e4, deadline_seconds=within_s, model=model)
    return daemon.call("ScheduleJob", request)


def test_a_slower_fabric_changes_the_deadline_offered_for_a_model(tmp_path, model):
    with two_servers(tmp_path / "fast", "400Gbps") as daemon:
        fast_s = schedule(daemon, model, 1).earliest_deadline_seconds
        grant = schedule(daemon, model, fast_s).grant
        assert (grant.promised, len(grant.hosts)) == (True, 16)
        (path := tmp_path / "plan.json").write_text(grant.plan)
        planned_s = estimate(load_job(path, GPU_TYPES).job).iteration_s
        assert 1 / grant.steps_per_second == pytest.approx(planned_s, rel=0.03)
    with two_servers(tmp_path / "slow", "2Gbps") as daemon:
        reply = schedule(daemon, model, fast_s)
        assert not reply.accepted
        assert reply.earliest_deadline_seconds > 1.2 * fast_s
        huge = json.dumps(json.loads(model["config"]) | {"num_hidden_layers": 800})
        for change, cause in [
            ({"config": "{"}, "model.config: not valid JSON"),
            ({"config": '{"hidden_size": 8}'}, "model.config"),
            ({"config": huge}, "on 16 H100-80, no plan fits in memory"),
            ({"global_batch_size": 0}, "model.global_batch_size"),
            ({"precision": "fp4"}, "model.precision"),
            ({"framework": "jax"}, "megatron or torchtitan"),
            ({"heads": 8}, "model.heads: give either"),
        ]:
            with refused("INVALID_ARGUMENT", cause):
                schedule(daemon, model | change, 1e6)


def test_a_running_job_is_booked_again_when_a_neighbour_or_a_link_slows_it(tmp_path):
    sizes = {"leaves": 2, "spines": 2, "hosts_per_leaf": 2, "link_rate": "8Gbps"}
    fabric = fabric_from_document({"kind": "leaf-spine"} | sizes)
    cluster = cluster_file(tmp_path, (["h0", "h2"], "A100-40", 1))
    ring = Collective("all_reduce", 1e9)
    with LocalDaemon(tmp_path, fabric, cluster=cluster) as daemon:
        loud = profile_message(Profile(2, (ring,)))
        daemon.call("SubmitJob", SubmitJobRequest(name="loud", hosts=["h1", "h3"], profile=loud))
        profile = profile_message(Profile(2, (Compute(1.0), ring)))
        request = job_request("job", 1000, 2500, {2: 1}, profile=profile)
        first = daemon.call("ScheduleJob", request).grant
        assert (first.promised, first.steps_per_second) == (True, pytest.approx(0.5, rel=0.02))

        daemon.call("Drain", DrainRequest(target=["s0"]))
        wait_for(lambda: not grant_of(daemon, "job").promised, "the promise to be withdrawn")
        slowed = grant_of(daemon, "job")
        assert slowed.steps_per_second == pytest.approx(1 / 3, rel=0.03)
        assert (slowed.state, slowed.generation) == (first.state, first.generation)
        assert any("no longer promised" in alarm for alarm in daemon.state().alarms)

        daemon.call("FinishJob", FinishJobRequest(job="loud"))
        wait_for(lambda: grant_of(daemon, "job").promised, "the promise to be made again")

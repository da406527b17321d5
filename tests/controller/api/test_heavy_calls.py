"""Heavy work runs in a worker, which is capped and ends with its caller."""

import json
from pathlib import Path

import grpc
import pytest

from hocket.controller.api import planner_estimates
from hocket.controller.workers import WorkerPool
from hocket.emulation.waiting import wait_for
from hocket.proto.v1 import batch_pb2, controller_pb2, planner_pb2
from hocket.proto.v1.planner_pb2_grpc import PlannerStub
from support.cluster import cluster_file, job_request
from support.daemons import LocalDaemon
from support.jobs import ring_request
from support.lab import leaf_spine
from support.models import DENSE

FLOWS = [{"src_rank": 0, "dst_rank": 1, "size_bytes": 1e3}] * 6000
LONG = {"phases": [{"compute_seconds": 1}, {"exchange": {"flows": FLOWS}}]}
MODEL = {"config": json.dumps(DENSE), "global_batch_size": 8}
JOB = json.dumps({"model": DENSE, "gpu": "H100", "training": {"global_batch": 8}})
NEEDS = [{"name": str(n), "compute": 0.1, "memory_bytes": 1e9} for n in range(15)]
QUEUE = [{"id": str(n), "servers": [{"name": "elsewhere" * 9}]} for n in range(1000)]


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("daemon")
    cluster = cluster_file(folder, ("h[0-1]", "H100-80", 2))
    with LocalDaemon(folder, leaf_spine(4, 2, 2), cluster=cluster, policy="ecmp") as running:
        running.call("SubmitJob", controller_pb2.SubmitJobRequest(**long_job("long", "h2", "h3")))
        yield running


def long_job(name, *hosts):
    return {"name": name, "hosts": hosts, "profile": LONG}


@pytest.mark.parametrize(
    ("method", "request_", "work"),
    [
        ("AcquireShares", planner_pb2.AcquireSharesRequest(needs=NEEDS), "with_likely_gpus"),
        ("SearchPlan", planner_pb2.SearchPlanRequest(model=MODEL), "search"),
        ("EstimatePlan", planner_pb2.EstimatePlanRequest(plan=JOB), "estimate"),
        ("ScheduleJob", job_request("model", 9, None, {}, model=MODEL), "spec_from"),
        ("ScheduleJob", job_request("table", 9, None, {2: 1}, "H100-80", LONG), "spec_from"),
        ("SubmitJob", controller_pb2.SubmitJobRequest(**long_job("new", "h4", "h5")), "job_from"),
        (
            "DeclareProfile",
            controller_pb2.DeclareProfileRequest(job="long", profile=LONG),
            "profile_from",
        ),
        ("GetProfile", controller_pb2.GetProfileRequest(job="long"), "profile_message"),
        ("GetJob", controller_pb2.GetJobRequest(job="long"), "profile_message"),
        ("GetState", controller_pb2.GetStateRequest(with_paths=True), "profile_message"),
        ("SyncJobs", batch_pb2.SyncJobsRequest(jobs=QUEUE), "_jobs_from"),
    ],
)
def test_a_heavy_call_is_given_to_a_worker(daemon, monkeypatch, method, request_, work):
    given, call = [], WorkerPool.call

    def recorded(pool, function, *arguments):
        given.append(function.__name__)
        return call(pool, function, *arguments)

    monkeypatch.setattr(WorkerPool, "call", recorded)
    daemon.call(method, request_)
    assert work in given


def test_abandoned_searches_end_and_hold_up_no_job(daemon, monkeypatch, tmp_path):
    endless = f"import os, time; open(r'{tmp_path}/' + str(os.getpid()), 'w'); time.sleep(300)"
    call = WorkerPool.call

    def slowed(pool, function, *arguments):
        is_search = function is planner_estimates.search
        return call(pool, exec, endless) if is_search else call(pool, function, *arguments)

    monkeypatch.setattr(WorkerPool, "call", slowed)
    with grpc.insecure_channel(daemon.address) as channel:
        stub = PlannerStub(channel)
        request = planner_pb2.SearchPlanRequest(model=MODEL, gpus={"H100": 8})
        searches = [stub.SearchPlan.future(request, 300) for _ in range(7)]
        wait_for(lambda: list(tmp_path.iterdir()), "a search to begin", 60)
        assert daemon.call("SubmitJob", ring_request("plain", "h6 h7")).hosts
        assert daemon.call("EstimatePlan", planner_pb2.EstimatePlanRequest(plan=JOB)).mfu
        for search in reversed(searches):
            search.cancel()
    wait_for(
        lambda: not any(Path("/proc", file.name).exists() for file in tmp_path.iterdir()),
        "the searches to end",
    )
    monkeypatch.undo()
    assert daemon.call("SearchPlan", request).fits

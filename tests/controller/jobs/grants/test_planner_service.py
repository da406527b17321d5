import json
import math
from unittest.mock import patch

import pytest

from hocket.agent import Agent, GrantWatcher
from hocket.controller.store.base import StoreError
from hocket.controller.store.sqlite import SqliteStore
from hocket.emulation.waiting import wait_for
from hocket.proto.v1 import planner_pb2 as pb
from hocket.proto.v1.controller_pb2 import FinishJobRequest, SubmitJobRequest
from hocket.proto.v1.operations_pb2 import DrainRequest
from hocket.topology.document import fabric_from_document
from support.cluster import cluster_file, grant_of, job_request, listing
from support.commands import hocket
from support.daemons import LocalDaemon, refused
from support.lab import leaf_spine

RUNNING, WAITING, CHECKPOINT, ENDED = (
    pb.Grant.State.Value(f"STATE_{state}")
    for state in ("RUNNING", "WAITING", "CHECKPOINT", "ENDED")
)
TOKEN = "an-operator-token"
MODEL = {
    "global_batch_size": 64,
    "num_layers": 12,
    "hidden_size": 4096,
    "heads": 32,
    "sequence_length": 512,
    "vocab_size": 32000,
}
SAILOR = {"estimator": "sailor"}


def local(folder, rescale="60s", **flags):
    """Four hosts of two GPUs, and two hosts with none."""
    cluster = cluster_file(folder, ("h[0-3]", "a100-40", 2), rescale=rescale)
    return LocalDaemon(folder, leaf_spine(3, 2, 2), cluster=cluster, policy="ecmp", **flags)


@pytest.fixture
def daemon(tmp_path):
    with local(tmp_path) as running:
        yield running


def schedule(daemon, *arguments, token=None, **fields):
    return daemon.call("ScheduleJob", job_request(*arguments, **fields), token)


def shares(daemon, *names, **fields):
    needs = [{"name": name, "compute": 0.5, "memory_bytes": 1e9} | fields for name in names]
    return daemon.call("AcquireShares", pb.AcquireSharesRequest(needs=needs)).shares


def test_jobs_that_share_a_server_get_their_own_port_and_nics(tmp_path):
    fabric = leaf_spine(4, 2, 1, rails=4)
    cluster = cluster_file(tmp_path, (list(fabric.hosts), "A100-40", 1))
    with LocalDaemon(tmp_path, fabric, cluster=cluster, policy="ecmp") as daemon:
        a, b = (schedule(daemon, name, 1000, 9000, {2: 1}).grant for name in "ab")
    (on_a,), (on_b,) = a.servers, b.servers
    assert on_a.name == on_b.name
    assert a.master_port != b.master_port
    assert f"--master-port={b.master_port}" in on_b.torchrun_arguments
    assert sorted([*on_a.devices, *on_b.devices]) == [0, 1, 2, 3]
    assert sorted(on_b.nic_addresses) == sorted(b.addresses)
    assert not on_a.whole
    assert a.checkpoint_seconds == 15


def test_a_job_gets_the_hosts_that_its_deadline_needs_and_how_to_launch_on_them(daemon):
    reply = schedule(daemon, "gpt", 3000, 1200, {2: 1, 4: 3})
    grant = reply.grant
    assert (reply.accepted, grant.promised, grant.state) == (True, True, RUNNING)
    first, second = dict.fromkeys(grant.hosts)
    assert list(grant.hosts) == [first, first, second, second] == list(daemon.job("gpt").hosts)
    assert daemon.pipeline.fabric.edge_of(first) == daemon.pipeline.fabric.edge_of(second)
    assert grant.hostfile.split() == list(grant.hosts)
    assert [list(server.devices) for server in grant.servers] == [[0, 1], [0, 1]]
    assert {"--nnodes=2", "--node-rank=1"} < set(grant.servers[1].torchrun_arguments)
    assert schedule(daemon, "gpt", 3000, 1200, {2: 1, 4: 3}) == reply
    with refused("ALREADY_EXISTS"):
        schedule(daemon, "gpt", 3001, 1200, {2: 1, 4: 3})
    shown = hocket("grants", "--controller", daemon.address).stdout
    assert "gpt running 0 of 3000" in " ".join(shown.split())


def test_a_refused_job_is_offered_a_deadline_that_is_then_promised(daemon):
    schedule(daemon, "first", 1000, 1115, {8: 1})
    reply = schedule(daemon, "second", 1000, 1200, {8: 1})
    assert not reply.accepted
    assert reply.earliest_deadline_seconds == pytest.approx(2 * (1050 + 60), rel=0.03)
    assert [job.name for job in daemon.state().jobs] == ["first"]
    grant = schedule(daemon, "second", 1000, reply.earliest_deadline_seconds, {8: 1}).grant
    assert (grant.promised, grant.state) == (True, WAITING)
    daemon.call("FinishJob", FinishJobRequest(job="first"))
    wait_for(lambda: grant_of(daemon, "second").state == RUNNING, "the freed GPUs to be used")


def test_hosts_change_hands_only_once_their_job_has_checkpointed(daemon):
    schedule(daemon, "filler", 1e6, None, {2: 1, 8: 4})
    with GrantWatcher("filler", daemon.address) as watcher:
        assert len(watcher.wait_for_hosts(10).hosts) == 8
        assert not watcher.should_checkpoint
        assert schedule(daemon, "urgent", 100, 170, {4: 1}).grant.state == WAITING
        wait_for(lambda: watcher.should_checkpoint, "the word to checkpoint")
        assert grant_of(daemon, "urgent").state == WAITING
        assert watcher.release(7)
        smaller, urgent = watcher.wait_for_hosts(10), grant_of(daemon, "urgent")
        assert (len(smaller.hosts), smaller.steps_done, len(urgent.hosts)) == (2, 7, 4)
        assert not set(smaller.hosts) & set(urgent.hosts)
        assert not watcher.should_checkpoint
        assert watcher.release(1e6)
        assert watcher.wait_for_hosts(10) is None
        assert watcher.grant.state == ENDED
    assert [job.name for job in daemon.state().jobs] == ["urgent"]


def test_a_drained_host_is_replaced_even_if_its_job_never_answers(tmp_path):
    with local(tmp_path, rescale="0.2s") as daemon:
        old = schedule(daemon, "job", 100, 1000, {4: 1}).grant
        daemon.call("Drain", DrainRequest(target=old.hosts[:1]))
        wait_for(lambda: grant_of(daemon, "job").generation > old.generation, "new hosts")
        new = grant_of(daemon, "job")
        assert new.promised
        assert old.hosts[0] not in new.hosts
        assert daemon.job("job").hosts == new.hosts


def test_a_silent_job_and_an_unrenewed_share_lose_their_gpus(daemon):
    schedule(daemon, "silent", 1000, None, {2: 1}, lease_seconds=1)
    schedule(daemon, "watched", 1000, None, {2: 1}, lease_seconds=1)
    with GrantWatcher("watched", daemon.address):
        shares(daemon, "brief", lease_seconds=0.5)
        wait_for(lambda: listing(daemon).pools[0].idle_hosts == 3, "the leases to end")
        assert [grant.job for grant in listing(daemon).grants] == ["watched"]
    with refused("NOT_FOUND", "lease may have ended"):
        daemon.call("RenewShares", pb.ShareNames(names=["brief"]))


def test_plain_jobs_and_shares_get_only_hosts_that_no_promise_needs(daemon):
    granted = set(schedule(daemon, "job", 1000, 1200, {4: 1}).grant.hosts)
    first, second, third = shares(daemon, "a", "b", "c")
    assert first.host == second.host == third.host not in granted
    assert first.environment["CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"] == "50"
    for host in (min(granted), first.host):
        with refused("RESOURCE_EXHAUSTED", host):
            daemon.call("SubmitJob", SubmitJobRequest(name="plain", hosts=[host, "h5"]))
    assert schedule(daemon, "next", 1000, 3000, {6: 1}).grant.promised
    with refused("RESOURCE_EXHAUSTED"):  # One GPU host is idle, but promised for later.
        daemon.call("SubmitJob", SubmitJobRequest(name="plain", ranks=3))
    released = daemon.call("ReleaseShares", pb.ShareNames(names=["a", "b", "c", "d"]))
    assert len(released.shares) == 3
    plain = daemon.call("SubmitJob", SubmitJobRequest(name="plain", ranks=3))
    assert not granted & set(plain.hosts)


def test_a_job_found_running_on_granted_hosts_has_them_vacated(daemon):
    host = schedule(daemon, "job", 1000, None, {2: 1}).grant.hosts[0]
    address = daemon.pipeline.fabric.hosts[host].address
    with Agent(job="squatter", rank=0, ranks=1, address=address, controller=daemon.address):
        wait_for(lambda: grant_of(daemon, "job").state == CHECKPOINT, "the grant to be revoked")


def test_a_model_is_sized_and_its_traffic_is_known_before_its_first_step(tmp_path):
    cluster = cluster_file(tmp_path, ("h[0-3]", "A100-40", 2), rescale="60s")
    with LocalDaemon(tmp_path, leaf_spine(link_rate="100Gbps"), cluster=cluster) as daemon:
        best = daemon.call("SearchPlan", pb.SearchPlanRequest(model=MODEL))
        assert best.fits
        again = daemon.call("EstimatePlan", pb.EstimatePlanRequest(model=MODEL, plan=best.plan))
        assert again == best
        within_s = 60 + 1.1 * 1000 * best.iteration_seconds
        request = {"name": "llm", "steps": 1000, "deadline_seconds": within_s, "model": MODEL}
        grant = daemon.call("ScheduleJob", pb.ScheduleJobRequest(**request)).grant
        parallel = json.loads(grant.plan)["parallel"]
        assert len(grant.hosts) == math.prod(parallel[key] for key in ("tp", "pp", "dp", "cp")) > 4
        assert daemon.job("llm").profile.phases


def test_a_server_is_sized_and_granted_as_one_node_of_eight(tmp_path):
    keys = {"kind": "leaf-spine", "leaves": 8, "spines": 2, "hosts_per_leaf": 3, "rails": 8}
    cluster = cluster_file(tmp_path, ("server[0-2]", "A100-40", 8))
    with LocalDaemon(tmp_path, fabric_from_document(keys), cluster=cluster) as daemon:
        (pool,) = listing(daemon).pools
        assert (pool.hosts, pool.gpus_per_host) == (3, 8)
        daemon.call("Drain", DrainRequest(target=["h3"]))
        grant = schedule(daemon, "job", 10, None, {16: 1}).grant
        assert {server.name for server in grant.servers} == {"server1", "server2"}
        assert [sorted(server.devices) for server in grant.servers] == [list(range(8))] * 2
        assert len(set(grant.hosts)) == 16
        daemon.call("FinishJob", FinishJobRequest(job="job"))
        request = pb.ScheduleJobRequest(name="llm", steps=1000, model=MODEL | SAILOR)
        grant = daemon.call("ScheduleJob", request).grant
        assert len(set(grant.hosts)) == len(grant.hosts) > 0
        stages = json.loads(grant.plan)["pipeline_list"][0]["tmp_per_stage"]
        assert max(degree for stage in stages for _, degree in stage) > 1  # It spans NICs.


def test_grants_outlive_a_restart_and_a_failed_write_grants_nothing(tmp_path):
    daemon = local(tmp_path)
    with daemon:
        schedule(daemon, "job", 1000, 1200, {4: 1})
        shares(daemon, "share")
        before = listing(daemon)
        broken = patch.object(SqliteStore, "write", side_effect=StoreError("disk full"))
        with broken, refused("UNAVAILABLE"):
            schedule(daemon, "lost", 1000, 1200, {2: 1})
        assert listing(daemon) == before
        watcher = GrantWatcher("job", daemon.address)
        assert watcher.wait_for_hosts(10)
    with watcher, daemon:
        assert listing(daemon) == before
        assert not watcher.should_checkpoint
        daemon.call("FinishJob", FinishJobRequest(job="job"))
        wait_for(lambda: watcher.should_checkpoint, "the watcher to hear of the end")


def test_a_job_s_token_serves_its_own_grant_alone(tmp_path):
    (tmp_path / "token").write_text(TOKEN)
    with local(tmp_path, token_file=tmp_path / "token") as daemon:
        mine = schedule(daemon, "mine", 10, None, {2: 1}, token=TOKEN).token
        schedule(daemon, "other", 10, None, {2: 1}, token=TOKEN)
        with GrantWatcher("mine", daemon.address, mine) as watcher:
            assert watcher.wait_for_hosts(10)
        for method, request in {
            "ScheduleJob": job_request("more", 10, None, {2: 1}),
            "GetGrant": pb.GrantRequest(job="other"),
            "ReportProgress": pb.ProgressReport(job="other"),
            "ListGrants": pb.ListGrantsRequest(),
            "EstimatePlan": pb.EstimatePlanRequest(),
            "SearchPlan": pb.SearchPlanRequest(),
            "AcquireShares": pb.AcquireSharesRequest(),
            "RenewShares": pb.ShareNames(),
            "ReleaseShares": pb.ShareNames(),
        }.items():
            for token, code in ((mine, "PERMISSION_DENIED"), (None, "UNAUTHENTICATED")):
                with refused(code):
                    daemon.call(method, request, token)
        with daemon.client(mine) as stub, refused("PERMISSION_DENIED"):
            next(stub.WatchGrant(pb.GrantRequest(job="other"), timeout=10))


def test_a_bad_request_names_its_cause(daemon):
    nan = float("nan")
    for request, cause in [
        (job_request("", 10, None, {2: 1}), "a name needs"),
        (job_request("job", nan, None, {2: 1}), "steps: must be"),
        (job_request("job", 10, -1, {2: 1}), "deadline_seconds: must be"),
        (job_request("job", 10, None, {2: 0}), "sizes[0].steps_per_second"),
        (job_request("job", 10, None, {16: 1}), "which has 8 A100-40"),
        (job_request("job", 10, None, {2: 1}, "A100"), "did you mean 'A100-40'"),
        (job_request("job", 10, None, {}), "either `sizes` or `model`"),
        (job_request("job", 10, None, {}, model=MODEL | {"num_layers": 0}), "model.num_layers"),
        (job_request("job", 10, None, {}, model={"name": "cluster.json"}), "has no `profiles`"),
    ]:
        with refused("INVALID_ARGUMENT", cause):
            daemon.call("ScheduleJob", request)
    with refused("INVALID_ARGUMENT", "plan: not valid JSON"):
        daemon.call("EstimatePlan", pb.EstimatePlanRequest(model=MODEL, plan="{"))
    assert not daemon.state().jobs

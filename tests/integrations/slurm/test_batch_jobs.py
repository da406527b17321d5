"""What the controller makes of a scheduler's jobs, without Slurm."""

from dataclasses import replace

from hocket.controller.jobs import grant_claims
from hocket.controller.jobs.batch import BatchJob, changes_for
from hocket.controller.jobs.liveness import silence_limits
from hocket.controller.jobs.naming import name_for
from hocket.controller.jobs.registry import JobRecord, RunIdentity
from hocket.emulation.waiting import wait_for
from hocket.proto.names import order_token
from hocket.proto.v1.batch_pb2 import (
    ChooseServersRequest,
    NameAttemptRequest,
    OrderServersRequest,
    SyncJobsRequest,
)
from hocket.proto.v1.controller_pb2 import FinishJobRequest
from hocket.proto.v1.planner_pb2 import Grant
from hocket.topology.document import fabric_from_document
from support.cluster import cluster_file, grant_of, job_request
from support.daemons import LocalDaemon, refused
from support.jobs import ring
from support.slurm import fabric_document

TOKEN = "the-operators-own-token"
SEVEN = BatchJob("7", "slurm-train", ("h0", "h1"))


def sync(daemon, *jobs, **more):
    """Each job is its id, and its GPUs by server."""
    listed = [
        {"id": job, "servers": [{"name": name, "gpus": gpus} for name, gpus in servers.items()]}
        for job, servers in jobs
    ]
    return daemon.call("SyncJobs", SyncJobsRequest(jobs=listed, **more))


def test_the_schedulers_jobs_are_facts_that_outlast_a_restart(tmp_path):
    cluster = cluster_file(tmp_path, ("n1", "A100-40", 2))
    flags = {"cluster": cluster, "policy": "ecmp"}
    with LocalDaemon(tmp_path, fabric_from_document(fabric_document()), **flags) as daemon:
        assert daemon.call("ScheduleJob", job_request("gpt", 900, 1100, {2: 1})).grant.promised
        jobs = ("7", {"n1": [1], "n2": []}), ("8", {"login": []})
        reply = sync(daemon, *jobs)
        assert (reply.registered, reply.unknown_servers) == (["slurm-7"], ["login"])
        assert daemon.job("slurm-7").hosts == ["n1-1", "n2-0", "n2-1"]
        wait_for(lambda: grant_of(daemon, "gpt").state == Grant.STATE_CHECKPOINT, "it to yield")
        assert not sync(daemon, *jobs).registered
        with refused("RESOURCE_EXHAUSTED", "it needs 2 servers, and 1 are free"):
            daemon.call("ChooseServers", ChooseServersRequest(servers=2, candidates=["n2", "n3"]))
        with refused("INVALID_ARGUMENT", "jobs[0]"):
            sync(daemon, ("", {"n1": []}))
    with daemon:
        assert sync(daemon).finished == ["slurm-7"]
        assert [job.name for job in daemon.state().jobs] == ["gpt"]


def test_agents_join_their_slurm_job_whatever_name_they_ask_for():
    records = changes_for([SEVEN], {})
    run, second_step = RunIdentity("101", "7", "n1:29500"), RunIdentity("101", "7", "n1:29501")
    assert name_for(run, records, lambda _: True) == "slurm-7"
    records["slurm-7"] = replace(records["slurm-7"], run=run, has_agents=True)
    assert not changes_for([SEVEN], records)
    assert not silence_limits(records, {}, 120)
    assert name_for(second_step, records, lambda _: False) == "slurm-7"
    assert name_for(second_step, records, lambda _: True) == "101"
    assert name_for(RunIdentity("101", "8", "n3:29500"), records, lambda _: False) == "101"
    submitted = {"101": JobRecord(ring("101", "h0 h1"), submission="by hand")}
    assert name_for(run, changes_for([SEVEN], {}) | submitted, lambda _: False) == "101"


def test_a_job_that_its_agents_registered_first_is_not_registered_twice():
    theirs = JobRecord(
        ring("101", "h0 h1"), has_agents=True, run=RunIdentity("101", "7", "n1:29500")
    )
    assert not changes_for([SEVEN], {"101": theirs})
    named = JobRecord(ring("slurm-7", "h1 h0"), has_agents=True)
    (adopted,) = changes_for([SEVEN], {"slurm-7": named}).values()
    assert (adopted.batch, adopted.job) == (True, named.job)


def test_a_job_that_is_requeued_elsewhere_starts_afresh():
    moved = changes_for([replace(SEVEN, hosts=("h2",))], changes_for([SEVEN], {}))
    assert moved["slurm-7"].job.hosts == ("h2",)


def test_a_job_that_moves_keeps_its_profile_unless_its_size_changes():
    (record,) = changes_for([SEVEN], {}).values()
    records = {"slurm-7": record.with_profile(ring("any", "h0 h1").profile, "learned")}
    for hosts, source in [(("h0", "h2"), "learned"), (("h2",), "none")]:
        assert changes_for([replace(SEVEN, hosts=hosts)], records)["slurm-7"].source == source


def test_a_job_whose_gpus_are_not_known_yet_is_neither_registered_nor_finished():
    unknown = replace(SEVEN, hosts=("h0", "h1", "h2"), gpus_unknown=True)
    assert not changes_for([unknown], {})
    assert not changes_for([unknown], changes_for([SEVEN], {}))


def test_claims_blocks_and_orders(tmp_path, monkeypatch):
    (tmp_path / "token").write_text(TOKEN)
    cluster = cluster_file(tmp_path, ("n1", "A100-40", 2))
    flags = {"cluster": cluster, "policy": "ecmp", "token_file": tmp_path / "token"}

    def registered(**claims):
        jobs = [
            {"id": job, "servers": [{"name": server}], "claims_grant": True}
            for job, server in claims.items()
        ]
        return daemon.call("SyncJobs", SyncJobsRequest(jobs=jobs), TOKEN).registered

    with LocalDaemon(tmp_path, fabric_from_document(fabric_document()), **flags) as daemon:
        # The leaves hold n1 and n3, and n2 and n4, but Slurm's blocks come first.
        blocks = {"blocks": [{"servers": ["n1", "n2"]}, {"servers": ["n3", "n4"]}], "sizes": [2]}
        daemon.call("SyncJobs", SyncJobsRequest(blocks=blocks), TOKEN)
        two = ChooseServersRequest(servers=2, candidates=["n2", "n3", "n4"])
        assert sorted(daemon.call("ChooseServers", two, TOKEN).servers) == ["n3", "n4"]

        order, users = OrderServersRequest(servers=["n1", "n2", "n3", "n4"]), order_token(TOKEN)
        first, *others = daemon.call("OrderServers", order, users).servers
        assert (first, "n3" in others[::2]) == ("n1", True)
        with refused("UNAUTHENTICATED"):
            daemon.call("OrderServers", order, order_token("another"))
        with refused("UNAUTHENTICATED"):
            daemon.call("SyncJobs", SyncJobsRequest(), users)
        with refused("INVALID_ARGUMENT", "servers[1]: 'login' is no server"):
            daemon.call("OrderServers", OrderServersRequest(servers=["n1", "login"]), users)

        token = daemon.call("ScheduleJob", job_request("gpt", 900, 1100, {2: 1}), TOKEN).token
        assert not registered(own="n1", elsewhere="n2")
        monkeypatch.setattr(grant_claims, "GRACE_S", 0)
        assert registered(own="n1", elsewhere="n2") == ["slurm-elsewhere"]
        with refused("UNAUTHENTICATED"):
            daemon.call("NameAttempt", NameAttemptRequest(job="gpt", scheduler_job="forged"), users)
        daemon.call("NameAttempt", NameAttemptRequest(job="gpt", scheduler_job="own"), token)
        assert not registered(own="n1", forged="n1")  # Its grace begins when it is first seen.
        assert registered(own="n1", forged="n1") == ["slurm-forged"]


def test_a_grant_keeps_to_slurms_blocks_or_says_that_it_cannot(tmp_path):
    flags = {"cluster": cluster_file(tmp_path, ("n[1-4]", "A100-40", 2)), "policy": "ecmp"}
    blocks = {"blocks": [{"servers": ["n1", "n2"]}, {"servers": ["n3", "n4"]}], "sizes": [2]}
    with LocalDaemon(tmp_path, fabric_from_document(fabric_document()), **flags) as daemon:
        for away, servers, splits in [("n2", "n[3-4]", False), ("n2 n4", "n[1,3]", True)]:
            sync(daemon, blocks=blocks, unavailable_servers=away.split())
            grant = daemon.call("ScheduleJob", job_request("gpt", 900, None, {4: 1})).grant
            assert (grant.slurm_node_list, grant.splits_blocks) == (servers, splits)
            daemon.call("FinishJob", FinishJobRequest(job="gpt"))

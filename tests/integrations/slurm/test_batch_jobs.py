"""What the controller makes of a scheduler's jobs, and reading Slurm's output, without Slurm."""

from dataclasses import fields, replace
from unittest.mock import Mock

import pytest

from hocket.controller.jobs.batch import BatchJob, changes_for
from hocket.controller.jobs.liveness import silence_limits
from hocket.controller.jobs.naming import name_for
from hocket.controller.jobs.registry import JobRecord, RunIdentity
from hocket.emulation.waiting import wait_for
from hocket.integrations.slurm import bridge, commands
from hocket.proto.v1.batch_pb2 import ChooseServersRequest, SyncJobsReply, SyncJobsRequest
from hocket.proto.v1.planner_pb2 import Grant
from hocket.topology.document import fabric_from_document
from support.cluster import cluster_file, grant_of, job_request
from support.daemons import LocalDaemon, refused
from support.jobs import ring
from support.slurm import fabric_document

SEVEN = BatchJob("7", "slurm-train", ("h0", "h1"))
NOTHING_SET = commands.Job(*[""] * len(fields(commands.Job)))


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


def test_a_placed_job_that_does_not_start_is_let_go(monkeypatch):
    job = replace(NOTHING_SET, id="7", state="PENDING", comment="hocket:placed", required="n[1,3]")
    update, controller = Mock(), Mock(**{"SyncJobs.return_value": SyncJobsReply()})
    for name, stand_in in {"jobs": lambda: [job], "nodes": list, "update": update}.items():
        monkeypatch.setattr(commands, name, stand_in)
    running = bridge.Bridge(controller)
    running.sync()
    (told,) = controller.SyncJobs.call_args.args[0].jobs
    assert ([server.name for server in told.servers], update.called) == (["n1", "n3"], False)
    monkeypatch.setattr(bridge, "PINNED_S", 0)
    running.sync()
    assert not controller.SyncJobs.call_args.args[0].jobs
    update.assert_called_once_with("7", ReqNodeList="", Comment="hocket:unplaced")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("gres:gpu:2", ("", 2)),
        ("gres/gpu:h100:8", ("h100", 8)),
        ("gres/gpu=4", ("", 4)),
        ("gres/nic:2,gres/gpu:1g.5gb", ("1g.5gb", 1)),
        ("gpu", ("", 1)),
        ("gres/gpumem:10", ("", 0)),
    ],
)
def test_a_request_for_gpus_is_read(text, expected):
    assert replace(NOTHING_SET, per_node=text).gpus_per_node == expected


def test_a_jobs_gpus_and_a_nodes_state_are_read():
    details = (
        "   JOB_GRES=gpu:h100:7\n"
        "     Nodes=gpu[01-02] CPU_IDs=0-7 Mem=0 GRES=gpu:h100:3(IDX:0-1,5),nic:1(IDX:3)\n"
        "     Nodes=cpu1 CPU_IDs=0 Mem=0 GRES=\n"
    )
    assert commands.gpus_in(details) == {"gpu01": [0, 1, 5], "gpu02": [0, 1, 5], "cpu1": []}
    assert commands.Node("n1", "p", "idle", "gpu:h100:8(S:0-1),nic:8").gpu_types == {"h100"}
    states = [
        "idle",
        "idle~",
        "mixed",
        "allocated+",
        "idle*",
        "down*",
        "draining",
        "drained",
        "maint",
    ]
    usable = [state for state in states if commands.Node("n1", "p", state, "").is_usable]
    assert usable == states[:4]

"""Which pods make a job, and where a rank in a pod is found on the fabric."""

from dataclasses import asdict

import pytest

from hocket.agent import Agent, nics
from hocket.controller.api.hellos import host_of
from hocket.emulation.waiting import wait_for
from hocket.integrations.kubernetes.gangs import gangs_of, pod_from
from hocket.proto.gangs import gang_token, webhook_key
from hocket.proto.v1.agent_pb2 import Hello
from hocket.proto.v1.batch_pb2 import SyncJobsRequest
from hocket.proto.v1.controller_pb2 import GetJobRequest
from hocket.topology.document import fabric_from_document
from hocket.topology.machine_names import server_named
from support.daemons import LocalDaemon, refused
from support.fabrics import generated
from support.jobs import ring_request
from support.pods import indexed_pod, jobset_labels, pod_of, pytorch_pod

RAILS = generated("leaf-spine", leaves=4, spines=2, hosts_per_leaf=2, rails=2)
TOKEN = "0123456789abcdef"


def at(pod, created, finished=None):
    pod["metadata"]["creationTimestamp"] = f"2026-01-01T00:00:{created:02}Z"
    if finished:
        state = {"terminated": {"finishedAt": f"2026-01-01T00:00:{finished:02}Z"}}
        pod["status"] = {"phase": "Failed", "containerStatuses": [{"state": state}]}
    return pod


def nodes_of(*pods):
    return [gang.nodes for gang in gangs_of(filter(None, map(pod_from, pods)))]


def test_pods_are_put_in_rank_order_by_number():
    assert nodes_of(*(indexed_pod("a", i, f"n{i}") for i in (10, 2, 0))) == [("n0", "n2", "n10")]
    roles = [("worker", 1, "c"), ("worker", 0, "b"), ("Master", 0, "z")]
    assert nodes_of(*(pytorch_pod("a", *role) for role in roles)) == [("z", "b", "c")]
    parts = [
        indexed_pod(f"a-{job}", index, f"n{job}{index}", str(job), jobset_labels("a", "u", job))
        for job in (1, 0)
        for index in (1, 0)
    ]
    assert nodes_of(*parts) == [("n00", "n01", "n10", "n11")]


def test_other_pods_make_no_job():
    without_gpus = indexed_pod("prepare", 0, "n")
    without_gpus["spec"]["containers"][0]["resources"] = {"limits": {"nvidia.com/gpu": "0"}}
    unindexed, server = (
        pod_of(k, v, "a", "1", node="n")
        for k, v in (("Job", "batch/v1"), ("ReplicaSet", "apps/v1"))
    )
    assert nodes_of(without_gpus, unindexed, server, indexed_pod("unplaced", 0)) == []
    without_gpus["metadata"]["labels"] = {"hocket/agent": "enabled"}
    assert nodes_of(without_gpus) == [("n",)]


def test_a_job_keeps_its_nodes_while_its_pods_end_and_until_one_is_replaced():
    first, failed = at(indexed_pod("a", 0, "n0"), 1), at(indexed_pod("a", 1, "n1"), 1, finished=5)
    assert nodes_of(first, failed) == [("n0", "n1")]
    assert nodes_of(first, failed, at(indexed_pod("a", 1, "n2"), 5)) == [("n0", "n2")]
    assert nodes_of(failed, at(indexed_pod("a", 7, "n3"), 9)) == [("n3",)]
    assert nodes_of(failed) == []


def test_runs_share_a_series_but_not_a_name_and_namespaces_share_neither():
    runs = [
        pod_from(indexed_pod("nightly-29000000", 0, uid="1")),
        pod_from(indexed_pod("nightly-29001440", 0, uid="2")),
        pod_from(indexed_pod("nightly-29001440", 0, uid="3")),
        pod_from(indexed_pod("nightly-29000000", 0, uid="1", namespace="other")),
    ]
    assert [run.series for run in runs] == [*["k8s-ml.nightly"] * 3, "k8s-other.nightly"]
    assert len({run.workload.job for run in runs}) == 4
    named = indexed_pod("x" * 253, 0, namespace="n" * 63)
    named["metadata"]["annotations"]["hocket/series"] = "tab\t" * 100
    for name in (pod_from(named).series, pod_from(named).workload.job):
        assert name.isprintable()
        assert len(name) <= 200


def test_a_node_is_found_whatever_its_case_and_domain():
    names = ["GPU01", "gpu02.a", "twin", "Twin"]
    fabric = fabric_from_document({"hosts": names, "links": [[n, "leaf", "1Gbps"] for n in names]})
    asked = ("gpu01.cluster.local", "gpu02.a", "gpu02.b", "twin", "twin.example.com")
    found = [server and server.name for server in (server_named(fabric, name) for name in asked)]
    assert found == ["GPU01", "gpu02.a", None, "twin", None]


@pytest.mark.parametrize("address", ["10.244.3.7", RAILS.hosts["h0"].address])
def test_a_rank_is_on_its_nodes_nics_whatever_the_pods_address(address):
    def host(**said):
        return host_of(Hello(address=address, host_name="server1", nics=[address], **said), RAILS)

    assert [host(node="server2", gpu=gpu) for gpu in (0, 1)] == ["h4", "h5"]
    assert host(node="server2.example.com") == "h4"
    assert host(node="elsewhere", gpu=0) == "elsewhere"


def test_a_pod_with_part_of_a_node_finds_its_gpu_by_its_device_file(tmp_path, monkeypatch):
    monkeypatch.setattr(nics, "DEVICES", tmp_path)
    for name in ("nvidia1", "nvidiactl", "nvidia-uvm"):
        (tmp_path / name).touch()
    place = nics.locate({"HOCKET_NODE": "server2", "LOCAL_RANK": "0"}, "", uses_nccl=False)
    assert host_of(Hello(**asdict(place)), RAILS) == "h5"


def test_the_webhooks_token_admits_ranks_on_the_jobs_own_nodes(tmp_path, monkeypatch, caplog):
    (tmp_path / "token").write_text(TOKEN)
    name, key = "k8s-ml.a-1", webhook_key(TOKEN)

    def rank(number, node):
        monkeypatch.setenv("HOCKET_NODE", node)
        token = gang_token(key, name)
        agent = Agent(job=name, rank=number, ranks=2, controller=daemon.address, token=token)
        wait_for(lambda: caplog.text or job().agents_connected > number, "the hello")
        return agent

    def job():
        return daemon.call("GetJob", GetJobRequest(job=name), TOKEN)

    with LocalDaemon(tmp_path, RAILS, token_file=tmp_path / "token", policy="ecmp") as daemon:
        servers = [{"name": "server1"}, {"name": "server3.example.com"}]
        daemon.call("SyncJobs", SyncJobsRequest(jobs=[{"id": name, "servers": servers}]), TOKEN)
        with rank(0, "server3.example.com"), rank(1, "server1"):
            wait_for(lambda: job().hosts == ["h6", "h2"], "the ranks' NICs")
        with rank(0, "server0"):
            wait_for(lambda: "is not a host of job" in caplog.text, "the refusal")

        daemon.call("SubmitJob", ring_request("by-hand", "h0 h4"), TOKEN)
        with refused("PERMISSION_DENIED"):
            daemon.call("GetJob", GetJobRequest(job="by-hand"), gang_token(key, "by-hand"))
        with refused("UNAUTHENTICATED"):
            daemon.call("GetJob", GetJobRequest(job=name), key)

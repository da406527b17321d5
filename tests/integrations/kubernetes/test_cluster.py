"""The chart on a real control plane and a real kubelet, from the image that was built here.

The tests share one cluster. `make kubernetes` builds the image again after a change to the source.
"""

import importlib.util
import json
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from hocket.emulation.waiting import wait_for
from hocket.proto.v1.controller_pb2 import GetJobRequest, GetStateRequest, JobState
from support.commands import HOCKET
from support.daemons import refused
from support.installed_chart import NODES, TWO_RACKS, InstalledChart
from support.pods import GPUS, indexed_pod, jobset_labels, pytorch_pod

pytestmark = [pytest.mark.kubernetes, pytest.mark.slow, pytest.mark.alone]

ONE_RACK = TWO_RACKS | {"leaves": 2, "hosts_per_leaf": 4}
JOBS, PODS = "/apis/batch/v1/namespaces/ml/jobs", "/api/v1/namespaces/ml/pods"
HYPERNODES = "/apis/topology.volcano.sh/v1alpha1/hypernodes"
RECOVER_S = 4
WARNINGS = ["JobCutOff", "LinkDown"]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    with InstalledChart(tmp_path_factory.mktemp("k8s")) as cluster:
        yield cluster


@pytest.fixture
def cluster(installed):
    yield installed
    print(installed.logs())
    remove_workloads(installed)


@pytest.fixture(scope="module")
def upgraded(installed):
    """With other cabling, taints, and switches that report their ports."""
    installed.helm(
        fabric=json.dumps(ONE_RACK),
        controller={"settings": {"forwarding": "openflow", "insecure": True}},
        bridge={"taint": True, "maxOut": 1, "confirmAfter": "0s", "recoverAfter": f"{RECOVER_S}s"},
    )
    installed.await_rollout()


def remove_workloads(cluster):
    cluster.call("DELETE", JOBS, {"propagationPolicy": "Background"})

    def are_gone():
        """The Job controller may replace a pod before it hears that its Job is gone."""
        deleted = cluster.call("DELETE", PODS, {"gracePeriodSeconds": 0})["items"]
        return not deleted and not cluster.state().jobs

    wait_for(are_gone, "the jobs to end")


def indexed_job(name, nodes, pods=2, container=None, spec=None, **fields):
    trainer = {"name": "trainer", "image": "localhost/trainer:test", "resources": GPUS}
    wanted = {"key": "kubernetes.io/hostname", "operator": "In", "values": nodes}
    terms = {"nodeSelectorTerms": [{"matchExpressions": [wanted]}]}
    template = {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 0,
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}},
        "containers": [trainer | (container or {})],
    }
    sizes = {"completionMode": "Indexed", "completions": pods, "parallelism": pods, **fields}
    return {
        "metadata": {"name": name},
        "spec": sizes | {"template": {"spec": template | (spec or {})}},
    }


def start_job(cluster, name, nodes, pods=2, gpus=2):
    container = {"resources": {"limits": {"nvidia.com/gpu": str(gpus)}}}
    return cluster.call("POST", JOBS, indexed_job(name, nodes, pods, container))


def await_placed(cluster, name, pods):
    def placed():
        found = [pod for pod in cluster.pods("ml", f"job-name={name}") if "nodeName" in pod["spec"]]
        return len(found) == pods and found

    return wait_for(placed, f"the pods of {name}", 60)


def finish(cluster, *pods):
    for pod in pods:
        done = {"status": {"phase": "Succeeded"}}
        cluster.call("PATCH", f"{PODS}/{pod['metadata']['name']}/status", done)


def nodes(cluster):
    return {each["metadata"]["name"]: each for each in cluster.get("/api/v1/nodes")["items"]}


def labels(cluster, key):
    return [node["metadata"]["labels"].get(key) for node in nodes(cluster).values()]


def tainted(cluster):
    return [name for name, node in nodes(cluster).items() if node["spec"].get("taints")]


def conditions(cluster):
    return {
        name: (each["status"], each["reason"])
        for name, node in nodes(cluster).items()
        for each in node["status"]["conditions"]
        if each["type"] == "FabricFault"
    }


def events(cluster, regarding):
    """Hocket's reasons on one object, as `kubectl describe` finds them."""
    found = cluster.get("/api/v1/namespaces/ml/events")["items"]
    own = [each for each in found if each.get("reportingComponent") == "hocket"]
    uid = regarding["metadata"]["uid"]
    return sorted(each["reason"] for each in own if each["involvedObject"]["uid"] == uid)


def hypernodes(cluster):
    return {
        each["metadata"]["name"]: [
            m["selector"]["exactMatch"]["name"] for m in each["spec"]["members"]
        ]
        for each in cluster.get(HYPERNODES)["items"]
    }


def variables(pod):
    return {each["name"]: each.get("value") for each in pod["spec"]["containers"][0].get("env", ())}


def await_webhook(cluster):
    """The API server learns of a webhook's pods a moment after they are ready."""

    def is_called():
        pod = indexed_pod("trial", 0) | {"apiVersion": "v1", "kind": "Pod"}
        command = "kubectl create --dry-run=server -o json -f -"
        return "HOCKET_JOB" in cluster.run(*command.split(), input=json.dumps(pod))

    wait_for(is_called, "the webhook")


@contextmanager
def frozen(cluster, *commands):
    processes = [cluster.find_process(f"bin/hocket {command}") for command in commands]
    for process in processes:
        process.suspend()
    try:
        yield
    finally:
        for process in processes:
            process.resume()


def test_the_chart_starts_in_observe_with_tokens_and_labels_the_nodes(cluster):
    assert cluster.state().forwarding == "observe"
    with refused("UNAUTHENTICATED"):
        cluster.ask("GetState", GetStateRequest(), token="not-the-token")
    status = "kubectl -n hocket exec deploy/hocket-bridge -- hocket status --json"
    assert json.loads(cluster.run(*status.split()))["forwarding"] == "observe"

    wait_for(lambda: len(hypernodes(cluster)) == 3, "the HyperNodes")
    assert labels(cluster, "hocket/leaf") == ["l0", "l0", "l2", "l2"]
    assert labels(cluster, "hocket/spine") == labels(cluster, "hocket/core") == ["s0"] * 4
    assert hypernodes(cluster) == {
        "hocket-tier1-l0": list(NODES[:2]),
        "hocket-tier1-l2": list(NODES[2:]),
        "hocket-tier2-s0": ["hocket-tier1-l0", "hocket-tier1-l2"],
    }
    assert len(cluster.bridge_writes()) == len(NODES) + 3

    cluster.run("kubectl", "label", "--overwrite", "node", "server2", "hocket/leaf=other")
    wait_for(lambda: labels(cluster, "hocket/leaf")[2] == "l2", "the label to come back")


@pytest.mark.torch
def test_an_unmodified_job_is_learned_through_the_webhook_and_remembered(cluster, tmp_path):
    site = Path(importlib.util.find_spec("torch").origin).parents[1]
    for entry in site.iterdir():
        if not entry.name.startswith(("google", "grpc", "hocket")):
            (tmp_path / entry.name).symlink_to(f"/site/{entry.name}")
    folders = {"site": site, "libraries": tmp_path}
    environment = {"WORLD_SIZE": "2", "MASTER_ADDR": "ddp-0.ddp", "MASTER_PORT": "29500"}
    index = "metadata.annotations['batch.kubernetes.io/job-completion-index']"
    container = {
        "command": ["python3", "/train_ddp.py", "--steps=100000", "--width=256"],
        "env": [{"name": name, "value": value} for name, value in environment.items()]
        + [{"name": "RANK", "valueFrom": {"fieldRef": {"fieldPath": index}}}],
        "volumeMounts": [{"name": n, "mountPath": f"/{n}", "readOnly": True} for n in folders],
    }
    volumes = [{"name": name, "hostPath": {"path": str(path)}} for name, path in folders.items()]
    service = {
        "clusterIP": "None",
        "publishNotReadyAddresses": True,
        "selector": {"job-name": "ddp"},
    }
    cluster.call(
        "POST", "/api/v1/namespaces/ml/services", {"metadata": {"name": "ddp"}, "spec": service}
    )
    await_webhook(cluster)
    spec = {"subdomain": "ddp", "volumes": volumes}
    cluster.call("POST", JOBS, indexed_job("ddp", ["server0"], 2, container, spec, backoffLimit=0))

    def learned():
        job = cluster.job("ddp")
        return job and job.profile_source == JobState.PROFILE_SOURCE_LEARNED and job

    first = wait_for(learned, "the job to be learned", 60)
    assert (first.agents_connected, list(first.hosts)) == (2, ["h0", "h0"])
    profile = cluster.ask("GetJob", GetJobRequest(job=first.name)).profile
    sizes = [phase.collective.size_bytes for phase in profile.phases]
    assert sum(sizes) == 4 * (256 * 256 + 256 + 256 + 1)

    remove_workloads(cluster)
    start_job(cluster, "ddp", ["server1"], pods=1)
    second = wait_for(lambda: cluster.job("ddp"), "the second run")
    assert second.name != first.name
    assert second.profile_source == JobState.PROFILE_SOURCE_REMEMBERED


def test_a_pods_token_serves_its_own_job_while_that_runs(cluster):
    await_webhook(cluster)
    start_job(cluster, "mine", ["server1"], pods=1)
    start_job(cluster, "theirs", ["server2"], pods=1)
    token = variables(await_placed(cluster, "mine", 1)[0])["HOCKET_TOKEN"]
    mine, theirs = (wait_for(lambda n=n: cluster.job(n), n).name for n in ("mine", "theirs"))

    assert cluster.ask("GetJob", GetJobRequest(job=mine), token).hosts == ["h2", "h3"]
    with refused("PERMISSION_DENIED"):
        cluster.ask("GetJob", GetJobRequest(job=theirs), token)
    with refused("PERMISSION_DENIED"):
        cluster.ask("GetState", GetStateRequest(), token)
    remove_workloads(cluster)
    with refused("PERMISSION_DENIED"):
        cluster.ask("GetJob", GetJobRequest(job=mine), token)


def test_a_pod_with_the_agent_passes_a_quota_and_the_restricted_standard(cluster):
    await_webhook(cluster)
    rules = {"hocket/agent": "enabled", "pod-security.kubernetes.io/enforce": "restricted"}
    cluster.add_namespace("strict", rules)
    size, path = {"cpu": "2", "memory": "1Gi"}, "/api/v1/namespaces/strict"
    quota = {"hard": {f"limits.{name}": amount for name, amount in size.items()}}
    cluster.call("POST", f"{path}/resourcequotas", {"metadata": {"name": "q"}, "spec": quota})
    wait_for(lambda: cluster.get(f"{path}/resourcequotas/q")["status"], "the quota")
    pod = indexed_pod("strict", 0, namespace="strict")
    pod["spec"]["schedulerName"] = "none"
    pod["spec"]["containers"][0] |= {
        "resources": {"limits": size | GPUS["limits"]},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "runAsNonRoot": True,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    made = cluster.call("POST", f"{path}/pods", pod)
    assert [each["name"] for each in made["spec"]["initContainers"]] == ["hocket-agent"]
    assert made["status"]["qosClass"] == "Guaranteed"


def test_the_bridge_may_do_no_more_than_it_needs(cluster):
    def is_allowed(verb, resource):
        attributes = {"verb": verb, "resource": resource}
        spec = {
            "user": "system:serviceaccount:hocket:hocket-bridge",
            "resourceAttributes": attributes,
        }
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return cluster.call("POST", path, {"spec": spec})["status"]["allowed"]

    assert is_allowed("patch", "nodes")
    denied = [("get", "secrets"), ("create", "pods"), ("patch", "pods"), ("delete", "nodes")]
    assert not any(is_allowed(*each) for each in denied)


def start_trainjob(cluster, name, on):
    """Make what the operators would: a TrainJob, its JobSet, and a Job for each node."""

    def create(version, kind, owner=None):
        body = {"apiVersion": version, "kind": kind, "metadata": {"name": name}}
        body["metadata"]["ownerReferences"] = [reference_to(owner)] if owner else []
        return cluster.call("POST", f"/apis/{version}/namespaces/ml/{kind.lower()}s", body)

    trainjob = create("trainer.kubeflow.org/v1alpha1", "TrainJob")
    jobset = create("jobset.x-k8s.io/v1alpha2", "JobSet", trainjob)
    for index, node in enumerate(on):
        job = indexed_job(f"{name}-node-{index}", [node], pods=1)
        own = jobset_labels(name, jobset["metadata"]["uid"], index)
        job["spec"]["template"]["metadata"] = {"labels": own}
        cluster.call("POST", JOBS, job)
    return trainjob


def reference_to(owner):
    metadata = owner["metadata"]
    return {k: owner[k] for k in ("apiVersion", "kind")} | {k: metadata[k] for k in ("name", "uid")}


def await_hosts(cluster, name, hosts):
    wait_for(lambda: (job := cluster.job(name)) and job.hosts == hosts, f"{name} on {hosts}")


def test_each_kind_of_gang_becomes_one_job_in_rank_order(cluster):
    start_trainjob(cluster, "llama", on=[NODES[3], NODES[1]])
    owner = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "metadata": {"name": "bert"}}
    uid = cluster.call("POST", "/apis/kubeflow.org/v1/namespaces/ml/pytorchjobs", owner)[
        "metadata"
    ]["uid"]
    pods = [
        cluster.call("POST", PODS, pytorch_pod("bert", role, 0, node, uid))
        for role, node in (("worker", "server1"), ("master", "server2"))
    ]
    await_hosts(cluster, "llama", ["h6", "h7", "h2", "h3"])
    await_hosts(cluster, "bert", ["h4", "h5", "h2", "h3"])

    finish(cluster, *pods)
    wait_for(lambda: not cluster.job("bert"), "the job to end with its pods")
    assert cluster.job("llama")


@pytest.mark.usefixtures("upgraded")
def test_labels_follow_the_fabric(cluster):
    wanted = {"hocket-tier1-l0": list(NODES), "hocket-tier2-s0": ["hocket-tier1-l0"]}
    wait_for(lambda: hypernodes(cluster) == wanted, "the HyperNodes to change")
    assert labels(cluster, "hocket/leaf") == ["l0"] * 4


@pytest.mark.usefixtures("upgraded")
def test_a_bad_nic_becomes_a_condition_an_event_and_a_taint_and_all_clear(cluster):
    harmed = start_trainjob(cluster, "gpt", on=["server1"])
    spared = start_job(cluster, "spared", [NODES[3]], pods=1)
    await_hosts(cluster, "gpt", ["h2", "h3"])
    await_hosts(cluster, "spared", ["h6", "h7"])
    cluster.run("kubectl", "taint", "node", "server1", "example.com/theirs=1:PreferNoSchedule")
    with cluster.switches() as plug:
        plug("h2", is_up=False)
        wait_for(lambda: events(cluster, harmed) == WARNINGS, "the Events")
        wait_for(lambda: conditions(cluster).get("server1") == ("True", "LinkDown"), "a condition")
        ours = {"key": "hocket/fabric-fault", "value": "link_down", "effect": "NoSchedule"}
        wait_for(lambda: nodes(cluster)["server1"]["spec"]["taints"][1:] == [ours], "the taint")

        start_job(cluster, "late", ["server1"], pods=1, gpus=1)

        def why_pending():
            found = (pod["status"].get("conditions") for pod in cluster.pods("ml", "job-name=late"))
            return next((each[0].get("message") for each in found if each), None)

        assert "untolerated taint" in wait_for(why_pending, "the scheduler's verdict")

        plug("h4", is_up=False)
        wait_for(lambda: "server2" in conditions(cluster), "the second condition")
        assert tainted(cluster) == ["server1"]
        plug("h4", is_up=True)
        wait_for(lambda: conditions(cluster)["server2"][0] == "False", "the second to clear", 90)

        plug("h2", is_up=True)
        await_placed(cluster, "late", 1)
        wait_for(lambda: conditions(cluster)["server1"] == ("False", "Recovered"), "recovery")
        assert events(cluster, harmed) == ["IncidentEnded"] * 2 + WARNINGS
        assert events(cluster, spared) == []
    cluster.run("kubectl", "taint", "node", "server1", "example.com/theirs-")
    assert tainted(cluster) == []


@pytest.mark.usefixtures("upgraded")
def test_restarts_a_freeze_and_an_expired_watch_lose_nothing_and_block_no_pod(cluster):
    await_webhook(cluster)
    kept = start_job(cluster, "kept", [NODES[3]], pods=1)
    start_job(cluster, "short", ["server1"], pods=1, gpus=1)
    await_hosts(cluster, "kept", ["h6", "h7"])
    await_hosts(cluster, "short", ["h2", "h3"])
    with cluster.switches(unplugged=["h6"]):
        wait_for(lambda: events(cluster, kept) == WARNINGS, "the Events")
        wait_for(lambda: tainted(cluster) and NODES[3] in conditions(cluster), "the node's marks")
        writes = cluster.bridge_writes()

        with frozen(cluster, "serve"):
            start_job(cluster, "frozen", ["server1"], pods=1, gpus=1)
            assert "HOCKET_TOKEN" in variables(await_placed(cluster, "frozen", 1)[0])
            with frozen(cluster, "kubernetes webhook"):
                start_job(cluster, "bare", ["server2"], pods=1, gpus=1)
                assert "HOCKET_TOKEN" not in variables(await_placed(cluster, "bare", 1)[0])
            wait_for(
                lambda: "DEADLINE_EXCEEDED" in cluster.log_of("bridge"), "the bridge to notice"
            )
        await_hosts(cluster, "frozen", ["h2", "h3"])
        await_hosts(cluster, "bare", ["h4", "h5"])

        with frozen(cluster, "kubernetes bridge"):
            cluster.add_namespace("unwatched")
            cluster.restart_api_server()
            finish(cluster, *cluster.pods("ml", "job-name=short"))
        wait_for(lambda: not cluster.job("short"), "the missed end", 60)
        assert "the watch of /api/v1/pods has expired" in cluster.log_of("bridge")

        for command in ("kubernetes bridge", "serve"):
            cluster.find_process(f"bin/hocket {command}").kill()
    wait_for(cluster.state, "the controller to restart", 60)
    with cluster.switches(unplugged=["h6"]):
        assert cluster.job("kept").hosts == ["h6", "h7"]
        start_job(cluster, "after", ["server2"], pods=1, gpus=1)
        await_hosts(cluster, "after", ["h4", "h5"])
        time.sleep(RECOVER_S + 1)
        assert cluster.bridge_writes() == writes
        assert (tainted(cluster), events(cluster, kept)) == ([NODES[3]], WARNINGS)


def test_cleaning_leaves_no_mark_of_hockets(cluster):
    wait_for(lambda: hypernodes(cluster), "the bridge's writes")
    with frozen(cluster, "kubernetes bridge"):
        cluster.run(*HOCKET, "kubernetes", "clean")
        for node in nodes(cluster).values():
            assert "hocket/" not in json.dumps(node | {"status": {}})
        assert not conditions(cluster)
        assert not hypernodes(cluster)

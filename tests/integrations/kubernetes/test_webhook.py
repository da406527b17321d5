"""What the webhook does to pods, and the chart that runs it."""

import json
import subprocess
from base64 import b64decode

import pytest
import yaml
from aiohttp.test_utils import TestClient, TestServer

from hocket.cli.kubernetes import bridge
from hocket.formats.errors import InputError
from hocket.integrations.kubernetes.injection import Injection
from hocket.integrations.kubernetes.webhook import application, path_of
from hocket.proto.echoes import node_token
from hocket.proto.gangs import webhook_key
from support.kubernetes import CHART, PROGRAMS
from support.pods import indexed_pod, pod_of

INJECTION = Injection("hocket:1", "controller:6650", "PEM", key="k" * 64)
PATH = path_of(INJECTION.key)


def patched(pod):
    for change in INJECTION.patch_for(pod):
        *steps, last = change["path"].split("/")[1:]
        owner = pod
        for step in steps:
            owner = owner[int(step) if step.isdecimal() else step]
        if last == "-":
            owner.append(change["value"])
        else:
            owner[last] = change["value"]
    return pod


def test_only_containers_with_gpus_get_the_agent_and_they_keep_what_they_had():
    pod, own = indexed_pod("a", 0), {"name": "PYTHONPATH", "value": "/mine"}
    pod["spec"]["containers"][0] |= {"env": [own], "command": ["torchrun"]}
    pod["spec"]["containers"].insert(0, {"name": "logs"})
    pod["spec"]["securityContext"] = {"runAsUser": 0}
    logs, trainer = patched(pod)["spec"]["containers"]
    assert logs == {"name": "logs"}
    assert (trainer["image"], trainer["command"]) == ("localhost/trainer:test", ["torchrun"])
    assert trainer["env"][0] == own
    assert all(each["name"].startswith("HOCKET_") for each in trainer["env"][1:])
    (copier,) = pod["spec"]["initContainers"]
    assert copier["resources"] == {"limits": {}}
    assert copier["securityContext"]["runAsUser"] > 0
    assert INJECTION.patch_for(pod) == []


@pytest.mark.parametrize(
    "container",
    [
        {"env": [{"name": "HOCKET_TOKEN", "value": "mine"}]},
        {"volumeMounts": [{"name": "mine", "mountPath": "/etc/ld.so.preload"}]},
    ],
)
def test_a_container_that_has_its_own_arrangements_is_left_alone(container):
    pod = indexed_pod("a", 0)
    pod["spec"]["containers"][0] |= container
    assert INJECTION.patch_for(pod) == []


async def test_the_webhook_refuses_no_pod_and_answers_only_at_its_path():
    async def review(pod, path=PATH):
        reply = await client.post(
            path, json={"request": {"uid": "u", "namespace": "ml", "object": pod}}
        )
        return (await reply.json())["response"] if reply.ok else reply.status

    pod = indexed_pod("a", 0)
    del pod["metadata"]["namespace"]
    async with TestClient(TestServer(application(INJECTION))) as client:
        assert b"k8s-ml.a-" in b64decode((await review(pod))["patch"])
        assert await review(pod, "/mutate") == 404
        opted_out = indexed_pod("a", 0, labels={"hocket/agent": "disabled"})
        for other in (
            opted_out,
            pod_of("ReplicaSet", "apps/v1", "a", "1"),
            pod | {"spec": {}},
            None,
        ):
            assert await review(other) == {"uid": "u", "allowed": True}
        assert (await client.post(PATH, data="[")).status == 400


def test_the_bridge_names_a_bad_flag():
    with pytest.raises(InputError, match="--labels: 'a/b/c' is not a label's key"):
        bridge(labels="a/b/c")


def helm(*arguments):
    return subprocess.run([PROGRAMS / "helm", *arguments], capture_output=True, text=True)


def rendered(*settings):
    result = helm("template", "hocket", CHART, *(f"--set={each}" for each in settings))
    assert result.returncode == 0, result.stderr
    found = filter(None, yaml.safe_load_all(result.stdout))
    return {(each["kind"], each["metadata"]["name"]): each for each in found}


OWN_TLS = "tls.ca=PEM,tls.controllerSecret=a,tls.webhookSecret=b"


@pytest.mark.helm
def test_the_default_chart_only_observes_and_holds_no_privilege():
    objects = rendered()
    settings = yaml.safe_load(objects["ConfigMap", "hocket-controller"]["data"]["settings"])
    assert settings["forwarding"] == "observe"
    assert "insecure" not in settings
    assert not any(kind == "MutatingWebhookConfiguration" for kind, _ in objects)
    pods = {
        name: each["spec"]["template"]["spec"]
        for (_, name), each in objects.items()
        if "template" in each.get("spec", ())
    }
    assert pods.keys() == {"hocket-controller", "hocket-bridge", "hocket-node"}
    assert "--taint" not in pods["hocket-bridge"]["containers"][0]["args"]
    assert "hocket-operator" not in json.dumps(pods["hocket-node"])
    for name, pod in pods.items():
        assert pod["securityContext"]["runAsNonRoot"]
        assert pod["containers"][0]["securityContext"]["capabilities"] == {"drop": ["ALL"]}
        assert pod["automountServiceAccountToken"] == (name == "hocket-bridge")
        assert "hostPath" not in json.dumps(pod)


@pytest.mark.helm
@pytest.mark.parametrize("token", ["0123456789abcdef", "~%" * 32, "x" * 65])
def test_the_chart_derives_the_tokens_that_the_controller_does(token):
    objects = rendered(f"token={token}", "webhook.enabled=true", OWN_TLS)

    def secret(name, key):
        return b64decode(objects["Secret", name]["data"][key]).decode()

    assert secret("hocket-node", "token") == node_token(token)
    assert secret("hocket-webhook", "key") == webhook_key(token)
    for hook in objects["MutatingWebhookConfiguration", "hocket-agent"]["webhooks"]:
        assert hook["clientConfig"]["service"]["path"] == path_of(webhook_key(token))
    assert "hocket-operator" not in json.dumps(objects["Deployment", "hocket-webhook"])


@pytest.mark.helm
def test_the_chart_passes_its_linter_and_names_a_bad_value():
    everything = (
        "webhook.enabled=true,bridge.hyperNodes=true,controller.switchService.type=NodePort"
    )
    linted = helm("lint", "--strict", CHART, f"--set={everything},{OWN_TLS}")
    assert linted.returncode == 0, linted.stdout
    for setting, named in (("bridge.taints=true", "taints"), ("tls.ca=PEM", "controllerSecret")):
        assert named in helm("template", CHART, f"--set={setting}").stderr

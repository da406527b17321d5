"""The changes to a pod that put its training under the agent.

An init container copies the agent into a volume, and /etc/ld.so.preload has each Python load it. No
image, command or variable of the pod's own is changed.
"""

from dataclasses import dataclass, field
from typing import Any

from hocket.integrations.kubernetes import keys
from hocket.integrations.kubernetes.api import Object
from hocket.integrations.kubernetes.gangs import gpu_containers, pod_from
from hocket.proto.gangs import gang_token

_NAME = "hocket-agent"
_FOLDER = "/opt/hocket-agent"
_MOUNTS = [
    {"name": _NAME, "mountPath": _FOLDER, "readOnly": True},
    {
        "name": _NAME,
        "mountPath": "/etc/ld.so.preload",
        "subPath": "ld.so.preload",
        "readOnly": True,
    },
]
_SET_BY_HAND = {"HOCKET_CONTROLLER", "HOCKET_JOB", "HOCKET_TOKEN"}
_USER = 65532


@dataclass(frozen=True)
class Injection:
    """`controller` is its address as pods reach it, and `key` makes the jobs' tokens."""

    image: str
    controller: str
    ca_certificates: str
    key: str = field(repr=False)

    def patch_for(self, pod: Object) -> list[Object]:
        """A JSON patch. It is empty for a pod that is no gang's, or has the agent already."""
        spec, member = pod["spec"], pod_from(pod)
        named = (*spec.get("volumes", ()), *spec.get("initContainers", ()), *spec["containers"])
        is_refused = pod["metadata"].get("labels", {}).get(keys.AGENT) == "disabled"
        if not member or is_refused or any(each["name"] == _NAME for each in named):
            return []
        if not (chosen := list(filter(_is_free, gpu_containers(spec) or spec["containers"]))):
            return []
        variables = [
            {"name": "HOCKET_CONTROLLER", "value": self.controller},
            {"name": "HOCKET_CA_FILE", "value": f"{_FOLDER}/ca.pem"},
            {"name": "HOCKET_JOB", "value": member.workload.job},
            {"name": "HOCKET_TOKEN", "value": gang_token(self.key, member.workload.job)},
            {"name": "HOCKET_NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
        ]
        patch = _added(spec, "/spec", "volumes", [{"name": _NAME, "emptyDir": {}}])
        patch += _added(spec, "/spec", "initContainers", [self._copier(spec, chosen[0])])
        for index, container in enumerate(spec["containers"]):
            if container in chosen:
                path = f"/spec/containers/{index}"
                patch += _added(container, path, "env", variables)
                patch += _added(container, path, "volumeMounts", _MOUNTS)
        return patch

    def _copier(self, spec: Object, trainer: Object) -> Object:
        """It passes whatever quota, limit range and security standard the pod passes.

        With the trainer's own CPUs and memory, it changes neither the pod's size nor its QoS class.
        """
        resources = {
            side: {name: amounts[name] for name in amounts.keys() & {"cpu", "memory"}}
            for side, amounts in trainer.get("resources", {}).items()
            if side in ("requests", "limits")
        }
        security = {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
            "runAsNonRoot": True,
            "runAsUser": spec.get("securityContext", {}).get("runAsUser") or _USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        }
        script = f'cp -R {_FOLDER}/* /agent && printf %s "$CA" > /agent/ca.pem'
        return {
            "name": _NAME,
            "image": self.image,
            "imagePullPolicy": "IfNotPresent",
            "command": ["sh", "-c", script],
            "env": [{"name": "CA", "value": self.ca_certificates}],
            "volumeMounts": [{"name": _NAME, "mountPath": "/agent"}],
            "resources": resources,
            "securityContext": security,
        }


def _is_free(container: Object) -> bool:
    """Whether nobody has set it up for Hocket by hand, or mounted a file where ours would go."""
    taken = {mount["mountPath"] for mount in container.get("volumeMounts", ())}
    variables = {each["name"] for each in container.get("env", ())}
    is_in_the_way = taken & {"/etc", "/opt", *(mount["mountPath"] for mount in _MOUNTS)}
    return not (is_in_the_way or variables & _SET_BY_HAND)


def _added(owner: Object, path: str, key: str, items: list[Any]) -> list[Object]:
    if not owner.get(key):
        return [{"op": "add", "path": f"{path}/{key}", "value": items}]
    return [{"op": "add", "path": f"{path}/{key}/-", "value": item} for item in items]

"""Which pods make one job. All of it is read from the pods, so no operator's CRD is needed."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from hocket.integrations.kubernetes import keys
from hocket.integrations.kubernetes.api import Object
from hocket.proto.gangs import GANG_PREFIX

_INDEX = "batch.kubernetes.io/job-completion-index"
_JOBSET = "jobset.sigs.k8s.io/"
_KUBEFLOW = "training.kubeflow.org/"
_LONGEST_NAME = 100
_GPU = re.compile(r".+/(gpu|gpu\..+|mig-.+)")
# A CronJob names each Job after the minute for which it was due.
_MINUTE = re.compile(r"-[0-9]{8}$")


@dataclass(frozen=True)
class Workload:
    """The object whose pods are one job. That of a TrainJob is its JobSet."""

    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str

    @cached_property
    def job(self) -> str:
        """Its name in the controller. No namespace has a dot, so none can take another's names."""
        run = keys.digest(self.kind, self.name, self.uid)[:8]
        return f"{GANG_PREFIX}{self.namespace}.{self.name[:_LONGEST_NAME]}-{run}"


@dataclass(frozen=True)
class Pod:
    """`slot` sorts in rank order, and a pod that replaces another has the same one."""

    workload: Workload
    series: str
    slot: tuple[str, int, int]
    node: str
    created: str
    is_live: bool
    finished: str
    """When its last container ended. It is empty while it lives, or where that is not known."""


@dataclass(frozen=True)
class Gang:
    workload: Workload
    series: str
    nodes: tuple[str, ...]
    """In rank order."""


def pod_from(pod: Object) -> Pod | None:
    """None unless it is part of a gang, and either asks for GPUs or is labelled for the agent."""
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status", {})
    labels, annotations = metadata.get("labels", {}), metadata.get("annotations", {})
    place = _place_in_workload(metadata)
    if not place or not (labels.get(keys.AGENT) == "enabled" or gpu_containers(spec)):
        return None
    workload, slot = place
    series = keys.label_value(annotations.get(keys.SERIES) or _MINUTE.sub("", workload.name))
    is_live = status.get("phase") not in ("Succeeded", "Failed")
    states = (each.get("state", {}) for each in status.get("containerStatuses", ()))
    ends = (state.get("terminated", {}).get("finishedAt") or "" for state in states)
    return Pod(
        workload,
        f"{GANG_PREFIX}{workload.namespace}.{series}",
        slot,
        spec.get("nodeName", ""),
        metadata.get("creationTimestamp") or "",
        is_live,
        "" if is_live else max(ends, default=""),
    )


def gpu_containers(spec: Object) -> list[Object]:
    """Those that ask for GPUs. A claim's devices cannot be seen from the pod, so any counts."""

    def asks(resources: Object) -> bool:
        limits = resources.get("limits", {}).items()
        return "claims" in resources or any(_GPU.fullmatch(k) and v != "0" for k, v in limits)

    return [each for each in spec["containers"] if asks(each.get("resources", {}))]


def _place_in_workload(metadata: Object) -> tuple[Workload, tuple[str, int, int]] | None:
    owners = (each for each in metadata.get("ownerReferences", ()) if each.get("controller"))
    if (owner := next(owners, None)) is None:
        return None
    labels, namespace = metadata.get("labels", {}), metadata["namespace"]
    index = metadata.get("annotations", {}).get(_INDEX)
    own = Workload(owner["apiVersion"], owner["kind"], namespace, owner["name"], owner["uid"])
    if own.kind == "PyTorchJob":  # "master" sorts before "worker".
        role = labels.get(f"{_KUBEFLOW}replica-type", "").lower()
        return own, (role, 0, _number(labels.get(f"{_KUBEFLOW}replica-index")))
    if (own.api_version, own.kind) != ("batch/v1", "Job"):
        return None
    if name := labels.get(f"{_JOBSET}jobset-name"):
        uid = labels.get(f"{_JOBSET}jobset-uid", "")
        jobset = Workload("jobset.x-k8s.io/v1alpha2", "JobSet", namespace, name, uid)
        role, position = "", labels.get(f"{_JOBSET}job-global-index")
        if position is None:  # Older releases number the Jobs of each template from 0.
            role = labels.get(f"{_JOBSET}replicatedjob-name", "")
            position = labels.get(f"{_JOBSET}job-index")
        return jobset, (role, _number(position), _number(index))
    return None if index is None else (own, ("", 0, _number(index)))


def _number(text: str | None) -> int:
    return int(text) if text and re.fullmatch("[0-9]{1,9}", text) else 0


def gangs_of(pods: Iterable[Pod]) -> list[Gang]:
    """The workloads that have a live pod on a node.

    A pod that has ended still counts until a newer one starts. Otherwise a job would be registered
    anew as each pod ended, and the evidence of how it ended would be lost.
    """
    by_workload: defaultdict[Workload, list[Pod]] = defaultdict(list)
    for pod in pods:
        if pod.node:
            by_workload[pod.workload].append(pod)
    gangs = []
    for workload, own in by_workload.items():
        if not (live := [pod for pod in own if pod.is_live]):
            continue
        latest = max(pod.created for pod in live)
        ended = [pod for pod in own if pod.finished >= latest]
        slots = {pod.slot for pod in live}
        members = live + [pod for pod in ended if pod.slot not in slots]
        members.sort(key=lambda pod: (pod.slot, pod.node))
        nodes = tuple(dict.fromkeys(pod.node for pod in members))
        gangs.append(Gang(workload, members[0].series, nodes))
    return gangs

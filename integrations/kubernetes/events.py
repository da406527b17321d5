"""Events on the jobs that an incident harms: a warning when it begins, and a note when it ends.

What has been told is read from the Events themselves. So a restart repeats nothing, and a warning
that the API server has expired is given again while its incident lasts.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from hocket.integrations.kubernetes import keys
from hocket.integrations.kubernetes.api import Object
from hocket.integrations.kubernetes.gangs import Pod, Workload
from hocket.integrations.kubernetes.mirror import Write
from hocket.integrations.scheduler import View
from hocket.proto.v1.controller_pb2 import Incident

PATH = "/apis/events.k8s.io/v1/events"
_JOB = "hocket/job"
_MOST_NOTE_BYTES = 1024


@dataclass(frozen=True)
class Notice:
    """An Event of Hocket's."""

    version: int
    job: str
    incident: str
    is_warning: bool
    regarding: Object


def notice_from(event: Object) -> Notice | None:
    metadata, regarding = event["metadata"], event.get("regarding", {})
    annotations = metadata.get("annotations", {})
    is_whole = {_JOB, keys.INCIDENT} <= annotations.keys() and "name" in regarding
    if not is_whole or regarding.get("namespace") != metadata["namespace"]:
        return None
    version, is_warning = int(metadata["resourceVersion"]), event.get("type") == "Warning"
    return Notice(version, annotations[_JOB], annotations[keys.INCIDENT], is_warning, regarding)


def event_writes(
    pods: Iterable[Pod],
    view: View,
    notices: Iterable[Notice],
    reference_to: Callable[[Workload], Object],
    now: datetime,
) -> Iterator[Write]:
    latest = {(each.job, each.incident): each for each in sorted(notices, key=lambda n: n.version)}
    warned = {key: notice for key, notice in latest.items() if notice.is_warning}
    harm = harm_in(view)
    # Pods that have ended count too, since a crash ends them before it is heard of.
    workloads = {pod.workload.job: pod.workload for pod in pods} if harm else {}
    for (job, _), incident in harm.items():
        if job in workloads and (job, incident.id) not in warned:
            told = "Warning", keys.reason_of(incident.kind), incident.summary
            yield _event(job, incident.id, reference_to(workloads[job]), told, now)
    if not view.health.has_watched:
        return  # A controller that has just started has yet to find its incidents again.
    lasting = {incident.id for incident in view.state.incidents}
    for notice in warned.values():
        if notice.incident not in lasting:
            told = "Normal", "IncidentEnded", f"{notice.incident} has ended"
            yield _event(notice.job, notice.incident, notice.regarding, told, now)


def harm_in(view: View) -> dict[tuple[str, str], Incident]:
    """By job and incident. A job with no profile has no routes, but its own NIC still harms it."""
    harm = {(job, each.id): each for each in view.state.incidents for job in each.jobs}
    at_fault = {nic: each for each in view.health.faults.values() for nic in each.hosts}
    for job in view.state.jobs if at_fault else ():
        for nic in at_fault.keys() & job.hosts:
            harm[job.name, at_fault[nic].id] = at_fault[nic]
    return harm


def _event(job: str, incident: str, regarding: Object, told: Sequence[str], now: datetime) -> Write:
    kind, reason, note = told
    body = {
        "metadata": {
            "generateName": f"{keys.object_name(regarding['name'])}-",
            "labels": {keys.INCIDENT: "true"},
            "annotations": {_JOB: job, keys.INCIDENT: incident},
        },
        "eventTime": now.isoformat(timespec="microseconds"),
        "type": kind,
        "reason": reason,
        "note": note.encode()[:_MOST_NOTE_BYTES].decode(errors="ignore"),
        "regarding": regarding,
        "action": "Diagnose",
        "reportingController": "hocket",
        "reportingInstance": "bridge",
    }
    path = f"/apis/events.k8s.io/v1/namespaces/{regarding['namespace']}/events"
    return Write(f"Event of {job} for {incident}", "POST", path, body)

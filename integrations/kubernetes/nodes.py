"""What Hocket keeps on a node: topology labels, a condition and a taint."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from hocket.integrations.health import Cap, Removals, Verdict
from hocket.integrations.kubernetes import keys
from hocket.integrations.kubernetes.api import MERGE, STRATEGIC_MERGE, Object
from hocket.integrations.kubernetes.mirror import Write
from hocket.topology.fabric import Fabric
from hocket.topology.machine_names import server_named

PATH = "/api/v1/nodes"
_MOST_CHARACTERS = 1000


@dataclass(frozen=True)
class Node:
    name: str
    labels: Mapping[str, str]
    own_labels: frozenset[str]
    taints: Sequence[Object]
    condition: Object
    """Hocket's, which is empty if the node has never had a fault."""
    is_schedulable: bool
    version: str = field(compare=False)

    @property
    def is_tainted(self) -> bool:
        return any(taint["key"] == keys.TAINT for taint in self.taints)


def node_from(node: Object) -> Node:
    metadata, spec = node["metadata"], node.get("spec", {})
    conditions = {each["type"]: each for each in node.get("status", {}).get("conditions", ())}
    return Node(
        metadata["name"],
        metadata.get("labels", {}),
        frozenset(metadata.get("annotations", {}).get(keys.OWN_LABELS, "").split()),
        spec.get("taints", ()),
        conditions.get(keys.CONDITION, {}),
        conditions.get("Ready", {}).get("status") == "True" and not spec.get("unschedulable"),
        metadata["resourceVersion"],
    )


def by_server(nodes: Iterable[Node], fabric: Fabric) -> dict[str, Node]:
    """A node that is no server of the fabric's, or a second node of one, keeps its own name."""
    found: dict[str, Node] = {}
    for node in sorted(nodes, key=lambda node: node.name):
        server = server_named(fabric, node.name)
        found[server.name if server and server.name not in found else node.name] = node
    return found


def labels_for(domains: Sequence[str], label_keys: Sequence[str]) -> dict[str, str]:
    """Kueue passes over a node that lacks a level, so keys past the top tier repeat it."""
    values = [keys.label_value(name) for name in domains]
    return {key: values[min(tier, len(values) - 1)] for tier, key in enumerate(label_keys)}


def label_writes(node: Node, wanted: Mapping[str, str]) -> Iterator[Write]:
    if node.own_labels != wanted.keys() or not wanted.items() <= node.labels.items():
        metadata = {
            "labels": {**dict.fromkeys(node.own_labels), **wanted},
            "annotations": {keys.OWN_LABELS: " ".join(wanted) or None},
        }
        path = f"{PATH}/{node.name}"
        yield Write(f"labels of {node.name}", "PATCH", path, {"metadata": metadata}, MERGE)


def condition_writes(nodes: Mapping[str, Node], health: Verdict, now: datetime) -> Iterator[Write]:
    """A node gets the condition at its first fault. Its absence is no claim that all is well."""
    for server, node in nodes.items():
        was_at_fault = node.condition.get("status") == "True"
        if incident := health.faults.get(server):
            # A summary's figures change all the time, so only another incident is written.
            ending = f" [{incident.id}]"
            if was_at_fault and node.condition.get("message", "").endswith(ending):
                continue
            status, reason = "True", keys.reason_of(incident.kind)
            message = incident.summary[:_MOST_CHARACTERS] + ending
        elif was_at_fault and health.is_sound(server):
            status, reason, message = "False", "Recovered", "no incident names this server's links"
        else:
            continue
        condition = {"status": status, "reason": reason, "message": message}
        condition["lastHeartbeatTime"] = now.isoformat(timespec="seconds")
        if status != node.condition.get("status"):
            condition["lastTransitionTime"] = condition["lastHeartbeatTime"]
        yield condition_write(node, condition, f"node {node.name}: {message}")


def condition_write(node: Node, condition: Mapping[str, str], news: str = "") -> Write:
    body = {"status": {"conditions": [{"type": keys.CONDITION, **condition}]}}
    path = f"{PATH}/{node.name}/status"
    return Write(f"condition of {node.name}", "PATCH", path, body, STRATEGIC_MERGE, news)


def removals_of(nodes: Mapping[str, Node], health: Verdict, cap: Cap | None) -> Removals:
    """With no cap taints are off, and any that are left go."""
    tainted = {server for server, node in nodes.items() if node.is_tainted}
    if cap is None:
        return Removals(sorted(tainted), [], [])
    removals = health.removals(tainted, nodes, cap)
    # The room that a node leaves is used in the next round, once its taint is known to be gone.
    room = max(0, cap.of(health.servers) - len(tainted))
    return removals._replace(take_out=removals.take_out[:room])


def taint_write(node: Node, kind: str | None) -> Write:
    """A patch replaces all of a node's taints, so it is refused if the node has changed."""
    taints = [taint for taint in node.taints if taint["key"] != keys.TAINT]
    if kind:
        taints.append({"key": keys.TAINT, "value": kind, "effect": "NoSchedule"})
    body = {"metadata": {"resourceVersion": node.version}, "spec": {"taints": taints}}
    news = f"tainted {node.name} for {kind}" if kind else f"removed the taint of {node.name}"
    return Write(f"taint of {node.name}", "PATCH", f"{PATH}/{node.name}", body, MERGE, news)

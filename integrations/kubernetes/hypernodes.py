"""The fabric's domains as Volcano's HyperNodes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from hocket.integrations.kubernetes import keys
from hocket.integrations.kubernetes.api import MERGE, Object
from hocket.integrations.kubernetes.mirror import Write

_VERSION = "topology.volcano.sh/v1alpha1"
PATH = f"/apis/{_VERSION}/hypernodes"
SELECTOR = f"{keys.MANAGED_BY}=hocket"


class HyperNode(NamedTuple):
    name: str
    tier: int
    members: Sequence[Object]


def hypernode_from(each: Object) -> HyperNode:
    spec = each.get("spec", {})
    return HyperNode(each["metadata"]["name"], spec.get("tier", 0), spec.get("members", []))


def hypernodes_for(domains: Mapping[str, Sequence[str]]) -> list[HyperNode]:
    """`domains` has those of each node. The lowest tier comes first."""
    members: defaultdict[tuple[int, str], set[str]] = defaultdict(set)
    for member, own in domains.items():
        for tier, domain in enumerate(own, 1):
            members[tier, domain].add(member)
            member = _name(tier, domain)
    return [
        HyperNode(_name(tier, domain), tier, [_member(tier, name) for name in sorted(names)])
        for (tier, domain), names in sorted(members.items())
    ]


def _name(tier: int, domain: str) -> str:
    return keys.object_name(f"hocket-tier{tier}-{domain}")


def _member(tier: int, name: str) -> Object:
    return {"type": "HyperNode" if tier > 1 else "Node", "selector": {"exactMatch": {"name": name}}}


def hypernode_writes(wanted: Iterable[HyperNode], found: Iterable[HyperNode]) -> Iterator[Write]:
    left = {each.name: each for each in found}
    for each in wanted:
        subject, spec = f"HyperNode {each.name}", {"tier": each.tier, "members": each.members}
        if (old := left.pop(each.name, None)) is None:
            metadata = {"name": each.name, "labels": {keys.MANAGED_BY: "hocket"}}
            body = {"apiVersion": _VERSION, "kind": "HyperNode", "metadata": metadata, "spec": spec}
            yield Write(subject, "POST", PATH, body)
        elif old != each:
            yield Write(subject, "PATCH", f"{PATH}/{each.name}", {"spec": spec}, MERGE)
    for name in left:
        yield Write(f"HyperNode {name}", "DELETE", f"{PATH}/{name}")

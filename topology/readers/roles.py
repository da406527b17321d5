"""What the words in a lab's description say about a node or a link."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import get_args

from hocket.formats.documents import plain_key
from hocket.topology.fabric import NO_DPID, Role, Switch
from hocket.topology.readers.survey import Survey
from hocket.topology.server_entries import MAX_GPUS_PER_SERVER
from hocket.topology.wiring import MAX_PORTS, MAX_TIER, Endpoint

_MANAGEMENT = re.compile(r"(?<![a-z])(oob|mgmt|management)", re.IGNORECASE)
_MANAGEMENT_PORT = re.compile(r"(mgmt|management|oob|ma\d|bmc|ipmi|idrac|ilo).*", re.IGNORECASE)
_HOST = re.compile(r"(host|server|client|compute|worker|gpu|dgx|hgx|node)s?", re.IGNORECASE)
_SWITCH = re.compile(
    r"(leaf|leave|tor|edge|agg|aggregation|spine|super-?spine|core|exit|border|switch|sw|router|fanout)e?s?",
    re.IGNORECASE,
)
_UPPER = re.compile(r"(agg|aggregation|spine|super-?spine|core)s?", re.IGNORECASE)
_TIER_NAME = re.compile(r"(^|[a-z]\d*[-_.])(core|edge)[-_]?\d*[a-z]?$", re.IGNORECASE)
_STORAGE = re.compile(r"storage([-_ ]?(host|server|node))?s?|nas|nfs", re.IGNORECASE)
_FRONT_END = re.compile(r"(?<![a-z])(front([-_]?end)?|storage|in[-_]?band)(?![a-z])", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"fake|dummy|placeholder|stub|unused|pdu|ups|kvm|console", re.IGNORECASE)
_TEXT_KEYS = ("gpu", "gpu_nics", "nvlink_gpus", "nvlink_domain")
_NIC_ROLES: dict[str, Role] = {plain_key(role): role for role in get_args(Role)}


def is_host(role: str) -> bool | None:
    """None for a word that says neither."""
    if _HOST.fullmatch(role) or is_storage(role):
        return True
    return False if _SWITCH.fullmatch(role) else None


def role_in(text: str) -> str | None:
    """The word that says what a device is, in a role such as `GPU Server` or a name."""
    words = re.findall(r"[A-Za-z]+", text) + re.findall(r"[A-Z][a-z]+", text)
    # A leaf for GPUs is a leaf, but a PowerEdge or a machine with 64 cores is no switch.
    if not _TIER_NAME.search(text):
        words = [word for word in words if not re.fullmatch(r"cores?|edge", word, re.IGNORECASE)]
    for pattern in (_MANAGEMENT, _PLACEHOLDER, _UPPER, _SWITCH, _STORAGE, _HOST):
        if word := next(filter(pattern.fullmatch, words), None):
            return str(word).lower()
    return None


def is_upper(role: str) -> bool:
    """Whether the word is for a switch above the leaves."""
    return bool(_UPPER.fullmatch(role))


def is_storage(role: str) -> bool:
    return bool(_STORAGE.fullmatch(role))


def is_placeholder(role: str) -> bool:
    return bool(_PLACEHOLDER.fullmatch(role))


def is_management(words: str) -> bool:
    return bool(_MANAGEMENT.search(words))


def is_front_end(words: str) -> bool:
    """Whether a switch's name or role puts it on a network that training does not use."""
    return bool(_FRONT_END.search(words))


def cumulus_switches(survey: Survey) -> set[str]:
    """The nodes with a port named as a Cumulus switch's are."""
    ends = (end for each in survey.wires for end in ((each.a, each.a_port), (each.b, each.b_port)))
    return {node for node, port in ends if port.lower().startswith("swp")}


def placeholders(survey: Survey) -> set[str]:
    """Nodes marked as stand-ins, and those of an unknown role that lack the switches' ports."""
    cumulus = cumulus_switches(survey) if survey.format == "dot" else set()
    return {
        node
        for node, role in survey.roles.items()
        if role and node not in survey.hosts and is_host(role) is None
        if is_placeholder(role) or (cumulus and node not in cumulus and _has_nics(survey, node))
    }


def _has_nics(survey: Survey, node: str) -> bool:
    """Whether all of a node's ports are named as a Linux server's are."""
    ports = (w.a_port if w.a == node else w.b_port for w in survey.wires if node in w[:2])
    return all(re.fullmatch(r"(eth|en[ops])\d\w*", port) for port in ports)


def read_attributes(survey: Survey, node: str, own: Mapping[str, object]) -> None:
    """Take what a DOT node's attributes or a containerlab node's labels say of its hardware."""
    place = f"the node {node}"
    address, gateway, loopback = (
        survey.address_at(place, own.get(key)) for key in ("address", "gateway", "loopback")
    )
    listed = str(own.get("addresses") or "").replace(",", " ").split()
    others = tuple(filter(None, (survey.address_at(place, each) for each in listed)))
    if node not in survey.hosts:
        tier = survey.count_at(place, "hocket_tier", own.get("hocket_tier"), MAX_TIER)
        written = re.fullmatch(r"0x[0-9a-f]{1,16}", str(own.get("hocket_dpid")))
        dpid = int(written[0], 16) if written else NO_DPID
        survey.switches[node] = Switch(node, dpid, tier or None, loopback, others)
        return
    role = _NIC_ROLES.get(plain_key(own.get("network", "")))
    survey.said[node] = Endpoint(node, address, None, role, gateway, others)
    if survey.count_at(place, "ports_per_nic", own.get("ports_per_nic"), MAX_PORTS) == 2:
        survey.two_port.add(node)
    survey.describe(
        place,
        survey.hosts[node],
        gpus=survey.count_at(place, "gpus", own.get("gpus"), MAX_GPUS_PER_SERVER),
        interconnect_rate=survey.rate_at(place, own.get("interconnect_rate")),
        **{key: str(own[key]) for key in _TEXT_KEYS if own.get(key)},
    )


def rate_among(attributes: Mapping[str, object]) -> object:
    keys = ("speed", "rate", "bandwidth", "capacity")
    return next((attributes[key] for key in keys if attributes.get(key)), None)


def find_management(survey: Survey) -> None:
    """Mark the nodes and ports that are named so, and switches that serve only such ports."""
    peers: defaultdict[str, list[bool]] = defaultdict(list)
    ends = [
        end
        for each in survey.wires
        for end in ((each.a, each.a_port, each.b), (each.b, each.b_port, each.a))
    ]
    cumulus = cumulus_switches(survey)
    for node, port, peer in ends:
        if is_management(f"{node} {survey.roles.get(node, '')}"):
            survey.management.add(node)
        # On a Cumulus switch, eth0 is the management port.
        manages = _MANAGEMENT_PORT.fullmatch(port) or (port.lower() == "eth0" and node in cumulus)
        if manages:
            survey.management.add(f"{node}:{port}")
        if node not in survey.hosts and peer not in survey.hosts:
            peers[peer].append(bool(manages))
    survey.management |= {node for node, managed in peers.items() if all(managed)}

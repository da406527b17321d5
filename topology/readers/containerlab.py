"""A containerlab topology: nodes with kinds, and links between "node:interface" endpoints."""

import re
from pathlib import Path
from typing import Any

from hocket.formats.documents import keys_of
from hocket.formats.errors import FieldError, Location, suggest
from hocket.topology.readers.roles import (
    find_management,
    is_host,
    is_placeholder,
    is_storage,
    rate_among,
    read_attributes,
)
from hocket.topology.readers.survey import Survey, Wire

_HOST_KINDS = ("linux", "ext-container", "k8s-kind", "generic_vm")
_ROUTER_IMAGE = re.compile(r"frr|bird|sonic|cumulus|vyos|openvswitch|\bovs\b", re.IGNORECASE)
_OUTSIDE = ("host", "mgmt-net", "macvlan")


def survey_containerlab(path: Path, document: Any) -> Survey:
    survey = Survey(path, "containerlab")
    topology = _keys(_keys(document, ())["topology"], ("topology",))
    roles = survey.roles
    for name, node in _nodes(topology).items():
        labels = _keys(node.get("labels"), ("topology", "nodes", name, "labels"))
        roles[name] = str(labels.get("role") or node.get("group") or labels.get("graph_icon") or "")
        kind, image = str(node.get("kind", "")).lower(), str(node.get("image", ""))
        said = is_host(roles[name])
        # Labs group a storage network's switches with its hosts, so there the kind decides.
        if said is None or is_storage(roles[name]):
            said = kind in _HOST_KINDS and not _ROUTER_IMAGE.search(image)
        if said and not is_placeholder(roles[name]):
            survey.hosts[name] = name
        read_attributes(survey, name, labels)
    links = topology.get("links") or []
    if not isinstance(links, list):
        raise FieldError(("topology", "links"), "expected a list of links")
    outside = 0
    for index, entry in enumerate(links):
        location = ("topology", "links", index)
        link = _keys(entry, location)
        ends = _ends(link, location)
        for name, _, _ in ends:
            if name not in roles and name not in _OUTSIDE:
                raise FieldError(location, f"there is no node {name!r}{suggest(name, roles)}")
        if len(ends) < 2 or any(name not in roles for name, _, _ in ends):
            outside += 1
            continue
        (a, a_port, a_address), (b, b_port, b_address) = ends
        said_of_link = _keys(link.get("labels"), location) | _keys(link.get("vars"), location)
        place = f"topology.links[{index}]"
        rate_bps = survey.rate_at(place, rate_among(said_of_link))
        addresses = survey.address_at(place, a_address), survey.address_at(place, b_address)
        survey.wires.append(Wire(a, b, place, rate_bps, a_port, b_port, *addresses))
    if outside:
        survey.notes.append(f"Left out {outside} links that lead out of the lab.")
    find_management(survey)
    return survey


def _keys(value: Any, location: Location) -> dict[str, Any]:
    return keys_of(_named(value, location))


def _named(value: Any, location: Location) -> dict[str, Any]:
    if value is not None and not isinstance(value, dict):
        raise FieldError(location, f"expected keys and values; found {str(value)[:40]!r}")
    return {str(key): item for key, item in (value or {}).items()}


def _nodes(topology: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Each node's settings, over those of its group, its kind and the defaults."""

    def section(key: str) -> dict[str, dict[str, Any]]:
        entries = _named(topology.get(key), ("topology", key))
        return {name: _keys(own, ("topology", key, name)) for name, own in entries.items()}

    defaults = _keys(topology.get("defaults"), ("topology", "defaults"))
    kinds, groups, nodes = section("kinds"), section("groups"), {}
    for name, own in section("nodes").items():
        own = groups.get(str((defaults | own).get("group")), {}) | own
        nodes[name] = defaults | kinds.get(str((defaults | own).get("kind")), {}) | own
    return nodes


def _ends(link: dict[str, Any], location: Location) -> list[tuple[str, str, object]]:
    """Each end's node, port and address. In the extended form, only a veth has two ends."""
    endpoints = link.get("endpoints")
    if endpoints is None and link.get("endpoint"):
        return []
    if not isinstance(endpoints, list) or len(endpoints) != 2:
        raise FieldError(location, 'a link needs two `endpoints`: ["leaf1:e1-1", "spine1:e1-1"]')
    ends = []
    listed = link["ipv4"] if isinstance(link.get("ipv4"), list) else []
    for end, address in zip(endpoints, [*listed, None, None], strict=False):
        if isinstance(end, dict):
            keys = _keys(end, location)
            node, port = str(keys.get("node")), str(keys.get("interface") or "")
            address = keys.get("ipv4", address)
        else:
            node, _, port = str(end).partition(":")
        ends.append((node.strip(), port.strip(), address))
    return ends

"""Graphviz DOT, as Cumulus PTM and NVIDIA Air write it: "leaf1":"swp1" -- "spine1":"swp3"."""

import re
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import pydot
from pydot.dot_parser import GraphParser
from pyparsing import ParseBaseException

from hocket.topology.readers.roles import (
    cumulus_switches,
    find_management,
    is_host,
    is_storage,
    rate_among,
    read_attributes,
)
from hocket.topology.readers.survey import Survey, Wire

MAX_CHARACTERS = 3_000_000

_END = re.compile(r'("(?:[^"\\]|\\.)*"|[^:]*)(?::("(?:[^"\\]|\\.)*"|[^:]*))?.*', re.DOTALL)
Attributes = dict[str, str]


def survey_dot(path: Path, text: str) -> Survey:
    survey = Survey(path, "dot")
    nodes: dict[str, Attributes] = {}
    graph = _parse(survey, text)
    survey.has_port_names = graph.get_attributes().get("hocket_ports") != "numbered"
    for kind, names, attributes in _statements(graph, {}, {}):
        if kind == "node":
            nodes.setdefault(_node_and_port(names[0])[0], {}).update(attributes)
            continue
        (a, a_port), (b, b_port) = map(_end, names)
        place = f"the link {a} -- {b}"
        rate_bps = survey.rate_at(place, rate_among(attributes))
        a_port, b_port = attributes.get("tailport", a_port), attributes.get("headport", b_port)
        a_address, b_address = (
            survey.address_at(place, attributes.get(key)) for key in ("tailaddress", "headaddress")
        )
        survey.wires.append(Wire(a, b, place, rate_bps, a_port, b_port, a_address, b_address))
    survey.roles = {
        name: own.get("function") or own.get("role") or own.get("type", "")
        for name, own in nodes.items()
    }
    _find_hosts(survey)
    survey.hosts = {name: nodes.get(name, {}).get("server", name) for name in survey.hosts}
    for name, own in nodes.items():
        read_attributes(survey, name, own)
    find_management(survey)
    return survey


def _parse(survey: Survey, text: str) -> Any:
    if len(text) > MAX_CHARACTERS:
        raise survey.error("", f"larger than the limit of {MAX_CHARACTERS // 10**6} MB for DOT")
    try:
        # pydot's own entry point prints its errors, and takes a file that it only half read.
        graphs = GraphParser.parser.parse_string(text, parse_all=True)
    except ParseBaseException as error:
        hint = " (a name with a hyphen needs quotes)" if re.search(r"\w-\w", error.line) else ""
        cause = f"not valid DOT at {error.line[error.column - 1 :][:40]!r}{hint}"
        raise survey.error(f"line {error.lineno}", cause) from None
    except RecursionError:
        raise survey.error("", "subgraphs are nested too deeply") from None
    if len(graphs) > 1:
        raise survey.error("", f"holds {len(graphs)} graphs; a fabric is one")
    return graphs[0]


def _statements(
    graph: Any, node_defaults: Attributes, edge_defaults: Attributes
) -> Iterator[tuple[str, tuple[str, ...], Attributes]]:
    """Nodes and edges in the file's order, with the defaults that hold where they stand."""
    defaults = {"node": dict(node_defaults), "edge": dict(edge_defaults), "graph": {}}
    parts = (*graph.get_nodes(), *graph.get_edges(), *graph.get_subgraphs())
    for part in sorted(parts, key=lambda each: each.get_sequence()):
        own = {
            _unquoted(key).lower(): _unquoted(value or "")
            for key, value in part.get_attributes().items()
        }
        if isinstance(part, pydot.Edge):
            for pair in product(*map(_members, (part.get_source(), part.get_destination()))):
                yield "edge", pair, defaults["edge"] | own
        elif not isinstance(part, pydot.Node):
            yield from _statements(part, defaults["node"], defaults["edge"])
        elif part.get_name().lower() in defaults:
            defaults[part.get_name().lower()].update(own)
        else:
            yield "node", (part.get_name(),), defaults["node"] | own


def _members(end: Any) -> list[str]:
    """An edge may end at a set of nodes: leaf1 -- {spine1 spine2}."""
    return [end] if isinstance(end, str) else list(end["nodes"])


def _node_and_port(text: str) -> tuple[str, str]:
    match = _END.fullmatch(text)
    assert match
    return _unquoted(match[1]), _unquoted(match[2] or "")


def _end(text: str) -> tuple[str, str]:
    node, port = _node_and_port(text)
    if not port:  # Some write "leaf1:swp1" within one pair of quotes.
        node, _, port = node.partition(":")
    return node, port


def _unquoted(text: str) -> str:
    quoted = len(text) > 1 and text[0] == text[-1] == '"'
    return (text[1:-1].replace('\\"', '"') if quoted else text).strip()


def _find_hosts(survey: Survey) -> None:
    """By their `function`; or, failing that, by having no port named as a Cumulus switch's are."""
    roles, cumulus = survey.roles, cumulus_switches(survey)
    nodes = dict.fromkeys((*roles, *(node for each in survey.wires for node in each[:2])))
    marked = [node for node in nodes if is_host(roles.get(node, ""))]
    marked = [node for node in marked if node not in cumulus or not is_storage(roles[node])]
    unmarked = [node for node in nodes if not roles.get(node) and node not in cumulus]
    if cumulus and unmarked:
        survey.notes.append("Nodes with no `function` and no swp port are taken as hosts.")
        marked += unmarked
    elif unmarked and not marked and any(is_host(role) is False for role in roles.values()):
        survey.notes.append("Only switches have a `function`, so the rest are taken as hosts.")
        marked = unmarked
    survey.hosts = {node: node for node in marked}

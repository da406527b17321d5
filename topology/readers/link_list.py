"""The link lists of the ns-3 RDMA simulator (HPCC) and of SimAI, which extends it.

nodes switches links          or      nodes GPUs-a-server NVSwitches switches links GPU-type
the ids of the switches, NVSwitches first
one end, the other, rate, delay, error rate
"""

import re
from collections import Counter, defaultdict
from pathlib import Path

from hocket.topology.readers.survey import Survey, Wire
from hocket.topology.wiring import MAX_LINKS

_NUMBER = re.compile(r"\d{1,9}", re.ASCII)
_LINK = re.compile(r"(\d{1,9}) (\d{1,9}) (\S+(?: [a-zA-Z/]+(?= |$))?).*", re.ASCII)
HEADER = re.compile(r"\d{1,9}(?:[ \t,;]+\d{1,9}){2}(?:(?:[ \t,;]+\d{1,9}){2}(?:[ \t,;]+\w\S*)?)?")


def survey_link_list(path: Path, text: str) -> Survey:
    survey = Survey(path, "ns-3")
    lines = [
        (f"line {number}", words)
        for number, line in enumerate(text.split("\n"), 1)
        if (words := re.findall(r"[^\s,;]+", line.partition("#")[0]))
    ]
    first = next((i for i, (_, words) in enumerate(lines) if HEADER.fullmatch(" ".join(words))), -1)
    if not 0 <= first < len(lines) - 1:
        raise survey.error("", "expected a line of counts, and then a line of switch ids")
    (place, header), (ids_place, ids) = lines[first : first + 2]
    counts = [int(word) for word in header[:5]]
    if len(counts) == 5:
        survey.format = "simai"
    nodes, per_server, nvswitches, switches, links = (
        counts if len(counts) == 5 else (counts[0], 1, 0, *counts[1:])
    )
    if nodes > MAX_LINKS or not per_server:
        raise survey.error(place, f"takes up to {MAX_LINKS:,} nodes, and a GPU a server or more")
    if not all(_NUMBER.fullmatch(word) and int(word) < nodes for word in ids):
        raise survey.error(ids_place, f"expected the switches' ids, each below {nodes}")
    if len(set(map(int, ids))) != nvswitches + switches:
        cause = f"the header promises {nvswitches + switches} switch ids, but here are {len(ids)}"
        raise survey.error(ids_place, cause)
    inside = set(map(int, ids[:nvswitches]))
    names = {node: f"h{node}" for node in range(nodes)} | {int(id): f"s{int(id)}" for id in ids}
    gpus = [name for name in names.values() if name.startswith("h")]
    survey.hosts = {
        name: f"server{index // per_server}" if per_server > 1 else name
        for index, name in enumerate(gpus)
    }
    wires = _read_links(survey, lines[first + 2 :][:links], names)
    if len(wires) < links:
        cause = f"the header promises {links} links, but the file has {len(wires)}"
        raise survey.error(place, cause)
    if unread := sum(
        bool(_LINK.fullmatch(" ".join(words))) for _, words in lines[first + 2 + links :]
    ):
        survey.notes.append(
            f"Left out {unread} links past the header's count of {links}, as the simulator does."
        )
    inside_bps = _take_wires(survey, wires, {names[node] for node in inside})
    if inside:
        within = links - len(survey.wires)
        survey.notes.append(f"{len(inside)} NVSwitches and {within} links are inside the servers.")
    _describe_servers(survey, inside_bps, header[5] if header[5:] else None)
    return survey


def _read_links(
    survey: Survey, lines: list[tuple[str, list[str]]], names: dict[int, str]
) -> list[Wire]:
    wires = []
    for place, words in lines:
        match = _LINK.fullmatch(" ".join(words))
        if not match:
            raise survey.error(place, "expected a link, such as: 0 16 100Gbps 0.001ms 0")
        a, b = int(match[1]), int(match[2])
        if max(a, b) not in names:
            raise survey.error(place, f"no node {max(a, b)}: the header says {len(names)} nodes")
        wires.append(Wire(names[a], names[b], place, survey.rate_at(place, match[3])))
    return wires


def _take_wires(survey: Survey, wires: list[Wire], nvswitches: set[str]) -> dict[str, float]:
    """Keep the fabric's links, and return each GPU's rate over the others."""
    inside_bps: defaultdict[str, float] = defaultdict(float)
    for each in wires:
        a, b = survey.hosts.get(each.a), survey.hosts.get(each.b)
        if nvswitches.isdisjoint(each[:2]) and not (a and a == b and each.a != each.b):
            survey.wires.append(each)
        else:
            for end in each[:2]:
                inside_bps[end] += each.rate_bps or 0
    return inside_bps


def _describe_servers(survey: Survey, inside_bps: dict[str, float], gpu_type: str | None) -> None:
    """A node that is no switch is one GPU, and two links are the ports of its one NIC."""
    links = Counter(end for each in survey.wires for end in each[:2])
    survey.two_port = {gpu for gpu in survey.hosts if links[gpu] == 2}
    gpus_of: defaultdict[str, list[str]] = defaultdict(list)
    for gpu, server in survey.hosts.items():
        gpus_of[server].append(gpu)
    for server, gpus in gpus_of.items():
        if survey.format == "simai" or links[gpus[0]] > 2:
            rate_bps = min(inside_bps.get(gpu, 0) for gpu in gpus) or None
            survey.describe("", server, gpus=len(gpus), interconnect_rate=rate_bps, gpu=gpu_type)

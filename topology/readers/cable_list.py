"""A table with a row for each cable and columns for both its ends, as NetBox and SONiC have."""

import re
from collections import Counter, defaultdict
from pathlib import Path

from hocket.formats.tables import Row, Table
from hocket.topology.readers.cells import (
    RATES,
    STATUSES,
    cell_of,
    note_unused,
    rates_of,
    refuse_near_twins,
    rows_in_service,
    rows_of_the_fabric,
)
from hocket.topology.readers.roles import find_management, is_host, role_in
from hocket.topology.readers.survey import Survey, Wire, some_of
from hocket.topology.wiring import MAX_LINKS

_OF_AN_END = ("device", "port", "role", "address")
_USED = (
    *(f"{end}_{field}" for end in "ab" for field in _OF_AN_END),
    *RATES,
    *STATUSES,
    "count",
    "network",
)
_KINDS = [end + field for end in ("", "a_", "b_") for field in ("role", "kind")]
_NO_NETWORK = re.compile(r"power|console|circuit", re.IGNORECASE)
_PANEL = re.compile(r"(front|rear)[\W_]?port|patch[\W_]?panel", re.IGNORECASE)
_SWITCH_PORT = re.compile(r"(ethernet|et|e|(xe|et|ge)-|\w+gig\w*) ?\d.*|eth\d+/.*", re.IGNORECASE)
_SERVER_NAME = re.compile(r"(gpu|node|server|host)[-_]?\d+$", re.IGNORECASE)
_SERVER_PORT = re.compile(r"(eth|en[ops]|mlx\d_|ibp?|rail|nic|bond|rdma)\d\w*", re.IGNORECASE)


def survey_cable_list(path: Path, table: Table) -> Survey:
    survey = Survey(path, "cable list")
    rows = _network_rows(survey, rows_in_service(survey, table.rows))
    rows = rows_of_the_fabric(survey, rows, ("network", "role", "a_role", "b_role"))
    rates_bps = rates_of(survey, table._replace(rows=rows))
    refuse_near_twins((row, f"{end}_device", _end(row, end)[0]) for row in rows for end in "ab")
    for row in rows:
        place = f"line {row.line}"
        (a, a_port), (b, b_port) = _end(row, "a"), _end(row, "b")
        addresses = (survey.address_at(place, cell_of(row, f"{end}_address")) for end in "ab")
        count = row.count("count") if cell_of(row, "count") else 1
        if count > 1 and (a_port or b_port):
            raise row.error("count", "a port takes one cable; give each cable its own row")
        if len(survey.wires) + count > MAX_LINKS:
            raise row.error("count", f"the rows so far have more than {MAX_LINKS:,} links")
        survey.wires += [
            Wire(a, b, place, rates_bps.get(row.line), a_port, b_port, *addresses)
        ] * count
        for node, end in ((a, "a"), (b, "b")):
            _take_role(survey, row, node, f"{end}_role")
    if survey.wires and all(_is_port(end) for each in survey.wires for end in each[:2]):
        raise rows[0].error("a_device", "these are ports; add the columns Device A and Device B")
    survey.wires = _each_cable_once(survey)
    _find_hosts(survey)
    find_management(survey)
    note_unused(survey, table, _USED)
    return survey


def _network_rows(survey: Survey, rows: list[Row]) -> list[Row]:
    """Without power and console cables, and without ports in which nothing is plugged."""
    kept = []
    for row in rows:
        kinds = {column: row.cells.get(column, "") for column in _KINDS}
        if panel := next((column for column in kinds if _PANEL.search(kinds[column])), None):
            cause = "a cable to a patch panel does not say where it leads; list cables end to end"
            raise row.error(panel, cause)
        is_loose = any(not cell_of(row, f"{e}_device") + cell_of(row, f"{e}_port") for e in "ab")
        if not is_loose and not _NO_NETWORK.search(" ".join(kinds.values())):
            kept.append(row)
    if gone := sorted({row.line for row in rows} - {row.line for row in kept}):
        lines = some_of([f"line {line}" for line in gone])
        survey.notes.append(f"Left out {len(gone)} rows that are no network cable: {lines}.")
    return kept


def _end(row: Row, end: str) -> tuple[str, str]:
    """A device and its port. Without a column of ports, a cell may hold both: leaf1:swp1."""
    device = row.text(f"{end}_device")
    if f"{end}_port" in row.cells:
        return device, cell_of(row, f"{end}_port")
    device, _, port = device.partition(":")
    return device.strip(), port.strip()


def _is_port(name: str) -> bool:
    """NetBox's table of cables leaves the devices out, unless it is asked for them."""
    is_cumulus = name.lower().startswith("swp")
    return is_cumulus or bool(_SWITCH_PORT.fullmatch(name) or _SERVER_PORT.fullmatch(name))


def _take_role(survey: Survey, row: Row, node: str, column: str) -> None:
    if role := role_in(row.cells.get(column, "")):
        before = survey.roles.setdefault(node, role)
        if is_host(before) != is_host(role):
            raise row.error(column, f"{node!r} is a {role} here, but a {before} further up")


def _each_cable_once(survey: Survey) -> list[Wire]:
    """A list made from LLDP has each cable from both its ends."""
    turned = [w.reversed() if (w.b, w.b_port) < (w.a, w.a_port) else w for w in survey.wires]
    ways = Counter((each.a, each.b) for each in survey.wires)
    is_mirrored = all(ways[b, a] == count for (a, b), count in ways.items())
    cables: dict[object, Wire] = {}
    for index, (each, written) in enumerate(zip(turned, survey.wires, strict=True)):
        if each.a_port or each.b_port:
            key = each.a, each.a_port, each.b, each.b_port
            other = cables.get(key, each)
            rate_bps = min(filter(None, (each.rate_bps, other.rate_bps)), default=None)
            cables[key] = other._replace(rate_bps=rate_bps)
        elif not is_mirrored or each is written:
            cables[index] = each
    if repeats := len(survey.wires) - len(cables):
        survey.notes.append(f"{repeats} cables are listed twice, and count once.")
    return list(cables.values())


def _find_hosts(survey: Survey) -> None:
    """By a node's role, or else its name, or else the names of its ports, or else its place."""
    ports, peers = defaultdict(list), defaultdict(list)
    for each in (*survey.wires, *map(Wire.reversed, survey.wires)):
        ports[each.a].append(each.a_port)
        peers[each.a].append(each.b)
    inferred = [node for node in ports if node not in survey.roles]
    for node in inferred:
        if role := _role_by_names(node, ports[node]):
            survey.roles[node] = role
    hosts = {node for node, role in survey.roles.items() if is_host(role)}
    if unknown := sorted(node for node in ports if node not in survey.roles):
        if hosts:
            doubtful = [node for node in unknown if hosts.isdisjoint(peers[node])]
            survey.doubts += doubtful
            hosts.update(node for node in doubtful if len(peers[node]) == 1)
        elif all(peer in survey.roles for node in unknown for peer in peers[node]):
            survey.doubts += unknown
            hosts.update(unknown)
    if inferred and hosts:
        survey.notes.append("Hosts are told from switches by their names and ports; see `hosts`.")
    survey.hosts = {node: node for node in hosts}


def _role_by_names(node: str, ports: list[str]) -> str | None:
    """Ports named as Cumulus or Linux names them outweigh a name such as `leaf1-node3`."""
    role, data_ports = role_in(node), [port for port in ports if port.lower() != "eth0"]
    if any(port.lower().startswith("swp") for port in ports):
        return role if role and not is_host(role) else "switch"
    has_nics = all(map(_SERVER_PORT.fullmatch, data_ports))
    if has_nics and data_ports and role and not is_host(role) and _SERVER_NAME.search(node):
        return "server"
    if role or any(map(_SWITCH_PORT.fullmatch, ports)):
        return role or "switch"
    return "server" if has_nics else None

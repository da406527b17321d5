"""A table with a row for each host, and a column for each level of switches above it."""

import re
from collections import Counter, defaultdict
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from hocket.formats.errors import InputError
from hocket.formats.hostlists import expand
from hocket.formats.tables import Row, Table, letters_of
from hocket.topology.addressing import parse_address
from hocket.topology.readers.cable_list import survey_cable_list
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
from hocket.topology.readers.headings import HOSTS, LEVELS
from hocket.topology.readers.roles import find_management, is_host, role_in
from hocket.topology.readers.survey import Survey, Wire, some_of
from hocket.topology.server_entries import MAX_GPUS_PER_SERVER
from hocket.topology.wiring import MAX_HOSTS

_ADDRESSES = ("ip", "address", "ipaddress")
_DETAILS = (
    *(*_ADDRESSES, *RATES, "uplink_rate", "gateway", "gpus", "gpu", "nvlink_domain"),
    *("a_port", "b_port", "role", "network", *STATUSES),
)
_NO_GPUS = re.compile(
    r"(?<![a-z])(power|patch|panel|blanking|firewall|cdu|login|head|cpu|bastion)(?![a-z])",
    re.IGNORECASE,
)
_SITES = ("site", "location", "room", "hall", "datacenter", "datacentre")
_GPUS = re.compile(r"(\d{1,4})(?:[.,]0+)?(?: ?gpus?| ?[x\N{MULTIPLICATION SIGN}] ?(.+))?", re.I)


def survey_host_table(path: Path, table: Table, levels: tuple[str, ...] | None) -> Survey:
    """`levels` are the switches' columns, from the hosts upward."""
    survey = Survey(path, "host table", is_outline=True)
    host = next(heading for heading in HOSTS if heading in table.headings)
    if not table.rows:
        raise survey.error("", "has no row under its header")
    levels = _levels_of(survey, table, host, levels)
    names_in = [{row.cells[column] for row in table.rows} - {""} for column in (host, levels[0])]
    if len(levels) == 1 and levels != ("rack",) and set.intersection(*names_in):
        return survey_cable_list(path, table.renamed({host: "a_device", levels[0]: "b_device"}))
    rows = rows_of_the_fabric(survey, rows_in_service(survey, table.rows), ["network"])
    table = table._replace(rows=_servers(survey, rows, host))
    ladders = [tuple(row.text(level) for level in levels) for row in table.rows]
    if not ladders:
        raise survey.error("", "has no server that is in service")
    for column in (host, *levels):
        refuse_near_twins((row, column, row.cells[column]) for row in table.rows)
    _warn_of_sites(survey, table, ladders)
    names, seen = _switch_names(survey, ladders), dict[tuple[str, ...], int]()
    rates_bps, uplinks_bps = rates_of(survey, table), rates_of(survey, table, ["uplink_rate"])
    above: dict[tuple[str, str], Wire] = {}
    for row, ladder in zip(table.rows, ladders, strict=True):
        switches = [names[ladder[level:]] for level in range(len(ladder))]
        _add_hosts(survey, row, host, switches[0], rates_bps.get(row.line), seen)
        for pair in pairwise(switches):
            wire = Wire(*pair, f"line {row.line}", uplinks_bps.get(row.line))
            if pair[0] != switches[0]:
                wire = wire._replace(rate_bps=None)
            if (first := above.setdefault(pair, wire)).rate_bps != wire.rate_bps:
                raise row.error("uplink_rate", f"{pair[0]!r} has another on {first.place}")
    survey.wires += above.values()
    _pair_gpus(survey, table.rows, host)
    if both := survey.hosts.keys() & names.values():
        raise survey.error("", f"{min(both)!r} is both a host and a switch")
    if "a_port" in table.headings:
        find_management(survey)
    note_unused(survey, table, (host, *levels, *_DETAILS), "; see `levels`")
    return survey


def _servers(survey: Survey, rows: list[Row], host: str) -> list[Row]:
    """An inventory also lists switches, power strips and machines without GPUs."""
    kept, others = [], []
    for row in rows:
        said = row.cells.get("role", row.cells.get("type", ""))
        role = role_in(said)
        if (role and not is_host(role)) or _NO_GPUS.search(said):
            others.append(row.cells[host] or f"line {row.line}")
        else:
            kept.append(row)
    if others:
        survey.notes.append(f"Left out {len(others)} devices by their role: {some_of(others)}.")
    if unknown := sorted(
        {said for r in kept if (said := cell_of(r, "role")) and not role_in(said)}
    ):
        roles = some_of([repr(each[:40]) for each in unknown])
        survey.warnings.append(f"Devices with the role {roles} are taken as servers; see `ignore`.")
    return kept


def _warn_of_sites(survey: Survey, table: Table, ladders: list[tuple[str, ...]]) -> None:
    """Each site may have a rack r1, and they would become one switch."""
    for column in (each for each in table.headings if letters_of(each) in _SITES):
        site_of: dict[tuple[str, ...], str] = {}
        for row, ladder in zip(table.rows, ladders, strict=True):
            if (site := cell_of(row, column)) and site_of.setdefault(ladder, site) != site:
                survey.warnings.append(
                    f"{ladder[0]!r} is taken as one switch, though the column {column} has it in "
                    f"both {site_of[ladder]!r} and {site!r}; see `levels`."
                )
                break


def _add_hosts(
    survey: Survey,
    row: Row,
    column: str,
    edge: str,
    rate_bps: float | None,
    seen: dict[tuple[str, ...], int],
) -> None:
    """A row's host, or each of a range such as gpu[01-08]."""
    cell, place = row.text(column), f"line {row.line}"
    try:
        names = expand(cell) if "[" in cell else [cell]
    except InputError as error:
        raise row.error(column, str(error)) from None
    if len(survey.hosts) + len(names) > MAX_HOSTS:
        raise row.error(column, f"the rows so far have more than {MAX_HOSTS:,} hosts")
    address = None
    for heading in _ADDRESSES:
        with suppress(InputError):  # Published tables have hashes in this column.
            address = address or parse_address(row.cells.get(heading, ""))
    if address and len(names) > 1:
        raise row.error(column, f"{cell!r} is {len(names)} hosts, but the row has one address")
    gateway = survey.address_at(place, cell_of(row, "gateway"))
    ports, inside = (cell_of(row, "a_port"), cell_of(row, "b_port")), _inside(row)
    for name in names:
        if (line := seen.setdefault((name, edge, *ports), row.line)) != row.line:
            raise row.error(column, f"{name!r} is also on line {line}")
        survey.wires.append(Wire(name, edge, place, rate_bps, *ports, address, None, gateway))
        survey.hosts[name] = name
        survey.describe(place, name, **inside)
        if role := role_in(row.cells.get("role", row.cells.get("type", ""))):
            survey.roles[name] = role
        if rack := cell_of(row, "rack"):
            survey.racks[name] = edge if edge.endswith(f"/{rack}") else rack


def _pair_gpus(survey: Survey, rows: list[Row], host: str) -> None:
    ports: defaultdict[str, defaultdict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        if index := _gpu_index(row):
            for name in expand(row.cells[host]):
                ports[name][int(index)].append(row.cells["a_port"])
    for name, own in ports.items():
        # A server's only NIC has the server's name.
        if sum(map(len, own.values())) > 1:
            survey.describe("", name, gpu_nics=["+".join(sorted(own[gpu])) for gpu in sorted(own)])


def _gpu_index(row: Row) -> str | None:
    """In a table with a row for each NIC, a number in the column GPU is that of the nearest GPU."""
    index = re.fullmatch(r"(?:gpu ?)?([0-9]{1,3})(?:\.0+)?", cell_of(row, "gpu"), re.IGNORECASE)
    return index[1] if index and cell_of(row, "a_port") else None


def _inside(row: Row) -> dict[str, object]:
    """What a row says of its server. A column headed GPU may hold their number or their type."""
    inside: dict[str, object] = {"nvlink_domain": cell_of(row, "nvlink_domain") or None}
    for column in ("gpus",) if _gpu_index(row) else ("gpus", "gpu"):
        counted = _GPUS.fullmatch(text := cell_of(row, column))
        if counted and int(counted[1]) <= MAX_GPUS_PER_SERVER:
            inside |= {"gpus": int(counted[1])} | ({"gpu": counted[2]} if counted[2] else {})
        elif text and column == "gpus":
            raise row.error(column, f"{text[:40]!r} is not a number of GPUs, such as 8")
        elif text.casefold() in ("no", "false"):
            inside["gpus"] = 0
        elif text.casefold() not in ("", "yes", "true"):
            inside["gpu"] = text
    return inside


def _levels_of(
    survey: Survey, table: Table, host: str, given: tuple[str, ...] | None
) -> tuple[str, ...]:
    present = [[heading for heading in level if heading in table.headings] for level in LEVELS]
    levels = given or tuple(headings[0] for headings in present if headings)
    if not levels or not table.headings.keys() >= set(levels):
        others = ", ".join(h for name, h in table.headings.items() if name not in (host, *_DETAILS))
        cause = f"name the switches' columns with `levels`, lowest first, from: {others}"
        raise survey.error("", cause)
    return levels


def _switch_names(survey: Survey, ladders: list[tuple[str, ...]]) -> dict[tuple[str, ...], str]:
    """A switch is known by its name and those above it. Repeated names take a prefix: P8/S14."""
    names: dict[tuple[str, ...], str] = {}
    for level in reversed(range(len(ladders[0]))):
        switches = dict.fromkeys(ladder[level:] for ladder in ladders)
        uses, above = Counter(switch[0] for switch in switches), set(names.values())
        repeats = len(uses) < len(switches)
        if repeats:
            survey.notes.append(
                f"{len(switches)} switches share {len(uses)} names, and are told apart by the "
                "switch above."
            )
        prefixed = repeats or not above.isdisjoint(uses)
        for switch in switches:
            names[switch] = f"{names[switch[1:]]}/{switch[0]}" if prefixed else switch[0]
    return names

"""A table with a row for each host, and a column for each level of switches above it."""

import re
from collections import Counter
from contextlib import suppress
from itertools import chain, pairwise
from pathlib import Path
from unicodedata import normalize

from hocket.formats.errors import InputError
from hocket.formats.hostlists import expand
from hocket.formats.tables import Row, read_table
from hocket.topology.addressing import parse_address
from hocket.topology.readers.survey import Survey, Wire
from hocket.topology.server_entries import MAX_GPUS_PER_SERVER
from hocket.topology.wiring import MAX_HOSTS

_HOST_HEADINGS = ("host", "hostname", "node", "nodename", "server", "name", "ip", "address")
_ADDRESS_HEADINGS = ("ip", "address", "ipaddress")
_DETAILS = (*_ADDRESS_HEADINGS, "gateway", "gpus")
_LEVELS = (
    ("asw", "leaf", "tor", "edge", "switch", "rack"),
    ("psw", "agg", "aggregation", "pod"),
    ("spine",),
    ("dsw", "core", "superspine"),
)
_LINES_SEARCHED = 100


def host_heading(text: str) -> str | None:
    """The heading of the hosts' column, if the text starts as such a table does."""
    for line in text.split("\n", _LINES_SEARCHED)[:_LINES_SEARCHED]:
        cells = [re.sub(r"[\s_\"-]+", "", cell).lower() for cell in re.split(r"[,;\t|]", line)]
        heading = next((each for each in _HOST_HEADINGS if each in cells), None)
        if heading and sum(map(bool, cells)) > 1:
            return heading
    return None


def survey_host_table(path: Path, text: str, levels: tuple[str, ...] | None) -> Survey:
    """`levels` are the switches' columns, from the hosts upward."""
    survey = Survey(path, "host table", is_outline=True)
    host = host_heading(text)
    if host is None:
        raise survey.error("", f"found no column of hosts: {', '.join(_HOST_HEADINGS)}")
    optional = (*_DETAILS, *(() if levels else chain.from_iterable(_LEVELS)))
    required = dict.fromkeys((host, *(levels or ())), ())
    rows = read_table(path, required, dict.fromkeys(optional, ()))
    if not rows:
        raise survey.error("", "has no row under its header")
    levels = levels or _levels_of(survey, rows[0], host)
    ladders = [tuple(row.text(level) for level in levels) for row in rows]
    for level in levels:
        _refuse_near_twins(rows, level)
    names = _switch_names(survey, ladders)
    seen: dict[tuple[str, str], int] = {}
    for row, ladder in zip(rows, ladders, strict=True):
        switches = [names[ladder[level:]] for level in range(len(ladder))]
        _add_hosts(survey, row, host, switches[0], seen)
        for pair in pairwise(switches):
            if seen.setdefault(pair, row.line) == row.line:
                survey.wires.append(Wire(*pair, f"line {row.line}"))
    if both := survey.hosts.keys() & names.values():
        raise survey.error("", f"{min(both)!r} is both a host and a switch")
    return survey


def _add_hosts(
    survey: Survey, row: Row, column: str, edge: str, seen: dict[tuple[str, str], int]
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
    for heading in _ADDRESS_HEADINGS:
        with suppress(InputError):  # Published tables have hashes in this column.
            address = address or parse_address(row.cells.get(heading, ""))
    if address and len(names) > 1:
        raise row.error(column, f"{cell!r} is {len(names)} hosts, but the row has one address")
    gpus = survey.count_at(place, "gpus", row.cells.get("gpus"), MAX_GPUS_PER_SERVER)
    gateway = survey.address_at(place, row.cells.get("gateway"))
    for name in names:
        if (name, edge) in seen:
            raise row.error(column, f"{name!r} is also on line {seen[name, edge]}")
        seen[name, edge] = row.line
        # A server with a row for each NIC may repeat its one address in all of them.
        own = (
            address if address and seen.setdefault((name, address), row.line) == row.line else None
        )
        survey.wires.append(Wire(name, edge, place, a_address=own, gateway=gateway))
        survey.hosts[name] = name
        survey.describe(name, gpus=gpus)


def _levels_of(survey: Survey, row: Row, host: str) -> tuple[str, ...]:
    present = [[heading for heading in level if heading in row.cells] for level in _LEVELS]
    levels = tuple(headings[0] for headings in present if headings)
    others = [each for each in row.cells if each not in (host, *_DETAILS, *levels)]
    if not levels:
        raise survey.error(
            "", f"name the switches' columns with `levels`, lowest first, from: {', '.join(others)}"
        )
    if others:
        survey.notes.append(f"The columns {', '.join(others)} are not used; see `levels`.")
    return levels


def _refuse_near_twins(rows: list[Row], level: str) -> None:
    """A slip such as `Pod1` for `pod1` would otherwise add a switch."""
    first: dict[str, Row] = {}
    for row in rows:
        name = row.cells[level]
        other = first.setdefault(normalize("NFKC", name).casefold().rstrip("."), row)
        if other.cells[level] != name:
            cause = f"{name!r} here, but {other.cells[level]!r} on line {other.line}"
            raise row.error(level, f"{cause}; spell them alike, or further apart")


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

"""The cells that host tables and cable lists share: speeds, states and names."""

import re
from collections.abc import Iterable, Sequence
from unicodedata import normalize

from hocket.formats.errors import InputError
from hocket.formats.tables import Row, Table, letters_of
from hocket.formats.units import format_rate, parse_rate
from hocket.topology.readers.headings import STATES
from hocket.topology.readers.roles import is_front_end, is_management
from hocket.topology.readers.survey import Survey, some_of

_BLANK = ("", "\N{EM DASH}", "n/a", "#n/a", "na", "nan", "none", "null", "tbd", "?")
_IN_SERVICE = re.compile(
    r"active|connected|up|online|ok|enabled|installed|production|in ?(service|use)|true|yes|y|1"
    r"|(idle|alloc(ated)?|mix(ed)?)\W?"
)
_OUT_OF_SERVICE = re.compile(
    r"planned|staged|offline|down\W?|failed|inventory|decom\w*|disabled|retired|spare|inactive"
    r"|(dis|not ?)connect(ed)?|removed|err\W?disabled?|admin\w*\W?down|false|no|n|0"
)
_BARE = re.compile(r"[\d\s.,']+(e[-+]?\d+)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"\d{1,3}([\s.,']\d00)?([\s.,']000)+")
_MEDIUM = re.compile(r"([\d.]+) ?(g?)base\b.*", re.IGNORECASE)
_GIGABITS = re.compile(r"(?:[a-z][\w+-]* \()?([\d.]+) ?(?:ge|gige?)\)?|[hnx]dr[ -]?(\d00)", re.I)
_NAMES_A_SPEED = re.compile(r"\b[1248]00 ?g(e|be|bps|base)?\b", re.IGNORECASE)
_DOMAIN = re.compile(r"(\.[\w-]+)+\.[a-z]{2,}$|\.(local|localdomain|lan|internal)$")
_SPEED = re.compile(r"[\d.]+ ?(g|gb|gbe|gbps|gb/s|gbit/s|gbase\b.*)", re.IGNORECASE)
_INFINIBAND_BPS = {"edr": 100e9, "hdr": 200e9, "ndr": 400e9, "xdr": 800e9}
_MAY_MATTER = re.compile(
    r"speed|bandwidth|(?<![a-z])(rate|gres|nics)(?![a-z])|status|gpus|accelerators|nvlink|uplinks"
    r"|^(leaf|tor|switch|spine|rail)\W*(\d+|[ab])$|^rail$",
    re.IGNORECASE,
)
_FASTEST_BPS = 1.6e12
RATES = ("rate", "a_rate", "b_rate")
STATUSES = ("status", "a_status", "b_status", *STATES)


def cell_of(row: Row, column: str) -> str:
    """A cell's text, which is empty also where it only says that there is none."""
    text = row.cells.get(column, "")
    return "" if text.casefold().strip("-") in _BLANK else text


def _plain(text: str) -> str:
    return normalize("NFKC", text).casefold().rstrip(".")


def rows_in_service(survey: Survey, rows: Iterable[Row]) -> list[Row]:
    """The rows whose status, where they have one, does not say that they are out of service."""
    kept, gone, unknown = [], [], set[str]()
    for row in rows:
        states = {_plain(cell_of(row, each)) for each in STATUSES}
        if any(map(_OUT_OF_SERVICE.fullmatch, states)):
            gone.append(f"line {row.line}")
        else:
            kept.append(row)
            unknown.update(each for each in states if each and not _IN_SERVICE.fullmatch(each))
    if gone:
        survey.notes.append(f"Left out {len(gone)} rows that are not in service: {some_of(gone)}.")
    if unknown:
        states_said = some_of([repr(each[:40]) for each in sorted(unknown)])
        survey.warnings.append(f"Rows with the status {states_said} are taken to be in service.")
    return kept


def rows_of_the_fabric(survey: Survey, rows: list[Row], columns: Sequence[str]) -> list[Row]:
    """Without the rows that these columns give to management, and noting those of a front end."""
    said = {row.line: " ".join(row.cells.get(column, "") for column in columns) for row in rows}
    survey.front_end.update(f"line {line}" for line, words in said.items() if is_front_end(words))
    if gone := [f"line {line}" for line, words in said.items() if is_management(words)]:
        survey.notes.append(f"Left out {len(gone)} rows for management: {some_of(gone)}.")
    return [row for row in rows if not is_management(said[row.line])]


def rates_of(survey: Survey, table: Table, columns: Sequence[str] = RATES) -> dict[int, float]:
    """The speed on each line that gives one. A link runs at the speed of its slower end."""
    rates_bps: dict[int, float] = {}
    for column in columns:
        rows = [row for row in table.rows if cell_of(row, column)]
        bare = {r.line: _number(r, column) for r in rows if _BARE.fullmatch(r.cells[column])}
        unit_bps = _unit_bps(survey, table.headings[column], max(bare.values())) if bare else 1.0
        for row in rows:
            rate_bps = bare[row.line] * unit_bps if row.line in bare else _rate_bps(row, column)
            if not 1e6 <= rate_bps <= 10 * _FASTEST_BPS:
                raise row.error(column, f"{format_rate(rate_bps)} is no speed of a cable")
            rates_bps[row.line] = min(rate_bps, rates_bps.get(row.line, rate_bps))
    return rates_bps


def _number(row: Row, column: str) -> float:
    """No speed is written with three zeros after its point, so those are thousands."""
    text = row.cells[column]
    return float(re.sub(r"\D", "", text)) if _THOUSANDS.fullmatch(text) else row.number(column)


def _unit_bps(survey: Survey, heading: str, largest: float) -> float:
    """SONiC writes Mbit/s, NetBox kbit/s and people Gbit/s. Only one makes a training fabric."""
    if said := re.search(r"[kmg]b(ps|it|s$)", letters_of(heading)):
        return parse_rate(f"1{said[0][0]}bps")
    unit_bps = next((each for each in (1e9, 1e6, 1e3) if largest * each <= _FASTEST_BPS), 1.0)
    # No link runs at 1,000 Gbit/s, and many do at 1,000 Mbit/s.
    unit_bps = 1e6 if largest == 1000 else unit_bps
    meant = format_rate(largest * unit_bps)
    survey.notes.append(f"{heading} has no unit, and {largest:.0f} is read as {meant}.")
    return unit_bps


def _rate_bps(row: Row, column: str) -> float:
    text = row.cells[column]
    if medium := _MEDIUM.fullmatch(text):
        text = medium[1] + (medium[2] or "M")
    elif gigabits := _GIGABITS.fullmatch(text):
        text = f"{gigabits[1] or gigabits[2]}G"
    try:
        return _INFINIBAND_BPS.get(text.lower()) or parse_rate(text)
    except InputError as error:
        raise row.error(column, str(error)) from None


def note_unused(survey: Survey, table: Table, used: Iterable[str], hint: str = "") -> None:
    """Name the other columns, and warn of any that holds speeds or may otherwise matter."""
    unused = [column for column in table.headings if column not in set(used)]
    if unused:
        headings = ", ".join(table.headings[column] for column in unused)
        survey.notes.append(f"The columns {headings} are not used{hint}.")
    has_rates = not table.headings.keys().isdisjoint(RATES)
    for column in unused:
        heading, cells = table.headings[column], {row.cells[column] for row in table.rows}
        if _MAY_MATTER.search(heading) or any(_may_matter(cell, has_rates) for cell in cells):
            survey.warnings.append(
                f"The column {heading} is not used, and may matter. Give each cable a row, with "
                "its speed under Speed, its state under Status and a server's GPUs under GPUs."
            )


def _may_matter(cell: str, has_rates: bool) -> bool:
    """A speed, a cable's type where nothing else gives its speed, or a state other than a no."""
    is_out = _OUT_OF_SERVICE.fullmatch(_plain(cell)) and _plain(cell) not in (
        "false",
        "no",
        "n",
        "0",
    )
    return bool(is_out or _SPEED.fullmatch(cell) or (not has_rates and _NAMES_A_SPEED.search(cell)))


def refuse_near_twins(names: Iterable[tuple[Row, str, str]]) -> None:
    """`Pod1` or `pod1.example.com` beside `pod1` would add a switch. Each name has its place."""
    first: dict[str, tuple[str, int]] = {}
    named = list(names)
    plain = {name: _plain(name) for _, _, name in named}
    known = set(plain.values())
    for row, column, name in named:
        short = _DOMAIN.sub("", plain[name])
        other, line = first.setdefault(short if short in known else plain[name], (name, row.line))
        if other != name:
            cause = f"{name!r} here, but {other!r} on line {line}"
            raise row.error(column, f"{cause}; spell them alike, or further apart")

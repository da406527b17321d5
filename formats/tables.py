"""Reading CSV tables as people and spreadsheets save them, so that every error names its line."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import NamedTuple

from hocket.formats.documents import read_bytes, text_of
from hocket.formats.errors import InputError

MAX_ROWS = 200_000
_DELIMITERS = ",;\t|"
_MOST_ROWS_ABOVE_HEADER = 50
_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+(e[-+]?\d+)?", re.IGNORECASE)
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[,.]\d{3}")
# A label such as #C12 or # 12 is no comment.
_COMMENT = re.compile(r"#+ +[^\d ]")
_TOTAL = re.compile(r"(grand |sub)?totals?:?", re.IGNORECASE)

Columns = Mapping[str, Sequence[str]]
"""Each column's name, and the other headings that it goes by."""

Naming = Callable[[Sequence[str]], Sequence[str | None] | None]
"""The name of each column of a header that has one, or None for a line that is no header."""


@dataclass(frozen=True)
class Row:
    path: Path
    line: int
    cells: Mapping[str, str]
    """By column name, or by heading for a column that was not asked for. Missing cells are ''."""
    semicolons: bool = False
    headings: Mapping[str, str] = field(default_factory=dict)

    def error(self, column: str, cause: str) -> InputError:
        heading = self.headings.get(column, column)
        return InputError(f"{self.path}, line {self.line}, column {heading}: {cause}")

    def text(self, column: str) -> str:
        if not self.cells.get(column):
            raise self.error(column, "this cell is empty")
        return self.cells[column]

    def number(self, column: str) -> float:
        text = self.text(column)
        # Spreadsheets that separate by semicolons group thousands by points.
        if _MAYBE_THOUSANDS.fullmatch(text) and ("," in text or self.semicolons):
            raise self.error(
                column, f"{text} could be thousands or a fraction; write 1234 or 1.2340"
            )
        if _DECIMAL_COMMA.fullmatch(text):
            text = text.replace(",", ".")
        if not _PLAIN.fullmatch(text) or not math.isfinite(float(text)):
            raise self.error(column, f"{text[:40]!r} is not a plain number, such as 1234.5")
        return float(text)

    def count(self, column: str) -> int:
        number = self.number(column)
        if number < 1 or not number.is_integer():
            raise self.error(column, f"{number:g} is not a whole number from 1 up")
        return int(number)


class Table(NamedTuple):
    """`headings` has each column's heading as the file writes it, by the column's name."""

    headings: dict[str, str]
    rows: list[Row]

    def renamed(self, names: Mapping[str, str]) -> "Table":
        def keyed(values: Mapping[str, str]) -> dict[str, str]:
            return {names.get(key, key): value for key, value in values.items()}

        headings = keyed(self.headings)
        rows = [replace(row, cells=keyed(row.cells), headings=headings) for row in self.rows]
        return Table(headings, rows)


def read_table(path: Path, required: Columns, optional: Columns | None = None) -> list[Row]:
    """The rows under the first line that names every required column, in any letter case."""
    columns = {**required, **(optional or {})}
    names = {letters_of(each): name for name, others in columns.items() for each in (name, *others)}
    lacking = [list(required)]

    def named(header: Sequence[str]) -> list[str | None] | None:
        found = [names.get(letters_of(heading)) for heading in header]
        lacking.append([name for name in required if name not in found])
        return None if lacking[-1] else found

    if table := find_table(path, text_of(path, read_bytes(path)), named):
        return table.rows
    fewest = min(lacking, key=len)
    raise InputError(f"{path}: found no header row with the columns {', '.join(fewest)}")


def find_table(path: Path, text: str, named: Naming) -> Table | None:
    """The table under the first line that `named` takes for a header, whatever separates cells."""
    for delimiter in _DELIMITERS:
        records = _records(path, text, delimiter)
        for _, header in islice(records, _MOST_ROWS_ABOVE_HEADER):
            if names := named(header):
                following = list(islice(records, 1))
                joined = following and _joined_header(header, following[0][1], named)
                if joined and (joined_names := named(joined)):
                    header, names, following = joined, joined_names, []
                return _table(path, header, names, chain(following, records), delimiter == ";")
    return None


def _joined_header(upper: list[str], lower: list[str], named: Naming) -> list[str] | None:
    """A spreadsheet's header may take two rows, as where `Source` spans `Device` and `Port`."""
    pairs = list(zip_longest(upper, lower, fillvalue=""))
    spans = any(below and not above for above, below in pairs)
    return [below or above for above, below in pairs] if spans and named(lower) else None


def letters_of(heading: str) -> str:
    """A heading without its case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", heading.casefold())


def _records(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            if any(cells):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: not valid CSV: {error}") from None


def _table(
    path: Path,
    header: list[str],
    names: Sequence[str | None],
    records: Iterator[tuple[int, list[str]]],
    semicolons: bool,
) -> Table:
    """A column that has a name may be given twice if the two agree, and any other may anyway."""
    headings: dict[str, str] = {}
    keys = []
    for number, (name, heading) in enumerate(zip(names, header, strict=True), 1):
        is_repeat = heading and (heading in headings or heading in names)
        keys.append(name or (f"{heading} (column {number})" if is_repeat else heading))
        headings.setdefault(keys[-1], heading)
    headings.pop("", None)
    rows: list[Row] = []
    for line, cells in records:
        if _COMMENT.match(cells[0]) or _TOTAL.fullmatch(cells[0]):
            continue
        if len(cells) < len(header) and "\n" in cells[-1]:
            start = line - cells[-1].count("\n")
            raise InputError(f"{path}, line {start}: a quotation mark is never closed")
        if any(cells[len(header) :]):
            raise InputError(
                f"{path}, line {line}: {len(cells)} cells under {len(header)} headings"
            )
        if len(rows) == MAX_ROWS:
            raise InputError(f"{path}: longer than the limit of {MAX_ROWS:,} rows")
        cells += [""] * (len(header) - len(cells))
        if cells == header:
            continue  # Exports that are joined end to end repeat their header.
        by_key: dict[str, str] = {}
        for key, heading, cell in zip(keys, header, cells, strict=False):
            if key and by_key.setdefault(key, cell) != cell:
                twins = f"the columns {headings[key]} and {heading} mean the same, but differ"
                raise InputError(f"{path}, line {line}: {twins}; remove or rename one")
        rows.append(Row(path, line, by_key, semicolons, headings))
    return Table(headings, rows)

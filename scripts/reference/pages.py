"""A Markdown page, which also notes the entries that lack a description."""

import re
from collections.abc import Iterable, Sequence
from inspect import cleandoc
from pathlib import Path

ROOT = Path(__file__).parents[2]


class Page:
    def __init__(self, title: str, source: str) -> None:
        self.undocumented: list[str] = []
        self._blocks = [f"<!-- `make reference` writes this page from {source}. -->", f"# {title}"]

    @property
    def text(self) -> str:
        return "\n\n".join(self._blocks) + "\n"

    def add(self, *blocks: str) -> None:
        self._blocks += [cleandoc(block) for block in blocks if block]

    def table(self, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        """A column that is empty in every row is left out, and so is a table with no rows."""
        cells = [[" ".join(cell.split()).replace("|", "\\|") for cell in row] for row in rows]
        kept = [column for column in range(len(headings)) if any(row[column] for row in cells)]
        lines = [headings, ["---"] * len(headings), *cells] if cells else []
        self.add("\n".join(f"| {' | '.join(line[i] for i in kept)} |" for line in lines))

    def described(self, entry: str, text: str | None) -> str:
        """An entry's description on one line. An entry that has none is noted."""
        if not (line := " ".join((text or "").split())):
            self.undocumented.append(entry)
        return line


def link(text: str, heading: str, page: str = "") -> str:
    anchor = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
    return f"[{text}]({page}#{anchor})"


def codes(words: Iterable[object]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def number(value: float) -> str:
    return f"{int(value):,}" if value == int(value) else f"{value:g}"


def bounds(least: str | None, most: str | None) -> str:
    if least and most:
        return least if least == most else f"{least} to {most}"
    return f"at least {least}" if least else f"at most {most}" if most else ""

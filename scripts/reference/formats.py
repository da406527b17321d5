"""formats.md, from the JSON Schemas of Hocket's files."""

import json
import re
from collections import defaultdict, deque

from hocket.cli.json_schemas import json_schema
from hocket.cli.schema import FORMATS
from hocket.formats.schema import MAX_BYTES, MAX_NAME_LENGTH, MAX_RATE_BPS, MAX_SECONDS
from hocket.formats.units import format_bytes, format_rate

from .pages import Page, codes, link, number
from .values import Schema, default_of, value_of

# A table refers to an earlier one that has this many of its keys, in place of repeating them.
_WORTH_A_REFERENCE = 4
_LONGEST = f"{number(MAX_SECONDS)} s"
_LARGEST, _FASTEST = format_bytes(MAX_BYTES), format_rate(MAX_RATE_BPS)


def write() -> Page:
    page = Page("File formats", "the schemas' docstrings")
    # The configuration has a page of its own.
    names = [name for name in FORMATS if name != "config"]
    page.add(
        f"""The formats are {", ".join(link(name, name) for name in names)}, and the controller's
        [configuration](settings.md). `hocket schema FORMAT` prints one's JSON Schema, and
        [`schemas/`](../../schemas) has them all. To have an editor check a YAML file, start it with
        `# yaml-language-server: $schema=PATH/scenario.json`.""",
        "## Values",
        f"""Files are YAML or JSON in UTF-8. Keys and keywords take any letter case, and `-` for
        `_`. An unknown key is an error. Names are exact, and have 1 to {MAX_NAME_LENGTH} printable
        characters. A path starts from the folder of the file that gives it.""",
    )
    page.table(
        ("value", "a bare number is", "also", "at most"),
        (
            ("time", "seconds", "`300ms`, or `ns`, `us`, `s`, `min`, `h`, `d`", _LONGEST),
            ("size", "bytes", "`64MB` (10^6), `2GiB` (2^30). `Mb` is refused", _LARGEST),
            ("rate", "bits a second", "`100G`, `100Gbps`, `100GbE`, `12.5GB/s`", _FASTEST),
        ),
    )
    tables = _Tables(page)
    for name in names:
        tables.add_format(name, json_schema(name))
    return page


class _Tables:
    """Each mapping gets one table, under the first key that takes it."""

    def __init__(self, page: Page) -> None:
        self._page = page
        self._headings: dict[str, str] = {}
        """By a definition's JSON, since two formats may each have a definition of one name."""
        self._listed_under: dict[tuple[str, str], str] = {}
        self._waiting: deque[tuple[str, Schema]] = deque()
        self._definitions: dict[str, Schema] = {}

    def add_format(self, name: str, schema: Schema) -> None:
        self._definitions, title = schema["$defs"], name.capitalize()
        roots = [each["$ref"].rpartition("/")[2] for each in schema.get("anyOf", [schema])]
        if len(roots) == 1:
            self._link(roots[0], title)
        else:
            forms = [self._link(root, f"{title}: {_words(root)}") for root in roots]
            self._page.add(f"## {title}", f"It has one of these forms: {', '.join(forms)}.")
        while self._waiting:
            self._add_table(*self._waiting.popleft())

    def _link(self, name: str, heading: str) -> str:
        definition = self._definitions[name]
        if (identity := json.dumps(definition)) not in self._headings:
            self._headings[identity] = heading
            self._waiting.append((heading, definition))
        heading = self._headings[identity]
        return link(heading.rpartition(": ")[2].replace("`", "").lower(), heading)

    def _add_table(self, heading: str, definition: Schema) -> None:
        page = self._page
        # A mapping that has a short form comes after it.
        mapping = definition.get("anyOf", [definition])[-1]
        page.described(heading, mapping.get("description"))
        page.add(f"{'###' if ':' in heading else '##'} {heading}", mapping.get("description", ""))
        keys, elsewhere = dict(mapping["properties"]), defaultdict(list)
        for key, schema in keys.items():
            elsewhere[self._listed_under.setdefault((key, json.dumps(schema)), heading)].append(key)
        shared = {
            other: names
            for other, names in elsewhere.items()
            if other != heading and len(names) >= _WORTH_A_REFERENCE
        }
        required = mapping.get("required", ())
        rows = [
            self._row(heading, key, schema, key in required)
            for key, schema in sorted(keys.items(), key=lambda item: item[0] not in required)
            if key in required or not any(key in names for names in shared.values())
        ]
        page.table(("key", "meaning", "value", "default"), rows)
        for other, names in shared.items():
            names = [name for name in names if name not in required]
            page.add(f"It also takes {codes(names)}, as in {link(other, other)}.")

    def _row(self, heading: str, key: str, schema: Schema, is_required: bool) -> list[str]:
        title, _, path = heading.partition(": ")
        path = f"{path.strip('`')}.{key}" if path.startswith("`") else key
        value = value_of(schema, lambda name: self._link(name, f"{title}: `{path}`"))
        meaning = self._page.described(f"{heading} {key}", schema.get("description"))
        return [f"`{key}`", meaning, value, "required" if is_required else default_of(schema)]


def _words(class_name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", " ", class_name).lower()

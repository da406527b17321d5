"""Write docs/reference/, or check it. Exits with 1 if a page is stale or an entry has no text."""

import argparse
import difflib
import os
import sys

from . import api, commands, formats, incidents, metrics, settings
from .pages import ROOT

_WRITERS = {
    "commands.md": commands.write,
    "settings.md": settings.write,
    "formats.md": formats.write,
    "grpc.md": api.write,
    "metrics.md": metrics.write,
    "incidents.md": incidents.write,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m scripts.reference", description=__doc__)
    parser.add_argument("--check", action="store_true", help="Compare the pages, and write none.")
    checking = parser.parse_args().check
    # Some flags take their defaults from these variables.
    for name in [name for name in os.environ if name.startswith("HOCKET_")]:
        del os.environ[name]

    problems = []
    for name, write in _WRITERS.items():
        page, path = write(), ROOT / "docs" / "reference" / name
        problems += [f"{name}: {entry} has no description" for entry in page.undocumented]
        if not checking:
            path.write_text(page.text, encoding="utf-8")
        elif (stored := path.read_text(encoding="utf-8") if path.exists() else "") != page.text:
            changes = difflib.unified_diff(stored.splitlines(True), page.text.splitlines(True), n=0)
            sys.stderr.writelines(changes)
            problems.append(f"{name} is stale: run `make reference`")
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


sys.exit(main())

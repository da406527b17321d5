"""Arguments and options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from hocket.formats.errors import InputError

T = TypeVar("T")

ScenarioPath = Annotated[
    Path, typer.Argument(metavar="SCENARIO", help="Read this YAML or JSON scenario.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document and nothing else.")]
Policy = Annotated[
    str, typer.Option(help="Route by this policy, such as temporal, least-loaded or ecmp.")
]
MaxPaths = Annotated[
    int | None,
    typer.Option(
        min=1,
        max=16,
        help="Split a pair of hosts over up to this many paths. By default a job is split over "
        "the `connections` that it gives, if they can be steered.",
    ),
]
Pace = Annotated[
    bool, typer.Option("--pace", help="Hold iterations for a slot, where that is predicted to win.")
]
RuleBudget = Annotated[
    int | None,
    typer.Option(
        min=0, help="Give a switch at most this many pins or host routes. [default: 4000]"
    ),
]
Way = Annotated[
    str,
    typer.Option(
        help="Keep to what this way can carry out: openflow, hybrid, bgp, hosts or observe."
    ),
]
Sbatch = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write a script for sbatch to this file.")
]
Seed = Annotated[int, typer.Option(min=0, help="Seed the search and the simulated runs with this.")]


def parsed(flag: str, parse: Callable[[str], T], text: str) -> T:
    """Parse the text of `--flag`, so that an error names it."""
    try:
        return parse(text)
    except InputError as error:
        raise InputError(f"--{flag}: {error}") from None

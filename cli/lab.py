"""What the commands that run the lab share."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from hocket.emulation.errors import LabError
from hocket.formats.units import format_seconds

Forwarding = Annotated[
    str,
    typer.Option(
        help="Use openflow, on Open vSwitch; or observe, hosts, bgp or hybrid, on routers."
    ),
]
Http = Annotated[
    str | None,
    typer.Option(
        metavar="HOST:PORT",
        help="Keep the lab running, with its page at this loopback address, and measure nothing.",
    ),
]


def say(progress: str) -> None:
    print(progress, file=sys.stderr, flush=True)


@contextmanager
def lab_errors() -> Iterator[None]:
    """A machine that cannot run the lab is not bad input, so it exits 1."""
    try:
        yield
    except LabError as error:
        sys.exit(f"hocket: {error}")


def show_seconds(seconds: float | None) -> str:
    return "-" if seconds is None else format_seconds(seconds)


def show_ratio(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.2f}"

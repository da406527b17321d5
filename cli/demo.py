"""`hocket demo`."""

from pathlib import Path
from typing import Annotated

import typer

from hocket.cli.lab import Http, lab_errors, say
from hocket.cli.options import Json
from hocket.cli.output import print_json, print_table
from hocket.formats.errors import InputError

_PAGE_ADDRESS = "127.0.0.1:6680"


def demo(
    torch: Annotated[
        bool, typer.Option("--torch", help="Learn and move two real PyTorch DDP jobs.")
    ] = False,
    quick: Annotated[
        bool, typer.Option("--quick", help="Time very little, only to see that it all works.")
    ] = False,
    out: Annotated[Path, typer.Option(help="Write the chart to this folder.")] = Path(
        "hocket-demo"
    ),
    as_json: Json = False,
    forwarding: Annotated[
        str, typer.Option(help="Steer by openflow, or on BGP routers by hosts or bgp.")
    ] = "openflow",
    live: Annotated[
        bool,
        typer.Option("--live", help="Keep the jobs running, show the page, and let you cut links."),
    ] = False,
    http: Http = None,
) -> None:
    """Compare the routing policies on an emulated fat-tree, in two minutes. Needs root."""
    from hocket.emulation.trials.live import run_live
    from hocket.experiments.demos.runner import DEMOS, demo_for, placed_scenario, run_demo
    from hocket.routing.options import RoutingOptions

    if torch and quick:
        raise InputError("--quick does not apply to --torch, whose jobs must run to be learned")
    chosen = demo_for(forwarding, torch)
    if live or http is not None:
        if torch or quick or as_json:
            raise InputError("--live measures nothing, so it has no --torch, --quick or --json")
        scenario, _ = placed_scenario(DEMOS[0], say)
        address = _PAGE_ADDRESS if http is None else http
        with lab_errors():
            run_live(scenario, RoutingOptions(), address, say, forwarding=forwarding)
        return
    with lab_errors():
        results = run_demo(chosen, say, out, quick)
    if as_json:
        print_json(results.to_document())
        return
    print("\nMeasured iteration times\n")
    print_table(*results.table())
    print("", *results.sentences(), sep="\n")

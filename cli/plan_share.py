"""`hocket plan share`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hocket.cli.options import Json
from hocket.cli.output import print_json, print_table, progress_on_stderr
from hocket.formats.errors import suggest
from hocket.formats.units import format_seconds

if TYPE_CHECKING:
    from hocket.planning.sharing.replay import Execution


def share(
    file: Annotated[
        Path, typer.Argument(help="This file lists GPUs, and the functions that ask for them.")
    ],
    interference: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Read the rates of workloads alone and in pairs from this file, in Gavel's form.",
        ),
    ] = None,
    max_slowdown: Annotated[
        float, typer.Option(help="Let neighbours slow a function by at most this predicted factor.")
    ] = 1.25,
    as_json: Json = False,
) -> None:
    """Pack short functions onto shared GPUs, and compare that with a whole GPU for each."""
    from hocket.formats.documents import load_document
    from hocket.planning.sharing.functions import functions_from_document
    from hocket.planning.sharing.gavel import load_interference
    from hocket.planning.sharing.interference import Interference
    from hocket.planning.sharing.replay import on_whole_gpus, replay

    gpus, functions = load_document(file, functions_from_document)
    table = load_interference(interference) if interference else Interference({})
    if interference:
        named = {function.request.workload or "" for function in functions}
        for name in sorted(named - table.workloads - {""}):
            hint = suggest(name, table.workloads)
            print(f"hocket: {interference} has no workload {name!r}{hint}", file=sys.stderr)
        for kind in sorted({gpu.kind for gpu in gpus if not table.knows(gpu.kind)}):
            print(f"hocket: {interference} has no GPU type {kind!r}", file=sys.stderr)
    with progress_on_stderr("replaying the functions"):
        shared = replay(functions, gpus, table, max_slowdown)
        whole = replay(on_whole_gpus(functions), gpus, table, max_slowdown)
    runs = [shared.runs[function.request.name] for function in functions]
    if as_json:
        print_json(
            {
                "grants": [_describe(run) for run in runs],
                "peak_gpus": shared.peak_gpus,
                "gpu_seconds": shared.gpu_seconds,
                "mean_slowdown": shared.mean_slowdown,
                "whole_gpus": {"peak_gpus": whole.peak_gpus, "gpu_seconds": whole.gpu_seconds},
            }
        )
        return
    print_table(("function", "host", "GPU", "compute", "start", "end", "slowdown"), map(_row, runs))
    saved = 1 - shared.gpu_seconds / whole.gpu_seconds
    print(
        f"\n{shared.peak_gpus} GPUs at the peak, against {whole.peak_gpus} with a whole GPU each; "
        f"{saved:.0%} of GPU time saved; mean slowdown {shared.mean_slowdown:.2f}"
    )
    if not interference:
        print("Without --interference, no function is taken to slow another.")


def _row(run: "Execution") -> tuple[object, ...]:
    request, gpu = run.grant.request, run.grant.gpu
    times = format_seconds(run.start_s), format_seconds(run.end_s)
    return request.name, gpu.host, gpu.index, f"{request.percent}%", *times, f"{run.slowdown:.2f}"


def _describe(run: "Execution") -> dict[str, Any]:
    return {
        "name": run.grant.request.name,
        "host": run.grant.gpu.host,
        "gpu": run.grant.gpu.index,
        "environment": run.grant.environment(),
        "waited_seconds": run.start_s - run.ready_s,
        "start": run.start_s,
        "end": run.end_s,
        "slowdown": run.slowdown,
    }

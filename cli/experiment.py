"""`hocket experiment`."""

from pathlib import Path
from typing import Annotated

import typer

from hocket.cli.files import save
from hocket.cli.lab import lab_errors, say
from hocket.cli.options import Json, MaxPaths, Pace, ScenarioPath
from hocket.cli.output import print_json, print_table
from hocket.formats.errors import InputError
from hocket.formats.units import format_rate


def experiment(
    file: ScenarioPath,
    policies: Annotated[
        str, typer.Option(help="With commas. The first is the baseline.")
    ] = "ecmp,least-loaded,temporal",
    seeds: Annotated[int, typer.Option(min=2, max=100, help="Runs of each policy.")] = 8,
    max_paths: MaxPaths = 1,
    pace: Pace = False,
    in_lab: Annotated[
        bool, typer.Option("--lab", help="Measure in Mininet, in place of simulating. Needs root.")
    ] = False,
    iterations: Annotated[
        int, typer.Option(min=1, max=1000, help="In the lab: how many to time in each run.")
    ] = 6,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The folder for results.csv and report.html.")
    ] = Path("hocket-experiment"),
    as_json: Json = False,
) -> None:
    """Run a scenario over policies and seeds, and write CSV and an HTML report."""
    from hocket.cli.loading import load_placed
    from hocket.emulation.experiments.report import report
    from hocket.emulation.experiments.seeds import (
        emulated,
        notes_on,
        overview,
        simulated,
        summarise,
    )
    from hocket.formats.spreadsheets import as_csv
    from hocket.routing.options import RoutingOptions

    options = dict.fromkeys(RoutingOptions(name, max_paths, pace) for name in policies.split(","))
    scenario = load_placed(file, may_queue=not in_lab)
    try:
        output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{output}: {error.strerror}") from None
    try:
        if in_lab:
            from hocket.emulation.experiments.lab import open_lab

            with lab_errors(), open_lab(scenario, say, file.parent) as lab:
                observations = list(emulated(lab, options, seeds, iterations))
            method = f"Emulated in Mininet at {format_rate(lab.rate_bps)} a host, in {seeds} runs."
        else:
            observations = list(simulated(scenario, options, seeds, say))
            method = f"Simulated, with {seeds} seeds."
    except InputError as error:
        raise InputError(f"{file}: {error}") from None

    summaries, notes = summarise(observations), notes_on(scenario, observations)
    table, page = output / "results.csv", output / "report.html"
    save(table, as_csv([each._asdict() for each in observations]), [file])
    save(page, report(file.name, method, scenario, summaries, notes), [file])
    if as_json:
        figures = {
            each.policy: {
                "slowdown": each.slowdown and each.slowdown._asdict(),
                "saving": each.saving and each.saving._asdict(),
                "jobs": {job: own and own._asdict() for job, own in each.by_job.items()},
            }
            for each in summaries
        }
        files = {"csv": str(table), "report": str(page)}
        print_json({"method": method, "policies": figures, "notes": notes} | files)
        return
    print_table(*overview(summaries))
    print("", *notes, f"{method} Wrote {table} and {page}.", sep="\n")

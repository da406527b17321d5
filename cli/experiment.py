"""`hocket experiment`."""

import os
import shlex
import sys
from dataclasses import asdict
from enum import Enum
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hocket.cli.files import save
from hocket.cli.lab import lab_errors, say
from hocket.cli.options import Json, MaxPaths, Pace, ScenarioPath
from hocket.cli.output import print_json, print_table, progress_on_stderr
from hocket.formats.errors import InputError

if TYPE_CHECKING:
    from hocket.experiments.findings import Findings
    from hocket.experiments.grid import Point
    from hocket.experiments.report import Provenance
    from hocket.simulation.scenario import Scenario

_JOURNAL = "runs.sqlite"


class FigureFormat(str, Enum):
    SVG = "svg"
    PDF = "pdf"


def experiment(
    file: ScenarioPath,
    policies: Annotated[
        str,
        typer.Option(
            help="Compare these policies, each with any flags of its own, as in 'ecmp "
            "--max-paths 4, temporal, spray, module:function'. The first is the baseline."
        ),
    ] = "ecmp,least-loaded,temporal",
    vary: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=A,B",
            help="Give a key of the scenario these values, as in fabric.spines=4,8. Repeat it "
            "for every combination of several keys.",
        ),
    ] = None,
    seeds: Annotated[
        int, typer.Option(min=2, max=100, help="Run each policy with this many seeds.")
    ] = 8,
    max_paths: MaxPaths = None,
    pace: Pace = False,
    workers: Annotated[
        int | None,
        typer.Option(
            min=1, max=1024, help="Use this many local processes. [default: one for each core]"
        ),
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
    ] = None,
    in_lab: Annotated[
        bool, typer.Option("--lab", help="Measure in Mininet, in place of simulating. Needs root.")
    ] = False,
    iterations: Annotated[
        int,
        typer.Option(min=1, max=1000, help="In the lab, time this many iterations in each run."),
    ] = 6,
    output: Annotated[
        Path,
        typer.Option("--output", "-o", help="Write results.csv and report.html to this folder."),
    ] = Path("hocket-experiment"),
    figures: Annotated[
        FigureFormat,
        typer.Option(case_sensitive=False, help="Write the figures' files in this format."),
    ] = FigureFormat.SVG,
    as_json: Json = False,
) -> None:
    """Run a scenario over policies, seeds and varied keys, and write CSV, figures and a report."""
    from hocket.experiments.contenders import contenders_of
    from hocket.experiments.findings import Findings
    from hocket.experiments.grid import Axis, points_of
    from hocket.experiments.journal import open_journal
    from hocket.experiments.plugin_code import identify_plugins
    from hocket.experiments.report import Provenance
    from hocket.experiments.sweep import Sweep, emulate_sweep, simulate_sweep
    from hocket.formats.documents import read_bytes

    if bool(workers) + bool(scheduler) + in_lab > 1:
        raise InputError("--workers, --scheduler and --lab each say where to run; give one")
    contenders = contenders_of(policies, max_paths, pace)
    axes = [Axis.parse(text) for text in vary or ()]
    points, content = points_of(axes), read_bytes(file)
    with progress_on_stderr() as progress:
        scenarios = {}
        for number, point in enumerate(points):
            progress("loading", number / len(points))
            scenarios[point] = _load(file, content, point, in_lab)
    sweep = Sweep(axes, scenarios, contenders, seeds)
    # This comes first, since a plug-in may be edited while a long sweep runs.
    plugins = identify_plugins(each.options for each in contenders)
    command, source = shlex.join(["hocket", *sys.argv[1:]]), content.decode("utf-8-sig", "replace")
    origin = Provenance(file.name, source, command, version("hocket"), plugins)
    try:
        (output / "figures").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{output}: {error.strerror}") from None
    with open_journal(output / _JOURNAL) as journal:
        try:
            if in_lab:
                with lab_errors():
                    results = emulate_sweep(sweep, journal, iterations, file.parent, say)
            else:
                with progress_on_stderr() as progress:
                    cores = workers or os.cpu_count() or 1
                    results = simulate_sweep(sweep, journal, scheduler, cores, progress)
        except InputError as error:
            raise InputError(f"{file}: {error}") from None
    with progress_on_stderr("writing the report"):
        findings = Findings(results)
        files = _write(findings, file, origin, output, figures.value)
    if as_json:
        about = {"method": results.method, "version": origin.version, "reused": results.reused}
        about |= {"plugins": [*map(asdict, plugins)]}
        print_json(about | findings.to_document() | files)
        return
    for table in filter(lambda each: each.rows, (findings.by_point(), findings.overview())):
        print_table(*table)
        print()
    reused = f" {results.reused:,} runs were already in {output / _JOURNAL}." * bool(results.reused)
    wrote = f"Wrote {files['csv']}, {files['report']} and {files['figures']}."
    lines = (*findings.notes(), *plugins, findings.verdict(), f"{results.method}{reused} {wrote}")
    print(*lines, sep="\n")


def _load(file: Path, content: bytes, point: "Point", in_lab: bool) -> "Scenario":
    from hocket.experiments.grid import name_of, varied
    from hocket.simulation.loading import load_placed

    try:
        return load_placed(file, True, partial(varied, point=point), content, in_lab)
    except InputError as error:
        raise InputError(f"with {name_of(point)}: " * bool(point) + str(error)) from None


def _write(
    findings: "Findings", file: Path, origin: "Provenance", output: Path, kind: str
) -> dict[str, str]:
    from hocket.experiments.figures import charts
    from hocket.experiments.report import report
    from hocket.formats.spreadsheets import as_csv

    table, page, folder = output / "results.csv", output / "report.html", output / "figures"
    save(table, as_csv(list(findings.result_rows())), [file])
    drawn = charts(findings, {"svg", kind})
    for chart in drawn:
        save(folder / f"{chart.name}.{kind}", chart.images[kind], [file])
    save(page, report(findings, drawn, origin), [file])
    return {"csv": str(table), "report": str(page), "figures": str(folder)}

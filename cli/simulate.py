"""`hocket simulate`."""

from pathlib import Path
from typing import Annotated

import typer

from hocket.cli.options import Json, MaxPaths, Pace, RuleBudget, ScenarioPath, Seed
from hocket.cli.output import print_json, progress_on_stderr
from hocket.formats.errors import InputError

_CHART_SUFFIXES = (".png", ".svg", ".pdf")


def simulate(
    file: ScenarioPath,
    policy: Annotated[
        str | None,
        typer.Option(
            help="temporal (default), least-loaded, ecmp, crux, cassini, optimal or spray."
        ),
    ] = None,
    max_paths: MaxPaths = None,
    pace: Pace = False,
    rule_budget: RuleBudget = None,
    compare: Annotated[
        bool | None,
        typer.Option(help="Run the other policies too. On unless --policy or --json is given."),
    ] = None,
    runs: Annotated[
        int | None,
        typer.Option(min=1, max=50_000, help="Make exactly this many runs, whatever the margin."),
    ] = None,
    margin: Annotated[
        float,
        typer.Option(
            help="Add runs until the mean slowdown is this sure (95%), or the work limit."
        ),
    ] = 0.005,
    seed: Seed = 0,
    csv: Annotated[Path | None, typer.Option(help="Write a row for each policy and job.")] = None,
    chart: Annotated[Path | None, typer.Option(help="Draw a .png, .svg or .pdf file.")] = None,
    as_json: Json = False,
) -> None:
    """Predict each job's iteration time, and what each routing policy would gain."""
    from hocket.cli import simulation_report as report
    from hocket.routing.options import RoutingOptions
    from hocket.simulation import comparison, export
    from hocket.simulation.loading import load_placed
    from hocket.simulation.margins import Effort
    from hocket.simulation.simulator import simulation_of

    sprays = (policy or "").strip().lower() == comparison.SPRAY
    name = "temporal" if sprays or policy is None else policy
    options = RoutingOptions(name, max_paths, pace, rule_budget, seed)
    chosen = comparison.SPRAY if sprays else comparison.label_of(options)
    effort = Effort(runs, margin)
    _check_outputs(file, csv, chart)
    with progress_on_stderr() as progress:
        scenario = load_placed(file, may_queue=True)
        try:
            if policy is None and not as_json if compare is None else compare:
                found = comparison.compare(scenario, options, effort, progress, bool(compare))
            else:
                simulation = simulation_of(scenario, effort, seed)
                result = simulation.under(None if sprays else options, progress)
                found = comparison.Comparison({chosen: result})
            if chosen in found.skipped:
                raise InputError(found.skipped[chosen])
        except InputError as error:
            raise InputError(f"{file}: {error}") from None
    report.warn([job.name for job in scenario.jobs], found, chosen, effort)
    if as_json:
        documents = {label: export.result_to_document(r) for label, r in found.results.items()}
        others = {"policies": documents, "lower_bound": found.bound} if len(documents) > 1 else {}
        print_json({"policy": chosen} | documents[chosen] | others)
    else:
        report.print_jobs(chosen, found.results[chosen])
        if len(found.results) > 1:
            report.print_comparison(found, chosen)
    try:
        if csv:
            csv.write_text(export.results_to_csv(found.results), encoding="utf-8")
        if chart:
            from hocket.simulation import charts

            charts.chart(found.results, chosen, found.bound, scenario.faults).savefig(chart)
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from None


def _check_outputs(scenario: Path, csv: Path | None, chart: Path | None) -> None:
    """Before the simulation, which can take a while."""
    if chart and chart.suffix.lower() not in _CHART_SUFFIXES:
        raise InputError(f"{chart}: a chart's name ends in {', '.join(_CHART_SUFFIXES)}")
    for path in filter(None, (csv, chart)):
        if not path.parent.is_dir():
            raise InputError(f"{path}: there is no folder {path.parent}")
        if path.resolve() == scenario.resolve():
            raise InputError(f"{path}: writing here would replace the scenario")

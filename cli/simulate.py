"""`hocket simulate`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from hocket.cli.options import Json, MaxPaths, Pace, RuleBudget, ScenarioPath, Seed, Way
from hocket.cli.output import print_json, progress_on_stderr
from hocket.formats.errors import InputError

_CHART_SUFFIXES = (".png", ".svg", ".pdf")


def simulate(
    file: ScenarioPath,
    policy: Annotated[
        str | None,
        typer.Option(
            help="Route by temporal (default), least-loaded, ecmp, crux, cassini, optimal or spray."
        ),
    ] = None,
    max_paths: MaxPaths = None,
    pace: Pace = False,
    rule_budget: RuleBudget = None,
    compare: Annotated[
        bool | None,
        typer.Option(
            help="Add other policies, and the levers. On without --policy, --plan, --json."
        ),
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
    plan: Annotated[
        Path | None, typer.Option(help="Score this plan, as `hocket route --json` writes one.")
    ] = None,
    forwarding: Way = "openflow",
    heal: Annotated[
        bool, typer.Option(help="Have traffic leave links that are silently slow or lossy.")
    ] = True,
) -> None:
    """Predict each job's iteration time, and what each policy and lever would gain."""
    from hocket.cli import simulation_report as report
    from hocket.experiments import comparison
    from hocket.experiments.contenders import Contender
    from hocket.routing.options import RoutingOptions, parse_way
    from hocket.simulation.export import results_to_csv
    from hocket.simulation.given_plan import load_plan
    from hocket.simulation.loading import load_placed
    from hocket.simulation.margins import Effort

    options = RoutingOptions(
        "temporal", max_paths, pace, rule_budget, seed, forwarding=parse_way(forwarding), heal=heal
    )
    chosen, effort = Contender.named(policy or options.policy, options), Effort(runs, margin)
    with_rivals = not (policy or plan or as_json) if compare is None else compare
    if plan and (policy or pace):
        raise InputError("--plan gives the routes and the pacing, so leave out --policy and --pace")
    if plan and options.forwarding == "observe":
        raise InputError("--forwarding observe carries out no plan, so leave out --plan")
    if not chosen.options and options.forwarding != "openflow":
        raise InputError("switches that spray carry out no plan, so leave out --forwarding")
    _check_outputs([file, *filter(None, [plan])], csv, chart)
    with progress_on_stderr() as progress:
        scenario = load_placed(file, may_queue=True)
        if plan:
            chosen = Contender.given(load_plan(plan, scenario, options.forwarding), options)
        try:
            found = comparison.compare(
                scenario, chosen, options, effort, progress, with_rivals, every_row=bool(compare)
            )
        except InputError as error:
            raise InputError(f"{file}: {error}") from None
    for warning in found.warnings(scenario, effort):
        print(f"hocket: {warning}", file=sys.stderr)
    if as_json:
        print_json(found.to_document() | {"forwarding": options.forwarding})
    else:
        report.print_jobs(found)
        if with_rivals:
            report.print_comparison(found)
    try:
        if csv:
            csv.write_text(results_to_csv(found.results), encoding="utf-8")
        if chart:
            from hocket.simulation import charts

            charts.chart(found.results, found.chosen, found.bound, scenario.faults).savefig(chart)
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from None


def _check_outputs(inputs: list[Path], csv: Path | None, chart: Path | None) -> None:
    """Before the simulation, which can take a while."""
    if chart and chart.suffix.lower() not in _CHART_SUFFIXES:
        raise InputError(f"{chart}: a chart's name ends in {', '.join(_CHART_SUFFIXES)}")
    for path in filter(None, (csv, chart)):
        if not path.parent.is_dir():
            raise InputError(f"{path}: there is no folder {path.parent}")
        for name, given in zip(("scenario", "plan"), inputs, strict=False):
            if path.resolve() == given.resolve():
                raise InputError(f"{path}: writing here would replace the {name}")

"""`hocket emulate`."""

from typing import TYPE_CHECKING, Annotated

import typer

from hocket.cli.lab import Forwarding, Http, lab_errors, say, show_ratio, show_seconds
from hocket.cli.options import Json, MaxPaths, Pace, Policy, ScenarioPath
from hocket.cli.output import print_json, print_table
from hocket.cli.remote import as_document
from hocket.cli.status import print_observation
from hocket.formats.errors import InputError
from hocket.formats.units import format_rate

if TYPE_CHECKING:
    from hocket.emulation.trials.lab import Lab
    from hocket.emulation.trials.measurement import Measurement

Iterations = Annotated[
    int,
    typer.Option(min=1, max=10_000, help="Time this many iterations of jobs that give no count."),
]
Runs = Annotated[
    int | None,
    typer.Option(min=1, max=100, help="Repeat with new connections and other starting moments."),
]
Together = Annotated[
    bool, typer.Option("--together", help="Start jobs at the same moment, not staggered.")
]
Shell = Annotated[
    bool, typer.Option("--shell", help="Install the paths, then open Mininet's prompt.")
]
Nodes = Annotated[
    bool,
    typer.Option("--nodes/--no-nodes", help="Run `hocket node` on every host, to find faults."),
]
Heal = Annotated[
    bool, typer.Option("--heal/--no-heal", help="Move traffic off faulty links that stay up.")
]


def emulate(
    file: ScenarioPath,
    policy: Policy = "temporal",
    iterations: Iterations = 24,
    max_paths: MaxPaths = None,
    pace: Pace = False,
    runs: Runs = None,
    together: Together = False,
    shell: Shell = False,
    as_json: Json = False,
    forwarding: Forwarding = "openflow",
    http: Http = None,
    nodes: Nodes = True,
    heal: Heal = True,
) -> None:
    """Measure a scenario in Mininet, with real switch software and the controller. Needs root."""
    from hocket.emulation.trials.lab import open_lab
    from hocket.emulation.trials.limits import check_scenario
    from hocket.emulation.trials.live import run_live
    from hocket.emulation.trials.ways import switching_for
    from hocket.routing.options import RoutingOptions
    from hocket.simulation.loading import load_placed

    if shell and as_json:
        raise InputError("--shell measures nothing, so it has no --json")
    if http is not None and (shell or as_json or runs):
        raise InputError("--http runs until it is stopped, so it has no --json, --runs or --shell")
    options = RoutingOptions(policy, max_paths, pace)
    switching_for(forwarding)
    scenario = load_placed(file, may_queue=not shell, in_lab=True)
    try:
        check_scenario(scenario, forwarding)
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    if http is not None:
        with lab_errors():
            run_live(scenario, options, http, say, file.parent, forwarding, together, nodes, heal)
        return
    with lab_errors(), open_lab(scenario, say, file.parent, shell, forwarding, nodes, heal) as lab:
        if shell:
            lab.shell(options)
            return
        result = lab.measure(options, iterations, runs, together)
    if as_json:
        seen = {"observation": as_document(result.observation)} if result.observation else {}
        incidents = [
            as_document(incident) | {"run": run, "raised_seconds": raised_s}
            for incident, run, raised_s in result.incidents
        ]
        print_json(result.to_document() | lab.to_document() | seen | {"incidents": incidents})
    else:
        _print_result(lab, result)


def _print_result(lab: "Lab", result: "Measurement") -> None:
    for job in result.jobs:
        if output := job.runs[-1].output:
            print(f"Rank 0 of {job.name} printed:\n{output}")
    rows: list[tuple[str, ...]] = [
        (
            job.name,
            show_seconds(job.iteration_s),
            show_seconds(job.ideal_s),
            show_ratio(job.slowdown),
            show_ratio(job.predicted_slowdown),
        )
        for job in result.jobs
    ]
    rows.append(
        ("mean", "", "", *map(show_ratio, (result.mean_slowdown, result.predicted_slowdown)))
    )
    print_table(("job", "iteration", "ideal", "slowdown", "predicted"), rows)
    if turns := [
        (job.name, *map(show_seconds, turn[:2]), turn.restarts, " ".join(job.hosts))
        for job in result.jobs
        if (turn := job.runs[-1].turn)
    ]:
        print()
        print_table(("job", "started", "finished", "restarts", "hosts"), turns)
    print(
        f"\nMeasured under {result.options.policy} and --forwarding {lab.forwarding}, "
        f"with hosts at {format_rate(lab.rate_bps)} "
        f"and times {lab.fit.scale.time:.3g} times the scenario's."
    )
    for cause in dict.fromkeys(run.stopped for job in result.jobs for run in job.runs):
        if cause:
            print(f"Stopped for good, and left out of the mean: {cause}.")
    for incident, run, raised_s in result.incidents:
        print(f"Incident in run {run}, at {raised_s:.1f} s: {incident.summary}")
    if result.observation:
        print("\nIn the last run, the controller reported:")
        print_observation(result.observation, None)
    for doubt in result.doubts:
        print(f"Do not trust this result: {doubt}.")

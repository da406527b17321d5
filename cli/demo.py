"""`hocket demo`."""

from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Annotated

import typer

from hocket.cli.lab import lab_errors, say, show_ratio, show_seconds
from hocket.cli.options import Json
from hocket.cli.output import print_json, print_table
from hocket.formats.errors import InputError

if TYPE_CHECKING:
    from hocket.emulation.experiments.demo import Demo
    from hocket.emulation.experiments.torch_demo import TorchDemo


def demo(
    torch: Annotated[
        bool, typer.Option("--torch", help="Learn and move two real PyTorch DDP jobs.")
    ] = False,
    quick: Annotated[
        bool, typer.Option("--quick", help="Time one iteration, only to see that it all works.")
    ] = False,
    out: Annotated[Path, typer.Option(help="The folder for the chart.")] = Path("hocket-demo"),
    as_json: Json = False,
) -> None:
    """Compare the routing policies on an emulated fat-tree, in two minutes. Needs root."""
    from hocket.emulation.network.machine import check_machine

    if torch and quick:
        raise InputError("--quick does not apply to --torch, whose jobs must run to be learned")
    with lab_errors():
        check_machine()
        chart = _writable(out / ("torch.png" if torch else "policies.png"))
        from hocket.emulation.experiments import charts
        from hocket.emulation.experiments.demo import run_demo
        from hocket.emulation.experiments.torch_demo import run_torch_demo

        if torch:
            trained = run_torch_demo(say)
            print_json(trained.to_document()) if as_json else _print_training(trained)
            charts.chart_torch_demo(trained, chart)
        else:
            compared = run_demo(say, quick)
            print_json(compared.to_document()) if as_json else _print_comparison(compared)
            charts.chart_demo(compared, chart)
    say(f"Chart: {chart}")


def _writable(chart: Path) -> Path:
    """Found out now, and not after the minutes of measuring."""
    try:
        chart.parent.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=chart.parent).close()
    except OSError as error:
        raise InputError(f"{chart.parent}: {error.strerror}; choose another with --out") from None
    return chart


def _print_comparison(demo: "Demo") -> None:
    from hocket.emulation.experiments.demo import BASELINES

    jobs = demo.by_policy["temporal"].jobs
    rows = [
        (
            policy,
            *(show_seconds(job.iteration_s) for job in result.jobs),
            show_ratio(result.mean_slowdown),
            show_ratio(result.predicted_slowdown),
        )
        for policy, result in demo.by_policy.items()
    ]
    rows.append(("(ideal)", *(show_seconds(job.ideal_s) for job in jobs), "1.00", ""))
    print("\nMeasured iteration times\n")
    print_table(("policy", *(job.name for job in jobs), "slowdown", "predicted"), rows)
    print()
    for baseline in BASELINES:
        print(f"temporal takes {demo.saving_over(baseline):.0%} less time than {baseline}.")
    print("The scenario is made to show why time matters; `hocket simulate` tells you about yours.")


def _print_training(demo: "TorchDemo") -> None:
    rows = [
        (
            job.name,
            *map(show_seconds, (job.colliding_s, job.moved_s, demo.alone_s)),
            f"{job.moved_s / demo.alone_s - 1:+.0%}",
            "equal" if demo.same_losses(job) else "DIFFERENT",
        )
        for job in demo.jobs
    ]
    print("\nMeasured step times\n")
    print_table(("job", "colliding", "moved", "alone", "moved / alone", "losses"), rows)
    counters = demo.counters
    print(
        f"\nSwitch counters: {counters.planned_share:.0%} of the bytes between switches took the "
        f"{counters.planned_links} planned links,\nand the quietest of those carried "
        f"{counters.evenness:.0%} as much as the busiest link."
    )

"""`hocket demo`."""

from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Annotated

import typer

from hocket.cli.lab import Http, lab_errors, say, show_ratio, show_seconds
from hocket.cli.options import Json
from hocket.cli.output import print_json, print_table
from hocket.formats.errors import InputError

if TYPE_CHECKING:
    from hocket.emulation.experiments.demo import Demo
    from hocket.emulation.experiments.hosts_demo import HostsDemo
    from hocket.emulation.experiments.hosts_torch_demo import HostsTorchDemo
    from hocket.emulation.experiments.torch_demo import TorchDemo

_PAGE_ADDRESS = "127.0.0.1:6680"
_CHARTS = {"openflow": ("policies.png", "torch.png"), "hosts": ("hosts.png", "hosts-torch.png")}
"""The file names for each way of forwarding, without PyTorch and with it."""


def demo(
    torch: Annotated[
        bool, typer.Option("--torch", help="Learn and move two real PyTorch DDP jobs.")
    ] = False,
    quick: Annotated[
        bool, typer.Option("--quick", help="Time very little, only to see that it all works.")
    ] = False,
    out: Annotated[Path, typer.Option(help="The folder for the chart.")] = Path("hocket-demo"),
    as_json: Json = False,
    forwarding: Annotated[
        str, typer.Option(help="openflow; or hosts, to steer on BGP routers and compare observe.")
    ] = "openflow",
    live: Annotated[
        bool,
        typer.Option("--live", help="Keep the jobs running, show the page, and let you cut links."),
    ] = False,
    http: Http = None,
) -> None:
    """Compare the routing policies on an emulated fat-tree, in two minutes. Needs root."""
    from hocket.emulation.network.machine import check_frr, check_machine

    if torch and quick:
        raise InputError("--quick does not apply to --torch, whose jobs must run to be learned")
    if forwarding not in _CHARTS:
        raise InputError(
            f"the demo's --forwarding is openflow or hosts, not {forwarding!r}; "
            "`hocket emulate` runs a scenario in the other ways"
        )
    if live or http is not None:
        if torch or quick or as_json:
            raise InputError("--live measures nothing, so it has no --torch, --quick or --json")
        _run_live(_PAGE_ADDRESS if http is None else http, forwarding)
        return
    on_routers = forwarding == "hosts"
    with lab_errors():
        check_machine()
        if on_routers:
            check_frr()
        chart = _writable(out / _CHARTS[forwarding][torch])
        from hocket.emulation.experiments import charts
        from hocket.emulation.experiments.demo import run_demo
        from hocket.emulation.experiments.hosts_demo import RUNS, run_hosts_demo
        from hocket.emulation.experiments.hosts_torch_demo import run_hosts_torch_demo
        from hocket.emulation.experiments.torch_demo import run_torch_demo

        if on_routers and torch:
            launched = run_hosts_torch_demo(say)
            print_json(launched.to_document()) if as_json else print_hosts_training(launched)
            charts.chart_hosts_torch_demo(launched, chart)
        elif on_routers:
            steered = run_hosts_demo(say, 1 if quick else RUNS)
            print_json(steered.to_document()) if as_json else print_hosts(steered)
            charts.chart_hosts_demo(steered, chart)
        elif torch:
            trained = run_torch_demo(say)
            print_json(trained.to_document()) if as_json else _print_training(trained)
            charts.chart_torch_demo(trained, chart)
        else:
            compared = run_demo(say, quick)
            print_json(compared.to_document()) if as_json else _print_comparison(compared)
            charts.chart_demo(compared, chart)
    say(f"Chart: {chart}")


def _run_live(address: str, forwarding: str) -> None:
    from hocket.emulation.experiments.demo import placed_scenario
    from hocket.emulation.experiments.live import run_live
    from hocket.routing.options import RoutingOptions

    scenario, _ = placed_scenario(say)
    with lab_errors():
        run_live(scenario, RoutingOptions(), address, say, forwarding=forwarding)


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


def print_hosts(demo: "HostsDemo") -> None:
    rows = [
        (
            way,
            *map(show_seconds, run.seconds.values()),
            show_ratio(run.mean_s / demo.ideal_s),
            str(len(run.counted)),
            "the same" if run.named == run.counted else f"DIFFERENT: {', '.join(run.named) or '-'}",
        )
        for way, runs in (("observe", demo.observe), ("hosts", demo.hosts))
        for run in runs
    ]
    jobs = demo.hosts[0].seconds
    print(f"\nMeasured iteration times, a run a row. The ideal is {show_seconds(demo.ideal_s)}.\n")
    print_table(("forwarding", *jobs, "slowdown", "shared links", "Hocket names"), rows)
    print(
        f"\nShared links are found by the routers' counters. In the median, hosts is "
        f"{demo.speedup:.2f} times as fast\nas observe, which predicted "
        f"{show_ratio(demo.predicted_speedup)}, and takes {demo.slowdown(demo.hosts):.2f} times "
        "the ideal."
    )
    print("\nLinks that were cut under hosts\n")
    print_table(
        ("link", "longest iteration", "reports match the counters after"),
        [
            (
                cut.link,
                show_seconds(cut.longest_iteration_s),
                f"{cut.right_after_s:.1f} s" if cut.right_after_s else "NEVER",
            )
            for cut in demo.cuts
        ],
    )
    for doubt in demo.doubts:
        print(f"Do not trust this result: {doubt}.")


def print_hosts_training(demo: "HostsTorchDemo") -> None:
    rows = [
        (
            way,
            show_seconds(demo.seconds(way)),
            show_ratio(demo.seconds(way) / demo.seconds("alone")),
            ", ".join(map(show_seconds, demo.run_seconds(way))),
        )
        for way in demo.runs
    ]
    print("\nMeasured step times\n")
    print_table(("", "median", "over alone", "each run"), rows)
    print(f"\nThe losses were {'equal' if demo.same_losses else 'DIFFERENT'} in every run.")
    print("Each run under observe is one draw of the routers' hash, which can be a lucky one.")
    for doubt in demo.doubts:
        print(f"Do not trust this result: {doubt}.")

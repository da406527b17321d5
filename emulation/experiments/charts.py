"""The demos' charts."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hocket.emulation.experiments.demo import Demo
from hocket.emulation.experiments.hosts_demo import HostsDemo
from hocket.emulation.experiments.hosts_torch_demo import HostsTorchDemo, median_step_s
from hocket.emulation.experiments.lab import Lab
from hocket.emulation.experiments.torch_demo import STEPS, WARM_UP_STEPS, TorchDemo
from hocket.formats.units import format_rate

_COLOURS = ("#9a9a9a", "#e69f00", "#0072b2")
_BAR_WIDTH = 0.27


def chart_demo(demo: Demo, path: Path) -> None:
    figure, axes = _blank("Iteration time by routing policy", demo.lab)
    for place, (policy, result) in enumerate(demo.by_policy.items()):
        middles = [index + (place - 1) * _BAR_WIDTH for index in range(len(result.jobs))]
        means_s = [job.iteration_s or 0.0 for job in result.jobs]
        axes.bar(middles, means_s, _BAR_WIDTH * 0.92, color=_COLOURS[place], label=policy)
        for middle, job in zip(middles, result.jobs, strict=True):
            runs_s = [run.mean_s or 0.0 for run in job.runs]
            (dots,) = axes.plot([middle] * len(runs_s), runs_s, ".", color="#222222", markersize=3)
    dots.set_label("one run")
    jobs = demo.by_policy["temporal"].jobs
    places = range(len(jobs))
    lefts, rights = ([index + side * 1.6 * _BAR_WIDTH for index in places] for side in (-1, 1))
    ideals_s = [job.ideal_s or 0.0 for job in jobs]
    axes.hlines(ideals_s, lefts, rights, "#222222", "dashed", linewidth=1, label="ideal")
    axes.set_xticks(places, [job.name for job in jobs])
    axes.set_ylabel("seconds an iteration")
    _save(figure, path)


def chart_torch_demo(demo: TorchDemo, path: Path) -> None:
    figure, axes = _blank("Two DDP jobs, learned and moved", demo.lab)
    steps = range(WARM_UP_STEPS, STEPS)
    for job, colour in zip(demo.jobs, _COLOURS[1:], strict=True):
        times_s = [job.steps[step].seconds for step in steps]
        axes.plot(steps, times_s, ".-", color=colour, label=job.name)
    alone_s = [demo.alone[step].seconds for step in steps]
    axes.plot(steps, alone_s, "--", color="#222222", linewidth=1, label="alone, without Hocket")
    axes.set(xlabel="step", ylabel="seconds a step", ylim=(0, None))
    _save(figure, path)


def chart_hosts_demo(demo: HostsDemo, path: Path) -> None:
    figure, axes = _blank("Iteration time by way of forwarding", demo.lab)
    for place, (way, runs) in enumerate((("observe", demo.observe), ("hosts", demo.hosts))):
        _bars_of_runs(axes, place, way, [run.seconds for run in runs])
    axes.axhline(demo.ideal_s, color="#222222", linestyle="--", linewidth=1, label="ideal")
    axes.set_ylabel("seconds an iteration")
    _save(figure, path)


def chart_hosts_torch_demo(demo: HostsTorchDemo, path: Path) -> None:
    figure, axes = _blank("Two DDP jobs by way of forwarding", demo.lab)
    for place, way in enumerate(("observe", "hosts")):
        runs = [{job: median_step_s(steps) for job, steps in run.items()} for run in demo.runs[way]]
        _bars_of_runs(axes, place, way, runs)
    axes.axhline(demo.seconds("alone"), color="#222222", linestyle="--", linewidth=1, label="alone")
    axes.set_ylabel("seconds a step")
    _save(figure, path)


def _bars_of_runs(axes: Axes, place: int, label: str, runs: Sequence[Mapping[str, float]]) -> None:
    """The first or the second of each job's two bars: its median, with a dot for each run."""
    jobs = list(runs[0])
    middles = [index + (place - 0.5) * _BAR_WIDTH for index in range(len(jobs))]
    medians_s = [median(run[job] for run in runs) for job in jobs]
    axes.bar(middles, medians_s, _BAR_WIDTH * 0.92, color=_COLOURS[2 * place], label=label)
    for run in runs:
        axes.plot(middles, [run[job] for job in jobs], ".", color="#222222", markersize=3)
    axes.set_xticks(range(len(jobs)), jobs)


def _blank(title: str, lab: Lab) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(7.5, 4), dpi=120, layout="constrained")
    axes = figure.subplots()
    fabric = f"a k=4 fat-tree of {lab.network.description}, {format_rate(lab.rate_bps)}"
    axes.set_title(f"{title}\nmeasured on {fabric}")
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _save(figure: Figure, path: Path) -> None:
    figure.legend(loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(path)

"""The demos' charts."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hocket.emulation.experiments.demo import Demo
from hocket.emulation.experiments.torch_demo import STEPS, WARM_UP_STEPS, TorchDemo
from hocket.formats.units import format_rate

_COLOURS = ("#9a9a9a", "#e69f00", "#0072b2")
_BAR_WIDTH = 0.27


def chart_demo(demo: Demo, path: Path) -> None:
    figure, axes = _blank("Iteration time by routing policy", demo.lab.rate_bps)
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
    figure, axes = _blank("Two DDP jobs, learned and moved", demo.lab.rate_bps)
    steps = range(WARM_UP_STEPS, STEPS)
    for job, colour in zip(demo.jobs, _COLOURS[1:], strict=True):
        times_s = [job.steps[step].seconds for step in steps]
        axes.plot(steps, times_s, ".-", color=colour, label=job.name)
    alone_s = [demo.alone[step].seconds for step in steps]
    axes.plot(steps, alone_s, "--", color="#222222", linewidth=1, label="alone, without Hocket")
    axes.set(xlabel="step", ylabel="seconds a step", ylim=(0, None))
    _save(figure, path)


def _blank(title: str, rate_bps: float) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(7.5, 4), dpi=120, layout="constrained")
    axes = figure.subplots()
    axes.set_title(f"{title}\nmeasured on a k=4 fat-tree of Open vSwitch, {format_rate(rate_bps)}")
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _save(figure: Figure, path: Path) -> None:
    figure.legend(loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(path)

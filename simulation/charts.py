"""Results as a figure: the policies side by side, and one policy's iterations over time."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hocket.simulation.faults import Fault
from hocket.simulation.result import Result

_MOST_NAMED = 10
_LONGEST_NAME = 24


def chart(
    results: Mapping[str, Result], chosen: str, bound: float | None, faults: Sequence[Fault]
) -> Figure:
    bars_height = 0.9 + 0.3 * len(results)
    figure = Figure(figsize=(8, bars_height + 3.2), dpi=120, layout="constrained")
    upper, lower = figure.subfigures(2, height_ratios=(bars_height, 3.2), squeeze=False).flat
    _policies(upper.subplots(), results, chosen, bound)
    _iterations(lower.subplots(), results[chosen], chosen, faults)
    return figure


def _policies(axes: Axes, results: Mapping[str, Result], chosen: str, bound: float | None) -> None:
    for row, (label, result) in enumerate(results.items()):
        if math.isfinite(mean := result.mean_slowdown):
            colour = "#0072b2" if label == chosen else "#b8b8b8"
            axes.barh(row, mean - 1, left=1, xerr=result.mean_slowdown_margin, color=colour)
            slowdowns = [job.slowdown for job in result.jobs if not job.cut_off]
            axes.plot(slowdowns, [row] * len(slowdowns), ".", color="#222222", markersize=3)
    labels = [
        f"{label}   {result.mean_slowdown:.3f}" if result.worst_job else f"{label}   all cut off"
        for label, result in results.items()
    ]
    axes.set_yticks(range(len(results)), labels)
    axes.invert_yaxis()
    if bound is not None:
        axes.axvline(bound, color="#d55e00", linestyle="dashed", linewidth=1, label="lower bound")
        axes.legend(frameon=False, loc="lower right")
    axes.set(
        title="Simulated slowdown", xlabel="bars: the mean, with its 95% margin; dots: each job"
    )
    axes.spines[["top", "right"]].set_visible(False)


def _iterations(axes: Axes, result: Result, label: str, faults: Sequence[Fault]) -> None:
    lines = [
        axes.plot(
            job.boundaries_s[1:],
            np.diff(job.boundaries_s) / job.dilation / job.ideal_s,
            linewidth=1,
        )[0]
        for job in result.jobs
    ]
    end_s = axes.get_xlim()[1]
    for fault in faults:
        axes.axvspan(
            fault.at_s, fault.until_s or max(end_s, fault.at_s), color="#d55e00", alpha=0.1
        )
    if len(lines) <= _MOST_NAMED:
        names = [job.name[:_LONGEST_NAME] for job in result.jobs]
        legend = axes.legend(lines, names, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
        for text in legend.get_texts():
            text.set_parse_math(False)
    title = f"Each iteration of one run: {label}" + "; faults are shaded" * bool(faults)
    axes.set(title=title, xlabel="seconds", ylabel="slowdown")
    axes.spines[["top", "right"]].set_visible(False)

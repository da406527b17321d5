"""A sweep's figures. Each is one column of a paper wide, which is also a phone's width."""

import io
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from hocket.experiments.findings import Findings
from hocket.experiments.grid import Axis
from hocket.experiments.runs import RunResult
from hocket.experiments.summaries import Summary, summarise

_WIDTH_IN, _PLOT_HEIGHT_IN, _LINE_IN = 3.5, 2.5, 0.16
_LETTERS_ACROSS = 44
_LETTERS_OF_A_TICK = 22
_CDF_POINTS = 200
# Okabe and Ito's colours, which colour-blind readers tell apart. Dashes and marks do so in print.
_COLOURS = ("#555555", "#e69f00", "#0072b2", "#009e73", "#d55e00", "#cc79a7", "#56b4e9")
_DASHES = ("-", "--", "-.", ":")
_MARKS = "os^Dv"
# Publishers ask for TrueType fonts, and a fixed salt makes a figure the same file each time.
_SETTINGS: Any = {
    "font.size": 8,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "svg.hashsalt": "hocket",
}
_UNDATED = {"svg": ("Creator", "Date", "Format", "Type"), "pdf": ("CreationDate",)}


class Chart(NamedTuple):
    """`name` is for its file, and `images` holds it in each format."""

    name: str
    caption: str
    images: dict[str, bytes]


def charts(findings: Findings, formats: Iterable[str]) -> list[Chart]:
    with rc_context(_SETTINGS):
        return [
            Chart(name, caption, {kind: _image(figure, kind) for kind in formats})
            for name, caption, figure in _figures(findings)
        ]


def _figures(findings: Findings) -> Iterator[tuple[str, str, Figure]]:
    summaries, axes = findings.overall, findings.results.sweep.axes
    yield "slowdown", "Mean slowdown, with a grey dot for each seed.", _policies(summaries)
    for number, axis in enumerate(axes, 1):
        caption = f"Mean slowdown by {axis.key}" + ", averaged over the other keys" * (
            len(axes) > 1
        )
        slug = re.sub(r"\W+", "-", axis.key)[:80]
        yield f"curve-{number}-{slug}", f"{caption}.", _curves(findings, axis)
    distributions: list[tuple[str, str, str, Callable[[RunResult], Iterable[float]]]] = [
        (
            "completion-cdf",
            "The time from a job's arrival to its end, for the jobs that end.",
            "job completion time (s)",
            lambda run: (job.completion_s for job in run.jobs if job.completion_s),
        ),
        (
            "iteration-cdf",
            "The completion time of single iterations, over the ideal. Jobs count equally.",
            "iteration time over the ideal",
            lambda run: (ratio for job in run.jobs for ratio in job.spread),
        ),
        (
            "utilisation-cdf",
            "The mean utilisation of each direction of each link between switches.",
            "link utilisation (%)",
            lambda run: (100 * part for part in (run.links.quantiles if run.links else ())),
        ),
    ]
    for name, caption, label, values_of in distributions:
        samples = [[value for run in each.runs for value in values_of(run)] for each in summaries]
        if any(samples):
            yield name, caption, _cdf(summaries, samples, label)


def _policies(summaries: Sequence[Summary]) -> Figure:
    labels = [_wrapped(each.policy, _LETTERS_OF_A_TICK) for each in summaries]
    row_in = _LINE_IN * (1 + max(label.count("\n") for label in labels)) + 0.1
    figure = Figure(figsize=(_WIDTH_IN, 0.6 + row_in * len(labels)), layout="constrained")
    axes = figure.subplots()
    for row, each in enumerate(summaries):
        axes.plot(list(each.by_seed.values()), [row] * len(each.by_seed), ".", color="#bbbbbb")
        if slowdown := each.slowdown:
            axes.errorbar(slowdown.mean, row, xerr=slowdown.margin, capsize=3, **_style(row))
    axes.set_yticks(range(len(labels)), labels)
    axes.set(ylim=(len(labels) - 0.5, -0.5), xlabel="mean slowdown")
    axes.locator_params(axis="x", nbins=4)
    return figure


def _curves(findings: Findings, axis: Axis) -> Figure:
    try:
        places = [float(value) for value in axis.values]
    except ValueError:
        places = list(range(len(axis.values)))
    ticks = [_wrapped(value, _LETTERS_OF_A_TICK) for value in axis.values]
    longest = max(len(line) for tick in ticks for line in tick.splitlines())
    upright = (longest + 1) * len(ticks) > _LETTERS_ACROSS
    figure, axes = _with_legend(findings.overall, 0.07 * longest * upright)
    points, order = findings.results.sweep.scenarios, np.argsort(places)
    at = [
        summarise(findings.results, (p for p in points if (axis.key, axis.values[index]) in p))
        for index in order
    ]
    for number, summaries in enumerate(zip(*at, strict=True)):
        means, margins = np.array([each.slowdown or (None, None) for each in summaries], float).T
        axes.errorbar(np.sort(places), means, margins, capsize=2, elinewidth=0.6, **_style(number))
    if min(places) > 0 and max(places) >= 8 * min(places):
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
    shown = order[:: 1 + (len(order) - 1) // (20 // max(t.count("\n") + 1 for t in ticks) or 1)]
    axes.set_xticks([places[i] for i in shown], [ticks[i] for i in shown], rotation=90 * upright)
    axes.set(xlabel=_wrapped(axis.key, _LETTERS_ACROSS), ylabel="mean slowdown")
    return figure


def _cdf(summaries: Sequence[Summary], samples: Sequence[Sequence[float]], label: str) -> Figure:
    figure, axes = _with_legend(summaries)
    shares = np.linspace(0, 1, _CDF_POINTS + 1)
    for number, sample in enumerate(samples):
        if sample:
            values = np.quantile(sample, shares, method="inverted_cdf")
            marks = (10 + 7 * number) % 50, 50
            axes.step(values, shares, where="post", markevery=marks, **_style(number))
    axes.set(xlabel=label, ylabel="cumulative share", ylim=(0, 1.02))
    axes.locator_params(axis="x", nbins=5)
    return figure


def _with_legend(summaries: Sequence[Summary], ticks_in: float = 0.0) -> tuple[Figure, Axes]:
    """The legend goes beneath and the figure grows with it, so no name covers a curve."""
    labels = [_wrapped(each.policy, _LETTERS_ACROSS) for each in summaries]
    legend_in = _LINE_IN * sum(label.count("\n") + 1.1 for label in labels)
    size = _WIDTH_IN, _PLOT_HEIGHT_IN + ticks_in + legend_in
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots()
    lines = [axes.plot([], [], **_style(number))[0] for number in range(len(labels))]
    figure.legend(lines, labels, loc="outside lower left", handlelength=3.5)
    return figure, axes


def _style(number: int) -> dict[str, Any]:
    return {
        "color": _COLOURS[number % len(_COLOURS)],
        "linestyle": _DASHES[number % len(_DASHES)],
        "marker": _MARKS[number % len(_MARKS)],
        "markersize": 3.5,
        "linewidth": 1.1,
    }


def _wrapped(text: str, letters: int) -> str:
    return textwrap.fill(text, letters, max_lines=5, placeholder="\N{HORIZONTAL ELLIPSIS}")


def _image(figure: Figure, kind: str) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format=kind, metadata=dict.fromkeys(_UNDATED[kind]))
    return image.getvalue()

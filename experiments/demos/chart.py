"""A demo's chart."""

from pathlib import Path

from matplotlib.figure import Figure

from hocket.experiments.demos.results import DemoResults

_BASELINE_COLOURS = ("#9a9a9a", "#e69f00")
_OUR_COLOUR, _INK = "#0072b2", "#222222"
_BAR_WIDTH = 0.27


def draw(results: DemoResults, title: str, path: Path) -> None:
    """Draw a bar for each job and treatment, with a dot for each run."""
    figure = Figure(figsize=(7.5, 4), dpi=120, layout="constrained")
    axes = figure.subplots()
    jobs, count = list(results.reference_s), len(results.treatments)
    places = range(len(jobs))
    colours = (*_BASELINE_COLOURS[: count - 1], _OUR_COLOUR)
    for number, (label, treatment) in enumerate(results.treatments.items()):
        middles = [place + (number - (count - 1) / 2) * _BAR_WIDTH for place in places]
        means_s = [treatment.seconds(job) for job in jobs]
        axes.bar(middles, means_s, _BAR_WIDTH * 0.92, color=colours[number], label=label)
        for run in treatment.runs:
            (dots,) = axes.plot(middles, [run[job] for job in jobs], ".", color=_INK, markersize=3)
    dots.set_label("one run")
    reach = (count / 2 + 0.1) * _BAR_WIDTH
    lefts, rights = ([place + side * reach for place in places] for side in (-1, 1))
    reference_s = list(results.reference_s.values())
    axes.hlines(reference_s, lefts, rights, _INK, "dashed", linewidth=1, label=results.reference)
    axes.set_xticks(places, jobs)
    axes.set(title=title, ylabel="seconds an iteration")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(path)

"""An experiment as one HTML file that needs nothing beside it."""

import io
from collections.abc import Iterable, Sequence
from html import escape

from matplotlib.figure import Figure

from hocket.emulation.experiments.seeds import CONFIDENCE, Summary, overview, show
from hocket.formats.units import format_rate, format_seconds
from hocket.simulation.scenario import Fault, Scenario

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff;
       max-width: 52rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3rem 1.5rem .3rem 0; border-bottom: 1px solid #ddd; text-align: left }
svg { max-width: 100%; height: auto }
"""


def report(
    title: str, method: str, scenario: Scenario, summaries: Sequence[Summary], notes: Sequence[str]
) -> str:
    """`method` says where the figures come from, and `notes` what they leave out."""
    fabric = scenario.fabric
    jobs = _table(
        ("job", *(each.policy for each in summaries)),
        ((job, *(show(each.by_job[job]) for each in summaries)) for job in summaries[0].by_job),
    )
    faults = _table(
        ("from", "until", "links", "fault"), (_row(scenario, fault) for fault in scenario.faults)
    )
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{escape(title)}</title><style>{_STYLE}</style>
<h1>{escape(title)}</h1>
<p>{escape(method)} The scenario has {len(scenario.jobs)} jobs, {len(fabric.hosts)} hosts and
{len(fabric.switches)} switches.</p>
<p>Slowdown is a job's mean iteration time over its time when only its hosts' own links limit it.
Intervals are {CONFIDENCE:.0%} confidence intervals of the mean over seeds, by Student's t.</p>
{_table(*overview(summaries))}
{"".join(f"<p>{escape(note)}</p>" for note in notes)}
{_chart(summaries)}
<h2>Each job's slowdown</h2>
{jobs}
{f"<h2>Faults</h2>{faults}" if scenario.faults else ""}
</html>
"""


def _row(scenario: Scenario, fault: Fault) -> tuple[str, ...]:
    return (
        format_seconds(fault.at_s),
        "the end" if fault.until_s is None else format_seconds(fault.until_s),
        ", ".join(str(scenario.fabric.links[link]) for link in fault.links),
        f"slowed to {format_rate(fault.rate_bps)}" if fault.rate_bps else "cut",
    )


def _table(headings: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    def row(tag: str, cells: Iterable[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>\n"

    return f"<table>\n{row('th', headings)}{''.join(row('td', cells) for cells in rows)}</table>"


def _chart(summaries: Sequence[Summary]) -> str:
    figure = Figure(figsize=(8, 0.9 + 0.45 * len(summaries)), layout="constrained")
    axes = figure.subplots()
    for row, each in enumerate(summaries):
        seeds = list(each.by_seed.values())
        axes.plot(seeds, [row] * len(seeds), ".", color="#999999")
        if each.slowdown:
            mean, margin = each.slowdown
            axes.errorbar(mean, row, xerr=margin, fmt="o", color="#0072b2", capsize=5)
    axes.set_yticks(range(len(summaries)), [each.policy for each in summaries], parse_math=False)
    axes.set(ylim=(len(summaries) - 0.5, -0.5), xlabel="mean slowdown; a grey dot for each seed")
    axes.spines[["top", "right"]].set_visible(False)
    svg = io.StringIO()
    figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return "<svg" + svg.getvalue().partition("<svg")[2]

"""A sweep as one HTML file that needs nothing beside it."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple

from hocket.experiments.figures import Chart
from hocket.experiments.findings import Findings, Table
from hocket.experiments.plugin_code import PluginCode
from hocket.formats.units import format_seconds
from hocket.simulation.scenario import Scenario

_MOST_JOBS = 50
_MOST_SOURCE_LETTERS = 20_000
# More policies than this go on in a table below, since neither a phone nor paper scrolls sideways.
_POLICIES_A_TABLE = 3
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff;
       max-width: 56rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.6rem; line-height: 1.2 }
h2 { font-size: 1.2rem; margin-top: 2rem; break-after: avoid }
.verdict { font-size: 1.15rem; border-left: 4px solid #0072b2; padding-left: .8rem }
table { border-collapse: collapse; table-layout: fixed; width: 100%; margin: 1rem 0;
        font-variant-numeric: tabular-nums }
th, td { padding: .3rem .6rem .3rem 0; border-bottom: 1px solid #ddd; text-align: left;
         vertical-align: top }
tr, figure { break-inside: avoid }
figure { display: inline-block; vertical-align: top; width: 26rem; max-width: 100%;
         margin: 0 0 1.5rem }
figcaption { font-size: .875rem; color: #555; padding-right: 1rem }
svg { width: 100%; height: auto }
pre { white-space: pre-wrap; font-size: .8rem; background: #f5f5f5; padding: .6rem }
@media (max-width: 30rem) { table { font-size: .8rem } }
@media print { body { font-size: 10pt; margin: 0 } figure { width: 48% } }
"""


class Provenance(NamedTuple):
    """What a reader needs to run the sweep again. `source` is the scenario file's text."""

    file: str
    source: str
    command: str
    version: str
    plugins: Sequence[PluginCode] = ()


def report(findings: Findings, charts: Sequence[Chart], origin: Provenance) -> str:
    sweep = findings.results.sweep
    scenario = next(iter(sweep.scenarios.values()))
    sections = {
        "Mean slowdown at each setting": _narrow_tables(findings.by_point()),
        "Figures": "".join(map(_figure, charts)),
        "Paired differences": _table(findings.pairs()),
        "Link utilisation": _table(findings.link_use())
        or _paragraph(
            "Not known. It is worked out for links between switches, in simulated runs of "
            "scenarios in which no job queues."
        ),
        _jobs_heading(findings): _narrow_tables(findings.by_job(_MOST_JOBS)),
        "Faults" + " of the first setting" * bool(findings.at): _table(_faults(scenario)),
        "Method": _method(findings, scenario, origin),
    }
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{escape(origin.file)}</title><style>{_STYLE}</style>
<h1>{escape(origin.file)}</h1>
<p class="verdict">{escape(findings.verdict())}</p>
{_paragraph(findings.results.method)}
{"".join(_paragraph(str(plugin)) for plugin in origin.plugins)}
{_table(findings.overview())}
{"".join(map(_paragraph, findings.notes()))}
{"".join(f"<h2>{escape(title)}</h2>{body}" for title, body in sections.items() if body)}
</html>
"""


def _jobs_heading(findings: Findings) -> str:
    if (jobs := len(findings.overall[0].by_job)) <= _MOST_JOBS:
        return "Each job's slowdown"
    return f"The {_MOST_JOBS} slowest of {jobs:,} jobs"


def _method(findings: Findings, scenario: Scenario, origin: Provenance) -> str:
    fabric, seeds = scenario.fabric, findings.results.sweep.seeds
    source = origin.source[:_MOST_SOURCE_LETTERS]
    cut = f" Its first {len(source):,} characters follow." * (source != origin.source)
    return "".join(
        (
            _paragraph(
                "Slowdown is a job's mean iteration time over its time when only its hosts' own "
                "links limit it. Intervals are 95% confidence intervals of the mean "
                "over seeds, by Student's t. A difference is paired seed by seed, and is clear "
                "when its interval leaves out zero, with no correction for the number of pairs."
                + " Where no setting is named, all settings count equally."
                * bool(findings.at)
            ),
            _paragraph(f"Made by Hocket {origin.version}, with seeds 0 to {seeds - 1}:"),
            f"<pre>{escape(origin.command)}</pre>",
            _paragraph(
                f"The scenario has {len(scenario.jobs):,} jobs, {len(fabric.hosts):,} hosts and "
                f"{len(fabric.switches):,} switches{' at the first setting' * bool(findings.at)}."
                + cut
            ),
            f"<pre>{escape(source)}</pre>" * bool(source),
        )
    )


def _faults(scenario: Scenario) -> Table:
    rows = [
        (
            format_seconds(fault.at_s),
            "the end" if fault.until_s is None else format_seconds(fault.until_s),
            fault.subject(scenario.fabric),
            fault.effect,
        )
        for fault in scenario.faults
    ]
    return Table(("from", "until", "what", "fault"), rows)


def _paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>\n"


def _figure(chart: Chart) -> str:
    caption, drawing = escape(chart.caption), chart.images["svg"].decode().partition("<svg")[2]
    return (
        f'<figure><svg role="img" aria-label="{caption}"{drawing}'
        f"<figcaption>{caption}</figcaption></figure>\n"
    )


def _narrow_tables(table: Table) -> str:
    """A table with a column for each policy, cut into several that repeat the first column."""
    lines, parts = [table.headings, *table.rows], []
    for first in range(1, len(table.headings), _POLICIES_A_TABLE):
        headings, *rows = [(line[0], *line[first : first + _POLICIES_A_TABLE]) for line in lines]
        parts.append(_table(Table(headings, rows)))
    return "".join(parts)


def _table(table: Table) -> str:
    def row(tag: str, cells: Iterable[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>\n"

    body = "".join(row("td", cells) for cells in table.rows)
    return body and f"<table><thead>{row('th', table.headings)}</thead>{body}</table>\n"

"""metrics.md, from the metrics' definitions and the alert rules that Hocket ships."""

import re
from typing import Any

import yaml

from hocket.controller.web.metric_definitions import METRICS

from .pages import ROOT, Page, codes


def alerts() -> list[dict[str, Any]]:
    groups = yaml.safe_load((ROOT / "deploy/alerts.yaml").read_bytes())["groups"]
    return [rule for group in groups for rule in group["rules"]]


def write() -> Page:
    page = Page("Metrics and alerts", "controller/web/metric_definitions.py and deploy/alerts.yaml")
    page.add(
        "## Metrics",
        """The controller serves these at `/metrics` on its `--http` address. Every replica has
        `hocket_leader`, `hocket_build_info` and the standard `process_` metrics. Only the leader
        has the rest, and its counters restart with a reload. A job's series end with the job, and
        its label is `training_job`, since Prometheus keeps `job` for the target.""",
    )
    rows = []
    for name, metric in METRICS.items():
        suffixes = ("_count", "_sum") if metric.kind == "summary" else ("",)
        series = codes(f"hocket_{name}{suffix}" for suffix in suffixes)
        rows.append(
            (series, metric.kind, codes(metric.labels), page.described(name, metric.meaning))
        )
    page.table(("metric", "type", "labels", "meaning"), rows)
    page.add(
        "## Alerts",
        """[`deploy/alerts.yaml`](../../deploy/alerts.yaml) has these rules, for a scrape job named
        `hocket`. [Incidents](incidents.md) says which kinds raise which alert.""",
    )
    page.table(
        ("alert", "severity", "after", "summary"),
        (
            (
                f"`{rule['alert']}`",
                rule["labels"]["severity"],
                rule.get("for", "at once"),
                page.described(rule["alert"], _summary(rule)),
            )
            for rule in alerts()
        ),
    )
    return page


def _summary(rule: dict[str, Any]) -> str:
    """A label or the value stands in the summary by its name, in capitals."""
    template = rule["annotations"].get("summary", "")
    return re.sub(r"{{ \$(?:labels\.)?(\w+).*?}}", lambda found: found[1].upper(), template)

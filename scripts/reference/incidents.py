"""incidents.md, from the kinds of incident, their advice, and the alerts that they raise."""

import re
from typing import get_args

from hocket.diagnosis.advice import GUIDES, general_advice
from hocket.diagnosis.incidents import Kind

from .metrics import alerts
from .pages import Page, codes

# These kinds' alerts watch a metric other than `hocket_incidents`.
_BY_OTHER_METRICS = {
    "link_down": "HocketLinkIsOutOfUse",
    "miswired_link": "HocketLinkIsOutOfUse",
    "held_link": "HocketLinkIsOutOfUse",
    "switch_away": "HocketSwitchIsAway",
    "job_stalled": "HocketJobIsStalled",
}


def write() -> Page:
    page = Page("Incidents", "diagnosis/advice.py and deploy/alerts.yaml")
    page.add(
        """An incident names what is at fault, the evidence, the jobs that are harmed, and what
        Hocket did. It ends when evidence disproves it. `hocket status`, the web page, `GetState`
        and the metric `hocket_incidents` all give its kind. A kind that raises no
        [alert](metrics.md#alerts) can stand on a healthy fabric."""
    )
    for severity in ("critical", "warning", "notice"):
        page.add(f"## {severity.capitalize()}")
        rows = (
            (
                f"`{kind}`",
                page.described(kind, GUIDES[kind].title),
                page.described(kind, general_advice(kind)),
                codes(_alerts_of(kind)),
            )
            for kind in get_args(Kind)
            if GUIDES[kind].severity == severity
        )
        page.table(("kind", "what is wrong", "what to do", "alert"), rows)
    return page


def _alerts_of(kind: str) -> list[str]:
    """A rule raises the kinds that it selects before its first `unless`."""
    names = [_BY_OTHER_METRICS[kind]] if kind in _BY_OTHER_METRICS else []
    for rule in alerts():
        selector = rule["expr"].partition("unless")[0]
        matchers = re.findall(r'\bkind(=~|!~|=)"(.*?)"', selector)
        if matchers and all((kind in kinds.split("|")) != (op == "!~") for op, kinds in matchers):
            names.append(rule["alert"])
    return names

"""Incidents as the page draws them, whether they are open or come from the history."""

from collections import Counter
from collections.abc import Sequence
from heapq import nsmallest
from itertools import islice
from typing import Any

from hocket.diagnosis.advice import GUIDES, action_on, advice_on, severity_of, urgency
from hocket.diagnosis.costs import all_costs, describe
from hocket.diagnosis.incidents import JOBS_KEPT, Incident

Document = dict[str, Any]

MOST_OPEN = 50
MOST_ENDED = 3
NAMED_IN_A_LIST = 4


def incident_view(
    incident: Incident, most: int = JOBS_KEPT, is_open: bool = True, until: float | None = None
) -> Document:
    """It names at most `most` jobs, hosts and switches. `until` is when it was last seen."""
    link, is_open = incident.link, is_open and incident.ended_unix_s is None
    nodes = incident.switches + incident.hosts
    return {
        "key": incident.key,
        "id": incident.id,
        "kind": incident.kind,
        "severity": severity_of(incident),
        "title": GUIDES[incident.kind].title,
        "component": incident.component,
        "summary": incident.summary,
        "stack": incident.stack,
        "action": action_on(incident),
        "is_avoided": incident.is_avoided,
        "advice": advice_on(incident),
        "link": f"{link.a}:{link.a_port}" if link else None,
        "nodes": nodes[:most],
        "node_count": len(nodes),
        "costs": [
            {"job": each.job, "basis": each.basis, "summary": describe(each, not is_open)}
            for each in islice(all_costs(incident), most)
        ],
        "job_count": len(incident.jobs),
        "has_more_jobs": len(incident.jobs) >= JOBS_KEPT,
        "state": "open" if is_open else "ended" if incident.ended_unix_s else "unknown",
        "began": incident.began_unix_s,
        "until": None if is_open else incident.ended_unix_s or until,
    }


def overview(now_open: Sequence[Incident], ended: Sequence[Incident]) -> Document:
    """The most urgent of those that are open, and the last that ended."""
    urgent, latest = nsmallest(MOST_OPEN, now_open, key=urgency), ended[-MOST_ENDED:][::-1]
    return {
        "incidents": [incident_view(each, NAMED_IN_A_LIST) for each in urgent],
        "incident_count": len(now_open),
        "severities": Counter(map(severity_of, now_open)),
        "ended_incidents": [incident_view(each, NAMED_IN_A_LIST) for each in latest],
        "has_more_ended": len(ended) > MOST_ENDED,
    }

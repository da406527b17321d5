"""The documents of the page's history. A worker makes them from the file, and encodes them too."""

import json
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from heapq import nlargest
from itertools import groupby, islice, pairwise
from pathlib import Path
from typing import Any

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from hocket.controller.api import history_answers as answers
from hocket.controller.status.history.past_state import PastState
from hocket.controller.status.history.reader import Reader, Window, reading
from hocket.controller.status.history.series import Stretch, job_series, link_series
from hocket.controller.web.incident_views import NAMED_IN_A_LIST, incident_view
from hocket.formats.errors import InputError
from hocket.formats.timestamps import LATEST
from hocket.proto.v1 import history_pb2 as pb

Document = dict[str, Any]

MOST_RUNS = 100
MOST_EVENTS = 50
MOST_INCIDENTS = 50
MOST_MATCHES = 40
MOST_MOVES = 8
MOST_CHANNELS = 16
MOST_LANES = 12
_SHORTEST_WINDOW_S = 60.0


@dataclass(frozen=True)
class Query:
    """A job, a link as `NODE:PORT`, a node, or none of them; at a time, or in a span up to it."""

    job: str
    link: str
    node: str
    at: float
    span_s: float
    text: str
    """A part of a job's name, or an incident's key."""

    @classmethod
    def of(cls, values: Mapping[str, str]) -> "Query":
        try:
            at, span_s = float(values.get("at", LATEST)), float(values.get("span", 3600))
        except ValueError:
            raise InputError("`at` and `span` are numbers of seconds") from None
        if not (0 <= at <= LATEST and _SHORTEST_WINDOW_S <= span_s <= LATEST):
            raise InputError("`at` is a Unix time, and `span` is at least a minute")
        job, link, node, text = (values.get(key, "") for key in ("job", "link", "node", "text"))
        return cls(job, link, node, at, span_s, text)

    @property
    def place(self) -> list[str]:
        return [name for name in (self.link, self.node) if name]


def encoded(path: Path, view: str, query: Query) -> bytes:
    document = _VIEWS[view](path, query)
    return json.dumps(document, separators=(",", ":"), allow_nan=False).encode()


def window_view(path: Path, query: Query) -> Document:
    """The charts, the runs and the events of as much of the span as the history has."""
    with reading(path) as reader:
        kept = reader.kept
        until = min(max(query.at, kept.since + query.span_s), kept.until)
        since = min(max(until - query.span_s, kept.since), until - _SHORTEST_WINDOW_S)
        window = Window(since, until)
        spells = pairwise(reader.spells)
        gaps = [Stretch(a.until, b.since, "not recorded") for a, b in spells if b.since > since]
        document: Document = {"window": window, "kept": kept, "gaps": gaps}
        document |= {"caveats": _caveats(reader, window), **_incidents(reader, window, query)}
        if query.job:
            measured, ideal, stalls = job_series(reader, query.job, window)
            document["job"] = {"measured": vars(measured), "ideal": vars(ideal), "stalls": stalls}
        elif query.link:
            link = link_series(reader, query.link, window)
            longest = nlargest(MOST_LANES, link.jobs.items(), key=lambda each: _length_s(each[1]))
            document["link"] = asdict(link) | {"jobs": sorted(longest), "job_count": len(link.jobs)}
    if not query.place:
        runs = pb.ListRunsRequest(since=since, until=until, job=query.job, limit=MOST_RUNS)
        document["runs"] = _document(answers.list_runs(path, runs))
    asked = pb.ListEventsRequest(
        since=since, until=until, job=query.job, place=query.place, limit=MOST_EVENTS
    )
    events = answers.list_events(path, asked)
    for event in events.events:
        del event.moves[MOST_MOVES:]
    return document | _document(events)


def _caveats(reader: Reader, window: Window) -> list[Document]:
    """One that holds for only a part of the window says for which."""
    runs = [list(run) for _, run in groupby(reader.spells_in(window), lambda spell: spell.caveat)]
    return [
        {"text": run[0].caveat, "during": (run[0].since, run[-1].until) if runs[1:] else None}
        for run in runs
        if run[0].caveat
    ]


def _incidents(reader: Reader, window: Window, query: Query) -> Document:
    found = reader.reports(window, query.job, query.place)
    incidents = [
        incident_view(incident, NAMED_IN_A_LIST, state == "open", until)
        for incident, until, state in islice(found, MOST_INCIDENTS)
    ]
    return {"incidents": incidents, "has_more_incidents": next(found, None) is not None}


def past_incident_view(path: Path, query: Query) -> Document:
    with reading(path) as reader:
        incident, until, _ = reader.report(query.text)
    return incident_view(incident, is_open=False, until=until)


def run_view(path: Path, query: Query) -> Document:
    """The last run of a job that is not running."""
    with reading(path) as reader:
        if not (runs := reader.runs(Window(), query.job) if query.job else []):
            raise InputError("the history has no run of that job")
        incidents = _incidents(reader, Window(runs[0].since), query)
        run = _document(answers.run_message(reader, runs[0]))
    return {"run": run, "run_count": len(runs), **incidents}


def matches_view(path: Path, query: Query) -> Document:
    """The jobs that have ended, and whose names hold a text."""
    with reading(path) as reader:
        runs = [run for run in reader.runs_like(query.text) if run.state != "running"]
        listed = [_document(answers.run_message(reader, run)) for run in runs[:MOST_MATCHES]]
    return {"runs": listed, "count": len(runs)}


def moment_view(path: Path, query: Query) -> Document:
    """Why the job was slow at that time, or who was on the link or on the busiest links.

    It gives no answer that the next sample would change.
    """
    with reading(path) as reader:
        past = PastState(reader, query.at)
        interval_s = past.spell.interval_s
        if time.time() - query.at < 2 * interval_s and not past.is_sampled:
            raise InputError(f"this moment is still being sampled, which takes {interval_s:g} s")
    if query.job:
        told = answers.explain_at(
            path, pb.ExplainAtRequest(question={"job": query.job}, at=query.at)
        )
        flow_count = len(told.flows)
        del told.flows[MOST_CHANNELS:], told.hosts[:]
        return _document(told) | {"flow_count": flow_count}
    then = answers.load_at(path, pb.GetLoadAtRequest(question={"place": query.place}, at=query.at))
    busiest = nlargest(
        MOST_CHANNELS,
        then.load.channels,
        key=lambda c: (len(c.jobs) > 1, max(c.measured_bps, c.predicted_bps) / c.rate_bps),
    )
    channels = [_document(channel) for channel in busiest]
    return {
        "caveat": then.caveat,
        "sampled": (then.since, then.until),
        "channels": channels,
        "channel_count": len(then.load.channels),
    }


def _length_s(stretches: list[Stretch]) -> float:
    return sum(each.until - each.since for each in stretches)


def _document(message: Message) -> Document:
    return MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )


_VIEWS = {
    "window": window_view,
    "moment": moment_view,
    "incident": past_incident_view,
    "run": run_view,
    "jobs": matches_view,
}

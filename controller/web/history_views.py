"""The documents of the page's history. A worker makes them from the file, and encodes them too."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from heapq import nlargest
from itertools import pairwise
from pathlib import Path
from typing import Any

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from hocket.controller.api import history_answers as answers
from hocket.controller.status.history.reader import Window, reading
from hocket.controller.status.history.series import Stretch, job_series, link_series
from hocket.formats.errors import InputError
from hocket.formats.timestamps import LATEST
from hocket.proto.v1 import history_pb2 as pb

Document = dict[str, Any]

MOST_RUNS = 100
MOST_EVENTS = 50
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

    @classmethod
    def of(cls, values: Mapping[str, str]) -> "Query":
        try:
            at, span_s = float(values.get("at", LATEST)), float(values.get("span", 3600))
        except ValueError:
            raise InputError("`at` and `span` are numbers of seconds") from None
        if not (0 <= at <= LATEST and _SHORTEST_WINDOW_S <= span_s <= LATEST):
            raise InputError("`at` is a Unix time, and `span` is at least a minute")
        return cls(
            values.get("job", ""), values.get("link", ""), values.get("node", ""), at, span_s
        )

    @property
    def place(self) -> list[str]:
        return [name for name in (self.link, self.node) if name]


def encoded(path: Path, view: str, query: Query) -> bytes:
    document = (window_view if view == "window" else moment_view)(path, query)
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
        caveats = dict.fromkeys(spell.caveat for spell in reader.spells_in(window) if spell.caveat)
        document: Document = {"window": window, "kept": kept, "gaps": gaps, "caveats": [*caveats]}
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


def moment_view(path: Path, query: Query) -> Document:
    """Why the job was slow at that time, or who was on the link or on the busiest links."""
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
    return {"caveat": then.caveat, "channels": channels, "channel_count": len(then.load.channels)}


def _length_s(stretches: list[Stretch]) -> float:
    return sum(each.until - each.since for each in stretches)


def _document(message: Message) -> Document:
    return MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )

"""The History service's replies, made from a history file. A worker runs these, or the CLI does."""

from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

from google.protobuf.message import Message

from hocket.controller.api.access import ForbiddenError
from hocket.controller.api.explanations import channel_message, explanation_message
from hocket.controller.api.messages import host_named
from hocket.controller.api.state import incident_message, route_messages
from hocket.controller.status.history.past_state import PastState
from hocket.controller.status.history.reader import JobRun, Reader, Window, reading
from hocket.formats.errors import InputError
from hocket.formats.timestamps import LATEST
from hocket.proto.v1 import history_pb2 as pb
from hocket.topology.naming import resolve_channels

_USUAL_LIMIT = 100
_MOST_LISTED = 10_000
_MOST_MOVES = 100_000
_HOUR_S = 3600


def explain_at(
    path: Path, request: pb.ExplainAtRequest, only_run: str | None = None
) -> pb.PastExplanation:
    """`only_run` is the nonce of the one run that the caller may ask about."""
    question = request.question
    with reading(path) as reader:
        past = PastState(reader, _checked("at", request.at))
        fabric, run = past.fabric, reader.run_at(question.job, past.at)
        if only_run not in (None, run.nonce):
            raise ForbiddenError("a job's token does not serve an earlier job of the same name")
        ends = host_named(fabric, question.src), host_named(fabric, question.dst)
        told, routed = past.explain(run, ends if any(ends) else None)
    reply = pb.PastExplanation(
        explanation=explanation_message(fabric, told),
        at=past.at,
        run=run_message(reader, run),
        caveat=past.spell.caveat,
        hosts=routed.job.hosts if routed else (),
    )
    for flow, route in routed.routes.items() if routed else ():
        reply.flows.add(src=flow.src, dst=flow.dst, paths=route_messages(fabric, route))
    return reply


def load_at(path: Path, request: pb.GetLoadAtRequest) -> pb.PastLoad:
    place = request.question.place
    with reading(path) as reader:
        past = PastState(reader, _checked("at", request.at))
        loads = past.loads(resolve_channels(past.fabric, place))
    since, until = past.sampled
    reply = pb.PastLoad(at=past.at, since=since, until=until, caveat=past.spell.caveat)
    reply.load.unmeasured_channels = sum(each.measured_bps is None for each in loads)
    listed = (each for each in loads if place or each.is_notable)
    reply.load.channels.extend(channel_message(past.fabric, each) for each in listed)
    return reply


def list_runs(path: Path, request: pb.ListRunsRequest) -> pb.JobRuns:
    with reading(path) as reader:
        window = _window(request)
        runs = [reader.within(run, window) for run in reader.runs(window, request.job)]
    runs.sort(key=lambda run: -run.lost_gpu_s)
    return pb.JobRuns(
        runs=[run_message(reader, run) for run in runs[: _limit(request.limit)]],
        count=len(runs),
        lost_gpu_hours=sum(run.lost_gpu_s for run in runs) / _HOUR_S,
        kept_since=reader.kept.since,
        kept_until=reader.kept.until,
    )


def list_events(path: Path, request: pb.ListEventsRequest) -> pb.PastEvents:
    reply, room = pb.PastEvents(), _MOST_MOVES
    with reading(path) as reader:
        found = reader.events(_window(request), request.job or None, request.place)
        for event in islice(found, _limit(request.limit)):
            fabric = event.fabric
            link = None if event.link is None else fabric.links[event.link]
            message = reply.events.add(
                at=event.at,
                kind=event.kind,
                summary=event.text,
                job=event.job,
                link=(link.a, link.b) if link else (),
                move_count=len(event.moves),
            )
            for src, dst, *routes in event.moves[:room]:
                before, after = (route_messages(fabric, route) for route in routes)
                message.moves.add(src=src, dst=dst, before=before, after=after)
            room -= len(message.moves)
        reply.more = next(found, None) is not None
    reply.events.reverse()
    return reply


def list_incidents(path: Path, request: pb.ListIncidentsRequest) -> pb.PastIncidents:
    reply = pb.PastIncidents()
    with reading(path) as reader:
        found = reader.reports(_window(request), request.job, request.place)
        for incident, until, state in islice(found, _limit(request.limit)):
            reply.incidents.add(incident=incident_message(incident), until=until, state=state)
        reply.more = next(found, None) is not None
    return reply


def run_message(reader: Reader, run: JobRun) -> pb.JobRun:
    return pb.JobRun(
        job=run.name,
        gpus=run.gpus,
        since=run.since,
        until=min(run.until, reader.kept.until),
        state=run.state,
        gpu_hours=run.gpu_s / _HOUR_S,
        lost_gpu_hours=run.lost_gpu_s / _HOUR_S if run.judged_gpu_s else None,
        stalled_gpu_hours=run.stalled_gpu_s / _HOUR_S,
        unknown_gpu_hours=max(0.0, run.gpu_s - run.judged_gpu_s - run.stalled_gpu_s) / _HOUR_S,
        worst_slowdown=run.worst_slowdown,
        worst_at=run.worst_at,
    )


def _checked(field: str, timestamp: float) -> float:
    if not 0 <= timestamp <= LATEST:
        raise InputError(f"{field}: must be a Unix time, in seconds")
    return timestamp


def _window(request: pb.ListRunsRequest | pb.ListEventsRequest | pb.ListIncidentsRequest) -> Window:
    until = request.until if request.HasField("until") else LATEST
    window = Window(_checked("since", request.since), _checked("until", until))
    if window.until < window.since:
        raise InputError("until: must not come before since")
    return window


def _limit(asked: int) -> int:
    if asked > _MOST_LISTED:
        raise InputError(f"limit: must be at most {_MOST_LISTED:,}")
    return asked or _USUAL_LIMIT


BY_CALL: dict[str, Callable[[Path, Any], Message]] = {
    "ExplainAt": explain_at,
    "GetLoadAt": load_at,
    "ListRuns": list_runs,
    "ListEvents": list_events,
    "ListIncidents": list_incidents,
}

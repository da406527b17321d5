"""`hocket history`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from hocket.cli import past, remote
from hocket.cli.options import Json
from hocket.cli.output import print_table
from hocket.cli.status import print_incident
from hocket.formats.timestamps import format_timestamp
from hocket.formats.units import counted

if TYPE_CHECKING:
    from hocket.proto.v1.controller_pb2 import FlowState
    from hocket.proto.v1.history_pb2 import JobRun

app = typer.Typer(help="Look back at jobs, incidents, faults and decisions.", no_args_is_help=True)

_MOVES_SHOWN = 8

Top = Annotated[int, typer.Option(min=1, max=10_000, help="List at most this many.")]
Job = Annotated[str, typer.Option(help="List only what concerns this job.")]
Place = Annotated[
    list[str] | None,
    typer.Argument(
        help="List only what concerns a switch, a host, a server, or the link between two ends."
    ),
]


@app.command()
def jobs(
    job: Annotated[
        str, typer.Argument(help="List only the runs of the job that has this name.")
    ] = "",
    since: past.Since = None,
    until: past.Until = None,
    top: Top = 100,
    file: past.File = None,
    address: remote.Address = remote.DEFAULT_ADDRESS,
    token: remote.Token = None,
    ca_file: remote.CaFile = None,
    as_json: Json = False,
) -> None:
    """List running and ended jobs, by the GPU-hours that they lost to the network."""
    from hocket.proto.v1.history_pb2 import ListRunsRequest

    request = ListRunsRequest(job=job, limit=top, **past.window(since, until))
    found = past.Source(file, address, token, ca_file).ask("ListRuns", request)
    if as_json:
        remote.print_message(found)
        return
    if found.runs:
        totals = ("GPU-hours", "lost to network", "stalled", "unknown")
        print_table(("job", "GPUs", "from", "to", *totals, "slowest"), map(_run_row, found.runs))
        lost = past.gpu_hours(found.lost_gpu_hours)
        listed = f", of which {len(found.runs):,} are listed" * (found.count > len(found.runs))
        print(
            f"\nKnown to be lost to the network: {lost} GPU-hours, in {found.count:,} runs{listed}."
        )
    else:
        print("No job ran in that time.")
    reach = map(format_timestamp, (found.kept_since, found.kept_until))
    print(f"The history reaches from {' to '.join(reach)}.")


def _run_row(run: "JobRun") -> tuple[object, ...]:
    ends = {"running": "running", "ended": _local(run.until)}
    return (
        run.job,
        run.gpus,
        _local(run.since),
        ends.get(run.state, f"after {_local(run.until)}"),
        past.gpu_hours(run.gpu_hours),
        past.loss_of(run),
        *(past.gpu_hours(h) if h else "" for h in (run.stalled_gpu_hours, run.unknown_gpu_hours)),
        f"{run.worst_slowdown:.2f} at {_local(run.worst_at)}" if run.worst_slowdown else "",
    )


@app.command()
def events(
    place: Place = None,
    job: Job = "",
    since: past.Since = None,
    until: past.Until = None,
    top: Top = 100,
    file: past.File = None,
    address: remote.Address = remote.DEFAULT_ADDRESS,
    token: remote.Token = None,
    ca_file: remote.CaFile = None,
    as_json: Json = False,
) -> None:
    """List arrivals, stalls and faults, and which flows were moved from where to where."""
    from hocket.proto.v1.history_pb2 import ListEventsRequest

    request = ListEventsRequest(job=job, place=place, limit=top, **past.window(since, until))
    found = past.Source(file, address, token, ca_file).ask("ListEvents", request)
    if as_json:
        remote.print_message(found)
        return
    if found.more:
        print(f"These are the last {top:,}. For earlier ones, give --until or a larger --top.")
    for event in found.events:
        print(f"{_local(event.at)}  {event.summary}")
        for move in event.moves[:_MOVES_SHOWN]:
            print(
                f"    {move.src} to {move.dst}: was {_ways(move.before)}, now {_ways(move.after)}"
            )
        if event.move_count > _MOVES_SHOWN:
            more = counted(event.move_count - _MOVES_SHOWN, "more flow")
            print(f"    and {more}, which --json lists")
    if not found.events:
        print("No such event was recorded.")


@app.command()
def incidents(
    place: Place = None,
    job: Job = "",
    since: past.Since = None,
    until: past.Until = None,
    top: Top = 100,
    file: past.File = None,
    address: remote.Address = remote.DEFAULT_ADDRESS,
    token: remote.Token = None,
    ca_file: remote.CaFile = None,
    as_json: Json = False,
) -> None:
    """List past and open incidents, with what each cost and what was done."""
    from hocket.proto.v1.history_pb2 import ListIncidentsRequest

    request = ListIncidentsRequest(job=job, place=place, limit=top, **past.window(since, until))
    found = past.Source(file, address, token, ca_file).ask("ListIncidents", request)
    if as_json:
        remote.print_message(found)
        return
    if found.more:
        print(f"These are the last {top:,}. For earlier ones, give --until or a larger --top.")
    for report in reversed(found.incidents):
        began, end = _local(report.incident.began_unix_seconds), _local(report.until)
        spans = {"open": f"since {began}", "ended": f"from {began} to {end}"}
        print_incident(report.incident, spans.get(report.state, f"from {began} to after {end}"))
    if not found.incidents:
        print("No such incident was recorded.")


def _local(unix_s: float) -> str:
    return format_timestamp(unix_s, with_zone=False)


def _ways(paths: Iterable["FlowState.Path"]) -> str:
    ways = (" > ".join(p.nodes[1:-1]) + f" ({p.share:.0%})" * (p.share < 1) for p in paths)
    return " and ".join(ways) or "without a route"

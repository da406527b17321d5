"""`hocket links`."""

from typing import TYPE_CHECKING, Annotated

import typer

from hocket.cli import past, remote
from hocket.cli.options import Json
from hocket.cli.output import print_json, print_table
from hocket.formats.timestamps import format_timestamp
from hocket.formats.units import format_rate

if TYPE_CHECKING:
    from hocket.proto.v1.operations_pb2 import Load


def links(
    place: Annotated[
        list[str] | None,
        typer.Argument(
            help="List only the links of a switch, a host or a server, or those between two ends."
        ),
    ] = None,
    top: Annotated[
        int, typer.Option(min=1, help="List this many links. --json has them all.")
    ] = 20,
    at: past.At = None,
    file: past.File = None,
    address: remote.Address = remote.DEFAULT_ADDRESS,
    token: remote.Token = None,
    ca_file: remote.CaFile = None,
    as_json: Json = False,
) -> None:
    """List the busiest links, with their measured and predicted load, jobs and errors."""
    from hocket.proto.v1.history_pb2 import GetLoadAtRequest
    from hocket.proto.v1.operations_pb2 import GetLoadRequest

    past.check_at(at, file)
    question, then = GetLoadRequest(place=place), None
    if at is None:
        with remote.controller(address, token, ca_file) as stub:
            load = stub.GetLoad(question, timeout=remote.TIMEOUT_S)
    else:
        request = GetLoadAtRequest(question=question, at=past.moment("--at", at))
        then = past.Source(file, address, token, ca_file).ask("GetLoadAt", request)
        load = then.load
    if as_json:
        print_json(past.flattened(then, "load") if then else remote.as_document(load))
        return
    if then:
        span_s = then.until - then.since
        means = f" Measured loads are means over {span_s:.0f} s." if span_s else ""
        print(f"At {format_timestamp(then.at)}.{means} {then.caveat}".rstrip(), end="\n\n")
    busiest = sorted(load.channels, key=_concern)
    headings = ("from", "to", "rate", "measured", "predicted", "background", "jobs")
    if any(channel.events_per_second for channel in busiest[:top]):
        rows = ((*_row(channel), _events(channel)) for channel in busiest[:top])
        print_table((*headings, "events a second"), rows)
    else:
        print_table(headings, map(_row, busiest[:top]))
    if unread := load.unmeasured_channels:
        reason = f"whose counters {'were' if then else 'are'} not read"
        print(f"The load is unknown on {unread:,} directions of links, {reason}.")


def _concern(channel: "Load.Channel") -> tuple[float, float]:
    """Damaged frames come first, since a link that has them may carry little."""
    load = max(channel.measured_bps, channel.predicted_bps) / channel.rate_bps
    return -channel.events_per_second.get("errors", 0.0), -load


def _events(channel: "Load.Channel") -> str:
    if not channel.events_per_second:
        return "unknown"
    seen = sorted((name, rate) for name, rate in channel.events_per_second.items() if rate)
    return (
        ", ".join(f"{name} {rate:{',.0f' if rate >= 10 else '.2g'}}" for name, rate in seen)
        or "none"
    )


def _row(channel: "Load.Channel") -> tuple[str, ...]:
    def share(rate_bps: float) -> str:
        return f"{rate_bps / channel.rate_bps:.0%}"

    state = channel.out_of_use or ("slow" if channel.slow_bps else "")
    by_job = sorted(channel.predicted_bps_by_job.items(), key=lambda each: (-each[1], each[0]))
    return (
        f"{channel.src}:{channel.src_port}",
        channel.dst,
        format_rate(channel.slow_bps or channel.rate_bps) + f" ({state})" * bool(state),
        "unknown" if channel.unmeasured else share(channel.measured_bps),
        share(channel.predicted_bps),
        "unknown" if channel.unmeasured else share(channel.background_bps),
        ", ".join(f"{job} {share(rate_bps)}" for job, rate_bps in by_job),
    )

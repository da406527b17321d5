"""`hocket links`."""

from typing import Annotated

import typer

from hocket.cli import remote
from hocket.cli.options import Json
from hocket.cli.output import print_table
from hocket.formats.units import format_rate


def links(
    top: Annotated[int, typer.Option(min=1, help="How many to list; --json has them all.")] = 20,
    address: remote.Address = remote.DEFAULT_ADDRESS,
    token: remote.Token = None,
    ca_file: remote.CaFile = None,
    as_json: Json = False,
) -> None:
    """List the busiest links, with their measured and predicted load."""
    from hocket.proto.v1.operations_pb2 import GetLoadRequest

    with remote.controller(address, token, ca_file) as stub:
        load = stub.GetLoad(GetLoadRequest(), timeout=remote.TIMEOUT_S)
    if as_json:
        remote.print_message(load)
        return
    busiest = sorted(
        load.channels, key=lambda c: -max(c.measured_bps, c.predicted_bps) / c.rate_bps
    )
    print_table(
        ("from", "to", "rate", "measured", "predicted", "background", "jobs"),
        (
            (
                f"{c.src}:{c.src_port}",
                c.dst,
                f"{format_rate(c.slow_bps)} (slow)" if c.slow_bps else format_rate(c.rate_bps),
                "unknown" if c.unmeasured else f"{c.measured_bps / c.rate_bps:.0%}",
                f"{c.predicted_bps / c.rate_bps:.0%}",
                "unknown" if c.unmeasured else f"{c.background_bps / c.rate_bps:.0%}",
                ", ".join(c.jobs),
            )
            for c in busiest[:top]
        ),
    )
    if unread := load.unmeasured_channels:
        print(
            f"The load is unknown on {unread:,} directions of links, whose counters are not read."
        )

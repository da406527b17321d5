"""`hocket trace`."""

from typing import Annotated

import typer

from hocket.cli import remote
from hocket.cli.options import Json
from hocket.cli.output import print_table


def trace(
    src: Annotated[
        str, typer.Argument(help="The packet leaves the host that has this name or address.")
    ],
    dst: Annotated[
        str, typer.Argument(help="The packet goes to the host that has this name or address.")
    ],
    source_port: Annotated[
        int, typer.Option(min=0, max=65535, help="The packet leaves from this port.")
    ] = 50000,
    destination_port: Annotated[
        int,
        typer.Option(
            min=0,
            max=65535,
            help="The packet goes to this port. By default it is that of the reported connection.",
        ),
    ] = 0,
    udp: Annotated[bool, typer.Option("--udp", help="Trace UDP, as for RoCE; not TCP.")] = False,
    address: remote.Address = remote.DEFAULT_ADDRESS,
    token: remote.Token = None,
    ca_file: remote.CaFile = None,
    as_json: Json = False,
) -> None:
    """Follow a packet through Hocket's rules, as the switches have confirmed them."""
    from hocket.proto.v1.operations_pb2 import TraceRequest

    request = TraceRequest(
        src=src, dst=dst, udp=udp, source_port=source_port, destination_port=destination_port
    )
    with remote.controller(address, token, ca_file) as stub:
        reply = stub.Trace(request, timeout=remote.TIMEOUT_S)
    if as_json:
        remote.print_message(reply)
        return
    if len(reply.journeys) > 1:
        print(f"The switches' hashing takes one of these {len(reply.journeys)} ways:")
    for journey in reply.journeys:
        print(f"{' > '.join(journey.path.nodes)}: {journey.ending}")
    if len(reply.journeys) == 1:
        path, rules = reply.journeys[0].path, reply.journeys[0].rules
        print()
        hops = zip(path.nodes[1:], rules, [*path.ports[1:], "none"], strict=False)
        print_table(("switch", "rule", "out by port"), hops)

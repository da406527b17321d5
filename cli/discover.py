"""`hocket fabric discover` and `hocket fabric probe`."""

import errno
import json
import socket
import sys
from pathlib import Path
from typing import Annotated

import typer

from hocket.cli import switches
from hocket.cli.files import save
from hocket.cli.settings import Config, settings_of
from hocket.formats.errors import InputError

_CLOSED_PORT = 33434
"""Traceroute's own, on which nothing listens."""

HostsFile = Annotated[
    Path,
    typer.Argument(
        metavar="FILE", help="Give the fabric file in use, or one with only its `hosts`."
    ),
]
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", help="Write to this file, in place of standard output."),
]


def discover(
    context: typer.Context,
    file: HostsFile,
    traces: Annotated[
        list[Path] | None,
        typer.Argument(
            help="Read the traces that `hocket fabric probe` wrote. With none, the switches "
            "are asked."
        ),
    ] = None,
    output: Output = None,
    link_rate: Annotated[
        str | None,
        typer.Option(metavar="RATE", help="Give this speed to the links that FILE lacks."),
    ] = None,
    wait: switches.Wait = 15,
    config: Config = None,
) -> None:
    """Write the fabric that switches or probes show. Exits 1 if FILE's links differ from it."""
    import asyncio

    from hocket.formats.documents import as_yaml
    from hocket.formats.units import parse_rate
    from hocket.topology.discovery.result import result_of
    from hocket.topology.discovery.seen import read_declared
    from hocket.topology.discovery.traces import discover_from_traces, read_traces

    declared = read_declared(file)
    try:
        rate_bps = parse_rate(link_rate) if link_rate else None
    except InputError as error:
        raise InputError(f"--link-rate: {error}") from None
    if traces:
        seen = discover_from_traces([t for path in traces for t in read_traces(path, declared)])
    else:
        from hocket.controller.forwarding.discovery import discover_from_switches

        settings = settings_of(context, config)
        seen = asyncio.run(discover_from_switches(declared.addresses, settings, wait))
    document, differences, notes = result_of(seen, declared, rate_bps)
    is_json = output and output.suffix.lower() == ".json"
    _write(
        json.dumps(document) + "\n" if is_json else as_yaml(document), output, file, *traces or ()
    )
    counts = ", ".join(f"{len(document.get(k, ()))} {k}" for k in ("hosts", "switches", "links"))
    verdict = [] if differences is None else differences or [f"the same as {file}"]
    lines = [*(f"note: {note}" for note in notes), f"found {counts}", *verdict]
    sys.stderr.writelines(f"{line}\n" for line in lines)
    raise typer.Exit(1 if differences else 0)


def probe(
    file: HostsFile,
    output: Output = None,
    traces: Annotated[
        int, typer.Option(min=1, max=10_000, help="Send this many traces from each NIC.")
    ] = 32,
    probes_per_second: Annotated[
        float,
        typer.Option(
            min=0.01, max=1000, help="Send at most this many probes a second from this machine."
        ),
    ] = 1,
) -> None:
    """Trace from this machine's NICs to other declared hosts, for `hocket fabric discover`."""
    from hocket.agent.probes.sender import trace_route
    from hocket.formats.schema import FORMAT_VERSION
    from hocket.proto.five_tuple import UDP, FiveTuple
    from hocket.topology.discovery.seen import read_declared
    from hocket.topology.discovery.traces import traces_to_make

    declared = read_declared(file)
    addresses, made = declared.addresses, []
    if not (own := [name for name, address in addresses.items() if _is_local(address)]):
        raise InputError(f"{file}: this machine has the address of none of these hosts")
    for src in own:
        for dst, port in traces_to_make(declared, src, traces):
            try:
                packet = FiveTuple(UDP, addresses[src], addresses[dst], port, _CLOSED_PORT)
                routers = trace_route(packet, probes_per_second)
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
            else:
                made.append({"src": src, "dst": dst, "routers": routers})
    _write(json.dumps({"version": FORMAT_VERSION, "traces": made}) + "\n", output, file)


def _is_local(address: str) -> bool:
    with socket.socket(type=socket.SOCK_DGRAM) as trial:
        try:
            trial.bind((address, 0))
        except OSError:
            return False
    return True


def _write(text: str, output: Path | None, *inputs: Path) -> None:
    if output:
        save(output, text, inputs)
    else:
        sys.stdout.write(text)

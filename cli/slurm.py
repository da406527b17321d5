"""`hocket slurm`."""

from pathlib import Path
from typing import Annotated

import typer

from hocket.cli import remote
from hocket.cli.options import parsed
from hocket.formats.errors import InputError
from hocket.formats.units import parse_seconds


def slurm(
    once: Annotated[
        bool, typer.Option("--once", help="Do it once. Exit 1 if either side does not answer.")
    ] = False,
    trigger: Annotated[
        Path,
        typer.Option(help="Watch this file, which Slurm's hook touches when a job starts or ends."),
    ] = Path("/run/hocket-slurm/changed"),
    every: Annotated[
        str, typer.Option(metavar="TIME", help="Ask Slurm this often when no hook has run.")
    ] = "10s",
    drain: Annotated[
        bool,
        typer.Option("--drain", help="Drain the nodes whose NICs fail, and resume them after."),
    ] = False,
    max_out: Annotated[
        str,
        typer.Option(
            metavar="N|N%",
            help="Let --drain have at most this many nodes out at once, as a count or a share.",
        ),
    ] = "5%",
    confirm_after: Annotated[
        str, typer.Option(metavar="TIME", help="Act on a fault only once it has lasted this long.")
    ] = "10s",
    recover_after: Annotated[
        str,
        typer.Option(metavar="TIME", help="Resume a node once it has been sound for this long."),
    ] = "2min",
    reservation: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="Let the planner grant the nodes of this reservation, which is meant for "
            "launched jobs.",
            show_default=False,
        ),
    ] = "",
    address: remote.Address = remote.DEFAULT_ADDRESS,
    token: remote.Token = None,
    ca_file: remote.CaFile = None,
) -> None:
    """Keep the controller told of Slurm's jobs, place held jobs, and drain faulty nodes."""
    import logging

    from hocket.integrations.health import Cap, ServerHealth
    from hocket.integrations.scheduler import Bridge
    from hocket.integrations.slurm.cluster import SlurmCluster

    every_s, cap = parsed("every", parse_seconds, every), parsed("max-out", Cap.parse, max_out)
    health = ServerHealth(
        parsed("confirm-after", parse_seconds, confirm_after),
        parsed("recover-after", parse_seconds, recover_after),
    )
    if drain and once:
        raise InputError("--drain must watch a fault for a while, so it cannot go with --once")
    logging.basicConfig(format="hocket: %(message)s", level=logging.INFO)
    with remote.controller(address, token, ca_file) as stub:
        cluster = SlurmCluster(stub, trigger, cap if drain else None, reservation)
        bridge = Bridge(cluster, stub, health)
        if once:
            is_told = bridge.sync()
            while is_told and cluster.is_behind:
                is_told = bridge.sync()
            raise typer.Exit(0 if is_told else 1)
        bridge.follow(every_s)

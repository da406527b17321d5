"""`hocket slurm`."""

from pathlib import Path
from typing import Annotated

import typer

from hocket.cli import remote
from hocket.formats.errors import InputError
from hocket.formats.units import parse_seconds


def slurm(
    once: Annotated[
        bool, typer.Option("--once", help="Do it once. Exit 1 if either side does not answer.")
    ] = False,
    trigger: Annotated[
        Path, typer.Option(help="The file that Slurm's hook touches when a job starts or ends.")
    ] = Path("/run/hocket-slurm/changed"),
    every: Annotated[
        str, typer.Option(metavar="TIME", help="How often to look when no hook has run.")
    ] = "10s",
    address: remote.Address = remote.DEFAULT_ADDRESS,
    token: remote.Token = None,
    ca_file: remote.CaFile = None,
) -> None:
    """Keep the controller told of Slurm's jobs, and place held jobs that ask for it."""
    import logging

    from hocket.integrations.slurm.bridge import Bridge

    try:
        every_s = parse_seconds(every)
    except InputError as error:
        raise InputError(f"--every: {error}") from None
    logging.basicConfig(format="hocket: %(message)s", level=logging.INFO)
    with remote.controller(address, token, ca_file) as stub:
        if once:
            raise typer.Exit(0 if Bridge(stub).sync() else 1)
        Bridge(stub).follow(trigger, every_s)

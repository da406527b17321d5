"""`hocket serve`."""

from pathlib import Path
from typing import Annotated

import typer

from hocket.cli.settings import Config, flags_of


def serve(
    context: typer.Context,
    fabric: Annotated[
        Path | None, typer.Argument(help="Serve this fabric, or this scenario's.")
    ] = None,
    config: Config = None,
    check: Annotated[
        bool, typer.Option("--check", help="Check the settings, say what will not work, and exit.")
    ] = False,
) -> None:
    """Run the controller. SIGHUP reloads its configuration and fabric."""
    import asyncio

    from hocket.controller.caveats import caveats, notes
    from hocket.controller.configuration import Configuration, configure
    from hocket.controller.forwarding.bgp.peering import caveats_of, check_peering
    from hocket.controller.store.location import locate

    flags = flags_of(context, fabric=fabric)
    if check:
        configuration = configure(config, flags)
        locate(configuration.settings)
        hosts, switches = len(configuration.fabric.hosts), len(configuration.fabric.switches)
        way, limits = configuration.settings.forwarding, list(caveats(configuration))
        if way == "bgp":
            limits += caveats_of(check_peering(configuration.settings, configuration.fabric))
        verdict = "usable, with limits" if limits else "good"
        print(f"{verdict}: {hosts} hosts on {switches} switches, forwarding {way}")
        for label, sentences in (("limit", limits), ("note", notes(configuration))):
            for sentence in sentences:
                print(f"{label}: {sentence}")
        return

    from hocket.controller.daemon import Daemon
    from hocket.controller.logs import log_to_stderr

    def read_configuration() -> Configuration:
        read = configure(config, flags)
        log_to_stderr(read.settings.log_format, read.token)
        return read

    asyncio.run(Daemon(read_configuration).run_until_signalled())

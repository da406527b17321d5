"""`hocket remove-rules`, and the flags of the commands that stand in for the controller."""

from pathlib import Path
from typing import Annotated

import typer

from hocket.cli.settings import Config, settings_of, with_settings

StandIn = with_settings("openflow tls_cert tls_key switch_ca insecure")
Wait = Annotated[
    float,
    typer.Option(min=0.1, max=3600, help="Wait this many seconds for the switches to connect."),
]


def remove_rules(
    context: typer.Context,
    fabric: Annotated[Path | None, typer.Argument(help="Give the fabric that was served.")] = None,
    base_layer_too: Annotated[
        bool,
        typer.Option(
            "--base-layer-too",
            help="Remove the base layer's rules too, even where a switch then forwards nothing.",
        ),
    ] = False,
    wait: Wait = 30,
    config: Config = None,
) -> None:
    """Remove every rule of Hocket's, and no other. Run it in place of `hocket serve`."""
    import asyncio

    from hocket.controller.forwarding import removal
    from hocket.controller.settings import fabric_of

    settings = settings_of(context, config, fabric=fabric)
    served = fabric_of(settings)
    removed = asyncio.run(removal.remove_rules(served, settings, wait, base_layer_too))
    print(f"removed {sum(removed.values())} rules from {len(removed)} switches")
    if missed := [name for name in served.switches if name not in removed]:
        print(f"not reached, and may still hold some: {', '.join(missed)}")
        raise typer.Exit(1)

"""`hocket remove-rules`, and the flags of the commands that stand in for the controller."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hocket.formats.errors import InputError

if TYPE_CHECKING:
    from hocket.controller.settings import Settings

Config = Annotated[Path | None, typer.Option(help="The settings of `hocket serve`; flags win.")]
OpenFlow = Annotated[
    str | None, typer.Option(help="Where switches connect. [default: 127.0.0.1:6653]")
]
TlsCert = Annotated[Path | None, typer.Option(help="The controller's certificate, in PEM.")]
TlsKey = Annotated[Path | None, typer.Option(help="Its private key.")]
SwitchCa = Annotated[
    Path | None, typer.Option(help="The CA that signed the switches' certificates.")
]
Insecure = Annotated[bool | None, typer.Option(help="Allow other addresses without TLS.")]
Wait = Annotated[float, typer.Option(min=0.1, max=3600, help="Seconds for switches to connect.")]


def settings_of(context: typer.Context, config: Path | None) -> "Settings":
    from hocket.controller.settings import Settings, read_settings

    flags = {key: value for key, value in context.params.items() if key in Settings.model_fields}
    return read_settings(config, flags)


def remove_rules(
    context: typer.Context,
    fabric: Annotated[Path | None, typer.Argument(help="The fabric that was served.")] = None,
    base_layer_too: Annotated[
        bool,
        typer.Option("--base-layer-too", help="Even where a switch then forwards nothing."),
    ] = False,
    wait: Wait = 30,
    config: Config = None,
    openflow: OpenFlow = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    switch_ca: SwitchCa = None,
    insecure: Insecure = None,
) -> None:
    """Remove every rule of Hocket's, and no other. Run it in place of `hocket serve`."""
    import asyncio

    from hocket.controller.forwarding import removal
    from hocket.topology.document import load_fabric

    settings = settings_of(context, config)
    if settings.fabric is None:
        raise InputError("name a fabric file, as an argument or as `fabric` in the configuration")
    served = load_fabric(settings.fabric)
    removed = asyncio.run(removal.remove_rules(served, settings, wait, base_layer_too))
    print(f"removed {sum(removed.values())} rules from {len(removed)} switches")
    if missed := [name for name in served.switches if name not in removed]:
        print(f"not reached, and may still hold some: {', '.join(missed)}")
        raise typer.Exit(1)

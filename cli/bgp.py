"""`hocket bgp-config`."""

from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated

import typer

from hocket.cli.settings import Config, settings_of, with_settings
from hocket.formats.errors import InputError, suggest

Flags = with_settings("bgp_password_file bgp_as bgp_beacons rule_budget insecure")


def bgp_config(
    context: typer.Context,
    switch: Annotated[str, typer.Option(help="Print the lines of the switch that has this name.")],
    controller: Annotated[
        list[str],
        typer.Option(help="The switch sees Hocket at this address. Repeat it for replicas."),
    ],
    fabric: Annotated[Path | None, typer.Argument(help="Give the fabric that is served.")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Print the lines that remove them.")] = False,
    config: Config = None,
) -> None:
    """Print the FRR lines that a switch needs for `--forwarding bgp`."""
    from hocket.controller.forwarding.bgp.beacons import Beacons
    from hocket.controller.forwarding.bgp.peering import read_password
    from hocket.controller.forwarding.bgp.switch_lines import SwitchLines
    from hocket.controller.settings import fabric_of

    settings = settings_of(context, config, fabric=fabric)
    served = fabric_of(settings)
    if switch not in served.switches:
        hint = suggest(switch, served.switches)
        raise InputError(f"--switch: the fabric has no switch {switch!r}{hint}")
    addresses = list(dict.fromkeys(map(_address, controller)))
    password = None if undo else read_password(settings)
    beacons = Beacons(served, settings.bgp_beacons)
    lines = SwitchLines(beacons, settings, addresses, password, served.port_name)
    print(*(lines.undo if undo else lines.setup)(switch), sep="\n")


def _address(text: str) -> IPv4Address:
    try:
        return IPv4Address(text)
    except ValueError:
        raise InputError(f"--controller {text[:50]!r} is not an IPv4 address") from None

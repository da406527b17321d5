"""A fabric file, and the flags for what its format may lack."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from hocket.formats.errors import FieldError, InputError

FabricPath = Annotated[
    Path,
    typer.Argument(
        metavar="FILE",
        help="Read this fabric or scenario of Hocket's, DOT, containerlab, ns-3 or SimAI "
        "link list, Slurm topology, host table or cable list.",
    ),
]

_FLAGS = {
    "link_rate": ("RATE", "Give this speed to the links that have none in the file."),
    "uplink_rate": ("RATE", "Give links between switches this speed, in place of --link-rate."),
    "uplinks": (
        "N[,N]",
        "For Slurm and tables, join a switch to each above it by this many links, or by tier.",
    ),
    "hosts": ("LIST", "Take these nodes as the hosts, such as 'gpu[01-64]'."),
    "ignore": ("LIST", "Leave out these nodes, with their links."),
    "levels": ("A,B", "In a table, these columns name the switches, lowest first."),
    "slurm_topology": ("NAME", "Read this topology of a topology.yaml."),
    "gpus_per_server": ("N", "A server has this many GPUs, where the file does not say."),
    "gpu": ("TYPE", "The servers' GPUs are of this type, such as H100-80."),
    "interconnect_rate": ("RATE", "A GPU sends at this rate inside its server."),
    "nvlink_gpus": ("N", "An NVLink domain that spans servers has this many GPUs."),
    "gpu_nics": ("A,B", "These NICs are beside each GPU, such as mlx5_2,mlx5_0."),
    "ports_per_nic": ("N", "Give 2 if a node's links pair up as the ports of one NIC."),
    "storage": ("LIST", "Take these nodes as storage hosts."),
    "front_end": ("LIST", "Training does not use these edge switches or nodes."),
}


def with_fabric_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Adds those flags to a command, whose first argument gets them as a `Supplement`."""

    def run(**arguments: Any) -> None:
        from hocket.formats.schema import validate
        from hocket.topology.readers.survey import Supplement

        try:
            given = validate(Supplement, {name: arguments.pop(name) for name in _FLAGS})
        except FieldError as error:
            flag = str(error.location[0]).replace("_", "-")
            raise InputError(f"--{flag}: {error.cause}") from None
        command(given, **arguments)

    _, *parameters = inspect.signature(command).parameters.values()
    for name, (metavar, text) in _FLAGS.items():
        option = Annotated[str | None, typer.Option(metavar=metavar, help=text, show_default=False)]
        kind = inspect.Parameter.KEYWORD_ONLY
        parameters.append(inspect.Parameter(name, kind, default=None, annotation=option))
    run.__name__, run.__doc__ = command.__name__, command.__doc__
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run

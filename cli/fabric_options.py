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
        help="A fabric or scenario of Hocket's, DOT, containerlab, an ns-3 or SimAI link list, "
        "a Slurm topology, a host table or a cable list.",
    ),
]

_FLAGS = {
    "link_rate": ("RATE", "The speed of links that have none in the file."),
    "uplink_rate": ("RATE", "Their speed between switches, if it differs."),
    "uplinks": (
        "N[,N]",
        "Slurm and tables: links to each switch above, by tier or for all.",
    ),
    "hosts": ("LIST", "Which nodes are hosts, such as 'gpu[01-64]'."),
    "ignore": ("LIST", "Nodes to leave out, with their links."),
    "levels": ("A,B", "Tables: the switches' columns, lowest first."),
    "slurm_topology": ("NAME", "Which topology of a topology.yaml to read."),
    "gpus_per_server": ("N", "The GPUs of a server, where the file does not say."),
    "gpu": ("TYPE", "Their type, such as H100-80."),
    "interconnect_rate": ("RATE", "A GPU's speed inside its server."),
    "nvlink_gpus": ("N", "The GPUs of an NVLink domain that spans servers."),
    "gpu_nics": ("A,B", "The NIC beside each GPU, such as mlx5_2,mlx5_0."),
    "ports_per_nic": ("N", "2 if a node's links pair up as the ports of one NIC."),
    "storage": ("LIST", "Which nodes are storage hosts."),
    "front_end": ("LIST", "Edge switches or nodes that training does not use."),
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

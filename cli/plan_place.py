"""`hocket plan place`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hocket.cli.fabric_options import FabricPath, with_fabric_flags
from hocket.cli.files import save
from hocket.cli.options import Json, MaxPaths, Sbatch, Seed
from hocket.cli.output import print_json, print_table, progress_on_stderr

if TYPE_CHECKING:
    from hocket.planning.launch import Launch
    from hocket.planning.placement.request import Placed
    from hocket.topology.readers.survey import Supplement


def _option(text: str, **more: Any) -> Any:
    return typer.Option(help=text, show_default=False, **more)


@with_fabric_flags
def place(
    given: "Supplement",
    file: FabricPath,
    ranks: Annotated[int | None, _option("Place a job of this many GPUs.", min=1)] = None,
    profile: Annotated[
        Path | None,
        _option("Read the job's traffic from this file, as `hocket profile` writes it."),
    ] = None,
    job: Annotated[
        str | None, _option("Place this job of the scenario, in place of --ranks and --profile.")
    ] = None,
    busy: Annotated[
        str, _option("Avoid these hosts or servers, such as 'gpu[01-16]'.", metavar="LIST")
    ] = "",
    hostfile: Annotated[Path | None, _option("Write a line for each rank to this file.")] = None,
    port: Annotated[
        int | None,
        _option(
            "Hold the rendezvous at this port. [default: 29500 plus rank 0's GPU]", min=1, max=65535
        ),
    ] = None,
    max_paths: MaxPaths = None,
    seed: Seed = 0,
    as_json: Json = False,
    sbatch: Sbatch = None,
) -> None:
    """Choose a job's hosts and rank order, beside the jobs that a scenario has placed."""
    from hocket.agent.elastic.slurm import share_of
    from hocket.planning.placement.request import answer, launch_for, new_job, notes_on
    from hocket.planning.sbatch import sbatch_for_placement
    from hocket.routing.options import RoutingOptions
    from hocket.simulation.document import load_site

    with progress_on_stderr(f"reading {file}"):
        reading, specs = load_site(file, given)
    wanted = new_job(file, specs, job, ranks, profile)
    options = RoutingOptions(max_paths=max_paths, seed=seed)
    with progress_on_stderr("placing the job"):
        placed = answer(reading, specs, wanted, busy, options)
    launch = launch_for(reading, placed.hosts)
    notes = list(notes_on(reading, placed.hosts))
    sys.stderr.writelines(f"hocket: {note}\n" for note in notes)
    inputs = list(filter(None, (file, reading.path, profile)))
    if hostfile:
        save(hostfile, launch.hostfile, inputs)
    if sbatch:
        save(sbatch, sbatch_for_placement(launch, port, share_of), inputs)
    if as_json:
        print_json(
            {
                "hosts": placed.hosts,
                "gpus": launch.gpus or None,
                "nics": launch.nics,
                "hostfile": launch.hostfile,
                "nodelist": launch.node_list,
                "torchrun": [each._asdict() for each in launch.torchrun(port)],
                "predicted_slowdown": placed.slowdown,
                "neighbours": placed.neighbours,
                "notes": notes,
            }
        )
    else:
        _print(placed, launch, port)


def _print(placed: "Placed", launch: "Launch", port: int | None) -> None:
    if placed.slowdown:
        print(f"Predicted slowdown: {placed.slowdown:.3f}")
    for name, change in placed.neighbours.items():
        if change["after"] - change["before"] >= 0.005:
            print(f"  and {name} goes from {change['before']:.3f} to {change['after']:.3f}")
    print(f"Slurm node list: {launch.node_list}\n")
    rows = []
    for each in launch.torchrun(port):
        first, count = launch.servers.index(each.server), launch.servers.count(each.server)
        words = list(map("=".join, launch.variables_on(each.server).items()))
        command = " ".join([*words, *(["hocket run --"] * (each.server in launch.nics)), str(each)])
        rows.append((f"{first}-{first + count - 1}" if count > 1 else first, each.server, command))
    print_table(("ranks", "server", "run there"), rows)

"""`hocket plan place`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hocket.cli.fabric_options import FabricPath, with_fabric_flags
from hocket.cli.files import save
from hocket.cli.options import Json, MaxPaths, Sbatch, Seed
from hocket.cli.output import print_json, print_table, progress_on_stderr
from hocket.formats.errors import InputError

if TYPE_CHECKING:
    from hocket.planning.job_spec import JobSpec
    from hocket.planning.launch import Launch
    from hocket.planning.placement.request import Placed
    from hocket.topology.readers.survey import Reading, Supplement


def _option(text: str, **more: Any) -> Any:
    return typer.Option(help=text, show_default=False, **more)


@with_fabric_flags
def place(
    given: "Supplement",
    file: FabricPath,
    ranks: Annotated[int | None, _option("How many GPUs the job needs.", min=1)] = None,
    profile: Annotated[Path | None, _option("Its traffic, as `hocket profile` writes it.")] = None,
    job: Annotated[str | None, _option("Or: the scenario's job to place.")] = None,
    busy: Annotated[
        str, _option("Hosts or servers to avoid, such as 'gpu[01-16]'.", metavar="LIST")
    ] = "",
    hostfile: Annotated[Path | None, _option("Write a line for each rank to this file.")] = None,
    port: Annotated[
        int | None, _option("Of the rendezvous: 29500 plus rank 0's GPU.", min=1, max=65535)
    ] = None,
    max_paths: MaxPaths = None,
    seed: Seed = 0,
    as_json: Json = False,
    sbatch: Sbatch = None,
) -> None:
    """Choose a job's hosts and rank order, beside the jobs that a scenario has placed."""
    from hocket.planning.placement.request import answer, launch_for, new_job, notes_on
    from hocket.planning.sbatch import sbatch_for_placement
    from hocket.routing.options import RoutingOptions

    if job and (ranks or profile):
        raise InputError("give either --job, or --ranks and --profile")
    with progress_on_stderr(f"reading {file}"):
        reading, entries = _load_site(file, given)
    jobs = [each.job for each in entries]
    wanted = new_job(file, jobs, job, ranks, profile)
    options = RoutingOptions(max_paths=max_paths, seed=seed)
    gpu_types = next((each.gpu_types for each in entries if each.job.name == wanted.name), ())
    with progress_on_stderr("placing the job"):
        placed = answer(reading, jobs, wanted, busy, options, gpu_types)
    launch = launch_for(reading, placed.hosts)
    notes = list(notes_on(reading, placed.hosts))
    sys.stderr.writelines(f"hocket: {note}\n" for note in notes)
    inputs = list(filter(None, (file, reading.path, profile)))
    if hostfile:
        save(hostfile, launch.hostfile, inputs)
    if sbatch:
        save(sbatch, sbatch_for_placement(launch, port), inputs)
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


def _load_site(path: Path, given: "Supplement") -> "tuple[Reading, tuple[JobSpec, ...]]":
    """A fabric, which may lack its rates, and its jobs if the file is a scenario."""
    from hocket.formats.documents import keys_of, load_document
    from hocket.simulation.document import scenario_from_document
    from hocket.topology.document import fabric_to_document, read_fabric

    reading = read_fabric(path, given)

    def jobs_of(data: Any) -> "tuple[JobSpec, ...]":
        spelled_out = keys_of(data) | {"fabric": fabric_to_document(reading.fabric)}
        return scenario_from_document(spelled_out, path.parent).entries

    return reading, load_document(path, jobs_of) if reading.has_jobs else ()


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

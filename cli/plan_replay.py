"""`hocket plan replay`."""

from pathlib import Path
from typing import Annotated

import typer

from hocket.cli.gpu_flags import by_type, gpu_counts
from hocket.cli.options import Json
from hocket.cli.output import print_json, print_table, progress_on_stderr
from hocket.formats.errors import InputError, suggest
from hocket.formats.units import parse_seconds

MAX_GPUS = 100_000
MAX_RESCALE_S = 86_400


def replay(
    trace: Annotated[
        Path, typer.Argument(help="Replay this CSV file of jobs, in ElasticFlow's form.")
    ],
    gpus: Annotated[
        list[str],
        typer.Option(metavar="TYPE=N,...", help="Replay the trace on a cluster of these GPUs."),
    ],
    throughputs: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TYPE=DIR,...",
            help="Read each GPU type's throughputs from this folder of MODEL.csv files.",
        ),
    ] = None,
    gavel: Annotated[
        Path | None, typer.Option(help="Draw the jobs' models from Gavel's throughputs instead.")
    ] = None,
    policy: Annotated[
        str,
        typer.Option(
            help="Schedule by deadline, elasticflow, edf, edf-greedy or fifo, or give the "
            "bound ilp."
        ),
    ] = "deadline",
    rescale: Annotated[
        str, typer.Option(help="A job pauses for this long when its GPUs change.")
    ] = "30s",
    standby: Annotated[
        bool, typer.Option(help="A job that is refused a promise may use spare GPUs.")
    ] = True,
    live: Annotated[
        bool,
        typer.Option(
            "--live",
            help="Behave as a controller does: a first start pauses, and promises have a margin.",
        ),
    ] = False,
    seed: Annotated[
        int, typer.Option(min=0, help="Draw the models for --gavel with this seed.")
    ] = 0,
    as_json: Json = False,
) -> None:
    """Count the deadlines that a scheduling policy meets on a trace of jobs."""
    from hocket.planning.cluster.replaying import POLICY_NAMES, replay_report
    from hocket.planning.scheduling import mixed, traces

    if (policy := policy.strip().lower()) not in POLICY_NAMES:
        hint = suggest(policy, POLICY_NAMES)
        raise InputError(f"--policy: {policy!r} is not one of {', '.join(POLICY_NAMES)}{hint}")
    capacity, rescale_s = _capacity(gpus), _rescale_s(rescale)
    if throughputs and not gavel:
        jobs = traces.read_trace(trace, _folders(throughputs, capacity))
    elif gavel and not throughputs:
        jobs = mixed.read_mixed_trace(trace, gavel, capacity, seed)
    else:
        raise InputError("give either --throughputs or --gavel")

    with progress_on_stderr(f"replaying {len(jobs):,} jobs"):
        result = replay_report(jobs, capacity, policy, rescale_s, standby, live)
    if as_json:
        print_json(result)
    else:
        print_table([key.replace("_", " ") for key in result], [list(result.values())])


def _capacity(uses: list[str]) -> dict[str, int]:
    counts = gpu_counts(uses, "A100=128")
    if max(counts.values()) > MAX_GPUS:
        raise InputError(f"--gpus: a type has at most {MAX_GPUS:,} GPUs")
    return {gpu_type.upper(): count for gpu_type, count in counts.items()}


def _folders(uses: list[str], capacity: dict[str, int]) -> dict[str, Path]:
    given = by_type("--throughputs", uses, "A100=FOLDER")
    folders = {gpu_type.upper(): folder for gpu_type, folder in given.items()}
    for gpu_type in capacity:
        if gpu_type not in folders:
            raise InputError(f"--throughputs: no folder for {gpu_type}{suggest(gpu_type, folders)}")
    return {gpu_type: Path(folders[gpu_type]).expanduser() for gpu_type in capacity}


def _rescale_s(text: str) -> float:
    try:
        seconds = parse_seconds(text)
    except InputError as error:
        raise InputError(f"--rescale: {error}") from None
    if seconds > MAX_RESCALE_S:
        raise InputError("--rescale: must be a day or less")
    return seconds

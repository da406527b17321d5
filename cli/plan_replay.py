"""`hocket plan replay`."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from hocket.cli.gpu_flags import by_type, gpu_counts
from hocket.cli.options import Json
from hocket.cli.output import print_json, print_table, progress_on_stderr
from hocket.formats.errors import InputError, suggest
from hocket.formats.units import parse_seconds

MAX_GPUS = 100_000
MAX_RESCALE_S = 86_400


def replay(
    trace: Annotated[Path, typer.Argument(help="A CSV file of jobs, in ElasticFlow's form.")],
    gpus: Annotated[list[str], typer.Option(metavar="TYPE=N,...", help="The cluster.")],
    throughputs: Annotated[
        list[str] | None,
        typer.Option(metavar="TYPE=DIR,...", help="For each GPU type, a folder of MODEL.csv."),
    ] = None,
    gavel: Annotated[
        Path | None, typer.Option(help="Draw the jobs' models from Gavel's throughputs instead.")
    ] = None,
    policy: Annotated[
        str, typer.Option(help="deadline, elasticflow, edf, edf-greedy, fifo, or the bound ilp.")
    ] = "deadline",
    rescale: Annotated[str, typer.Option(help="The pause when a job's GPUs change.")] = "30s",
    standby: Annotated[
        bool, typer.Option(help="A job that is refused a promise may use spare GPUs.")
    ] = True,
    live: Annotated[
        bool,
        typer.Option(
            "--live", help="As in a controller: a first start pauses, and promises have a margin."
        ),
    ] = False,
    seed: Annotated[int, typer.Option(min=0, help="The seed of the draw for --gavel.")] = 0,
    as_json: Json = False,
) -> None:
    """Count the deadlines that a scheduling policy meets on a trace of jobs."""
    from hocket.planning.cluster.replaying import PlannerPolicy
    from hocket.planning.scheduling import mixed, optimum, traces
    from hocket.planning.scheduling import replay as replaying

    policy, known = policy.strip().lower(), [*replaying.POLICIES, "ilp"]
    if policy not in known:
        hint = suggest(policy, known)
        raise InputError(f"--policy: {policy!r} is not one of {', '.join(known)}{hint}")
    capacity, rescale_s = _capacity(gpus), _rescale_s(rescale)
    if throughputs and not gavel:
        jobs = traces.read_trace(trace, _folders(throughputs, capacity))
    elif gavel and not throughputs:
        jobs = mixed.read_mixed_trace(trace, gavel, capacity, seed)
    else:
        raise InputError("give either --throughputs or --gavel")

    result: dict[str, Any] = {"policy": policy, "jobs": len(jobs)}
    if policy == "ilp":
        with progress_on_stderr("solving the ILP"):
            result["deadlines_met"] = optimum.most_deadlines(jobs, capacity)
    else:
        policies = replaying.POLICIES | {"deadline": partial(PlannerPolicy, live=live)}
        jobs = [job._replace(request=replace(job.request, first_start_pauses=live)) for job in jobs]
        with progress_on_stderr(f"replaying {len(jobs):,} jobs"):
            outcomes = replaying.replay(jobs, capacity, policies[policy], rescale_s, standby)
        result |= {
            "deadlines_met": sum(job.met for job in outcomes),
            "promised": sum(job.promised for job in outcomes),
            "promised_on_arrival": sum(job.promised_on_arrival for job in outcomes),
            "promises_broken": sum(job.promised and not job.met for job in outcomes),
            "finished": sum(job.finished is not None for job in outcomes),
            "rescales": sum(job.rescales for job in outcomes),
            "gpu_hours": round(sum(job.gpu_seconds for job in outcomes) / 3600, 2),
        }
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

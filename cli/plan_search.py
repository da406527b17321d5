"""`hocket plan search`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from hocket.cli.gpu_flags import gpu_counts
from hocket.cli.options import Json, Sbatch
from hocket.cli.output import progress_on_stderr
from hocket.cli.plan_estimate import AsJob, Launch, Profiles, print_answer
from hocket.formats.errors import FieldError, InputError
from hocket.formats.units import format_bytes, format_seconds, parse_seconds


def search(
    model: Annotated[
        str,
        typer.Option(
            help="Plan for this config.json, file of dimensions, or model in the profiles."
        ),
    ],
    gpus: Annotated[
        list[str],
        typer.Option(
            metavar="TYPE[@ZONE]=N,...",
            help="Search for a plan that needs no more than these GPUs.",
        ),
    ],
    profiles: Profiles = None,
    global_batch: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="Train on this many samples in an iteration, in place of the model's own batch.",
        ),
    ] = None,
    objective: Annotated[
        str, typer.Option(help="Choose the plan by throughput or by cost.")
    ] = "throughput",
    budget: Annotated[
        float | None, typer.Option(help="Spend at most this many dollars on an iteration.")
    ] = None,
    floor: Annotated[
        float | None, typer.Option(help="Make at least this many iterations a second.")
    ] = None,
    uniform: Annotated[
        bool, typer.Option("--uniform", help="Give a stage's replicas one type, zone and degree.")
    ] = False,
    effort: Annotated[int, typer.Option(min=1, max=32, help="Search this much harder.")] = 1,
    current: Annotated[
        Path | None,
        typer.Option(metavar="PLAN", help="This plan is running, so change it only if that pays."),
    ] = None,
    iterations: Annotated[
        int,
        typer.Option(
            min=1, max=10**12, help="With --current, this many iterations are still to come."
        ),
    ] = 1000,
    restart: Annotated[
        str, typer.Option(help="With --current, a restart takes this long.")
    ] = "30s",
    job: AsJob = None,
    as_json: Json = False,
    sequence: Annotated[
        int | None, typer.Option(min=1, max=2**24, help="Train on sequences of this many tokens.")
    ] = None,
    precision: Annotated[
        str | None, typer.Option(help="Train in this precision, such as fp32. [default: bf16]")
    ] = None,
    server_gpus: Annotated[
        int | None, typer.Option(min=1, help="A server has this many GPUs.")
    ] = None,
    network_rate: Annotated[
        str | None,
        typer.Option(metavar="RATE", help="A server's back-end NICs have this rate in all."),
    ] = None,
    launch: Launch = None,
    sbatch: Sbatch = None,
    estimator: Annotated[
        str | None,
        typer.Option(help="Give sailor for a staged plan in fp32, which may span zones."),
    ] = None,
) -> None:
    """Find the best parallel plan for some GPUs."""
    from hocket.planning.estimators import Question, Running, best_plan
    from hocket.planning.sizing.goal import Goal
    from hocket.planning.sizing.model_file import load_model

    aim: Any = objective.strip().lower()
    counts, goal = gpu_counts(gpus, "A100-40=32"), Goal(aim, budget, floor, uniform)
    running = Running(current, iterations, parse_seconds(restart)) if current else None
    training = global_batch, sequence, precision, launch
    question = Question(
        load_model(model), profiles, estimator, *training, server_gpus, network_rate
    )
    try:
        with progress_on_stderr("searching"):
            answer = best_plan(question, counts, goal, running, effort)
    except FieldError as error:
        raise InputError(f"--{str(error.location[0]).replace('_', '-')}: {error.cause}") from None
    print_answer(answer, job, as_json, launch, sbatch, model, current)
    if running and not as_json and job is None:
        verdict = f"none: no other plan repays its change within {iterations} iterations"
        if change := answer.extra["change"]:
            why = "'s GPUs are gone" if answer.extra["forced"] else " does worse"
            moved = format_bytes(change["moved_bytes"])
            verdict = f"{format_seconds(change['seconds'])}, moving {moved}: the old plan{why}"
        # With --launch, standard output holds only the framework's settings.
        print(f"{'change':<10} {verdict}", file=sys.stderr if launch else sys.stdout)

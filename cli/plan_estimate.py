"""`hocket plan estimate`, and the reports that `hocket plan search` shares."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hocket.cli.options import Json, Sbatch
from hocket.cli.output import print_json, print_table
from hocket.formats.errors import InputError
from hocket.formats.units import format_bytes, format_seconds

if TYPE_CHECKING:
    from hocket.planning.estimators import JobAnswer, StagedAnswer
    from hocket.planning.sailor.model import Plan

Profiles = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR", help="Read measured layer profiles, links and prices from this folder."
    ),
]
AsJob = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Print only the plan, as a job for a scenario."),
]
Launch = Annotated[
    str | None,
    typer.Option(metavar="FRAMEWORK", help="Print the settings for megatron or torchtitan."),
]


def estimate(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="JOB", help="Estimate this job given by its model, or this staged plan."
        ),
    ],
    model: Annotated[
        str | None,
        typer.Option(help="For a staged plan, give a model that the profiles name, or its file."),
    ] = None,
    profiles: Profiles = None,
    job: AsJob = None,
    as_json: Json = False,
    launch: Launch = None,
    sbatch: Sbatch = None,
) -> None:
    """Predict a job's iteration time, memory and cost."""
    from hocket.planning.estimators import estimate_file

    print_answer(estimate_file(file, model, profiles), job, as_json, launch, sbatch, file)


def print_answer(
    answer: "JobAnswer | StagedAnswer",
    name: str | None,
    as_json: bool,
    launch: str | None,
    sbatch: Path | None,
    *inputs: object,
) -> None:
    """With a `name`, only a scenario's entry is printed. `inputs` are never overwritten."""
    from hocket.cli.plan_job import print_entry, print_job, save_sbatch
    from hocket.formats.schema import check_name
    from hocket.planning.estimators import JobAnswer
    from hocket.planning.sailor.report import estimate_to_document
    from hocket.planning.sailor.traffic import profile_of
    from hocket.traffic.document import profile_to_document
    from hocket.training.frameworks import framework_named

    if isinstance(answer, JobAnswer):
        framework = None if launch is None else framework_named(launch)
        save_sbatch(sbatch, answer.loaded.job, framework, answer.loaded.model, *inputs)
        print_job(answer.loaded, answer.gpu_types, name, framework, as_json, answer.extra)
    elif launch is not None or sbatch:
        flag = "--sbatch" if launch is None else "--launch"
        raise InputError(f"{flag} takes a job given by its model, and not a staged plan")
    elif name is not None:
        profile = profile_of(answer.workload, answer.plan)
        phases = profile_to_document(profile)["phases"]
        print_entry({"name": check_name(name), "ranks": profile.ranks, "phases": phases}, as_json)
    elif as_json:
        print_json(estimate_to_document(answer.workload, answer.plan) | answer.extra)
    else:
        _print_stages(answer.plan, estimate_to_document(answer.workload, answer.plan))


def _print_stages(plan: "Plan", report: dict[str, Any]) -> None:
    rows = []
    for stage, peaks in zip(plan.stages, report["memory"], strict=True):
        counts = Counter(stage.replicas).values()
        for count, peak in zip(counts, peaks, strict=True):
            memory = f"{format_bytes(peak['bytes'])} of {format_bytes(peak['capacity_bytes'])}"
            layers = f"{stage.layers.start}-{stage.layers[-1]}"
            rows.append((layers, count, peak["gpu"], peak["degree"], peak["zone"], memory))
    print_table(("layers", "replicas", "GPU", "degree", "zone", "memory a GPU"), rows)
    print()
    for label, text in _summary(plan, report):
        print(f"{label:<10} {text}")


def _summary(plan: "Plan", report: dict[str, Any]) -> list[tuple[str, str]]:
    whole, pipeline, stragglers, sync, update = (
        format_seconds(report[f"{part}_seconds"])
        for part in ("iteration", "pipeline", "straggler", "all_reduce", "update")
    )
    parts = f"pipeline {pipeline} (stragglers {stragglers}), all-reduce {sync}, update {update}"
    cost = f"{report['gpu_hours']:.3g} GPU hours"
    if report["dollars"] is not None:
        cost = f"${report['dollars']:.3g}: {cost}"
    lines = [
        ("estimator", "Sailor's: fp32 with Adam, with no recomputation and no sharded optimiser"),
        ("GPUs", f"{plan.gpus}"),
        ("batch", f"{plan.global_batch}, in microbatches of {plan.microbatch}"),
        ("iteration", f"{whole}: {parts}"),
        ("cost", f"{cost}, and ${report['traffic_dollars']:.3g} of traffic between zones"),
    ]
    if not report["fits"]:
        lines.append(("warning", "this plan is likely to run out of memory"))
    return lines + [("note", note) for note in report["assumptions"]]

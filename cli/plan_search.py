"""`hocket plan search`."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hocket.cli.gpu_flags import gpu_counts
from hocket.cli.options import Json, Sbatch
from hocket.cli.output import progress_on_stderr
from hocket.cli.plan_estimate import AsJob, Launch, Profiles, print_plan
from hocket.formats.errors import FieldError, InputError
from hocket.formats.units import format_bytes, format_seconds, parse_seconds

if TYPE_CHECKING:
    from hocket.formats.schema import S
    from hocket.planning.sizing.goal import Goal
    from hocket.planning.sizing.loading import ModelFile
    from hocket.planning.sizing.replan import Change


@dataclass(frozen=True)
class _Request:
    """The flags that both kinds of search take."""

    counts: dict[str, int]
    goal: "Goal"
    profiles: Path | None
    global_batch: int | None
    sequence: int | None
    current: Path | None
    iterations: int
    restart_s: float
    job: str | None
    as_json: bool

    def check_batch(self, running: int) -> None:
        if self.global_batch not in (None, running):
            raise InputError(f"{self.current}: its batch of {running} is not --global-batch")

    def print_verdict(self, change: "Change | None", forced: bool) -> None:
        if self.as_json or self.job is not None:
            return
        verdict = f"none: no other plan repays its change within {self.iterations} iterations"
        if change:
            why = "the old plan's GPUs are gone" if forced else "the old plan does worse"
            moved = format_bytes(change.moved_bytes)
            verdict = f"{format_seconds(change.seconds)}, moving {moved}: {why}"
        print(f"{'change':<10} {verdict}")


def search(
    model: Annotated[
        str,
        typer.Option(help="A config.json, a file of dimensions, or a model in the profiles."),
    ],
    gpus: Annotated[list[str], typer.Option(metavar="TYPE[@ZONE]=N,...", help="The GPUs at hand.")],
    profiles: Profiles = None,
    global_batch: Annotated[
        int | None, typer.Option(min=1, help="Samples an iteration, if not the model's own.")
    ] = None,
    objective: Annotated[str, typer.Option(help="throughput or cost.")] = "throughput",
    budget: Annotated[float | None, typer.Option(help="The most dollars an iteration.")] = None,
    floor: Annotated[float | None, typer.Option(help="The fewest iterations a second.")] = None,
    uniform: Annotated[
        bool, typer.Option("--uniform", help="Give a stage's replicas one type, zone and degree.")
    ] = False,
    effort: Annotated[int, typer.Option(min=1, max=32, help="Search this much harder.")] = 1,
    current: Annotated[
        Path | None,
        typer.Option(metavar="PLAN", help="The running plan: change it only if that pays."),
    ] = None,
    iterations: Annotated[
        int, typer.Option(min=1, max=10**12, help="With --current: the iterations to come.")
    ] = 1000,
    restart: Annotated[str, typer.Option(help="With --current: the time a restart takes.")] = "30s",
    job: AsJob = None,
    as_json: Json = False,
    sequence: Annotated[
        int | None, typer.Option(min=1, max=2**24, help="Tokens a sequence, in training.")
    ] = None,
    precision: Annotated[str | None, typer.Option(help="bf16 (the default), fp16 or fp32.")] = None,
    server_gpus: Annotated[int | None, typer.Option(min=1, help="GPUs a server.")] = None,
    network_rate: Annotated[
        str | None, typer.Option(metavar="RATE", help="A server's back-end NICs, in all.")
    ] = None,
    launch: Launch = None,
    sbatch: Sbatch = None,
) -> None:
    """Find the best parallel plan for some GPUs."""
    from hocket.planning.sizing.goal import Goal
    from hocket.planning.sizing.loading import is_model_file, load_model_file

    aim: Any = objective.strip().lower()
    request = _Request(
        counts=gpu_counts(gpus, "A100-40=32"),
        goal=Goal(aim, budget, floor, uniform),
        profiles=profiles,
        global_batch=global_batch,
        sequence=sequence,
        current=current,
        iterations=iterations,
        restart_s=parse_seconds(restart),
        job=job,
        as_json=as_json,
    )
    # Only staged plans know of measured layers and of zones.
    file = load_model_file(Path(model)) if is_model_file(model) else None
    staged = file is None or any("@" in name for name in request.counts) or _is_staged(current)
    only_for_jobs = {
        "--precision": precision,
        "--server-gpus": server_gpus,
        "--network-rate": network_rate,
        "--launch": launch,
        "--sbatch": sbatch,
    }
    given = [flag for flag, value in only_for_jobs.items() if value is not None]
    if file is None and sequence:
        given.append("--sequence")
    if file and not staged and (file.is_config or given or sequence or current):
        server = {"gpus": server_gpus, "network_rate": network_rate}
        _search_job(file, request, precision, server, launch, sbatch, Path(model))
    elif given:
        raise InputError(f"{given[0]} does not go with measured profiles, zones or a staged plan")
    else:
        _search_stages(model, request, effort)


def _is_staged(plan: Path | None) -> bool:
    from hocket.formats.documents import keys_of, load_document

    keys = load_document(plan, keys_of) if plan else {}
    return "job" not in keys and bool(keys.keys() & {"plan", "pipeline_list"})


def _search_stages(model: str, request: _Request, effort: int) -> None:
    from hocket.planning.sizing import replan, search
    from hocket.planning.sizing.loading import load_plan, load_workload

    counts, goal, job, as_json = request.counts, request.goal, request.job, request.as_json
    workload = load_workload(model, request.profiles, request.global_batch, request.sequence)
    if request.current is None:
        with progress_on_stderr("searching"):
            choice = search.search(workload, counts, goal, effort)
        print_plan(workload, choice.plan, job, as_json, {"proven_best": choice.proven})
        return
    running = load_plan(request.current, workload)
    request.check_batch(running.global_batch)
    with progress_on_stderr("searching"):
        decision = replan.replan(
            workload, running, counts, request.iterations, goal, request.restart_s, effort
        )
    change = decision.change and vars(decision.change)
    print_plan(workload, decision.plan, job, as_json, {"change": change, "forced": decision.forced})
    request.print_verdict(decision.change, decision.forced)


def _search_job(
    file: "ModelFile",
    request: _Request,
    precision: str | None,
    server_flags: Mapping[str, object],
    launch: str | None,
    sbatch: Path | None,
    model_path: Path,
) -> None:
    from hocket.cli.plan_job import print_job, save_sbatch
    from hocket.planning.sizing.document import plan_to_document
    from hocket.planning.sizing.job_file import LoadedJob, assumptions, load_job, staged_plan
    from hocket.planning.sizing.loading import load_hardware
    from hocket.planning.sizing.parallelism import gpu_stock, search_job
    from hocket.planning.sizing.replan import replan_job
    from hocket.training.document import ServerEntry, SettingsEntry
    from hocket.training.frameworks import framework_named
    from hocket.training.job import usual_server

    model, hardware = file.dimensions.transformer, load_hardware(request.profiles)
    framework = None if launch is None else framework_named(launch)
    stock = gpu_stock(request.counts, hardware.gpus, request.goal)
    running = load_job(request.current, hardware.gpus).job if request.current else None
    values: dict[str, object] = {
        "sequence": file.dimensions.sequence,
        "global_batch": file.global_batch,
    }
    server = None
    if running:
        request.check_batch(running.training.global_batch)
        if running.model != model:
            raise InputError(f"{request.current}: its model is not that of --model")
        values, server = asdict(running.training), running.server
    flags = {
        "sequence": request.sequence,
        "global_batch": request.global_batch,
        "precision": precision,
    }
    values |= {key: value for key, value in flags.items() if value is not None}
    training = _from_flags(SettingsEntry, values).build(model)
    if any(value is not None for value in server_flags.values()):
        server = _from_flags(ServerEntry, server_flags).build(usual_server(stock))

    with progress_on_stderr("searching"):
        choice = search_job(
            model, request.counts, training, request.goal, server, hardware.gpus, framework
        )
    job, change, forced = choice.job, None, False
    extra: dict[str, Any] = {"proven_best": choice.proven}
    if running:
        horizon = request.iterations, request.goal, request.restart_s
        change, forced = replan_job(running, job, stock, *horizon)
        job, extra = (
            job if change else running,
            {"change": change and vars(change), "forced": forced},
        )
    notes = assumptions(
        job,
        bool(request.sequence or running or not file.is_config),
        bool(server_flags["network_rate"] or running),
    )
    if unused := sum(stock.values()) - job.gpus:
        notes += (f"this plan leaves {unused:,} of the GPUs unused",)
    extra["plan"] = plan_to_document(staged_plan(job, hardware))
    loaded = LoadedJob(job, file.keys, notes)
    save_sbatch(sbatch, job, framework, model_path, request.current)
    print_job(loaded, hardware.gpus, request.job, framework, request.as_json, extra)
    if running and not framework:
        request.print_verdict(change, forced)


def _from_flags(schema: "type[S]", values: Mapping[str, object]) -> "S":
    """Flags go through the schema of the keys that they stand for."""
    from hocket.formats.schema import validate

    try:
        return validate(schema, dict(values))
    except FieldError as error:
        flag = str(error.location[0]).replace("gpus", "server_gpus").replace("_", "-")
        raise InputError(f"--{flag}: {error.cause}") from None

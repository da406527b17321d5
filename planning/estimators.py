"""Which estimator answers a question about a model. The commands and the RPCs both ask here.

`training/` answers by default. Sailor's engine, which knows only fp32, answers if it is named, or
if the question comes with one of its files: a model's measured profiles, or a staged plan.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from hocket.formats.documents import keys_of, load_document
from hocket.formats.errors import FieldError, InputError
from hocket.formats.schema import validate
from hocket.planning.sailor import replan as sailor_replan
from hocket.planning.sailor import search as sailor_search
from hocket.planning.sailor.document import plan_to_document, staged_plan
from hocket.planning.sailor.loading import load_hardware, load_plan, load_workload
from hocket.planning.sailor.model import Plan, Workload
from hocket.planning.sizing.goal import Goal, NoPlanError
from hocket.planning.sizing.gpu_file import load_gpu_types
from hocket.planning.sizing.job_file import LoadedJob, assumptions, load_job
from hocket.planning.sizing.model_file import ModelFile, load_model
from hocket.planning.sizing.parallelism import JobChoice, gpu_stock, search_job
from hocket.planning.sizing.replan import Change, dollars, replan_job
from hocket.training.document import SettingsEntry, ShapeEntry
from hocket.training.frameworks import Framework, framework_named
from hocket.training.gpus import GpuType
from hocket.training.job import ServerShape, Training, TrainingJob, usual_server

ESTIMATORS = ("hocket", "sailor")


class StagedAnswer(NamedTuple):
    """Sailor's answer. `extra` has what a search adds to the report."""

    workload: Workload
    plan: Plan
    extra: dict[str, Any]


class JobAnswer(NamedTuple):
    """The default estimator's answer. `extra` has what a search adds to the report."""

    loaded: LoadedJob
    gpu_types: Mapping[str, GpuType]
    extra: dict[str, Any]


class Running(NamedTuple):
    """The file of a job's present plan, and how long a change has to repay itself."""

    path: Path
    iterations: int
    restart_s: float


@dataclass(frozen=True)
class Question:
    """A model, and what is given of its training. A `FieldError` names the field at fault.

    `model` is a file, or a name in the folder of `profiles`.
    """

    model: ModelFile | str
    profiles: Path | None = None
    estimator: str | None = None
    global_batch: int | None = None
    sequence: int | None = None
    precision: str | None = None
    launch: str | None = None
    server_gpus: int | None = None
    network_rate: str | float | None = None
    server: ServerShape | None = None
    """The cluster's own servers, where they are known."""

    @property
    def framework(self) -> Framework | None:
        return None if self.launch is None else framework_named(self.launch)

    def for_default_estimator(self, has_staged_plan: bool = False) -> ModelFile | None:
        """The model, or None if the question goes to Sailor's engine."""
        named = self.estimator and self.estimator.strip().lower()
        if named not in (None, *ESTIMATORS):
            raise FieldError(("estimator",), f"must be {' or '.join(ESTIMATORS)}, not {named!r}")
        if isinstance(self.model, ModelFile) and not has_staged_plan and named != "sailor":
            return self.model
        if named == "hocket":
            raise FieldError(("estimator",), "only sailor reads layer profiles and staged plans")
        return None

    def workload(self) -> Workload:
        """The question as Sailor's engine takes it. What that would ignore is refused."""
        unknown = {
            "precision": self.precision and self.precision.strip().lower() != "fp32",
            "launch": self.launch,
            "server_gpus": self.server_gpus,
            "network_rate": self.network_rate,
            "sequence": self.sequence and isinstance(self.model, str),
        }
        if key := next((key for key, is_given in unknown.items() if is_given), None):
            cause = "does not go with Sailor's estimator, which makes staged plans in fp32"
            raise FieldError((key,), cause)
        return load_workload(self.model, self.profiles, self.global_batch, self.sequence)

    def training(self, model: ModelFile, running: TrainingJob | None = None) -> Training:
        """What the question leaves open is as in the running job, or else in the model's file."""
        usual = {"sequence": model.sequence, "global_batch": model.global_batch}
        given = {key: getattr(self, key) for key in (*usual, "precision") if getattr(self, key)}
        values = (asdict(running.training) if running else usual) | given
        return validate(SettingsEntry, values).build(model.transformer)


def is_job(plan: Any) -> bool:
    """Whether a document is a job, and not a staged plan. A search's output may hold both."""
    keys = keys_of(plan)
    return "job" in keys or not keys.keys() & {"plan", "pipeline_list"}


def check_model(job: TrainingJob, model: ModelFile | None, place: object) -> None:
    if model and job.model != model.transformer:
        raise InputError(f"{place}: its model is not the one that is given beside it")


def estimate_file(path: Path, model: str | None, profiles: Path | None) -> JobAnswer | StagedAnswer:
    """A job's file names its own model, and a staged plan is for `model`."""
    given = None if model is None else load_model(model)
    if given is None or (isinstance(given, ModelFile) and load_document(path, is_job)):
        gpu_types = load_gpu_types(profiles)
        loaded = load_job(path, gpu_types)
        check_model(loaded.job, given, path)
        return JobAnswer(loaded, gpu_types, {})
    workload = load_workload(given, profiles)
    return StagedAnswer(workload, load_plan(path, workload), {})


def best_plan(
    question: Question,
    gpus: Mapping[str, int],
    goal: Goal,
    running: Running | None = None,
    effort: int = 1,
) -> JobAnswer | StagedAnswer:
    """`gpus` counts GPUs under names such as A100-40, or A100-40@us-west1-b."""
    has_staged_plan = bool(running and not load_document(running.path, is_job))
    if model := question.for_default_estimator(has_staged_plan):
        return _best_job(question, model, gpus, goal, running)
    workload = question.workload()
    if running is None:
        choice = sailor_search.search(workload, gpus, goal, effort)
        return StagedAnswer(workload, choice.plan, {"proven_best": choice.proven})
    current = load_plan(running.path, workload)
    _check_batch(question, running, current.global_batch)
    decision = sailor_replan.replan(
        workload, current, gpus, running.iterations, goal, running.restart_s, effort
    )
    return StagedAnswer(workload, decision.plan, _verdict(decision.change, decision.forced))


def _best_job(
    question: Question,
    model: ModelFile,
    gpus: Mapping[str, int],
    goal: Goal,
    running: Running | None,
) -> JobAnswer:
    hardware, current = load_hardware(question.profiles), None
    zones = _by_zone(gpus, hardware.default_zone)
    stocks = {zone: gpu_stock(own, hardware.gpus, goal) for zone, own in zones.items()}
    if running:
        current = load_job(running.path, hardware.gpus).job
        _check_batch(question, running, current.training.global_batch)
        check_model(current, model, running.path)
    training = question.training(model, current)
    server = current.server if current else question.server
    if question.server_gpus or question.network_rate:
        given = {"gpus": question.server_gpus, "network_rate": question.network_rate}
        try:
            server = validate(ShapeEntry, given).build(usual_server(set().union(*stocks.values())))
        except FieldError as error:
            key = "server_gpus" if error.location[0] == "gpus" else "network_rate"
            raise FieldError((key,), error.cause) from None

    found, causes = {}, []
    for zone, own in zones.items():
        hardware.check_zone(zone)
        try:
            found[zone] = search_job(
                model.transformer, own, training, goal, server, hardware.gpus, question.framework
            )
        except NoPlanError as error:
            causes.append(f"in {zone}, {error}" if len(zones) > 1 else str(error))
    if not found:
        raise NoPlanError("; ".join(causes))
    zone = min(found, key=lambda zone: _value(goal, found[zone]))
    job = found[zone].job
    extra: dict[str, Any] = {"proven_best": found[zone].proven and len(zones) == 1}
    if running and current:
        horizon = running.iterations, goal, running.restart_s
        change, forced = replan_job(current, job, stocks.values(), *horizon)
        job, extra = job if change else current, _verdict(change, forced)

    is_sequence_given = bool(question.sequence or current or model.is_sequence_given)
    is_network_given = bool(question.network_rate or current or question.server)
    notes = assumptions(job, is_sequence_given, is_network_given)
    if unused := sum(gpus.values()) - job.gpus:
        notes += (f"this plan leaves {unused:,} of the GPUs unused",)
    if len(zones) > 1 and job is not current:
        notes += (f"it runs in {zone}, since only --estimator sailor spans zones, and in fp32",)
        extra["zone"] = zone
    extra["plan"] = plan_to_document(staged_plan(job, hardware))
    return JobAnswer(LoadedJob(job, model.config, notes), hardware.gpus, extra)


def _by_zone(gpus: Mapping[str, int], default_zone: str) -> dict[str, dict[str, int]]:
    """A zone with no GPUs is left out, unless no zone has any."""
    zones: dict[str, dict[str, int]] = {}
    for name, count in gpus.items():
        gpu_type, _, zone = map(str.strip, name.partition("@"))
        own = zones.setdefault(zone or default_zone, {})
        own[gpu_type] = own.get(gpu_type, 0) + count
    return {zone: own for zone, own in zones.items() if any(own.values())} or zones


def _value(goal: Goal, choice: JobChoice) -> float:
    seconds = choice.estimate.iteration_s
    return float(goal.value(seconds, dollars(choice.job, seconds)))


def _check_batch(question: Question, running: Running, global_batch: int) -> None:
    if question.global_batch not in (None, global_batch):
        raise InputError(f"{running.path}: its batch of {global_batch} is not --global-batch")


def _verdict(change: Change | None, forced: bool) -> dict[str, Any]:
    return {"change": change and asdict(change), "forced": forced}

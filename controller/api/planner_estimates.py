"""The planner's answers about a model, as `hocket plan` gives them. Workers run all of this."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from hocket.formats.errors import FieldError
from hocket.formats.schema import validate
from hocket.planning.cluster.inventory import Inventory
from hocket.planning.cluster.models import configurations_of
from hocket.planning.cluster.specs import Configuration
from hocket.planning.estimators import (
    JobAnswer,
    Question,
    StagedAnswer,
    best_plan,
    check_model,
    is_job,
)
from hocket.planning.sailor.document import plan_from_document
from hocket.planning.sailor.report import estimate_to_document
from hocket.planning.sizing.goal import Goal
from hocket.planning.sizing.gpu_file import load_gpu_types
from hocket.planning.sizing.job_file import JobFile, job_from_document, job_report
from hocket.planning.sizing.model_file import ModelEntry, ModelFile, model_from
from hocket.proto.v1 import planner_pb2 as pb
from hocket.topology.fabric import Fabric
from hocket.topology.servers import ServerShape
from hocket.training.document import job_to_document

_DIMENSIONS = "num_layers", "hidden_size", "heads", "vocab_size"
_FIELD_NAMES: Mapping[object, str] = {
    "global_batch": "global_batch_size",
    "sequence": "sequence_length",
    "launch": "framework",
    "network_rate": "network_bps",
}
"""The fields of a `Model` that a `Question` names otherwise."""


def search(
    request: pb.SearchPlanRequest,
    gpus: Mapping[str, int],
    server: ServerShape | None,
    inventory: Inventory,
) -> pb.PlanEstimate:
    goal = Goal(
        "cost" if request.cheapest else "throughput",
        request.budget_dollars if request.HasField("budget_dollars") else None,
        request.least_steps_per_second if request.HasField("least_steps_per_second") else None,
    )
    with _within("model"):
        question = replace(_question(request.model, inventory), server=server)
        return _message(best_plan(question, gpus, goal))


def estimate(request: pb.EstimatePlanRequest, inventory: Inventory) -> pb.PlanEstimate:
    plan = _json(request.plan, "plan")
    if not is_job(plan):
        with _within("model"):
            question = _question(request.model, inventory)
            question.for_default_estimator(has_staged_plan=True)
            workload = question.workload()
        return _message(StagedAnswer(workload, plan_from_document(plan, workload.hardware), {}))
    gpu_types = load_gpu_types(inventory.profiles)
    # A caller may not choose which files the controller reads.
    if isinstance(validate(JobFile, plan).model, str):
        raise FieldError(("plan", "model"), "give the keys of the config, and not its path")
    loaded = job_from_document(plan, gpu_types)
    if request.HasField("model"):
        with _within("model"):
            model = _question(request.model, inventory).for_default_estimator()
        if model is None:
            raise FieldError(("plan",), "Sailor's estimator takes a staged plan, and this is a job")
        check_model(loaded.job, model, "plan")
    return _message(JobAnswer(loaded, gpu_types, {}))


def configurations_from(
    model: pb.Model, inventory: Inventory, fabric: Fabric
) -> tuple[Configuration, ...]:
    with _within("model"):
        return configurations_of(_question(model, inventory), inventory, fabric)


def _question(model: pb.Model, inventory: Inventory) -> Question:
    return Question(
        _model(model, inventory),
        inventory.profiles,
        model.estimator or None,
        model.global_batch_size or None,
        None if model.name else model.sequence_length or None,
        model.precision or None,
        model.framework or None,
        model.server_gpus or None,
        model.network_bps or None,
    )


def _model(model: pb.Model, inventory: Inventory) -> ModelFile | str:
    if model.config:
        if key := next((key for key in ("name", *_DIMENSIONS) if getattr(model, key)), None):
            raise FieldError((key,), "give either this or a `config`")
        with _within("config"):
            return model_from(_json(model.config.removeprefix("\ufeff")), "the model")
    if not model.name:
        given = {key: getattr(model, key) or None for key in (*_DIMENSIONS, "sequence_length")}
        return validate(ModelEntry, given).build("the model")
    if not inventory.profiles:
        raise FieldError(("name",), "the cluster file has no `profiles`; give a `config`")
    return str(model.name)


def _message(answer: JobAnswer | StagedAnswer) -> pb.PlanEstimate:
    if isinstance(answer, StagedAnswer):
        report = estimate_to_document(answer.workload, answer.plan)
    else:
        job, model, notes = answer.loaded.job, answer.loaded.model, answer.loaded.notes
        report = job_report(job, notes) | {"plan": job_to_document(job, model, answer.gpu_types)}
    report |= {"plan": json.dumps(report["plan"]), "zone": answer.extra.get("zone")}
    fields = pb.PlanEstimate.DESCRIPTOR.fields_by_name
    return pb.PlanEstimate(**{key: value for key, value in report.items() if key in fields})


def _json(text: str, *place: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise FieldError(place, f"not valid JSON: {error}") from None


@contextmanager
def _within(field: str) -> Iterator[None]:
    try:
        yield
    except FieldError as error:
        names = (_FIELD_NAMES.get(step, step) for step in error.location)
        raise FieldError((field, *names), error.cause) from None

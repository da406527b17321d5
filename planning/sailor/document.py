"""Plans as files, in the form that Sailor's simulator reads."""

from itertools import pairwise
from typing import Annotated, Any

from pydantic import Field

from hocket.formats.errors import FieldError, InputError
from hocket.formats.schema import FORMAT_VERSION, Name, Version, validate
from hocket.planning.sailor.hardware import Hardware, Replica
from hocket.planning.sailor.model import MAX_BATCH, MAX_LAYERS, Plan, Stage
from hocket.planning.sizing.external_schemas import Count, Excerpt
from hocket.training.gpus import name_of
from hocket.training.job import MAX_GPUS, TrainingJob
from hocket.training.stages import layers_by_stage

Batch = Annotated[int, Field(ge=1, le=MAX_BATCH)]
ReplicaEntry = tuple[tuple[tuple[Name, Count, Name], ...], Count]


class PipelineEntry(Excerpt):
    """A pipeline of stages, each with its data-parallel replicas."""

    layers_per_stage: Annotated[
        tuple[Annotated[tuple[int, ...], Field(min_length=1)], ...],
        Field(min_length=1, max_length=MAX_LAYERS),
    ]
    """Each stage holds the layers that have these numbers."""
    tmp_per_stage: tuple[
        Annotated[tuple[ReplicaEntry, ...], Field(min_length=1, max_length=MAX_GPUS)], ...
    ]
    """Each stage has these replicas. One is `[[[GPU type, GPUs, zone]], tensor degree]`, and is one
    node."""

    def stages(self, hardware: Hardware) -> tuple[Stage, ...]:
        if len(self.tmp_per_stage) != len(self.layers_per_stage):
            counts = f"{len(self.tmp_per_stage)} stages, and layers_per_stage has"
            raise FieldError(("tmp_per_stage",), f"{counts} {len(self.layers_per_stage)}")
        for index, (before, stage) in enumerate(pairwise(self.tmp_per_stage), 1):
            if len(stage) != len(before):
                cause = f"{len(stage)} replicas, and the stage before has {len(before)}"
                raise FieldError(("tmp_per_stage", index), cause)
        stages, start = [], 0
        for index, layers in enumerate(self.layers_per_stage):
            span = range(start, start + len(layers))
            if layers != tuple(span):
                cause = f"expected layers {start} to {span[-1]}: each layer once, in order"
                raise FieldError(("layers_per_stage", index), cause)
            nodes = []
            for replica, entry in enumerate(self.tmp_per_stage[index]):
                try:
                    nodes.append(_node(entry, hardware))
                except InputError as error:
                    raise FieldError(("tmp_per_stage", index, replica), str(error)) from None
            stages.append(Stage(span, tuple(nodes)))
            start = span.stop
        return tuple(stages)


def _node(entry: ReplicaEntry, hardware: Hardware) -> Replica:
    servers, degree = entry
    if len(servers) != 1:
        raise InputError(f"a replica of a stage runs on one node, not {len(servers)}")
    gpu, count, zone = servers[0]
    if degree > count:
        raise InputError(f"degree {degree} needs {degree} GPUs, and the node has {count}")
    hardware.check_zone(zone)
    return Replica(hardware.gpu_named(gpu), zone, degree)


class PlanEntry(Excerpt):
    """A staged plan, for Sailor's estimator. Keys that are not listed here are never read."""

    version: Version = FORMAT_VERSION
    """The file is written in this version of the format."""
    pipeline_list: tuple[PipelineEntry, ...]
    """This list holds the plan's one pipeline."""
    mbs: Batch
    """A microbatch has this many samples."""
    gbs: Batch
    """The global batch has this many samples."""

    @classmethod
    def expand(cls, data: Any) -> Any:
        """The whole output of `hocket plan search --json` will do as a plan."""
        if isinstance(data, dict) and "pipeline_list" not in data:
            data = data.get("plan", data)
        return super().expand(data)


def plan_from_document(data: Any, hardware: Hardware | None = None) -> Plan:
    entry = validate(PlanEntry, data)
    if len(entry.pipeline_list) != 1:
        cause = "expected one entry: every replica splits the layers in the same way"
        raise FieldError(("pipeline_list",), cause)
    try:
        plan = Plan(entry.pipeline_list[0].stages(hardware or Hardware()), entry.mbs, entry.gbs)
    except FieldError as error:
        raise error.within("pipeline_list", 0) from None
    if plan.replicas * plan.microbatch > plan.global_batch:
        cause = f"too small to give {plan.replicas} replicas a microbatch of {plan.microbatch} each"
        raise FieldError(("gbs",), cause)
    return plan


def plan_to_document(plan: Plan) -> dict[str, Any]:
    pipeline = {
        "num_stages": len(plan.stages),
        "layers_per_stage": [list(stage.layers) for stage in plan.stages],
        "tmp_per_stage": [
            [[[[node.gpu, node.degree, node.zone]], node.degree] for node in stage.replicas]
            for stage in plan.stages
        ],
        "dp": [plan.replicas] * len(plan.stages),
    }
    return {
        "version": FORMAT_VERSION,
        "pipeline_list": [pipeline],
        "mbs": plan.microbatch,
        "gbs": plan.global_batch,
    }


def staged_plan(job: TrainingJob, hardware: Hardware) -> Plan:
    """The job's stages, replicas and tensor degree, which is all that a staged plan can say."""
    parallel, stages, start = job.parallel, [], 0
    for index, layers in enumerate(layers_by_stage(job)):
        # The embedding and the head are layers of their own in a staged plan.
        stop = start + layers + (index == 0) + (index == parallel.pp - 1)
        node = Replica(
            name_of(job.gpu_of(index), hardware.gpus), hardware.default_zone, parallel.tp
        )
        stages.append(Stage(range(start, stop), (node,) * parallel.dp))
        start = stop
    return Plan(tuple(stages), job.training.microbatch, job.training.global_batch)

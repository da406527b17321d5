"""The time, memory and cost of one iteration of a plan, under the 1F1B schedule."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

from hocket.formats.errors import FieldError, InputError
from hocket.planning.sailor.cost_model import Constants, CostModel
from hocket.planning.sailor.hardware import Replica
from hocket.planning.sailor.model import Plan, Workload


@dataclass(frozen=True)
class Estimate:
    """An iteration is its slowest pipeline, then the slowest stage's all-reduce and update.

    `memory_bytes` is for one GPU of each kind of node in each stage. `straggler_s` is the part
    of `pipeline_s` for which the fastest pipeline waits. `gpu_dollars` is None without prices.
    """

    pipeline_s: float
    sync_s: float
    update_s: float
    straggler_s: float
    memory_bytes: tuple[Mapping[Replica, float], ...]
    fits: bool
    gpus: int
    gpu_dollars: float | None
    traffic_dollars: float

    @property
    def iteration_s(self) -> float:
        return self.pipeline_s + self.sync_s + self.update_s

    @property
    def peak_memory_bytes(self) -> float:
        return max(max(stage.values()) for stage in self.memory_bytes)

    @property
    def gpu_hours(self) -> float:
        return self.gpus * self.iteration_s / 3600

    @property
    def dollars(self) -> float | None:
        return None if self.gpu_dollars is None else self.gpu_dollars + self.traffic_dollars


def estimate(workload: Workload, plan: Plan, constants: Constants | None = None) -> Estimate:
    if (covered := plan.stages[-1].layers.stop) != workload.layers:
        cause = f"the plan has {covered} layers, and {workload.name} has {workload.layers}"
        raise FieldError(("pipeline_list", 0, "layers_per_stage"), cause)
    costs = CostModel(workload, plan.microbatch, constants or Constants())
    pipelines = Counter(zip(*(stage.replicas for stage in plan.stages), strict=True))
    try:
        seconds = [_pipeline_seconds(costs, plan, nodes) for nodes in pipelines]
        memory = _memory(costs, plan)
    except InputError as error:
        raise FieldError(("pipeline_list", 0, "tmp_per_stage"), str(error)) from None
    pipeline_s = max(seconds) * float(costs.straggling(len(plan.workers)))

    endings, traffic_dollars = [], 0.0
    for stage in plan.stages:
        nodes, span = set(stage.replicas), (stage.layers.start, stage.layers.stop)
        update_s = max(float(costs.update_seconds(node, *span)) for node in nodes)
        endings.append((float(costs.sync_seconds(nodes, plan.replicas, *span)), update_s))
        traffic_dollars += float(costs.sync_dollars(nodes, plan.replicas, *span))
    for pipeline, count in pipelines.items():
        for stage, (a, b) in zip(plan.stages, pairwise(pipeline), strict=False):
            each = float(costs.exchange_dollars(a, b, stage.layers.stop))
            traffic_dollars += count * plan.microbatches * each
    sync_s, update_s = max(endings, key=sum)

    hourly = _dollars_per_hour(workload, plan)
    return Estimate(
        pipeline_s,
        sync_s,
        update_s,
        pipeline_s - min(seconds),
        memory,
        all(size <= costs.usable_bytes(node) for sizes in memory for node, size in sizes.items()),
        plan.gpus,
        None if hourly is None else hourly * (pipeline_s + sync_s + update_s) / 3600,
        traffic_dollars,
    )


def _dollars_per_hour(workload: Workload, plan: Plan) -> float | None:
    total = 0.0
    for node in plan.workers:
        price = workload.hardware.gpus[node.gpu].dollars_per_hour
        if price is None:
            return None
        total += price * node.degree
    return total


def _pipeline_seconds(costs: CostModel, plan: Plan, nodes: tuple[Replica, ...]) -> float:
    """One microbatch goes through every stage; the rest follow at the slowest stage's pace."""
    cycles = [
        float(costs.pass_seconds(node)[stage.layers.start : stage.layers.stop].sum())
        for stage, node in zip(plan.stages, nodes, strict=True)
    ]
    fill_s = sum(cycles)
    for index, (sender, receiver) in enumerate(pairwise(nodes)):
        stop = plan.stages[index].layers.stop
        exchange_s = float(costs.exchange_seconds(sender, receiver, stop))
        fill_s += exchange_s
        cycles[index] += exchange_s * float(costs.sender_share(sender, stop))
        cycles[index + 1] += exchange_s
    return fill_s + (plan.microbatches - 1) * max(cycles)


def _memory(costs: CostModel, plan: Plan) -> tuple[dict[Replica, float], ...]:
    stages = []
    for index, stage in enumerate(plan.stages):
        span = stage.layers.start, stage.layers.stop
        in_flight = min(plan.microbatches, len(plan.stages) - index)
        stages.append(
            {
                node: float(
                    costs.fixed_bytes(node, *span) + in_flight * costs.in_flight_bytes(node, *span)
                )
                for node in dict.fromkeys(stage.replicas)
            }
        )
    return tuple(stages)

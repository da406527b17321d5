"""The traffic that a plan will send, so that routes are ready before its first step."""

from hocket.planning.sailor.cost_model import CostModel
from hocket.planning.sailor.estimate import estimate
from hocket.planning.sailor.model import Plan, Workload
from hocket.traffic.profile import Collective, Compute, Exchange, Phase, Profile

# Stages exchange all through the pipeline's run; this many bursts stand for the microbatches.
MAX_BURSTS = 8


def profile_of(workload: Workload, plan: Plan) -> Profile:
    """One rank for each of `plan.workers`. Tensor-parallel traffic stays inside its node."""
    result = estimate(workload, plan)
    costs = CostModel(workload, plan.microbatch)
    replicas = plan.replicas
    bursts = min(MAX_BURSTS, plan.microbatches) if len(plan.stages) > 1 else 1
    flows = []
    for index, stage in enumerate(plan.stages[:-1]):
        for rank, node in enumerate(stage.replicas, index * replicas):
            size = float(costs.message_bytes(node, stage.layers.stop)) * plan.microbatches / bursts
            flows += [(rank, rank + replicas, size), (rank + replicas, rank, size)]

    # The update comes first, so that the iteration can end on all-reduces that run at once.
    phases: list[Phase] = [Compute(result.update_s)]
    for _ in range(bursts):
        if flows:
            phases.append(Exchange(tuple(flows), wait=False))
        phases.append(Compute(result.pipeline_s / bursts))
    for index, stage in enumerate(plan.stages if replicas > 1 else ()):
        size = float(costs.gradient_bytes(stage.replicas, stage.layers.start, stage.layers.stop))
        by_zone = sorted(range(replicas), key=[node.zone for node in stage.replicas].__getitem__)
        ring = tuple(index * replicas + replica for replica in by_zone)
        phases.append(Collective("all_reduce", size, (ring,), wait=stage is plan.stages[-1]))
    return Profile(len(plan.workers), tuple(phases))

"""An estimate as JSON, with what it had to assume."""

from itertools import combinations, pairwise
from typing import Any

from hocket.planning.sailor.document import plan_to_document
from hocket.planning.sailor.estimate import estimate
from hocket.planning.sailor.model import Plan, Workload


def estimate_to_document(workload: Workload, plan: Plan) -> dict[str, Any]:
    result = estimate(workload, plan)
    gpus = workload.hardware.gpus
    memory = [
        [
            node._asdict() | {"bytes": round(size), "capacity_bytes": gpus[node.gpu].memory_bytes}
            for node, size in stage.items()
        ]
        for stage in result.memory_bytes
    ]
    return {
        "estimator": "sailor",
        "iteration_seconds": result.iteration_s,
        "peak_memory_bytes": round(result.peak_memory_bytes),
        "fits": result.fits,
        "pipeline_seconds": result.pipeline_s,
        "straggler_seconds": result.straggler_s,
        "all_reduce_seconds": result.sync_s,
        "update_seconds": result.update_s,
        "memory": memory,
        "gpus": result.gpus,
        "gpu_hours": result.gpu_hours,
        "dollars": result.dollars,
        "traffic_dollars": result.traffic_dollars,
        "assumptions": _assumptions(workload, plan),
        "plan": plan_to_document(plan),
    }


def _assumptions(workload: Workload, plan: Plan) -> list[str]:
    notes = [
        f"{node.gpu} at degree {node.degree} and microbatch {plan.microbatch} has no measured "
        "profile, so its times are rough"
        for node in plan.workers
        if (node.gpu, node.degree, plan.microbatch) not in workload.times
    ]
    links = {
        pair
        for stage, following in pairwise(plan.stages)
        for pair in zip(stage.replicas, following.replicas, strict=True)
    }
    for stage in plan.stages if plan.replicas > 1 else ():
        links.update(
            list(combinations(set(stage.replicas), 2)) or [(stage.replicas[0], stage.replicas[0])]
        )
    for a, b in sorted({(min(link), max(link)) for link in links}):
        if not workload.hardware.measured_curve(a, b, min(a.degree, b.degree)):
            ends = f"{a.gpu} in {a.zone} and {b.gpu} in {b.zone}"
            notes.append(f"the link between {ends} was not measured, so its rate is assumed")
    return list(dict.fromkeys(notes))

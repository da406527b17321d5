"""Whether to change a running job's plan when its GPUs change, counting what the change costs."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from hocket.planning.sailor.cost_model import CostModel
from hocket.planning.sailor.estimate import Estimate, estimate
from hocket.planning.sailor.hardware import Replica
from hocket.planning.sailor.model import Plan, Stage, Workload
from hocket.planning.sailor.search import search, stock_of
from hocket.planning.sailor.space import Pool, Stock, pool_of
from hocket.planning.sizing.goal import Goal, NoPlanError
from hocket.planning.sizing.replan import DEFAULT_RESTART_S, Change, check_horizon

CHECKPOINT_COPIES = 3  # Weights and Adam's two moments.


@dataclass(frozen=True)
class Decision:
    """`change` is None to carry on; `forced` means that the old plan's GPUs are gone."""

    plan: Plan
    estimate: Estimate
    change: Change | None
    forced: bool


def replan(
    workload: Workload,
    current: Plan,
    gpus: Mapping[str, int],
    iterations: int,
    goal: Goal | None = None,
    restart_s: float = DEFAULT_RESTART_S,
    effort: int = 1,
) -> Decision:
    """The plan that does best over the `iterations` to come. `gpus` includes the job's own.

    It is the current one, the search's best, or the current stages with other replica counts.
    """
    check_horizon(iterations, restart_s)
    goal = goal or Goal()
    workload = replace(workload, global_batch=current.global_batch)
    stock = stock_of(workload, gpus, goal)
    estimate(workload, current)  # Refuses another model's plan.
    forced = not _is_within(current, stock)
    plans, refusal = list(_resized(current, stock)), None
    try:
        plans.append(search(workload, gpus, goal, effort).plan)
    except NoPlanError as error:
        refusal = error

    options = []
    for plan in dict.fromkeys(plans if forced else [current, *plans]):
        result = estimate(workload, plan)
        if result.fits and goal.is_met(result.iteration_s, result.dollars or 0.0):
            change = (
                None if plan == current else _change(workload, current, plan, result, restart_s)
            )
            options.append(Decision(plan, result, change, forced))
    if not options:
        raise refusal or NoPlanError("no plan meets the goal's limits")

    def total(decision: Decision) -> float:
        result, change = decision.estimate, decision.change or Change(0, 0, 0)
        seconds = change.seconds + iterations * result.iteration_s
        dollars = (change.dollars or 0.0) + iterations * (result.dollars or 0.0)
        return float(goal.value(seconds, dollars))

    return min(options, key=total)


def _gpus_of(nodes: list[Replica]) -> Counter[Pool]:
    return Counter(pool_of(node) for node in nodes for _ in range(node.degree))


def _is_within(plan: Plan, stock: Stock) -> bool:
    return _gpus_of(plan.workers) <= Counter(stock)


def _resized(current: Plan, stock: Stock) -> Iterator[Plan]:
    """The pipelines that survive; then those, with as many copies as there are GPUs for."""
    running = list(zip(*(stage.replicas for stage in current.stages), strict=True))
    most = current.global_batch // current.microbatch
    left = Counter(stock)
    kept: list[tuple[Replica, ...]] = []
    for candidates in (running, list(dict.fromkeys(running)) * most):
        for pipeline in candidates:
            needs = _gpus_of(list(pipeline))
            if len(kept) < most and needs <= left:
                left -= needs
                kept.append(pipeline)
        if kept:
            columns = zip(current.stages, zip(*kept, strict=True), strict=True)
            yield replace(current, stages=tuple(Stage(s.layers, nodes) for s, nodes in columns))


def _change(workload: Workload, old: Plan, new: Plan, result: Estimate, restart_s: float) -> Change:
    """Each new worker takes the old node of its kind that holds most of its layers.

    It fetches the rest from old holders, which share their links among all who fetch.
    """
    costs, hardware = CostModel(workload, 1), workload.hardware
    unclaimed = Counter((node, stage.layers) for stage in old.stages for node in stage.replicas)
    fetch_s = moved_bytes = traffic_dollars = 0.0
    served_s = {stage.layers: 0.0 for stage in old.stages}
    for stage in new.stages:
        for node in stage.replicas:
            mine = [key for key, count in unclaimed.items() if count and key[0] == node]
            held = max(mine, key=lambda key: len(_overlap(key[1], stage.layers)), default=None)
            if held:
                unclaimed[held] -= 1
            seconds = 0.0
            for source in old.stages:
                wanted = _overlap(source.layers, stage.layers)
                if not wanted or (held and held[1] == source.layers):
                    continue
                state = costs.gradient_bytes([node], wanted.start, wanted.stop)
                size = CHECKPOINT_COPIES * float(state)
                holder = max(source.replicas, key=lambda holder: holder.zone == node.zone)
                senders = min(holder.degree, node.degree)
                part_s = size / float(hardware.curve(holder, node, senders).bytes_per_s(size))
                seconds += part_s
                served_s[source.layers] += part_s / old.replicas
                moved_bytes += size
                traffic_dollars += size * hardware.dollars_per_byte(holder.zone, node.zone)
            fetch_s = max(fetch_s, seconds)
    seconds = restart_s + max([fetch_s, *served_s.values()])
    if result.gpu_dollars is None:
        return Change(seconds, moved_bytes, None)
    waiting_dollars = result.gpu_dollars * seconds / result.iteration_s
    return Change(seconds, moved_bytes, waiting_dollars + traffic_dollars)


def _overlap(a: range, b: range) -> range:
    return range(max(a.start, b.start), min(a.stop, b.stop))

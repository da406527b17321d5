"""Functions run through the allocator in simulated time, slowed by whatever shares their GPU."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from hocket.formats.errors import InputError
from hocket.planning.sharing.allocator import MAX_BATCH, Allocator
from hocket.planning.sharing.interference import Interference
from hocket.planning.sharing.model import Gpu, Grant, Request
from hocket.planning.sharing.packing import slowdowns


@dataclass(frozen=True)
class Function:
    """`seconds` is its time on a GPU of its own; `after` names earlier functions to wait for."""

    request: Request
    seconds: float
    start_s: float = 0.0
    after: tuple[str, ...] = ()


@dataclass(frozen=True)
class Execution:
    function: Function
    grant: Grant
    ready_s: float
    start_s: float
    end_s: float = math.inf

    @property
    def slowdown(self) -> float:
        return (self.end_s - self.start_s) / self.function.seconds


@dataclass
class Replay:
    runs: dict[str, Execution] = field(default_factory=dict)
    gpu_seconds: float = 0.0
    peak_gpus: int = 0

    @property
    def mean_slowdown(self) -> float:
        return sum(run.slowdown for run in self.runs.values()) / len(self.runs)


def on_whole_gpus(functions: Sequence[Function]) -> list[Function]:
    return [replace(each, request=replace(each.request, compute=1.0)) for each in functions]


def replay(
    functions: Sequence[Function],
    gpus: Sequence[Gpu],
    believed: Interference,
    max_slowdown: float,
    actual: Interference | None = None,
) -> Replay:
    """The allocator goes by `believed`, and functions run at the speeds in `actual`.

    Functions renew their leases, and a waiting one starts as soon as there is room for it.
    """
    allocator = Allocator(gpus, believed, max_slowdown)
    result, now = Replay(), 0.0
    to_arrive = sorted(functions, key=lambda function: function.start_s)[::-1]
    waiting: list[Function] = []
    left_s: dict[str, float] = {}
    while to_arrive or waiting or left_s:
        while to_arrive and to_arrive[-1].start_s <= now:
            waiting.append(to_arrive.pop())
        while waiting:
            is_full = all(allocator.tenants.values())
            eligible = _with_room(waiting, allocator) if is_full else waiting
            started = _start_next(eligible, allocator, result.runs, now)
            if not started:
                break
            left_s.update({function.request.name: function.seconds for function in started})
            waiting = [function for function in waiting if function.request.name not in left_s]

        ends, in_use = {}, allocator.in_use
        for gpu, tenants in in_use.items():
            for tenant, pace in zip(
                tenants, slowdowns(actual or believed, gpu, tenants), strict=True
            ):
                ends[tenant.name] = now + left_s[tenant.name] * pace, pace
        arrival = to_arrive[-1].start_s if to_arrive else math.inf
        following = min([arrival, *(end for end, _ in ends.values())])
        if following == math.inf:
            stuck = next(iter(left_s), None) or waiting[0].request.name
            raise InputError(f"{stuck!r} can never finish on these GPUs")
        result.gpu_seconds += len(in_use) * (following - now)
        result.peak_gpus = max(result.peak_gpus, len(in_use))
        for name, (end, pace) in ends.items():
            left_s[name] = max(0.0, left_s[name] - (following - now) / pace)
            if end <= following:
                del left_s[name]
                allocator.release(name)
                result.runs[name] = replace(result.runs[name], end_s=end)
        now = following
    return result


def _with_room(waiting: Sequence[Function], allocator: Allocator) -> list[Function]:
    """A quick sieve for a long queue: those whose share and memory some held GPU could take."""
    most_bytes = [0.0] * 101  # It is indexed by the percent asked for.
    for gpu, tenants in allocator.tenants.items():
        free_bytes = gpu.memory_bytes - sum(tenant.memory_bytes for tenant in tenants)
        for percent in range(101 - sum(tenant.percent for tenant in tenants)):
            most_bytes[percent] = max(most_bytes[percent], free_bytes + 1)
    return [
        each for each in waiting if each.request.memory_bytes <= most_bytes[each.request.percent]
    ]


def _start_next(
    waiting: Sequence[Function], allocator: Allocator, runs: dict[str, Execution], now: float
) -> list[Function]:
    """Start the first that can: with its workflow's other ready steps if they all fit."""
    ready = [
        function
        for function in waiting
        if all(name in runs and runs[name].end_s <= now for name in function.after)
    ]
    tried: set[str | None] = {None}
    for function in ready:
        batches = [[function]]
        if (workflow := function.request.workflow) not in tried:
            tried.add(workflow)
            steps = [each for each in ready if each.request.workflow == workflow]
            batches = [steps, *batches] if 1 < len(steps) <= MAX_BATCH else batches
        for batch in batches:
            near = [runs[name].grant.gpu for each in batch for name in each.after]
            if grants := allocator.acquire([each.request for each in batch], now, near):
                for each, grant in zip(batch, grants, strict=True):
                    ready_s = max([each.start_s, *(runs[name].end_s for name in each.after)])
                    runs[grant.request.name] = Execution(each, grant, ready_s, now)
                return batch
    return []

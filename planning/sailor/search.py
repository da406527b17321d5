"""The best plan for the GPUs at hand."""

import math
import sys
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hocket.formats.errors import InputError
from hocket.planning.sailor.estimate import Estimate, estimate
from hocket.planning.sailor.model import MAX_BATCH, Plan, Workload
from hocket.planning.sailor.space import Pool, Stock, families, is_small
from hocket.planning.sailor.sweep import Beam, Sweep
from hocket.planning.sailor.tables import Tables
from hocket.planning.sizing.goal import Goal, NoPlanError
from hocket.training.job import MAX_GPUS

MAX_POOLS = 16
EVERY = sys.maxsize
# Each round sweeps fewer layouts, the best so far, and keeps more partial plans of each.
ROUNDS = (
    (EVERY, Beam(1, 1.15, 1.5)),
    (40, Beam(8, 1.3, 2)),
    (20, Beam(16, 1.03, 0.7)),
    (6, Beam(80, 1.15, 1.5)),
)
# On a cluster this small, a last round keeps as many tails as memory allows: usually all.
THOROUGH_GPUS = 32
MOST_TAILS = 1_000_000


@dataclass(frozen=True)
class Choice:
    """`proven` means that no plan at a profiled degree and microbatch is better."""

    plan: Plan
    estimate: Estimate
    proven: bool


def stock_of(workload: Workload, gpus: Mapping[str, int], goal: Goal) -> Stock:
    """`gpus` counts GPUs under names such as A100-40, or A100-40@us-west1-b."""
    hardware = workload.hardware
    stock: Counter[Pool] = Counter()
    for name, count in gpus.items():
        kind, _, zone = map(str.strip, name.partition("@"))
        pool = Pool(hardware.gpu_named(kind), zone or hardware.default_zone)
        hardware.check_zone(pool.zone)
        if count < 0:
            raise InputError(f"{name}: a count of GPUs cannot be negative")
        stock[pool] += count
    stock = +stock
    if not 0 < stock.total() <= MAX_GPUS:
        raise InputError(f"a search takes 1 to {MAX_GPUS:,} GPUs, not {stock.total():,}")
    if len(stock) > MAX_POOLS:
        raise InputError(f"a search takes up to {MAX_POOLS} pairs of GPU type and zone")
    for pool in stock:
        goal.check_price(pool.gpu, hardware.gpus[pool.gpu].dollars_per_hour)
    return dict(sorted(stock.items()))


def search(
    workload: Workload, gpus: Mapping[str, int], goal: Goal | None = None, effort: int = 1
) -> Choice:
    """`effort` multiplies the partial plans that are kept, and roughly the time taken."""
    goal = goal or Goal()
    stock = stock_of(workload, gpus, goal)
    if choice := _search(workload, stock, goal, effort):
        return choice
    raise NoPlanError(_why_not(workload, stock, goal))


def _search(workload: Workload, stock: Stock, goal: Goal, effort: int) -> Choice | None:
    batch = workload.global_batch
    if batch is None or not 1 <= batch <= MAX_BATCH:
        raise InputError(
            f"{workload.name} needs a global batch (--global-batch), from 1 to {MAX_BATCH:,}"
        )
    best, to_beat, proven = None, math.inf, is_small(stock)
    for family in families(workload, stock, batch, goal.uniform):
        tables = Tables(workload, stock, batch, family)
        scores = np.full(len(family.layouts), np.inf)
        unsettled = np.arange(len(family.layouts))
        thorough = (
            [(EVERY, Beam(MOST_TAILS, 1.05, 1.5))] if sum(stock.values()) <= THOROUGH_GPUS else []
        )
        for index, (layouts, beam) in enumerate([*ROUNDS, *thorough]):
            chosen = unsettled[np.argsort(scores[unsettled], kind="stable")][: layouts * effort]
            if not len(chosen):
                break
            affordable = max(1, MOST_TAILS // (len(chosen) * len(family.assignments)))
            rival = None if index == 0 and best is None else to_beat
            width = min(beam.width * effort, affordable)
            outcome = Sweep(tables, goal, beam._replace(width=width), rival).run(chosen)
            if outcome.value < to_beat:
                best, to_beat = outcome.plan, outcome.value
            scores = np.minimum(scores, outcome.scores)
            unsettled = np.setdiff1d(unsettled, chosen[~outcome.narrowed[chosen]])
        proven &= not len(unsettled) and len(tables.cuts) > workload.layers
    return Choice(best, estimate(workload, best), proven) if best else None


def _why_not(workload: Workload, stock: Stock, goal: Goal) -> str:
    def figures(goal: Goal) -> tuple[float, float] | None:
        choice = _search(workload, stock, goal, 1)
        return (choice.estimate.iteration_s, choice.estimate.dollars or 0.0) if choice else None

    return goal.why_missed(figures) or (
        f"no plan for {workload.name} fits in the memory of these GPUs at a profiled degree"
    )


def throughput_table(workload: Workload, gpus: Mapping[str, int]) -> dict[str, dict[int, float]]:
    """Iterations a second on each type alone, at each power of two that fits and is a gain."""
    goal = Goal(uniform=True)
    table: dict[str, dict[int, float]] = {}
    for name, most in gpus.items():
        rates = table[name] = {}
        for count in (2**power for power in range(max(0, most).bit_length())):
            choice = _search(workload, stock_of(workload, {name: count}, goal), goal, 1)
            rate = 1 / choice.estimate.iteration_s if choice else 0.0
            if rate > max(rates.values(), default=0.0):
                rates[count] = rate
    return table

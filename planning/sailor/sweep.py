"""One pass of the search: a dynamic programme over the layers, from the last to the first.

A tail is the last stages of a pipeline, whose earliest stage may still take more layers. At each
cut, a tail is dropped if it cannot beat the best plan known, or if another with the same GPUs is
no worse in any respect. Neither loses the optimum. Only keeping just the most promising
tails of each layout can, and the pass reports the layouts where that happened.
"""

from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hocket.planning.sailor.hardware import Floats
from hocket.planning.sailor.model import Plan, Stage
from hocket.planning.sailor.tables import Tables
from hocket.planning.sizing.goal import ROUNDING, Goal

Ints = NDArray[np.intp]

SUMMING_ERROR = 1e-13
# Tails that miss a limit are ranked as if they were worse by this power of the miss.
STRAIN_POWER = 4
# Dominated tails are sought among this many times the width.
SHORTLIST = 4


class Beam(NamedTuple):
    """How many tails of each layout to keep, and how to guess at the stages to come.

    They are taken to be `unevenness` times slower than an even split of the work, and to wait
    for `exchanges` exchanges each. No one guess suits every model, so the search tries several.
    """

    width: int
    unevenness: float
    exchanges: float


@dataclass(frozen=True)
class Tails:
    """The last axis is the tail; `fill`, `cycle` and `own` are by group, and `free` by pool."""

    layout: Ints
    assignment: Ints  # Of the earliest stage.
    stop: Ints  # The cut at which that stage ends.
    parent: Ints  # The tail kept at that cut, which holds the later stages.
    depth: Ints
    free: Ints
    fill: Floats  # One microbatch through every stage.
    cycle: Floats  # The slowest stage's time for each microbatch.
    own: Floats  # The earliest stage's.
    ending: Floats  # The slowest stage's all-reduce and update.
    traffic_dollars: Floats

    def take(self, chosen: Ints) -> "Tails":
        return Tails(*(column.take(chosen, axis=-1) for column in self._columns()))

    def joined(self, other: "Tails") -> "Tails":
        pairs = zip(self._columns(), other._columns(), strict=True)
        return Tails(*(np.concatenate(pair, axis=-1) for pair in pairs))

    def _columns(self) -> list[NDArray[Any]]:
        return [getattr(self, column.name) for column in fields(self)]


@dataclass(frozen=True)
class Outcome:
    """`scores` and `narrowed` are by layout; a score is the strained value of its best plan."""

    plan: Plan | None
    value: float
    scores: Floats
    narrowed: NDArray[np.bool_]


class Sweep:
    """With `to_beat` None, tails that miss the goal's limits go on too, and score their layout."""

    def __init__(self, tables: Tables, goal: Goal, beam: Beam, to_beat: float | None) -> None:
        self._tables, self._goal, self._beam, self._to_beat = tables, goal, beam, to_beat
        self._narrowed = np.zeros(len(tables.replicas), np.bool_)
        self._kept: dict[int, Tails] = {}

    def run(self, layouts: Ints) -> Outcome:
        last = len(self._tables.cuts) - 1
        growing = self._add_stage(self._empty(layouts), last)
        for cut in range(last - 1, 0, -1):
            if not len(growing.layout):
                break
            growing, tails = self._grow(growing, cut)
            self._kept[cut] = self._select(tails, cut)
            growing = growing.joined(self._add_stage(self._kept[cut], cut))
        return self._finish(self._grow(growing, 0)[1])

    def _empty(self, layouts: Ints) -> Tails:
        ints, floats = np.zeros_like(layouts), np.zeros(len(layouts))
        groups = np.zeros((len(self._tables.groups), len(layouts)))
        free = self._tables.stock[:, layouts]
        return Tails(layouts, ints, ints, ints, ints, free, groups, groups, groups, floats, floats)

    def _add_stage(self, tails: Tails, cut: int) -> Tails:
        """Put a stage with no layers yet, of each assignment, in front of each tail."""
        tables = self._tables
        enough = (tables.needs[:, tails.layout] <= tails.free[:, :, None]).all(axis=0)
        allowed = tables.allowed if cut in self._kept else tables.allowed_last
        parent, assignment = np.nonzero(enough & allowed[tails.layout])
        tail = tails.take(parent)
        layout, b = tail.layout, tables.b[tail.layout]
        link = b, tables.node_of[:, assignment], tables.node_of[:, tail.assignment]
        exchange = tables.exchange[cut][link]
        dollars = (tables.exchange_dollars[cut][link] * tables.groups[:, layout]).sum(axis=0)
        return Tails(
            layout,
            assignment,
            np.full_like(layout, cut),
            parent,
            tail.depth + 1,
            tail.free - tables.needs[:, layout, assignment],
            tail.fill + exchange,
            np.maximum(tail.cycle, tail.own + exchange),
            exchange * tables.sender_share[cut][link[:2]],
            tail.ending,
            tail.traffic_dollars + dollars * tables.microbatches[layout],
        )

    def _grow(self, growing: Tails, cut: int) -> tuple[Tails, Tails]:
        """Extend each earliest stage to `cut`: the tails that may grow on, and as ended here."""
        tables = self._tables
        layout, assignment, stop = growing.layout, growing.assignment, growing.stop
        b = tables.b[layout]
        added = (tables.passes[cut + 1] - tables.passes[cut])[:, b, assignment]
        own = growing.own + added
        growing = replace(
            growing, fill=growing.fill + added, own=own, cycle=np.maximum(growing.cycle, own)
        )
        in_flight = np.minimum(growing.depth, tables.microbatches[layout])
        alive = in_flight <= tables.most_in_flight[:, :, cut][b, assignment, stop]
        if self._to_beat is not None:
            alive &= self._may_win(*self._lower_bound(growing, cut, 0.0), self._to_beat)
        growing = growing.take(np.flatnonzero(alive))

        layout, assignment, stop = growing.layout, growing.assignment, growing.stop
        ring = tables.d[layout], tables.ring_of[assignment], stop
        update = tables.update[:, :, cut][tables.b[layout], assignment, stop]
        return growing, replace(
            growing,
            ending=np.maximum(growing.ending, tables.sync[:, :, cut][ring] + update),
            traffic_dollars=growing.traffic_dollars + tables.sync_dollars[:, :, cut][ring],
        )

    def _lower_bound(self, tails: Tails, cut: int, pace: Floats | float) -> tuple[Floats, Floats]:
        """Least seconds and dollars of a whole plan, if the stages to come take `pace` each."""
        tables, layout = self._tables, tails.layout
        b, later = tables.b[layout], tables.microbatches[layout] - 1
        pipeline = np.maximum(
            (tails.fill + later * tails.cycle).max(axis=0), tails.fill.min(axis=0) + later * pace
        )
        pipeline += tables.least_fill[cut][b]
        pipeline *= tables.straggling[layout, tails.depth]
        seconds = pipeline + np.maximum(tails.ending, tables.least_sync[layout])
        if not self._goal.needs_prices:
            return seconds, seconds
        held = tables.stock[:, layout] - tails.free
        return seconds, tails.traffic_dollars + seconds * (tables.price[:, None] * held).sum(axis=0)

    def _may_win(self, seconds: Floats, dollars: Floats, to_beat: float) -> NDArray[np.bool_]:
        better = self._goal.value(seconds, dollars) < to_beat * (1 - ROUNDING)
        return np.asarray(better & self._goal.is_met(seconds, dollars))

    def _score(self, seconds: Floats, dollars: Floats) -> Floats:
        strain = self._goal.strain(seconds, dollars)
        return self._goal.value(seconds, dollars) * strain**STRAIN_POWER

    def _select(self, tails: Tails, cut: int) -> Tails:
        """The tails that get another stage in front of them."""
        layout, width = tails.layout, self._beam.width
        worthy = tails.free.any(axis=0)
        if self._to_beat is not None:
            seconds, dollars = self._lower_bound(tails, cut, self._pace(tails, cut, tails.free))
            worthy &= self._may_win(seconds, dollars + self._to_spend(layout, cut), self._to_beat)
        order = np.flatnonzero(worthy)
        order = order[np.argsort(self._rank(tails, cut)[order], kind="stable")]
        listed = tails.take(self._leading(order, layout, SHORTLIST * width))
        kept = listed.take(self._leading(_undominated(listed), listed.layout, width))
        if self._to_beat is not None and self._to_beat < np.inf:
            return kept
        # Until some plan is known, also keep each layout's shallowest tail: the likeliest to fit.
        order = order[np.argsort(tails.depth[order], kind="stable")]
        return kept.joined(tails.take(order[np.unique(layout[order], return_index=True)[1]]))

    def _pace(self, tails: Tails, cut: int, gpus: Ints | Floats) -> Floats:
        """The least time for each microbatch in which `gpus` can run the layers before `cut`."""
        tables, b = self._tables, self._tables.b[tails.layout]
        capacity = np.maximum((gpus * tables.speed[:, b]).sum(axis=0), ROUNDING)
        return np.asarray(tables.replicas[tails.layout] * tables.work[cut][b] / capacity)

    def _to_spend(self, layout: Ints, cut: int) -> Floats:
        tables = self._tables
        by_layout = tables.least_dollars[cut][tables.b] * tables.replicas * tables.microbatches
        return np.asarray(by_layout[layout])

    def _rank(self, tails: Tails, cut: int) -> Floats:
        """A guess at the final score, with the exchanges and memory that the bounds leave out."""
        tables, layout = self._tables, tails.layout
        _, unevenness, exchanges = self._beam
        usable = np.minimum(tails.free, tables.usable_after[:, layout, tails.depth])
        pace = self._pace(tails, cut, usable)
        exchange = tables.usual_exchange[tables.b[layout]]
        likely = replace(tails, cycle=np.maximum(tails.cycle, tails.own + exchange))
        seconds, dollars = self._lower_bound(likely, cut, pace * unevenness + exchanges * exchange)
        # Among tails held up by one slow stage, prefer those that leave more capacity.
        tie_break = 1 + 0.01 * pace / np.maximum(likely.cycle.max(axis=0), ROUNDING)
        dollars = dollars + self._to_spend(layout, cut) * unevenness
        return np.asarray(self._score(seconds, dollars) * tie_break)

    def _leading(self, order: Ints, layout: Ints, count: int) -> Ints:
        """The first `count` of each layout in `order`."""
        order = order[np.argsort(layout[order].astype(np.int16), kind="stable")]
        layouts = layout[order]
        within = np.arange(len(order)) - np.searchsorted(layouts, layouts) < count
        self._narrowed[layouts[~within]] = True
        return order[within]

    def _finish(self, plans: Tails) -> Outcome:
        seconds, dollars = self._lower_bound(plans, 0, 0.0)
        scores = np.full(len(self._narrowed), np.inf)
        np.minimum.at(scores, plans.layout, self._score(seconds, dollars))
        meets = self._goal.is_met(seconds, dollars)
        values = np.where(meets, self._goal.value(seconds, dollars), np.inf)
        if not meets.any():
            return Outcome(None, np.inf, scores, self._narrowed)
        best = int(values.argmin())
        return Outcome(self._plan(plans, best), float(values[best]), scores, self._narrowed)

    def _plan(self, tails: Tails, index: int) -> Plan:
        tables = self._tables
        microbatch, groups = tables.family.layouts[tails.layout[index]]
        stages, start = [], 0
        while True:
            stop = int(tails.stop[index])
            assignment = zip(
                tables.family.assignments[tails.assignment[index]], groups, strict=True
            )
            replicas = tuple(node for node, count in assignment for _ in range(count))
            stages.append(Stage(range(tables.cuts[start], tables.cuts[stop]), replicas))
            if stop not in self._kept:
                return Plan(tuple(stages), microbatch, tables.global_batch)
            tails, index, start = self._kept[stop], int(tails.parent[index]), stop


def _undominated(tails: Tails) -> Ints:
    """Each tail is tried against a few earlier ones with its layout, assignment and free GPUs."""
    keys = np.vstack((tails.free, tails.assignment, tails.layout))
    order = np.lexsort(keys)
    keys = keys[:, order]
    costs = np.vstack(
        (tails.fill, tails.cycle, tails.own, tails.ending, tails.traffic_dollars, tails.depth)
    )[:, order]
    place = np.arange(len(order))
    opens_group = np.ones(len(order), np.bool_)
    opens_group[1:] = (keys[:, 1:] != keys[:, :-1]).any(axis=0)
    first = np.maximum.accumulate(np.where(opens_group, place, 0))
    beaten = np.zeros(len(order), np.bool_)
    for rival in (first, first + 1, place - 1, place - 2):
        earlier = (first <= rival) & (rival < place)
        rival_costs = costs.take(rival, axis=1, mode="clip")
        beaten |= earlier & (rival_costs <= costs * (1 + SUMMING_ERROR)).all(axis=0)
    return np.sort(order[~beaten])

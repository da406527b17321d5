"""One scenario under every policy, to show beforehand what each lever would gain."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from hocket.formats.errors import InputError
from hocket.routing.options import RoutingOptions
from hocket.simulation.margins import Effort, Progress
from hocket.simulation.result import Result
from hocket.simulation.scenario import Scenario
from hocket.simulation.simulator import is_steady, simulation_of

SPRAY = "spray"

_SPLIT_PATHS = 4
_ONE_PATH = ("crux", "cassini", "optimal")


class Saving(NamedTuple):
    """The part of the `baseline` row's time that a row saves, with its 95% margin."""

    baseline: str
    part: float
    margin: float | None

    @property
    def is_clear(self) -> bool:
        return abs(self.part) > (self.margin or 0.0)


@dataclass(frozen=True)
class Comparison:
    """Results by label, and the reason for each that could not be had.

    `baselines` names for each row the ECMP row that opens as many connections. `bound` is None for
    a scenario with arrivals, endings or faults.
    """

    results: dict[str, Result]
    skipped: dict[str, str] = field(default_factory=dict)
    bound: float | None = None
    baselines: dict[str, str] = field(default_factory=dict)

    def saving(self, label: str) -> Saving | None:
        """None for ECMP itself, and where every job is cut off.

        The margin takes the two rows as independent, which overstates it, as they share their runs.
        """
        baseline = self.baselines.get(label, label)
        ours, theirs = self.results[label], self.results[baseline]
        if baseline == label or ours.worst_job is None or theirs.worst_job is None:
            return None
        ratio, margin = ours.mean_slowdown / theirs.mean_slowdown, None
        if ours.mean_slowdown_margin is not None and theirs.mean_slowdown_margin is not None:
            spread = math.hypot(ours.mean_slowdown_margin, ratio * theirs.mean_slowdown_margin)
            margin = spread / theirs.mean_slowdown
        return Saving(baseline, 1 - ratio, margin)


def label_of(options: RoutingOptions) -> str:
    """The policy, and the flags that ask for this result."""
    splits = (options.max_paths or 1) > 1 and options.policy not in _ONE_PATH
    paces = options.pace and options.paces
    return options.policy + f" --max-paths {options.max_paths}" * splits + " --pace" * paces


def compare(
    scenario: Scenario,
    options: RoutingOptions,
    effort: Effort | None = None,
    progress: Progress | None = None,
    every_row: bool = True,
) -> Comparison:
    """The baselines, `temporal` with each lever in turn, and `options` itself.

    Without `every_row`, a large scenario leaves out the rows that take longest and say least.
    """
    from hocket.routing.baselines.bound import lower_bound  # SciPy's solvers are slow to load.

    simulation = simulation_of(scenario, effort or Effort(), options.seed)
    plain = replace(options, policy="temporal", max_paths=None, pace=False)
    fixed = all(job.connections for job in scenario.jobs)
    split = replace(plain, max_paths=options.max_paths or (None if fixed else _SPLIT_PATHS))

    def ecmp(like: RoutingOptions) -> RoutingOptions:
        return replace(plain, policy="ecmp", max_paths=1 if fixed else like.max_paths)

    blind = [replace(each, policy="least-loaded") for each in (plain, split)]
    slow = (
        [replace(plain, policy=policy) for policy in ("crux", "cassini")],
        [replace(split, pace=True)],
    )
    skipped = {}
    if not every_row and simulation.is_large:
        omitted = {label_of(each): each for rows in slow for each in rows}
        skipped = dict.fromkeys(omitted, "slow at this size; --compare runs it")
        slow = [], []
    contenders = ecmp(plain), ecmp(split), *blind, *slow[0], plain, split, *slow[1], options
    rows: dict[str, RoutingOptions | None] = {label_of(each): each for each in contenders}
    rows[SPRAY] = None
    results, baselines = {}, {}
    for number, (label, row) in enumerate(rows.items(), 1):
        skipped.pop(label, None)
        baselines[label] = label if row and row.policy == "ecmp" else label_of(ecmp(row or split))
        try:
            results[label] = simulation.under(row, _told(progress, label, number, len(rows)))
        except InputError as error:
            if row:
                raise
            skipped[label] = str(error)
    bound = lower_bound(scenario.fabric, scenario.jobs) if is_steady(scenario) else None
    return Comparison(results, skipped, bound, baselines)


def _told(progress: Progress | None, label: str, number: int, rows: int) -> Progress | None:
    return progress and (
        lambda doing, part: progress(f"{label} ({number} of {rows}): {doing}", part)
    )

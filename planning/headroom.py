"""How much of a fabric its jobs can do without, within a given slowdown."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import fmean

from hocket.formats.errors import InputError
from hocket.topology.fabric import Fabric
from hocket.topology.partitions import parting
from hocket.topology.thinning import spine_removals, taper_of, uplink_removals

Slowdowns = Callable[[Fabric], Mapping[str, float]]
"""Gives each job's slowdown on a fabric with more links down, or inf where it is cut off."""

_MOST_SLOWDOWN = 1000.0


@dataclass(frozen=True)
class Question:
    """No job may be slowed past `within` times its ideal time, or with `of_now` its present one.

    With `taper`, uplinks are taken from every edge switch. Otherwise whole spines are.
    """

    within: float
    of_now: bool = False
    taper: bool = False
    every_step: bool = False

    def __post_init__(self) -> None:
        if not 1 <= self.within <= _MOST_SLOWDOWN:
            raise InputError(f"within: a slowdown is from 1 to {_MOST_SLOWDOWN:g}, such as 1.05")


@dataclass(frozen=True)
class Prediction:
    """The fabric after some removals. One with an `obstacle` has no slowdowns."""

    removed: int
    taper: float | None
    slowdowns: dict[str, float]
    is_within: bool = False
    mean_slowdown: float | None = None
    worst_job: str = ""
    """The job that is nearest to its limit, or furthest past it."""
    obstacle: str = ""


@dataclass(frozen=True)
class Headroom:
    """Of `total` spines, or uplinks of each edge switch, `can_go` can go."""

    total: int
    can_go: int
    switches: tuple[str, ...]
    """The spines that can go."""
    steps: tuple[Prediction, ...]
    """A prediction for each number of removals that was tried, beginning with none."""


def find_headroom(
    fabric: Fabric,
    question: Question,
    slowdowns: Slowdowns,
    progress: Callable[[str, float], None] = lambda doing, part: None,
) -> Headroom:
    """Bisect for the most removals within the limit, unless every step is asked for.

    A job that is cut off already is left out, since no removal is to blame for it.
    """
    removals = (uplink_removals if question.taper else spine_removals)(fabric)
    if not removals:
        raise InputError(f"the fabric has no {'uplink' if question.taper else 'spine'} in use")
    progress("predicting the fabric as it is", 0.0)
    now = {job: each for job, each in slowdowns(fabric).items() if math.isfinite(each)}
    if not now:
        raise InputError("no job has both a profile and a path, so there is nothing to predict")
    # The last digits of a prediction are noise, which must not decide a limit of 1.
    limits = {job: question.within * (now[job] if question.of_now else 1) + 5e-4 for job in now}

    def attempt(count: int) -> Prediction:
        links = frozenset[int]().union(*(each.links for each in removals[:count]))
        thinned = fabric.with_down(fabric.down | links)
        if links and (parted := parting(fabric, links)):
            return Prediction(count, taper_of(thinned), {}, obstacle=parted)
        predicted = slowdowns(thinned) if links else now
        found = {job: predicted[job] for job in now}
        worst = max(found, key=lambda job: found[job] / limits[job])
        if math.isinf(found[worst]):
            return Prediction(count, taper_of(thinned), {}, obstacle=f"no path for job {worst!r}")
        is_within = found[worst] <= limits[worst]
        return Prediction(count, taper_of(thinned), found, is_within, fmean(found.values()), worst)

    steps = {0: attempt(0)}
    good, bad = 0, len(removals) + 1 if steps[0].is_within else 1
    untried = list(range(1, len(removals) + 1)) if question.every_step else []
    attempts = len(untried) or len(removals).bit_length()
    while untried or bad - good > 1:
        count = untried.pop(0) if untried else (good + bad) // 2
        progress(f"predicting with {count} of {len(removals)} gone", len(steps) / (1 + attempts))
        steps[count] = attempt(count)
        if count < bad:
            good, bad = (count, bad) if steps[count].is_within else (good, count)
    switches = tuple(each.switch for each in removals[:good] if each.switch)
    return Headroom(len(removals), good, switches, tuple(steps[count] for count in sorted(steps)))

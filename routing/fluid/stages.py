"""A job's mean iteration as the list of stages that the event loop runs.

A section is a run of steps with nothing in flight at either end. Making all of a section's steps k
times as large makes it take k times as long, so one scaled copy can stand for a section that runs
seldom, or for many equal ones.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import pairwise
from math import ceil, lcm
from typing import NamedTuple

from hocket.routing.demand import DemandStep

_MOST_KINDS_OF_ITERATION = 16
_BACKGROUND_STEPS_A_PART = 16


class Stage(NamedTuple):
    """Step number `step`, made `scale` times as large."""

    step: int
    scale: float


Section = list[Stage]


def sections_of(steps: Sequence[DemandStep]) -> list[Section]:
    """The mean iteration. A section with recurring steps appears once for each form it takes."""
    sections = _split(steps, (Stage(index, 1.0) for index in range(len(steps))), recurring=True)
    if all(step.every == 1 for step in steps):
        return list(sections)
    forms = (form for section in sections for form in _forms(steps, section))
    return [section for form in forms for section in _split(steps, form, recurring=False)]


def _split(
    steps: Sequence[DemandStep], stages: Iterable[Stage], recurring: bool
) -> Iterator[Section]:
    """With `recurring`, a join that some iterations skip does not end a section."""
    section: Section = []
    for stage in stages:
        step = steps[stage.step]
        section.append(stage)
        joins = step.join and not (recurring and step.every > 1)
        if joins or (len(section) == 1 and step.wait):
            yield section
            section = []
    if section:
        yield section


def _forms(steps: Sequence[DemandStep], section: Section) -> list[Section]:
    """Each set of the section's steps that run in one iteration, scaled by how often it does."""
    periods = {1}
    for every in {steps[stage.step].every for stage in section}:
        periods |= {lcm(period, every) for period in periods}
        if len(periods) > _MOST_KINDS_OF_ITERATION:
            return [[Stage(stage.step, 1 / steps[stage.step].every) for stage in section]]
    frequency: dict[int, float] = {}
    for period in sorted(periods, reverse=True):
        rarer = sum(share for other, share in frequency.items() if other % period == 0)
        frequency[period] = 1 / period - rarer
    return [
        [Stage(stage.step, share) for stage in section if period % steps[stage.step].every == 0]
        for period, share in frequency.items()
    ]


def folded(
    steps: Sequence[DemandStep], shape_of_step: Sequence[int], sections: list[Section], parts: int
) -> list[Section]:
    """The iteration cut into about `parts` parts, in each of which equal sections become one.

    A hundred layers then cost as much as a few, and the job loads each link as heavily and for as
    much of its time. Steps have one shape if they send over the same pairs in the same proportions.
    """
    length = ceil(sum(map(len, sections)) / parts)

    def merged(sections: Iterable[Section]) -> list[Section]:
        found: dict[Hashable, Section] = {}
        for section in sections:
            step = steps[section[0].step]
            alike = len(section) == 1 and not step.min_seconds and not step.join
            key: Hashable = (
                (shape_of_step[section[0].step], step.wait, step.seconds > 0)
                if alike
                else tuple(
                    (id(steps[each.step]), each.scale / section[0].scale) for each in section
                )
            )
            if (first := found.setdefault(key, section)) is not section:
                size = step.seconds / (steps[first[0].step].seconds or 1) if alike else 1.0
                growth = 1 + size * section[0].scale / first[0].scale
                found[key] = [Stage(each.step, each.scale * growth) for each in first]
        return list(found.values())

    def thinned(section: Section) -> Section:
        """Background steps that pile up each take a share of a link, so few are merged.

        The first and the last always stay, since they decide how much compute hides.
        """
        behind = [at for at, stage in enumerate(section) if not steps[stage.step].wait]
        most = _BACKGROUND_STEPS_A_PART * parts
        stride = ceil(len(section) / most) if len(behind) > most else length
        fixed = behind if len(behind) <= most else [behind[0], behind[-1]]
        cuts = sorted({*fixed, *(at + 1 for at in fixed), *range(0, len(section), stride)})
        kept: Section = []
        for first, end in pairwise([*cuts, len(section)]):
            part = [stage for (stage,) in merged([stage] for stage in section[first:end])]
            kept += sorted(part, key=lambda stage: steps[stage.step].wait)
        return kept

    result: list[Section] = []
    part: list[Section] = []
    count = 0
    for section in sections:
        part.append(thinned(section) if len(section) > length else section)
        count += len(section)
        if count >= length:
            result += merged(part)
            part, count = [], 0
    return result + merged(part)

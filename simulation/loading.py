"""Loading a scenario, with its jobs placed or left to queue."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from hocket.formats.documents import load_document
from hocket.formats.errors import FieldError, InputError
from hocket.simulation.document import scenario_from_document
from hocket.simulation.scenario import Scenario


def load_placed(
    path: Path,
    may_queue: bool = False,
    edit: Callable[[Any], Any] = lambda data: data,
    content: bytes | None = None,
    in_lab: bool = False,
) -> Scenario:
    """`edit` changes the document first, and `content` is the file's, if it has been read."""

    def build(data: Any) -> Scenario:
        return placed(scenario_from_document(edit(data), path.parent), may_queue, in_lab)

    return load_document(path, build, content)


def placed(scenario: Scenario, may_queue: bool = False, in_lab: bool = False) -> Scenario:
    """The scenario, in which the planner has given hosts to every job that named none.

    With `may_queue`, jobs that can take turns on the GPUs are left to be placed as they arrive.
    `in_lab` leaves them only if they must take turns, or have deadlines.
    """
    if scenario.placement in ("first-fit", "random"):
        if not scenario.takes_turns:
            cause = "this is for jobs that queue: some must have no hosts, and some `iterations`"
            raise FieldError(("placement",), cause)
        if in_lab or not may_queue:
            raise FieldError(("placement",), f"{scenario.placement} can only be simulated")
        return scenario
    if all(job.hosts for job in scenario.jobs):
        return scenario
    if not scenario.takes_turns:
        return _placed_at_once(scenario)
    from hocket.simulation.job_queue import JobQueue

    has_deadlines = any(entry.deadline_s for entry in scenario.entries)
    try:
        JobQueue(scenario)
    except InputError as too_large:
        if has_deadlines:
            raise
        # The queue gives a job GPUs of one kind, and this one may fit on several.
        return _placed_at_once(scenario, too_large)
    arrives_late = any(entry.start_s for entry in scenario.entries)
    if may_queue and (has_deadlines or (arrives_late and not in_lab)):
        return scenario
    try:
        return _placed_at_once(scenario)
    except FieldError:
        if may_queue:
            return scenario
    raise InputError(
        "the jobs do not all fit at once, so they would take turns on the GPUs; only "
        "`hocket simulate`, `emulate` and `experiment` can queue them"
    )


def _placed_at_once(scenario: Scenario, otherwise: InputError | None = None) -> Scenario:
    from hocket.planning.placement import place_scenario  # SciPy is slow to load.

    try:
        return place_scenario(scenario)
    except FieldError as error:
        raise otherwise or error from None

"""How much of its fabric a scenario can do without, by simulating it with less."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from hocket.formats.errors import InputError
from hocket.planning.headroom import Headroom, Question, find_headroom
from hocket.routing.options import RoutingOptions
from hocket.simulation.loading import load_placed
from hocket.simulation.simulator import simulate
from hocket.topology.fabric import Fabric


def headroom_of(
    path: Path, question: Question, options: RoutingOptions, progress: Callable[[str, float], None]
) -> Headroom:
    scenario = load_placed(path)

    def slowdowns(fabric: Fabric) -> dict[str, float]:
        result = simulate(replace(scenario, fabric=fabric), options)
        return {job.name: job.slowdown for job in result.jobs}

    try:
        return find_headroom(scenario.fabric, question, slowdowns, progress)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None

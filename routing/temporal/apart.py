"""Keeping other jobs off the links that feed an incast."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from hocket.routing.evaluator import PlanEvaluator
from hocket.routing.kernels import Flags, Floats, Ints
from hocket.routing.problem import Problem, Routing
from hocket.routing.temporal.timelines import Traffic
from hocket.topology.fabric import Path

Reroute = Callable[[Traffic, Routing, Ints], Routing]
"""Gives these pairs routes, around the others."""

_MOST_FEEDING_PAIRS = 5000
# The search takes a feeding link to be this many times slower, and so uses one only if it must.
_DETERRENT = 20.0
_ROUNDING = 1.001


class Contact(NamedTuple):
    """The `pairs` that share one of the feeding `links` with another job's incast.

    `harm` guesses at what each job loses to pauses, in iterations, and `cause` is the job whose
    incast costs it most.
    """

    links: Flags
    pairs: Flags
    harm: Floats
    cause: Ints


def contact_of(problem: Problem, routing: Routing) -> Contact:
    """Pairs that are left to hashing have no known links, and are not counted."""
    jobs, links = len(problem.jobs), np.zeros(len(problem.layout.bytes_per_s) + 1, np.bool_)
    pairs, slowed, cause = np.zeros(problem.pairs, np.bool_), np.zeros(jobs), np.full(jobs, -1)
    for job, incast in problem.incasts.items():
        feeding = np.zeros_like(links)
        feeding[routing.paths[problem.first_pair[job] + incast.pairs]] = True
        feeding[-1] = False  # Paths are padded with -1.
        meeting = feeding[routing.paths].any(axis=(1, 2)) & (problem.job_of_pair != job)
        by_this = problem.jobs_with(meeting) * incast.duty * (incast.overload - 1)
        cause[by_this > slowed] = job
        links, pairs, slowed = links | feeding, pairs | meeting, np.maximum(slowed, by_this)
    for job in np.flatnonzero(slowed).tolist():
        slowed[job] *= problem.models[job].patterns.sensitivity.sum()
    return Contact(links[:-1], pairs, slowed, cause)


def harm_of(problem: Problem, routing: Routing) -> float:
    return float(contact_of(problem, routing).harm @ problem.weight)


def kept_apart(
    evaluator: PlanEvaluator, traffic: Traffic, reroute: Reroute, routing: Routing
) -> Routing:
    """Gather each incast on few links and move the other jobs off them, if that frees any job.

    The links that the others give up must cost them less than the pauses would.
    """
    problem = evaluator.problem
    if sum(len(each.pairs) for each in problem.incasts.values()) > _MOST_FEEDING_PAIRS:
        return routing
    while harm := harm_of(problem, routing):
        trial, feeding = _gathered(problem, routing)
        contact = contact_of(problem, trial)
        moved = np.flatnonzero(contact.pairs & ~feeding)
        trial.paths[moved], trial.parts[moved] = -1, 0
        capacity = traffic.capacity / np.where(contact.links, _DETERRENT, 1)
        trial = reroute(traffic._replace(capacity=capacity), trial, moved)
        spared = harm - harm_of(problem, trial)
        if spared <= 0 or not evaluator.beats(trial, routing, -spared):
            break
        routing = trial
    return routing


def _gathered(problem: Problem, routing: Routing) -> tuple[Routing, Flags]:
    """The routing with each feeding pair on one path, and which pairs those are.

    An incast is drained at its receivers' rate, so a few links carry all of it.
    """
    routing, feeding = routing.copy(), np.zeros(problem.pairs, np.bool_)
    room, owner = problem.layout.bytes_per_s * _ROUNDING, dict[int, int]()
    for job, incast in problem.incasts.items():
        pairs = problem.first_pair[job] + incast.pairs
        order = np.lexsort((problem.ends.src[pairs], problem.last_channel[pairs]))
        for pair, rate in zip(pairs[order], incast.bytes_per_s[order], strict=True):
            if problem.ends.hops[pair] > 0 and routing.parts[pair].any():
                path = list(_tightest_path(problem, pair, rate, room, owner))
                routing.paths[pair], routing.parts[pair], feeding[pair] = -1, 0, True
                routing.paths[pair, 0, : len(path)], routing.parts[pair, 0] = path, 1
                room[path] -= rate
                owner |= dict.fromkeys(path, job)
    return routing, feeding


def _tightest_path(
    problem: Problem, pair: int, rate: float, room: Floats, owner: dict[int, int]
) -> Path:
    """The path that least overfills links, then least meets other incasts, then adds fewest."""
    names, job = problem.layout.switch_names, problem.job_of_pair[pair]
    goal = problem.ends.dst[pair]

    @cache
    def best_from(switch: int) -> tuple[tuple[float, int, int], Path]:
        options = []
        for link in problem.paths.next_channels(names[switch], names[goal]):
            (over, shared, added), rest = best_from(problem.layout.head.item(link))
            over += max(rate - room.item(link), 0)
            cost = over, shared + (owner.get(link, job) != job), added + (link not in owner)
            options.append((cost, (link, *rest)))
        return min(options, default=((0.0, 0, 0), ()))

    return best_from(int(problem.ends.src[pair]))[1]

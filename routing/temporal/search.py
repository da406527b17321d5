"""A routing under improvement."""

from typing import NamedTuple

import numpy as np

from hocket.routing.candidates import room_for_choices
from hocket.routing.kernels import Ints, new_rng
from hocket.routing.options import RoutingOptions
from hocket.routing.problem import Problem, Routing
from hocket.routing.rules import conformed, fit_budget, parts_by_pair
from hocket.routing.temporal.moves import AnnealingSchedule, SearchState, anneal
from hocket.routing.temporal.timelines import Traffic, timelines_of
from hocket.traffic.job import MAX_CONNECTIONS

_PATH_COST = 0.002


class Cooling(NamedTuple):
    """How to anneal: `share` of the turns on offer, at heats that suit jobs of 20 pairs.

    One more path for each of a job's pairs must save `path_cost` of its iteration.
    """

    share: float
    hottest: float
    coldest: float
    path_cost: float = _PATH_COST


class Search:
    """Moving all of a job's pairs off the paths of `start` adds `move_cost` to its excess."""

    def __init__(
        self,
        problem: Problem,
        options: RoutingOptions,
        traffic: Traffic,
        start: Routing,
        seed: int,
        move_cost: float = 0.0,
    ) -> None:
        start, budget = fit_budget(problem, options, start)
        self._problem = problem
        self.traffic, self.pacing, self.move_cost = traffic, start.pacing, move_cost
        tables, switches = problem.paths.tables, len(problem.layout.heights)
        held = np.maximum(start.parts.sum(axis=1), 1)
        whole = _connections(problem, options, held)
        parts = start.parts * (whole // held)[:, None]
        parts[problem.ends.hops == 0, 0] = whole[problem.ends.hops == 0]
        movable = np.bincount(problem.job_of_pair, problem.ends.hops > 0, len(problem.jobs))
        self.pairs_a_job = float(movable[movable > 0].mean())
        self.state = SearchState(
            tables=tables,
            ends=problem.ends,
            budget=budget,
            paths=start.paths.copy(),
            parts=parts,
            whole=whole,
            stake=(problem.weight / np.maximum(movable, 1))[problem.job_of_pair],
            home=start.paths,
            rng=new_rng(seed),
            found=room_for_choices(tables),
            queue=np.zeros(switches, np.int64),
            way_in=np.zeros(switches, np.int64),
            price=np.full(switches, np.inf),
            path=np.zeros(start.paths.shape[2], np.int32),
            spare_path=np.zeros(start.paths.shape[2], np.int32),
        )
        self._lay_out()

    def _lay_out(self) -> None:
        self.lines = timelines_of(self.traffic, self.state.paths, self.state.parts)

    @property
    def cost(self) -> float:
        """The weighted sum of the jobs' excess, as the timelines see it."""
        return float(self.lines.cost.sum())

    def recount(self) -> float:
        """Work out `cost` afresh, without the rounding that moves leave behind."""
        self._lay_out()
        return self.cost

    def anneal(self, pairs: Ints, turns: int, cooling: Cooling, guided: float) -> None:
        """`guided` is the part of the turns that try the cheapest path, not a random one."""
        # A pair matters less to a larger job, and so do the barriers between its choices.
        scale = min(1.0, 20 / self.pairs_a_job)
        hottest, coldest = cooling.hottest * scale, cooling.coldest * scale
        schedule = AnnealingSchedule(
            hottest, coldest, guided, cooling.path_cost, self.move_cost, 0.0
        )
        self._move(pairs, int(cooling.share * turns), schedule)

    def sweep(self, pairs: Ints, least_gain: float = 0.0) -> None:
        """Give each pair its cheapest path, if it has none or would gain `least_gain`."""
        schedule = AnnealingSchedule(1e-9, 1e-9, 1.0, _PATH_COST, self.move_cost, least_gain)
        self._move(pairs, int(self._problem.leads[pairs].sum()), schedule)

    def _move(self, pairs: Ints, turns: int, schedule: AnnealingSchedule) -> None:
        problem, state = self._problem, self.state
        leaders = pairs[problem.leads[pairs]]
        if not len(leaders):
            return
        anneal(self.traffic, self.lines, state, leaders, turns, schedule)
        if problem.way == "bgp":
            # Leaders can meet above their first switch, and then one that has moved gives way.
            found = self.routing()
            agreed = conformed(problem, found, (found.paths == state.home).all(axis=(1, 2)))
            has_met = not np.array_equal(agreed.paths[problem.leads], found.paths[problem.leads])
            state.paths[:], state.parts[:] = agreed.paths, agreed.parts
            if has_met:
                self._lay_out()

    def routing(self) -> Routing:
        """The routes so far, in the one form that a stored plan also comes back in."""
        parts, paths = self.state.parts, self.state.paths
        paths = np.where(parts[:, :, None] > 0, paths, np.int32(-1))
        return Routing(paths, parts, self.pacing).tidied()


def _connections(problem: Problem, options: RoutingOptions, held: Ints) -> Ints:
    """How many connections each pair is moved in.

    Where the job leaves that to the router, it is a number that the pair's uplinks divide, if any.
    """
    uplinks = np.diff(problem.paths.tables.first)[2 * problem.ends.src]
    chosen = np.select([uplinks % 3 == 0, uplinks % 5 == 0, uplinks % 7 == 0], [12, 15, 14], 16)
    chosen = np.where(chosen % held == 0, chosen, MAX_CONNECTIONS // held * held)
    fixed = parts_by_pair(problem, options)
    return np.where(fixed > 0, fixed, chosen)

"""Whether the jobs gain more by leaving a faulty link than by using what is left of it."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from hocket.planning.healing_limits import Suspects, lower_end, working_uplinks
from hocket.planning.placement import Neighbours
from hocket.routing.cables import whole_trunks
from hocket.routing.plan import Plan
from hocket.routing.predict import predict_seconds
from hocket.routing.router import route
from hocket.topology.fabric import Fabric
from hocket.topology.paths import layout_of

_NOISE = 0.01
_WORTH_LEAVING, _WORTH_RETURNING = 0.02, 0.05


class Answer(NamedTuple):
    should_leave: bool
    speed_up: float
    """The most that any job's iterations are shortened, as a ratio to the plan in force."""


@dataclass(frozen=True)
class Question:
    """It is answered in a worker."""

    fabric: Fabric
    """As it is now, but with the links in use at the rate that they are good for."""
    running: Neighbours
    links: Suspects
    useful: float
    is_out: bool
    unmodelled_jobs: int
    """How many jobs may cross the links, and have no profile that can be modelled."""

    def answer(self) -> Answer:
        way, links = self.running.options.planned_for, frozenset(self.links)
        left = whole_trunks(layout_of(self.fabric), way, links)
        without = self.fabric.with_down(self.fabric.down | left)
        now = self._seconds(self.fabric, replans=False)
        staying, leaving = self._seconds(self.fabric), self._seconds(without)
        weights = {job.name: job.importance for job in self.running.jobs}
        heaviest = max(weights.values(), default=1.0)
        # A sum, since a mean would hide one job's loss among many that are untouched.
        gains = {job: _gain(staying[job], leaving[job]) for job in weights}
        gain = sum(weights[j] / heaviest * each for j, each in gains.items() if abs(each) > _NOISE)
        hashed_gain = self._gain_of_hashed_traffic()
        gain += self.unmodelled_jobs * hashed_gain
        if self.is_out:
            should_leave = gain > -_WORTH_RETURNING
        else:
            # Acknowledgements and new jobs are hashed, so they settle a tie.
            should_leave = (gain if abs(gain) > _WORTH_LEAVING else hashed_gain) > 0
        best = leaving if should_leave else staying
        most = max((_gain(now[job], best[job]) for job in weights), default=0.0)
        return Answer(should_leave, math.exp(most))

    def _seconds(self, fabric: Fabric, replans: bool = True) -> dict[str, float]:
        jobs, options = self.running.jobs, self.running.options
        if not jobs:
            return {}
        plan = self.running.plan or Plan()
        if replans and options.policy != "ecmp":
            plan = route(fabric, jobs, options, plan)
        return predict_seconds(fabric, jobs, plan)

    def _gain_of_hashed_traffic(self) -> float:
        """Each uplink gets an equal part of it, and a collective waits for its slowest part."""
        switch = lower_end(self.fabric, self.links[0])
        own = sum(lower_end(self.fabric, link) == switch for link in self.links)
        left = 1 - own / working_uplinks(self.fabric, switch, self.links)
        return math.log(max(left, _NOISE) / self.useful)


def _gain(before_s: float, after_s: float) -> float:
    """A job that is cut off, by some other fault, has no say."""
    return math.log(before_s / after_s) if 0 < before_s * after_s < math.inf else 0.0

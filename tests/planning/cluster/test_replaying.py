"""Traces replayed through the controller's planner, with the replay's own account of progress."""

import random
from functools import partial

import pytest

from hocket.planning.cluster.replaying import PlannerPolicy
from hocket.planning.scheduling.jobs import Request, Size
from hocket.planning.scheduling.replay import Submission, replay


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_no_promise_is_broken_and_best_effort_jobs_finish(seed, live):
    draw, now, trace = random.Random(seed), 0.0, []
    for index in range(25):
        now += draw.choice([0, draw.expovariate(1 / 300)])
        steps, speeds = 10 ** draw.uniform(2, 4), {kind: draw.uniform(0.2, 1) for kind in "ab"}
        sizes = tuple(Size(k, n, speed * n**0.8) for k, speed in speeds.items() for n in (1, 2, 8))
        deadline = now + steps * draw.uniform(0.5, 3) if index % 5 else None
        trace.append(Submission(now, Request(str(index), steps, sizes, deadline, live)))
    outcomes = replay(trace, {"a": 8, "b": 3}, partial(PlannerPolicy, live=live))
    assert any(each.promised for each in outcomes)
    assert all(each.met for each in outcomes if each.promised)
    assert all(each.finished for each in outcomes if each.request.deadline is None)


@pytest.mark.parametrize(("live", "within_s"), [(False, 1000), (True, 30 + 1050)])
def test_a_live_promise_needs_room_for_the_first_start_and_the_margin(live, within_s):
    def is_promised(deadline):
        request = Request("job", 1000, (Size("gpu", 1, 1.0),), deadline, live)
        return PlannerPolicy({"gpu": 1}, 30, live).submit(request, 0)

    assert (is_promised(within_s - 1), is_promised(within_s + 1)) == (False, True)

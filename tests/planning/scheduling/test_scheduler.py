import json
import math
import random
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

from hocket.planning.cluster.document import ledger_from_document, ledger_to_json
from hocket.planning.cluster.inventory import Inventory
from hocket.planning.cluster.ledger import Ledger
from hocket.planning.scheduling.bookings import Booking, Calendar
from hocket.planning.scheduling.jobs import TOLERANCE_S, Request, Size
from hocket.planning.scheduling.optimum import most_deadlines
from hocket.planning.scheduling.ordered import InOrder
from hocket.planning.scheduling.replay import POLICIES, Submission, replay
from hocket.planning.scheduling.scheduler import Scheduler

ONE, TWO, FOUR = Size("gpu", 1, 1.0), Size("gpu", 2, 1.8), Size("gpu", 4, 3.0)


def random_case(seed, jobs=30):
    draw = random.Random(seed)
    capacity = {kind: draw.randint(1, 9) for kind in "abc"[: draw.randint(1, 3)]}
    now, trace = draw.choice([0, 1.8e9]), []
    for index in range(jobs):
        now += draw.choice([0, draw.expovariate(1 / 300)])
        speeds = {kind: draw.uniform(0.2, 1) for kind in capacity}
        scaling, steps = draw.uniform(0.4, 1.1), 10 ** draw.uniform(1, 4)
        sizes = tuple(Size(k, n, speeds[k] * n**scaling) for k in speeds for n in (1, 2, 3, 8))
        deadline = now + steps * draw.uniform(0.3, 3) if draw.random() < 0.9 else None
        trace.append(Submission(now, Request(str(index), steps, sizes, deadline)))
    return trace, capacity, draw.choice([0, 30, 200])


class Audited:
    """Counts each job's steps from the allocations alone."""

    def __init__(self, policy, rescale_s):
        self.policy, self.rescale_s = policy, rescale_s
        self.steps, self.running = {}, {}

    def __getattr__(self, name):
        return getattr(self.policy, name)

    def allocate(self, now):
        given = self.policy.allocate(now)
        for name, (size, since) in list(self.running.items()):
            if given.get(name) != size:
                self.steps[name] += max(now - since, 0) * size.steps_per_s
                del self.running[name]
        for name in given.keys() - self.running.keys():
            self.running[name] = given[name], now + self.rescale_s * (name in self.steps)
            self.steps.setdefault(name, 0)
        return given


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("seed", range(12))
def test_promises_are_kept_and_finished_jobs_did_their_work(policy, seed):
    trace, capacity, rescale_s = random_case(seed)
    audit = Audited(POLICIES[policy](capacity, rescale_s), rescale_s)
    outcomes = replay(trace, capacity, lambda *_: audit, rescale_s, standby=seed % 2)
    assert any(job.met for job in outcomes)
    for job in outcomes:
        assert job.met or not job.promised
        assert job.finished or job.request.deadline
        if job.finished:
            assert audit.steps[job.request.name] == pytest.approx(job.request.steps, abs=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_no_policy_beats_the_bound(seed):
    trace, capacity, rescale_s = random_case(seed, jobs=12)
    best = max(
        sum(job.met for job in replay(trace, capacity, make, rescale_s))
        for make in POLICIES.values()
    )
    assert best <= most_deadlines(trace, capacity) <= best + 3


class Restarting:
    """A scheduler that is stored and read back before every call."""

    def __init__(self, *arguments):
        self.scheduler = Scheduler(*arguments)

    def __getattr__(self, name):
        inventory = Inventory(rescale_s=self.scheduler.rescale_s)
        text = ledger_to_json(Ledger(inventory, self.scheduler))
        self.scheduler = ledger_from_document(json.loads(text), inventory).scheduler
        return getattr(self.scheduler, name)


@pytest.mark.parametrize("seed", range(3))
def test_a_stored_scheduler_decides_the_same(seed):
    trace, capacity, rescale_s = random_case(seed)
    unbroken = replay(trace, capacity, Scheduler, rescale_s)
    assert replay(trace, capacity, Restarting, rescale_s) == unbroken


def test_the_state_that_the_released_version_stored_opens_and_its_promises_are_kept():
    stored = Path(__file__).with_name("released_state.json").read_text()
    ledger = {"version": 3, "sizes": {}, "steps_done": {}, "holdings": {}, "generation": 0}
    ledger["scheduler"] = json.loads(stored)
    scheduler, ends = ledger_from_document(ledger, Inventory()).scheduler, {}
    assert set(filter(scheduler.is_promised, scheduler.jobs)) == {"slack", "urgent", "next"}
    now = scheduler.now
    assert scheduler.submit(Request("new", 100, (ONE,), 5000), now)
    while given := scheduler.allocate(now):
        due = {name: scheduler.jobs[name].finish_on(size, now, 30) for name, size in given.items()}
        now = min(scheduler.next_change(), *due.values())
        for name in [name for name in due if due[name] <= now + TOLERANCE_S]:
            ends[name] = now
            scheduler.finish(name, now)
    assert not scheduler.jobs
    for name, deadline in {"slack": 3000, "urgent": 1100, "next": 2000, "new": 5000}.items():
        assert ends[name] <= deadline + TOLERANCE_S


@pytest.mark.parametrize("seed", range(6))
def test_the_deadline_offered_to_a_refused_job_is_accepted(seed):
    trace, capacity, rescale_s = random_case(seed)
    scheduler, offers = Scheduler(capacity, rescale_s), 0
    for now, request in trace:
        if not scheduler.submit(request, now) and request.deadline:
            offer = scheduler.earliest_deadline(request, now)
            assert offer > request.deadline
            assert scheduler.submit(replace(request, deadline=offer), now)
            offers += 1
        scheduler.allocate(now)
    assert offers


def test_the_offer_is_the_end_of_the_queue_and_none_for_a_job_too_large():
    scheduler = Scheduler({"gpu": 1})
    assert scheduler.submit(Request("first", 1000, (ONE,), 1000), 0)
    second = Request("second", 500, (ONE,), 600)
    assert not scheduler.submit(second, 0)
    assert scheduler.earliest_deadline(second, 0) == pytest.approx(1500, rel=0.011)
    assert scheduler.earliest_deadline(replace(second, sizes=(TWO,)), 0) is None


@pytest.mark.parametrize(("rescale_s", "promised"), [(30, True), (120, False)])
def test_a_job_changes_type_and_count_when_the_rescale_leaves_time(rescale_s, promised):
    slow, fast = Size("slow", 1, 1.0), Size("fast", 2, 4.0)
    scheduler = Scheduler({"slow": 1, "fast": 2}, rescale_s)
    assert scheduler.submit(Request("first", 4000, (fast,), 1000), 0)
    assert scheduler.submit(Request("second", 2700, (slow, fast), 1500), 0) == promised
    if promised:
        assert scheduler.allocate(0)["second"] == slow
        assert scheduler.next_change() == pytest.approx(1000)
        scheduler.finish("first", 1000)
        assert scheduler.allocate(1000) == {"second": fast}


def test_a_job_with_slack_makes_way_for_an_urgent_one():
    trace = [
        Submission(0, Request("slack", 1000, (ONE,), 3000)),
        Submission(100, Request("urgent", 500, (ONE,), 600)),
    ]
    slack, urgent = replay(trace, {"gpu": 1}, Scheduler, standby=False)
    assert (slack.finished, urgent.finished) == pytest.approx((1530, 600))


def test_a_large_job_is_refused_only_where_it_would_shut_out_many_small_ones():
    small = [Submission(t, Request(str(t), 90, (ONE,), t + 95)) for t in range(0, 9000, 100)]
    large = Submission(2995, Request("large", 5000, (ONE,), 7995))
    for gpus, promised in ((1, False), (16, True)):
        outcomes = replay([*small, large], {"gpu": gpus}, Scheduler, standby=False)
        assert sum(job.met for job in outcomes) == len(small) + promised
    assert sum(job.met for job in replay([*small, large], {"gpu": 1}, POLICIES["fifo"])) < 50


def test_a_job_on_standby_gives_way_to_a_burst_of_smaller_ones():
    large = Submission(0, Request("large", 3000, (FOUR,), 1010))
    small = [Submission(20, Request(name, 900, (ONE,), 1000)) for name in "abcd"]
    earlier = [Submission(-60 * at, Request(str(at), 50, (ONE,), 60 - 60 * at)) for at in (1, 2, 3)]
    outcomes = replay([*earlier, large, *small], {"gpu": 4}, Scheduler)
    assert [job.request.name for job in outcomes if not job.met] == ["large"]
    assert all(job.met for job in outcomes if job.promised)


def test_a_long_first_job_on_standby_does_not_shut_out_those_that_follow():
    long = Submission(0, Request("long", 3e4, (FOUR,), 1.05e4))
    small = [Submission(t, Request(str(t), 400, (ONE,), t + 450)) for t in range(100, 9000, 300)]
    first, *others = replay([long, *small], {"gpu": 4}, Scheduler)
    assert all(job.met for job in others)
    assert not first.promised
    assert replay([long], {"gpu": 4}, Scheduler)[0].met
    assert replay([long], {"gpu": 4}, Scheduler, standby=False)[0].promised_on_arrival


def test_a_job_on_standby_is_promised_when_room_appears():
    scheduler = Scheduler({"gpu": 8})
    assert scheduler.submit(Request("first", 1e4, (Size("gpu", 8, 1.0),), 1e4), 0)
    assert not scheduler.submit(Request("second", 100, (ONE,), 2000), 0, standby=True)
    assert "second" not in scheduler.allocate(0)
    scheduler.finish("first", 500)
    assert scheduler.allocate(500) == {"second": ONE}
    assert scheduler.is_promised("second")


def test_the_replay_counts_a_late_promise_that_is_broken():
    class Fickle(InOrder):
        def is_promised(self, name):
            return self.now == 100

        def allocate(self, now):
            self.now = now
            return super().allocate(now)

    trace = [Submission(t, Request(str(t), 1000, (ONE,), t + 1100)) for t in (0, 50, 100)]
    _, job, _ = replay(trace, {"gpu": 1}, partial(Fickle, by_deadline=True))
    assert (job.promised_on_arrival, job.promised, job.met) == (False, True, False)


@pytest.mark.parametrize("seed", range(18))
def test_no_gpu_idles_that_would_end_a_job_much_sooner_and_delay_no_other(seed):
    trace, capacity, rescale_s = random_case(seed)

    class Watched(Scheduler):
        def allocate(self, now):
            given, plans = super().allocate(now), self.reservations | self.provisional
            has_idle = sum(size.gpus for size in given.values()) < sum(capacity.values())
            for name, plan in plans.items() if has_idle else ():
                others = [each for other, each in plans.items() if other != name]
                others += [(Booking(now, math.inf, given[n]),) for n in given.keys() - plans.keys()]
                calendar = Calendar(self.capacity, now, others)
                for size in self.jobs[name].request.sizes:
                    end = self.jobs[name].finish_on(size, now, rescale_s)
                    if now < end < now + 0.8 * (plan[-1].end - now) - rescale_s:
                        assert not calendar.has_room((Booking(now, end, size),))
            return given

    assert any(job.met for job in replay(trace, capacity, Watched, rescale_s))


def test_best_effort_jobs_take_what_is_left():
    scheduler = Scheduler({"gpu": 4})
    scheduler.submit(Request("idle", 1e6, (ONE, TWO, FOUR)), 0)
    assert scheduler.allocate(0) == {"idle": FOUR}
    assert scheduler.submit(Request("due", 1800, (TWO,), 1010), 10)
    assert scheduler.allocate(10) == {"idle": TWO, "due": TWO}


def test_lost_gpus_break_only_the_promises_that_they_must():
    scheduler = Scheduler({"gpu": 3})
    for name, deadline in (("tight", 1100), ("tighter", 1050), ("slack", 5000)):
        assert scheduler.submit(Request(name, 1000, (ONE,), deadline), 0)
    scheduler.allocate(0)
    scheduler.resize({"gpu": 1}, 10, interrupted=["tight", "slack"])
    assert len(scheduler.allocate(10)) == 1
    assert len(scheduler.reservations) == 2
    assert "slack" in scheduler.reservations
    scheduler.resize({"gpu": 3}, 20)
    scheduler.allocate(20)
    assert len(scheduler.reservations) == 3


def test_a_job_that_falls_behind_is_given_more_gpus():
    scheduler = Scheduler({"gpu": 2})
    scheduler.submit(Request("idle", 1e6, (ONE,)), 0)
    scheduler.submit(Request("job", 1000, (ONE, TWO), 1100), 0)
    assert scheduler.allocate(0)["job"] == ONE
    scheduler.report("job", 100, 550)
    assert scheduler.allocate(550)["job"] == TWO


def test_a_job_whose_start_fell_in_an_outage_is_booked_again():
    scheduler = Scheduler({"gpu": 1})
    scheduler.submit(Request("first", 100, (ONE,), 100), 0)
    scheduler.submit(Request("second", 1000, (ONE,), 5000), 0)
    scheduler.allocate(0)
    scheduler.finish("first", 900)
    assert scheduler.allocate(900) == {"second": ONE}
    assert scheduler.next_change() == pytest.approx(1900)


@pytest.mark.parametrize("standby", [False, True])
def test_a_job_takes_the_gpus_that_its_neighbour_leaves(standby):
    linear = tuple(Size("gpu", gpus, gpus) for gpus in (1, 2, 4))
    scheduler = Scheduler({"gpu": 4}, rescale_s=10)
    assert scheduler.submit(Request("neighbour", 100, (Size("gpu", 3, 1),), 101), 0)
    assert scheduler.submit(Request("job", 360, linear, 365), 0, standby) or standby
    assert scheduler.allocate(0)["job"].gpus == 1
    scheduler.finish("neighbour", 60)
    assert scheduler.allocate(60)["job"].gpus == 4

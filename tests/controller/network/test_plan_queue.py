"""What the router is given next, with a clock that the tests turn."""

from hocket.controller.network.plan_queue import LONGEST_RETRY_S, PATIENCE_S, PlanQueue
from support.jobs import ring

SMALL, HUGE = ring("small", "h0 h1"), ring("huge", " ".join(f"h{n}" for n in range(64)))


def named(*jobs):
    return {job.name: job for job in jobs}


def settle(queue, revision, jobs, now, poison=()):
    """Run a router that fails on the poisoned jobs, until the queue has no more for it."""
    attempts = 0
    while attempt := queue.next_attempt(revision, jobs, now):
        revision, attempts = attempt.revision, attempts + 1
        assert attempts < 100
        if attempt.jobs.keys() & poison:
            queue.failed(attempt, "boom", now)
        else:
            queue.succeeded(attempt, now)
    return revision, attempts


def summaries(queue):
    return [incident.summary for incident in queue.incidents()]


def test_changes_that_pile_up_are_planned_once():
    queue = PlanQueue()
    assert queue.pending(7) == "routes are being planned"
    assert settle(queue, 7, named(SMALL, HUGE), 0) == (7, 1)
    assert (queue.pending(7), queue.next_retry_at()) == (None, None)


def test_a_failure_is_never_acknowledged_and_is_retried_ever_more_slowly():
    queue, jobs, now = PlanQueue(), named(SMALL), 0
    settle(queue, 1, jobs, now)
    waits = []
    for _ in range(8):
        assert settle(queue, 2, jobs, now, {"small"}) == (2, 1)
        assert queue.pending(2) == "could not plan routes: boom"
        assert summaries(queue) == ["could not plan routes: boom"]
        waits.append(queue.next_retry_at() - now)
        now = queue.next_retry_at()
    assert waits == [1, 2, 4, 8, 16, 32, LONGEST_RETRY_S, LONGEST_RETRY_S]
    settle(queue, 2, jobs, now)
    assert (queue.pending(2), summaries(queue)) == (None, [])


def test_the_one_job_that_breaks_the_router_is_found_among_many():
    queue, jobs = PlanQueue(), named(*(ring(f"job{n}", "h0 h1") for n in range(200)))
    revision, attempts = settle(queue, 1, jobs, 0, {"job123"})
    assert attempts < 50
    assert summaries(queue) == ["could not plan routes for job 'job123': boom"]
    assert queue.pending(1, jobs.keys() - {"job123"}) is None
    assert queue.pending(1) == "job 'job123': could not plan its routes: boom"

    revision, _ = settle(queue, revision, jobs, queue.next_retry_at())
    assert (queue.pending(1), summaries(queue), queue.caught_up) == (None, [], revision)


def test_the_alarm_of_a_failing_job_ends_with_the_job():
    queue = PlanQueue()
    revision, _ = settle(queue, 1, named(SMALL), 0, {"small"})
    settle(queue, revision + 1, {}, 0)
    assert (summaries(queue), queue.next_retry_at()) == ([], None)


def test_a_slow_newcomer_gives_way_to_later_changes_and_then_gets_longer():
    queue, both = PlanQueue(), named(SMALL, HUGE)
    slow = queue.next_attempt(1, named(HUGE), 0)
    assert not queue.should_stop(slow, 1, named(HUGE), 1000)
    assert not queue.should_stop(slow, 2, both, 0.9 * PATIENCE_S)
    assert queue.should_stop(slow, 2, both, 1.1 * PATIENCE_S)
    queue.stopped(slow)

    quick = queue.next_attempt(2, both, 10)
    assert quick.jobs == named(SMALL)
    queue.succeeded(quick, 10)
    assert queue.pending(2, ["small"]) is None
    assert queue.pending(2) == "job 'huge': it is still being planned"

    again = queue.next_attempt(3, both, 10)  # It gets its turn although there is news.
    assert again.newcomers == ("huge",)
    assert not queue.should_stop(again, 4, both, 10 + 1.9 * PATIENCE_S)
    assert queue.should_stop(again, 4, both, 10 + 2.1 * PATIENCE_S)


def test_work_on_a_job_that_has_ended_is_stopped_sooner():
    queue = PlanQueue()
    attempt = queue.next_attempt(1, named(HUGE), 0)
    assert queue.should_stop(attempt, 2, {}, 0.5 * PATIENCE_S)


def test_where_every_replan_is_long_none_is_stopped_for_that():
    queue, jobs = PlanQueue(), {}
    for turn in range(12):
        jobs = jobs | named(ring(f"job{turn}", "h0 h1"))
        attempt = queue.next_attempt(turn, jobs, 10 * turn)
        stopped = queue.should_stop(attempt, turn + 1, jobs, 10 * turn + 5)
        queue.succeeded(attempt, 10 * turn + 5)
    assert not stopped


def test_a_job_whose_new_profile_fails_keeps_its_old_place():
    queue, changed = PlanQueue(), ring("small", "h0 h1", size_bytes=7)
    settle(queue, 1, named(SMALL), 0)
    queue.failed(queue.next_attempt(2, named(changed), 0), "boom", 0)
    assert queue.next_attempt(2, named(changed), 0).jobs["small"] is SMALL

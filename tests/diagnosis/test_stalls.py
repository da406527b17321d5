"""When a job counts as stalled, and when its iteration time is unknown."""

import pytest

from hocket.diagnosis.stalls import Progress, Signs, progress_of


def after(*timeline, period_s=1.0, **constant):
    """Each entry is a time, and the signs at that time."""
    progress = Progress()
    for now, signs in timeline:
        progress = progress_of(progress, Signs(period_s, **constant | signs), now)
    return progress.stalled_s, progress.is_measured


@pytest.mark.parametrize(("period_s", "patience_s"), [(0.1, 10), (60, 300)])
def test_a_job_is_stalled_after_five_iterations_or_ten_seconds(period_s, patience_s):
    signs = {"period_s": period_s, "last_step_at": 0, "has_agents": True}
    assert after((patience_s - 1, {}), **signs) == (None, True)
    assert after((patience_s + 1, {}), **signs) == (patience_s + 1, False)


def test_one_step_ends_a_stall():
    timeline = (50, {"last_step_at": 0}), (51, {"last_step_at": 50.5})
    assert after(*timeline, has_agents=True) == (None, True)


def test_a_job_that_has_not_begun_is_not_stalled():
    assert after((0, {}), (999, {}), has_agents=True)[0] is None
    assert after((0, {}), (999, {}), is_sending=False)[0] is None


def test_a_job_that_hung_before_this_leader_came_is_stalled():
    assert after((100, {}), (111, {}), has_agents=True, ran_before=True)[0] == 11


def test_a_job_with_no_agent_is_judged_by_its_ports():
    assert after((0, {"is_sending": True}), (20, {"is_sending": True})) == (None, True)
    assert after((0, {"is_sending": True}), (20, {"is_sending": False})) == (20, False)


def test_counters_that_cannot_be_read_make_the_speed_unknown_and_prove_no_stall():
    assert after((0, {"is_sending": True}), (20, {})) == (None, False)
    assert after((0, {"is_sending": True}), (20, {}), (21, {"is_sending": False}))[0] is None


def test_a_job_that_sends_on_without_its_agents_is_alive_at_an_unknown_speed():
    assert after((20, {"is_sending": True}), last_step_at=0) == (None, False)
    assert after((20, {}), last_step_at=0) == (20, False)

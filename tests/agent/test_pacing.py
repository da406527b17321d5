import pytest

from hocket.agent.rank.pacing import MAX_HOLD_S, STALE_S, ClockOffset, Pacer, Slot


def starts(lengths_s, now=100.0, period_s=1.0):
    """Slots fall at a quarter past each second of the rank's clock."""
    pacer, result = Pacer(), []
    for length_s in lengths_s:
        now += pacer.hold_s(Slot(period_s, 7.75, 7.5, now), now)
        result.append(round(now, 6))
        now += length_s
    return result


def test_an_early_iteration_waits_for_its_slot():
    assert starts([0.5, 0.01, 0.9, 0]) == [100.25, 101.25, 102.25, 103.25]


def test_a_late_iteration_starts_at_once_and_the_job_catches_up():
    assert starts([1.5, 0.7, 0.7, 0]) == [100.25, 101.75, 102.45, 103.25]


def test_after_a_long_stall_it_takes_the_latest_slot_that_passed():
    assert starts([5.5, 0.1, 0]) == [100.25, 105.75, 106.25]


def test_a_job_too_slow_for_its_period_is_never_held():
    assert starts([1.13] * 30)[-1] == pytest.approx(100.25 + 29 * 1.13)


def test_a_rank_counting_from_an_earlier_slot_than_its_peers_rejoins_them():
    # Its peers start a period later, and every iteration ends 0.6 s after they do.
    assert starts([1.6, 1, 1, 1, 1, 1, 0.6, 0])[-2:] == [107.25, 108.25]


def test_holds_are_capped():
    first, second = starts([2, 0], period_s=500)
    assert (first, second) == (100 + MAX_HOLD_S, first + 2 + 2 * 2)


def test_it_runs_free_on_stale_directives():
    slot = Slot(1.0, 0.5, 0.0, heard_at=100.0)
    assert Pacer().hold_s(slot, 100 + STALE_S - 1) == 0.5
    assert Pacer().hold_s(slot, 100 + STALE_S + 1) == 0


def test_the_clock_offset_comes_from_the_quickest_round_trip():
    clock = ClockOffset()
    assert clock.ahead_s is None
    for sent_at, out_s, back_s in [(0, 0.3, 0.001), (1, 0.001, 0.001), (2, 0.001, 0.5)]:
        clock.add(sent_at, sent_at + out_s + 42, sent_at + out_s + back_s)
    assert clock.ahead_s == pytest.approx(42)

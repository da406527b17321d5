import signal

import pytest

from hocket.diagnosis.crashes import Exit, find_crash

LOST_PEER = Exit(1.1, "RuntimeError: [gloo/transport/tcp/pair.cc] Connection closed by peer")
KILLED = Exit(1.0, vanished=True, signal=signal.SIGKILL)
TERMINATED = Exit(1.3, vanished=True, signal=signal.SIGTERM)
TIMED_OUT = Exit(1.0, vanished=True, signal=signal.SIGABRT, was_waiting=True)


def crash(of_rank_2, others, now=10.0):
    return find_crash(dict.fromkeys(range(4), others) | {2: of_rank_2}, 4, now)


@pytest.mark.parametrize(
    ("first", "others", "said"),
    [
        (KILLED, LOST_PEER, "died of SIGKILL"),
        (KILLED._replace(at=1.3), LOST_PEER, "died of SIGKILL"),
        (KILLED, TERMINATED, "3 more followed"),
        (Exit(1.0, "KeyError: 7", stack=("train.py:9 in main",)), TERMINATED, "at train.py:9"),
        (Exit(1.2, "KeyError: 7"), LOST_PEER, "raised KeyError: 7"),
        (Exit(1.0), LOST_PEER, "exited while the others still needed it"),
    ],
)
def test_the_rank_that_went_first_is_named_even_if_a_victim_is_heard_of_sooner(first, others, said):
    found = crash(first, others)
    assert (found.kind, found.ranks) == ("crash", (2,))
    assert said in found.summary


@pytest.mark.parametrize("all_of_them", [Exit(1.0), TERMINATED, KILLED])
def test_a_job_that_finished_or_was_cancelled_has_not_crashed(all_of_them):
    assert crash(all_of_them, all_of_them) is None


def test_nobody_is_named_until_the_other_exits_can_have_arrived():
    assert crash(KILLED, LOST_PEER, now=1.2) is None


def test_ranks_that_only_timed_out_are_not_blamed():
    assert crash(TIMED_OUT._replace(at=0.5), TIMED_OUT).ranks == ()

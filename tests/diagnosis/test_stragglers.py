import numpy as np
import pytest

from hocket.diagnosis.step_table import Steps
from hocket.diagnosis.stragglers import find_stragglers

RANKS, COMPUTE_S, NETWORK_S = 8, 0.4, 0.02


def healthy(seed=0, steps=40, noise=0.02):
    return COMPUTE_S * np.random.default_rng(seed).normal(1, noise, (steps, RANKS))


def review(compute_s, stages=(range(RANKS),), network_s=NETWORK_S, late_before=()):
    steps = Steps(np.nanmax(compute_s, axis=1) + network_s, compute_s)
    return find_stragglers(steps, [list(stage) for stage in stages], late_before)


def named(*arguments, **options):
    return [(each.kind, each.ranks) for each in review(*arguments, **options).incidents]


@pytest.mark.parametrize("noise", [0.0, 0.02, 0.08])
def test_jitter_and_a_slow_network_blame_no_rank(noise):
    for seed in range(50):
        assert named(healthy(seed, noise=noise), network_s=np.repeat([0.02, 1.0], 20)) == []


def test_two_late_ranks_are_named_and_share_the_cost_of_the_later():
    compute_s = healthy()
    compute_s[25:, [2, 5]] += 0.8, 0.4
    found = review(compute_s)
    assert named(compute_s) == [("late_rank", (2,)), ("late_rank", (5,))]
    assert found.mean_s == pytest.approx(1.22, abs=0.02)
    assert [each.rank for each in found.delays] == [2, 5]
    assert sum(each.cost_s for each in found.delays) == pytest.approx(0.8, abs=0.02)


def test_a_rank_is_late_for_as_long_as_it_is_slow_and_no_longer():
    compute_s = healthy()
    compute_s[:, 2] += 0.8
    assert named(compute_s, late_before=[2]) == [("late_rank", (2,))]
    compute_s[-12:, 2] -= 0.8
    found = review(compute_s, late_before=[2])
    assert (found.incidents, found.delays) == ((), ())


def test_a_rank_that_reports_nothing_hides_no_other():
    compute_s = healthy()
    compute_s[:, 0], compute_s[:, 2] = np.nan, 1.0
    assert named(compute_s) == [("late_rank", (2,))]


@pytest.mark.parametrize("steps", range(34, 40))
def test_pauses_count_in_the_mean_from_when_they_are_named(steps):
    compute_s = healthy(steps=steps)
    compute_s[20::6, 2] += 2
    found = review(compute_s)
    assert named(compute_s) == [("host_pauses", (2,))]
    assert found.mean_s == pytest.approx(COMPUTE_S + NETWORK_S + 2 / 6, abs=0.02)
    assert found.delays == ((2, pytest.approx(2 / 6, abs=0.02), "host_pauses"),)


def test_one_checkpoint_and_pauses_that_are_over_are_no_incident():
    once, over = healthy(), healthy()
    once[30, 0] += 5
    over[:12:3, 2] += 1
    assert named(once) == named(over) == []


def test_pauses_that_go_round_are_the_hosts_together():
    compute_s = healthy()
    compute_s[np.arange(40), np.arange(40) % RANKS] += 0.3
    compute_s[:, 0] += 0.03
    found = review(compute_s)
    assert [(each.kind, each.component) for each in found.incidents] == [
        ("host_pauses", "the hosts")
    ]
    assert [(each.rank, each.cause) for each in found.delays] == [(None, "host_pauses")]


def test_uneven_batches_name_no_rank():
    for seed in range(20):
        assert named(5 * healthy(seed, noise=0.2)) == [("uneven_batches", ())]


def test_ranks_are_compared_within_their_stage():
    compute_s, stages = healthy(), (range(3), range(3, 6), range(6, 8))
    compute_s[-12:, 6:] += 0.3
    assert named(compute_s, stages) == [("slow_stage", (6, 7))]
    compute_s[:, 1] += 0.3
    assert named(compute_s, stages) == [("late_rank", (1,)), ("slow_stage", (6, 7))]


def test_a_rank_that_was_a_little_late_and_then_one_hang_are_no_pauses():
    for seed in range(20):
        compute_s = healthy(seed)
        compute_s[5:25, 2] += 0.15
        compute_s[32, 0] += 12
        assert named(compute_s) == []


def test_one_new_pause_does_not_revive_those_that_were_over():
    compute_s = healthy(steps=48)
    compute_s[[2, 6, 10, 14], 3] += 0.8
    compute_s[44, 1] += 0.8
    assert named(compute_s) == []


def test_a_hang_amid_the_pauses_of_another_rank_is_not_one_of_them():
    compute_s = healthy()
    compute_s[[14, 20, 26, 32, 38], 3] += 0.8
    compute_s[35, 0] += 12
    assert 0 not in [rank for _, ranks in named(compute_s) for rank in ranks]

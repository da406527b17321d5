import numpy as np
import pytest

from hocket.traffic.observed import agree, pair_bytes, payloads
from hocket.traffic.profile import Collective, Compute, Profile
from hocket.traffic.rhythm import find_rhythm


def counter(bursts, iterations, seed, pause_after=None):
    """Readings of a job whose bursts congestion stretches at random, and its true mean period."""
    rng = np.random.default_rng(seed)
    times, totals, periods = [0.0], [0.0], []
    for iteration in range(iterations):
        start = times[-1]
        for gap_s, size in bursts:
            times.append(times[-1] + gap_s * rng.normal(1, 0.02))
            times.append(times[-1] + size / 1e6 * rng.uniform(1, 1.2))
            totals += [totals[-1], totals[-1] + size]
        periods.append(times[-1] - start)
        if iteration == pause_after:
            times[-1:], totals[-1:] = [times[-1], times[-1] + 3], [totals[-1]] * 2
    read_at = np.cumsum(rng.uniform(0.014, 0.02, int(times[-1] / 0.017)))
    return read_at, np.interp(read_at, times, totals), np.mean(periods)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    "bursts",
    [
        [(0.4, 2e5)],
        [(0.1, 1e5), (0.4, 1e5)],
        [(0.2, 1e5), (0.2, 1e5), (0.2, 1e5), (0.2, 3e5)],
    ],
    ids=["one burst", "two gaps", "three alike and one not"],
)
def test_the_period_and_the_bursts_are_found_in_ten_iterations(bursts, seed):
    times, totals, period_s = counter(bursts, 10, seed)
    rhythm = find_rhythm(times, totals, 0.01)
    assert rhythm.period_s == pytest.approx(period_s, rel=0.05)
    assert sorted(size for _, size in rhythm.bursts) == pytest.approx(
        sorted(s for _, s in bursts), rel=0.1
    )
    assert sum(gap for gap, _ in rhythm.bursts) == pytest.approx(sum(g for g, _ in bursts), rel=0.1)


def test_a_checkpoint_does_not_count_towards_the_period():
    times, totals, period_s = counter([(0.4, 2e5)], 12, 0, pause_after=6)
    assert find_rhythm(times, totals, 0.01).period_s == pytest.approx(period_s, rel=0.05)


def test_steady_idle_or_random_traffic_has_no_rhythm():
    times, rng = np.arange(0, 20, 0.02), np.random.default_rng(0)
    erratic = counter([(rng.exponential(0.4), rng.exponential(2e5)) for _ in range(40)], 1, 0)
    assert find_rhythm(times, times * 1e6, 0.01) is None
    assert find_rhythm(times, times * 0, 0.01) is None
    assert find_rhythm(*erratic[:2], 0.01) is None


def test_acknowledgements_are_no_payload_and_another_ring_does_not_agree():
    assumed = Profile(4, (Compute(1), Collective("all_gather", 4), Collective("all_reduce", 4)))
    ring = {(0, 2): 9.0, (2, 1): 9.0, (1, 3): 9.0, (3, 0): 9.0}
    seen = payloads(ring | {(dst, src): 0.2 for src, dst in ring})
    assert seen == ring
    assert not agree(pair_bytes(assumed), seen)

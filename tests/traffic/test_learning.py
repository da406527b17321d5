import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hocket.traffic.document import ProfileEntry, profile_to_document
from hocket.traffic.flows import flows_of
from hocket.traffic.learning import WINDOW_STEPS, ProfileLearner
from hocket.traffic.profile import Collective, Compute, Exchange
from support.steps import report, step

ALL = range(4)


def data_parallel(rank, number):
    return [0.1, ("all_reduce", 1e6, ALL), 0.02]


DATA_PARALLEL = (Compute(0.1), Collective("all_reduce", 1e6), Compute(0.02))


class Job:
    """Feeds a learner a step at a time, and keeps each profile that it settles on."""

    def __init__(self, ranks=4, seed=0):
        self.ranks, self.learner, self.draw = ranks, ProfileLearner(ranks), random.Random(seed)
        self.number, self.life, self.profiles = 0, 1, []

    def run(self, steps, work=data_parallel, lost=lambda rank: False, **options):
        for _ in range(steps):
            self.number += 1
            for rank in range(self.ranks):
                if not lost(rank):
                    one = step(self.number, work(rank, self.number), draw=self.draw, **options)
                    report(self.learner, rank, self.ranks, [one], self.life)
                profile = self.learner.profile()
                if profile and profile not in self.profiles[-1:]:
                    self.profiles.append(profile)
        return self

    @property
    def phases(self):
        return [profile.phases for profile in self.profiles]


def test_nothing_is_known_at_first():
    learner = ProfileLearner(4)
    learner.add(0, [])
    assert (learner.profile(), learner.period_s) == (None, None)


def test_warm_up_is_left_out():
    job = Job().run(2, lambda *_: [9.0, ("all_reduce", 1e6, ALL)]).run(3)
    assert job.phases == []
    assert job.run(1).phases == [DATA_PARALLEL]
    assert job.profiles[0].backend == "nccl"
    assert job.learner.period_s == pytest.approx(0.17)


def test_congestion_moves_the_period_and_not_the_profile():
    job = Job().run(20).run(20, waited_s=2.0)
    assert job.phases == [DATA_PARALLEL]
    assert job.learner.period_s == pytest.approx(2.12)


@pytest.mark.parametrize("noise", [0.01, 0.05, 0.15])
def test_noise_is_measured_and_causes_no_new_profile(noise):
    jobs = [Job(seed=seed).run(100, noise=noise) for seed in range(10)]
    assert [len(job.profiles) for job in jobs] == [1] * 10
    assert sum(job.profiles[0].jitter for job in jobs) / 10 == pytest.approx(noise, rel=0.3)


def test_lost_reports_evaluations_and_checkpoints_change_nothing():
    def work(rank, number):
        if number % 7 == 0:
            return [0.3, ("all_gather", 5e9, ALL)]
        return [*data_parallel(rank, number), 30.0 * (number % 10 == 0 and rank == 0)]

    job = Job()
    assert job.run(100, work, lost=lambda rank: job.draw.random() < 0.2).phases == [DATA_PARALLEL]


def test_alternating_patterns_settle_on_the_heavier():
    def work(rank, number):
        return data_parallel(rank, number) if number % 2 else [0.1, ("all_gather", 10, ALL)]

    assert Job().run(60, work).phases == [DATA_PARALLEL]


@pytest.mark.parametrize(
    "work",
    [
        [0.1, ("all_gather", 1e6, ALL), 0.02],
        [0.1, ("all_reduce", 2e6, ALL), 0.02],
        [0.2, ("all_reduce", 1e6, ALL), 0.02],
    ],
)
def test_a_real_change_gives_one_new_profile(work):
    job = Job().run(20).run(WINDOW_STEPS, lambda *_: work)
    compute_s, (kind, size_bytes, _), _ = work
    assert job.phases == [
        DATA_PARALLEL,
        (Compute(compute_s), Collective(kind, size_bytes), Compute(0.02)),
    ]


def test_a_batch_sent_twice_counts_once():
    learner = ProfileLearner(1)
    for _ in range(5):
        report(learner, 0, 1, [step(number, [0.1]) for number in (3, 4, 5)])
    assert learner.profile() is None


def test_restarted_ranks_are_heard_from_their_first_steps():
    job = Job().run(50)
    job.number, job.life = 0, 2
    assert job.run(12, lambda *_: [0.5]).phases == [DATA_PARALLEL, (Compute(0.5),)]


def test_a_silent_rank_is_waited_for_and_then_left_out():
    job = Job().run(8, lost=lambda rank: rank == 2)
    assert job.phases == []
    assert job.run(10, lost=lambda rank: rank == 2).phases == [DATA_PARALLEL]


def test_a_rank_that_falls_silent_does_not_hold_up_a_change():
    job = Job().run(20).run(30, lambda *_: [0.5], lost=lambda rank: rank == 2)
    assert job.phases == [DATA_PARALLEL, (Compute(0.5),)]


def test_a_late_ranks_pace_does_not_become_the_jobs_ideal():
    job = Job().run(8, lambda rank, number: [0.04 * (rank == 3), *data_parallel(rank, number)])
    assert job.profiles[0].phases[0] == Compute(0.1)


def test_overlapped_buckets_run_in_the_background():
    work = [0.1, ("all_reduce", 5, ALL, 0.03), 0.03, ("all_reduce", 5, ALL), 0.01]
    assert Job().run(6, lambda *_: work).profiles[0].phases == (
        Compute(0.1),
        Collective("all_reduce", 5, wait=False),
        Compute(0.03),
        Collective("all_reduce", 5),
        Compute(0.01),
    )


def test_a_pipeline_with_data_parallel_stages():
    def work(rank, number):
        first, last = rank % 2, rank % 2 + 2
        forward, backward = ("send", 10, [first, last]), ("send", 20 + first, [last, first])
        if rank == first:
            return [0.1, forward, backward, 0.2, ("all_reduce", 30, [0, 1])]
        return [forward, 0.4, backward, ("all_reduce", 30, [2, 3])]

    job = Job().run(6, work)
    assert job.profiles[0].phases == (
        Compute(0.1),
        Collective("send", 10, ((0, 2), (1, 3))),
        Compute(0.4),
        Exchange(((2, 0, 20), (3, 1, 21))),
        Compute(0.2),
        Collective("all_reduce", 30, ((0, 1), (2, 3))),
    )


def test_groups_of_unlike_sizes_still_run_at_once():
    def work(rank, number):
        return [0.1, ("all_reduce", 10, [0, 2]) if rank % 2 == 0 else ("all_reduce", 99, [1, 3])]

    assert Job().run(6, work).profiles[0].phases[1:] == (
        Collective("all_reduce", 10, ((0, 2),), wait=False),
        Collective("all_reduce", 99, ((1, 3),)),
    )


SENDS = st.lists(st.tuples(st.permutations(ALL), st.integers(1, 1000)), max_size=12)


@given(SENDS, st.randoms(use_true_random=False))
def test_no_byte_is_lost_in_whatever_order_ranks_post_their_sends(sends, draw):
    sizes = {tuple(order[:2]): size for order, size in sends}
    pairs = [tuple(order[:2]) for order, _ in sends]
    work = [[("send", sizes[pair], pair) for pair in pairs if rank in pair] for rank in ALL]
    for each in work:
        each.append(0.1)
        draw.shuffle(each)
    (profile,) = Job().run(6, lambda rank, _: work[rank]).profiles
    flows = [
        (src, dst, size)
        for phase in profile.phases
        if not isinstance(phase, Compute)
        for src, dst, size in zip(*flows_of(phase, profile), strict=True)
    ]
    assert sorted(flows) == sorted((*pair, sizes[pair]) for pair in pairs)
    assert ProfileEntry(**profile_to_document(profile)).profile(4) == profile


def test_a_job_with_more_flows_than_can_be_routed_gets_no_profile():
    ranks = 4500
    learner = ProfileLearner(ranks)
    steps = [step(number, [0.1, ("all_to_all", 1, range(ranks))]) for number in range(3, 7)]
    for rank in range(ranks):
        report(learner, rank, ranks, steps)
    assert learner.profile() is None
    assert "flows, and the limit is" in learner.obstacle


def test_it_learns_in_one_thread_while_another_adds():
    ranks = 200
    learner = ProfileLearner(ranks)

    def add():
        for number in range(1, 30):
            for rank in range(ranks):
                report(learner, rank, ranks, [step(number, [0.1, ("all_reduce", 1, range(ranks))])])

    with ThreadPoolExecutor() as pool:
        adding = pool.submit(add)
        seen = {learner.profile()}
        while not adding.done():
            seen.add(learner.profile())
        adding.result()
    assert seen - {None} == {learner.profile()}

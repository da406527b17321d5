import pytest

from hocket.planning.scheduling.elasticflow import SLOT_S, ElasticFlow
from hocket.planning.scheduling.jobs import Request, Size
from hocket.planning.scheduling.replay import Submission, replay
from hocket.planning.scheduling.traces import read_trace

ONE = (Size("gpu", 1, 1.0),)


def test_jobs_of_one_slot_are_refused_together_and_may_stand_by():
    trace = [Submission(0, Request(name, 1000, ONE, 1100)) for name in "ab"]
    for standby in (False, True):
        outcomes = replay(trace, {"gpu": 1}, ElasticFlow, standby=standby)
        assert not any(job.promised for job in outcomes)
        assert sum(job.met for job in outcomes) == standby


def test_a_job_that_comes_within_a_slot_is_promised_at_its_end():
    trace = [Submission(time, Request(str(time), 1000, ONE, 2000)) for time in (0, 10)]
    first, second = replay(trace, {"gpu": 2}, ElasticFlow, standby=False)
    assert (first.promised_on_arrival, second.promised_on_arrival) == (True, False)
    assert second.promised
    assert second.finished == pytest.approx(SLOT_S + 1000)


@pytest.mark.parametrize(
    ("name", "gpus", "by_its_own_code"), [("195job", 16, 90), ("cluster10", 4, 111)]
)
def test_the_baseline_meets_about_as_many_as_elasticflow(shared, name, gpus, by_its_own_code):
    folder = shared / "data/elasticflow"
    trace = read_trace(folder / f"{name}.csv", {"A100": folder / "throughputs_A100"})
    outcomes = replay(trace, {"A100": gpus}, ElasticFlow, rescale_s=0, standby=False)
    assert sum(job.met for job in outcomes) == pytest.approx(by_its_own_code, rel=0.1)

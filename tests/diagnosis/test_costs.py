from dataclasses import replace
from itertools import cycle, islice
from typing import get_args

import pytest

from hocket.diagnosis.advice import GUIDES, advice_on, general_advice
from hocket.diagnosis.costs import CostMeter, JobState, all_costs, describe
from hocket.diagnosis.incidents import Cost, Incident, Kind
from hocket.diagnosis.lost_time import Pace
from hocket.diagnosis.stragglers import HostDelay
from hocket.topology.fabric import Link

LOSSY = Incident("lossy_link", "l0:3 - s1:1", "it drops packets", jobs=("gpt",))
HOLE = replace(LOSSY, kind="black_hole")
HANG = Incident.of_ranks("hang", [1], "rank 1 hangs").in_job("gpt", ["h0", "h1"])
LATE = replace(HANG, kind="late_rank")


class Timeline:
    """A job of 64 GPUs whose ideal is 300 ms, read once a second."""

    def __init__(self):
        self.meter, self.now, self.open = CostMeter(), 1000.0, []

    def run(self, seconds, pace, *begun, run="first", overdue_s=None):
        self.open += begun
        for _ in range(seconds):
            self.now += 1
            jobs = {"gpt": JobState(run, 64, pace, 0.3, overdue_s)} if pace else {}
            self.meter.observe(jobs, self.open, self.now)
            self.open = [replace(each, costs=self.meter.costs(each)) for each in self.open]
        return [next(all_costs(each)) for each in self.open]


def test_a_delay_is_measured_against_the_pace_before_the_fault_and_not_before_its_finding():
    timeline = Timeline()
    timeline.run(14, Pace(0.4))
    timeline.run(10, Pace(0.5))
    (cost,) = timeline.run(3600, Pace(0.5), LOSSY)
    assert cost.basis == "measured"
    assert describe(cost) == "500 ms an iteration, 25% over its usual 400 ms; 12.8 GPU-hours lost"
    (cost,) = timeline.run(3600, Pace(0.405))
    assert describe(cost).startswith("back at its usual 400 ms an iteration, from 25% over; 12.8")
    (cost,) = timeline.run(5, None)
    assert describe(cost).startswith("was up to 25% over its usual 400 ms an iteration; 12.8")


def test_with_no_earlier_pace_of_this_run_the_cost_is_modelled_and_with_no_pace_unknown():
    timeline = Timeline()
    timeline.run(60, Pace(0.4))
    (cost,) = timeline.run(5, Pace(), LOSSY, run="resized")
    assert (cost.basis, describe(cost)) == ("unknown", "its cost is unknown")
    (cost,) = timeline.run(5, Pace(0.6), run="resized")
    assert cost.basis == "modelled"
    assert "100% over its ideal 300 ms" in describe(cost)

    timeline = Timeline()
    timeline.run(60, Pace(0.4))
    assert timeline.run(5, Pace(0.5), LOSSY)[0].basis == "measured"
    assert timeline.run(5, Pace(0.6), run="again")[0].basis == "modelled"


def test_a_link_is_charged_neither_for_a_late_rank_nor_for_a_hang():
    timeline = Timeline()
    timeline.run(60, Pace(0.4))
    hole, late = timeline.run(10, Pace(0.8, delays=(HostDelay(1, 0.4),)), HOLE, LATE)
    assert (hole.lost_gpu_s, late.lost_gpu_s) == (0, pytest.approx(320))
    hole, _, hang = timeline.run(1, Pace(stalled_s=30), HANG)
    assert (hole.lost_gpu_s, describe(hang)) == (0, "stopped for 30 s; 32 GPU-minutes lost")


def test_a_black_hole_is_charged_a_stop_that_is_too_short_to_be_a_stall():
    timeline = Timeline()
    timeline.run(60, Pace(0.4))
    hole, lossy = timeline.run(1, Pace(0.4), HOLE, LOSSY, overdue_s=6)
    assert (describe(hole), lossy.basis) == ("stopped for 6 s; 6 GPU-minutes lost", "unknown")
    hole, _ = timeline.run(10, Pace(0.4))
    assert describe(hole) == "was stopped for 6 s; 6 GPU-minutes lost"


@pytest.mark.parametrize(
    ("before_s", "after_s", "is_avoided", "waited_s", "is_slowed"),
    [
        ((0.4,), (0.5,) * 8, True, 0, True),
        ((0.4,), (0.5,) * 8, False, 0, False),
        ((0.4,), (0.41,) * 8, True, 0, False),
        ((0.4,), (0.5, 0.5, 0.4, 0.4) * 2, True, 0, False),
        ((0.4, 0.4, 0.5, 0.5), (0.5,) * 8, True, 0, False),
        ((0.4,), (0.5,) * 8, True, 120, False),
    ],
    ids=["slowed", "no detour", "noise", "a blip", "as it sometimes was", "much later"],
)
def test_a_job_off_a_lost_link_counts_as_slowed_only_on_a_clear_change_soon_after(
    before_s, after_s, is_avoided, waited_s, is_slowed
):
    timeline = Timeline()
    for seconds in islice(cycle(before_s), 40):
        timeline.run(1, Pace(seconds))
    hole = replace(HOLE, jobs=("other",), is_avoided=is_avoided, began_unix_s=timeline.now)
    timeline.run(waited_s, Pace(0.4), hole)
    for seconds in after_s:
        timeline.run(1, Pace(seconds))
    expected = [Cost("gpt", "measured", 0.4)] if is_slowed else []
    assert timeline.meter.slowed_since(hole) == expected


@pytest.mark.parametrize(
    ("stalled_s", "others", "is_avoided", "is_stopped"),
    [
        (33, (), False, True),
        (33, (), True, False),
        (33, (HANG,), False, False),
        (12, (), False, False),
        (90, (), False, False),
    ],
    ids=["with it", "healed", "it hangs", "much later", "long before"],
)
def test_a_stall_goes_with_a_black_hole_only_if_they_began_together(
    stalled_s, others, is_avoided, is_stopped
):
    timeline, stall = Timeline(), Incident.of_job("job_stalled", "gpt", "is stalled")
    hole = replace(HOLE, jobs=("other",), is_avoided=is_avoided, began_unix_s=timeline.now - 29)
    timeline.run(1, Pace(stalled_s=stalled_s), hole, stall, *others)
    assert timeline.meter.stopped_with(hole) == [Cost("gpt")] * is_stopped


def test_a_stall_shares_its_cost_with_its_cause():
    stall = Incident.of_job("job_stalled", "gpt", "is stalled")
    costs = Timeline().run(1, Pace(stalled_s=12), HOLE, stall)
    assert [(each.stopped_s, each.is_shared) for each in costs] == [(12, False), (12, True)]


def test_time_that_two_links_are_charged_is_marked():
    timeline = Timeline()
    timeline.run(60, Pace(0.4))
    costs = timeline.run(10, Pace(0.8), LOSSY, replace(LOSSY, component="another"))
    assert all(describe(each).endswith("together with other incidents") for each in costs)


def test_every_kind_has_advice_and_its_commands_are_safe_to_paste():
    assert GUIDES.keys() == set(get_args(Kind))
    assert all(general_advice(kind).endswith(".") for kind in GUIDES)
    odd = replace(LOSSY, link=Link("l0; reboot", 3, "{s1}", 1, 1e9))
    assert "`hocket drain 'l0; reboot:3' '{s1}:1'`" in advice_on(odd)
    assert "hocket drain" not in advice_on(LOSSY)

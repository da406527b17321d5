"""The faults of a scenario file, and what the simulator makes of each."""

import pytest

from hocket.formats.errors import InputError
from hocket.routing.options import RoutingOptions
from hocket.simulation.document import scenario_from_document
from hocket.simulation.simulator import simulate

FABRIC = {"kind": "leaf-spine", "leaves": 2, "spines": 2, "hosts_per_leaf": 2, "link_rate": 8e9}
# It computes for a second and sends for a second, a hundred times.
PHASES = [{"compute": 1}, {"collective": "send", "size": 1e9}]
JOB = {"name": "gpt", "hosts": ["h0", "h2"], "phases": PHASES, "iterations": 100, "jitter": 0}
UPLINK, ACCESS = {"link": ["l0", "s0"]}, {"link": ["h0", "l0"]}


def scenario(*faults, jobs=(JOB,)):
    timed = [{"at": 0} | fault for fault in faults]
    return scenario_from_document({"fabric": FABRIC, "jobs": list(jobs), "faults": timed})


def outcome(*faults, policy="temporal"):
    result = simulate(scenario(*faults), RoutingOptions(policy), runs=16)
    (job,) = result.jobs
    assert result.mean_slowdown == job.slowdown
    return job, result.notes.get("gpt", "")


@pytest.mark.parametrize("written", ["2%", " 2 % ", 0.02, "0.02", "2.0%"])
def test_a_loss_is_a_percentage_or_a_share(written):
    assert scenario(UPLINK | {"loss": written}).faults[0].loss == 0.02


def test_a_link_can_be_named_by_its_port():
    by_port, by_ends = (scenario({"link": [end, "s1"]}).faults for end in ("l0:4", "l0"))
    assert by_port == by_ends


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (UPLINK | {"loss": 2}, "loss: '2' is not a share.*such as 2%"),
        (UPLINK | {"loss": "0%"}, "loss: .*above 0%"),
        (UPLINK | {"loss": True}, "loss: .*not a share"),
        (UPLINK | {"flap": 2}, "flap: say `until`"),
        (UPLINK | {"flap": "1ms", "until": "1h"}, "at most 1,000 times"),
        (UPLINK | {"flap": 2, "until": 9, "loss": "1%"}, "a fault of its own"),
        (UPLINK | {"slow": 1}, "slow: the fault of a link takes rate, loss, flap"),
        (UPLINK | {"rank": 0}, "names either"),
        ({"loss": "2%"}, "names either"),
        ({"tenant": ["h1", "h9"]}, "tenant: the fabric has no host 'h9'"),
        ({"tenant": ["h1", "h1"]}, "two servers"),
        ({"rank": 2, "slow": 1}, "rank: job 'gpt' has the ranks 0 to 1"),
        ({"rank": 0, "job": "gtp", "slow": 1}, "job: there is no job 'gtp'; did you mean"),
        ({"rank": 0}, "either `slow`, a time, or `fail`"),
        ({"rank": 0, "fail": "hung"}, "fail: .*did you mean 'hang'"),
        ({"rank": 0, "fail": "hang", "every": 2}, "every: this goes with `slow`"),
        ({"rank": 0, "fail": "crash", "until": 5}, "until: a crash ends its job"),
        ({"rank": 0, "fail": "freeze"}, "only a `command`"),
    ],
)
def test_a_bad_fault_is_refused_with_its_place_and_cause(fault, words):
    with pytest.raises(InputError, match=rf"faults\[0\].*{words}"):
        scenario(fault)


def test_a_rank_needs_its_job_where_there_are_several():
    with pytest.raises(InputError, match="say which `job`"):
        scenario({"rank": 0, "slow": 1}, jobs=(JOB, JOB | {"name": "other"}))


def test_hashing_keeps_sending_into_a_black_hole_and_the_router_does_not():
    hole = UPLINK | {"loss": "100%"}
    assert "black hole of l0:3 to s0:1" in outcome(hole, policy="ecmp")[0].cut_off_reason
    assert outcome(UPLINK, policy="ecmp")[0].slowdown == pytest.approx(1)
    assert outcome(hole)[0].slowdown == pytest.approx(1)


def test_a_job_waits_out_a_black_hole_that_ends():
    job, _ = outcome(ACCESS | {"at": 20, "until": 70, "loss": "100%"}, policy="ecmp")
    assert job.slowdown == pytest.approx(1.25, abs=0.01)


def test_a_flap_costs_the_half_of_its_time_in_which_the_link_is_down():
    job, _ = outcome(ACCESS | {"at": 10, "until": 210, "flap": 40})
    assert job.slowdown == pytest.approx(1.49, abs=0.015)


@pytest.mark.parametrize(
    ("fault", "slowdown"),
    [({"slow": 1}, 1.5), ({"slow": 4, "every": 4}, 1.5), ({"slow": 1, "until": 150}, 1.25)],
)
def test_a_slow_rank_holds_up_its_job_while_it_is_slow(fault, slowdown):
    job, note = outcome({"rank": 1} | fault)
    assert (job.slowdown, note) == (pytest.approx(slowdown, abs=0.01), "")


@pytest.mark.parametrize(
    ("fault", "slowdown"),
    [
        ({"tenant": ["h3", "h2"]}, 1.5),
        ({"tenant": ["h3", "h2"], "until": 150}, 1.25),
        ({"tenant": ["h2", "h3"]}, 1.0),
    ],
)
def test_a_tenant_shares_only_the_direction_that_it_sends_in(fault, slowdown):
    job, note = outcome(fault)
    assert (job.slowdown, note) == (pytest.approx(slowdown, abs=0.01), "")


def test_what_is_not_modelled_is_said():
    job, note = outcome({"rank": 1, "fail": "hang"})
    assert job.slowdown == pytest.approx(1)
    assert note == "the simulation leaves out that rank 1 hangs"

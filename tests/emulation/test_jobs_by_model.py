import pytest

from hocket.emulation.trials.limits import check_scenario
from hocket.emulation.trials.scaling import first_rate_bps, fit
from hocket.routing.options import RoutingOptions
from hocket.simulation.document import load_scenario
from hocket.simulation.simulator import simulate
from support.commands import hocket_json
from support.lab import EXAMPLES

SCENARIO = EXAMPLES / "llm-lab.yaml"


def test_merging_the_examples_phases_keeps_each_jobs_slowdown():
    asked = load_scenario(SCENARIO)
    check_scenario(asked)
    fitted = fit(asked, first_rate_bps(asked))
    assert fitted.merged == tuple(job.name for job in asked.jobs)
    before, after = (
        [job.slowdown for job in simulate(each, RoutingOptions("ecmp"), runs=12).jobs]
        for each in (asked, fitted.scenario)
    )
    assert min(before) > 1.05
    assert after == pytest.approx(before, rel=0.04)


@pytest.mark.lab
@pytest.mark.alone
@pytest.mark.slow
def test_jobs_given_by_model_run_as_the_simulator_says():
    def emulate(policy, iterations, runs):
        flags = "--policy", policy, "--iterations", iterations, "--runs", runs
        return hocket_json("emulate", SCENARIO, *flags, timeout=600)

    # A run under ECMP is one draw of the hash. The mean of eight has a deviation of 4%.
    planned, hashed = emulate("temporal", 2, 1), emulate("ecmp", 8, 8)
    for result in (planned, hashed):
        assert result["mean_slowdown"] == pytest.approx(result["predicted_slowdown"], rel=0.15)
    assert planned["mean_slowdown"] < 0.9 * hashed["mean_slowdown"]

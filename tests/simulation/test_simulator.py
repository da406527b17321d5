import csv
import io
import math

import numpy as np
import pytest

from hocket.experiments.comparison import compare
from hocket.experiments.contenders import Contender
from hocket.formats.errors import InputError
from hocket.planning.job_spec import JobSpec
from hocket.routing.plan import Plan
from hocket.routing.predict import baseline_seconds, predict_seconds
from hocket.routing.router import RoutingOptions
from hocket.simulation.document import scenario_from_document
from hocket.simulation.export import results_to_csv
from hocket.simulation.faults import LinkFault
from hocket.simulation.margins import Effort
from hocket.simulation.scenario import Scenario
from hocket.simulation.simulator import simulate, simulate_spraying
from hocket.traffic.profile import Block, Collective, Compute
from support.routing import RATE_BPS, job, leaf_spine, sender, sends

TEMPORAL = RoutingOptions()


def steady(fabric, *jobs):
    return Scenario(fabric, tuple(map(JobSpec, jobs)))


def iteration_at(result, time_s):
    times = result.boundaries_s
    return np.diff(times)[np.searchsorted(times, time_s) - 1]


def streams(*timings):
    return tuple(
        JobSpec(job(f"j{i}", (i, 2 + i), sends(1)), *timing) for i, timing in enumerate(timings)
    )


def test_a_job_is_slowed_only_while_its_neighbour_runs():
    scenario = Scenario(leaf_spine(2, 1, 2), streams((0, 40), (10, 5)))
    first, second = simulate(scenario, TEMPORAL).jobs
    assert [iteration_at(first, t) for t in (5, 15, 30)] == pytest.approx([1, 2, 1], rel=0.01)
    assert (len(first.boundaries_s), len(second.boundaries_s)) == (41, 6)
    assert (first.iteration_s, second.iteration_s) == pytest.approx((45 / 40, 2), rel=0.01)


@pytest.mark.parametrize("policy", ["temporal", "spray"])
def test_a_failure_is_routed_round_and_a_repair_is_used(policy):
    fabric = leaf_spine(2, 2, 2)
    fault = LinkFault(10, tuple(fabric.links_between("l0", "s0")), until_s=20)
    scenario = Scenario(fabric, streams((), ()), (fault,))
    result = simulate_spraying(scenario) if policy == "spray" else simulate(scenario, TEMPORAL)
    found = [iteration_at(result.jobs[0], time_s) for time_s in (5, 15, 30)]
    assert found == pytest.approx([1, 2, 1], rel=0.01)
    assert result.moved_flows == (2 if policy == "temporal" else 0)


def test_a_slowed_host_link_counts_as_slowdown():
    fabric = leaf_spine(2, 2, 2)
    fault = LinkFault(0, tuple(fabric.links_between("h0", "l0")), rate_bps=RATE_BPS / 4)
    result = simulate(Scenario(fabric, streams((0, 5)), (fault,)), TEMPORAL)
    assert result.mean_slowdown == pytest.approx(4)


def test_a_job_waits_out_a_cut_and_is_cut_off_by_one_that_lasts():
    fabric = leaf_spine(2, 2, 2)
    link = tuple(fabric.links_between("h0", "l0"))
    entries = streams((0, 10), (0, 10))
    waited = simulate(Scenario(fabric, entries, (LinkFault(3, link, until_s=8),)), TEMPORAL)
    assert waited.jobs[0].slowdown == pytest.approx(1.5, rel=0.01)
    lost = simulate(Scenario(fabric, entries, (LinkFault(3, link),)), TEMPORAL)
    assert [each.iteration_s for each in lost.jobs] == pytest.approx([math.inf, 1])
    assert lost.mean_slowdown == pytest.approx(1)
    assert lost.jobs[0].cut_off_reason == "no path leads from h0 to h2"
    assert lost.jobs[0].finished_s is None


def test_ecmp_is_a_mean_over_many_hashes():
    scenario = Scenario(leaf_spine(2, 2, 2), streams((), ()))
    result = simulate(scenario, RoutingOptions("ecmp"))
    assert result.mean_slowdown == pytest.approx(1.5, abs=0.008)
    assert result.mean_slowdown_margin <= 0.005
    assert result.runs < 200


def test_flows_beyond_the_rule_budget_are_hashed():
    scenario = Scenario(leaf_spine(2, 2, 2), streams((), ()))
    assert simulate(scenario, RoutingOptions(rule_budget=2)).mean_slowdown == pytest.approx(1)
    assert simulate(scenario, RoutingOptions(rule_budget=1), runs=50).mean_slowdown > 1.2


def test_jitter_varies_iterations_and_a_seed_repeats_them():
    scenario = steady(leaf_spine(2, 1, 1), sender("a", 0, 1, 1, 0.1, jitter=0.1))
    result = simulate(scenario, TEMPORAL)
    assert np.diff(result.jobs[0].boundaries_s).std() == pytest.approx(0.1, rel=0.5)
    assert result == simulate(scenario, TEMPORAL) != simulate(scenario, RoutingOptions(seed=99))


def test_a_billion_iterations_take_bounded_work():
    scenario = Scenario(leaf_spine(2, 1, 2), streams((0, 10**9), (5e8, 10**8)))
    first, second = simulate(scenario, TEMPORAL, runs=2).jobs
    assert (first.slowdown, second.slowdown) == pytest.approx((1.1, 2), rel=0.002)
    assert (first.started_s, second.started_s) == (0, 5e8)
    assert (first.finished_s, second.finished_s) == pytest.approx((1.1e9, 7e8), rel=0.002)


@pytest.mark.parametrize("iterations", [None, 100])
def test_periods_that_differ_a_millionfold_slow_each_other(iterations):
    quick, slow = job("quick", (0, 2), sends(1e-3)), sender("slow", 1, 3, 2000, 1000)
    entries = JobSpec(quick, 0, iterations and 3 * 10**8), JobSpec(slow, 0, iterations)
    result = simulate(Scenario(leaf_spine(2, 1, 2), entries), TEMPORAL, runs=8)
    assert [each.slowdown for each in result.jobs] == pytest.approx([4 / 3] * 2, rel=0.02)
    assert "stood for" in result.simplified


def test_a_rare_checkpoint_counts_for_its_share_and_slows_a_neighbour():
    saving = job("saving", (0, 2), Compute(1), Block((sends(1000),), every=1000))
    result = simulate(steady(leaf_spine(2, 1, 2), saving, job("b", (1, 3), sends(0.01))), TEMPORAL)
    assert [each.iteration_s for each in result.jobs] == pytest.approx([3, 0.015], rel=0.01)


@pytest.mark.parametrize("phases", [(Compute(1), sends(0.01)), (sends(1, wait=False), Compute(1))])
def test_jitter_is_not_the_networks_doing(phases):
    fabric, jittery = leaf_spine(2, 1, 1), job("a", (0, 1), *phases, jitter=0.93)
    (found,) = simulate(steady(fabric, jittery), TEMPORAL, runs=2).jobs
    assert found.slowdown == pytest.approx(1, abs=1e-4)
    # The later of 1 s and a log-normal time with a mean of 1 s is 1.307 s on average.
    assert found.ideal_s == pytest.approx(1.01 if phases[0] == Compute(1) else 1.307, rel=0.015)
    predicted_s = predict_seconds(fabric, [jittery], Plan())["a"]
    assert predicted_s == pytest.approx(baseline_seconds(fabric, jittery), rel=1e-4)


def test_runs_go_on_until_the_margin_and_it_covers_the_truth():
    """Two flows share one of two spines half of the time, and then take a tenth longer."""
    fabric = leaf_spine(2, 2, 2)
    both = job("a", (0, 1, 2, 3), Compute(9), sends(1, (0, 2), (1, 3)))
    results = [
        simulate(steady(fabric, both), RoutingOptions("ecmp", seed=seed), margin=0.003)
        for seed in range(30)
    ]
    assert all(0 < result.mean_slowdown_margin <= 0.003 for result in results)
    misses = [abs(result.mean_slowdown - 1.05) > result.mean_slowdown_margin for result in results]
    assert sum(misses) <= 4
    margin = np.mean([result.mean_slowdown_margin for result in results])
    assert np.std([each.mean_slowdown for each in results]) == pytest.approx(margin / 2, rel=0.4)


def test_progress_is_reported_up_to_the_end():
    told = []
    scenario = steady(leaf_spine(2, 1, 1), sender("a", 0, 1))
    simulate(scenario, TEMPORAL, runs=4, progress=lambda *report: told.append(report))
    assert told[0] == ("routing", 0)
    assert [part for doing, part in told if doing == "simulating"] == [0, 0.25, 0.5, 0.75]


def test_jobs_without_phases_are_left_out():
    fabric, idle = leaf_spine(2, 1, 1), job("idle", (0, 1))
    assert [j.name for j in simulate(steady(fabric, idle, sender("a", 0, 1)), TEMPORAL).jobs] == [
        "a"
    ]
    with pytest.raises(InputError, match="nothing to simulate"):
        simulate(steady(fabric, idle), TEMPORAL)


def test_a_comparison_shows_that_only_pacing_helps_on_one_link():
    jobs = sender("=1+1", 0, 2, 0.6, 0.4), sender("b,c", 1, 3, 0.6, 0.4)
    found = compare(
        steady(leaf_spine(2, 1, 2), *jobs), Contender.of(TEMPORAL), TEMPORAL, Effort(runs=16)
    )
    means = {label: result.mean_slowdown for label, result in found.results.items()}
    assert means["temporal"] == pytest.approx(means["ecmp"]) == means["spray"]
    assert found.bound <= means["temporal --max-paths 4 --pace"] < means["ecmp"] - 0.05
    rows = list(csv.DictReader(io.StringIO(results_to_csv(found.results))))
    assert [row["name"] for row in rows] == ["'=1+1", "b,c"] * len(means)
    assert float(rows[0]["slowdown"]) == found.results["ecmp"].jobs[0].slowdown


@pytest.mark.parametrize(("start_s", "noted"), [(2, True), (20, False)])
def test_a_job_that_starts_on_hosts_still_in_use_is_noted(start_s, noted):
    first = JobSpec(sender("a", 0, 1), 0, 5, notes=("it would not fit",))
    second = JobSpec(sender("b", 1, 2), start_s, 5)
    notes = simulate(Scenario(leaf_spine(2, 1, 2), (first, second)), TEMPORAL, runs=1).notes
    overlap = {"b": "it starts while job 'a' still holds h1"} if noted else {}
    assert notes == {"a": "it would not fit"} | overlap


def test_a_job_with_too_many_pairs_is_refused():
    everyone = job("all", range(1500), Collective("all_to_all", 1e9))
    with pytest.raises(InputError, match="too many to simulate"):
        simulate(steady(leaf_spine(50, 1, 30), everyone), TEMPORAL)


@pytest.mark.parametrize(("domain", "is_noted"), [(4, True), (8, False)])
def test_a_rack_scale_gpu_on_servers_that_nvlink_does_not_join_is_noted(
    pytestconfig, domain, is_noted
):
    fabric = {"kind": "leaf-spine", "leaves": 4, "spines": 1, "hosts_per_leaf": 2, "rails": 4}
    job = {"name": "a", "model": "dense-8b.json", "gpu": "GB200", "servers": "server[0-1]"}
    job |= {"parallel": {"dp": 8, "zero": 3}, "training": {"sequence": 4096, "global_batch": 8}}
    document = {"fabric": fabric | {"nvlink_gpus": domain}, "jobs": [job]}
    (entry,) = scenario_from_document(document, pytestconfig.rootpath / "examples/models").entries
    assert any("no NVLink domain" in note for note in entry.notes) == is_noted

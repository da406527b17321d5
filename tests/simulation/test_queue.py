"""Jobs over time: placed on arrival, and queued when nothing is free."""

import json
from itertools import combinations

import pytest

from hocket.formats.errors import InputError
from hocket.planning.placement import place_scenario
from hocket.routing.options import RoutingOptions
from hocket.simulation.document import scenario_from_document
from hocket.simulation.loading import load_placed
from hocket.simulation.simulator import simulate, simulate_spraying
from support.commands import hocket_json

ECMP = RoutingOptions("ecmp")
RING = [{"compute": "100ms"}, {"collective": "all_reduce", "size": "1GB"}]


def fabric(leaves=2, hosts_per_leaf=1, spines=1):
    sizes = {"leaves": leaves, "spines": spines, "hosts_per_leaf": hosts_per_leaf}
    return {"kind": "leaf-spine", **sizes}


def job(name, ranks, seconds, start=0, **keys):
    """It makes an iteration a second, and sends nothing."""
    timing = {"start": start, "iterations": seconds, "jitter": 0, "phases": [{"compute": 1}]}
    return {"name": name, "ranks": ranks, **timing} | keys


def run(network, *jobs, options=ECMP, **keys):
    scenario = scenario_from_document({"fabric": network, "jobs": list(jobs), **keys})
    return {each.name: each for each in simulate(scenario, options, runs=4).jobs}


def times(result):
    return pytest.approx((result.started_s, result.finished_s, result.queued_s))


def test_a_job_gets_the_hosts_of_one_that_has_ended(tmp_path):
    jobs = [job("a", 2, 2, phases=RING), job("b", 2, 2, start="100s", phases=RING)]
    (path := tmp_path / "reuse.json").write_text(json.dumps({"fabric": fabric(), "jobs": jobs}))
    a, b = hocket_json("simulate", path, "--runs", "2")["jobs"]
    assert (a["started_seconds"], a["finished_seconds"]) == pytest.approx((0, 0.36))
    assert (b["started_seconds"], b["finished_seconds"]) == pytest.approx((100, 100.36))
    assert (b["submitted_seconds"], b["queued_seconds"], b["restarts"]) == (100, 0, 0)
    with pytest.raises(InputError, match=r"take turns on the GPUs; only `hocket simulate`"):
        load_placed(path)


def test_a_later_job_fills_a_gap_and_gives_way_when_an_earlier_one_fits():
    jobs = job("first", 2, 10), job("wide", 4, 5, start=1), job("filler", 2, 20, start=2)
    found = run(fabric(2, 2), *jobs, rescale="3s")
    assert times(found["first"]) == (0, 10, 0)
    assert times(found["wide"]) == (10, 15, 9)
    assert times(found["filler"]) == (2, 15 + 3 + 12, 5)
    assert (found["filler"].restarts, found["filler"].slowdown) == (1, pytest.approx(1))


def test_a_job_with_hosts_of_its_own_takes_them_and_an_endless_one_keeps_them():
    fixed = job("fixed", 1, None, start=4, hosts=["h0"])
    found = run(fabric(), job("stopped", 2, 10), fixed, job("small", 1, 3, start=5))
    assert found["stopped"].cut_off_reason.endswith("never come free")
    assert (found["stopped"].started_s, found["stopped"].finished_s) == (0, None)
    assert times(found["small"]) == (5, 8, 0)
    assert found["fixed"].slowdown == pytest.approx(1)


def test_an_urgent_job_goes_first_and_a_hopeless_one_is_offered_a_later_deadline():
    urgent, hopeless = job("urgent", 2, 10, 5, deadline=12), job("hopeless", 2, 100, 6, deadline=50)
    found = run(fabric(), job("filler", 2, 20), urgent, hopeless)
    assert times(found["urgent"]) == (5, 15, 0)
    assert (found["urgent"].admission, found["urgent"].met_deadline) == ((17, True, None), True)
    assert found["hopeless"].admission[:2] == (56, False)
    assert found["hopeless"].admission.offer_s > 9 + 100
    assert not found["hopeless"].met_deadline
    assert found["filler"].restarts == 1


def test_a_slower_fabric_is_refused_a_deadline_that_a_faster_one_meets(tmp_path):
    def outcome(uplink):
        links = [
            ["h0", "a", "100Gbps"],
            ["h1", "b", "100Gbps"],
            ["a", "s", uplink],
            ["b", "s", uplink],
        ]
        jobs = [job("job", 2, 100, phases=RING, deadline="20s")]
        document = {"fabric": {"hosts": ["h0", "h1"], "links": links}, "jobs": jobs}
        (path := tmp_path / "deadline.json").write_text(json.dumps(document))
        (found,) = hocket_json("simulate", path, "--runs", "1")["jobs"]
        return [found[key] for key in ("promised", "deadline_met", "offered_seconds")]

    assert outcome("100Gbps") == [True, True, None]
    assert outcome("25Gbps") == [False, False, pytest.approx(105 * 0.42, rel=0.02)]


def test_promises_are_kept_in_a_busy_queue_whose_jobs_slow_each_other():
    mix = [{"name": "x", "sizes": [3, 6], "lasts": 100, "slack": 2.5, "phases": RING}]
    results = simulate(arrivals(mix=mix, load=1.2, duration=500), ECMP, runs=1).jobs
    promised = [each for each in results if each.admission.promised]
    assert 5 < len(promised) < len(results)
    assert all(each.met_deadline for each in promised)
    assert all(each.finished_s for each in results)


def test_a_job_waits_out_a_partition():
    cut = {"at": 0, "until": 50, "switch": "s0"}
    found = run(fabric(), job("a", 2, 10, start=1, phases=RING), faults=[cut])
    assert times(found["a"]) == (50, 51.8, 49)


@pytest.mark.parametrize("options", [ECMP, RoutingOptions(), None])
def test_neighbours_slow_each_other_as_when_every_iteration_is_played(options):
    sends = [{"collective": "send", "size": "1GB"}]
    pairs = [
        job("short", 2, 100, hosts=["h0", "h3"], phases=sends),
        job("long", 2, 300, hosts=["h1", "h4"], phases=sends),
    ]

    def finishes(jobs):
        scenario = scenario_from_document({"fabric": fabric(2, 3), "jobs": jobs})
        result = simulate(scenario, options, 4) if options else simulate_spraying(scenario, runs=4)
        return [each.finished_s for each in result.jobs[:2]]

    assert finishes([*pairs, job("queued", 1, 1)]) == pytest.approx([16, 32], rel=0.01)
    assert finishes(pairs) == pytest.approx([16, 32], rel=0.01)


def test_a_job_by_its_model_gets_servers_of_its_gpu_type(pytestconfig):
    hosts = [f"h{number}" for number in range(4)]
    servers = [{"name": h, "gpu": "A100-80" if h < "h2" else "h100"} for h in hosts]
    network = {"hosts": hosts, "links": [[h, "s", "100Gbps"] for h in hosts], "servers": servers}
    model = {
        "model": str(pytestconfig.rootpath / "examples/models/dense-8b.json"),
        "gpu": "H100-80",
        "parallel": {"dp": 2},
        "training": {"global_batch": 2, "sequence": 512},
    }
    scenario = scenario_from_document({"fabric": network, "jobs": [{"name": "a", **model}]})
    assert set(place_scenario(scenario).jobs[0].hosts) == {"h2", "h3"}
    found = run(network, *({"name": name, "iterations": 5, **model} for name in "ab"))
    assert found["b"].started_s == found["a"].finished_s
    with pytest.raises(InputError, match="needs 2 GPUs of V100-16, and the fabric has 0"):
        run(network, {"name": "a", "iterations": 5, **model, "gpu": "V100-16"})


def arrivals(folder=None, mix=({"name": "ddp", "phases": RING},), **keys):
    document = {"fabric": fabric(4, 4), "arrivals": {"mix": list(mix), **keys}}
    return scenario_from_document(document, *filter(None, [folder]))


def test_drawn_arrivals_ask_for_their_load_and_follow_their_seed():
    mix = [
        {"name": "small", "sizes": [1, 2], "share": 5, "lasts": 100, "phases": [{"compute": 1}]},
        {"name": "large", "ranks": 8, "lasts": 200, "phases": [{"compute": 1}]},
    ]
    drawn = arrivals(mix=mix, load=0.5, duration=200_000, seed=3).entries
    asked = sum(each.iterations * each.job.profile.ranks for each in drawn)
    assert asked / (16 * 200_000) == pytest.approx(0.5, rel=0.1)
    again, other = (arrivals(mix=mix, load=0.5, duration=2000, seed=s).entries for s in (3, 4))
    assert again == drawn[: len(again)] != other


def test_a_busy_queue_never_runs_more_than_the_fabric_holds():
    mix = [{"name": "x", "sizes": [6, 12], "lasts": 100, "phases": [{"compute": 1}], "jitter": 0}]
    scenario = arrivals(mix=mix, load=2, duration=400)
    results = simulate(scenario, ECMP, runs=1).jobs
    for entry, each in zip(scenario.entries, results, strict=True):
        assert each.finished_s - entry.start_s - each.queued_s == pytest.approx(entry.iterations)
    whole = [
        (each.started_s, each.finished_s)
        for each, asked in zip(results, scenario.jobs, strict=True)
        if asked.profile.ranks == 12 and not each.restarts
    ]
    assert len(whole) > 1
    assert all(a[1] <= b[0] or b[1] <= a[0] for a, b in combinations(whole, 2))


SACCT = """JobID|JobName|Submit|Elapsed|AllocTRES|State
101|a, b|2025-03-01T23:59:00|1-00:00:36|billing=8,cpu=8,gres/gpu:a100=2,gres/gpu=2,node=2|COMPLETED
101.batch|batch|2025-03-01T23:59:00|1-00:00:36|cpu=8,gres/gpu=1,node=1|COMPLETED
102|cpu|2025-03-01T23:59:30|00:10:00|cpu=4,gres/gpumem=0,node=1|COMPLETED
103|waiting|2025-03-02T00:00:00|00:00:00||PENDING
104_7|array|2025-03-02T00:01:00|03:00|cpu=8,gres/gpu:a100=1,gres/gpu:h100=1|CANCELLED by 5
"""


@pytest.mark.parametrize(
    "text", [SACCT, "job_id,submit_time,duration,num_gpu\n104_7,130,180,2\n101,10,86436,2\n"]
)
def test_a_trace_gives_each_job_its_arrival_size_and_length(tmp_path, text):
    (tmp_path / "trace").write_text(text)
    entries = arrivals(tmp_path, trace="trace").entries
    found = [(e.job.name, e.start_s, e.job.profile.ranks, e.iterations) for e in entries]
    assert found == [("101", 0, 2, 480_200), ("104_7", 120, 2, 1000)]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("JobID|State\n1|FAILED\n", "from Slurm, use `sacct -P"),
        ("JobID|Submit|Elapsed\n1|0|10\n", "there is no column gpus"),
        ("submit,duration,gpus\n1 Mar 08:00,10,1\n", "line 2, column submit"),
        ("submit,duration,gpus\n0,10,17\n", "line 2: the job has 17 GPUs, and the fabric has 16"),
        ("submit,duration,gpus\n0,10,0\n", "no job in it held a GPU"),
    ],
)
def test_a_bad_trace_is_refused_with_its_place(tmp_path, text, said):
    (tmp_path / "trace").write_text(text)
    with pytest.raises(InputError, match=said):
        arrivals(tmp_path, trace="trace")


def test_many_long_jobs_on_their_own_hosts_keep_mean_paces_that_agree_with_playing_them_out(
    monkeypatch,
):
    jobs = [
        job(f"j{n}", 2, 200, 30 * n, hosts=[f"h{n % 4}", f"h{4 + n % 4}"], phases=RING, jitter=0.02)
        for n in range(14)
    ]
    quick = run(fabric(2, 4), *jobs)
    monkeypatch.setattr("hocket.simulation.simulator._MOST_JOBS_PLAYED_OUT", 100)
    played = run(fabric(2, 4), *jobs)
    assert len(quick["j5"].boundaries_s) != len(played["j5"].boundaries_s) == 201
    assert quick["j5"].submitted_s is None
    means = [sum(each.slowdown for each in found.values()) / 14 for found in (quick, played)]
    assert means[0] == pytest.approx(means[1], abs=0.03)
    assert means[0] > 1.03


def test_a_recorded_job_waits_for_the_one_that_the_network_has_kept_on_its_gpus(tmp_path):
    (tmp_path / "week.txt").write_text(
        "JobID|Submit|Start|Elapsed|AllocTRES|NodeList\n"
        "1|2025-03-01T00:00:00|2025-03-01T00:00:00|00:10:00|gres/gpu=2|h[0,2]\n"
        "2|2025-03-01T00:00:00|2025-03-01T00:00:00|00:10:00|gres/gpu=2|h[1,3]\n"
        "3|2025-03-01T00:00:00|2025-03-01T00:10:00|00:10:00|gres/gpu=2|h[0,2]\n"
    )
    arrivals = {"trace": "week.txt", "mix": [{"name": "ring", "phases": RING[1:]}]}
    document = {"fabric": fabric(2, 2), "arrivals": arrivals, "placement": "recorded"}
    first, _, third = simulate(scenario_from_document(document, tmp_path), ECMP, runs=4).jobs
    assert (first.slowdown, third.slowdown) == pytest.approx((2, 1), rel=0.01)
    assert (third.started_s, third.queued_s) == pytest.approx((1200, 600), rel=0.01)


@pytest.mark.parametrize("placement", ["first-fit", "recorded"])
def test_a_placement_that_nothing_would_follow_is_refused(tmp_path, placement):
    document = {"fabric": fabric(), "jobs": [job("a", 2, None)], "placement": placement}
    (path := tmp_path / "s.json").write_text(json.dumps(document))
    with pytest.raises(InputError, match="placement"):
        load_placed(path, may_queue=True)

"""A sweep's parts, without Dask."""

import hashlib
import re

import pytest

from hocket.experiments.contenders import Contender, contenders_of
from hocket.experiments.figures import charts
from hocket.experiments.findings import Findings
from hocket.experiments.grid import Axis, points_of, varied
from hocket.experiments.journal import digest, open_journal, policy_digest
from hocket.experiments.paired import Estimate, Slowdowns
from hocket.experiments.plugin_code import identify_plugins
from hocket.experiments.report import Provenance, report
from hocket.experiments.runs import LinkUse, Observation, RunResult, simulated
from hocket.experiments.sweep import Results, Sweep
from hocket.formats.errors import InputError
from hocket.formats.yaml_text import parse_yaml
from hocket.routing.options import RoutingOptions
from hocket.simulation.document import load_scenario, scenario_from_document
from support.chromium import open_browser

DOCUMENT = parse_yaml(b"""
Fabric: {kind: leaf-spine, leaves: 2, spines: 2, hosts_per_leaf: 2, link_rate: 80Gbps}
jobs:
  - {name: llama-3.1, hosts: [h0, h2], phases: &p [compute: 100ms, {collective: send, size: 1GB}]}
  - {name: t5, hosts: [h1, h3], phases: *p}
""")


def with_values(*texts):
    return [
        scenario_from_document(varied(DOCUMENT, point))
        for point in points_of([Axis.parse(text) for text in texts])
    ]


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("jobs.llama-3.1.phases.0.compute", [0.3, 0.1]),
        ("jobs[1].phases[0].Compute", [0.1, 0.3]),
        ("jobs.*.phases.0.compute", [0.3, 0.3]),
    ],
)
def test_a_key_changes_only_the_jobs_that_it_names(key, expected):
    (scenario,) = with_values(f"{key} = 300ms,")
    assert [job.profile.phases[0].seconds for job in scenario.jobs] == pytest.approx(expected)


def test_keys_combine_and_lists_are_values():
    found = with_values("fabric.spines=1, 4", "jobs.t5.hosts=[h1, h3],[h3,h1]")
    assert [(len(each.fabric.switches), each.jobs[1].hosts[0]) for each in found] == [
        (3, "h1"),
        (3, "h3"),
        (6, "h1"),
        (6, "h3"),
    ]
    assert len({digest(each) for each in found}) == 4


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        (["fabric.spines"], "write KEY=A,B"),
        (["fabric.spine=1,2"], "did you mean 'spines'"),
        (["jobs.t4.start=1s"], "`jobs` has no item 't4'"),
        (["fabric.kind.k=4"], "`kind` is 'leaf-spine', which has no key 'k'"),
        (["jobs.0.hosts=[h0"], "is not a YAML value"),
        (["fabric.spines=1", "Fabric.spines=2"], "given twice"),
        ([f"{key}={','.join(map(str, range(11)))}" for key in "abc"], "1,331 combinations"),
    ],
)
def test_a_bad_key_or_value_is_named(texts, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        with_values(*texts)


def test_each_policy_has_its_own_options_over_the_commands():
    found = contenders_of(
        "ECMP --max-paths=4, temporal --no-pace, temporal, Spray, spray", None, True
    )
    labels = ["ecmp --max-paths 4", "temporal", "temporal --pace", "spray"]
    assert [each.label for each in found] == labels
    assert [each.options and each.options.max_paths for each in found] == [4, None, None, None]
    for text in ("ecmp --paths 4", "spray --pace", "ecmp --max-paths 0", ","):
        with pytest.raises(InputError, match="--policies"):
            contenders_of(text, 1, False)


@pytest.mark.parametrize("options", [RoutingOptions(), None], ids=["temporal", "spray"])
def test_utilisation_is_the_bytes_carried_over_the_rate(options):
    """Each job fills one of the 8 directions of a link, up and down, for half of its time."""
    (scenario,) = with_values("jobs.*.jitter=0")
    run = simulated(scenario, options, 0)
    assert (run.links.mean, run.links.busiest) == pytest.approx((0.25, 0.5), rel=0.02)


def test_a_job_that_ends_has_a_completion_time_and_leaves_its_links():
    (scenario,) = with_values("jobs.*.iterations=50", "jobs.t5.start=30s")
    run = simulated(scenario, RoutingOptions(), 0)
    assert [job.completion_s for job in run.jobs] == pytest.approx([10, 10], rel=0.02)
    assert run.links.mean == pytest.approx(0.25 * 10 / 40, rel=0.03)


def test_the_journal_gives_back_what_it_kept_and_names_its_damage(tmp_path):
    runs = [
        RunResult((Observation("a", 0.1 + 0.2, 1 / 3, spread=(1.5,)),), LinkUse(0.1, 0.2, (0.1,)))
    ]
    with open_journal(tmp_path / "runs") as journal:
        journal.put("key", runs)
    with open_journal(tmp_path / "runs") as journal:
        assert (journal.get("key"), journal.get("other")) == (runs, None)
    (tmp_path / "runs").write_text("not a database at all")
    with pytest.raises(InputError, match=r"runs: .*remove it"), open_journal(tmp_path / "runs"):
        pass


def test_a_scenarios_digest_leaves_nothing_out(pytestconfig):
    for name in ("llm-cluster.yaml", "faults.yaml"):
        text = repr(load_scenario(pytestconfig.rootpath / "examples" / name))
        assert not re.search(r" at 0x|\.\.\.", text)


def test_the_interval_is_students():
    assert Estimate.of([1.0, 2.0, 3.0]) == pytest.approx((2.0, 4.3027 / 3**0.5), rel=1e-4)
    assert Estimate.of([1.0]) == (1.0, None)


def test_a_saving_has_the_margin_of_a_paired_test():
    ours, theirs = [1.0, 2.1, 2.9, 4.0], [1.3, 2.2, 3.4, 4.1]
    saving = Slowdowns.of(dict(enumerate(ours))).saving_on(Slowdowns.of(dict(enumerate(theirs))))
    residuals = Estimate.of(a - 10 / 11 * b for a, b in zip(ours, theirs, strict=True))
    assert saving == pytest.approx((1 / 11, residuals.margin / 2.75))
    other_seeds = Slowdowns.of(dict(enumerate(theirs, 4)))
    assert Slowdowns.of(dict(enumerate(ours))).saving_on(other_seeds).margin > 5 * saving.margin


@pytest.mark.parametrize(
    ("body", "is_reused"),
    [
        ("from helpers.deep import WEIGHT", True),
        ("import helpers", True),
        ("import importlib; importlib.import_module('helpers.deep')", False),
    ],
)
def test_a_change_to_code_that_a_plug_in_imports_changes_its_digest(
    tmp_path, monkeypatch, body, is_reused
):
    name = f"plugin_{digest(body)[:8]}"
    (tmp_path / f"{name}.py").write_text(f"def policy(fabric, jobs):\n    {body}")
    (tmp_path / "helpers").mkdir()
    (tmp_path / "helpers/deep.py").write_text("from weights import WEIGHT")
    (tmp_path / "weights.py").write_text("WEIGHT = 1")
    monkeypatch.syspath_prepend(tmp_path)
    options = RoutingOptions(f"{name}:policy")
    before = policy_digest(options)
    assert (policy_digest(options) == before) == is_reused
    (tmp_path / "weights.py").write_text("WEIGHT = 2")
    assert policy_digest(options) != before


def findings_of(slowdowns, jobs=("job",)):
    """`slowdowns` holds, for each value of a key and each policy, a slowdown for each seed."""
    axis, scenario = Axis("key", tuple(slowdowns)), scenario_from_document(DOCUMENT)
    runs = {
        (point, policy): [
            RunResult(
                tuple(Observation(job, s, 1, "", s, (s,)) for job in jobs), LinkUse(s, s, (s,))
            )
            for s in by_seed
        ]
        for point, by_policy in zip(points_of([axis]), slowdowns.values(), strict=True)
        for policy, by_seed in by_policy.items()
    }
    contenders = [Contender(label, None) for label in dict.fromkeys(label for _, label in runs)]
    sweep = Sweep([axis], dict.fromkeys(points_of([axis]), scenario), contenders, 3)
    return Findings(Results(sweep, runs, "Made up.", 0))


@pytest.mark.parametrize(
    ("slowdowns", "verdict"),
    [
        # The seeds differ far more than the policies, so only pairing shows the gain.
        ({"1": {"a": [1, 2, 3], "b": [0.99, 1.98, 2.97]}}, "b wins, with 1.0% ± 0.0% less time"),
        ({"1": {"a": [1, 2, 3], "b": [2, 1, 2.5]}}, "no clear winner among b and a"),
        (
            {"1": {"a": [3, 3, 3], "b": [1, 1, 1]}, "2": {"a": [1, 1, 1], "b": [2, 2, 2]}},
            "b wins, with 25.0% ± 0.0% less time than a; but a is fastest with key=2.",
        ),
    ],
)
def test_the_verdict_claims_only_clear_differences(slowdowns, verdict):
    assert verdict in findings_of(slowdowns).verdict()


@pytest.mark.parametrize(
    ("slowdowns", "verdict"),
    [
        (
            {"ecmp": [2, 2, 2], "greedy": [1.5, 1.5, 1.5], "ours": [1, 1, 1], "mine": [1, 1, 1]},
            "ours and mine tie for first, and both beat ecmp and greedy. Against the baseline, "
            "ecmp: ours saves 50.0% ± 0.0%, mine saves 50.0% ± 0.0% and greedy saves 25.0% ± 0.0%.",
        ),
        (
            {"ecmp": [2, 2, 2], "steady": [1, 1, 1], "wild": [0.1, 3, 0.5]},
            "there is no clear winner among steady and wild. Against the baseline, ecmp: steady "
            "saves 50.0% ± 0.0%.",
        ),
        (
            {"ecmp": [1, 1, 1], "same": [1, 1, 1], "worse": [2, 2, 2]},
            "ecmp and same tie for first, and both beat worse. No policy clearly beats the "
            "baseline, ecmp.",
        ),
        (
            {"ecmp": [1, 1, 1], "slow": [2, 2, 2], "slower": [3, 3, 3]},
            "ecmp wins, with 50.0% ± 0.0% less time than slow, the next best.",
        ),
        (
            {"ecmp": [2, 2, 2]} | {name: [1, 1, 1] for name in "abcdef"},
            "a, b, c, d and 2 more tie for first, and all beat ecmp. Against the baseline, ecmp: "
            + ", ".join(f"{name} saves 50.0% ± 0.0%" for name in "abcd")
            + " and 2 more.",
        ),
    ],
)
def test_the_verdict_says_who_beat_the_baseline_even_in_a_tie(slowdowns, verdict):
    assert findings_of({"1": slowdowns}).verdict() == f"In this scenario, {verdict}"


def test_a_plug_in_is_identified_by_its_file_and_by_what_it_imports(tmp_path, monkeypatch):
    code = b"import named_helper\ndef policy(fabric, jobs): pass\n"
    (tmp_path / "named_plugin.py").write_bytes(code)
    (tmp_path / "named_helper.py").write_text("LIMIT = 1")
    monkeypatch.syspath_prepend(tmp_path)
    options = [None, RoutingOptions("ecmp"), *[RoutingOptions("named_plugin:policy")] * 2]
    (before,) = identify_plugins(options)
    assert f"named_plugin.py, whose SHA-256 is {hashlib.sha256(code).hexdigest()}." in str(before)
    assert f"its 2 files hash to {before.files_sha256}." in str(before)

    (tmp_path / "named_helper.py").write_text("LIMIT = __import__('other')")
    (after,) = identify_plugins(options)
    assert after.file_sha256 == before.file_sha256
    assert after.files_sha256 != before.files_sha256
    assert "not identified" in str(after)
    assert "not identified" not in str(before)


@pytest.mark.browser
@pytest.mark.slow
def test_twenty_long_names_stay_readable_on_a_phone_and_in_print():
    names = [f"research.congestion_aware_routing:variant_{n:02}_$x$_<b>" for n in range(20)]
    by_policy = {name: [1 + n / 10, 1.1 + n / 10, 1.05 + n / 10] for n, name in enumerate(names)}
    findings = findings_of({f"a-long-fabric-file-{n}.yaml": by_policy for n in range(4)}, names)
    origin = Provenance("s.yaml", "jobs: " + "x" * 300, "hocket experiment " + ",".join(names), "1")
    with open_browser() as browser:
        page = browser.new_page()
        page.set_content(report(findings, charts(findings, ["svg"]), origin))
        for media, width in (("screen", 390), ("print", 700)):
            page.set_viewport_size({"width": width, "height": 800})
            page.emulate_media(media=media)
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert min(each.bounding_box()["width"] for each in page.locator("th").all()) > 80
            for figure in page.locator("figure svg").all():
                outer = figure.bounding_box()
                plot = figure.locator("#axes_1 > g").first.bounding_box()
                assert min(plot["width"], plot["height"]) > 120
                for legend in figure.locator("#legend_1").all():
                    box = legend.bounding_box()
                    assert box["y"] > plot["y"] + plot["height"]
                    assert box["x"] + box["width"] <= outer["x"] + outer["width"]
        assert not page.locator("b").count()

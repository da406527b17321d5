import csv
import html
import re
from statistics import fmean

import pytest

from hocket.emulation.experiments.seeds import Estimate
from support.commands import hocket, hocket_json

SCENARIO = """\
fabric: {kind: leaf-spine, leaves: 2, spines: 2, hosts_per_leaf: 2}
jobs:
  - name: "=1+1<script>"
    hosts: [h0, h2]
    phases: &loop [compute: 50ms, {collective: all_reduce, size: 2GB}]
  - {name: other, hosts: [h1, h3], phases: *loop}
"""


def run(tmp_path, text, *flags):
    (tmp_path / "scenario.yaml").write_text(text)
    found = hocket_json("experiment", "scenario.yaml", *flags, cwd=tmp_path, timeout=300)
    with (tmp_path / found["csv"]).open() as table:
        return (
            found["policies"],
            list(csv.DictReader(table)),
            (tmp_path / found["report"]).read_text(),
        )


def test_policies_and_seeds_give_a_table_and_a_self_contained_report(tmp_path):
    faulty = SCENARIO + "faults: [{at: 1s, until: 2s, link: [l0, s0]}]"
    policies, rows, page = run(tmp_path, faulty, "--seeds", 12, "--policies", "ecmp, temporal")
    assert len(rows) == 2 * 12 * 2
    assert {row["job"] for row in rows} == {"'=1+1<script>", "other"}
    slowdown = fmean(float(row["slowdown"]) for row in rows if row["policy"] == "temporal")
    assert policies["temporal"]["slowdown"]["mean"] == pytest.approx(slowdown)
    assert slowdown > 1.01
    saving = policies["temporal"]["saving"]
    assert saving["mean"] > saving["margin"] > 0
    assert f"{slowdown:.3f}" in page
    assert "l0:3 - s0:1" in page
    assert "<script>" not in page
    assert not re.search(r"""(src|href)=["'][^#]""", page)


def test_each_job_that_the_means_leave_out_is_named_with_the_reason(tmp_path):
    (tmp_path / "cut.yaml").write_text(
        """
fabric: {kind: fat-tree, k: 4}
jobs:
  - {name: gpt, hosts: [h0, h4], phases: &loop [compute: 300ms, {collective: send, size: 2GB}]}
  - {name: t5, hosts: [h2, h6], phases: *loop}
  - {name: ddp, hosts: [h3, h7], command: python train.py}
faults: [{at: 2s, switch: e0-0}]
"""
    )
    result = hocket("experiment", "cut.yaml", "--seeds", 2, "--policies", "ecmp", cwd=tmp_path)
    folder = tmp_path / "hocket-experiment"
    cut_off, command = "no path leads from h0 to h4", "only the lab can run"
    for text in (result.stdout, html.unescape((folder / "report.html").read_text())):
        assert "mean slowdown of 1 of 3 jobs" in text
        assert re.search(f"'gpt' is left out .*{cut_off}", text)
        assert re.search(f"'ddp' is left out .*{command}", text)
    gpt, t5, ddp, *_ = csv.DictReader((folder / "results.csv").read_text().splitlines())
    assert (cut_off in gpt["note"], t5["note"], command in ddp["note"]) == (True, "", True)


@pytest.mark.lab
@pytest.mark.alone
@pytest.mark.slow
def test_the_same_in_the_lab(tmp_path):
    flags = "--lab", "--seeds", 2, "--iterations", 2, "--policies", "temporal"
    policies, rows, page = run(tmp_path, SCENARIO, *flags)
    assert [row["seed"] for row in rows] == ["0", "1"] * 2
    assert policies["temporal"]["slowdown"]["mean"] == pytest.approx(1, abs=0.15)
    assert "Emulated in Mininet" in page


def test_the_interval_is_students():
    assert Estimate.of([1.0, 2.0, 3.0]) == pytest.approx((2.0, 4.3027 / 3**0.5), rel=1e-4)
    assert Estimate.of([1.0]) is None

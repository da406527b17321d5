"""The shipped alerts, as Prometheus's own engine evaluates them on scrapes of a real daemon."""

import json
import subprocess
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest

from hocket.diagnosis.incidents import RANK_KINDS, Incident
from hocket.emulation.addressing import with_routed_addresses
from hocket.emulation.waiting import wait_for
from hocket.proto.v1.operations_pb2 import DrainRequest
from support.fabrics import generated
from support.jobs import ring_request
from support.web import WebDaemon, counting_switches

pytestmark = [pytest.mark.prometheus, pytest.mark.slow]

RULES = Path(__file__).parents[1] / "deploy" / "alerts.yaml"
FABRIC = generated("leaf-spine", leaves=2, spines=2, hosts_per_leaf=2)


def check_alerts(daemon, folder, *expected, in_full=()):
    """Hold one scrape for half an hour, and see that exactly these alerts fire."""

    def series(name, labels, value):
        labels = labels | {"job": "hocket", "instance": "one"}
        listed = ", ".join(f"{key}={json.dumps(text)}" for key, text in labels.items())
        return {"series": f"{name}{{{listed}}}", "values": f"{value:f}x30"}

    def fresh_samples():
        """Viewers share an answer for a moment, so the first may be from before a change."""
        samples = daemon.samples()
        incidents = [sample.value for sample in samples if sample.name == "hocket_incidents"]
        return sum(incidents) == len(daemon.state().incidents) and samples

    scrape = [series(*sample[:3]) for sample in wait_for(fresh_samples, "a scrape")]
    scrape.append(series("up", {}, 1))
    firing = [{"labels": f'{{alertname="{a}"}}', "value": n} for a, n in Counter(expected).items()]
    asked = {"expr": "count by (alertname) (ALERTS)", "eval_time": "30m", "exp_samples": firing}
    case = {"interval": "1m", "input_series": scrape, "promql_expr_test": [asked]}
    case["alert_rule_test"] = [
        {"alertname": name, "eval_time": "30m", "exp_alerts": [alert]} for name, alert in in_full
    ]
    (file := folder / "case.json").write_text(
        json.dumps({"rule_files": [str(RULES)], "tests": [case]})
    )
    result = subprocess.run(["promtool", "test", "rules", file], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    "flags",
    [
        {"forwarding": "observe"},
        {"forwarding": "observe", "probes": True},
        {"forwarding": "hosts"},
        {"forwarding": "hybrid", "policy": "ecmp"},
        {"forwarding": "openflow"},
        {"forwarding": "openflow", "shadow": True},
    ],
    ids=lambda flags: "-".join(map(str, flags.values())),
)
def test_no_alert_fires_on_a_healthy_fabric(tmp_path, flags):
    fabric = FABRIC if flags["forwarding"] == "openflow" else with_routed_addresses(FABRIC)
    with WebDaemon(tmp_path, fabric, **flags) as daemon, ExitStack() as stack:
        daemon.submit(ring_request("gpt", "h0 h2"))
        if flags["forwarding"] in ("hybrid", "openflow"):
            stack.enter_context(counting_switches(daemon, {}))
            wait_for(lambda: daemon.state().receipt.installed, "the plan", 60)
        check_alerts(daemon, tmp_path)


def test_switches_that_never_connect_and_a_fault_of_hockets_own_are_alerts(tmp_path):
    with WebDaemon(tmp_path, FABRIC) as daemon:
        daemon.in_loop(daemon.pipeline.errors.current.update, {"test": "could not test"})
        away = ["HocketSwitchIsAway"] * len(FABRIC.switches)
        check_alerts(daemon, tmp_path, "HocketPlanIsNotInstalled", "HocketIncident", *away)


def test_a_cut_link_is_one_alert_and_is_forgotten_where_no_switch_reports(tmp_path):
    dead = FABRIC.links_between("l0", "s0")
    with WebDaemon(tmp_path, FABRIC) as daemon, counting_switches(daemon, {}, dead):
        wait_for(lambda: daemon.state().receipt.installed, "the plan", 60)
        check_alerts(daemon, tmp_path, "HocketLinkIsOutOfUse")
    with WebDaemon(tmp_path, FABRIC, forwarding="observe") as daemon:
        check_alerts(daemon, tmp_path)


def test_a_link_that_is_drained_and_then_unplugged_is_no_alert(tmp_path):
    with WebDaemon(tmp_path, FABRIC) as daemon, counting_switches(daemon, {}) as cut:
        daemon.call("Drain", DrainRequest(target=["l0", "s0"]))
        cut("l0", "s0")
        wait_for(lambda: "down" in daemon.pipeline.links.down.values(), "the cut")
        wait_for(lambda: daemon.state().receipt.installed, "the plan", 60)
        check_alerts(daemon, tmp_path)


def test_each_fault_is_one_alert_that_names_it_and_its_jobs(tmp_path):
    (link,) = FABRIC.links_between("l0", "s0")
    found, jobs = [], ['a"b', "gpt"]
    worst_last = {
        "congestion": "HocketLinkIsCongested",
        "slow_link": "HocketLinkIsSlow",
        "flapping_link": "HocketLinkIsFlapping",
        "lossy_link": "HocketLinkIsLossy",
        "black_hole": "HocketLinkIsBlackHole",
    }
    with WebDaemon(tmp_path, FABRIC, forwarding="observe") as daemon:
        daemon.pipeline.errors.incidents = lambda: found
        daemon.submit(ring_request("gpt", "h0 h2"))
        daemon.measure(gpt=1e3)
        check_alerts(daemon, tmp_path, "HocketJobIsSlow")
        for kind, alert in worst_last.items():
            found.append(Incident.of_link(kind, FABRIC, link, "", jobs))
            check_alerts(daemon, tmp_path, alert)

        found[:] = [lossy := Incident.of_link("lossy_link", FABRIC, link, "", jobs)]
        labels = {"kind": "lossy_link", "component": lossy.component, "link": str(lossy.link)}
        texts = {
            "summary": f"{lossy.component} loses packets.",
            "description": 'Jobs harmed: a"b, gpt. `hocket status` gives the evidence.',
        }
        alert = {"exp_labels": labels | {"severity": "warning"}, "exp_annotations": texts}
        check_alerts(daemon, tmp_path, "HocketLinkIsLossy", in_full=[("HocketLinkIsLossy", alert)])

        found[:] = [
            Incident.of_ranks(kind, [1], "").in_job("gpt", ["h0", "h2"]) for kind in RANK_KINDS
        ]
        alerts = ["HocketRankHangs", *["HocketRankHasFailed"] * 2, *["HocketRankIsSlow"] * 4]
        check_alerts(daemon, tmp_path, *alerts)

"""The shipped alerts, as Prometheus's own engine evaluates them on scrapes of a real daemon."""

import json
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from hocket.emulation.addressing import with_routed_addresses
from hocket.emulation.waiting import wait_for
from support.fabrics import generated
from support.jobs import ring_request
from support.web import WebDaemon, counting_switches

pytestmark = [pytest.mark.prometheus, pytest.mark.slow]

RULES = Path(__file__).parents[1] / "deploy" / "alerts.yaml"
FABRIC = generated("leaf-spine", leaves=2, spines=2, hosts_per_leaf=2)


def check_alerts(daemon, folder, *expected):
    """Hold one scrape for half an hour, and see that exactly these alerts fire."""

    def series(name, labels, value):
        labels = labels | {"job": "hocket", "instance": "one"}
        listed = ", ".join(f"{key}={json.dumps(text)}" for key, text in labels.items())
        return {"series": f"{name}{{{listed}}}", "values": f"{value:f}x30"}

    scrape = [series(*sample[:3]) for sample in daemon.samples()] + [series("up", {}, 1)]
    firing = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in expected]
    asked = {"expr": "group by (alertname) (ALERTS)", "eval_time": "30m", "exp_samples": firing}
    case = {"interval": "1m", "input_series": scrape, "promql_expr_test": [asked]}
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
        check_alerts(
            daemon, tmp_path, "HocketPlanIsNotInstalled", "HocketIncident", "HocketSwitchIsAway"
        )


def test_a_cut_link_is_one_alert_and_is_forgotten_where_no_switch_reports(tmp_path):
    dead = FABRIC.links_between("l0", "s0")
    with WebDaemon(tmp_path, FABRIC) as daemon, counting_switches(daemon, {}, dead):
        wait_for(lambda: daemon.state().receipt.installed, "the plan", 60)
        check_alerts(daemon, tmp_path, "HocketLinkIsOutOfUse")
    with WebDaemon(tmp_path, FABRIC, forwarding="observe") as daemon:
        check_alerts(daemon, tmp_path)

"""What deploy/ ships must match the daemon as it is."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest
import yaml

from hocket.controller.settings import Settings
from hocket.diagnosis.incidents import Incident, Kind
from hocket.emulation.waiting import wait_for
from support.commands import hocket
from support.fabrics import generated
from support.jobs import ring_request
from support.web import WebDaemon, counting_switches

DEPLOY = Path(__file__).parents[1] / "deploy"
UNIT = (DEPLOY / "hocket.service").read_text()
METRIC = re.compile(r"\b(?:hocket|process)_\w+")
LABELS = re.compile(r"(\w+)!?=\"|(?:by|ignoring) \((\w+)\)|{{ ?(?:\$labels\.)?(\w+) ?}}")
ADDED_BY_PROMETHEUS = {"job", "instance"}


@pytest.fixture(scope="module")
def labels_of(tmp_path_factory):
    """Each metric of a live scrape, in a state where even the rare ones have a series."""
    fabric = generated("leaf-spine", leaves=2, spines=2, hosts_per_leaf=1)
    with (
        WebDaemon(
            tmp_path_factory.mktemp("deploy"), fabric, policy="ecmp", history_interval=1
        ) as daemon,
        counting_switches(daemon, {}, dead_links=[2]),
    ):
        daemon.submit(ring_request("gpt", "h0 h1"))
        daemon.measure(gpt=1.0)
        daemon.in_loop(daemon.pipeline.links.set_usable_rates, {3: 1e6})
        wait_for(lambda: daemon.pipeline.load.measured_bps(0) is not None, "counters")
        wait_for(lambda: daemon.pipeline.recorder.written.lost_gpu_s, "a sample")
        daemon.pipeline.errors.incidents = lambda: [Incident.of_job("job_stalled", "gpt", "rests")]
        daemon.in_loop(daemon.pipeline.links.unseen.add, "s1")
        wait_for(lambda: daemon.pipeline.links.unseen, "a switch to seem new")
        return {sample.name: set(sample.labels) for sample in daemon.samples()}


def queries():
    """Each expression, with the text that quotes its labels."""
    for panel in json.loads((DEPLOY / "grafana.json").read_text())["panels"]:
        yield from ((target["expr"], target["legendFormat"]) for target in panel["targets"])
    for group in yaml.safe_load((DEPLOY / "alerts.yaml").read_text())["groups"]:
        yield from ((rule["expr"], rule["annotations"]["summary"]) for rule in group["rules"])


def test_the_dashboard_and_the_alerts_use_metrics_and_labels_that_exist(labels_of):
    assert len(list(queries())) > 20
    for expression, text in queries():
        metrics = METRIC.findall(expression)
        assert metrics or expression.startswith("up{")
        assert set(metrics) <= labels_of.keys(), expression
        used = {"".join(found) for found in LABELS.findall(f"{expression} {text}")}
        assert used <= ADDED_BY_PROMETHEUS.union(*map(labels_of.get, metrics)), expression


def test_the_manual_lists_every_metric_and_no_other(labels_of):
    manual = (DEPLOY.parent / "docs/reference/metrics.md").read_text()
    listed = set(re.findall(r"`(hocket_\w+)`", manual))
    assert listed == {name for name in labels_of if name.startswith("hocket_")}


def test_the_manual_lists_every_kind_of_incident_and_the_alerts_name_no_other():
    manual = (DEPLOY.parent / "docs/reference/incidents.md").read_text()
    assert [kind for kind in get_args(Kind) if f"`{kind}`" not in manual] == []
    named = re.findall(r'kind!~"(.*?)"', (DEPLOY / "alerts.yaml").read_text())
    assert set("|".join(named).split("|")) < set(get_args(Kind))


def test_the_unit_checks_the_example_configuration_and_it_is_good():
    reloading = shlex.split(re.search(r"^ExecReload=(.*--check)$", UNIT, re.MULTILINE)[1])
    result = hocket(*(word.replace("/etc/hocket", str(DEPLOY)) for word in reloading[1:]))
    assert result.stdout.startswith("good: 32 hosts"), result.stderr
    assert result.stdout.splitlines()[0].endswith("forwarding observe")
    optional = re.findall(r"^# (\w+): ", (DEPLOY / "hocket.yaml").read_text(), re.MULTILINE)
    assert optional
    assert set(optional) <= Settings.model_fields.keys()


def test_the_unit_is_not_root_and_can_write_its_store_and_its_cache():
    keys = dict(re.findall(r"^(\w+)=(.*)$", UNIT, re.MULTILINE))
    assert (keys["User"], keys["CapabilityBoundingSet"]) == ("hocket", "")
    assert keys["Environment"] == f"NUMBA_CACHE_DIR=/var/cache/{keys['CacheDirectory']}"
    store = Path(yaml.safe_load((DEPLOY / "hocket.yaml").read_text())["store"])
    assert store.parent == Path("/var/lib", keys["StateDirectory"])
    assert "MemoryDenyWriteExecute" not in keys


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
@pytest.mark.parametrize("name", ["hocket.service", "hocket-node.service"])
def test_systemd_accepts_the_unit(tmp_path, name):
    unit = tmp_path / name
    unit.write_text((DEPLOY / name).read_text().replace("/opt/hocket/bin/hocket", sys.executable))
    result = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert name not in result.stderr

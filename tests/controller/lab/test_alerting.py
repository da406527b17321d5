"""Real Prometheus, Alertmanager and node_exporter on the routed lab, with the shipped alerts."""

import json
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

from hocket.emulation.network.daemon import Daemon
from hocket.emulation.network.nodes import node_flags, running_nodes
from hocket.emulation.network.routed import open_routed_network
from hocket.emulation.waiting import wait_for
from hocket.proto.v1.operations_pb2 import GetLoadRequest
from support.commands import hocket
from support.jobs import ring
from support.lab import leaf_spine
from support.live import training
from support.prometheus import prometheus_command

pytestmark = [pytest.mark.lab, pytest.mark.frr, pytest.mark.prometheus, pytest.mark.slow]

RULES = Path(__file__).parents[3] / "deploy" / "alerts.yaml"
# These are on the loopback of the lab's own namespace.
PROMETHEUS, ALERTMANAGER, WEBHOOK, METRICS = (f"127.0.0.1:{n}" for n in (9090, 9093, 9094, 6680))
RECEIVER = """
import http.server, sys

class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        with open(sys.argv[1], "ab") as file:
            file.write(self.rfile.read(int(self.headers["Content-Length"])).strip() + b"\\n")
        self.send_response(200)
        self.end_headers()

http.server.HTTPServer(("127.0.0.1", int(sys.argv[2])), Handler).serve_forever()
"""


def start_exporters(network):
    """Give each router a management link and a node_exporter. Returns the routers by target."""
    targets = {}
    for number, router in enumerate(network.fabric.switches):
        near, far = f"198.18.{number}.1", f"198.18.{number}.2"
        cable = f"link add mgmt{number} type veth peer name mgmt netns {network.pid_of(router)}\n"
        for place, device, address in ((None, f"mgmt{number}", near), (router, "mgmt", far)):
            script = f"address add {address}/30 dev {device}\nlink set {device} up\n"
            network.run(["ip", "-batch", "-"], place, stdin=cable * (place is None) + script)
        collectors = [f"--collector.{name}" for name in ("disable-defaults", "netdev", "netclass")]
        command = ["prometheus-node-exporter", f"--web.listen-address={far}:9100", *collectors]
        network.spawn(command, router, log=f"exporter-{router}")
        targets[f"{far}:9100"] = router
    return targets


def start_alerting(network, targets):
    """Returns a function that lists the alerts that the receiver has had."""
    folder = network.folder
    (inbox := folder / "alerts.jsonl").touch()
    network.spawn([sys.executable, "-c", RECEIVER, inbox, WEBHOOK.split(":")[1]], log="receiver")
    receiver = {"name": "pager", "webhook_configs": [{"url": f"http://{WEBHOOK}/"}]}
    route = {"receiver": "pager", "group_by": ["..."], "group_wait": "0s", "group_interval": "1s"}
    (file := folder / "alerting.json").write_text(
        json.dumps({"route": route, "receivers": [receiver]})
    )
    flags = [f"--config.file={file}", f"--storage.path={folder / 'alertmanager'}"]
    flags += [f"--web.listen-address={ALERTMANAGER}", "--cluster.listen-address="]
    network.spawn(["prometheus-alertmanager", *flags], log="alertmanager")
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(RULES)],
        "alerting": {"alertmanagers": [{"static_configs": [{"targets": [ALERTMANAGER]}]}]},
        "scrape_configs": [
            {"job_name": name, "static_configs": [{"targets": addresses}]}
            for name, addresses in (("hocket", [METRICS]), ("switches", list(targets)))
        ],
    }
    network.spawn(prometheus_command(folder, config, PROMETHEUS), log="prometheus")
    return lambda: [
        alert for line in inbox.read_text().split("\n")[:-1] for alert in json.loads(line)["alerts"]
    ]


def rates_bps(network, seconds):
    before, began = network.sent_bytes(), time.monotonic()
    time.sleep(seconds)
    after, span_s = network.sent_bytes(), time.monotonic() - began
    return {channel: 8 * (after[channel] - before[channel]) / span_s for channel in after}


def test_a_lossy_link_arrives_as_one_alert_that_names_it_and_its_jobs_and_then_resolves():
    fabric = leaf_spine(leaves=3)
    named = (
        replace(k, a_port_name=f"swp{k.a_port}", b_port_name=f"swp{k.b_port}") for k in fabric.links
    )
    harmed, spared = ring("gpt", "h0 h2", size_bytes=2e5), ring("vit", "h4 h5", size_bytes=2e5)
    with open_routed_network(replace(fabric, links=tuple(named))) as network:
        fabric, targets = network.fabric, start_exporters(network)
        received = start_alerting(network, targets)
        flags = ["--forwarding", "observe", "--probes", "--http", METRICS, *node_flags(network)]
        flags += ["--prometheus", PROMETHEUS, "--prometheus-match", 'job="switches"']
        flags += ["--prometheus-switches", json.dumps(targets), "--prometheus-interval", 1]
        with Daemon(network, *flags) as daemon, running_nodes(network, daemon.address):
            daemon.submit(harmed)
            daemon.submit(spared)
            with (
                training(network, harmed, daemon.address),
                training(network, spared, daemon.address),
            ):
                coverage = daemon.await_echoes()
                assert coverage.links_covered == len(fabric.links)
                wait_for(lambda: daemon.job("gpt").measured_seconds, "the job to run", 60)

                true_bps = rates_bps(network, 7)
                with daemon.client() as controller:
                    load = controller.GetLoad(GetLoadRequest(place=["l0"]), timeout=60)
                assert load.unmeasured_channels == 0
                measured = {
                    fabric.channel_at(c.src, c.src_port): c.measured_bps for c in load.channels
                }
                for out in fabric.outgoing["l0"]:
                    assert measured[out] == pytest.approx(true_bps[out], rel=0.25, abs=2e5)
                uplink = max(fabric.uplinks_of("l0"), key=true_bps.get)
                assert measured[uplink] > 1e6
                listed = hocket("links", "l0", "--controller", daemon.address).stdout
                assert "events a second" in listed
                assert (received(), list(daemon.state().incidents)) == ([], [])

                network.set_losses({uplink // 2: 0.05})
                (alert,) = wait_for(received, "the alert", 60)
                assert (alert["status"], alert["labels"]["alertname"]) == (
                    "firing",
                    "HocketLinkIsLossy",
                )
                for end in (uplink, uplink ^ 1):
                    assert fabric.port_label(end) in alert["annotations"]["summary"]
                assert alert["annotations"]["description"].startswith("Jobs harmed: gpt.")

                network.set_losses({uplink // 2: 0})
                (resolved,) = wait_for(lambda: received()[1:], "the alert to resolve", 90)
                assert (resolved["status"], resolved["labels"]) == ("resolved", alert["labels"])
